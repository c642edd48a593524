package rules

import (
	"hash/maphash"

	"github.com/respguard/respguard/internal/redis/command"
)

// These bound a pendingWrites to about 4 MiB, however long its transaction is.
const (
	maxWrittenKeys    = 4096
	maxWrittenMembers = 30_000
	maxSourceBytes    = 128 << 10 // for the names of renamed and copied keys
)

// pendingWrites tracks the writes earlier in a run or a transaction. The probes run before them,
// and so cannot see what they do.
type pendingWrites struct {
	// queued means inside MULTI, where there is no second look and the best estimate must do.
	queued  bool
	earlier *pendingWrites // what was queued before; never changed through this one
	keys    []writtenKey
	index   keyIndex
	members keyIndex // if queued, so that a member written twice counts once
	copies  arena
	// overflow holds the keys that queued writes may have shrunk, and for which keys had no room.
	overflow *keyFilter
	// anyKey means that any key at all may have changed.
	anyKey bool
}

type writtenKey struct {
	dbKey        // key is nil until another key needs it as a source
	epoch uint64 // changes when the key loses members
	writeEffect
}

var unknownEffect = writeEffect{outcome{unknown: true}, effectBounds{unknown: true}}

func (w *pendingWrites) reset() {
	w.index.reset()
	w.members.reset()
	w.copies.reset()
	w.keys = reuse(w.keys)
	w.earlier, w.overflow = nil, nil
	w.queued, w.anyKey = false, false
}

func (w *pendingWrites) bytes() int {
	n := bytesOf(w.keys) + bytesOf(w.index.slots) + bytesOf(w.members.slots) + bytesOf(w.copies)
	if w.overflow != nil {
		n += bytesOf(w.overflow[:])
	}
	return n
}

// effectOn returns what the writes do to a key, or nil if nothing. The result is valid until the next write.
func (w *pendingWrites) effectOn(id keyID) *writeEffect {
	if w.anyKey || w.earlier != nil && w.earlier.anyKey {
		return &unknownEffect
	}
	if k := w.find(id); k != nil {
		return &k.writeEffect
	}
	if w.overflowed(id) {
		return &unknownEffect
	}
	return nil
}

func (w *pendingWrites) find(id keyID) *writtenKey {
	if i, ok := w.index.find(id); ok {
		return &w.keys[i]
	}
	if w.earlier != nil && !w.overflow.has(id) {
		return w.earlier.find(id)
	}
	return nil
}

func (w *pendingWrites) overflowed(id keyID) bool {
	return w.overflow.has(id) || w.earlier != nil && w.earlier.overflow.has(id)
}

// open returns the record of a key, or nil if it has none and there is no room.
func (w *pendingWrites) open(id keyID, db int) *writtenKey {
	if i, ok := w.index.find(id); ok {
		return &w.keys[i]
	}
	if len(w.keys) == maxWrittenKeys {
		return nil
	}
	k := writtenKey{id: id, db: db}
	if before := w.find(id); before != nil {
		k = *before
	} else if w.overflowed(id) {
		k.writeEffect = unknownEffect
	}
	w.index.findOrAdd(id, len(w.keys))
	w.keys = append(w.keys, k)
	return &w.keys[len(w.keys)-1]
}

// loseTrack notes a write whose result is not followed.
func (w *pendingWrites) loseTrack(id keyID) {
	if i, ok := w.index.find(id); ok {
		w.keys[i].markUnknown()
		return
	}
	if w.overflow == nil {
		w.overflow = new(keyFilter)
	}
	w.overflow.add(id)
}

// record notes one command. scratch is returned for the next call.
func (w *pendingWrites) record(spec *command.Spec, args [][]byte, db int, scratch []command.Change) []command.Change {
	if len(args) > WideArgs && !spec.Flags.Has(command.Stores) && spec.KeyCount(args, len(args)) > maxProbedKeys {
		w.recordMany(spec, args, db)
		return scratch
	}
	changes := spec.AppendChanges(scratch[:0], args)
	for i := range changes {
		c, target := &changes[i], db
		if c.Kind == command.RewritesAll {
			w.anyKey = true
			continue
		}
		if c.DB != command.SameDB {
			target = c.DB
		}
		id := idOf(args[c.Key], target)
		switch k := w.open(id, target); {
		case k != nil:
			w.apply(k, c, spec.Type, args, db)
		case !w.queued:
			w.anyKey = true
		case c.Kind != command.Adds && c.Kind != command.Expires: // after those, a key that is big now still is
			w.loseTrack(id)
		}
	}
	return changes
}

