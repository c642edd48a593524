package pipeline

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// hugeReplyBytes is the size of a reply that other clients should not have to queue behind.
const hugeReplyBytes = 8 << 20

// Content says what a batch's requests are, which decides how they are mirrored and inspected.
type Content uint8

// The kinds of content.
const (
	// Commands run one by one.
	Commands Content = iota
	// Part is a part of something that is mirrored whole, if at all: a transaction, or a split command.
	Part
	// Transaction is all the requests from MULTI to EXEC.
	Transaction
	// Select is a SELECT on a dedicated link.
	Select
	// assembled has no requests. It holds the place of an Assembly's reply.
	assembled
)

// output is where a batch's replies go.
type output uint8

const (
	toClient output = iota
	toAssembly
	discarded
)

// Batch is one stretch of a client's output: usually the replies to requests that
// went to one link together, or else a push or a reply of the proxy's own.
//
// The reply queue and the link each hold it, and whichever lets go last frees it.
type Batch struct {
	call       upstream.Call
	pipeline   *Pipeline
	next       *Batch
	inQueue    bool
	unfinished bool // more of its output is to come

	link *upstream.Link // nil unless replies are awaited there
	to   route.Target
	db   int
	sent time.Time

	// requests stay until they are answered: to name the key of a big reply, to
	// be mirrored, and to follow a redirect.
	requests []byte
	// huge is the only request, if that is too long to frame again.
	huge    *request.Request
	count   int
	queued  int           // the requests before an EXEC that count leaves out
	size    int           // bytes sent, which can be more than requests has kept
	flags   command.Flags // of all its commands together
	content Content

	output     output
	assembly   *Assembly
	part       int // its index among the assembly's parts
	answered   int
	replyBytes int
	meter      *sharedMeter
	held       buffer.Queue // output that waits for earlier batches
	backlog    backlog
	kept       []byte // replies that the proxy has yet to read
	then       func(*Batch, *resp.ReplyScanner)

	inspection inspection
	retry      retry
}

// Link is where the batch's replies are awaited, or nil.
func (b *Batch) Link() *upstream.Link { return b.link }

// Next is the batch behind it in the reply queue, or nil.
func (b *Batch) Next() *Batch { return b.next }

// Slot is the slot that it was routed by.
func (b *Batch) Slot() int { return b.to.Slot }

// Flags are those of all its commands together.
func (b *Batch) Flags() command.Flags { return b.flags }

// Content says what its requests are. A Transaction whose MULTI has failed becomes Commands.
func (b *Batch) Content() Content { return b.content }

// Kind says how long its replies may take.
func (b *Batch) Kind() upstream.CallKind { return b.call.Kind }

// Discarded reports whether its replies are kept from the client.
func (b *Batch) Discarded() bool { return b.output == discarded }

// MayBeBlocked reports whether it is a call that can wait for data, and has had no reply.
func (b *Batch) MayBeBlocked() bool {
	return b.link != nil && b.call.Kind == upstream.Blocking && b.replyBytes == 0
}

// IsUnknownCommand reports whether its first request is one that the command table lacks.
func (b *Batch) IsUnknownCommand() bool {
	spec, _, _ := b.requestAt(0)
	return spec != nil && spec.Role == command.RoleUnknown
}

func (p *Pipeline) newBatch() *Batch {
	b := p.shared.free
	if b == nil {
		b = &Batch{}
	}
	p.shared.free = b.next
	b.pipeline, b.next, b.inQueue, b.unfinished = p, nil, true, true
	return b
}

func (b *Batch) free() {
	p := b.pipeline
	b.dropOutput()
	release(&b.meter)
	if b.assembly != nil {
		b.assembly.Release()
	}
	p.env.Buffers.Put(b.requests)
	*b = Batch{next: p.shared.free}
	p.shared.free = b
}

func (b *Batch) dropOutput() {
	b.pipeline.replies.dropHeld(b)
	b.backlog.partial.Reset(b.pipeline.env.Buffers)
	b.dropKept()
}

func (b *Batch) keep(reply []byte) {
	b.pipeline.replies.count(len(reply))
	b.kept = b.pipeline.env.Buffers.Append(b.kept, reply)
}

