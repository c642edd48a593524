package guard

import (
	"bytes"
	"iter"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/rules"
)

const (
	// The probes of this many pipelined requests travel together.
	minLookAhead, maxLookAhead = 8, 1024
	// verdictLife is how long a verdict may wait for its request to be sent.
	verdictLife = 100 * time.Millisecond
)

// evaluation holds the verdicts on the client's next few requests, which are
// still in its input. Each that the policy watches takes one verdict, in order.
type evaluation struct {
	rules  *rules.Evaluation // nil if there is none
	policy *rules.Policy
	probes []rules.Probe // the round to send next
	size   int           // its number of requests
	left   int           // verdicts not yet taken
	// expires is when the verdicts are too old to use.
	expires time.Time
	// questions holds what Redis has said about the requests that a guard will act on.
	questions map[*rules.Verdict]*permission.Question
	// copiedBytes is the size of a wide request that was copied for the rules.
	copiedBytes int
	// skipped is how many requests at the front of the input it does not cover.
	skipped int
	// void is set once a SELECT has failed, since the probes may have looked in that database.
	void bool
}

func (e *evaluation) add(r *request.Request) bool {
	if !e.rules.Add(r.Spec, r.Args) {
		return false
	}
	e.size++
	if e.policy.Watches(r.Spec, r.Args) {
		e.left++
	}
	return true
}

func (e *evaluation) next() *rules.Verdict {
	e.left--
	return e.rules.Next()
}

func (e *evaluation) needsPermission() bool {
	for verdict := range e.rules.Verdicts() {
		if permission.IsNeeded(verdict) {
			return true
		}
	}
	return false
}

// Evaluating reports whether there are verdicts, or probes for them, on the client's next requests.
func (g *Guard) Evaluating() bool { return g.evaluation.rules != nil }

// Bytes is the memory that the evaluation holds.
func (g *Guard) Bytes() int {
	if !g.Evaluating() {
		return 0
	}
	return g.evaluation.rules.Bytes() + g.evaluation.copiedBytes
}

// SelectFailed says that later requests will not run in the database that they may have been judged in.
func (g *Guard) SelectFailed() { g.evaluation.void = g.Evaluating() }

// DropStale ends an evaluation whose verdicts are used up or can no longer be trusted.
func (g *Guard) DropStale() {
	e := &g.evaluation
	if g.Evaluating() && (e.left == 0 || e.void || g.shared.env.Now().After(e.expires)) {
		g.Drop()
	}
}

// Drop ends the evaluation, if there is one. No task may be using it.
func (g *Guard) Drop() {
	switch e := &g.evaluation; {
	case !g.Evaluating():
		return
	case e.left > 0: // those were probed for nothing, so the next evaluation looks less far ahead
		g.lookAhead = max(e.size/4, minLookAhead)
	case e.size >= g.lookAhead:
		g.lookAhead = min(2*g.lookAhead, maxLookAhead)
	}
	g.release()
}

func (g *Guard) release() {
	g.evaluation.rules.Release()
	g.evaluation = evaluation{}
}

func (g *Guard) begin(queued *rules.Transaction) *evaluation {
	e := &g.evaluation
	e.rules = g.shared.judge.Begin(g.DescribeClient(), queued, g.shared.env.Now())
	e.policy = e.rules.Policy()
	return e
}

// EvaluateAhead evaluates r together with the requests pipelined behind it. It
// reports whether the verdicts are there at once. If not, a task is asking Redis.
func (g *Guard) EvaluateAhead(r *request.Request) bool {
	e := g.begin(g.session.QueuedWrites())
	if r.Argc > rules.WideArgs {
		g.addWide(r)
		return g.decide()
	}
	e.add(r)
	more := r.Spec.Role == command.RolePlain || g.mayLookPast(r, false)
	inMulti := r.Spec.Role == command.RoleMulti
	ahead, limits := &g.shared.ahead, g.session.Limits()
	for rest := r.Following; more; rest = ahead.Following {
		// A transaction is sent whole only if all of it has verdicts.
		hasRoom := e.size < g.lookAhead || inMulti && e.size < 2*maxLookAhead
		if !hasRoom || !ahead.FrameNext(rest, limits) {
			break
		}
		// A request that waits for a throttle is probed afterwards, if at all. A transaction waits at its MULTI.
		more = (inMulti || !g.session.MayBeThrottled(ahead)) && g.mayLookPast(ahead, inMulti) && e.add(ahead)
		inMulti = ahead.Spec.Role == command.RoleMulti || inMulti && ahead.Spec.Role != command.RoleExec
	}
	return g.decide()
}

