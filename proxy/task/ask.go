package task

import (
	"bytes"
	"errors"
	"math"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/proxy/upstream"
)

// Query is requests whose replies go to a task, and not to its client.
type Query struct {
	call       upstream.Call
	task       *Task
	generation uint64
	link       *upstream.Link
	lost       bool
	bytes      int
	sent       slow.Requests

	capture upstream.Capture
	replies []resp.Value
	// unparsed keeps a reply of any size as pieces, in place of replies.
	unparsed bool
	pieces   [][]byte
	ends     []int // where each of the replies ends in the pieces
}

// Post sends count requests on a ready link, without waiting for their replies.
// The caller leaves requests as they are until those have come.
func (t *Task) Post(link *upstream.Link, requests []byte, count int, kind upstream.CallKind) *Query {
	q := &Query{task: t, generation: t.generation, link: link, lost: !link.Ready()}
	q.call = upstream.Call{Sink: q, Caller: t.Profile().ID(), Replies: count, OneByOne: true, Kind: kind}
	q.sent = slow.Requests{Wire: requests, Count: count, DB: link.Identity().DB, Client: t.Profile(), ByProxy: true, Input: t.runner.pipeline}
	if t.request != nil {
		q.sent.For = t.request.Spec
	}
	if !q.lost {
		link.Send(&q.call, requests)
	}
	return q
}

// PostUnparsed is Post for one request whose reply may be too large to parse on the loop. Pieces returns it.
func (t *Task) PostUnparsed(link *upstream.Link, request []byte, kind upstream.CallKind) *Query {
	q := t.Post(link, request, 1, kind)
	q.unparsed = true
	return q
}

// Requests implements slow.Source.
func (q *Query) Requests() slow.Requests { return q.sent }

// OnReply implements upstream.Sink.
func (q *Query) OnReply(p []byte, ended int, _ *resp.ReplyScanner) {
	t := q.task
	if t.generation != q.generation {
		return
	}
	q.bytes += len(p)
	t.Hold(len(p))
	t.runner.session.Wake()
	if q.unparsed {
		q.pieces = append(q.pieces, bytes.Clone(p))
		if ended > 0 {
			q.ends = append(q.ends, q.bytes)
		}
	} else if whole := q.capture.Add(p, ended); whole != nil {
		q.replies = append(q.replies, parse(bytes.Clone(whole)))
	}
}

func parse(whole []byte) resp.Value {
	reply, size := resp.ParseValue(whole)
	if size == 0 { // too deep to read, which does not stop it being passed on
		reply.Raw = whole
	}
	return reply
}

// OnLost implements upstream.Sink.
func (q *Query) OnLost() {
	q.lost = true
	if q.task.generation == q.generation {
		q.task.runner.session.Wake()
	}
}

// Done reports whether no more replies will come.
func (q *Query) Done() bool { return q.call.Replies == 0 || q.lost }

// Bytes is the size of the replies so far.
func (q *Query) Bytes() int { return q.bytes }

// Replies returns those that have come so far.
func (q *Query) Replies() []resp.Value { return q.replies }

// Pieces waits for the reply to PostUnparsed, or closes the client. It counts
// against the client's limits until the task ends.
func (t *Task) Pieces(q *Query) [][]byte {
	t.mustComplete(q)
	pieces := q.pieces
	q.pieces = nil
	return pieces
}

// Result waits for a query's last reply, or closes the client.
func (t *Task) Result(q *Query) resp.Value {
	t.mustComplete(q)
	t.Hold(-q.bytes)
	return q.replies[len(q.replies)-1]
}

func (t *Task) mustComplete(q *Query) {
	t.Until(q.Done)
	if q.call.Replies > 0 {
		t.runner.session.LinkLost(q.link)
		t.abandon()
	}
}

// Ask sends a request of the client's, or one that stands for it, and returns the
// reply. It closes the client if none comes.
func (t *Task) Ask(link *upstream.Link, request []byte) resp.Value {
	return t.Result(t.Post(link, request, 1, upstream.Prompt))
}

// Probe is Ask for a request of the proxy's own, which counts in respguard_probes_total.
func (t *Task) Probe(link *upstream.Link, request []byte) resp.Value {
	t.Env().Counters.Probes++
	return t.Ask(link, request)
}

// TryProbes sends count requests of the proxy's own and returns their replies, or nil if the link closes first.
func (t *Task) TryProbes(link *upstream.Link, requests []byte, count int) []resp.Value {
	replies, _ := t.ProbeWithin(link, requests, count, math.MaxInt)
	return replies
}

// ReplyError is an error reply from Redis.
type ReplyError struct {
	Reply resp.Value
	From  topology.Node // zero if redirects have been followed already
}

func (e *ReplyError) Error() string { return string(e.Reply.Text) }

// IsRedirect reports whether a Cluster's node has turned the request away.
func (e *ReplyError) IsRedirect() bool {
	_, redirected := topology.ParseRedirect(e.Reply.Raw, "")
	return redirected || e.Reply.ErrorKind() == resp.TryAgain
}

// SuitsClient tells an error that the client's own request would have got too, such as WRONGTYPE or
// LOADING, from one that is only about a request of the proxy's, such as a denial of WATCH.
func (e *ReplyError) SuitsClient() bool {
	return !e.Reply.ErrorKind().Rejected() && !e.Reply.HasCode("EXECABORT") && !e.IsRedirect()
}

// ErrTooLarge says that replies have outgrown the size that was allowed for them.
var ErrTooLarge = errors.New("the reply is too large")

// ProbeWithin is TryProbes for replies that may be huge. It fails with upstream.ErrLost, or closes
// the link and fails with ErrTooLarge as soon as the replies exceed maxBytes.
func (t *Task) ProbeWithin(link *upstream.Link, requests []byte, count, maxBytes int) ([]resp.Value, error) {
	t.Env().Counters.Probes += uint64(count)
	q := t.Post(link, requests, count, upstream.Prompt)
	q.unparsed, q.sent.For = true, nil // a slow step must not get the client's command refused
	t.Until(func() bool { return q.Done() || q.bytes > maxBytes })
	defer t.Hold(-q.bytes)
	switch {
	case q.bytes > maxBytes:
		link.Close()
		return nil, ErrTooLarge
	case q.call.Replies > 0:
		return nil, upstream.ErrLost
	}
	replies := make([]resp.Value, count)
	t.Compute(q.bytes > buffer.MaxReusedBytes, func() {
		all, start := q.pieces[0], 0
		if len(q.pieces) > 1 {
			all = bytes.Join(q.pieces, nil)
		}
		for i, end := range q.ends {
			replies[i], start = parse(all[start:end:end]), end
		}
	})
	return replies, nil
}

// TryProbe is TryProbes for one request.
func (t *Task) TryProbe(link *upstream.Link, request []byte) (reply resp.Value, ok bool) {
	if replies := t.TryProbes(link, request, 1); replies != nil {
		return replies[0], true
	}
	return resp.Value{}, false
}
