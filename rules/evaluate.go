package rules

import "github.com/respguard/respguard/internal/redis/command"

// advance decides what the answers so far allow, and asks what the rest needs.
func (r *Evaluation) advance() {
	r.rounds, r.costlyBytes = r.rounds+1, 0
	if r.wide != nil && r.advanceWide() {
		return
	}
	for i := r.undecided; i < len(r.items); i++ {
		it := &r.items[i]
		switch {
		case it.verdict != nil:
		case it.class() == command.Deletion:
			r.evaluateDeletion(it)
		default:
			r.evaluate(i)
		}
		if it.verdict == reviewAgain {
			for later := i; later < len(r.items); later++ {
				r.items[later].verdict = reviewAgain
				r.endMeasurement(&r.items[later])
			}
			return
		}
		if it.verdict != nil && i == r.undecided {
			r.undecided++
		}
	}
}

// evaluate takes one step towards the verdict on a command other than a deletion.
func (r *Evaluation) evaluate(i int) {
	it := &r.items[i]
	if k := &r.refs[it.first]; it.rare == nil && it.end-it.first == 1 && k.drift == nil && k.subject != exempt {
		// The common case, a lone key that has not been seen, has no cost to work out yet.
		if s := &r.subjects[k.subject]; s.asked == 0 && !s.seen && r.wantEstimate(&it.Extent, it.class(), k.subject) {
			return
		}
	}
	if it.rare != nil && it.oversized != nil && r.recheck(i) || r.settle(i) {
		return
	}
	if r.findMeasurement(it); it.rare != nil && it.oversized != nil && r.recheck(i) {
		return
	}
	// An empty round may still have taught something: that a probe is denied.
	if !r.wantAsBefore(i) && !r.wantEstimates(it) && !r.wantDetail(i) && !r.settle(i) {
		r.doubt(i)
	}
}

// settle reports whether an item's cost is known well enough to need no further probes of it.
func (r *Evaluation) settle(i int) bool {
	it := &r.items[i]
	var main *ref
	if it.cost, main = r.costOf(it); it.cost.within(it.limit.limits) {
		r.pass(it)
		return true
	}
	if r.forgetRecalled(it) {
		it.cost, main = r.costOf(it)
	}
	switch {
	case !it.cost.exceeds(it.limit.limits):
		return false
	case it.guessing: // a refusal takes more than a guess
		r.lookAgain(it, true)
	case !r.rememberMeasurement(i, main):
		r.decide(it, r.overLimit(it, r.finding(it, main)))
	}
	return true
}

// needsProbes reports whether a probe of the key can tell the item anything.
func (r *Evaluation) needsProbes(it *item, k *ref) bool {
	switch {
	case k.subject == exempt || r.subjects[k.subject].notTypes&(1<<it.Type) != 0:
		return false
	case k.drift == nil:
		return true
	case r.goesByOutcome(it):
		return !k.drift.likely.replaced && (!k.drift.likely.unknown || !r.writes.queued)
	}
	return !k.drift.bounds.unknown
}

// eachOrigin visits the subjects for the keys that an item's own may be filled
// from, and reports whether any visit returned true.
func (r *Evaluation) eachOrigin(it *item, visit func(subject int32) bool) (found bool) {
	if !it.dependent || it.guessing {
		return false
	}
	for _, k := range r.refs[it.first:it.end] {
		if k.drift == nil || k.drift.bounds.unknown {
			continue
		}
		for _, origin := range k.drift.bounds.origins {
			i, _ := r.index.find(origin.id)
			found = visit(i) || found
		}
	}
	return found
}

// forgetRecalled drops remembered sizes that have not cleared an item: the rest is up to fresh probes.
func (r *Evaluation) forgetRecalled(it *item) (dropped bool) {
	for _, k := range r.refs[it.first:it.end] {
		dropped = k.subject != exempt && r.subjects[k.subject].forgetRecalled() || dropped
	}
	return r.eachOrigin(it, func(i int32) bool { return r.subjects[i].forgetRecalled() }) || dropped
}

// wantEstimates asks the first round, which clears most small keys.
func (r *Evaluation) wantEstimates(it *item) (waiting bool) {
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.wantEstimate(&it.Extent, it.class(), ref.subject) {
			waiting = true
		}
	}
	e := it.originExtent()
	return r.eachOrigin(it, func(i int32) bool { return r.wantEstimate(&e, it.class(), i) }) || waiting
}

func (r *Evaluation) wantEstimate(e *command.Extent, class command.Class, i int32) bool {
	if (e.Weightless && e.Type != command.AnyType) || class == command.Extension {
		return r.wantLength(i, e.Type)
	}
	waiting := r.want(i, askMemory)
	// If memory did not clear the key last time, asking for its length as well saves a round.
	if s := &r.subjects[i]; s.noMemory || s.mayBeList(e, class) || s.seen && waiting && r.lastSeen(i).length > 0 {
		return r.wantLength(i, e.Type) || waiting
	}
	return waiting
}

// wantDetail asks the later rounds: lengths, the count of a range, then bytes.
func (r *Evaluation) wantDetail(i int) bool {
	it := &r.items[i]
	refs, originType := r.refs[it.first:it.end], it.originExtent().Type
	waiting := r.eachOrigin(it, func(i int32) bool { return r.wantLength(i, originType) })
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantElementCount(it, refs[k].subject) {
			waiting = true
		}
	}
	if it.hasRange() && r.needsProbes(it, &refs[0]) && (!waiting || it.Measure == command.Counted) {
		waiting = r.wantRange(i) || waiting
	}
	if waiting || it.cost.highBytes <= it.limit.bytes || it.Measure == command.Tried {
		return waiting
	}
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantContent(it, refs[k].subject) {
			waiting = true
		}
	}
	return waiting
}

// wantElementCount asks for a key's length, and then a stream's pending entries if they count.
func (r *Evaluation) wantElementCount(it *item, i int32) bool {
	return r.wantLength(i, it.Type) || it.Pending && it.cost.high > it.limit.elements && r.wantPending(i)
}

// doubt decides an item that no further probe can settle.
func (r *Evaluation) doubt(i int) {
	it := &r.items[i]
	switch {
	case r.mayLookAgain(it) && r.startGuessing(it):
		r.evaluate(i)
	case r.mayLookAgain(it):
		r.lookAgain(it, false)
	case it.class() == command.CursorStep:
		r.decide(it, r.overLimit(it))
	case it.Measure == command.Repeated && it.Cap > it.limit.elements && !r.subjects[r.refs[it.first].subject].quiet:
		it.cost.low = it.Cap // its arguments say enough
		r.decide(it, r.overLimit(it, r.finding(it, &r.refs[it.first])))
	default:
		r.pass(it)
	}
}

// mayLookAgain reports whether probes made after the writes before an item could tell more.
func (r *Evaluation) mayLookAgain(it *item) bool {
	return it.dependent && !it.guessing && (r.failures == 0 || !r.hasUnknownKey(it))
}

func (r *Evaluation) hasUnknownKey(it *item) bool {
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.subjects[ref.subject].length < 0 && r.subjects[ref.subject].memory < 0 {
			return true
		}
	}
	return false
}
