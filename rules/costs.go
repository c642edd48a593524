package rules

import (
	"cmp"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file works out an item's cost from what is known so far.

// sizeOf bounds a key as it will be when the item runs.
func (ev *Evaluation) sizeOf(it *item, k *ref) (s size, t command.Type) {
	if k.keyPos == exempt {
		return s, t
	}
	s, t = ev.keys[k.keyPos].sizeFor(&it.Extent, it.class())
	switch d := k.writeEffect; {
	case d == nil:
		return s, t
	case ev.assumesWritesSucceed(it):
		return ev.likelySize(it, &d.likely, s, t)
	case d.bounds.unknown:
		return size{high: unbounded, highBytes: unbounded}, t
	default:
		return d.bounds.apply(s, ev.copiedIn(it, d)), t
	}
}

// assumesWritesSucceed reports whether an item is judged as if the writes before it will all
// succeed. That is so for items that get no second look: inside MULTI, when the look is skipped,
// and for deletions.
func (ev *Evaluation) assumesWritesSucceed(it *item) bool {
	return ev.writes.queued || it.skipsSecondLook || it.class() == command.Deletion
}

// likelySize is the size of a key, given its probed size, if the writes before the item all
// succeed.
func (ev *Evaluation) likelySize(it *item, o *outcome, probed size, t command.Type) (size, command.Type) {
	if o.replaced {
		t = command.AnyType
	}
	t = cmp.Or(t, o.typ)
	switch {
	case o.isString() && !it.Takes(command.String):
		return size{}, t
	case it.skipsSecondLook:
		return o.guess(probed), t
	}
	s := o.estimate(probed)
	if !ev.writes.queued { // members written twice have been counted twice
		least := o.guess(probed)
		s.low, s.lowBytes = least.low, least.lowBytes
	}
	if o.unknown {
		s.high, s.highBytes = unbounded, unbounded
		if ev.writes.queued {
			s.low, s.lowBytes = 0, 0
		}
	}
	return s, t
}

// copiedIn bounds what renames, copies and stores can bring into a key.
func (ev *Evaluation) copiedIn(it *item, d *writeEffect) (total size) {
	for _, origin := range d.bounds.origins {
		i, _ := ev.index.find(origin.id)
		e := it.originExtent()
		s, _ := ev.keys[i].sizeFor(&e, it.class())
		total = total.plus(s)
	}
	return total
}

// originExtent is the item's Extent for the keys that earlier writes copy or store into its own
// keys.
func (it *item) originExtent() command.Extent {
	e := it.Extent
	if e.Type == command.SortedSet { // which can be stored from sets
		e.Type, e.Only = command.AnyType, 1<<command.Set|1<<command.SortedSet
	}
	return e
}

// costOf bounds an item's cost, and returns the key that most of it comes from.
func (ev *Evaluation) costOf(it *item) (c size, main *ref) {
	refs := ev.refs[it.first:it.end]
	main = &refs[0]
	key, t := ev.sizeOf(it, main)
	switch {
	case it.class() == command.Extension:
		return ev.padding(it, main), main
	case len(refs) > 1 && ev.namesWrongType(it, refs):
		return size{}, main
	case len(refs) > 1:
		key, main = ev.combine(it, refs[1:], key, main)
	case it.extras != nil && it.ranged.state == rangeKnown:
		return ev.rangeCost(it, key), main
	}
	return cost(&it.Extent, t, key), main
}

// namesWrongType reports whether Redis will reject set algebra for the type of one of its keys.
func (ev *Evaluation) namesWrongType(it *item, refs []ref) bool {
	for _, k := range refs {
		if k.keyPos == exempt || k.writeEffect != nil || it.Measure == command.FirstFilled || it.spec.Flags.Has(command.ReplyPerKey) {
			continue
		}
		if s := &ev.keys[k.keyPos]; s.notTypes&(1<<it.Type) != 0 || (s.typ != command.AnyType && s.length != 0 && !it.Takes(s.typ)) {
			return true
		}
	}
	return false
}

// combine adds the keys in refs to total, by the item's Measure.
// It also returns the key that most of the result comes from, which is main
// unless a key in refs replaces it.
func (ev *Evaluation) combine(it *item, refs []ref, total size, main *ref) (size, *ref) {
	largest := total
	for i := range refs {
		s, _ := ev.sizeOf(it, &refs[i])
		switch {
		case it.Measure == command.Sum:
			total = total.plus(s)
			if cmp.Or(cmp.Compare(s.low, largest.low), cmp.Compare(s.lowBytes, largest.lowBytes)) > 0 {
				main, largest = &refs[i], s
			}
		case it.Measure == command.Product:
			if s.lowBytes > total.lowBytes {
				main = &refs[i]
			}
			total = size{
				low:  multiply(total.lowBytes, s.lowBytes) / command.BytePairsPerElement,
				high: multiply(total.highBytes, s.highBytes) / command.BytePairsPerElement,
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
func (ev *Evaluation) padding(it *item, k *ref) size {
	if k.writeEffect != nil && !ev.needsProbes(it, k) || ev.keys[k.keyPos].notTypes != 0 {
		return size{}
	}
	length := ev.keys[k.keyPos].length
	if k.writeEffect != nil && length >= 0 {
		length = max(length, k.writeEffect.likely.leastBytes)
	}
	c := size{highBytes: max(it.Cap-max(length, 0), 0)}
	if length >= 0 && k.writeEffect == nil {
		c.lowBytes = c.highBytes
	}
	return c
}
