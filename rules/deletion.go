package rules

import "github.com/respguard/respguard/internal/redis/command"

// clockMargin is how many milliseconds ago a deadline must have been to have clearly passed.
const clockMargin = 1000

// evaluateDeletion takes one step towards the verdict on a deletion, whose keys are
// judged one by one. It never needs a second look, since UNLINK does no harm.
func (ev *Evaluation) evaluateDeletion(index int) {
	it := &ev.items[index]
	var findings []Finding
	waiting, uncertain := false, false
	for i := it.first; i < it.end; i++ {
		k := &ev.refs[i]
		s, t := ev.sizeOf(it, k)
		limit := ev.policy.deleteLimits(k.limit, t)
		switch {
		case s.within(limit):
		case ev.needsProbes(it, k) && ev.wantForDeletion(it, k, s.exceeds(limit)):
			waiting = true
		case s.exceeds(limit):
			it.cost = s
			findings = append(findings, ev.finding(it, k))
		default:
			uncertain = uncertain || !ev.keys[k.keyPos].redisRejects
		}
	}
	switch {
	case waiting:
	case len(findings) == 0 && !uncertain:
		ev.pass(it)
	case it.Deadline != 0 && ev.wantRange(index): // which asks Redis for its time
	case it.Deadline != 0 && it.ranged.elements < it.Deadline+clockMargin:
		ev.pass(it)
	default:
		ev.decide(it, ev.madeLazy(it, findings))
	}
}

// wantForDeletion asks for what could still show whether one key of a DEL is big.
func (ev *Evaluation) wantForDeletion(it *item, k *ref, isBig bool) bool {
	s := &ev.keys[k.keyPos]
	s.dropCached()
	if waiting := ev.wantEstimate(&it.Extent, command.Deletion, k.keyPos); waiting || isBig {
		return waiting
	}
	probed := s.size(&it.Extent, command.Deletion)
	limit := ev.policy.deleteLimits(k.limit, s.typ)
	if k.writeEffect != nil && probed.within(limit) { // only the pending writes make it uncertain, and no probe can settle that
		return false
	}
	return ev.wantLength(k.keyPos, it.Type) ||
		probed.high > limit.elements && ev.wantPending(k.keyPos) ||
		probed.highBytes > limit.bytes && ev.wantAllSamples(k.keyPos, limit.elements)
}

// deleteLimits returns the limits for deleting a key of type t. l.bytes is meant for strings, and
// for keys that may be one. A collection is judged mainly by its length, so it gets at least
// big_read's byte limit.
func (p *Policy) deleteLimits(l limits, t command.Type) limits {
	if t != command.AnyType && t != command.String && t != command.ModuleType {
		l.bytes = max(l.bytes, p.bigRead.limits.bytes)
	}
	return l
}
