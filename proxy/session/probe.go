package session

import (
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// probing is an errand's state for one round of probes. Its memory is reused from round to round.
type probing struct {
	runs []*probeRun
	used int
	// bounced lists the probes that were redirected, or whose link closed.
	bounced []int
}

// probeRun is the probes of one round that go to the same node and database.
type probeRun struct {
	upstream.Call
	errand   *errand // nil once the errand has been abandoned
	node, db int
	indexes  []int
	requests []byte
	capture  upstream.Capture
	next     int
	midReply bool
	counting bool // the reply under way is only measured
}

// probe asks Redis, as the client's user, for the sizes that the session's review needs.
func (e *errand) probe() {
	review, counters := &e.review, &e.hub.counters
	defer e.probing.detach()
	for ; len(review.probes) > 0; review.probes = review.Probes() {
		counters.Probes += uint64(len(review.probes))
		e.probeRound()
	}
	if count, cause := review.FailedProbes(); count > 0 {
		counters.FailedProbes += uint64(count)
		e.hub.warn("probe failed", "", zap.String("error", printable(cause)), zap.String("client", e.peer()), zap.String("user", printable(e.group.User)))
	}
}

// detach leaves the runs that are still in flight to their links.
func (p *probing) detach() {
	for i, run := range p.runs[:p.used] {
		if run.Replies > 0 {
			run.errand, p.runs[i] = nil, &probeRun{}
		}
	}
	p.used = 0
}

func (e *errand) probeRound() {
	for !e.followRoutes() {
		e.pause()
	}
	p, routes := &e.probing, e.routes
	p.used, p.bounced = 0, p.bounced[:0]
	for i := range e.review.probes {
		probe := &e.review.probes[i]
		node := 0
		if routes.Cluster {
			node = e.targetOf(topology.Slot(probe.Key)).node
		}
		run := p.runFor(node, probe.DB)
		run.indexes, run.requests = append(run.indexes, i), append(run.requests, probe.Request...)
	}
	for _, run := range p.runs[:p.used] {
		e.sendProbes(run, routes)
	}
	for _, run := range p.runs[:p.used] {
		for run.Replies > 0 {
			e.pause()
		}
	}
	for _, i := range p.bounced {
		e.review.Answer(i, e.probeAgain(&e.review.probes[i]))
	}
}

func (p *probing) runFor(node, db int) *probeRun {
	for _, run := range p.runs[:p.used] {
		if run.node == node && run.db == db {
			return run
		}
	}
	if p.used == len(p.runs) {
		p.runs = append(p.runs, &probeRun{})
	}
	run := p.runs[p.used]
	p.used++
	*run = probeRun{node: node, db: db, indexes: run.indexes[:0], requests: run.requests[:0]}
	return run
}

// sendProbes puts a run behind the client's earlier requests: on their link if
// that leaves no trace there, or else on a shared one once they are answered.
func (e *errand) sendProbes(run *probeRun, routes *topology.Map) {
	var link *upstream.Link
	var err error
	node := e.nodeOfKey(e.review.probes[run.indexes[0]].Key)
	if run.db == e.db() && e.needs&touchyNeeds == 0 {
		link, err = e.tryAwait(func() *upstream.Link {
			if e.routes != routes {
				return e.group.SharedAt(node(), upstream.PlainLane) // nothing is in flight after a change of map
			}
			return e.linkAt(run.node, upstream.PlainLane, 0)
		})
	} else {
		e.drain()
		group, leave := e.visitDB(run.db)
		defer leave()
		link, err = e.tryShared(group, node)
		if rejected := upstream.Rejection(err); rejected != nil && rejected.Step == upstream.StepSelect {
			link, err = e.tryShared(e.group, node) // the queued SELECT will fail too
		}
	}
	if err != nil {
		for _, i := range run.indexes {
			e.review.Answer(i, rules.Answer{Lost: true})
		}
		return
	}
	run.errand = e
	run.Call = upstream.Call{Sink: run, Caller: e.id, Replies: len(run.indexes), OneByOne: true}
	run.NoteAll = e.review.probes[run.indexes[0]].CountOnly
	link.Send(&run.Call, run.requests)
}

func (e *errand) visitDB(db int) (group *upstream.Group, leave func()) {
	identity := e.group.Identity
	identity.DB = db
	return e.visit(identity)
}

func (run *probeRun) OnReply(p []byte, ended int, scanner *resp.ReplyScanner) {
	e := run.errand
	if e == nil {
		return
	}
	probes, index := e.review.probes, run.indexes[run.next]
	if !run.midReply {
		run.counting = probes[index].CountOnly && p[0] != '-'
	}
	var answer rules.Answer
	if run.counting {
		answer.Elements, answer.Bytes = scanner.Shape.Elements, scanner.Shape.Bytes
	} else {
		answer.Reply = run.capture.Add(p, ended)
	}
	if run.midReply = ended == 0; run.midReply {
		return
	}
	if e.routes.Cluster && isRedirect(answer.Reply) {
		e.probing.bounced = append(e.probing.bounced, index)
	} else {
		e.review.Answer(index, answer)
	}
	if run.next++; run.Replies == 0 {
		e.wake()
	} else {
		run.NoteAll = probes[run.indexes[run.next]].CountOnly
	}
}

func (run *probeRun) OnLost() {
	run.Replies = 0
	if e := run.errand; e != nil {
		e.probing.bounced = append(e.probing.bounced, run.indexes[run.next:]...)
		e.wake()
	}
}

// probeAgain repeats one probe wherever its key now is.
func (e *errand) probeAgain(probe *rules.Probe) rules.Answer {
	e.drain()
	group, leave := e.visitDB(probe.DB)
	defer leave()
	reply, ok := e.askAboutKey(group, probe.Key, probe.Request)
	if !ok {
		return rules.Answer{Lost: true}
	}
	return rules.AnswerTo(*probe, reply.Raw)
}
