package task

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
)

// A job that has a request ends it in one of these ways, each of which counts the command.

// Answer replies to the task's request.
func (t *Task) Answer(reply []byte) { t.runner.pipeline.Answer(t.request, reply) }

// AnswerError is Answer for the text of an error.
func (t *Task) AnswerError(text string) { t.Answer(redcon.AppendError(nil, text)) }

// AnswerFrom is Answer for all that a buffer holds, which is not copied.
func (t *Task) AnswerFrom(reply *buffer.Queue) {
	t.Env().Count(t.request.Spec)
	t.runner.pipeline.ReplyFrom(reply)
}

// AnswerInParts starts a reply that is assembled from Redis's replies to several requests.
func (t *Task) AnswerInParts(assembler pipeline.Assembler) *pipeline.Assembly {
	t.Env().Count(t.request.Spec)
	t.NoteWrite(t.request)
	return t.runner.pipeline.Assemble(assembler)
}

// Refuse answers with an error, and leaves the connection as if Redis had rejected the request.
func (t *Task) Refuse(errorReply []byte) { t.runner.session.Refuse(t, t.request, errorReply) }

// Forward sends a request as the client's own, past the guards.
func (t *Task) Forward(r *request.Request) { t.forward(r, false) }

// ForwardChecked is Forward for a request that the task was started to check, so that it starts no other.
func (t *Task) ForwardChecked(r *request.Request) { t.forward(r, true) }

func (t *Task) forward(r *request.Request, checked bool) {
	t.request = r
	t.Until(func() bool { return t.runner.session.Submit(r, checked) })
}

// Send sends a request as the client's own, whatever its role, to the target that to picks.
func (t *Task) Send(r *request.Request, to func() route.Target, how pipeline.Options) {
	t.Until(func() bool { return t.Router().FollowMap() && t.runner.pipeline.SendAlone(r, to(), how) })
}

// Pipeline is the client's requests in flight, for a task that sends many or changes how replies are given.
func (t *Task) Pipeline() *pipeline.Pipeline { return t.runner.pipeline }

// Finish closes the client after the replies that it is owed.
func (t *Task) Finish() { t.runner.session.Finish() }

// Disconnect closes a client that cannot be served truthfully, and ends the task.
func (t *Task) Disconnect(cause env.Cause, err error) {
	t.runner.session.Disconnect(cause, err)
	t.abandon()
}

// NoteWrite tells the guards of a request that the task sends by Post or Ask, if it is a write.
func (t *Task) NoteWrite(r *request.Request) {
	if r.Is(command.Write) {
		t.runner.session.NoteWrite(r)
	}
}
