package session

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// query is a call that the proxy makes for itself.
type query struct {
	upstream.Call
	session *Session
	link    *upstream.Link
	capture upstream.Capture
	replies []resp.Value
	bytes   int
	lost    bool
	// unparsed keeps a reply of any size in pieces, in place of replies.
	unparsed bool
	pieces   [][]byte
}

// post sends count requests on a ready link, without waiting.
func (e *errand) post(link *upstream.Link, requests []byte, count int, patience upstream.CallKind) *query {
	q := &query{session: e.Session, link: link, lost: !link.Ready()}
	q.Call = upstream.Call{Sink: q, Caller: e.id, Replies: count, OneByOne: true, Kind: patience}
	if !q.lost {
		link.Send(&q.Call, requests)
	}
	return q
}

func (q *query) OnReply(p []byte, ended int, _ *resp.ReplyScanner) {
	s := q.session
	if q.bytes += len(p); s.phase == closed {
		return
	}
	if limit := int(s.hub.config.Limits.ClientBuffer); q.bytes > limit {
		s.evict(causeClientBuffer, limit)
		return
	}
	if q.unparsed {
		q.pieces, s.errandBytes = append(q.pieces, bytes.Clone(p)), s.errandBytes+len(p)
		s.wake()
		return
	}
	if whole := q.capture.Add(p, ended); whole != nil {
		whole = bytes.Clone(whole)
		reply, size := resp.ParseValue(whole)
		if size == 0 { // too deep to read, which does not stop it being passed on
			reply.Raw = whole
		}
		q.replies = append(q.replies, reply)
		s.wake()
	}
}

func (q *query) OnLost() {
	q.lost = true
	q.session.wake()
}

// answered waits for a query, and reports whether all its replies came.
func (e *errand) answered(q *query) bool {
	for q.Replies > 0 && !q.lost {
		e.pause()
	}
	return q.Replies == 0
}

// tryAsk sends one request and waits for its reply. It fails if the link closes first.
func (e *errand) tryAsk(link *upstream.Link, request []byte) (resp.Value, bool) {
	if replies := e.inquire(link, request, 1); replies != nil {
		return replies[0], true
	}
	return resp.Value{}, false
}

// inquire sends count requests of the proxy's own, which count as probes, and
// returns their replies, or nil if the link closes first.
func (e *errand) inquire(link *upstream.Link, requests []byte, count int) []resp.Value {
	e.hub.counters.Probes += uint64(count)
	if q := e.post(link, requests, count, upstream.Prompt); e.answered(q) {
		return q.replies
	}
	return nil
}

// mustInquire is ask for a request of the proxy's own.
func (e *errand) mustInquire(link *upstream.Link, request []byte) resp.Value {
	e.hub.counters.Probes++
	return e.ask(link, request)
}

// ask sends one of the client's requests, and closes the client if no reply comes.
func (e *errand) ask(link *upstream.Link, request []byte) resp.Value {
	return e.result(e.post(link, request, 1, upstream.Prompt))
}

// result returns a query's last reply, or closes the client.
func (e *errand) result(q *query) resp.Value {
	e.complete(q)
	return q.replies[len(q.replies)-1]
}

// complete waits for all of a query's replies, or closes the client.
func (e *errand) complete(q *query) {
	if !e.answered(q) {
		e.linkLost(q.link)
		e.quit()
	}
}
