package rdb

import (
	"encoding/binary"
	"fmt"
	"strconv"
)

// The first byte of a length or a string.
const (
	length14   = 0x40
	length32   = 0x80
	length64   = 0x81
	stringInt8 = 0xc0 // then 16 and 32 bits
	stringLZF  = 0xc3
)

const (
	// maxLength is far above any real length or count, and keeps sums from overflowing.
	maxLength = 1 << 40
	// lzfMaxRatio is what the longest run costs: 264 bytes from 3.
	lzfMaxRatio = 88
	// MaxKeyName is how much of a key's name is kept. A longer one is cut and
	// marked, so that it names no other key.
	MaxKeyName = 64 << 10
)

// number reads an unsigned integer in the length encoding.
func (d *decoder) number() uint64 { return d.numberAfter(d.in.byte()) }

func (d *decoder) numberAfter(first byte) uint64 {
	switch {
	case first < length14:
		return uint64(first)
	case first < length32:
		return uint64(first-length14)<<8 | uint64(d.in.byte())
	case first == length32:
		return uint64(binary.BigEndian.Uint32(d.in.take(4)))
	case first != length64:
		fail(ErrCorrupt, "no length starts with the byte %#x", first)
	}
	return binary.BigEndian.Uint64(d.in.take(8))
}

func (d *decoder) skipNumbers(n int) {
	for range n {
		d.number()
	}
}

func (d *decoder) length() int64 { return d.lengthAfter(d.in.byte()) }

func (d *decoder) lengthAfter(first byte) int64 {
	n := d.numberAfter(first)
	if n > maxLength {
		fail(ErrCorrupt, "a length of %d", n)
	}
	return int64(n)
}

func isInteger(first byte) bool { return first >= stringInt8 && first < stringLZF }

func (d *decoder) integerAfter(first byte) int64 { return d.in.int(1 << (first - stringInt8)) }

// sizesAfter reads the header of a string that is not an integer.
func (d *decoder) sizesAfter(first byte) (stored, size int64) {
	if first != stringLZF {
		size = d.lengthAfter(first)
		return size, size
	}
	stored, size = d.length(), d.length()
	if size == 0 || size > stored*lzfMaxRatio {
		fail(ErrCorrupt, "%d compressed bytes cannot expand to %d", stored, size)
	}
	return stored, size
}

// skipString passes a string without expanding it, and returns its length.
func (d *decoder) skipString() int64 {
	first := d.in.byte()
	switch {
	case first < length14:
		d.in.skip(int64(first))
		return int64(first)
	case isInteger(first):
		return decimalLen(d.integerAfter(first))
	}
	stored, size := d.sizesAfter(first)
	d.in.skip(stored)
	return size
}

// skipStrings returns the total length of the next n strings.
func (d *decoder) skipStrings(n int64) (total int64) {
	for range n {
		total += d.skipString()
	}
	return total
}

// stringValue passes a string key's value, noting whether it starts as JSON does.
func (d *decoder) stringValue(e *Entry) {
	first := d.in.byte()
	if isInteger(first) {
		e.Bytes = decimalLen(d.integerAfter(first))
		return
	}
	stored, size := d.sizesAfter(first)
	if stored >= 3 {
		head := d.in.peek(3)
		if first == stringLZF {
			head = head[1:] // compression starts with literal bytes
		}
		e.JSON = head[0] == '{' && (head[1] == '"' || head[1] <= ' ') ||
			head[0] == '[' && (head[1] == '"' || head[1] == '{')
	}
	d.in.skip(stored)
	e.Bytes = size
}

// openAfter returns a window on a string's expanded bytes, which the caller
// must consume to their end.
func (d *decoder) openAfter(first byte) (w *window, size int64) {
	stored, size := d.sizesAfter(first)
	if first != stringLZF {
		return d.in, size
	}
	d.lzf.reset(stored, size)
	return &d.lzf.window, size
}

// appendString reads a key's name or another short string.
func (d *decoder) appendString(dst []byte) []byte {
	first := d.in.byte()
	switch {
	case first < length14:
		return d.in.appendTo(dst, int(first))
	case isInteger(first):
		return strconv.AppendInt(dst, d.integerAfter(first), 10)
	}
	w, size := d.openAfter(first)
	dst = w.appendTo(dst, int(min(size, MaxKeyName)))
	if size > MaxKeyName {
		w.skip(size - MaxKeyName)
		dst = fmt.Appendf(dst, "...(cut from %d bytes)", size)
	}
	return dst
}

// decimalLen is the length of an integer as a client would receive it.
func decimalLen(v int64) int64 {
	n, magnitude := int64(1), uint64(v)
	if v < 0 {
		n, magnitude = 2, -magnitude
	}
	for limit := uint64(10); magnitude >= limit; limit *= 10 { // stops at 1e19, which fits
		n++
	}
	return n
}
