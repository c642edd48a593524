package logging

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueued holds about 15,000 lines. As much again can be in the write that has stalled.
	maxQueued = 4 << 20
	// maxKept is the largest buffer that is reused, so that a burst's memory goes back.
	maxKept   = 64 << 10
	closeWait = time.Second
)

// queue is a zapcore.WriteSyncer whose Write only copies. One goroutine, in drain, does the real writes.
type queue struct {
	out     io.Writer
	wake    chan struct{}
	done    chan struct{} // closed when drain has returned
	dropped atomic.Uint64

	mu      sync.Mutex
	pending []byte // whole lines
	closed  bool
}

func newQueue(out io.Writer) *queue {
	return &queue{out: out, wake: make(chan struct{}, 1), done: make(chan struct{})}
}

// Write queues one line, or drops it.
func (q *queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	if q.closed || len(q.pending)+len(line) > maxQueued {
		q.dropped.Add(1)
	} else {
		q.pending = append(q.pending, line...)
	}
	q.mu.Unlock()
	q.signal()
	return len(line), nil
}

// Sync does nothing: lines are written as soon as out takes them, and only close waits for that.
func (*queue) Sync() error { return nil }

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// drain writes until the queue is closed. Once out works again after lines were lost, it calls reportDrops.
func (q *queue) drain(reportDrops func(lines uint64)) {
	defer close(q.done)
	var batch []byte
	var reported uint64
	for range q.wake {
		q.mu.Lock()
		batch, q.pending = q.pending, batch[:0]
		closed := q.closed
		q.mu.Unlock()

		if len(batch) > 0 {
			written, err := q.out.Write(batch)
			dropped := q.dropped.Add(uint64(bytes.Count(batch[written:], []byte{'\n'})))
			// The report would itself be dropped from a full queue, so it waits for a round with room.
			if err == nil && dropped > reported && q.hasRoom() {
				reportDrops(dropped - reported)
				reported = dropped
			}
		}
		if closed {
			return
		}
		if cap(batch) > maxKept {
			batch = nil
		}
	}
}

func (q *queue) hasRoom() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.pending) < maxQueued-maxKept
}

func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.signal()
	select {
	case <-q.done:
	case <-time.After(closeWait):
	}
}
