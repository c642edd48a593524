package buffer

import (
	"bytes"
	"slices"
)

const (
	chunkBytes = 64 << 10
	// sharedChunkBytes is the size of the chunks that Share makes, so that no single write to a
	// socket takes long.
	sharedChunkBytes = 256 << 10
)

// Queue is a FIFO of bytes in chunks, so that it never copies much to grow.
// The zero value is empty.
type Queue struct {
	full  []chunk // the chunks before tail
	tail  []byte
	taken int // bytes discarded from the first chunk
	size  int
}

// Len is the number of bytes queued.
func (q *Queue) Len() int { return q.size }

// Write copies data to the end of the queue.
func (q *Queue) Write(pool *Pool, data []byte) {
	q.size += len(data)
	for len(q.tail)+len(data) > chunkBytes {
		room := chunkBytes - len(q.tail)
		q.full = append(q.full, chunk{bytes: pool.Append(q.tail, data[:room])})
		q.tail, data = nil, data[room:]
	}
	q.tail = pool.Append(q.tail, data)
}

// Share is Write without the copy, for data that will never change again. The pool does not count it.
func (q *Queue) Share(pool *Pool, data []byte) {
	for piece := range slices.Chunk(data, sharedChunkBytes) {
		if len(piece) > chunkBytes {
			q.addChunk(chunk{bytes: piece})
		} else {
			q.Write(pool, piece)
		}
	}
}

func (q *Queue) addChunk(c chunk) {
	q.closeTail()
	q.full = append(q.full, c)
	q.size += len(c.bytes)
}

// closeTail makes the tail a chunk like the others, to which nothing more is written.
func (q *Queue) closeTail() {
	if q.tail != nil {
		q.full, q.tail = append(q.full, chunk{bytes: q.tail}), nil
	}
}

// MoveTo empties the queue into another. It copies at most its first and last chunk.
func (q *Queue) MoveTo(pool *Pool, to *Queue) {
	if q.taken > 0 {
		first := q.First()
		to.Write(pool, first)
		q.Discard(pool, len(first))
	}
	for _, c := range q.full {
		to.addChunk(c)
	}
	to.Write(pool, q.tail)
	pool.Put(q.tail)
	*q = Queue{}
}

// First returns the bytes at the front that lie in one piece.
func (q *Queue) First() []byte {
	if len(q.full) > 0 {
		return q.full[0].bytes[q.taken:]
	}
	return q.tail[q.taken:]
}

// At returns the bytes from offset on that lie in one piece. It is for a queue
// that has only been written to.
func (q *Queue) At(offset int) []byte {
	if i := offset / chunkBytes; i < len(q.full) {
		return q.full[i].bytes[offset%chunkBytes:]
	}
	return q.tail[offset-len(q.full)*chunkBytes:]
}

// Pieces fills dst, up to its capacity, with the bytes at the front.
func (q *Queue) Pieces(dst [][]byte) [][]byte {
	dst = dst[:0]
	for _, c := range q.full[:min(len(q.full), cap(dst)-1)] {
		dst = append(dst, c.bytes)
	}
	if len(dst) == len(q.full) {
		dst = append(dst, q.tail)
	}
	dst[0] = dst[0][q.taken:]
	return dst
}

// Concat returns a copy of all the bytes, with room for spare more. It needs no
// pool and changes nothing, so it can run off the loop.
func (q *Queue) Concat(spare int) []byte {
	if q.size == 0 {
		return make([]byte, 0, spare)
	}
	// Unlike make, Join does not first clear what it is about to fill.
	pieces := append(q.Pieces(make([][]byte, 0, len(q.full)+2)), make([]byte, spare))
	return bytes.Join(pieces, nil)[:q.size]
}

// Take empties the queue into one slice from the pool.
func (q *Queue) Take(pool *Pool) (all []byte) {
	if len(q.full) == 0 && q.taken == 0 {
		all, *q = q.tail, Queue{}
		return all
	}
	all = pool.get(q.size)
	q.Drain(pool, func(piece []byte) { all = append(all, piece...) })
	return all
}

// Discard drops n bytes from the front.
func (q *Queue) Discard(pool *Pool, n int) {
	q.size -= n
	q.taken += n
	for len(q.full) > 0 && q.taken >= len(q.full[0].bytes) {
		q.taken -= len(q.full[0].bytes)
		q.full[0].release(pool)
		q.full[0] = chunk{}
		q.full = q.full[1:]
	}
	if q.size == 0 {
		pool.Put(q.tail)
		*q = Queue{}
	}
}

// Reset drops everything.
func (q *Queue) Reset(pool *Pool) {
	if q.size > 0 {
		q.Discard(pool, q.size)
	}
}

// Drain empties the queue into write, a piece at a time. Each piece goes back
// to the pool before the next is written, so moving a queue does not double it.
func (q *Queue) Drain(pool *Pool, write func([]byte)) {
	for q.size > 0 {
		piece := q.First()
		write(piece)
		q.Discard(pool, len(piece))
	}
}
