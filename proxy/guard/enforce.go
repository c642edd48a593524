package guard

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/gradual"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/rules"
)

// act carries out the verdict on r.
func (g *Guard) act(verdict *rules.Verdict, r *request.Request) (outcome Outcome) {
	if verdict.Action == rules.Pass {
		g.recordObserved(r.Spec, verdict.Findings)
	} else {
		outcome = Taken
		g.startEnforcing(cloneVerdict(verdict), g.evaluation.questions[verdict], r)
	}
	if g.evaluation.left == 0 {
		g.Drop()
	}
	return outcome
}

// cloneVerdict copies what a verdict shares with its evaluation or its request.
func cloneVerdict(verdict *rules.Verdict) *rules.Verdict {
	c := *verdict
	c.Findings = slices.Clone(c.Findings)
	for i := range c.Findings {
		c.Findings[i].Key = bytes.Clone(c.Findings[i].Key)
	}
	return &c
}

// startEnforcing refuses r, rewrites it or runs it in steps, or in observe mode logs that it
// would have. asked is the verdict's question, if that has been put to Redis already.
func (g *Guard) startEnforcing(verdict *rules.Verdict, asked *permission.Question, r *request.Request) {
	g.tasks.Start(r, func(t *task.Task, r *request.Request) {
		if asked == nil && permission.IsNeeded(verdict) {
			asked = permission.NewQuestion(verdict, r)
			g.shared.permissions.Ask(t, asked)
		}
		switch {
		case letsThrough(verdict):
			send := r
			if g.recordLetThrough(verdict, asked, r) {
				t.Compute(r.Huge, func() { send = r.Edited(verdict.Edit) })
			}
			t.Forward(send)
		case !g.mayTakeSteps(verdict, asked) || !g.answerFromSteps(t, verdict, r):
			t.Refuse(g.recordRefused(verdict, asked, r.Spec))
		}
	})
}

// Refuse starts a task that carries out a refusal. r may be only the head of a request that has been read and dropped.
func (g *Guard) Refuse(refusal *rules.Verdict, r *request.Request) {
	g.startEnforcing(refusal, nil, r.WithValidArity())
}

// ErrorFor is Refuse for a caller that answers the client itself, with the error that it returns.
func (g *Guard) ErrorFor(t *task.Task, refusal *rules.Verdict, question *permission.Question, spec *command.Spec) []byte {
	g.shared.permissions.Ask(t, question)
	return g.recordRefused(refusal, question, spec)
}

// answerFromSteps returns false, with nothing answered, changed or logged, if r has to be refused after all.
func (g *Guard) answerFromSteps(t *task.Task, verdict *rules.Verdict, r *request.Request) bool {
	record := func() { g.record(hits.Rewritten, r.Spec, verdict) }
	if verdict.Action == rules.Gradual {
		return gradual.Run(t, r, record)
	}
	answered := g.shared.walks.Answer(t, r, verdict.MaxPagedBytes)
	if answered {
		record()
	}
	return answered
}

// Apply carries out the next verdict, for which Covers holds, without waiting. It
// returns the request to send in r's place, or else the error to answer r with.
func (g *Guard) Apply(r *request.Request) (send *request.Request, refusal []byte) {
	verdict := g.evaluation.next()
	asked := g.evaluation.questions[verdict]
	switch {
	case !letsThrough(verdict):
		return nil, g.recordRefused(verdict, asked, r.Spec)
	case g.recordLetThrough(verdict, asked, r):
		return r.Clone().Edited(verdict.Edit), nil
	}
	return r, nil
}

// letsThrough reports whether a request with this verdict goes to Redis, rewritten or not.
func letsThrough(v *rules.Verdict) bool {
	return v.Action == rules.Pass || v.Action == rules.Rewrite || v.Observe
}

// recordLetThrough logs a request that goes to Redis, and reports whether the verdict's edit applies to it.
func (g *Guard) recordLetThrough(verdict *rules.Verdict, asked *permission.Question, r *request.Request) (edit bool) {
	staysAsItIs := verdict.Renamed && (g.router.Pins.Has(route.PinTunnel) || !asked.Granted())
	switch {
	case verdict.Action == rules.Pass || staysAsItIs:
		g.recordObserved(r.Spec, verdict.Findings)
	case !verdict.Observe:
		g.record(hits.Rewritten, r.Spec, verdict)
		return true
	case verdict.Action == rules.Rewrite || g.mayTakeSteps(verdict, asked):
		g.record(hits.WouldRewrite, r.Spec, verdict)
	case asked.Denial == nil:
		g.record(hits.WouldBlock, r.Spec, verdict)
	}
	return false
}

// recordRefused logs a request that does not go to Redis, and returns its error. Redis's own denial comes first.
func (g *Guard) recordRefused(verdict *rules.Verdict, asked *permission.Question, spec *command.Spec) []byte {
	if asked.Denial != nil {
		return asked.Denial
	}
	g.record(hits.Blocked, spec, verdict)
	return redcon.AppendError(nil, verdict.Refusal)
}

// pinsAgainstPagination rule it out: steps on another connection would not be
// tracked, and in a tunnel there is no place for a reply of the proxy's own.
const pinsAgainstPagination = route.PinTracking | route.PinTunnel

// mayTakeSteps needs a clear grant, or the steps could widen an ACL.
func (g *Guard) mayTakeSteps(verdict *rules.Verdict, asked *permission.Question) bool {
	switch verdict.Action {
	case rules.Paginate:
		return !g.router.Pins.Has(pinsAgainstPagination) && asked.Granted()
	case rules.Gradual: // its steps take the client's own link, so tracking goes on
		return !g.router.Pins.Has(route.PinTunnel) && asked.Granted()
	}
	return false
}
