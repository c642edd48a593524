package rules

import "github.com/respguard/respguard/internal/redis/command"

// advance starts a round. It decides the items that the answers so far allow, and queues probes
// for the others.
func (ev *Evaluation) advance() {
	ev.rounds++
	ev.costlyBytes = 0
	if ev.wide != nil && ev.advanceWide() {
		return
	}
	for i := ev.undecided; i < len(ev.items); i++ {
		it := &ev.items[i]
		switch {
		case it.verdict != nil:
		case it.calls > 0:
			ev.evaluateScript(i)
		case it.class() == command.Deletion:
			ev.evaluateDeletion(i)
		default:
			ev.evaluate(i)
		}
		if it.verdict == evaluateAgain {
			for later := i; later < len(ev.items); later++ {
				ev.items[later].verdict = evaluateAgain
				ev.endMeasurement(&ev.items[later])
			}
			return
		}
		if it.verdict != nil && i == ev.undecided {
			ev.undecided++
		}
	}
}

// evaluate takes one step towards the verdict on a command other than a deletion.
func (ev *Evaluation) evaluate(i int) {
	it := &ev.items[i]
	if k := &ev.refs[it.first]; it.extras == nil && it.end-it.first == 1 && k.writeEffect == nil && k.keyPos != exempt {
		// Fast path for the common case: nothing is known yet about its one key, so just ask.
		if s := &ev.keys[k.keyPos]; s.asked == 0 && !s.seen && ev.wantEstimate(&it.Extent, it.class(), k.keyPos) {
			return
		}
	}
	if it.wasOversized() && ev.recheck(i) || ev.decideIfCertain(i) {
		return
	}
	ev.findMeasurement(it)
	if it.wasOversized() && ev.recheck(i) {
		return
	}
	if ev.wantByLastSize(i) || ev.wantEstimates(it) || ev.wantDetail(i) {
		return
	}
	// No probe is left to send. Finding one to be denied may have changed the bounds, so try them once more.
	if !ev.decideIfCertain(i) {
		ev.decideUncertain(i)
	}
}

// decideIfCertain decides an item whose cost is certainly within its limits, or certainly over
// them. It returns false if more probes are needed to tell.
func (ev *Evaluation) decideIfCertain(i int) bool {
	it := &ev.items[i]
	var main *ref
	it.cost, main = ev.costOf(it)
	if it.cost.within(it.limit.limits) {
		if it.spec.Cost.OnlyBigStrings {
			ev.unmarkSmallStrings(it)
		}
		ev.pass(it)
		return true
	}
	if ev.dropCached(it) {
		it.cost, main = ev.costOf(it)
	}
	switch {
	case !it.cost.exceeds(it.limit.limits):
		return false
	case it.skipsSecondLook: // never refuse on a probe that was made before the writes
		ev.lookAgain(it, true)
	case !ev.rememberMeasurement(i, main):
		ev.decide(it, ev.overLimit(it, ev.finding(it, main)))
	}
	return true
}

// needsProbes reports whether a probe of the key can tell the item anything.
func (ev *Evaluation) needsProbes(it *item, k *ref) bool {
	switch {
	case k.keyPos == exempt || ev.keys[k.keyPos].notTypes&(1<<it.Type) != 0:
		return false
	case k.writeEffect == nil:
		return true
	case ev.assumesWritesSucceed(it):
		return !k.writeEffect.likely.replaced && (!k.writeEffect.likely.unknown || !ev.writes.queued)
	}
	return !k.writeEffect.bounds.unknown
}

// eachOrigin visits the keys that earlier writes copy or store into the item's own, and reports
// whether any visit returned true.
func (ev *Evaluation) eachOrigin(it *item, visit func(keyPos int32) bool) (found bool) {
	if !it.dependent || it.skipsSecondLook {
		return false
	}
	for _, k := range ev.refs[it.first:it.end] {
		if k.writeEffect == nil || k.writeEffect.bounds.unknown {
			continue
		}
		for _, origin := range k.writeEffect.bounds.origins {
			i, _ := ev.index.find(origin.id)
			found = visit(i) || found
		}
	}
	return found
}

