package rules

import (
	"hash/maphash"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file keeps a repeated refusal cheap for Redis.

const (
	// maxCostlyBytes is what the costly probes of one round may be expected to return.
	maxCostlyBytes = 4 << 20
	// maxPolls is how many rounds a review waits for another, which may be stuck.
	maxPolls = 1000
)

// footprint is what O(1) probes say about the keys of a read, added up. A figure may be notKnown.
type footprint struct{ length, memory, pending, counted int64 }

func lengthOnly(length int64) footprint { return footprint{length, notKnown, notKnown, notKnown} }

// retry is an item's part in that.
type retry struct {
	oversized *oversizedRead // the note that it is being compared with
	dismissed *oversizedRead // one that turned out not to apply
	checks    ask            // the probes for the comparison
	claim     *oversizedRead // tells other reviews that this one is measuring it
	awaited   *oversizedRead // the claim of another review
	measured  bool           // it has sent a costly probe
	polls     int            // rounds spent waiting for that review
	polledIn  int            // the last of them
}

// wantAsBefore goes straight to the probes that settle an item if its keys are
// as long as when they were last seen. The usual first round would only say so again.
func (r *Evaluation) wantAsBefore(i int) (waiting bool) {
	it := &r.items[i]
	refs := r.refs[it.first:it.end]
	var total size
	for k := range refs {
		if r.needsProbes(it, &refs[k]) {
			last := r.lastSeen(refs[k].subject)
			if last.memory < 0 && last.length > 0 && !it.Weightless && last.typ != command.String {
				return false // the log and a trial's first step want it
			}
			s := last.size(&it.Extent, it.class())
			if it.hasRange() {
				return min(s.low, it.Cap) > it.limit.elements && r.wantRange(i)
			}
			total = total.plus(cost(&it.Extent, last.typ, s))
		}
	}
	if !total.exceeds(it.limit.limits) {
		return false
	}
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantLengthAsBefore(it, refs[k].subject) {
			waiting = true
		}
	}
	return waiting
}

// wantLengthAsBefore is wantLength with no TYPE for a key that was seen a moment ago.
func (r *Evaluation) wantLengthAsBefore(it *item, i int32) bool {
	implied, last := it.Type, r.lastSeen(i)
	if implied == command.AnyType && r.subjects[i].asked&(askLength|askType) == 0 && r.subjects[i].notTypes == 0 {
		implied = last.typ
	}
	waiting := r.wantLength(i, implied)
	return it.Pending && last.pending > 0 && r.wantPending(i) || waiting
}

// identity returns the key and the hash that an item's measurement is noted
// under. ok is false if writes before it make that differ from a retry's.
func (r *Evaluation) identity(it *item) (key keyID, request uint64, ok bool) {
	request = mix(uint64(it.spec.ID), maphash.Comparable(keySeed, it.Extent))
	if it.hasRange() {
		request = mix(request, it.ranged.hash)
	}
	for _, k := range r.refs[it.first:it.end] {
		if k.subject == exempt {
			continue
		}
		if k.drift != nil && !it.isOnlyAppendedTo(&k) {
			return 0, 0, false
		}
		id := r.subjects[k.subject].id
		if request = mix(request, uint64(id)); !ok {
			key, ok = id, true
		}
	}
	return key, request, ok && r.wide == nil
}

// isOnlyAppendedTo reports whether the writes before an item can only add to what it reads.
func (it *item) isOnlyAppendedTo(k *ref) bool {
	return it.Type == command.Stream && k.drift.onlyGrows()
}

// findMeasurement gives an item the note of an earlier review that found it too large.
func (r *Evaluation) findMeasurement(it *item) {
	subject := r.refs[it.first].subject
	if subject != exempt && len(r.judge.guard.oversized.near(r.subjects[subject].id)) == 0 {
		return
	}
	key, request, ok := r.identity(it)
	if !ok {
		return
	}
	read := r.judge.guard.oversized.find(key, request, r.at)
	if read != nil && read.evidence == byProbes && read.cost.exceeds(it.limit.limits) && read != it.extras().dismissed {
		it.oversized, it.checks = read, 0
	}
}

