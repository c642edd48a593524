package rules

import "github.com/respguard/respguard/internal/redis/command"

// advance starts a round. It decides the items that the answers so far allow, and queues probes
// for the others.
func (r *Evaluation) advance() {
	r.rounds++
	r.costlyBytes = 0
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
		if it.verdict == evaluateAgain {
			for later := i; later < len(r.items); later++ {
				r.items[later].verdict = evaluateAgain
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
	if k := &r.refs[it.first]; it.extras == nil && it.end-it.first == 1 && k.writeEffect == nil && k.keyPos != exempt {
		// Fast path for the common case: nothing is known yet about its one key, so just ask.
		if s := &r.keys[k.keyPos]; s.asked == 0 && !s.seen && r.wantEstimate(&it.Extent, it.class(), k.keyPos) {
			return
		}
	}
	if it.wasOversized() && r.recheck(i) || r.decideIfCertain(i) {
		return
	}
	r.findMeasurement(it)
	if it.wasOversized() && r.recheck(i) {
		return
	}
	if r.wantByLastSize(i) || r.wantEstimates(it) || r.wantDetail(i) {
		return
	}
	// No probe is left to send. Finding one to be denied may have changed the bounds, so try them once more.
	if !r.decideIfCertain(i) {
		r.decideUncertain(i)
	}
}

// decideIfCertain decides an item whose cost is certainly within its limits, or certainly over
// them. It returns false if more probes are needed to tell.
func (r *Evaluation) decideIfCertain(i int) bool {
	it := &r.items[i]
	var main *ref
	it.cost, main = r.costOf(it)
	if it.cost.within(it.limit.limits) {
		r.pass(it)
		return true
	}
	if r.dropCached(it) {
		it.cost, main = r.costOf(it)
	}
	switch {
	case !it.cost.exceeds(it.limit.limits):
		return false
	case it.skipsSecondLook: // never refuse on a probe that was made before the writes
		r.lookAgain(it, true)
	case !r.rememberMeasurement(i, main):
		r.decide(it, r.overLimit(it, r.finding(it, main)))
	}
	return true
}

// needsProbes reports whether a probe of the key can tell the item anything.
func (r *Evaluation) needsProbes(it *item, k *ref) bool {
	switch {
	case k.keyPos == exempt || r.keys[k.keyPos].notTypes&(1<<it.Type) != 0:
		return false
	case k.writeEffect == nil:
		return true
	case r.assumesWritesSucceed(it):
		return !k.writeEffect.likely.replaced && (!k.writeEffect.likely.unknown || !r.writes.queued)
	}
	return !k.writeEffect.bounds.unknown
}

// eachOrigin visits the keys that earlier writes copy or store into the item's own, and reports
// whether any visit returned true.
func (r *Evaluation) eachOrigin(it *item, visit func(keyPos int32) bool) (found bool) {
	if !it.dependent || it.skipsSecondLook {
		return false
	}
	for _, k := range r.refs[it.first:it.end] {
		if k.writeEffect == nil || k.writeEffect.bounds.unknown {
			continue
		}
		for _, origin := range k.writeEffect.bounds.origins {
			i, _ := r.index.find(origin.id)
			found = visit(i) || found
		}
	}
	return found
}

// dropCached discards the cached sizes of an item's keys, since they have failed to pass it. Only
// fresh probes may refuse a command.
func (r *Evaluation) dropCached(it *item) (dropped bool) {
	for _, k := range r.refs[it.first:it.end] {
		dropped = k.keyPos != exempt && r.keys[k.keyPos].dropCached() || dropped
	}
	return r.eachOrigin(it, func(i int32) bool { return r.keys[i].dropCached() }) || dropped
}

// wantEstimates queues the first round of probes, which is enough to pass most small keys.
func (r *Evaluation) wantEstimates(it *item) (waiting bool) {
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.wantEstimate(&it.Extent, it.class(), ref.keyPos) {
			waiting = true
		}
	}
	e := it.originExtent()
	return r.eachOrigin(it, func(i int32) bool { return r.wantEstimate(&e, it.class(), i) }) || waiting
}

func (r *Evaluation) wantEstimate(e *command.Extent, class command.Class, i int32) bool {
	if (e.IgnoresBytes && e.Type != command.AnyType) || class == command.Extension {
		return r.wantLength(i, e.Type)
	}
	waiting := r.want(i, probeMemory)
	// Ask for the length too if memory cannot bound it, or was not enough last time. That saves a round.
	if s := &r.keys[i]; s.noMemory || s.mayBeList(e, class) || s.seen && waiting && r.lastSeen(i).length > 0 {
		return r.wantLength(i, e.Type) || waiting
	}
	return waiting
}

// wantDetail queues the later rounds: lengths, the count of a range, then bytes.
func (r *Evaluation) wantDetail(i int) bool {
	it := &r.items[i]
	refs, originType := r.refs[it.first:it.end], it.originExtent().Type
	waiting := r.eachOrigin(it, func(i int32) bool { return r.wantLength(i, originType) })
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantElementCount(it, refs[k].keyPos) {
			waiting = true
		}
	}
	if it.hasRange() && r.needsProbes(it, &refs[0]) && (!waiting || it.Measure == command.Counted) {
		waiting = r.wantRange(i) || waiting
	}
	if waiting || it.cost.highBytes <= it.limit.bytes || it.Measure == command.Stepped {
		return waiting
	}
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantContent(it, refs[k].keyPos) {
			waiting = true
		}
	}
	return waiting
}

// wantElementCount asks for a key's length, and then a stream's pending entries if they count.
func (r *Evaluation) wantElementCount(it *item, i int32) bool {
	return r.wantLength(i, it.Type) || it.Pending && it.cost.high > it.limit.elements && r.wantPending(i)
}

// decideUncertain handles an item that no further probe can decide. It gets a second look if that
// could help, and otherwise mostly passes.
func (r *Evaluation) decideUncertain(i int) {
	it := &r.items[i]
	switch {
	case r.mayLookAgain(it) && r.skipSecondLook(it):
		r.evaluate(i)
	case r.mayLookAgain(it):
		r.lookAgain(it, false)
	case it.class() == command.CursorStep:
		r.decide(it, r.overLimit(it))
	case it.Measure == command.Repeated && it.Cap > it.limit.elements && !r.keys[r.refs[it.first].keyPos].redisRejects:
		it.cost.low = it.Cap // its arguments say enough
		r.decide(it, r.overLimit(it, r.finding(it, &r.refs[it.first])))
	default:
		r.pass(it)
	}
}

// mayLookAgain reports whether probes made after the writes before an item could tell more.
func (r *Evaluation) mayLookAgain(it *item) bool {
	return it.dependent && !it.skipsSecondLook && (r.failures == 0 || !r.hasUnknownKey(it))
}

func (r *Evaluation) hasUnknownKey(it *item) bool {
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.keys[ref.keyPos].length < 0 && r.keys[ref.keyPos].memory < 0 {
			return true
		}
	}
	return false
}
