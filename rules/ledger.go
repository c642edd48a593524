package rules

import (
	"hash/maphash"

	"github.com/respguard/respguard/internal/command"
)

// drift is what writes that have not run yet will do to a key.
type drift struct {
	// If every write succeeds, the key is what a probe finds (or nothing, once
	// replaced) with these added and removed.
	added, bytes, removed int64
	// Whichever writes fail, no more than these are added.
	everAdded, everBytes int64

	replaced bool
	isString bool
	expires  bool
	unknown  bool
}

// entry is one written key. After a RENAME or COPY inside MULTI, a probe of
// source tells its size.
type entry struct {
	id     keyID
	db     int
	source place  // source.key is nil if it is the key itself
	era    uint64 // changes when the key loses members
	drift
}

type place struct {
	key []byte
	db  int
}

// ledger follows writes that a probe cannot see, since it runs before them.
type ledger struct {
	// queued means inside MULTI, where there is no second look and the best
	// estimate must do. Elsewhere the ledger gives bounds.
	queued  bool
	below   *ledger // what was queued before; never changed through this one
	entries []entry
	index   keyIndex
	members keyIndex // of a queued ledger, so that a member written twice counts once
	copies  arena

	upheaval, ranCode bool
}

func (l *ledger) reset() {
	l.index.reset()
	l.members.reset()
	l.copies.reset()
	l.queued, l.below, l.entries, l.upheaval, l.ranCode = false, nil, reuse(l.entries), false, false
}

func (l *ledger) bytes() int {
	return bytesOf(l.entries) + bytesOf(l.index.slots) + bytesOf(l.members.slots) + bytesOf(l.copies)
}

// find returns the entry for a key, or nil if no write names it.
func (l *ledger) find(id keyID) *entry {
	if i, ok := l.index.find(id); ok {
		return &l.entries[i]
	}
	if l.below != nil {
		return l.below.find(id)
	}
	return nil
}

// obscuresAll reports whether any key at all may have changed beyond what its entry says.
func (l *ledger) obscuresAll() bool {
	return l.upheaval || (l.ranCode && !l.queued) || (l.below != nil && l.below.upheaval)
}

func (l *ledger) open(key []byte, db int) *entry {
	id := idOf(key, db)
	i := l.index.findOrAdd(id, len(l.entries))
	if int(i) == len(l.entries) {
		l.entries = append(l.entries, entry{id: id, db: db})
		if l.below != nil {
			if earlier := l.below.find(id); earlier != nil {
				l.entries[i] = *earlier
			}
		}
	}
	return &l.entries[i]
}

func (l *ledger) record(changes []command.Change, args [][]byte, db int) {
	for i := range changes {
		c := &changes[i]
		switch {
		case c.Key == 0:
			l.ranCode = l.ranCode || c.Kind == command.RunsCode
			l.upheaval = l.upheaval || c.Kind == command.Upheaval
		case c.DB == command.SameDB:
			l.apply(l.open(args[c.Key], db), c, args, db)
		default:
			l.apply(l.open(args[c.Key], c.DB), c, args, db)
		}
	}
}

func (l *ledger) apply(e *entry, c *command.Change, args [][]byte, db int) {
	switch c.Kind {
	case command.Adds:
		e.grow(l.newMembers(e, c, args))
	case command.Removes:
		if e.removed = add(e.removed, c.Count); l.queued && c.Count == unbounded {
			e.replace()
		}
		e.era++
	case command.Expires:
		e.expires = true
	case command.Deletes:
		l.replace(e)
	case command.Sets:
		l.replace(e)
		e.grow(0, c.Bytes)
		e.isString = true
	case command.Copies, command.Fills:
		if e.unknown = true; l.queued {
			l.alias(e, place{args[c.From], db})
		}
	default:
		e.unknown = true
	}
}

func (d *drift) grow(elements, bytes int64) {
	d.added, d.bytes = d.added+elements, d.bytes+bytes
	d.everAdded, d.everBytes = d.everAdded+elements, d.everBytes+bytes
}

func (l *ledger) replace(e *entry) {
	e.replace()
	e.unknown = e.unknown && !l.queued
}

func (e *entry) replace() {
	e.drift = drift{replaced: true, everAdded: e.everAdded, everBytes: e.everBytes, unknown: e.unknown}
	e.source = place{}
	e.era++
}

func (l *ledger) alias(e *entry, from place) {
	e.drift, e.source = drift{}, place{}
	if source := l.find(idOf(from.key, from.db)); source != nil && source != e {
		e.drift, e.source = source.drift, source.source
	}
	if e.source.key == nil {
		e.source = place{append([]byte{}, from.key...), from.db}
	}
	e.era++
}

// newMembers returns how much of an Adds was not queued for the key already.
func (l *ledger) newMembers(e *entry, c *command.Change, args [][]byte) (elements, bytes int64) {
	if !l.queued || c.Member == 0 || c.Count == 0 {
		return c.Count, c.Bytes
	}
	for i := range int(c.Count) {
		member := keyID(maphash.Bytes(keySeed, args[c.Member+i*c.Width]) + (uint64(e.id)<<32+e.era)*0x9e3779b97f4a7c15)
		if l.below != nil {
			if _, seen := l.below.members.find(member); seen {
				continue
			}
		}
		before := l.members.used
		l.members.findOrAdd(member, 0)
		elements += int64(l.members.used - before)
	}
	return elements, share(c.Bytes, elements, c.Count)
}

// estimate is the size of a probed key if every write succeeds.
func (d *drift) estimate(s size) size {
	if d.replaced {
		s = size{}
	}
	if d.isString {
		return size{1, 1, d.bytes, d.bytes}
	}
	grown := size{add(s.low, d.added), add(s.high, d.added), add(s.lowBytes, d.bytes), add(s.highBytes, d.bytes)}
	if d.removed > 0 {
		grown.low, grown.lowBytes = max(grown.low-d.removed, 0), 0
		if grown.high != unbounded {
			grown.high = max(grown.high-d.removed, 0)
		}
	}
	return grown
}

// bounds holds for a probed key whichever writes succeed.
func (d *drift) bounds(s size) size {
	low := max(s.low-d.removed, 0)
	if d.replaced || d.expires {
		low = 0
	}
	return size{low: low, high: add(s.high, d.everAdded), highBytes: add(s.highBytes, d.everBytes)}
}
