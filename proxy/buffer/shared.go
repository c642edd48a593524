package buffer

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"
)

// This file lets several queues, on any loops, hold the same bytes. A shared chunk stays counted in
// the pool that it came from, and goes to the pool of the last queue to let go of it. So only the
// sum of the pools' InUse is exact.

// chunk is a piece of a Queue. One that is longer than chunkBytes came from Queue.Share, and is not the pool's.
type chunk struct {
	bytes  []byte
	shared *sharedChunk // nil if it has only ever been in one queue
}

type sharedChunk struct {
	holders atomic.Int32
	// bytes may be read only by a holder. The last one clears it.
	bytes []byte
}

func (c *chunk) release(pool *Pool) {
	if c.shared != nil {
		if c.shared.holders.Add(-1) > 0 {
			return
		}
		c.shared.bytes = nil
	}
	if len(c.bytes) <= chunkBytes {
		pool.Put(c.bytes)
	}
}

// share adds n holders beside the chunk's own queue.
func (c *chunk) share(n int) {
	if c.shared == nil {
		c.shared = &sharedChunk{bytes: c.bytes}
		n++
	}
	c.shared.holders.Add(int32(n))
}

// tryHold adds a holder, unless the last one has let go.
func (s *sharedChunk) tryHold() bool {
	for n := s.holders.Load(); n > 0; n = s.holders.Load() {
		if s.holders.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Copies is a queue's bytes, held for a fixed number of others. Each of them must call Take once.
type Copies struct {
	chunks []chunk
	size   int
}

// Copies holds the bytes for n more queues, without copying them. Nothing may have been discarded.
func (q *Queue) Copies(n int) Copies {
	q.closeTail()
	for i := range q.full {
		q.full[i].share(n)
	}
	return Copies{slices.Clone(q.full), q.size}
}

// Take returns one of the copies. It may be called on any loop.
func (c Copies) Take() Queue { return Queue{full: slices.Clone(c.chunks), size: c.size} }

var chunkSeed = maphash.MakeSeed()

// MoveChunksTo moves the whole chunks of a queue that has only been written to, and leaves the rest.
// A chunk whose bytes another queue has already got this way is held once for both. Equal replies
// thus take the memory of one, if each is written from the start of a queue.
func (q *Queue) MoveChunksTo(pool *Pool, to *Queue) {
	for _, c := range q.full {
		to.addChunk(pool.intern(c))
	}
	clear(q.full)
	q.full, q.size = q.full[:0], len(q.tail)
}

// ToChunkStart returns how many bytes lie from an offset to the next one at which a chunk starts.
func ToChunkStart(offset int) int { return -offset & (chunkBytes - 1) }

// intern returns a shared chunk with the same bytes as c, which it takes over.
func (p *Pool) intern(c chunk) chunk {
	hash := maphash.Bytes(chunkSeed, c.bytes)
	if known := p.interned[hash]; known != nil && known.tryHold() {
		twin := chunk{known.bytes, known}
		if bytes.Equal(twin.bytes, c.bytes) {
			c.release(p)
			return twin
		}
		twin.release(p)
	}
	if len(p.interned) >= p.internedLimit {
		p.forgetReleased()
	}
	c.share(0)
	p.interned[hash] = c.shared
	return c
}

// forgetReleased drops the entries of chunks that nobody holds, and so keeps their number to twice the others'.
func (p *Pool) forgetReleased() {
	const leastLimit = 1024
	if p.interned == nil {
		p.interned = map[uint64]*sharedChunk{}
	}
	maps.DeleteFunc(p.interned, func(_ uint64, s *sharedChunk) bool { return s.holders.Load() == 0 })
	p.internedLimit = max(2*len(p.interned), leastLimit)
}
