package rules

import (
	"hash/maphash"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file keeps a repeated refusal cheap for Redis. A read that took costly probes to
// refuse is noted in Guard.oversized, with a snapshot of its keys' sizes. A retry is
// refused again as soon as O(1) probes show that the keys have not shrunk.

const (
	// maxCostlyBytes is what the costly probes of one round may be expected to return.
	maxCostlyBytes = 4 << 20
	// maxPolls is how many rounds an evaluation waits for another's measurement, which may be
	// stuck.
	maxPolls = 1000
)

// sizeSnapshot holds the answers of O(1) probes about the keys of a read, summed over the keys.
// Any may be notKnown.
type sizeSnapshot struct{ length, memory, pending, counted int64 }

func lengthOnly(length int64) sizeSnapshot { return sizeSnapshot{length, notKnown, notKnown, notKnown} }

// retry is an item's state for recognising a read that was refused before.
type retry struct {
	oversized *oversizedRead // the earlier note that is being checked against the keys
	dismissed *oversizedRead // a note that turned out not to apply any more
	checks    probeKind      // the probes for the comparison
	claim     *oversizedRead // tells other evaluations that this one is measuring it
	awaited   *oversizedRead // the claim of another evaluation
	measured  bool           // it has sent a costly probe
	polls     int            // rounds spent waiting for that evaluation
	polledIn  int            // the last round in which it waited
}

// wantByLastSize is a shortcut for keys that were too big when last seen. It skips the first
// round, which would only fail to pass them again, and asks for their lengths at once.
func (ev *Evaluation) wantByLastSize(i int) (waiting bool) {
	it := &ev.items[i]
	refs := ev.refs[it.first:it.end]
	var total size
	for k := range refs {
		if ev.needsProbes(it, &refs[k]) {
			last := ev.lastSeen(refs[k].keyPos)
			if last.memory < 0 && last.length > 0 && !it.IgnoresBytes && last.typ != command.String {
				return false // memory is needed for the log, and to size the first step of a range
			}
			s := last.size(&it.Extent, it.class())
			if it.hasRange() {
				return min(s.low, it.Cap) > it.limit.elements && ev.wantRange(i)
			}
			total = total.plus(cost(&it.Extent, last.typ, s))
		}
	}
	if !total.exceeds(it.limit.limits) {
		return false
	}
	for k := range refs {
		if ev.needsProbes(it, &refs[k]) && ev.wantLengthByLastType(it, refs[k].keyPos) {
			waiting = true
		}
	}
	return waiting
}

// wantLengthByLastType is wantLength, but assumes the type that the key had a moment ago instead
// of sending TYPE.
func (ev *Evaluation) wantLengthByLastType(it *item, i int32) bool {
	implied, last := it.Type, ev.lastSeen(i)
	if implied == command.AnyType && ev.keys[i].asked&(probeLength|probeType) == 0 && ev.keys[i].notTypes == 0 {
		implied = last.typ
	}
	waiting := ev.wantLength(i, implied)
	return it.Pending && last.pending > 0 && ev.wantPending(i) || waiting
}

// identity returns the key and the hash under which an item's note is stored. ok is false if the
// item can have no note, since writes before it would make a retry a different read.
func (ev *Evaluation) identity(it *item) (key keyID, request uint64, ok bool) {
	request = mix(uint64(it.spec.ID), maphash.Comparable(keySeed, it.Extent))
	if it.hasRange() {
		request = mix(request, it.ranged.hash)
	}
	for _, k := range ev.refs[it.first:it.end] {
		if k.keyPos == exempt {
			continue
		}
		if k.writeEffect != nil && !it.isOnlyAppendedTo(&k) {
			return 0, 0, false
		}
		id := ev.keys[k.keyPos].id
		request = mix(request, uint64(id))
		if !ok {
			key, ok = id, true
		}
	}
	return key, request, ok && ev.wide == nil
}

// isOnlyAppendedTo reports whether the writes before an item can only add to what it reads.
func (it *item) isOnlyAppendedTo(k *ref) bool {
	return it.Type == command.Stream && k.writeEffect.onlyGrows()
}

// findMeasurement sets it.oversized if an earlier evaluation has noted the same read as too large.
func (ev *Evaluation) findMeasurement(it *item) {
	keyPos := ev.refs[it.first].keyPos
	if keyPos != exempt && len(ev.judge.guard.oversized.near(ev.keys[keyPos].id)) == 0 {
		return
	}
	key, request, ok := ev.identity(it)
	if !ok {
		return
	}
	read := ev.judge.guard.oversized.find(key, request, ev.at)
	if read != nil && read.evidence == byProbes && read.cost.exceeds(it.limit.limits) && read != it.ensureExtras().dismissed {
		it.oversized, it.checks = read, 0
	}
}

// recheck refuses an item again if its keys have not shrunk since its note was made. It returns
// true if it has decided the item or is waiting for probes, and false if the item must be judged
// like any other.
func (ev *Evaluation) recheck(i int) bool {
	it := &ev.items[i]
	read := it.oversized
	ev.dropCached(it)
	var applies bool
	if read.isByReply() {
		applies = ev.recheckReply(it)
	} else {
		applies = ev.recheckMeasurement(i)
	}
	if applies {
		return true
	}
	it.oversized, it.dismissed = nil, read
	if argumentsClear(it.class(), &it.Extent, it.limit.limits) {
		ev.pass(it)
	}
	return it.verdict != nil
}

// recheckMeasurement is recheck for a note that probes led to.
func (ev *Evaluation) recheckMeasurement(i int) bool {
	it := &ev.items[i]
	read := it.oversized
	if it.checks == 0 {
		// Each retry costs one probe. The other figures are compared at most once per cacheTTL.
		it.checks = read.keys.bestProbe(it)
		if ev.at-tick(read.checked.Load()) >= cacheTTL {
			it.checks = read.keys.probes()
			read.checked.Store(int64(ev.at))
		}
	}
	if ev.wantSnapshot(i, it.checks) {
		return true
	}
	if now := ev.snapshotOf(it); !now.covers(read.keys, it.checks) {
		ev.judge.guard.oversized.forget(read)
		return false
	}
	f := read.finding
	f.Key, it.cost = ev.refs[it.first+read.mainKey].key, read.cost
	ev.decide(it, ev.overLimit(it, f))
	return true
}

// recheckReply is recheck for a note that an oversized reply led to.
func (ev *Evaluation) recheckReply(it *item) bool {
	k, read := &ev.refs[it.first], it.oversized
	s, table := &ev.keys[k.keyPos], &ev.judge.guard.oversized
	switch {
	case k.writeEffect != nil:
		if !ev.mayLookAgain(it) {
			return false
		}
		ev.lookAgain(it, true)
		return true
	case ev.needsProbes(it, k) && ev.wantLengthByLastType(it, k.keyPos):
		return true
	case s.length < 0:
		return false
	case read.keys.length != notKnown && read.keys.length != s.length:
		table.forget(read)
		return false
	case read.evidence == byReplyAlone:
		// Memory must agree that the key is still large. If it does not, as with a
		// compressed list, the length is kept for the next reply to build on.
		if ev.want(k.keyPos, probeMemory) || ev.wantAllSamples(k.keyPos, it.limit.elements) {
			return true
		}
		next := &oversizedRead{key: read.key, request: read.request, evidence: byReplyAlone, until: read.until, cost: read.cost, keys: lengthOnly(s.length)}
		if s.length >= read.cost.low && s.confirmed && s.memory > it.limit.bytes {
			next.evidence = byReply
		}
		table.note(next)
		if next.evidence != byReply {
			return false
		}
	}
	it.cost = read.cost
	f := ev.finding(it, k)
	f.Bytes = max(f.Bytes, read.cost.lowBytes)
	ev.decide(it, ev.overLimit(it, f))
	return true
}

// rememberMeasurement makes a note of an item that costly probes have found too large. It returns
// true if it must first wait for the probes of the note's snapshot.
func (ev *Evaluation) rememberMeasurement(i int, main *ref) (waiting bool) {
	it := &ev.items[i]
	byBytes := it.cost.low <= it.limit.elements
	key, request, ok := ev.identity(it)
	if !ok || it.Measure != command.Stepped && (!byBytes || !ev.restsOnCostlyProbes(it)) {
		return false
	}
	kinds := probeLength
	switch {
	case it.MayExceedLength:
		kinds = probePending
	case byBytes:
		kinds |= probeMemory
	}
	if ev.wantSnapshot(i, kinds) {
		return true
	}
	read := &oversizedRead{key: key, request: request, until: ev.at + probesRememberedFor, cost: it.cost, keys: ev.snapshotOf(it), finding: ev.finding(it, main)}
	read.finding.Key = nil
	if !byBytes {
		read.keys.memory = notKnown
	}
	for &ev.refs[it.first+read.mainKey] != main {
		read.mainKey++
	}
	read.checked.Store(int64(ev.at))
	if read.keys.bestProbe(it) != 0 {
		ev.judge.guard.oversized.note(read)
	}
	return false
}

func (ev *Evaluation) restsOnCostlyProbes(it *item) bool {
	for _, k := range ev.refs[it.first:it.end] {
		if k.keyPos != exempt && ev.keys[k.keyPos].asked&costlyProbes != 0 {
			return true
		}
	}
	return false
}

// maySendCostly reports whether an item may now send a probe that returns about so many bytes. If
// not, some other probe is under way, and the item tries again in the next round.
func (ev *Evaluation) maySendCostly(it *item, bytes int64) bool {
	if ev.costlyBytes >= maxCostlyBytes || it.ensureExtras().polledIn == ev.rounds {
		return false
	}
	if !it.measured && ev.waitsForAnother(it) {
		it.polledIn = ev.rounds
		return false
	}
	it.measured, ev.costlyBytes = true, add(ev.costlyBytes, bytes)
	return true
}

// waitsForAnother makes sure that when many clients send the same read at once, only one
// evaluation measures it. The first claims the read, and the others wait for its note. An
// evaluation cannot sleep, so it waits by asking for a length in each round.
//
// It waits for one measurement only. If that leaves no note, the read is within its limits, and
// each client's probes cost no more than its read will.
func (ev *Evaluation) waitsForAnother(it *item) bool {
	key, request, ok := ev.identity(it)
	if !ok {
		return false
	}
	table := &ev.judge.guard.oversized
	if it.polls == 0 {
		claim := &oversizedRead{key: key, request: request, evidence: inProgress, until: ev.at + probesRememberedFor}
		if table.claim(claim, ev.at) {
			it.claim = claim
			ev.claims++
			return false
		}
	}
	other := table.find(key, request, ev.at)
	if it.polls == 0 {
		it.awaited = other
	}
	isNewResult := other != nil && other.evidence == byProbes && other != it.dismissed && other.cost.exceeds(it.limit.limits)
	isInProgress := other != nil && other.evidence == inProgress && other == it.awaited
	it.polls++
	i, _ := ev.index.find(key)
	return (isNewResult || isInProgress) && it.polls <= maxPolls && ev.wantLengthAgain(i, it.Type)
}

// endMeasurement lets the evaluations that wait for an item go on.
func (ev *Evaluation) endMeasurement(it *item) {
	if it.extras != nil && it.claim != nil {
		ev.judge.guard.oversized.forget(it.claim)
		it.claim = nil
		ev.claims--
	}
}

func (ev *Evaluation) wantSnapshot(i int, kinds probeKind) (waiting bool) {
	it := &ev.items[i]
	for _, k := range ev.refs[it.first:it.end] {
		if k.keyPos == exempt {
			continue
		}
		waiting = kinds&probeLength != 0 && ev.wantLengthByLastType(it, k.keyPos) || waiting
		waiting = kinds&probeMemory != 0 && ev.want(k.keyPos, probeMemory) || waiting
		waiting = kinds&probePending != 0 && ev.wantPending(k.keyPos) || waiting
	}
	return kinds&probeRange != 0 && ev.wantRange(i) || waiting
}

func (ev *Evaluation) snapshotOf(it *item) sizeSnapshot {
	f := sizeSnapshot{counted: notKnown}
	for _, k := range ev.refs[it.first:it.end] {
		if k.keyPos != exempt {
			s := &ev.keys[k.keyPos]
			f.length = addKnown(f.length, s.length)
			f.memory = addKnown(f.memory, s.sampled)
			f.pending = addKnown(f.pending, s.pending)
		}
	}
	if it.MayExceedLength {
		return sizeSnapshot{notKnown, notKnown, f.pending, notKnown}
	}
	f.pending = notKnown
	if it.Measure == command.Counted && it.ranged.state == rangeKnown {
		f.counted = it.ranged.elements
	}
	return f
}

func addKnown(a, b int64) int64 {
	if a < 0 || b < 0 {
		return notKnown
	}
	return add(a, b)
}

// figures pairs each figure with its probe.
func (f sizeSnapshot) figures() [4]figure {
	return [...]figure{{probeRange, f.counted}, {probePending, f.pending}, {probeMemory, f.memory}, {probeLength, f.length}}
}

type figure struct {
	kind  probeKind
	value int64
}

// probes returns those whose answers are known.
func (f sizeSnapshot) probes() (kinds probeKind) {
	for _, figure := range f.figures() {
		if figure.value != notKnown {
			kinds |= figure.kind
		}
	}
	return kinds
}

// bestProbe returns the one probe that is the likeliest to show that a read
// has become smaller, or 0 if none is known. A stream's entries never change,
// and its MEMORY USAGE walks its consumers.
func (f sizeSnapshot) bestProbe(it *item) probeKind {
	for _, figure := range f.figures() {
		if figure.value != notKnown && (figure.kind != probeMemory || it.Type != command.Stream) {
			return figure.kind
		}
	}
	return 0
}

// covers reports whether no figure among asks has fallen, or is missing.
func (f sizeSnapshot) covers(before sizeSnapshot, kinds probeKind) bool {
	then := before.figures()
	for i, now := range f.figures() {
		if kinds&now.kind != 0 && now.value < then[i].value {
			return false
		}
	}
	return true
}
