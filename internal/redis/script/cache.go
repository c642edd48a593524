package script

import "encoding/binary"

const cacheBits = 8

// Cache is one event loop's way to the parsed scripts of a Store. Only that loop may use it. No
// look-up takes a lock, allocates or computes a SHA-1, and each sees every Add that has returned.
// A script that the Store has only as text counts as not seen.
type Cache struct {
	store   *Store
	version uint64 // of the store, when slots was last emptied
	slots   [1 << cacheBits]slot
}

// slot is the answer to a recent ByID. Its script is nil if that was the answer.
type slot struct {
	digits [hexLen]byte
	script *Script
}

// NewCache returns a cache in front of store.
func NewCache(store *Store) *Cache { return &Cache{store: store} }

// ByID returns the script that an EVALSHA names, or nil if it has not been seen.
func (c *Cache) ByID(digits []byte) *Script {
	if len(digits) != hexLen {
		return nil
	}
	if version := c.store.version.Load(); version != c.version {
		c.version = version
		clear(c.slots[:])
	}
	s := &c.slots[binary.LittleEndian.Uint64(digits)*0x9e3779b97f4a7c15>>(64-cacheBits)]
	if string(s.digits[:]) != string(digits) {
		*s = slot{digits: [hexLen]byte(digits)}
		if id, ok := ParseID(digits); ok {
			s.script = ifParsed(c.store.Find(id))
		}
	}
	return s.script
}

// ByText returns the script that an EVAL carries, or nil if it has not been seen.
func (c *Cache) ByText(text []byte) *Script { return ifParsed(c.store.findText(text)) }

func ifParsed(s *Script) *Script {
	if s == nil || !s.Parsed {
		return nil
	}
	return s
}