func (b *Batch) dropKept() {
	if b.kept != nil {
		b.pipeline.replies.count(-len(b.kept))
		b.pipeline.env.Buffers.Put(b.kept)
		b.kept = nil
	}
}

// OnReply implements upstream.Sink.
func (b *Batch) OnReply(reply []byte, ended int, scanner *resp.ReplyScanner) {
	p := b.pipeline
	b.replyBytes += len(reply)
	b.answered += ended
	p.window.noteOutput(len(reply), ended)
	if b.call.Replies > 0 {
		p.session.Wake()
		if scanner.Expected() > hugeReplyBytes && b.link.Use() == upstream.Shared {
			b.link.Retire()
		}
	}
	if b.retry.state != passing && b.holdBack(reply, ended) {
		return
	}
	b.deliverPiece(reply, ended, scanner)
	if ended > 0 && scanner.Notable {
		b.inspect(scanner)
	}
	if b.call.Replies == 0 {
		b.complete(scanner)
	}
}

// Destination implements upstream.Relayer.
func (b *Batch) Destination() transport.Conn {
	if q := &b.pipeline.replies; q.first == b && b.output == toClient && b.retry.state == passing && !b.inspection.keepsReply && b.mayRelay() {
		return q.conn
	}
	return nil
}

// OnRelayed implements upstream.Relayer.
func (b *Batch) OnRelayed(n int) {
	b.replyBytes += n
	b.backlog.offset += n
	b.meter.add(n)
	b.pipeline.env.Counters.ReplyBytes += uint64(n)
}

func (b *Batch) deliver(reply []byte) {
	b.meter.add(len(reply))
	switch p := b.pipeline; {
	case b.output == toClient && len(reply) > 0:
		p.env.Counters.ReplyBytes += uint64(len(reply))
		p.replies.write(b, reply)
	case b.output == toAssembly:
		b.assembly.add(b.part, reply)
	}
	if b.inspection.keepsReply {
		b.keep(reply)
	}
}

func (b *Batch) complete(scanner *resp.ReplyScanner) {
	p := b.pipeline
	if b.call.Kind != upstream.Blocking {
		p.env.Counters.Latency.Observe(b.latency(), b.count)
	}
	if p.env.Mirror != nil {
		b.mirrorRest()
	}
	if b.then != nil && !p.session.Closed() {
		b.then(b, scanner)
	}
	if p.window.adapt(b.count, b.replyBytes) {
		p.router.MarkBulk()
	}
	b.leaveLink()
	b.finish()
}

func (b *Batch) latency() time.Duration { return b.pipeline.env.Now().Sub(b.sent) }

// OnLost implements upstream.Sink. No later reply may be shown, since the client would take it for this one.
func (b *Batch) OnLost() {
	p, link := b.pipeline, b.link
	if link == nil {
		return
	}
	b.leaveLink()
	if b.inQueue {
		p.AbandonAfter(b)
		p.session.LinkLost(link)
	}
	b.finish()
}

func (b *Batch) leaveLink() {
	b.link = nil
	b.pipeline.router.NoteAnswered()
	b.pipeline.session.Wake()
}

// finish says that no more of the batch will come. It may be freed at once.
func (b *Batch) finish() {
	p := b.pipeline
	b.unfinished = false
	release(&b.meter)
	p.window.add(-b.count, -b.size)
	if b.retry.parks > 0 {
		p.parked--
	}
	if !b.inQueue {
		b.free()
		return
	}
	for done := p.replies.popDone(); done != nil; done = p.replies.popDone() {
		done.free()
	}
	p.barrier = p.barrier && !p.Empty()
}

// abandon follows the batch's removal from the reply queue. One that is on a
// link, or is a push under way, lives on until that has ended.
func (b *Batch) abandon() {
	p := b.pipeline
	b.inQueue, b.next, b.output = false, nil, discarded
	b.dropOutput()
	switch {
	case b == p.open: // after a panic
		p.open = nil
		b.free()
	case !b.unfinished || b.content == assembled:
		b.free()
	case b.IsParked():
		b.finish()
	}
}