// mayLookPast reports whether probes that are sent now can still judge what follows r.
func (g *Guard) mayLookPast(r *request.Request, inMulti bool) bool {
	switch role := r.Spec.Role; {
	case r.Argc > rules.WideArgs || g.HasUnparsedScript(r):
		return false
	case role == command.RolePlain:
		return true
	case g.session.QueuedWrites() != nil || g.evaluation.policy.Watches(r.Spec, r.Args) || !r.HasValidArity():
		return false
	case inMulti:
		return role == command.RoleExec
	case role == command.RoleSelect:
		db, valid := r.Spec.Selects(r.Args)
		return valid && g.shared.permissions.MaySelect(g.router.Identity().Login, db)
	default:
		return role == command.RoleMulti || role == command.RoleWatch || role == command.RoleUnwatch
	}
}

// addWide gives the rules a request that they read a part at a time.
func (g *Guard) addWide(r *request.Request) {
	e, raw := &g.evaluation, r.Raw
	if gathered, _ := g.session.Undispatched(); r != gathered { // the input may move in memory
		raw = bytes.Clone(raw)
		e.copiedBytes = len(raw)
	}
	e.rules.AddWide(r.Spec, r.Args, r.Argc, raw)
	e.left, e.size = 1, 1
}

// EvaluateTransaction is EvaluateAhead for just the commands that follow the present
// MULTI. They are judged by their likely cost, since there can be no second look at them.
func (g *Guard) EvaluateTransaction(commands iter.Seq[*request.Request]) bool {
	e := g.begin(&rules.Transaction{})
	e.skipped = 1
	for r := range commands {
		e.add(r)
	}
	return g.decide()
}

// Covers reports whether the next n watched requests have verdicts that Apply can carry out.
func (g *Guard) Covers(n int, mayRefuse bool) bool {
	if g.evaluation.left < n {
		return false
	}
	for verdict := range g.evaluation.rules.Verdicts() {
		if n == 0 || !letsThrough(verdict) && (!mayRefuse || verdict.Action != rules.Refuse) {
			break
		}
		n--
	}
	return n == 0
}

// decide reports whether the verdicts need nothing from Redis, and otherwise starts asking it.
func (g *Guard) decide() bool {
	e := &g.evaluation
	e.probes = e.rules.Probes()
	if len(e.probes) > 0 || e.needsPermission() {
		g.tasks.Start(nil, g.askRedis)
		return false
	}
	e.expires = g.shared.env.Now().Add(verdictLife)
	return true
}

func (g *Guard) askRedis(t *task.Task, _ *request.Request) {
	g.probe(t)
	if g.evaluation.needsPermission() {
		g.shared.permissions.Ask(t, g.gatherQuestions()...)
	}
	g.evaluation.expires = g.shared.env.Now().Add(verdictLife)
}

// gatherQuestions pairs the verdicts with their requests, and makes the questions that they need.
func (g *Guard) gatherQuestions() (questions []*permission.Question) {
	e := &g.evaluation
	e.questions = map[*rules.Verdict]*permission.Question{}
	gathered, input := g.session.Undispatched()
	ahead, limits, skipped := &g.shared.ahead, g.session.Limits(), e.skipped
	nextWatched := func() *request.Request {
		for gathered == nil && ahead.FrameNext(input, limits) {
			input = ahead.Following
			if skipped > 0 {
				skipped--
			} else if e.policy.Watches(ahead.Spec, ahead.Args) {
				return ahead
			}
		}
		return gathered // which is evaluated alone
	}
	for verdict := range e.rules.Verdicts() {
		r := nextWatched()
		if permission.IsNeeded(verdict) {
			e.questions[verdict] = permission.NewQuestion(verdict, r)
			questions = append(questions, e.questions[verdict])
		}
	}
	return questions
}