// dropCached discards the cached sizes of an item's keys, since they have failed to pass it. Only
// fresh probes may refuse a command.
func (ev *Evaluation) dropCached(it *item) (dropped bool) {
	for _, k := range ev.refs[it.first:it.end] {
		dropped = k.keyPos != exempt && ev.keys[k.keyPos].dropCached() || dropped
	}
	return ev.eachOrigin(it, func(i int32) bool { return ev.keys[i].dropCached() }) || dropped
}

// wantEstimates queues the first round of probes, which is enough to pass most small keys.
func (ev *Evaluation) wantEstimates(it *item) (waiting bool) {
	for k := it.first; k < it.end; k++ {
		if ref := &ev.refs[k]; ev.needsProbes(it, ref) && ev.wantEstimate(&it.Extent, it.class(), ref.keyPos) {
			waiting = true
		}
	}
	e := it.originExtent()
	return ev.eachOrigin(it, func(i int32) bool { return ev.wantEstimate(&e, it.class(), i) }) || waiting
}

func (ev *Evaluation) wantEstimate(e *command.Extent, class command.Class, i int32) bool {
	if (e.IgnoresBytes && e.Type != command.AnyType) || e.Type == command.String {
		return ev.wantLength(i, e.Type)
	}
	waiting := ev.want(i, probeMemory)
	// Ask for the length too if memory cannot bound it, or was not enough last time. That saves a round.
	if s := &ev.keys[i]; s.noMemory || s.mayBeList(e, class) || s.seen && waiting && ev.lastSeen(i).length > 0 {
		return ev.wantLength(i, e.Type) || waiting
	}
	return waiting
}

// wantDetail queues the later rounds: lengths, the count of a range, then bytes.
func (ev *Evaluation) wantDetail(i int) bool {
	it := &ev.items[i]
	refs, originType := ev.refs[it.first:it.end], it.originExtent().Type
	waiting := ev.eachOrigin(it, func(i int32) bool { return ev.wantLength(i, originType) })
	for k := range refs {
		if ev.needsProbes(it, &refs[k]) && ev.wantElementCount(it, refs[k].keyPos) {
			waiting = true
		}
	}
	if it.hasRange() && ev.needsProbes(it, &refs[0]) && (!waiting || it.Measure == command.Counted) {
		waiting = ev.wantRange(i) || waiting
	}
	if waiting || it.cost.highBytes <= it.limit.bytes || it.Measure == command.Stepped {
		return waiting
	}
	for k := range refs {
		if ev.needsProbes(it, &refs[k]) && ev.wantContent(it, refs[k].keyPos) {
			waiting = true
		}
	}
	return waiting
}

// wantElementCount asks for a key's length, and then a stream's pending entries if they count.
func (ev *Evaluation) wantElementCount(it *item, i int32) bool {
	return ev.wantLength(i, it.Type) || it.Pending && it.cost.high > it.limit.elements && ev.wantPending(i)
}

// decideUncertain handles an item that no further probe can decide. It gets a second look if that
// could help, and otherwise mostly passes.
func (ev *Evaluation) decideUncertain(i int) {
	it := &ev.items[i]
	switch {
	case ev.mayLookAgain(it) && ev.skipSecondLook(it):
		ev.evaluate(i)
	case ev.mayLookAgain(it):
		ev.lookAgain(it, false)
	case it.class() == command.CursorStep:
		ev.decide(it, ev.overLimit(it))
	case it.Measure == command.Repeated && it.Cap > it.limit.elements && !ev.keys[ev.refs[it.first].keyPos].redisRejects:
		it.cost.low = it.Cap // its arguments say enough
		ev.decide(it, ev.overLimit(it, ev.finding(it, &ev.refs[it.first])))
	default:
		ev.pass(it)
	}
}

// mayLookAgain reports whether probes made after the writes before an item could tell more.
func (ev *Evaluation) mayLookAgain(it *item) bool {
	return it.dependent && !it.skipsSecondLook && (ev.failures == 0 || !ev.hasUnknownKey(it))
}

func (ev *Evaluation) hasUnknownKey(it *item) bool {
	for k := it.first; k < it.end; k++ {
		if ref := &ev.refs[k]; ev.needsProbes(it, ref) && ev.keys[ref.keyPos].length < 0 && ev.keys[ref.keyPos].memory < 0 {
			return true
		}
	}
	return false
}
