package rules

import "github.com/respguard/respguard/internal/redis/command"

// evaluateDeletion takes one step towards the verdict on a DEL, whose keys are
// judged one by one. It never needs a second look, since UNLINK does no harm.
func (r *Evaluation) evaluateDeletion(it *item) {
	var findings []Finding
	waiting, doubtful := false, false
	for i := it.first; i < it.end; i++ {
		k := &r.refs[i]
		s, t := r.sizeOf(it, k)
		limit := r.policy.deleteLimits(k.limit, t)
		switch {
		case s.within(limit):
		case r.needsProbes(it, k) && r.wantForDeletion(it, k, s.exceeds(limit)):
			waiting = true
		case s.exceeds(limit):
			it.cost = s
			findings = append(findings, r.finding(it, k))
		default:
			doubtful = doubtful || !r.subjects[k.subject].quiet
		}
	}
	switch {
	case waiting:
	case len(findings) == 0 && !doubtful:
		r.pass(it)
	default:
		r.decide(it, r.unlinked(it, findings))
	}
}

func (r *Evaluation) wantForDeletion(it *item, k *ref, isBig bool) bool {
	s := &r.subjects[k.subject]
	s.forgetRecalled()
	if waiting := r.wantEstimate(&it.Extent, command.Deletion, k.subject); waiting || isBig {
		return waiting
	}
	probed := s.size(&it.Extent, command.Deletion)
	limit := r.policy.deleteLimits(k.limit, s.typ)
	if k.drift != nil && probed.within(limit) { // the doubt comes from the writes alone
		return false
	}
	return r.wantLength(k.subject, it.Type) ||
		probed.high > limit.elements && r.wantPending(k.subject) ||
		probed.highBytes > limit.bytes && r.wantAllSamples(k.subject, limit.elements)
}

// deleteLimits gives a collection, which is big by its length, the byte limit
// of a read. l.bytes is for strings and for whatever may be one.
func (p *Policy) deleteLimits(l limits, t command.Type) limits {
	if t != command.AnyType && t != command.String && t != command.ModuleType {
		l.bytes = max(l.bytes, p.bigRead.limits.bytes)
	}
	return l
}
