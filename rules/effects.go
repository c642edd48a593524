package rules

import (
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
)

// maxOrigins is how many keys one key's elements are traced back to.
const maxOrigins = 8

// writeEffect is what the writes earlier in a run or a transaction will do to a key. They have not
// run yet, so no probe can see it.
type writeEffect struct {
	likely outcome      // if every write succeeds
	bounds effectBounds // whichever of them fail
}

// outcome describes a key after writes that all succeed: what a probe finds now, or nothing if it
// is replaced, plus what they add and minus what they remove.
type outcome struct {
	// At most this much is added. Members may be there already.
	added, bytes int64
	// It ends up with at least this much, whatever it held before.
	least, leastBytes int64
	removed           int64
	source            dbKey        // the key to probe after a RENAME or COPY; source.key is nil for the key itself
	typ               command.Type // as the writes imply
	replaced, unknown bool
}

// effectBounds limit how far writes can change a key, whichever of them fail.
type effectBounds struct {
	added, bytes, removed int64
	origins               []dbKey // keys whose elements may end up in it; shared, so never changed in place
	mayVanish, unknown    bool
}

// dbKey is a key in a database.
type dbKey struct {
	key []byte
	id  keyID
	db  int
}

func (p dbKey) isSet() bool { return p.key != nil }

// add applies a change of kind Adds. elements and bytes are the part of it that earlier writes
// have not added already.
func (d *writeEffect) add(c *command.Change, t command.Type, elements, bytes int64) {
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

func (d *writeEffect) remove(elements int64) {
	o := &d.likely
	o.removed = add(o.removed, elements)
	o.least, o.leastBytes = max(o.least-elements, 0), 0
	d.bounds.removed = add(d.bounds.removed, elements)
}

func (d *writeEffect) replace(with outcome) { d.likely, d.bounds.mayVanish = with, true }

func (d *writeEffect) markUnknown() { d.likely.unknown, d.bounds.unknown = true, true }

// onlyGrows reports whether every element that a probe finds will still be there.
func (d *writeEffect) onlyGrows() bool {
	return d.bounds.removed == 0 && !d.bounds.mayVanish && !d.bounds.unknown
}

// addOrigin notes that the elements of another key may end up in this one.
func (x *effectBounds) addOrigin(p dbKey, own keyID) {
	switch {
	case p.id == own || slices.ContainsFunc(x.origins, func(o dbKey) bool { return o.id == p.id }):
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

// guess is like estimate, but assumes that the members written are there already, as in a pipeline
// that repeats itself.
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

// apply bounds a key that was probed at size s, given that writes copy at most copiedIn into it
// from other keys.
func (x *effectBounds) apply(s, copiedIn size) size {
	low := max(s.low-x.removed, 0)
	if x.mayVanish {
		low = 0
	}
	return size{low: low, high: add(add(s.high, copiedIn.high), x.added), highBytes: add(add(s.highBytes, copiedIn.highBytes), x.bytes)}
}
