// Package throttle holds back the requests that match one of the config's throttles, so that all
// loops together keep to its rate.
//
// A request that has to wait stays at the front of its client's input, before any guard has seen
// it. So it holds no link and no task, and costs Redis nothing.
package throttle

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/guard"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/transaction"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// Session is what a Gate needs of its client's session.
type Session interface {
	env.Waker
	// Limits are those that the client's requests are framed by.
	Limits() resp.Limits
	// HungUp reports whether the client has closed its side.
	HungUp() bool
	// InputPosition returns how many bytes the client has sent up to the end of r, and in all.
	InputPosition(r *request.Request) (end, received uint64)
}

// Shared is what the Gates of one loop share.
type Shared struct {
	Env *env.Env

	table *table // nil without throttles

	// Scratch space.
	matcher rules.Matcher
	ahead   request.Request
}

// Follow adopts the throttles in force. The sessions that are Waiting have to be woken.
func (s *Shared) Follow(limits *Limits) { s.table = limits.current.Load() }

// Trim drops scratch space.
func (s *Shared) Trim() { s.matcher, s.ahead = rules.Matcher{}, request.Request{} }

// Gate applies the throttles to one client.
type Gate struct {
	shared      *Shared
	session     Session
	router      *route.Router
	pipeline    *pipeline.Pipeline
	profile     *client.Profile
	tasks       *task.Runner
	guard       *guard.Guard
	transaction *transaction.State

	// lastClient is the client as it was when lastMatched was worked out.
	lastClient  clientState
	lastMatched bool

	*state // nil until a throttle has matched
}

// clientState is all that can change whether a throttle matches a connected client.
type clientState struct {
	table *table
	group *upstream.Group // which has its user
	name  string
	db    int
}

// state is what is kept for a client that a throttle has matched.
type state struct {
	wait *wait // nil unless the present request is waiting
	// since is when the client began to wait. It is zero once a request has been let through.
	since   time.Time
	backlog backlog
	timer   env.Timer

	// queued is the claims of the open transaction's commands, which its EXEC waits for.
	queued claims
	// paidAtMulti is set from a MULTI that has waited for its whole transaction, until that has ended.
	paidAtMulti bool
}

// Init prepares a Gate.
func (g *Gate) Init(shared *Shared, session Session, router *route.Router, p *pipeline.Pipeline, profile *client.Profile,
	tasks *task.Runner, guard *guard.Guard, transaction *transaction.State,
) {
	*g = Gate{shared: shared, session: session, router: router, pipeline: p, profile: profile, tasks: tasks, guard: guard, transaction: transaction}
}

// IsOn reports whether requests have to go through Check.
func (g *Gate) IsOn() bool { return g.shared.table != nil || g.state != nil }

// Waiting reports whether the client's present request waits for a throttle.
func (g *Gate) Waiting() bool { return g.state != nil && g.wait != nil }

// Ignores reports whether Check would do nothing about a plain request outside a transaction.
func (g *Gate) Ignores(r *request.Request) bool {
	return (!g.mayMatch(r) || len(g.match(r)) == 0) && (g.state == nil || !g.pipeline.IsMetered())
}

// MayDelay reports whether r, which is further on in the client's input, could have to wait.
func (g *Gate) MayDelay(r *request.Request) bool {
	if t := g.shared.table; t == nil || t.observe || g.transaction.IsOpen() {
		return false
	}
	if r.Spec.Role == command.RoleMulti {
		return len(g.claimsOfWhole(r)) > 0
	}
	return len(g.match(r)) > 0
}

// match returns the throttles that apply to r. The result is valid until the next call on this loop.
func (g *Gate) match(r *request.Request) []rules.Throttled {
	if !g.mayMatch(r) {
		return nil
	}
	found := g.shared.matcher.Match(g.shared.table.throttles, r.Spec, r.Args, g.guard.DescribeClient(), g.shared.Env.Now())
	if len(found) > 0 && g.redisWillReject(r) {
		return nil
	}
	return found
}

func (g *Gate) mayMatch(r *request.Request) bool {
	t := g.shared.table
	return t != nil && (t.throttles.MayMatchByKey(r.Spec, r.Args) || t.throttles.ReachesAnyKey(r.Spec) && g.matchesClient())
}

