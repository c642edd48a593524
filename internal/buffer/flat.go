package buffer

// Flat is a FIFO of bytes in one piece, for a parser to read. The zero value is empty.
type Flat struct {
	bytes []byte
	taken int
}

// Len is the number of bytes held.
func (f *Flat) Len() int { return len(f.bytes) - f.taken }

// Bytes returns what is held. It is valid until the next change.
func (f *Flat) Bytes() []byte { return f.bytes[f.taken:] }

// Write copies data to the end.
func (f *Flat) Write(pool *Pool, data []byte) {
	// Moving down only when half is dead keeps the copying linear.
	if len(data) > cap(f.bytes)-len(f.bytes) && f.taken >= f.Len() {
		f.bytes, f.taken = f.bytes[:copy(f.bytes, f.Bytes())], 0
	}
	f.bytes = pool.Append(f.bytes, data)
}

// Discard drops n bytes from the front, and gives up memory that is mostly empty.
func (f *Flat) Discard(pool *Pool, n int) {
	f.taken += n
	if left := f.Len(); left == 0 || cap(f.bytes) > chunkBytes && left < cap(f.bytes)/8 {
		rest := pool.Append(nil, f.Bytes())
		pool.Put(f.bytes)
		*f = Flat{bytes: rest}
	}
}

// Reset drops everything.
func (f *Flat) Reset(pool *Pool) { f.Discard(pool, f.Len()) }
