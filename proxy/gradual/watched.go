package gradual

import (
	"errors"
	"slices"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/watch"
)

// maxTries is how often in a row other clients' writes may abort a step.
const maxTries = 200

var errKeepsChanging = errors.New("the key keeps changing, and scripts cannot be used")

// watchedSteps does the work of scripted steps by WATCH and MULTI.
type watchedSteps struct {
	*removal
	at   redirect.Location
	link *watch.Link // nil until it is needed
}

func newWatchedSteps(g *removal) *watchedSteps {
	return &watchedSteps{removal: g, at: redirect.Locate(g.task, g.Key())}
}

// release accepts nil.
func (w *watchedSteps) release() {
	if w != nil && w.link != nil {
		w.link.Release()
		w.link = nil
	}
}

// take removes all but spared members of the range. A transaction that Redis has aborted or
// redirected has not run, so another takes its place.
func (w *watchedSteps) take(spared int64) (resp.Value, error) {
	for range maxTries {
		exec, err := w.try(spared)
		failure, fromRedis := errors.AsType[*task.ReplyError](err)
		switch {
		case fromRedis && w.at.Follow(w.task, failure.Reply.Raw, failure.From):
			w.release()
		case err != nil:
			return resp.Value{}, err
		case exec.Null:
		case len(exec.Items) == 0:
			return resp.Value{Type: ':'}, nil
		case exec.Items[0].IsError():
			return resp.Value{}, &task.ReplyError{Reply: exec.Items[0]}
		default:
			return exec.Items[0], nil
		}
	}
	return resp.Value{}, errKeepsChanging
}

// try returns the reply to EXEC.
func (w *watchedSteps) try(spared int64) (resp.Value, error) {
	if w.link == nil {
		w.link = watch.Open(w.task, w.at.Node(), w.at.Asking)
	}
	// MULTI must be seen to work before the step is sent, or that would run unconditionally.
	replies, err := w.link.Ask(slices.Concat([][]byte{watch.Keys(w.Key())}, w.Probes(), [][]byte{watch.Multi})...)
	if err != nil {
		return resp.Value{}, err
	}
	step, ok := w.WatchedStep(replies[1:], spared)
	transaction := [][]byte{watch.Exec}
	if step != nil {
		transaction = [][]byte{step, watch.Exec}
		if router := w.task.Router(); !router.OnCluster() {
			router.Writes.Note(w.link.Upstream())
		}
	}
	replies, err = w.link.Ask(transaction...)
	if err != nil {
		return resp.Value{}, err
	}
	exec := replies[len(replies)-1]
	if !ok && !exec.Null {
		return resp.Value{}, errIndivisible
	}
	return exec, nil
}
