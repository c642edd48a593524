package buffer

// MaxFrontBytes is how much of an Input a parser can count on seeing in one piece.
const MaxFrontBytes = 768 << 10

// Input is a FIFO of bytes whose front lies in one piece, for a parser to read.
// The rest waits in chunks, so that it never copies much to grow. The zero value is empty.
type Input struct {
	front []byte
	taken int // bytes discarded from front
	rest  Queue
}

// Len is the number of bytes held.
func (in *Input) Len() int { return len(in.Front()) + in.rest.Len() }

// Front returns the first bytes: all of them, or at least MaxFrontBytes. It is valid until the next change.
func (in *Input) Front() []byte { return in.front[in.taken:] }

// Write copies data to the end.
func (in *Input) Write(pool *Pool, data []byte) {
	if len(in.Front()) >= MaxFrontBytes {
		in.rest.Write(pool, data)
	} else {
		in.extendFront(pool, data)
	}
}

func (in *Input) extendFront(pool *Pool, data []byte) {
	// Compact only once at least half of the slice has been discarded, which keeps the copying linear.
	if len(data) > cap(in.front)-len(in.front) && in.taken >= len(in.Front()) {
		in.front, in.taken = in.front[:copy(in.front, in.Front())], 0
	}
	in.front = pool.Append(in.front, data)
}

// Discard drops n bytes of the Front, and reports whether more have moved up into it.
func (in *Input) Discard(pool *Pool, n int) (refilled bool) {
	in.taken += n
	for in.rest.Len() > 0 && len(in.Front()) < MaxFrontBytes {
		next := in.rest.First()
		in.extendFront(pool, next)
		in.rest.Discard(pool, len(next))
		refilled = true
	}
	if left := len(in.Front()); left == 0 || cap(in.front) > chunkBytes && left < cap(in.front)/8 {
		smaller := pool.Append(nil, in.Front())
		pool.Put(in.front)
		in.front, in.taken = smaller, 0
	}
	return refilled
}

// Reset drops everything.
func (in *Input) Reset(pool *Pool) {
	in.rest.Reset(pool)
	in.Discard(pool, len(in.Front()))
}
