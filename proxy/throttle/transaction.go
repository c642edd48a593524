package throttle

import (
	"bytes"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/rules"
)

// A transaction waits or is refused as a whole: at its MULTI if all of it has arrived by then, and
// otherwise at its EXEC. Either way, a refusal is the reply to EXEC.

// execAborted is Redis's reply to the EXEC of a transaction in which it has rejected a command.
var execAborted = []byte("-EXECABORT Transaction discarded because of previous errors.\r\n")

// pinsAgainstWhole are the states in which only Redis knows how to answer a transaction's commands.
const pinsAgainstWhole = route.PinTunnel | route.PinSubscription | route.PinTracking

// claimsOfWhole returns the claims of the transaction that multi begins, or nil if it has to wait at its EXEC.
func (g *Gate) claimsOfWhole(multi *request.Request) (cs claims) {
	if g.shared.table == nil || multi.Sloppy || !multi.HasValidArity() ||
		g.router.Pins.Has(pinsAgainstWhole) || g.pipeline.ReplyMode().SkipsThis() {
		return nil
	}
	place := 0
	if size := g.eachCommand(multi, func(r *request.Request) {
		g.addQueued(&cs, r, place)
		place++
	}); size == 0 {
		return nil
	}
	return cs
}

// eachCommand visits the commands between multi and its EXEC, and returns their size with that of
// EXEC. It returns 0 unless all are there, and are ones that Redis would simply queue.
func (g *Gate) eachCommand(multi *request.Request, visit func(*request.Request)) (size int) {
	r, limits := &g.shared.ahead, g.session.Limits()
	for rest := multi.Following; r.FrameNext(rest, limits) && r.HasValidArity() && !r.Sloppy; rest = r.Following {
		if r.Spec.Role == command.RoleExec {
			return len(multi.Following) - len(r.Following)
		}
		if r.Spec.Role != command.RolePlain {
			break
		}
		visit(r)
	}
	return 0
}

// claimsInMulti collects the claims of a transaction that goes to Redis one command at a time, and returns them at its EXEC.
func (g *Gate) claimsInMulti(r *request.Request) claims {
	switch {
	case g.state != nil && g.paidAtMulti:
	case r.Spec.Role != command.RoleExec:
		if len(g.match(r)) > 0 {
			g.ensureState()
			g.addQueued(&g.queued, r, 0)
		}
	case g.state != nil && r.HasValidArity():
		g.queued = g.queued.inForce(g.shared.table, g.shared.Env.Now())
		return g.queued
	}
	return nil
}

func (g *Gate) addQueued(cs *claims, r *request.Request, place int) {
	for _, m := range g.match(r) {
		if added := cs.add(m, r, g.transaction.DB()); added != nil {
			added.place, added.question = place, permission.NewQuestion(&rules.Verdict{Action: rules.Refuse}, r.WithValidArity())
		}
	}
}

// refuseWhole answers a transaction of which Redis has seen nothing, and adds all of it to multi.Size.
func (g *Gate) refuseWhole(multi *request.Request, refused *claim) {
	e, commands := g.shared.Env, 0
	multi.Size += g.eachCommand(multi, func(r *request.Request) {
		e.Count(r.Spec)
		commands++
	})
	e.Count(g.shared.ahead.Spec) // which is EXEC
	g.tasks.Start(multi, func(t *task.Task, _ *request.Request) {
		queued := slices.Repeat([][]byte{resp.Queued}, commands)
		last := g.abort(t, refused)
		if denial := refused.question.Denial; denial != nil {
			queued[refused.place] = denial
		}
		t.Answer(slices.Concat(resp.OK, bytes.Join(queued, nil), last))
	})
}

func (g *Gate) refuseExec(exec *request.Request, refused *claim) {
	g.tasks.Start(exec, func(t *task.Task, _ *request.Request) { t.Answer(g.abort(t, refused)) })
}

// abort ends a refused transaction, and returns the reply to its EXEC. A user who may not run the
// throttled command gets what Redis would have said.
func (g *Gate) abort(t *task.Task, refused *claim) (execReply []byte) {
	execReply = g.guard.ErrorFor(t, refused.Refusal("transaction"), refused.question, refused.spec)
	g.transaction.Abort(t)
	if refused.question.Denial != nil {
		return execAborted
	}
	return execReply
}