// recheck refuses an item by its note, if its keys are as they were. It returns
// false once the item is to be judged like any other.
func (r *Evaluation) recheck(i int) bool {
	it := &r.items[i]
	read := it.oversized
	r.forgetRecalled(it)
	if read.isByReply() && r.recheckReply(it) || !read.isByReply() && r.recheckMeasurement(i) {
		return true
	}
	it.oversized, it.dismissed = nil, read
	if argumentsClear(it.class(), &it.Extent, it.limit.limits) {
		r.pass(it)
	}
	return it.verdict != nil
}

func (r *Evaluation) recheckMeasurement(i int) bool {
	it := &r.items[i]
	read := it.oversized
	if it.checks == 0 {
		// A stream of retries gets one probe each, and the others now and then.
		it.checks = read.keys.mostTelling(it)
		if r.at-tick(read.checked.Load()) >= smallFor {
			it.checks = read.keys.probes()
			read.checked.Store(int64(r.at))
		}
	}
	if r.wantFootprint(i, it.checks) {
		return true
	}
	if now := r.footprintOf(it); !now.covers(read.keys, it.checks) {
		r.judge.guard.oversized.forget(read)
		return false
	}
	f := read.finding
	f.Key, it.cost = r.refs[it.first+read.mainKey].key, read.cost
	r.decide(it, r.overLimit(it, f))
	return true
}

func (r *Evaluation) recheckReply(it *item) bool {
	k, read := &r.refs[it.first], it.oversized
	s, table := &r.subjects[k.subject], &r.judge.guard.oversized
	switch {
	case k.drift != nil:
		if !r.mayLookAgain(it) {
			return false
		}
		r.lookAgain(it, true)
		return true
	case r.needsProbes(it, k) && r.wantLengthAsBefore(it, k.subject):
		return true
	case s.length < 0:
		return false
	case read.keys.length != notKnown && read.keys.length != s.length:
		table.forget(read)
		return false
	case read.evidence == byReplyAlone:
		// Memory must agree that the key is still large. If it does not, as with a
		// compressed list, the length is kept for the next reply to build on.
		if r.want(k.subject, askMemory) || r.wantAllSamples(k.subject, it.limit.elements) {
			return true
		}
		next := &oversizedRead{key: read.key, request: read.request, evidence: byReplyAlone, until: read.until, cost: read.cost, keys: lengthOnly(s.length)}
		if s.length >= read.cost.low && s.confirmed && s.memory > it.limit.bytes {
			next.evidence = byReply
		}
		if table.note(next); next.evidence != byReply {
			return false
		}
	}
	it.cost = read.cost
	f := r.finding(it, k)
	f.Bytes = max(f.Bytes, read.cost.lowBytes)
	r.decide(it, r.overLimit(it, f))
	return true
}

// rememberMeasurement notes an item that costly probes have found too large,
// and reports whether it must first wait for its footprint.
func (r *Evaluation) rememberMeasurement(i int, main *ref) (waiting bool) {
	it := &r.items[i]
	byBytes := it.cost.low <= it.limit.elements
	key, request, ok := r.identity(it)
	if !ok || it.Measure != command.Tried && (!byBytes || !r.restsOnCostlyProbes(it)) {
		return false
	}
	asks := askLength
	switch {
	case it.Detached:
		asks = askPending
	case byBytes:
		asks |= askMemory
	}
	if r.wantFootprint(i, asks) {
		return true
	}
	read := &oversizedRead{key: key, request: request, until: r.at + probesRememberedFor, cost: it.cost, keys: r.footprintOf(it), finding: r.finding(it, main)}
	if read.finding.Key = nil; !byBytes {
		read.keys.memory = notKnown
	}
	for &r.refs[it.first+read.mainKey] != main {
		read.mainKey++
	}
	if read.checked.Store(int64(r.at)); read.keys.mostTelling(it) != 0 {
		r.judge.guard.oversized.note(read)
	}
	return false
}

func (r *Evaluation) restsOnCostlyProbes(it *item) bool {
	for _, k := range r.refs[it.first:it.end] {
		if k.subject != exempt && r.subjects[k.subject].asked&costlyAsks != 0 {
			return true
		}
	}
	return false
}

