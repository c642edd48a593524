package throttle

import (
	"slices"
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/proxy/request"
)

// wait is the present request's wait for its claims, which are granted one after another.
type wait struct {
	table  *table // under which the claims were made
	claims claims
	// cause is a copy of the claim that it has last waited for, since a reload may end that.
	cause          claim
	began, checked time.Time
}

// isStale reports whether a reload or an until may have changed which throttles apply.
func (w *wait) isStale(current *table, now time.Time) bool {
	return w.table != current || slices.ContainsFunc(w.claims, func(c *claim) bool { return c.HasEnded(now) })
}

// takeTurn is admit, once r's claims are known.
func (g *Gate) takeTurn(r *request.Request, cs claims) (waits bool, refused *claim) {
	e := g.shared.Env
	now, hold := e.Now(), e.Config.Timeouts.Hold
	end, received := g.session.InputPosition(r)
	if g.Waiting() {
		g.backlog.advance(now.Sub(g.wait.checked), received)
	}
	left := hold - g.backlog.waitedBy(end)
	if refused = cs.hopeless(hold); refused != nil {
		g.endWait(nil)
		return false, refused
	}
	next := g.firstUngranted(cs)
	switch {
	case next == nil:
		g.endWait(g.recordDelay)
		g.letThrough(r, cs)
		return false, nil
	case left <= 0 || g.session.HungUp():
		cs.giveBack()
		g.endWait(nil)
		return false, next
	case !g.Waiting():
		g.wait = &wait{began: now}
		g.backlog.advance(0, received)
		e.Counters.ThrottleWaiting++
	}
	g.wait.table, g.wait.claims, g.wait.cause, g.wait.checked = g.shared.table, cs, *next, now
	if !next.Until.IsZero() {
		left = min(left, next.Until.Sub(now))
	}
	g.timer.Start(e, min(max(left, minTimer), maxTimer), g.session)
	return true, nil
}

// firstUngranted joins each claim's queue in turn, and returns the claim that has to wait, or nil.
func (g *Gate) firstUngranted(cs claims) *claim {
	if g.since.IsZero() {
		g.since = g.shared.Env.Now()
	}
	for _, c := range cs {
		if c.ticket == nil {
			c.ticket = g.newTicket(c)
			c.limiter.join(c.ticket)
		}
		if !c.ticket.granted.Load() {
			return c
		}
	}
	return nil
}

func (g *Gate) newTicket(c *claim) *ticket {
	return &ticket{loop: g.shared.Env.Loop, session: g.session, since: g.since, commands: c.commands, request: c.request}
}

// endWait ends the wait, if there is one, and shows it to record unless that is nil.
func (g *Gate) endWait(record func(cause *claim, waited time.Duration)) {
	if !g.Waiting() {
		return
	}
	e, w := g.shared.Env, g.wait
	waited := e.Now().Sub(w.began)
	g.wait = nil
	e.Counters.ThrottleWaiting--
	e.Counters.ThrottleWaited += waited
	if record != nil {
		record(&w.cause, waited)
	}
}

func (g *Gate) recordDelay(cause *claim, waited time.Duration) { g.record(hits.Delayed, cause, waited) }

func (g *Gate) record(action hits.Action, c *claim, waited time.Duration) {
	finding := c.Finding()
	hit := g.guard.Hit(action, c.spec, &finding)
	hit.Duration = waited
	g.shared.Env.Hits.Record(&hit)
}

// observe logs what would have happened to r, which goes on at once. A request that would have
// waited is charged, so a limiter's debt stands for its queue.
func (g *Gate) observe(r *request.Request, cs claims) {
	e := g.shared.Env
	if refused := cs.hopeless(e.Config.Timeouts.Hold); refused != nil {
		g.observeRefusal(r, refused)
		return
	}
	var cause *claim
	var longest time.Duration
	for _, c := range cs {
		if wait := c.limiter.debt(e.Loop); wait > longest {
			cause, longest = c, wait
		}
	}
	if longest > e.Config.Timeouts.Hold {
		g.observeRefusal(r, cause)
		return
	}
	if cause != nil {
		g.record(hits.WouldDelay, cause, longest)
	}
	for _, c := range cs {
		c.ticket = g.newTicket(c)
		c.limiter.chargeNow(c.ticket)
	}
	g.letThrough(r, cs)
}

func (g *Gate) observeRefusal(r *request.Request, refused *claim) {
	g.record(hits.WouldBlock, refused, 0)
	g.letThrough(r, nil)
}