// matchesClient is rules.Throttles.MatchesClient, which is too slow to ask for each GET.
func (g *Gate) matchesClient() bool {
	if now := (clientState{g.shared.table, g.router.Group(), g.profile.Name(), g.transaction.DB()}); now != g.lastClient {
		g.lastClient = now
		g.lastMatched = now.table.throttles.MatchesClient(g.guard.DescribeClient(), g.shared.Env.Now())
	}
	return g.lastMatched
}

// redisWillReject keeps a request that cannot run from using up the rate, or learning of the throttle.
func (g *Gate) redisWillReject(r *request.Request) bool {
	return !r.HasValidArity() || g.router.LoggedOut() || g.router.SubscribedLink() != nil && !r.Spec.AllowedWhileSubscribed()
}

// Check decides about the request at the front of the input. After guard.Wait it has to be shown again.
func (g *Gate) Check(r *request.Request) guard.Outcome {
	waits, refused := g.admit(r)
	if !waits && refused == nil {
		return guard.Proceed
	}
	g.guard.Drop() // verdicts that were reached in advance would be stale, or out of step
	switch {
	case waits:
		return guard.Wait
	case r.Spec.Role == command.RoleMulti:
		g.refuseWhole(r, refused)
	case r.Spec.Role == command.RoleExec:
		g.refuseExec(r, refused)
	default:
		g.guard.Refuse(refused.Refusal(r.Spec.Name), r)
	}
	return guard.Taken
}

// CheckHead is Check for a request that is taken in pieces. The caller carries out a refusal.
func (g *Gate) CheckHead(head *request.Request) (waits bool, refusal *rules.Verdict) {
	waits, refused := g.admit(head)
	if refused != nil {
		refusal = refused.Refusal(head.Spec.Name)
	}
	return waits, refusal
}

// admit reports whether r has to wait, or else returns the claim for which it is refused, if any.
func (g *Gate) admit(r *request.Request) (waits bool, refused *claim) {
	e, t := g.shared.Env, g.shared.table
	g.Dispatched()
	if g.Waiting() {
		if !g.wait.isStale(t, e.Now()) {
			return g.takeTurn(r, g.wait.claims)
		}
		g.wait.claims.giveBack()
	}
	cs := g.claimsOf(r).inForce(t, e.Now())
	switch {
	case len(cs) == 0 && !g.Waiting():
		if t == nil && !g.pipeline.IsMetered() {
			g.state = nil
		}
		return false, nil
	case len(cs) > 0 && t.observe:
		g.endWait(nil)
		g.observe(r, cs)
		return false, nil
	}
	return g.takeTurn(r, cs)
}

// claimsOf returns what r has to wait for.
func (g *Gate) claimsOf(r *request.Request) (cs claims) {
	switch {
	case g.transaction.IsOpen():
		return g.claimsInMulti(r)
	case r.Spec.Role == command.RoleMulti:
		cs = g.claimsOfWhole(r)
	default:
		for _, m := range g.match(r) {
			c := cs.add(m, r, g.transaction.DB())
			if r.Spec.Role == command.RoleUnknown || r.Spec.Role == command.RoleBlocking && r.Spec.Blocks(r.Args) {
				c.request = mayBlock
			}
		}
	}
	if len(cs) > 0 {
		g.ensureState()
	}
	if g.state != nil {
		g.queued = nil
	}
	return cs
}

func (g *Gate) ensureState() {
	if g.state == nil {
		g.state = &state{}
	}
}

// letThrough follows the grant of all of r's claims.
func (g *Gate) letThrough(r *request.Request, cs claims) {
	g.since, g.paidAtMulti = time.Time{}, r.Spec.Role == command.RoleMulti
	for i, c := range cs {
		if c.CountsBytes {
			g.pipeline.StartMeter(&meter{claims: cs[i:]})
			return
		}
	}
}

// Dispatched says that the last request which was let through has been sent or answered, so that
// later replies are not counted as its own.
func (g *Gate) Dispatched() {
	if g.state == nil || g.paidAtMulti && (g.transaction.IsOpen() || g.transaction.IsOpening()) {
		return
	}
	g.paidAtMulti = false
	g.pipeline.StopMeter()
}

// Close gives back the turn of a client that has gone.
func (g *Gate) Close() {
	if g.Waiting() {
		g.wait.claims.giveBack()
		g.endWait(nil)
	}
	g.pipeline.StopMeter()
}
