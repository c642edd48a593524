// Package paginate answers a large read from small steps, so that Redis serves other clients in between.
//
// A walk takes the steps and puts the reply together, by the method in the command table. Walks
// bounds how many of them run in the process at once.
package paginate

import (
	"errors"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/merge"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Why a read is refused after all, beside task.ErrTooLarge and watch.ErrNoLink.
var (
	errChanged     = errors.New("the key changed while it was read")
	errBusy        = errors.New("too many other reads are being paginated")
	errJustFailed  = errors.New("the same read has just failed")
	errIndivisible = errors.New("steps cannot give the reply to this read")
)

// Answer answers r from small steps, which clients with the same request share.
// It returns false, with no reply given, if r has to be refused after all.
func (all *Walks) Answer(t *task.Task, r *request.Request, maxBytes int64) bool {
	pool := t.Env().Buffers
	reply := all.Merges.Share(t, r, merge.Paginated, func(reply *merge.Reply) {
		w := &walk{task: t, request: r, maxBytes: int(maxBytes)}
		defer w.discard()
		reply.Err = all.produce(w)
		if reply.Err == nil {
			reply.Body.Write(pool, w.header)
			t.HoldPooled(-w.body.Len())
			w.body.MoveTo(pool, &reply.Body)
		}
	})

	err := reply.Err
	failure, fromRedis := errors.AsType[*task.ReplyError](err)
	switch {
	case err == nil:
		t.AnswerFrom(&reply.Body)
	case fromRedis && failure.SuitsClient():
		t.Answer(failure.Reply.Raw)
	case errors.Is(err, upstream.ErrLost):
		t.Disconnect(env.CauseLinkLost, err)
	default:
		return false
	}
	return true
}

// produce fills in w's reply, when its turn has come.
func (all *Walks) produce(w *walk) error {
	t := w.task
	subjects := subjectsOf(w)
	if all.failures.has(subjects, t.Env().Now()) {
		return errJustFailed
	}
	w.turn = all.join(t)
	defer w.turn.leave()
	if !w.turn.begin() {
		return errBusy
	}
	if all.failures.has(subjects, t.Env().Now()) { // by a walk before it in the queue
		return errJustFailed
	}

	began := t.Env().Now()
	var err error
	switch w.request.Spec.Paging.By {
	case command.ByCursor:
		err = w.readByCursor()
	case command.ByRange:
		err = w.takeSnapshot((*snapshot).readRange)
	case command.ByOperands:
		err = w.takeSnapshot((*snapshot).readOperands)
	default:
		err = errIndivisible
	}
	all.failures.note(subjects, err, began, t.Env().Now())
	return err
}
