// Package wait makes WAIT and WAITAOF true for a client whose earlier writes went
// on other links, such as a shared one. Redis answers them for the writes of the
// connection that they run on, so the proxy asks on each link that carried one.
package wait

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const firstPoll, longestPoll = 200 * time.Microsecond, 20 * time.Millisecond

// IsExact reports whether all of a client's writes went on the link that it keeps,
// so that Redis can answer by itself.
func IsExact(router *route.Router) bool {
	return router.Pins.Has(route.PinWait) && router.HasDedicated() && !router.Writes.AnyBut(router.FirstDedicated())
}

// Run is the task.Job for a wait outside MULTI. From then on the client keeps a dedicated link.
func Run(t *task.Task, r *request.Request) {
	t.Drain()
	router, own := t.Router(), t.ClientLink(route.PinWait)
	if !router.Pins.Has(route.PinWait) && !own.Server.AtLeast(7, 2) {
		own.SendIgnoring(resp.Command("HELLO")) // there, any command brings a connection up to date with all writes
	}
	router.Pins.Add(route.PinWait)

	goal, valid := parseGoal(r)
	if !valid || !router.Writes.AnyBut(own) {
		t.Send(r, router.Keyless, pipeline.BlockingCall)
	} else if failure := lostWrite(router, r); failure != nil {
		t.Answer(failure)
	} else {
		poll(t, r, own, goal)
	}
}

// Queue is the task.Job for a wait inside MULTI, where it only reports and never
// blocks. If earlier writes on other links fall short, a script reports their figures instead.
func Queue(t *task.Task, r *request.Request) {
	t.Drain()
	router := t.Router()
	if failure := lostWrite(router, r); failure != nil {
		t.Refuse(failure)
		return
	}
	goal, valid := parseGoal(r)
	others := slices.DeleteFunc(router.Writes.OpenLinks(), func(link *upstream.Link) bool { return link == router.FirstDedicated() })
	reached, failure := lowestCounts(t, r, others)
	if valid && failure == nil && !goal.isMetBy(reached) {
		figures := strconv.FormatInt(reached[0], 10)
		if len(reached) > 1 {
			figures = fmt.Sprintf("{%d,%d}", reached[0], reached[1])
		}
		r = request.Parse(resp.Command("EVAL", "return "+figures, "0"))
	}
	t.ForwardChecked(r)
}

// goal is what a wait asks for.
type goal struct {
	counts  []int64 // of replicas; for WAITAOF, of local files first
	timeout int64   // in milliseconds; 0 is none
}

func parseGoal(r *request.Request) (g goal, valid bool) {
	valid = true
	for _, arg := range r.Args[1:] {
		n, ok := resp.ParseInt(arg)
		g.counts = append(g.counts, n)
		valid = valid && ok
	}
	last := len(g.counts) - 1
	g.counts, g.timeout = g.counts[:last], g.counts[last]
	return g, valid && g.timeout >= 0
}

func (g goal) isMetBy(reached []int64) bool {
	last := len(g.counts) - 1
	return reached[0] >= g.counts[0] && reached[last] >= g.counts[last]
}

// lostWrite returns an error, once, if nothing is left that could answer for the last write.
func lostWrite(router *route.Router, r *request.Request) []byte {
	if !router.Writes.LastIsLost() {
		return nil
	}
	router.Writes.Forget()
	return redcon.AppendError(nil, "ERR the connection to Redis that carried this client's last write has closed, so "+r.Spec.Name+" cannot vouch for it")
}

// lowestCounts returns the lowest figures among links. It asks for 0, which never blocks them.
func lowestCounts(t *task.Task, r *request.Request, links []*upstream.Link) (lowest []int64, failure []byte) {
	lowest = slices.Repeat([]int64{math.MaxInt64}, len(r.Args)-2)
	question := resp.Command(append([]string{r.Spec.Name}, slices.Repeat([]string{"0"}, len(r.Args)-1)...)...)
	for _, link := range links {
		reply := t.Probe(link, question)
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

// poll asks the links that carried the writes until they have got far enough.
func poll(t *task.Task, r *request.Request, own *upstream.Link, g goal) {
	writes := &t.Router().Writes
	links := writes.OpenLinks()
	for _, link := range links {
		link.Freeze()
		defer link.Unfreeze()
	}
	// The first request finds any error. The second blocks for a moment, which makes Redis ask its replicas where they are.
	brief := resp.AppendCommand(nil, append(slices.Clip(r.Args[:len(r.Args)-1]), []byte("1"))...)
	trial := t.Post(own, append(brief, resp.Command("WAIT", strconv.Itoa(math.MaxInt32), "1")...), 2, upstream.Prompt)

	began := t.Env().Now()
	for pause := firstPoll; ; pause = min(2*pause, longestPoll) {
		reached, failure := lowestCounts(t, r, links)
		if failure != nil {
			t.Answer(failure)
			return
		}
		met := g.isMetBy(reached)
		writes.Confirm(met)
		switch replies := trial.Replies(); {
		case len(replies) > 0 && replies[0].IsError():
			t.Answer(replies[0].Raw)
			return
		case !trial.Done(): // the polls wake Redis, which then ends it
		case met || g.timeout > 0 && t.Env().Now().Sub(began).Milliseconds() >= g.timeout:
			t.Answer(encode(reached))
			return
		case t.InputEnded(): // Redis too drops a blocked client that has closed
			t.Finish()
			return
		}
		t.Sleep(pause)
	}
}

func encode(reached []int64) (reply []byte) {
	if len(reached) > 1 {
		reply = redcon.AppendArray(reply, len(reached))
	}
	for _, n := range reached {
		reply = redcon.AppendInt(reply, n)
	}
	return reply
}
