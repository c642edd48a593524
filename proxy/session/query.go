package session

import (
	"bytes"

	"github.com/respguard/respguard/internal/resp"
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
}

// post sends count requests on a ready link, without waiting.
func (e *errand) post(link *upstream.Link, requests []byte, count int, patience upstream.Patience) *query {
	q := &query{session: e.Session, link: link, lost: !link.Ready()}
	q.Call = upstream.Call{Sink: q, Caller: e.id, Replies: count, OneByOne: true, Patience: patience}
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
	if q := e.post(link, request, 1, upstream.Prompt); e.answered(q) {
		return q.replies[0], true
	}
	return resp.Value{}, false
}

// ask is tryAsk for a request on whose outcome the client depends.
func (e *errand) ask(link *upstream.Link, request []byte) resp.Value {
	return e.result(e.post(link, request, 1, upstream.Prompt))
}

// result returns a query's last reply, or closes the client.
func (e *errand) result(q *query) resp.Value {
	if !e.answered(q) {
		e.linkLost(q.link)
		e.quit()
	}
	return q.replies[len(q.replies)-1]
}
