package rdb

import "encoding/binary"

// maxTake is the most that is ever needed in one piece.
const maxTake = 16

// window is the part of a byte stream that is in memory.
type window struct {
	buf   []byte
	pos   int   // of the next byte, in buf
	start int64 // the stream offset of buf[0]
	// refill adds at least one byte after the unread ones, or fails.
	refill func()
}

func (w *window) offset() int64 { return w.start + int64(w.pos) }

func (w *window) byte() byte {
	if w.pos == len(w.buf) {
		w.refill()
	}
	w.pos++
	return w.buf[w.pos-1]
}

// take returns the next n <= maxTake bytes, valid until the next call.
func (w *window) take(n int) []byte {
	for len(w.buf)-w.pos < n {
		w.refill()
	}
	w.pos += n
	return w.buf[w.pos-n : w.pos]
}

// peek is take without consuming.
func (w *window) peek(n int) []byte {
	b := w.take(n)
	w.pos -= n
	return b
}

func (w *window) skip(n int64) {
	for n > int64(len(w.buf)-w.pos) {
		n -= int64(len(w.buf) - w.pos)
		w.pos = len(w.buf)
		w.refill()
	}
	w.pos += int(n)
}

func (w *window) appendTo(dst []byte, n int) []byte {
	for n > len(w.buf)-w.pos {
		n -= len(w.buf) - w.pos
		dst = append(dst, w.buf[w.pos:]...)
		w.pos = len(w.buf)
		w.refill()
	}
	w.pos += n
	return append(dst, w.buf[w.pos-n:w.pos]...)
}

func (w *window) uint16() uint16 { return binary.LittleEndian.Uint16(w.take(2)) }
func (w *window) uint32() uint32 { return binary.LittleEndian.Uint32(w.take(4)) }

// int reads a little-endian signed integer of 1 to 8 bytes.
func (w *window) int(size int) int64 {
	var v uint64
	for _, b := range w.take(size) {
		v = v>>8 | uint64(b)<<56
	}
	return int64(v) >> (64 - 8*size)
}
