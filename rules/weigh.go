package rules

import "github.com/respguard/respguard/internal/command"

// advance decides what the answers so far allow, and asks what the rest needs.
func (r *Review) advance() {
	for i := r.undecided; i < len(r.items); i++ {
		it := &r.items[i]
		switch {
		case it.verdict != nil:
		case it.spec.Cost.Class == command.Deletion:
			r.weighDeletion(it)
		default:
			r.weigh(i)
		}
		if it.verdict == reviewAgain {
			for later := i + 1; later < len(r.items); later++ {
				r.items[later].verdict = reviewAgain
			}
		}
		if it.verdict != nil && i == r.undecided {
			r.undecided++
		}
	}
}

// sizeOf bounds a key as it will be when the item runs.
func (r *Review) sizeOf(it *item, k *ref) (s size, t command.Type) {
	if k.subject == exempt {
		return s, t
	}
	subject, class := &r.subjects[k.subject], it.spec.Cost.Class
	if subject.notTypes&(1<<it.Type) == 0 {
		s, t = subject.size(&it.Extent, class), subject.typ
	}
	switch d := k.drift; {
	case d == nil:
		return s, t
	case d.unknown:
		return size{high: unbounded, highBytes: unbounded}, t
	case !r.ledger.queued && (!d.replaced || class != command.Deletion): // a wrong guess on DEL does no harm
		return d.bounds(s), t
	case d.isString && !it.Takes(command.String):
		return size{}, t
	case d.isString:
		return d.estimate(s), command.String
	case d.replaced:
		return d.estimate(s), command.AnyType
	default:
		return d.estimate(s), t
	}
}

// needsProbes reports whether a probe of the key can tell the item anything.
func (r *Review) needsProbes(it *item, k *ref) bool {
	if k.subject == exempt || r.subjects[k.subject].notTypes&(1<<it.Type) != 0 {
		return false
	}
	d := k.drift
	return d == nil || (!d.unknown && (!d.replaced || (!r.ledger.queued && it.spec.Cost.Class != command.Deletion)))
}

// costOf bounds an item's cost, and returns the key that most of it comes from.
func (r *Review) costOf(it *item) (c size, main *ref) {
	refs := r.refs[it.first:it.end]
	main = &refs[0]
	key, t := r.sizeOf(it, main)
	switch {
	case it.spec.Cost.Class == command.Extension:
		return r.padding(it, main), main
	case len(refs) > 1 && r.namesWrongType(it, refs):
		return size{}, main
	case len(refs) > 1:
		key, main = r.combine(it, refs, key)
	case it.rare != nil && it.ranged.state == rangeKnown:
		return r.rangeCost(it, key), main
	}
	return cost(&it.Extent, t, key), main
}

// namesWrongType reports whether Redis will reject set algebra for the type of one of its keys.
func (r *Review) namesWrongType(it *item, refs []ref) bool {
	for _, k := range refs {
		if k.subject == exempt || k.drift != nil || it.Measure == command.FirstFilled {
			continue
		}
		if s := &r.subjects[k.subject]; s.notTypes&(1<<it.Type) != 0 || (s.typ != command.AnyType && !it.Takes(s.typ)) {
			return true
		}
	}
	return false
}

// combine bounds the size that several keys amount to, given that of the first.
func (r *Review) combine(it *item, refs []ref, total size) (size, *ref) {
	main, largest := &refs[0], total
	for i := 1; i < len(refs); i++ {
		s, _ := r.sizeOf(it, &refs[i])
		switch {
		case it.Measure == command.Sum:
			total = size{add(total.low, s.low), add(total.high, s.high), add(total.lowBytes, s.lowBytes), add(total.highBytes, s.highBytes)}
			if s.low > largest.low {
				main, largest = &refs[i], s
			}
		case it.Measure == command.Smallest:
			if s.high < total.high {
				main = &refs[i]
			}
			total = size{min(total.low, s.low), min(total.high, s.high), min(total.lowBytes, s.lowBytes), min(total.highBytes, s.highBytes)}
		case total.high == 0:
			total, main = s, &refs[i]
		case total.low == 0: // whether an earlier key is filled is not known yet
			total.high, total.highBytes = max(total.high, s.high), max(total.highBytes, s.highBytes)
		}
	}
	return total, main
}

