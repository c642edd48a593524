package session

import (
	"errors"
	"iter"
	"time"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxFreeErrands bounds the coroutines that a hub keeps for reuse.
const maxFreeErrands = 1024

// errand runs work that takes several exchanges with Redis, such as a login,
// as straight-line code. It is a coroutine: it runs only when its session
// steps it, so it needs no locks. The client's later requests wait for it.
//
// An errand that cannot go on unwinds by a panic of errAbandoned, so its
// deferred calls give back what it holds.
type errand struct {
	*Session
	job     func(*errand, *request)
	request *request

	resume    func() (finished, alive bool)
	stop      func()
	yield     func(finished bool) bool
	running   bool
	cancelled bool

	probing probing
}

var errAbandoned = errors.New("errand abandoned")

// runErrand takes r and starts job on a copy of it. It returns false if it has
// to wait, which is until the client's database is certain.
func (s *Session) runErrand(r *request, job func(*errand, *request)) bool {
	if s.selects.inFlight > 0 {
		return false
	}
	s.count(r)
	s.startErrand(r.clone(), job)
	return true
}

func (s *Session) startErrand(r *request, job func(*errand, *request)) {
	s.seal()
	if running := s.errand; running != nil { // one errand hands over to another
		job(running, r)
		return
	}
	h := s.hub
	if last := len(h.freeErrands) - 1; last >= 0 {
		s.errand, h.freeErrands = h.freeErrands[last], h.freeErrands[:last]
	} else {
		s.errand = &errand{}
		s.errand.resume, s.errand.stop = iter.Pull(s.errand.serve)
	}
	s.errand.Session, s.errand.job, s.errand.request, s.errand.cancelled = s, job, r, false
	s.wake()
}

func (e *errand) serve(yield func(bool) bool) {
	e.yield = yield
	for e.runJob(); yield(true); e.runJob() { //nolint:revive // the clauses do the work
	}
}

func (e *errand) runJob() {
	defer func() {
		if cause := recover(); cause != nil && cause != errAbandoned { //nolint:errorlint // it is never wrapped
			e.hub.logPanic(cause)
			e.OnPanic()
		}
	}()
	if !e.cancelled {
		e.job(e, e.request)
		e.seal()
	}
}

// stepErrand runs the errand until it waits, and reports whether it has finished.
func (s *Session) stepErrand() bool {
	e := s.errand
	e.cancelled = e.cancelled || s.phase != serving
	e.running = true
	finished, _ := e.resume()
	e.running = false
	if !finished {
		return false
	}
	s.errand, s.errandBytes, s.awaited, s.linkError = nil, 0, nil, nil
	e.Session, e.job, e.request = nil, nil, nil
	if h := s.hub; len(h.freeErrands) < maxFreeErrands {
		h.freeErrands = append(h.freeErrands, e)
	} else {
		e.stop()
	}
	return true
}

func (s *Session) cancelErrand() {
	if e := s.errand; e != nil {
		if e.cancelled = true; !e.running {
			s.stepErrand()
		}
	}
}

func (h *Hub) retireErrands() {
	for _, e := range h.freeErrands {
		e.stop()
	}
	h.freeErrands = nil
}

// pause lets the loop run until the session is next woken.
func (e *errand) pause() {
	if e.phase == serving {
		e.seal()
		e.yield(false)
	}
	if e.cancelled || e.phase != serving {
		panic(errAbandoned)
	}
}

// quit ends the errand of a session that is closing.
func (*errand) quit() { panic(errAbandoned) }

// drain waits until the client's earlier requests are all answered.
func (e *errand) drain() {
	for e.pending > 0 || e.redirected > 0 {
		e.pause()
	}
}

func (e *errand) sleep(d time.Duration) {
	s, over := e.Session, false
	s.hub.loop.After(d, func() {
		over = true
		s.wake()
	})
	for !over {
		e.pause()
	}
}

// offLoop runs work that would hold up the loop on another goroutine, and waits
// for it. work may touch only what nothing else changes, even if the errand is
// abandoned. release, if given, follows it on the loop in either case.
func (e *errand) offLoop(work, release func()) {
	s, done := e.Session, false
	var panicked any
	s.hub.loop.Go(func() {
		defer func() { panicked = recover() }()
		work()
	}, func() {
		if release != nil {
			release()
		}
		done = true
		s.wake()
	})
	for !done {
		e.pause()
	}
	if panicked != nil {
		panic(panicked)
	}
}

// offLoopIf spares small work the trip to another goroutine.
func (e *errand) offLoopIf(long bool, work func()) {
	if long {
		e.offLoop(work, nil)
	} else {
		work()
	}
}

// concat empties a queue into one slice, with room for spare more bytes.
func (e *errand) concat(q *buffer.Queue, spare int) []byte {
	taken, pool := *q, e.hub.buffers
	*q = buffer.Queue{}
	size := taken.Len()
	pool.Charge(size)
	var result []byte
	e.offLoop(func() { result = taken.Concat(spare) }, func() {
		taken.Reset(pool)
		pool.Charge(-size)
	})
	return result
}

// opens waits for one attempt to open a link, and reports whether it has succeeded.
func (e *errand) opens(link *upstream.Link) bool {
	if !link.Ready() && link.Err() == nil {
		link.Notify(e.wake)
	}
	for !link.Ready() && link.Err() == nil {
		e.pause()
	}
	return link.Ready()
}

// forward sends a request as the client's own, guards aside.
func (e *errand) forward(r *request) {
	for !e.submit(r) {
		e.pause()
	}
}

// forwardVouched is forward for a request that the errand was started to check.
func (e *errand) forwardVouched(r *request) {
	e.stage = vouched
	defer func() { e.stage = unseen }()
	e.forward(r)
}

// forwardAlone is forward for a request whose role the errand has dealt with.
func (e *errand) forwardAlone(r *request, how sending) {
	e.hub.counters.Commands[r.spec.ID]-- // it was counted when the errand began
	for !e.followRoutes() || !e.sendAlone(r, e.keyless(), how) {
		e.pause()
	}
}

// tryAwait calls get, under a current map, until it gives a link that is ready.
// get returns nil to wait for something else.
func (e *errand) tryAwait(get func() *upstream.Link) (*upstream.Link, error) {
	for ; ; e.pause() {
		if e.followRoutes() && (e.awaited == nil || e.awaitOver()) {
			if link := get(); link != nil && e.usable(link) {
				return link, nil
			}
		}
		if err := e.takeLinkError(); err != nil {
			return nil, err
		}
	}
}

// must closes the client if there is an error.
func (e *errand) must(link *upstream.Link, err error) *upstream.Link {
	if err != nil {
		e.cannotServe(err)
		e.quit()
	}
	return link
}

// clientLink is the link that the client's next request without keys would take.
func (e *errand) clientLink(own need) *upstream.Link {
	return e.must(e.tryAwait(func() *upstream.Link { return e.linkAt(e.keyless().node, upstream.PlainLane, own) }))
}

func (e *errand) tryShared(group *upstream.Group, node nodeChoice) (*upstream.Link, error) {
	return e.tryAwait(func() *upstream.Link { return group.SharedAt(node(), upstream.PlainLane) })
}

// tryBorrow takes a link for the errand itself. The caller returns it.
func (e *errand) tryBorrow(group *upstream.Group, node nodeChoice) (link *upstream.Link, err error) {
	var borrowed *upstream.Link
	defer func() {
		if link == nil && borrowed != nil {
			borrowed.Return()
		}
	}()
	return e.tryAwait(func() *upstream.Link {
		if borrowed == nil || borrowed.Err() != nil {
			borrowed = group.Borrow(node(), nil)
		}
		return borrowed
	})
}

func (e *errand) borrow(group *upstream.Group, node nodeChoice) *upstream.Link {
	return e.must(e.tryBorrow(group, node))
}

// visit joins another identity's group until leave is called.
func (e *errand) visit(identity upstream.Identity) (group *upstream.Group, leave func()) {
	group = e.hub.links.Group(identity)
	group.Join()
	return group, group.Leave
}

// onEveryLoop runs visit on each hub, one at a time, and waits for that.
func (e *errand) onEveryLoop(visit func(*Hub)) {
	s, done := e.Session, false
	s.hub.process.Visit(visit, func() {
		s.hub.loop.Post(func() {
			done = true
			s.wake()
		})
	})
	for !done {
		e.pause()
	}
}