// mayMeasure reports whether an item may send a probe that returns about so
// many bytes. If not, it has an answer to wait for, and tries again then.
func (r *Evaluation) mayMeasure(it *item, bytes int64) bool {
	if r.costlyBytes >= maxCostlyBytes || it.extras().polledIn == r.rounds {
		return false
	}
	if !it.measured && r.waitsForAnother(it) {
		it.polledIn = r.rounds
		return false
	}
	it.measured, r.costlyBytes = true, add(r.costlyBytes, bytes)
	return true
}

// waitsForAnother keeps the same read, sent by many clients at once, from being
// measured by each. A review has no way to sleep, so it waits by asking for a
// length in each round. It waits for one measurement only: if that leaves no
// note, the read passes, and each client's probes cost no more than its read.
func (r *Evaluation) waitsForAnother(it *item) bool {
	key, request, ok := r.identity(it)
	if !ok {
		return false
	}
	table := &r.judge.guard.oversized
	if it.polls == 0 {
		claim := &oversizedRead{key: key, request: request, evidence: underWay, until: r.at + probesRememberedFor}
		if table.claim(claim, r.at) {
			it.claim = claim
			r.claims++
			return false
		}
	}
	other := table.find(key, request, r.at)
	if it.polls == 0 {
		it.awaited = other
	}
	isNewResult := other != nil && other.evidence == byProbes && other != it.dismissed && other.cost.exceeds(it.limit.limits)
	isUnderWay := other != nil && other.evidence == underWay && other == it.awaited
	it.polls++
	i, _ := r.index.find(key)
	return (isNewResult || isUnderWay) && it.polls <= maxPolls && r.wantLengthAgain(i, it.Type)
}

// endMeasurement lets the reviews that wait for an item go on.
func (r *Evaluation) endMeasurement(it *item) {
	if it.rare != nil && it.claim != nil {
		r.judge.guard.oversized.forget(it.claim)
		it.claim = nil
		r.claims--
	}
}

func (r *Evaluation) wantFootprint(i int, asks ask) (waiting bool) {
	it := &r.items[i]
	for _, k := range r.refs[it.first:it.end] {
		if k.subject == exempt {
			continue
		}
		waiting = asks&askLength != 0 && r.wantLengthAsBefore(it, k.subject) || waiting
		waiting = asks&askMemory != 0 && r.want(k.subject, askMemory) || waiting
		waiting = asks&askPending != 0 && r.wantPending(k.subject) || waiting
	}
	return asks&askRange != 0 && r.wantRange(i) || waiting
}

func (r *Evaluation) footprintOf(it *item) footprint {
	f := footprint{counted: notKnown}
	for _, k := range r.refs[it.first:it.end] {
		if k.subject != exempt {
			s := &r.subjects[k.subject]
			f.length, f.memory, f.pending = addKnown(f.length, s.length), addKnown(f.memory, s.sampled), addKnown(f.pending, s.pending)
		}
	}
	if it.Detached {
		return footprint{notKnown, notKnown, f.pending, notKnown}
	}
	if f.pending = notKnown; it.Measure == command.Counted && it.ranged.state == rangeKnown {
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
func (f footprint) figures() [4]figure {
	return [...]figure{{askRange, f.counted}, {askPending, f.pending}, {askMemory, f.memory}, {askLength, f.length}}
}

type figure struct {
	ask   ask
	value int64
}

// probes returns those whose answers are known.
func (f footprint) probes() (asks ask) {
	for _, figure := range f.figures() {
		if figure.value != notKnown {
			asks |= figure.ask
		}
	}
	return asks
}

// mostTelling returns the one probe that is the likeliest to show that a read
// has become smaller, or 0 if none is known. A stream's entries never change,
// and its MEMORY USAGE walks its consumers.
func (f footprint) mostTelling(it *item) ask {
	for _, figure := range f.figures() {
		if figure.value != notKnown && (figure.ask != askMemory || it.Type != command.Stream) {
			return figure.ask
		}
	}
	return 0
}

// covers reports whether no figure among asks has fallen, or is missing.
func (f footprint) covers(before footprint, asks ask) bool {
	then := before.figures()
	for i, now := range f.figures() {
		if asks&now.ask != 0 && now.value < then[i].value {
			return false
		}
	}
	return true
}
