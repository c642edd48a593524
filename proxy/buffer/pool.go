// Package buffer holds the bytes that wait inside the proxy. Every buffer comes
// from its event loop's Pool, so the Pool knows how much memory is in use, and
// an empty buffer holds none.
package buffer

import "math/bits"

const (
	smallestShift = 7  // 128 bytes
	largestShift  = 20 // larger slices are not reused
	maxSpareBytes = 32 << 20

	// MaxReusedBytes is the largest capacity that the pool reuses. A larger slice is left to the
	// garbage collector, so others may go on reading it after Put.
	MaxReusedBytes = 1 << largestShift
)

// Pool reuses byte slices on one event loop. It is not locked.
type Pool struct {
	spare      [largestShift + 1][][]byte
	spareBytes int
	inUse      int

	// interned holds shared chunks by the hash of their bytes.
	interned      map[uint64]*sharedChunk
	internedLimit int
}

// InUse is the capacity of the slices that have not been put back, plus what Charge has added.
func (p *Pool) InUse() int { return p.inUse }

// Charge adds n bytes that were allocated elsewhere to InUse. A negative n takes them off again.
func (p *Pool) Charge(n int) { p.inUse += n }

// Adopt treats a slice of more than MaxReusedBytes as if Append had returned it.
func (p *Pool) Adopt(b []byte) []byte {
	p.inUse += cap(b)
	return b
}

// Spare is the capacity of the slices kept for reuse.
func (p *Pool) Spare() int { return p.spareBytes }

// Trim leaves the spare slices to the garbage collector.
func (p *Pool) Trim() {
	clear(p.spare[:])
	p.spareBytes = 0
}

func (p *Pool) get(size int) []byte {
	shift := max(bits.Len(uint(size-1)), smallestShift)
	p.inUse += 1 << shift
	if shift <= largestShift {
		if list := p.spare[shift]; len(list) > 0 {
			b := list[len(list)-1]
			list[len(list)-1] = nil
			p.spare[shift] = list[:len(list)-1]
			p.spareBytes -= cap(b)
			return b
		}
	}
	return make([]byte, 0, 1<<shift)
}

// Put takes back a slice that Append returned. It accepts nil.
func (p *Pool) Put(b []byte) {
	if b == nil {
		return
	}
	p.inUse -= cap(b)
	if shift := bits.Len(uint(cap(b) - 1)); shift <= largestShift && p.spareBytes < maxSpareBytes {
		p.spare[shift] = append(p.spare[shift], b[:0])
		p.spareBytes += cap(b)
	}
}

// Append is the built-in append for a slice that is nil or came from Append.
func (p *Pool) Append(b, data []byte) []byte {
	if len(data) > cap(b)-len(b) {
		b = p.grow(b, len(data))
	}
	return append(b, data...)
}

func (p *Pool) grow(b []byte, more int) []byte {
	grown := append(p.get(max(len(b)+more, min(4*cap(b), chunkBytes))), b...)
	p.Put(b)
	return grown
}