// recordMany notes a write to more keys than are worth following.
func (w *pendingWrites) recordMany(spec *command.Spec, args [][]byte, db int) {
	if !w.queued {
		w.anyKey = true
		return
	}
	for i := range spec.Keys(args) {
		w.loseTrack(idOf(args[i], db))
	}
}

func (w *pendingWrites) apply(k *writtenKey, c *command.Change, t command.Type, args [][]byte, db int) {
	switch c.Kind {
	case command.Adds:
		elements, bytes := w.newMembers(k, c, args)
		k.add(c, t, elements, bytes)
		return
	case command.Expires:
		k.bounds.mayVanish = true
		return
	case command.Removes:
		k.remove(c.Count)
	case command.Deletes:
		k.replace(outcome{replaced: true})
	case command.Sets:
		k.replace(outcome{replaced: true})
		k.add(c, t, 0, c.Bytes)
	case command.Copies, command.Fills, command.Merges:
		w.takeFrom(k, c, args, db)
	default:
		k.markUnknown()
	}
	k.epoch++
}

// takeFrom applies a write that fills k from other keys, such as RENAME or SUNIONSTORE. The bounds
// also allow for the write failing, which leaves k as it was.
func (w *pendingWrites) takeFrom(k *writtenKey, c *command.Change, args [][]byte, db int) {
	result := outcome{replaced: true, unknown: true}
	if c.Last-c.From >= maxOrigins {
		k.replace(result)
		k.markUnknown()
		return
	}
	var added, bytes int64
	for _, key := range args[c.From : c.Last+1] {
		from, d := w.source(key, db)
		if c.Kind != command.Merges {
			result = d.likely
			if !result.source.isSet() && !result.replaced {
				result.source, result.unknown = from, result.unknown || !from.isSet()
			}
		}
		added, bytes = add(added, d.bounds.added), add(bytes, d.bounds.bytes)
		k.bounds.unknown = k.bounds.unknown || d.bounds.unknown
		k.bounds.addOrigin(from, k.id)
		for _, origin := range d.bounds.origins {
			k.bounds.addOrigin(origin, k.id)
		}
	}
	k.bounds.added, k.bounds.bytes = max(k.bounds.added, added), max(k.bounds.bytes, bytes)
	k.replace(result)
}

// source returns a key that a write takes from, with a copy of its name if there is room.
func (w *pendingWrites) source(key []byte, db int) (dbKey, writeEffect) {
	from, d := dbKey{id: idOf(key, db), db: db}, writeEffect{}
	if found := w.effectOn(from.id); found != nil {
		d = *found
	}
	i, isOpen := w.index.find(from.id)
	switch {
	case isOpen && w.keys[i].isSet():
		from.key = w.keys[i].key
	case len(w.copies)+len(key) <= maxSourceBytes:
		from.key = w.copies.copy(key)
	}
	if isOpen {
		w.keys[i].key = from.key
	}
	return from, d
}

// newMembers returns how much of an Adds was not queued for the key already.
// Members that there is no room to remember are not counted, since counting
// them twice could refuse a read of a small key.
func (w *pendingWrites) newMembers(k *writtenKey, c *command.Change, args [][]byte) (elements, bytes int64) {
	if !w.queued || c.Member == 0 || c.Count == 0 {
		return c.Count, c.Bytes
	}
	for i := 0; i < int(c.Count) && w.members.used < maxWrittenMembers; i++ {
		member := keyID(maphash.Bytes(keySeed, args[c.Member+i*c.Width]) + (uint64(k.id)<<32+k.epoch)*0x9e3779b97f4a7c15)
		if w.earlier != nil {
			if _, seen := w.earlier.members.find(member); seen {
				continue
			}
		}
		before := w.members.used
		w.members.findOrAdd(member, 0)
		elements += int64(w.members.used - before)
	}
	return elements, share(c.Bytes, elements, c.Count)
}
