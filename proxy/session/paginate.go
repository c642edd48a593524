package session

import (
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

const (
	// A step starts small, since its elements may be huge, and grows towards stepBytes.
	firstStepCount, maxStepCount = 8, 1000
	stepBytes                    = 256 << 10
)

// pages is a reply being put together from cursor steps, which may repeat an element.
type pages struct {
	*rules.Page
	items buffer.Queue
	seen  keyname.Set
}

// paginate answers r from small cursor steps. It returns false if r has to be refused after all.
func (e *errand) paginate(r *request, page *rules.Page) bool {
	e.drain()
	for !e.followRoutes() {
		e.pause()
	}
	p := &pages{Page: page, seen: keyname.Set{}}
	defer func() {
		e.heldBytes -= p.items.Len()
		p.items.Reset(e.hub.buffers)
		e.hub.memory.touched = true
	}()

	var failure resp.Value
	fits := true
	if r.spec.FirstKey(r.Args) > 0 {
		failure, fits = e.walk(p, func(step []byte) (resp.Value, bool) { return e.askAboutKey(e.group, page.Key, step) }, page.Key)
	} else {
		for _, node := range e.routes.Nodes {
			failure, fits = e.walk(p, func(step []byte) (resp.Value, bool) {
				return e.tryAsk(e.must(e.tryShared(e.group, onNode(node))), step)
			})
			if !fits || failure.IsError() {
				break
			}
		}
	}
	if !fits || rejectedUnseen(failure) {
		return false
	}

	e.count(r)
	if failure.IsError() {
		e.reply(failure.Raw)
		return true
	}
	e.reply(p.header(e.group.Protocol))
	e.heldBytes -= p.items.Len()
	e.replyFrom(&p.items)
	return true
}

// walk takes steps until the cursor is back at 0. key is given for the commands that have one.
func (e *errand) walk(p *pages, ask func(step []byte) (resp.Value, bool), key ...[]byte) (failure resp.Value, fits bool) {
	cursor, count := []byte("0"), firstStepCount
	for {
		step := append(append([][]byte{[]byte(p.Command)}, key...), cursor, []byte("COUNT"), strconv.AppendInt(nil, int64(count), 10))
		if len(key) == 0 { // KEYS, whose pattern may be empty
			step = append(step, []byte("MATCH"), p.Match)
		}
		reply, ok := ask(resp.AppendCommand(nil, step...))
		switch {
		case !ok:
			e.giveUp(causeLinkLost, upstream.ErrLost)
			e.quit()
		case len(reply.Items) != 2:
			return reply, reply.IsError()
		}
		e.heldBytes -= p.items.Len()
		p.add(e.hub.buffers, reply.Items[1].Items)
		e.heldBytes += p.items.Len()
		e.errandBytes = keyname.SetEntryBytes * len(p.seen)
		if int64(p.items.Len()+e.errandBytes) > p.MaxBytes {
			return resp.Value{}, false
		}
		if cursor = reply.Items[0].Text; string(cursor) == "0" {
			return resp.Value{}, true
		}
		count = max(1, min(4*count, maxStepCount, count*stepBytes/len(reply.Raw)))
	}
}

func (p *pages) add(pool *buffer.Pool, items []resp.Value) {
	width := 2
	if p.Take == command.TakeEach {
		width = 1
	}
	for ; len(items) >= width; items = items[width:] {
		if !p.seen.Add(items[0].Text) {
			continue
		}
		if p.Take != command.TakeValues {
			p.items.Write(pool, items[0].Raw)
		}
		if p.Take == command.TakeValues || p.Take == command.TakePairs {
			p.items.Write(pool, items[1].Raw)
		}
	}
}

func (p *pages) header(protocol int) []byte {
	count := len(p.seen)
	if p.Take == command.TakePairs && (protocol == 2 || p.Reply != command.ReplyMap) {
		count *= 2
	}
	header := redcon.AppendArray(nil, count)
	if protocol == 3 {
		header[0] = map[command.ReplyForm]byte{command.ReplyArray: '*', command.ReplyMap: '%', command.ReplySet: '~'}[p.Reply]
	}
	return header
}