// padding bounds how far a write at an offset extends its string.
func (r *Review) padding(it *item, k *ref) size {
	if k.drift != nil && !r.needsProbes(it, k) || r.subjects[k.subject].notTypes != 0 {
		return size{}
	}
	length := r.subjects[k.subject].length
	c := size{highBytes: max(it.Cap-max(length, 0), 0)}
	if length >= 0 && k.drift == nil {
		c.lowBytes = c.highBytes
	}
	return c
}

// weigh takes one step towards the verdict on a command other than a deletion.
func (r *Review) weigh(i int) {
	it := &r.items[i]
	if it.rare != nil && it.lie != nil && r.weighLie(it) {
		return
	}
	if k := &r.refs[it.first]; it.rare == nil && it.end-it.first == 1 && k.drift == nil && k.subject != exempt {
		// The common case, a lone key of which nothing is known yet, has nothing to weigh.
		if s := &r.subjects[k.subject]; s.asked == 0 && !s.recalled && r.wantEstimate(it, k.subject) {
			return
		}
	}
	var main *ref
	if it.cost, main = r.costOf(it); it.cost.within(it.limit.limits) {
		r.pass(it)
		return
	}
	if r.forgetRecalled(it) {
		it.cost, main = r.costOf(it)
	}
	switch {
	case r.wantEstimates(i):
	case it.cost.exceeds(it.limit.limits):
		r.decide(it, r.overLimit(it, r.finding(it, main)))
	case r.wantDetail(i):
	default:
		if it.cost, _ = r.costOf(it); it.cost.within(it.limit.limits) { // a probe was denied
			r.pass(it)
		} else {
			r.doubt(it)
		}
	}
}

// forgetRecalled drops remembered sizes that have not cleared an item: the rest is up to fresh probes.
func (r *Review) forgetRecalled(it *item) (dropped bool) {
	for _, k := range r.refs[it.first:it.end] {
		if k.subject != exempt && r.subjects[k.subject].recalled {
			s := &r.subjects[k.subject]
			s.facts, s.recalled, dropped = noFacts, false, true
		}
	}
	return dropped
}

// wantEstimates asks the first round, which clears most small keys.
func (r *Review) wantEstimates(i int) (waiting bool) {
	it := &r.items[i]
	if r.wantKnownLongRange(i) {
		return true
	}
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.wantEstimate(it, ref.subject) {
			waiting = true
		}
	}
	return waiting
}

func (r *Review) wantEstimate(it *item, i int32) bool {
	s, class := &r.subjects[i], it.spec.Cost.Class
	if (it.Weightless && it.Type != command.AnyType) || class == command.Extension {
		return r.wantLength(i, it.Type)
	}
	waiting := r.want(i, askMemory)
	if s.noMemory || s.mayBeList(&it.Extent, class) {
		return r.wantLength(i, it.Type) || waiting
	}
	return waiting
}

// wantKnownLongRange goes straight to the count of a range if its key was long
// when last seen, since the usual first rounds would only say so again.
func (r *Review) wantKnownLongRange(i int) bool {
	it := &r.items[i]
	if it.rare == nil || it.ranged.head == nil || it.ranged.state != rangeUnasked {
		return false
	}
	s := &r.subjects[r.refs[it.first].subject]
	last := r.judge.slot(s.id)
	return s.asked == 0 && last.id == s.id && r.at-last.at < writeFlight && last.length > it.limit.elements &&
		r.needsProbes(it, &r.refs[it.first]) && r.wantRange(i, max(last.memory, 0)/last.length)
}

// wantDetail asks the later rounds: lengths, the count of a range, then exact memory.
func (r *Review) wantDetail(i int) (waiting bool) {
	it := &r.items[i]
	refs := r.refs[it.first:it.end]
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantLength(refs[k].subject, it.Type) {
			waiting = true
		}
	}
	if it.rare != nil && it.ranged.head != nil && r.needsProbes(it, &refs[0]) && (!waiting || it.Measure == command.Counted) {
		s := &r.subjects[refs[0].subject]
		waiting = r.wantRange(i, max(s.memory, 0)/max(s.length, 1)) || waiting
	}
	if waiting || it.cost.highBytes <= it.limit.bytes || it.Measure == command.Tried {
		return waiting
	}
	for k := range refs {
		if r.needsProbes(it, &refs[k]) && r.wantConfirmation(refs[k].subject, it.limit.elements) {
			waiting = true
		}
	}
	return waiting
}

