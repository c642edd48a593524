package pipeline

import (
	"time"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// replyQueue keeps a client's output in order. The first batch's output goes
// straight to the socket, and a later batch's is held until it is the first.
type replyQueue struct {
	env         *env.Env
	conn        transport.Conn
	first, last *Batch
	heldBytes   int
	advanced    time.Time // when first last changed
}

func (q *replyQueue) push(b *Batch) *Batch {
	if q.first == nil {
		q.first, q.advanced = b, q.env.Now()
	} else {
		q.last.next = b
	}
	q.last = b
	return b
}

// pushAheadOf puts b before the replies that are still to come on link.
func (q *replyQueue) pushAheadOf(link *upstream.Link, b *Batch) *Batch {
	for at := &q.first; *at != nil; at = &(*at).next {
		if (*at).link == link {
			b.next, *at = *at, b
			return b
		}
	}
	return q.push(b)
}

// popDone takes the first batch off the queue if no more of it is to come, and
// writes what the next one has held.
func (q *replyQueue) popDone() *Batch {
	done := q.first
	if done == nil || done.unfinished {
		return nil
	}
	q.first, q.advanced = done.next, q.env.Now()
	if q.first == nil {
		q.last = nil
	} else if held := &q.first.held; held.Len() > 0 {
		q.heldBytes -= held.Len()
		q.conn.Transfer(held)
	}
	return done
}

// before returns the batch ahead of b, or nil if b is the first.
func (q *replyQueue) before(b *Batch) (previous *Batch) {
	for at := q.first; at != b; at = at.next {
		previous = at
	}
	return previous
}

// cutAfter ends the queue at keep, or empties it if that is nil, and returns the rest.
func (q *replyQueue) cutAfter(keep *Batch) (rest *Batch) {
	if keep == nil {
		rest, q.first = q.first, nil
	} else {
		rest, keep.next = keep.next, nil
	}
	q.last = keep
	return rest
}

// write passes a batch's output to the client, or holds it until its turn.
func (q *replyQueue) write(b *Batch, p []byte) {
	if q.first == b {
		q.conn.Write(p)
	} else if b.inQueue {
		b.held.Write(q.env.Buffers, p)
		q.heldBytes += len(p)
	}
}

// transfer is write for all of a buffer, and for a batch that is in the queue.
func (q *replyQueue) transfer(b *Batch, from *buffer.Queue) {
	if q.first == b {
		q.conn.Transfer(from)
		return
	}
	q.heldBytes += from.Len()
	from.MoveTo(q.env.Buffers, &b.held)
}

func (q *replyQueue) dropHeld(b *Batch) {
	q.heldBytes -= b.held.Len()
	b.held.Reset(q.env.Buffers)
}

// count adds replies that a batch keeps elsewhere to heldBytes, or with a negative n takes them off.
func (q *replyQueue) count(n int) { q.heldBytes += n }
