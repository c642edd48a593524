package guard

import (
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// maxFreeRounds bounds the rounds whose memory a loop keeps for reuse.
const maxFreeRounds = 1024

// probeRound is the sending of one round of an evaluation's probes, as the client's user.
type probeRound struct {
	task       *task.Task
	evaluation *evaluation
	runs       []*probeRun
	used       int
	// bounced lists the probes that were redirected, or whose link closed.
	bounced []int
}

// probeRun is the probes of one round that go to the same node and database.
type probeRun struct {
	upstream.Call
	round    *probeRound // nil once the task has been abandoned
	client   *client.Profile
	node, db int
	indexes  []int // of its probes in the round
	requests []byte
	next     int // in indexes, of the probe whose reply comes next
	capture  upstream.Capture
	captured int // bytes of a reply that has begun
}

// probe asks Redis for the sizes that the evaluation needs, round after round.
func (g *Guard) probe(t *task.Task) {
	e, counters := &g.evaluation, &t.Env().Counters
	round := g.shared.takeRound(t, e)
	defer g.shared.returnRound(round)
	for ; len(e.probes) > 0; e.probes = e.rules.Probes() {
		counters.Probes += uint64(len(e.probes))
		round.run()
	}
	if count, cause := e.rules.FailedProbes(); count > 0 {
		counters.FailedProbes += uint64(count)
		t.Env().Warn("probe failed", "", zap.String("error", keyname.Text(cause)),
			zap.String("client", g.profile.Addr()), zap.String("user", keyname.Text(g.router.Group().User)))
	}
}

func (s *Shared) takeRound(t *task.Task, e *evaluation) (round *probeRound) {
	if last := len(s.freeRounds) - 1; last >= 0 {
		round, s.freeRounds = s.freeRounds[last], s.freeRounds[:last]
	} else {
		round = &probeRound{}
	}
	round.task, round.evaluation = t, e
	return round
}

// returnRound leaves the runs that are still in flight to their links.
func (s *Shared) returnRound(round *probeRound) {
	for i, run := range round.runs[:round.used] {
		if run.Replies > 0 {
			run.round, round.runs[i] = nil, &probeRun{}
		} else {
			run.client = nil
		}
	}
	round.task, round.evaluation, round.used = nil, nil, 0
	if len(s.freeRounds) < maxFreeRounds {
		s.freeRounds = append(s.freeRounds, round)
	}
}

func (r *probeRound) run() {
	t, router, probes := r.task, r.task.Router(), r.evaluation.probes
	t.FollowMap()
	routes := router.Map()
	r.used, r.bounced = 0, r.bounced[:0]
	for i := range probes {
		node := 0
		if routes.Cluster {
			node = router.TargetOf(topology.Slot(probes[i].Key)).Node
		}
		run := r.runFor(node, probes[i].DB)
		run.indexes = append(run.indexes, i)
		run.requests = append(run.requests, probes[i].Request...)
	}
	for _, run := range r.runs[:r.used] {
		r.send(run, routes)
	}
	for _, run := range r.runs[:r.used] {
		for run.Replies > 0 {
			t.Pause()
		}
	}
	for _, i := range r.bounced {
		r.evaluation.rules.Answer(i, r.repeat(&probes[i]))
	}
}

func (r *probeRound) runFor(node, db int) *probeRun {
	for _, run := range r.runs[:r.used] {
		if run.node == node && run.db == db {
			return run
		}
	}
	if r.used == len(r.runs) {
		r.runs = append(r.runs, &probeRun{})
	}
	run := r.runs[r.used]
	r.used++
	*run = probeRun{node: node, db: db, indexes: run.indexes[:0], requests: run.requests[:0]}
	return run
}

// send puts a run behind the client's earlier requests: on their link if that
// leaves no trace there, or else on a shared one once they are answered.
func (r *probeRound) send(run *probeRun, routes *topology.Map) {
	t, router, first := r.task, r.task.Router(), &r.evaluation.probes[run.indexes[0]]
	var link *upstream.Link
	var err error
	if run.db == router.DB() && !router.Pins.Has(route.PinsAgainstProbes) {
		link, err = t.AwaitLink(func() *upstream.Link {
			if router.Map() != routes { // nothing is in flight after a change of map
				return router.Group().SharedAt(t.NodeOfKey(first.Key)(), upstream.PlainLane)
			}
			return router.LinkTo(route.Target{Node: run.node, Slot: route.NoSlot}, upstream.PlainLane, 0)
		})
	} else {
		t.Drain()
		group := t.JoinDB(run.db)
		defer group.Leave()
		link, err = t.TrySharedLink(group, t.NodeOfKey(first.Key))
		if rejected := upstream.Rejection(err); rejected != nil && rejected.Step == upstream.StepSelect {
			link, err = t.TrySharedLink(router.Group(), t.NodeOfKey(first.Key)) // the client's SELECT will fail too
		}
	}
	if err != nil {
		for _, i := range run.indexes {
			r.evaluation.rules.Answer(i, rules.Answer{Lost: true})
		}
		return
	}
	run.round, run.client = r, t.Profile()
	run.Call = upstream.Call{Sink: run, Caller: t.Profile().ID(), Replies: len(run.indexes), OneByOne: true, NoteAll: first.CountOnly}
	link.Send(&run.Call, run.requests)
}

// Requests implements slow.Source.
func (run *probeRun) Requests() slow.Requests {
	return slow.Requests{Wire: run.requests, Count: len(run.indexes), DB: run.db, Client: run.client, ByProxy: true}
}

// OnReply implements upstream.Sink.
func (run *probeRun) OnReply(p []byte, ended int, scanner *resp.ReplyScanner) {
	r := run.round
	if r == nil {
		return
	}
	probes, index := r.evaluation.probes, run.indexes[run.next]
	var answer rules.Answer
	if probes[index].CountOnly && !scanner.Failed() {
		answer.Elements, answer.Bytes = scanner.Shape.Elements, scanner.Shape.Bytes
	} else {
		answer.Reply = run.keep(p, ended)
	}
	if ended == 0 {
		return
	}
	if redirect.Is(answer.Reply) && r.task.Router().OnCluster() {
		r.bounced = append(r.bounced, index)
	} else {
		r.evaluation.rules.Answer(index, answer)
	}
	run.next++
	if run.Replies == 0 {
		r.task.Waker().Wake()
	} else {
		run.NoteAll = probes[run.indexes[run.next]].CountOnly
	}
}

// keep returns the reply that p ends, if any. Until then its start counts against the client's limits.
func (run *probeRun) keep(p []byte, ended int) []byte {
	t := run.round.task
	if ended == 0 {
		run.captured += len(p)
		t.Hold(len(p))
		t.Waker().Wake()
	} else if run.captured > 0 {
		t.Hold(-run.captured)
		run.captured = 0
	}
	return run.capture.Add(p, ended)
}

// OnLost implements upstream.Sink.
func (run *probeRun) OnLost() {
	run.Replies = 0
	if r := run.round; r != nil {
		r.bounced = append(r.bounced, run.indexes[run.next:]...)
		r.task.Waker().Wake()
	}
}

// repeat sends one probe again, wherever its key now is.
func (r *probeRound) repeat(probe *rules.Probe) rules.Answer {
	r.task.Drain()
	group := r.task.JoinDB(probe.DB)
	defer group.Leave()
	reply, ok := redirect.Probe(r.task, group, probe.Key, probe.Request)
	if !ok {
		return rules.Answer{Lost: true}
	}
	return rules.AnswerTo(*probe, reply.Raw)
}