// wantConfirmation asks for a key's memory without sampling, or with as many
// samples as the limit allows where that would cost more.
func (r *Review) wantConfirmation(i int32, limit int64) bool {
	s := &r.subjects[i]
	if s.confirmed || s.memory < 0 || s.typ == command.String || (s.length < 0 && s.typ != command.ModuleType) {
		return false
	}
	if s.asked&askConfirm == 0 && s.length > limit {
		s.samples = limit
	}
	return r.want(i, askConfirm)
}

// doubt decides an item that no further probe can settle.
func (r *Review) doubt(it *item) {
	switch {
	case r.mayLookAgain(it):
	case it.spec.Cost.Class == command.CursorStep:
		r.decide(it, r.overLimit(it))
	case it.Measure == command.Repeated && it.Cap > it.limit.elements && !r.subjects[r.refs[it.first].subject].quiet:
		it.cost.low = it.Cap // its arguments say enough
		r.decide(it, r.overLimit(it, r.finding(it, &r.refs[it.first])))
	default:
		r.pass(it)
	}
}

// mayLookAgain puts an item off until the writes before it have been sent, if there are any.
func (r *Review) mayLookAgain(it *item) bool {
	if it.rare == nil || it.dependent == 0 || r.failures > 0 && r.hasUnknownKey(it) {
		return false
	}
	r.judge.patience = min(max(it.dependent, minPatience), r.judge.patience)
	it.verdict, r.dependents = reviewAgain, 0
	return true
}

func (r *Review) hasUnknownKey(it *item) bool {
	for k := it.first; k < it.end; k++ {
		if ref := &r.refs[k]; r.needsProbes(it, ref) && r.subjects[ref.subject].length < 0 && r.subjects[ref.subject].memory < 0 {
			return true
		}
	}
	return false
}

// weighLie refuses a read whose last reply was too large, if its key is as it
// was. It returns false once the read is to be judged like any other.
func (r *Review) weighLie(it *item) bool {
	k, lie := &r.refs[it.first], it.lie
	s := &r.subjects[k.subject]
	r.forgetRecalled(it)
	switch {
	case k.drift != nil:
		if r.mayLookAgain(it) {
			return true
		}
	case r.needsProbes(it, k) && r.wantLength(k.subject, it.Type):
		return true
	case s.length < 0:
	case !lie.length.CompareAndSwap(notKnown, s.length) && lie.length.Load() != s.length:
		r.judge.guard.lies.forget(s.id, r.at)
	case !lie.firm && (r.want(k.subject, askMemory) || r.wantConfirmation(k.subject, it.limit.elements)):
		return true
	case lie.firm || (s.length >= lie.elements && s.confirmed && s.memory > it.limit.bytes):
		it.cost = size{lie.elements, lie.elements, lie.bytes, lie.bytes}
		f := r.finding(it, k)
		f.Bytes = max(f.Bytes, lie.bytes)
		r.decide(it, r.overLimit(it, f))
		return true
	}
	it.lie = nil
	if argumentsClear(command.CostlyRead, &it.Extent, it.limit.limits) {
		r.pass(it)
	}
	return it.verdict != nil
}

// weighDeletion takes one step towards the verdict on a DEL, whose keys are judged one by one.
func (r *Review) weighDeletion(it *item) {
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
	case doubtful && r.mayLookAgain(it):
	default:
		r.decide(it, r.unlinked(it, findings))
	}
}

func (r *Review) wantForDeletion(it *item, k *ref, isBig bool) bool {
	if s := &r.subjects[k.subject]; s.recalled {
		s.facts, s.recalled = noFacts, false
	}
	return r.wantEstimate(it, k.subject) ||
		(!isBig && (r.wantLength(k.subject, it.Type) || r.wantConfirmation(k.subject, k.limit.elements)))
}
