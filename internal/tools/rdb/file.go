package rdb

import (
	"context"
	"errors"
	"io"
)

const (
	firstChunkSize = 4 << 10 // it grows while reads fill it
	maxChunkSize   = 256 << 10
	readAhead      = 4 // chunks
)

// chunk is one read of the file.
type chunk struct {
	// space holds the data from maxTake on. The room in front of it is for the
	// bytes left unread in the chunk before.
	space     []byte
	sumBefore uint64 // of all earlier chunks
	err       error  // what follows the data
}

// file is a window on the snapshot. A goroutine reads and checksums ahead of
// it, so that parsing overlaps both and a silent pipe cannot delay an interrupt.
type file struct {
	window
	ctx      context.Context
	current  chunk
	filled   chan chunk
	free     chan []byte
	progress func(offset int64)
}

// openFile starts reading r, until ctx ends.
func openFile(ctx context.Context, r io.Reader, progress func(offset int64)) *file {
	f := &file{ctx: ctx, filled: make(chan chunk, readAhead), free: make(chan []byte, readAhead), progress: progress}
	f.refill = f.nextChunk
	for range readAhead {
		f.free <- nil
	}
	go f.readAhead(r)
	return f
}

func (f *file) readAhead(r io.Reader) {
	var sum uint64
	for size := firstChunkSize; ; {
		var space []byte
		select {
		case space = <-f.free:
		case <-f.ctx.Done():
			return
		}
		if cap(space) < maxTake+size {
			space = make([]byte, maxTake+size)
		}
		n, err := io.ReadAtLeast(r, space[maxTake:maxTake+size], 1)
		if n == size {
			size = min(4*size, maxChunkSize)
		}
		c := chunk{space: space[:maxTake+n], sumBefore: sum, err: err}
		sum = checksum(sum, c.space[maxTake:])
		f.filled <- c // has room for every chunk there is
		if err != nil {
			return
		}
	}
}

func (f *file) nextChunk() {
	var next chunk
	select {
	case next = <-f.filled:
	case <-f.ctx.Done():
	}
	switch {
	case f.ctx.Err() != nil:
		panic(failure{f.ctx.Err()})
	case errors.Is(next.err, io.EOF):
		f.pos = len(f.buf)
		panic(failure{ErrTruncated})
	case next.err != nil:
		panic(failure{next.err})
	}
	unread := f.buf[f.pos:]
	buf := next.space[maxTake-len(unread):]
	copy(buf, unread)
	if f.current.space != nil {
		f.free <- f.current.space
	}
	f.start = f.offset()
	f.current, f.buf, f.pos = next, buf, 0
	if f.progress != nil {
		f.progress(f.start + int64(len(buf)))
	}
}

// sum returns the checksum of all bytes consumed. It follows a call of byte,
// which leaves none unread from an earlier chunk.
func (f *file) sum() uint64 {
	data := f.current.space[maxTake:]
	return checksum(f.current.sumBefore, data[:len(data)-(len(f.buf)-f.pos)])
}
