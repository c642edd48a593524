package merge

import (
	"errors"
	"slices"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Why a flight has no reply to share, beside the errors of its link.
var (
	errTooLarge = errors.New("the reply has grown too large to hold")
	errMoved    = errors.New("the key is on another node")
)

// flightCaller is no client's id. So no client that is behind with reading can pause a flight's link.
const flightCaller = 1

// answer is the task.Job of a read that other clients have in flight too.
func (m *Reads) answer(t *task.Task, r *request.Request) {
	began := t.Env().Now()
	reply := m.Share(t, r, plain, func(reply *Reply) { m.fetch(t, r, reply) })
	if reply.Err != nil { // a read can be sent again, and the usual way knows what to do about each cause
		reply.Body.Reset(t.Env().Buffers)
		t.ForwardChecked(r)
		return
	}
	t.Pipeline().AnswerFromRedis(r, &reply.Body, &reply.Shape, began)
}

// fetch asks Redis for the reply to r.
func (m *Reads) fetch(t *task.Task, r *request.Request, reply *Reply) {
	e, group, current := t.Env(), t.Router().Group(), nodeOf(t, r)
	node := current()
	link, err := t.AwaitLink(func() *upstream.Link { return group.SharedAt(current(), upstream.LargeLane) })
	if err == nil && link.Node != node {
		err = errMoved
	}
	if err != nil {
		reply.Err = err
		return
	}

	call := &call{task: t, reply: reply, sent: slow.Requests{Wire: r.Raw, Count: 1, DB: group.DB, Client: t.Profile()}}
	defer call.detach(e.Buffers)
	call.Call = upstream.Call{Sink: call, Caller: flightCaller, Replies: 1, NoteAll: true}
	link.Send(&call.Call, r.Raw)
	t.Until(func() bool { return call.Replies == 0 || reply.Err != nil })

	isLarge := Large(e.Config).ExceededBy(&reply.Shape)
	switch failed := reply.Shape.Type == '-'; {
	case errors.Is(reply.Err, errTooLarge):
		link.Retire() // the rest of the reply is still to come
		m.NoteLargeReply(e, r.Spec, r.Raw, group.DB, int64(maxBytes(e.Config))+1)
	case reply.Err != nil:
	case failed && t.Router().OnCluster() && redirect.Is(reply.Body.First()):
		reply.Err = errMoved
	case isLarge:
		m.NoteLargeReply(e, r.Spec, r.Raw, group.DB, reply.Shape.Bytes)
	}
	m.noteAnswered(readID(r.Raw, group.DB), anyClient, isLarge || reply.Err != nil || reply.Shape.Type == '-')
}

// call is a flight's request on its link.
type call struct {
	upstream.Call
	task    *task.Task
	sent    slow.Requests
	reply   *Reply       // nil once the task has stopped waiting
	partial buffer.Queue // the start of the reply's next chunk
}

func (c *call) detach(pool *buffer.Pool) {
	c.reply = nil
	c.partial.Reset(pool)
}

// Requests implements slow.Source.
func (c *call) Requests() slow.Requests { return c.sent }

// OnReply implements upstream.Sink. Slow readers may still hold an earlier flight's reply, which is
// most often the same, so the chunks are shared with that one too.
func (c *call) OnReply(p []byte, ended int, scanner *resp.ReplyScanner) {
	if c.reply == nil || c.reply.Err != nil {
		return
	}
	e, body := c.task.Env(), &c.reply.Body
	c.partial.Write(e.Buffers, p)
	c.partial.MoveChunksTo(e.Buffers, body)
	switch {
	case body.Len()+int(scanner.Expected()) > maxBytes(e.Config):
		c.reply.Err = errTooLarge
	case ended > 0:
		c.partial.MoveTo(e.Buffers, body)
		c.reply.Shape = scanner.Shape
		c.reply.Shape.Parts = slices.Clone(scanner.Shape.Parts)
	default:
		return
	}
	c.task.Waker().Wake()
}

// OnLost implements upstream.Sink.
func (c *call) OnLost() {
	if c.reply != nil {
		c.reply.Err = upstream.ErrLost
		c.task.Waker().Wake()
	}
}
