package session

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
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

	wanted, timeout, valid := parseWait(r)
	if !valid || !e.wroteElsewhere(own) {
		e.forwardAlone(r, sending{patience: upstream.Blocking})
	} else if failure := e.lostWrite(r); failure != nil {
		e.reply(failure)
	} else {
		e.pollWrites(r, own, wanted, timeout)
	}
}

// queueWait queues a wait inside MULTI, where it only reports and never blocks.
// If earlier writes on other links fall short, a script reports their figures instead.
func (e *errand) queueWait(r *request) {
	e.drain()
	if failure := e.lostWrite(r); failure != nil {
		e.refuse(r, failure)
		return
	}
	wanted, _, valid := parseWait(r)
	others := slices.DeleteFunc(e.openWriteLinks(), func(link *upstream.Link) bool { return link == e.own[0].link })
	if reached, failure := e.reached(r, others); valid && failure == nil && !satisfies(reached, wanted) {
		figures := strconv.FormatInt(reached[0], 10)
		if len(reached) > 1 {
			figures = fmt.Sprintf("{%d,%d}", reached[0], reached[1])
		}
		r = newRequest(resp.Command("EVAL", "return "+figures, "0"))
	}
	e.forwardVouched(r)
}

func parseWait(r *request) (wanted []int64, timeout int64, valid bool) {
	valid = true
	for _, arg := range r.Args[1:] {
		n, ok := resp.ParseInt(arg)
		wanted, timeout, valid = append(wanted, n), n, valid && ok
	}
	return wanted[:len(wanted)-1], timeout, valid && timeout >= 0
}

func satisfies(reached, wanted []int64) bool {
	last := len(wanted) - 1
	return reached[0] >= wanted[0] && reached[last] >= wanted[last]
}

func (s *Session) wroteElsewhere(own *upstream.Link) bool {
	return slices.ContainsFunc(s.writes.links, func(link *upstream.Link) bool { return link != own })
}

func (s *Session) openWriteLinks() []*upstream.Link {
	return slices.DeleteFunc(slices.Clone(s.writes.links), func(link *upstream.Link) bool { return link.Err() != nil })
}

// lostWrite returns an error, once, if nothing is left that could answer for the last write.
func (s *Session) lostWrite(r *request) []byte {
	if links := s.writes.links; links[len(links)-1].Err() == nil {
		return nil
	}
	s.forgetWrites()
	return redcon.AppendError(nil, "ERR the connection to Redis that carried this client's last write has closed, so "+r.spec.Name+" cannot vouch for it")
}

// reached returns the lowest figures among links. Asking for 0 never blocks them.
func (e *errand) reached(r *request, links []*upstream.Link) (lowest []int64, failure []byte) {
	lowest = slices.Repeat([]int64{math.MaxInt64}, len(r.Args)-2)
	question := resp.Command(append([]string{r.spec.Name}, slices.Repeat([]string{"0"}, len(r.Args)-1)...)...)
	for _, link := range links {
		reply := e.mustInquire(link, question)
		if reply.Type == ':' {
			reply.Items = []resp.Value{reply}
		}
		if len(reply.Items) != len(lowest) {
			return nil, reply.Raw
		}
		for i, item := range reply.Items {
			lowest[i] = min(lowest[i], item.Int)
		}
	}
	return lowest, nil
}

// pollWrites asks the links that carried the writes until they have got far enough.
func (e *errand) pollWrites(r *request, own *upstream.Link, wanted []int64, timeout int64) {
	links := e.openWriteLinks()
	for _, link := range links {
		link.Freeze()
		defer link.Thaw()
	}
	// The first finds any error. The second blocks for a moment, which makes Redis ask its replicas where they are.
	checked := resp.AppendCommand(nil, append(slices.Clip(r.Args[:len(r.Args)-1]), []byte("1"))...)
	prompt := e.post(own, append(checked, resp.Command("WAIT", strconv.Itoa(math.MaxInt32), "1")...), 2, upstream.Prompt)

	began := e.hub.loop.Now()
	for pause := firstWaitPoll; ; pause = min(2*pause, longestWaitPoll) {
		reached, failure := e.reached(r, links)
		if failure != nil {
			e.reply(failure)
			return
		}
		e.writes.confirmed = satisfies(reached, wanted)
		switch {
		case len(prompt.replies) > 0 && prompt.replies[0].IsError():
			e.reply(prompt.replies[0].Raw)
			return
		case prompt.Replies > 0 && !prompt.lost: // the polls wake Redis, which then ends it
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
