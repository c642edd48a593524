package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// pagedElementBytes is the least that paginate holds for each element, to leave out repeats.
const pagedElementBytes = 32

// Cost is what is known of a command that was over a limit. It is kept with the
// hit, so that the command can be judged again under a later policy.
type Cost struct {
	// Elements and Bytes are the least that it would have taken.
	Elements int64 `json:"elements,omitzero"`
	Bytes    int64 `json:"bytes,omitzero"`
	// Unpageable means that it was sent where paginate cannot answer, such as inside MULTI.
	Unpageable bool `json:"unpageable,omitzero"`
	// PaginateFailedAt is the highest paginate_max_bytes under which paginate refused it.
	PaginateFailedAt int64 `json:"paginate_failed_at,omitzero"`
}

// Max returns the worst of two costs in each respect.
func (c Cost) Max(other Cost) Cost {
	return Cost{
		Elements: max(c.Elements, other.Elements), Bytes: max(c.Bytes, other.Bytes),
		Unpageable: c.Unpageable || other.Unpageable, PaginateFailedAt: max(c.PaginateFailedAt, other.PaginateFailedAt),
	}
}

// Past describes commands that were over a rule's limit earlier, so that they can be judged under
// another policy.
type Past struct {
	// Scope says which commands, in the terms of an exemption. It needs Rule and Command. Any
	// other field that is left out could have had any value.
	Scope config.Exemption
	Cost  Cost
	// KeyBytes is the memory that their key took, or 0 if that is not known.
	KeyBytes int64
}

// Refuses reports whether the policy, in enforce mode, would refuse some of those commands now.
func (p *Policy) Refuses(past *Past, now time.Time) bool {
	rules, specs := p.rulesNamed(past.Scope.Rule), command.Named(past.Scope.Command)
	if len(rules) != 1 || len(specs) == 0 {
		return true // a later version's rule or command, which nothing here can clear
	}
	r, spec := rules[0], specs[0]
	if !p.appliesTo(r, spec) || r == p.bigDel || r.action == config.Log || r.action == config.Off {
		return false
	}
	if r == p.bigRead && spec.Cost != nil && spec.Cost.Class != command.CostlyRead && !spec.TakesOperands() {
		return false // it is logged, or its count is lowered
	}
	a := p.allowPast(r, spec, past.Scope, now)
	isWithin := r.limits != (limits{}) && (past.Cost.Elements > 0 || past.Cost.Bytes > 0) && past.Cost.Elements <= a.elements && past.Cost.Bytes <= a.bytes
	if a.isUnlimited() || isWithin {
		return false
	}
	if r.action == config.Gradual {
		return spec.Paging.By == command.NotPaged || past.Cost.Unpageable
	}
	return r.action == config.Block || !p.paginates(spec, past)
}

// allowPast returns the limits that hold throughout a scope.
func (p *Policy) allowPast(r *rule, spec *command.Spec, s config.Exemption, now time.Time) allowance {
	allow := func() allowance {
		a := allowance{limits: r.limits}
		r.exemptions.eachCovering(&exemption{Exemption: s, commands: []*command.Spec{spec}}, now, a.raise)
		return a
	}
	// A hit names one key. A command's other keys must be exempt too, except in a
	// read, where a key that is wholly exempt counts as empty.
	a := allow()
	if spec.Flags.Has(command.SingleKey) || r == p.keys || r == p.slow || (r == p.bigRead && a.isUnlimited()) {
		return a
	}
	s.Key = ""
	return allow()
}

func (p *Policy) paginates(spec *command.Spec, past *Past) bool {
	paging, cost := &spec.Paging, &past.Cost
	bytes := multiply(cost.Elements, pagedElementBytes)
	if paging.Take != command.TakeFields { // most of a hash may be its values
		bytes = max(bytes, cost.Bytes, past.KeyBytes)
	}
	return paging.By != command.NotPaged && !cost.Unpageable && cost.PaginateFailedAt < p.pageBytes && bytes <= p.pageBytes
}
