// Package paginate answers a read of a whole key, or KEYS, from small cursor
// steps, so that Redis serves other clients in between.
package paginate

import (
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// A step starts small, since its elements may be huge, and grows towards stepBytes.
	firstStepCount, maxStepCount = 8, 1000
	stepBytes                    = 256 << 10
)

// walk is a reply being put together from cursor steps, which may repeat an element.
type walk struct {
	task *task.Task
	page *command.Paging
	// subject is the key, or the pattern of KEYS.
	subject  []byte
	maxBytes int64
	items    buffer.Queue
	seen     keyname.Set
	// failure is the error with which Redis has ended the walk, if any.
	failure resp.Value
}

// Answer answers r from small steps. It returns false, with no reply given, if r has to be refused after all.
func Answer(t *task.Task, r *request.Request, maxBytes int64) bool {
	if r.Spec.Paging.By != command.ByCursor {
		return false
	}
	t.Drain()
	t.FollowMap()
	w := &walk{task: t, page: &r.Spec.Paging, subject: r.Args[1], maxBytes: maxBytes, seen: keyname.Set{}}
	defer w.items.Reset(t.Env().Buffers)

	var fits bool
	if r.Spec.FirstKey(r.Args) > 0 {
		fits = w.walkKey()
	} else {
		fits = w.walkKeyspace()
	}
	switch {
	case !fits || w.failure.ErrorKind().Rejected():
		return false
	case w.failure.IsError():
		t.Answer(w.failure.Raw)
	default:
		t.AnswerFrom(w.header(t.Router().Identity().Protocol), &w.items)
	}
	return true
}

func (w *walk) walkKey() (fits bool) {
	t, key := w.task, w.subject
	return w.takeSteps(func(cursor, count []byte) (resp.Value, bool) {
		return redirect.Probe(t, t.Router().Group(), key, resp.AppendCommand(nil, []byte(w.page.Command), key, cursor, []byte("COUNT"), count))
	})
}

func (w *walk) walkKeyspace() (fits bool) {
	t := w.task
	for _, node := range t.Router().Map().Nodes {
		fits = w.takeSteps(func(cursor, count []byte) (resp.Value, bool) {
			step := resp.AppendCommand(nil, []byte(w.page.Command), cursor, []byte("COUNT"), count, []byte("MATCH"), w.subject)
			return t.TryProbe(t.SharedLink(task.OnNode(node)), step)
		})
		if !fits || w.failure.IsError() {
			break
		}
	}
	return fits
}

// takeSteps goes on until the cursor is back at 0 or Redis fails. It returns false if the reply grows too large.
func (w *walk) takeSteps(step func(cursor, count []byte) (resp.Value, bool)) (fits bool) {
	cursor, count := []byte("0"), firstStepCount
	for {
		reply, ok := step(cursor, strconv.AppendInt(nil, int64(count), 10))
		if !ok {
			w.task.Disconnect(env.CauseLinkLost, upstream.ErrLost)
		}
		if len(reply.Items) != 2 {
			w.failure = reply
			return reply.IsError()
		}
		w.add(reply.Items[1].Items)
		if int64(w.bytes()) > w.maxBytes {
			return false
		}
		cursor = reply.Items[0].Text
		if string(cursor) == "0" {
			return true
		}
		count = max(1, min(4*count, maxStepCount, count*stepBytes/len(reply.Raw)))
	}
}

func (w *walk) bytes() int { return w.items.Len() + keyname.SetEntryBytes*len(w.seen) }

func (w *walk) add(items []resp.Value) {
	pool, take, width := w.task.Env().Buffers, w.page.Take, 2
	if take == command.TakeEach {
		width = 1
	}
	queued, seen := w.items.Len(), len(w.seen)
	for ; len(items) >= width; items = items[width:] {
		if !w.seen.Add(items[0].Text) {
			continue
		}
		if take != command.TakeValues {
			w.items.Write(pool, items[0].Raw)
		}
		if take == command.TakeValues || take == command.TakePairs {
			w.items.Write(pool, items[1].Raw)
		}
	}
	w.task.HoldPooled(w.items.Len() - queued)
	w.task.Hold(keyname.SetEntryBytes * (len(w.seen) - seen))
}

func (w *walk) header(protocol int) []byte {
	count := len(w.seen)
	if w.page.Take == command.TakePairs && (protocol == 2 || w.page.Reply != command.ReplyMap) {
		count *= 2
	}
	header := redcon.AppendArray(nil, count)
	if protocol == 3 {
		header[0] = map[command.ReplyForm]byte{command.ReplyArray: '*', command.ReplyMap: '%', command.ReplySet: '~'}[w.page.Reply]
	}
	return header
}
