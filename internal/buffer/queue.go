package buffer

const chunkBytes = 64 << 10

// Queue is a FIFO of bytes in chunks, so that it never copies much to grow.
// The zero value is empty.
type Queue struct {
	full  [][]byte // the chunks before tail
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
		q.full = append(q.full, pool.Append(q.tail, data[:room]))
		q.tail, data = nil, data[room:]
	}
	q.tail = pool.Append(q.tail, data)
}

// First returns the bytes at the front that lie in one piece.
func (q *Queue) First() []byte {
	if len(q.full) > 0 {
		return q.full[0][q.taken:]
	}
	return q.tail[q.taken:]
}

// Pieces fills dst, up to its capacity, with the bytes at the front.
func (q *Queue) Pieces(dst [][]byte) [][]byte {
	dst = append(dst[:0], q.full[:min(len(q.full), cap(dst)-1)]...)
	if len(dst) == len(q.full) {
		dst = append(dst, q.tail)
	}
	dst[0] = dst[0][q.taken:]
	return dst
}

// Discard drops n bytes from the front.
func (q *Queue) Discard(pool *Pool, n int) {
	q.size -= n
	q.taken += n
	for len(q.full) > 0 && q.taken >= len(q.full[0]) {
		q.taken -= len(q.full[0])
		pool.Put(q.full[0])
		q.full[0] = nil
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
