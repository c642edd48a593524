package guard

import (
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/rules"
)

// This file applies the rules that go by the size of the request: big_value, and the limits on operands.

func (g *Guard) inspectRequest(r *request.Request, size int64) *rules.Verdict {
	return g.shared.judge.InspectRequest(r.Spec, r.Args, size, int64(r.Argc), g.DescribeClient(), g.shared.env.Now())
}

// IsLarge reports whether r is large enough for the methods below to matter.
func (g *Guard) IsLarge(r *request.Request) bool { return len(r.Raw) > g.Policy().BigRequestBytes() }

// CheckSize judges a whole request, and reports whether a task has taken it.
func (g *Guard) CheckSize(r *request.Request) (taken bool) {
	return g.act(g.inspectRequest(r, int64(len(r.Raw))), r) == Taken
}

// PassesBySize reports whether CheckSize would let r through. It logs nothing.
func (g *Guard) PassesBySize(r *request.Request) bool {
	return g.inspectRequest(r, int64(len(r.Raw))).Action == rules.Pass
}

// RecordSize logs a request of the given size that has been sent. r may be only its head.
func (g *Guard) RecordSize(r *request.Request, size int64) {
	switch verdict := g.inspectRequest(r, size); verdict.Action {
	case rules.Refuse:
		g.record(hits.WouldBlock, r.Spec, verdict)
	case rules.Paginate:
		g.record(hits.WouldRewrite, r.Spec, verdict)
	default:
		g.recordObserved(r.Spec, verdict.Findings)
	}
}

// CheckDeclaredSize judges a request that has begun to arrive, by its head and the size
// that it has declared so far. If it returns no refusal, mayRefuse says whether a rule may yet stop it.
func (g *Guard) CheckDeclaredSize(head *request.Request, declared int64) (refusal *rules.Verdict, mayRefuse bool) {
	refusal, mayRefuse = g.shared.judge.InspectHead(head.Spec, head.Args, declared, int64(head.Argc), g.DescribeClient(), g.shared.env.Now())
	if refusal != nil {
		refusal = cloneVerdict(refusal)
	}
	return refusal, mayRefuse
}
