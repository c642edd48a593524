package rules

import (
	"cmp"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file works out an item's cost from what is known so far.

// sizeOf bounds a key as it will be when the item runs.
func (r *Evaluation) sizeOf(it *item, k *ref) (s size, t command.Type) {
	if k.subject == exempt {
		return s, t
	}
	s, t = r.subjects[k.subject].sizeFor(&it.Extent, it.class())
	switch d := k.drift; {
	case d == nil:
		return s, t
	case r.goesByOutcome(it):
		return r.likelySize(it, &d.likely, s, t)
	case d.bounds.unknown:
		return size{high: unbounded, highBytes: unbounded}, t
	default:
		return d.bounds.apply(s, r.inflow(it, d)), t
	}
}

// goesByOutcome reports whether an item takes the writes before it to succeed, since it gets no second look.
func (r *Evaluation) goesByOutcome(it *item) bool {
	return r.writes.queued || it.guessing || it.class() == command.Deletion
}

func (r *Evaluation) likelySize(it *item, o *outcome, probed size, t command.Type) (size, command.Type) {
	if o.replaced {
		t = command.AnyType
	}
	t = cmp.Or(t, o.typ)
	switch {
	case o.isString() && !it.Takes(command.String):
		return size{}, t
	case it.guessing:
		return o.guess(probed), t
	}
	s := o.estimate(probed)
	if !r.writes.queued { // members written twice have been counted twice
		least := o.guess(probed)
		s.low, s.lowBytes = least.low, least.lowBytes
	}
	if o.unknown {
		if s.high, s.highBytes = unbounded, unbounded; r.writes.queued {
			s.low, s.lowBytes = 0, 0
		}
	}
	return s, t
}

// inflow bounds what renames, copies and stores can bring into a key.
func (r *Evaluation) inflow(it *item, d *drift) (total size) {
	for _, origin := range d.bounds.origins {
		i, _ := r.index.find(origin.id)
		e := it.originExtent()
		s, _ := r.subjects[i].sizeFor(&e, it.class())
		total = total.plus(s)
	}
	return total
}

// originExtent is how an item sees the keys that its own may be filled from.
func (it *item) originExtent() command.Extent {
	e := it.Extent
	if e.Type == command.SortedSet { // which can be stored from sets
		e.Type, e.Only = command.AnyType, 1<<command.Set|1<<command.SortedSet
	}
	return e
}

// costOf bounds an item's cost, and returns the key that most of it comes from.
func (r *Evaluation) costOf(it *item) (c size, main *ref) {
	refs := r.refs[it.first:it.end]
	main = &refs[0]
	key, t := r.sizeOf(it, main)
	switch {
	case it.class() == command.Extension:
		return r.padding(it, main), main
	case len(refs) > 1 && r.namesWrongType(it, refs):
		return size{}, main
	case len(refs) > 1:
		key, main = r.combine(it, refs[1:], key, main)
	case it.rare != nil && it.ranged.state == rangeKnown:
		return r.rangeCost(it, key), main
	}
	return cost(&it.Extent, t, key), main
}

// namesWrongType reports whether Redis will reject set algebra for the type of one of its keys.
func (r *Evaluation) namesWrongType(it *item, refs []ref) bool {
	for _, k := range refs {
		if k.subject == exempt || k.drift != nil || it.Measure == command.FirstFilled {
			continue
		}
		if s := &r.subjects[k.subject]; s.notTypes&(1<<it.Type) != 0 || (s.typ != command.AnyType && s.length != 0 && !it.Takes(s.typ)) {
			return true
		}
	}
	return false
}

// combine bounds the size that several keys amount to, given that of the keys
// before refs. It returns the key that most of it comes from, which may be main.
func (r *Evaluation) combine(it *item, refs []ref, total size, main *ref) (size, *ref) {
	largest := total
	for i := range refs {
		s, _ := r.sizeOf(it, &refs[i])
		switch {
		case it.Measure == command.Sum:
			if total = total.plus(s); s.low > largest.low {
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
func (r *Evaluation) padding(it *item, k *ref) size {
	if k.drift != nil && !r.needsProbes(it, k) || r.subjects[k.subject].notTypes != 0 {
		return size{}
	}
	length := r.subjects[k.subject].length
	if k.drift != nil && length >= 0 {
		length = max(length, k.drift.likely.leastBytes)
	}
	c := size{highBytes: max(it.Cap-max(length, 0), 0)}
	if length >= 0 && k.drift == nil {
		c.lowBytes = c.highBytes
	}
	return c
}
