package rules

import "unsafe"

// keyIndex maps keys to positions in a slice. Unlike a map, it empties in O(1).
type keyIndex struct {
	slots      []indexSlot
	used       int
	generation uint32 // a slot of another generation is free
}

type indexSlot struct {
	id         keyID
	position   int32
	generation uint32
}

func (x *keyIndex) find(id keyID) (position int32, ok bool) {
	if x.used == 0 {
		return 0, false
	}
	slot := x.slotFor(id)
	return slot.position, slot.generation == x.generation
}

// findOrAdd returns the position of id, which is next if it is new.
func (x *keyIndex) findOrAdd(id keyID, next int) int32 {
	if x.used*2 >= len(x.slots) {
		x.grow()
	}
	slot := x.slotFor(id)
	if slot.generation != x.generation {
		*slot = indexSlot{id, int32(next), x.generation}
		x.used++
	}
	return slot.position
}

func (x *keyIndex) slotFor(id keyID) *indexSlot {
	for i := int(id >> 32); ; i++ {
		if slot := &x.slots[i&(len(x.slots)-1)]; slot.generation != x.generation || slot.id == id {
			return slot
		}
	}
}

func (x *keyIndex) grow() {
	old := *x
	x.slots, x.generation = make([]indexSlot, max(16, 2*len(old.slots))), 1
	for _, slot := range old.slots {
		if slot.generation == old.generation {
			*x.slotFor(slot.id) = indexSlot{slot.id, slot.position, x.generation}
		}
	}
}

func (x *keyIndex) reset() {
	x.used, x.generation = 0, x.generation+1
	if x.generation == 0 || len(x.slots) > maxScratch {
		*x = keyIndex{}
	}
}

// keyFilter is a Bloom filter of keys, in whichever database. With a million
// keys in it, about one in seventy of the others seems to be there too.
type keyFilter [1 << 18]uint64

func (f *keyFilter) bits(id keyID) [2]uint32 {
	const bitsInIndex = 24
	hash := uint32(id)
	return [2]uint32{hash >> (32 - bitsInIndex), hash * 0x9e3779b1 >> (32 - bitsInIndex)}
}

func (f *keyFilter) add(id keyID) {
	for _, bit := range f.bits(id) {
		f[bit/64] |= 1 << (bit % 64)
	}
}

func (f *keyFilter) has(id keyID) bool {
	if f == nil {
		return false
	}
	b := f.bits(id)
	return f[b[0]/64]>>(b[0]%64)&1 != 0 && f[b[1]/64]>>(b[1]%64)&1 != 0
}

// arena holds copies of keys and requests until its owner is done.
type arena []byte

func (a *arena) copy(b []byte) []byte {
	if len(b) == 0 {
		return []byte{} // the empty key is not nil
	}
	start := len(*a)
	*a = append(*a, b...)
	return (*a)[start:len(*a):len(*a)]
}

func (a *arena) reset() {
	*a = (*a)[:0]
	if cap(*a) > 32*maxScratch {
		*a = nil
	}
}

// bytesOf returns the size of a slice's array.
func bytesOf[T any](s []T) int {
	var element T
	return cap(s) * int(unsafe.Sizeof(element))
}
