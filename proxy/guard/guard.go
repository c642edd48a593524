// Package guard applies the rules to one client's requests. The rules decide and
// do no I/O; this package sends their probes, and carries out and logs their verdicts.
package guard

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/paginate"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/rules"
)

// Session is what a Guard needs of its client's session.
type Session interface {
	// Limits are those that the client's requests are framed by.
	Limits() resp.Limits
	// Undispatched returns the client's requests from the present one on: one that
	// was too long for the input, if there is one, and then the input.
	Undispatched() (gathered *request.Request, input []byte)
	// QueuedWrites describes the client's open transaction, or is nil outside one.
	QueuedWrites() *rules.Transaction
	// CurrentDB is the database in which the client's next command would run.
	CurrentDB() int
	// MayBeThrottled reports whether a request further on in the input could have to wait for a throttle.
	MayBeThrottled(r *request.Request) bool
}

// Shared is what the Guards of one loop share.
type Shared struct {
	env         *env.Env
	rules       *rules.Guard
	judge       *rules.Judge
	permissions *permission.Checker
	walks       *paginate.Walks
	parsing     task.Semaphore

	// Scratch space, and parts kept for reuse.
	client     rules.Client
	ahead      request.Request
	freeRounds []*probeRound
}

// NewShared makes the guards' state for one loop.
func NewShared(e *env.Env, all *rules.Guard, permissions *permission.Checker, walks *paginate.Walks) *Shared {
	return &Shared{env: e, rules: all, judge: all.NewJudge(), permissions: permissions, walks: walks, parsing: task.Semaphore{Limit: 1}}
}

// BigReplies returns which replies the policy in force wants to see.
func (s *Shared) BigReplies() (big resp.Big) {
	big.StringBytes, big.Elements, big.TotalBytes = s.rules.Policy().BigReply()
	return big
}

// Trim drops what has been kept for reuse.
func (s *Shared) Trim() { s.ahead, s.freeRounds = request.Request{}, nil }

// Guard watches one client.
type Guard struct {
	shared  *Shared
	session Session
	router  *route.Router
	profile *client.Profile
	tasks   *task.Runner

	evaluation evaluation
	// lookAhead is how many requests the next evaluation may take.
	lookAhead int
	pipeline  rules.Pipeline
}

// Init prepares a Guard.
func (g *Guard) Init(shared *Shared, session Session, router *route.Router, profile *client.Profile, tasks *task.Runner) {
	*g = Guard{shared: shared, session: session, router: router, profile: profile, tasks: tasks, lookAhead: maxLookAhead}
}

// Policy stays the same for the requests of one evaluation, also if the rules replace it.
func (g *Guard) Policy() *rules.Policy {
	if g.evaluation.policy != nil {
		return g.evaluation.policy
	}
	return g.shared.rules.Policy()
}

// DescribeClient returns the client as the rules see it. The result is valid until the next call on this loop.
func (g *Guard) DescribeClient() *rules.Client {
	c, group := &g.shared.client, g.router.Group()
	c.User, c.Name, c.Addr = group.User, g.profile.Name(), g.profile.Conn().Peer().Addr()
	c.DB, c.Protocol, c.Denials, c.Pipeline = g.session.CurrentDB(), group.Protocol, &group.Denials, &g.pipeline
	c.InMulti = g.session.QueuedWrites() != nil
	return c
}

// Outcome is what the session does next with a request.
type Outcome uint8

// The outcomes.
const (
	Proceed Outcome = iota // send it
	Wait                   // show it again when the session is next woken
	Taken                  // a task refuses, rewrites or paginates it
)

// Check judges a request that the Policy watches.
func (g *Guard) Check(r *request.Request) Outcome {
	for {
		g.DropStale()
		if !g.Evaluating() {
			if g.router.Pins.Has(route.PinSubscription) && g.router.InFlight() > 0 {
				return Wait // only the replies tell whether it is still subscribed
			}
			if g.HasUnparsedScript(r) {
				g.ParseScripts(r)
				return Wait
			}
			if g.passesAtOnce(r) {
				return Proceed
			}
			if !g.EvaluateAhead(r) {
				return Wait
			}
		}
		if !g.evaluation.policy.Watches(r.Spec, r.Args) { // the policy has just been replaced
			return Proceed
		}
		if verdict := g.evaluation.next(); verdict.Action != rules.Again {
			return g.act(verdict, r)
		}
		g.release()
	}
}

func (g *Guard) passesAtOnce(r *request.Request) bool {
	if g.router.SubscribedLink() != nil && !r.Spec.AllowedWhileSubscribed() {
		return true // Redis rejects it
	}
	return r.Argc <= rules.WideArgs && g.session.QueuedWrites() == nil &&
		g.shared.judge.Passes(r.Spec, r.Args, g.DescribeClient(), g.shared.env.Now())
}

// NoteWrite makes the rules forget what they knew of the keys that r changes.
func (g *Guard) NoteWrite(r *request.Request) {
	s := g.shared
	switch {
	case r.IsTruncated() && !r.Is(command.SingleKey):
		g.NoteUnseenWrites()
	case r.Is(command.Grows) || r.Size > s.rules.Policy().BigRequestBytes():
		s.judge.Wrote(r.Spec, r.Args, g.session.CurrentDB(), s.env.Now())
	}
}

// NoteUnseenWrites is NoteWrite for more keys than are worth reading.
func (g *Guard) NoteUnseenWrites() { g.shared.judge.WroteAny(g.shared.env.Now()) }
