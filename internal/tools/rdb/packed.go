package rdb

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// Compact encodings: a whole collection, or one node of it, inside a string.

const (
	packEnd      = 0xff
	unknownCount = math.MaxUint16 // a header's count field has overflowed
)

// pack walks the items of a ziplist or a listpack.
type pack struct {
	w        *window
	name     string
	ziplist  bool
	end      int64 // offset in w
	declared int64 // items, or unknownCount
	seen     int64
}

// item is one string or integer of a pack.
type item struct {
	size      int64 // as text
	value     int64
	isInteger bool
}

func integerItem(v int64) item { return item{size: decimalLen(v), value: v, isInteger: true} }

func (d *decoder) listpack() pack { return d.openPack(pack{name: "listpack"}) }
func (d *decoder) ziplist() pack  { return d.openPack(pack{name: "ziplist", ziplist: true}) }

func (d *decoder) openPack(p pack) pack {
	w, size := d.openAfter(d.in.byte())
	p.w, p.end = w, w.offset()+size
	if declared := int64(w.uint32()); declared != size {
		fail(ErrCorrupt, "a %s of %d bytes claims to have %d", p.name, size, declared)
	}
	if p.ziplist {
		w.skip(4) // where the last item starts
	}
	p.declared = int64(w.uint16())
	return p
}

// more reports whether an item follows, and otherwise consumes the end mark.
func (p *pack) more() bool {
	if p.w.offset() < p.end-1 {
		return true
	}
	if p.w.byte() != packEnd || p.w.offset() != p.end {
		fail(ErrCorrupt, "a %s does not end where it should", p.name)
	}
	if p.declared != unknownCount && p.declared != p.seen {
		fail(ErrCorrupt, "a %s of %d items claims to have %d", p.name, p.seen, p.declared)
	}
	return false
}

func (p *pack) next() item {
	if p.w.offset() >= p.end-1 {
		fail(ErrCorrupt, "a %s ends in the middle of an element", p.name)
	}
	p.seen++
	if p.ziplist {
		return p.nextInZiplist()
	}
	return p.nextInListpack()
}

func (p *pack) nextCount() int64 {
	it := p.next()
	if !it.isInteger || it.value < 0 {
		fail(ErrCorrupt, "a %s holds no count where one should be", p.name)
	}
	return it.value
}

func (p *pack) text(size int64) item {
	if size >= p.end-p.w.offset() {
		fail(ErrCorrupt, "an item of %d bytes overruns its %s", size, p.name)
	}
	p.w.skip(size)
	return item{size: size}
}

func (p *pack) nextInListpack() (it item) {
	w := p.w
	start := w.offset()
	switch first := w.byte(); {
	case first < 0x80:
		it = integerItem(int64(first))
	case first < 0xc0:
		it = p.text(int64(first & 0x3f))
	case first < 0xe0: // 13 bits, signed
		it = integerItem((int64(first)<<8 | int64(w.byte())) << 51 >> 51)
	case first < 0xf0:
		it = p.text(int64(first&0x0f)<<8 | int64(w.byte()))
	case first == 0xf0:
		it = p.text(int64(w.uint32()))
	case first <= 0xf3: // 16, 24 or 32 bits
		it = integerItem(w.int(int(first-0xf1) + 2))
	case first == 0xf4:
		it = integerItem(w.int(8))
	default:
		fail(ErrCorrupt, "no listpack item starts with the byte %#x", first)
	}
	// The item's size follows, seven bits a byte. For a size that just fills
	// its bytes, Redis writes a leading zero and Valkey does not.
	trailer := int64(bits.Len64(uint64(w.offset()-start))+6) / 7
	if w.byte() != 0 {
		trailer--
	}
	w.skip(trailer)
	return it
}

func (p *pack) nextInZiplist() item {
	w := p.w
	if w.byte() == 0xfe { // the size of the item before, in its long form
		w.skip(4)
	}
	switch first := w.byte(); {
	case first < 0x40:
		return p.text(int64(first))
	case first < 0x80:
		return p.text(int64(first&0x3f)<<8 | int64(w.byte()))
	case first < 0xc0:
		return p.text(int64(binary.BigEndian.Uint32(w.take(4))))
	case first == 0xc0, first == 0xd0, first == 0xe0: // 16, 32 or 64 bits
		return integerItem(w.int(2 << ((first - 0xc0) >> 4)))
	case first == 0xf0:
		return integerItem(w.int(3))
	case first == 0xfe:
		return integerItem(w.int(1))
	case first > 0xf0 && first < 0xfe:
		return integerItem(int64(first - 0xf1))
	default:
		fail(ErrCorrupt, "no ziplist item starts with the byte %#x", first)
		return item{}
	}
}

// layout says what one element of a collection is made of.
type layout struct {
	strings int64 // a member, or a field and its value
	score   bool
	ttl     bool
}

var (
	members        = layout{strings: 1}
	pairs          = layout{strings: 2}
	scoredMembers  = layout{strings: 1, score: true}
	membersWithTTL = layout{strings: 1, ttl: true}
	pairsWithTTL   = layout{strings: 2, ttl: true}
)

// addPack adds the elements of p to e.
func (e *Entry) addPack(p pack, l layout) {
	for p.more() {
		e.Elements++
		for range l.strings {
			e.Bytes += p.next().size
		}
		if l.score {
			p.next()
			e.Bytes += numberSize
		}
		if l.ttl {
			p.next()
		}
	}
}

func (d *decoder) intset(e *Entry) {
	w, size := d.openAfter(d.in.byte())
	width, count := int64(w.uint32()), int64(w.uint32())
	if width != 2 && width != 4 && width != 8 || size != 8+width*count {
		fail(ErrCorrupt, "an intset of %d bytes claims %d integers of %d bytes", size, count, width)
	}
	e.Elements = count
	for range count {
		e.Bytes += decimalLen(w.int(int(width)))
	}
}

// zipmap reads the small hash of Redis 2.4 and older.
func (d *decoder) zipmap(e *Entry) {
	w, size := d.openAfter(d.in.byte())
	p := pack{w: w, name: "zipmap", end: w.offset() + size, declared: unknownCount}
	length := func() int64 {
		if first := w.byte(); first < 0xfe {
			return int64(first)
		}
		return int64(w.uint32())
	}
	w.skip(1) // a count that soon overflows
	for p.more() {
		e.Elements++
		e.Bytes += p.text(length()).size
		value, spare := length(), int64(w.byte())
		e.Bytes += p.text(value).size
		w.skip(spare)
	}
}
