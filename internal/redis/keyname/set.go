package keyname

import "hash/maphash"

// SetEntryBytes is about what a Set takes for each name.
const SetEntryBytes = 32

var setSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// Set tells which names have been seen. It holds 128-bit hashes, so a long name
// takes no more room than a short one, and the garbage collector has nothing to scan.
type Set map[[2]uint64]struct{}

// Add reports whether name is new.
func (s Set) Add(name []byte) bool {
	before := len(s)
	s[[2]uint64{maphash.Bytes(setSeeds[0], name), maphash.Bytes(setSeeds[1], name)}] = struct{}{}
	return len(s) > before
}
