package pipeline

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/upstream"
)

// A link that other clients wait on cannot be paused, so a slow client's large reply has to be held
// whole. When many clients ask for the same large value at once, before the proxy knows that it is
// large, those replies are equal. They are then held in chunks that take the memory of one.

// minSharedBacklog is how far behind a client must be before its reply is compared with others.
const minSharedBacklog = 64 << 10

// backlog is a batch's state for that.
type backlog struct {
	offset int // of the next byte within its reply
	// partial is the start of a chunk. It is empty unless the reply is being held in chunks.
	partial buffer.Queue
}

// mayRelay reports whether the kernel may move the reply. What it has read and the client cannot
// take is copied, so that is only for a link that can be paused, or a value that is not very large.
func (b *Batch) mayRelay() bool {
	return b.backlog.partial.Len() == 0 && (b.link.Use() == upstream.Dedicated || b.replyBytes+b.link.Expected() <= HighWater)
}

// deliverPiece is deliver for bytes that come straight from the link.
func (b *Batch) deliverPiece(piece []byte, ended int, scanner *resp.ReplyScanner) {
	p, at := b.pipeline, &b.backlog
	start := at.offset
	at.offset = scanner.Scanned()
	if at.partial.Len() == 0 {
		ordinary := buffer.ToChunkStart(start)
		if start == 0 || ordinary >= len(piece) || !b.isBackedUp() {
			b.deliver(piece)
			return
		}
		b.deliver(piece[:ordinary])
		piece = piece[ordinary:]
	}
	p.env.Counters.ReplyBytes += uint64(len(piece))
	b.meter.add(len(piece))
	at.partial.Write(p.env.Buffers, piece)
	var whole buffer.Queue
	at.partial.MoveChunksTo(p.env.Buffers, &whole)
	if ended > 0 {
		at.partial.MoveTo(p.env.Buffers, &whole)
	}
	p.replies.transfer(b, &whole)
}

func (b *Batch) isBackedUp() bool {
	q := &b.pipeline.replies
	return b.output == toClient && !b.inspection.keepsReply && b.link.Use() != upstream.Dedicated && q.heldBytes+q.conn.Buffered() >= minSharedBacklog
}
