package pipeline

import (
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/request"
)

// ReplyMode is what CLIENT REPLY has set. The proxy applies it itself and Redis
// goes on replying, so that replies can still be paired with requests.
type ReplyMode uint8

// The modes.
const (
	ReplyOn ReplyMode = iota
	ReplySkipNext
	replySkipping // the request that ReplySkipNext was about
	ReplyOff
)

// Mutes reports whether the present request's reply is dropped.
func (m ReplyMode) Mutes() bool { return m >= replySkipping }

// SkipsThis reports whether only the present request's reply is dropped.
func (m ReplyMode) SkipsThis() bool { return m == replySkipping }

// ReplyMode returns the mode of the present request.
func (p *Pipeline) ReplyMode() ReplyMode { return p.mode }

// SetReplyMode follows CLIENT REPLY.
func (p *Pipeline) SetReplyMode(mode ReplyMode) { p.mode = mode }

// NextRequest moves the mode on. It is called once for each request, also an empty one.
func (p *Pipeline) NextRequest() {
	switch p.mode {
	case ReplySkipNext:
		p.mode = replySkipping
	case replySkipping:
		p.mode = ReplyOn
	}
}

// Answer replies to a request without Redis, and counts it.
func (p *Pipeline) Answer(r *request.Request, reply []byte) {
	p.env.Count(r.Spec)
	p.Reply(reply)
}

// Reply gives the client bytes of the proxy's own, in their turn.
func (p *Pipeline) Reply(reply []byte) {
	switch {
	case !p.beginReply(len(reply)):
	case p.Empty():
		p.replies.conn.Write(reply)
	default:
		p.replies.write(p.finishedLast(), reply)
	}
}

// ReplyError is Reply for the text of an error.
func (p *Pipeline) ReplyError(text string) { p.Reply(redcon.AppendError(nil, text)) }

// ReplyFrom is Reply for all that a buffer holds, without copying it.
func (p *Pipeline) ReplyFrom(from *buffer.Queue) {
	p.window.noteOutput(from.Len(), 1)
	switch {
	case !p.beginReply(from.Len()):
		from.Reset(p.env.Buffers)
	case p.Empty():
		p.replies.conn.Transfer(from)
	default:
		p.replies.transfer(p.finishedLast(), from)
	}
}

// AnswerFromRedis answers r with a reply that Redis has given, but not to a batch of this client's.
// It is counted, inspected and mirrored as if it had come by one that was sent at the given time.
func (p *Pipeline) AnswerFromRedis(r *request.Request, reply *buffer.Queue, shape *resp.Shape, sent time.Time) {
	e, db, sampled := p.env, p.router.DB(), p.env.SampleDue()
	if sampled {
		e.DrawSample()
	}
	e.Count(r.Spec)
	e.Counters.Latency.Observe(e.Now().Sub(sent), 1)
	e.Counters.ReplySizes.Add(int64(reply.Len()))
	p.observe(r.Spec, r.Args, shape, db, sampled)
	e.MirrorMerged(r.Spec, r.Raw, shape.Type != '-', db, sent)
	p.ReplyFrom(reply)
}

// beginReply reports whether the client gets a reply of the proxy's own at this point.
func (p *Pipeline) beginReply(size int) bool {
	p.Flush()
	p.meter.add(size)
	if p.mode.Mutes() || !p.session.Serving() {
		return false
	}
	p.env.Counters.ReplyBytes += uint64(size)
	return true
}

// finishedLast returns a batch at the end of the queue whose output has ended, so that more can follow it there.
func (p *Pipeline) finishedLast() *Batch {
	if p.replies.last.unfinished {
		p.replies.push(p.newBatch()).unfinished = false
	}
	return p.replies.last
}

// FirstSince is when the First batch came to the front.
func (p *Pipeline) FirstSince() time.Time { return p.replies.advanced }
