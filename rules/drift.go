package rules

import (
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
)

// maxOrigins is how many keys one key's elements are traced back to.
const maxOrigins = 8

// drift is what writes that have not run yet will do to a key.
type drift struct {
	likely outcome  // if every write succeeds
	bounds extremes // whichever of them fail
}

// outcome describes a key as what a probe finds, or nothing once it is
// replaced, with elements added and removed.
type outcome struct {
	// At most this much is added. Members may be there already.
	added, bytes int64
	// It ends up with at least this much, whatever it held before.
	least, leastBytes int64
	removed           int64
	source            place        // the key to probe after a RENAME or COPY; source.key is nil for the key itself
	typ               command.Type // as the writes imply
	replaced, unknown bool
}

// extremes bound a key by what probes find in it and in its origins.
type extremes struct {
	added, bytes, removed int64
	origins               []place // keys whose elements may end up in it; shared, so never changed in place
	mayVanish, unknown    bool
}

// place is a key in a database.
type place struct {
	key []byte
	id  keyID
	db  int
}

func (p place) isSet() bool { return p.key != nil }

// add applies an Adds, of which only elements and bytes may be new.
func (d *drift) add(c *command.Change, t command.Type, elements, bytes int64) {
	o := &d.likely
	o.added, o.bytes = add(o.added, elements), add(o.bytes, bytes)
	d.bounds.added, d.bounds.bytes = add(d.bounds.added, c.Count), add(d.bounds.bytes, c.Bytes)
	if appends := c.Member == 0 && (t == command.List || t == command.Stream); appends {
		o.least, o.leastBytes = add(o.least, c.Count), add(o.leastBytes, c.Bytes)
	} else {
		o.least, o.leastBytes = max(o.least, c.Count), max(o.leastBytes, c.Bytes)
	}
	if o.typ == command.AnyType {
		o.typ = t
	}
}

func (d *drift) remove(elements int64) {
	o := &d.likely
	o.removed, o.least, o.leastBytes = add(o.removed, elements), max(o.least-elements, 0), 0
	d.bounds.removed = add(d.bounds.removed, elements)
}

func (d *drift) replace(with outcome) { d.likely, d.bounds.mayVanish = with, true }

func (d *drift) rewrite() { d.likely.unknown, d.bounds.unknown = true, true }

// onlyGrows reports whether every element that a probe finds will still be there.
func (d *drift) onlyGrows() bool {
	return d.bounds.removed == 0 && !d.bounds.mayVanish && !d.bounds.unknown
}

// addOrigin notes that the elements of another key may end up in this one.
func (x *extremes) addOrigin(p place, own keyID) {
	switch {
	case p.id == own || slices.ContainsFunc(x.origins, func(o place) bool { return o.id == p.id }):
	case len(x.origins) == maxOrigins || !p.isSet():
		x.unknown = true
	default:
		x.origins = append(slices.Clip(x.origins), p)
	}
}

// estimate is the size of a key that was probed at s. Each member written counts as new.
func (o *outcome) estimate(s size) size {
	if o.replaced {
		s = size{}
	}
	grown := size{add(s.low, o.added), add(s.high, o.added), add(s.lowBytes, o.bytes), add(s.highBytes, o.bytes)}
	if o.removed > 0 {
		grown.low, grown.lowBytes = max(grown.low-o.removed, 0), 0
	}
	return o.atLeast(grown)
}

// guess is estimate for members that may have been written before, as in a
// pipeline that repeats itself: none counts as new unless it must be.
func (o *outcome) guess(s size) size {
	if o.replaced {
		s = size{}
	}
	if o.removed > 0 {
		s.low, s.lowBytes = max(s.low-o.removed, 0), 0
	}
	return o.atLeast(s)
}

func (o *outcome) atLeast(s size) size {
	if o.isString() {
		s.low, s.high = 1, 1
	}
	return size{max(s.low, o.least), max(s.high, o.least), max(s.lowBytes, o.leastBytes), max(s.highBytes, o.leastBytes)}
}

func (o *outcome) isString() bool { return o.replaced && o.typ == command.String }

// apply bounds a key that was probed at s, if its origins hold no more than inflow.
func (x *extremes) apply(s, inflow size) size {
	low := max(s.low-x.removed, 0)
	if x.mayVanish {
		low = 0
	}
	return size{low: low, high: add(add(s.high, inflow.high), x.added), highBytes: add(add(s.highBytes, inflow.highBytes), x.bytes)}
}
