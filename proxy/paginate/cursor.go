package paginate

import (
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// cursorWalk reads a whole key, or the keyspace, by cursor steps, which may repeat an element.
type cursorWalk struct {
	*walk
	page *command.Paging
	// subject is the key, or the pattern of KEYS.
	subject []byte
	seen    keyname.Set
}

func (w *walk) readByCursor() (err error) {
	r := w.request
	c := &cursorWalk{walk: w, page: &r.Spec.Paging, subject: r.Args[1], seen: keyname.Set{}}
	if r.Spec.FirstKey(r.Args) > 0 {
		err = c.walkKey()
	} else {
		err = c.walkKeyspace()
	}
	w.header = c.makeHeader(w.task.Router().Identity().Protocol)
	return err
}

func (w *cursorWalk) walkKey() error {
	t, key := w.task, w.subject
	return w.takeSteps(func(cursor, count []byte) (resp.Value, bool) {
		return redirect.Probe(t, t.Router().Group(), key, resp.AppendCommand(nil, []byte(w.page.Command), key, cursor, []byte("COUNT"), count))
	})
}

func (w *cursorWalk) walkKeyspace() error {
	t := w.task
	for _, node := range t.Router().Map().Nodes {
		err := w.takeSteps(func(cursor, count []byte) (resp.Value, bool) {
			step := resp.AppendCommand(nil, []byte(w.page.Command), cursor, []byte("COUNT"), count, []byte("MATCH"), w.subject)
			return t.TryProbe(t.SharedLink(task.OnNode(node)), step)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// takeSteps goes on until the cursor is back at 0.
func (w *cursorWalk) takeSteps(step func(cursor, count []byte) (resp.Value, bool)) error {
	cursor := []byte("0")
	for count := firstPace; ; {
		reply, ok := step(cursor, strconv.AppendInt(nil, int64(count), 10))
		switch {
		case !ok:
			return upstream.ErrLost
		case reply.IsError():
			return &task.ReplyError{Reply: reply}
		case len(reply.Items) != 2:
			return errIndivisible
		}
		w.add(reply.Items[1].Items)
		cursor, count = reply.Items[0].Text, count.after(len(reply.Raw))
		if err := w.endStep(); err != nil || string(cursor) == "0" {
			return err
		}
	}
}

func (w *cursorWalk) add(items []resp.Value) {
	take, width := w.page.Take, 2
	if take == command.TakeEach {
		width = 1
	}
	for ; len(items) >= width; items = items[width:] {
		if !w.seen.Add(items[0].Text) {
			continue
		}
		w.overhead += keyname.SetEntryBytes
		w.task.Hold(keyname.SetEntryBytes)
		if take != command.TakeValues {
			w.write(items[0].Raw)
		}
		if take == command.TakeValues || take == command.TakePairs {
			w.write(items[1].Raw)
		}
	}
}

func (w *cursorWalk) makeHeader(protocol int) []byte {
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
