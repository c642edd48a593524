package session

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

const firstWaitPoll, longestWaitPoll = 200 * time.Microsecond, 20 * time.Millisecond

// writeHistory is the links that have carried a client's writes, the latest last.
//
// WAIT and WAITAOF answer for the writes of the connection that they run on.
// Before Redis 7.2 any command brings a connection up to date with all writes.
// Since then only its own writes do, so the proxy has to ask on those links.
type writeHistory struct {
	links []*upstream.Link
	// confirmed: a wait has succeeded for all of them.
	confirmed bool
}

func (s *Session) noteWriteOn(link *upstream.Link) {
	w := &s.writes
	if n := len(w.links); n > 0 && w.links[n-1] == link && !w.confirmed || !link.Server.AtLeast(7, 2) || s.routes.Cluster {
		return
	}
	link.Keep()
	w.links = slices.DeleteFunc(w.links, func(old *upstream.Link) bool {
		obsolete := old == link || old.Err() != nil || w.confirmed
		if obsolete {
			old.Drop()
		}
		return obsolete
	})
	w.links, w.confirmed = append(w.links, link), false
}

func (s *Session) forgetWrites() {
	for _, link := range s.writes.links {
		link.Drop()
	}
	s.writes = writeHistory{}
}

// wait answers WAIT or WAITAOF. From then on the client keeps its own link, where Redis can do it exactly.
func (e *errand) wait(r *request) {
	e.drain()
	own := e.clientLink(needWait)
	if e.needs&needWait == 0 && !own.Server.AtLeast(7, 2) {
		own.SendIgnoring(resp.Command("HELLO"))
	}
	e.needs |= needWait

	numbers := make([]int64, len(r.Args)-1)
	valid := true
	for i, arg := range r.Args[1:] {
		n, ok := resp.ParseInt(arg)
		numbers[i], valid = n, valid && ok
	}
	wanted, timeout := numbers[:len(numbers)-1], numbers[len(numbers)-1]
	links := e.writes.links
	switch {
	case !valid || timeout < 0 || len(links) == 0 || len(links) == 1 && links[0] == own:
		e.forwardAlone(r, sending{patience: upstream.Blocking})
	case links[len(links)-1].Err() != nil:
		e.forgetWrites()
		e.replyError("ERR the connection to Redis that carried this client's last write has closed, so " + r.spec.Name + " cannot vouch for it")
	default:
		e.pollWrites(r, own, wanted, timeout)
	}
}

// pollWrites asks the links that carried the writes, in a form that never blocks them.
func (e *errand) pollWrites(r *request, own *upstream.Link, wanted []int64, timeout int64) {
	links := slices.DeleteFunc(slices.Clone(e.writes.links), func(link *upstream.Link) bool { return link.Err() != nil })
	for _, link := range links {
		link.Freeze()
		defer link.Thaw()
	}
	withNumbers := func(count, timeout string) []byte {
		return resp.Command(slices.Concat([]string{r.spec.Name}, slices.Repeat([]string{count}, len(wanted)), []string{timeout})...)
	}
	// The first finds any error. The second blocks for a moment, which makes Redis ask its replicas where they are.
	checked := resp.AppendCommand(nil, append(slices.Clip(r.Args[:len(r.Args)-1]), []byte("1"))...)
	prompt := e.post(own, append(checked, resp.Command("WAIT", strconv.Itoa(math.MaxInt32), "1")...), 2, upstream.Prompt)

	began := e.hub.loop.Now()
	for pause := firstWaitPoll; ; pause = min(2*pause, longestWaitPoll) {
		reached := slices.Repeat([]int64{math.MaxInt64}, len(wanted))
		for _, link := range links {
			reply := e.ask(link, withNumbers("0", "0"))
			if reply.Type == ':' {
				reply.Items = []resp.Value{reply}
			}
			if len(reply.Items) != len(wanted) {
				e.reply(reply.Raw)
				return
			}
			for i, item := range reply.Items {
				reached[i] = min(reached[i], item.Int)
			}
		}
		e.writes.confirmed = !slices.ContainsFunc([]int{0, len(wanted) - 1}, func(i int) bool { return reached[i] < wanted[i] })
		switch {
		case len(prompt.replies) > 0 && prompt.replies[0].IsError():
			e.reply(prompt.replies[0].Raw)
			return
		case prompt.Replies > 0: // the polls wake Redis, which then ends it
		case e.writes.confirmed || timeout > 0 && e.hub.loop.Now().Sub(began).Milliseconds() >= timeout:
			e.reply(waitReply(reached))
			return
		case e.ended: // Redis too drops a blocked client that has closed
			e.finish()
			return
		}
		e.sleep(pause)
	}
}

func waitReply(reached []int64) []byte {
	var reply []byte
	if len(reached) > 1 {
		reply = redcon.AppendArray(reply, len(reached))
	}
	for _, n := range reached {
		reply = redcon.AppendInt(reply, n)
	}
	return reply
}
