package session

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// fate is what becomes of a batch's replies.
type fate uint8

const (
	deliver fate = iota
	discard
	// joined makes them part of the reply to a split command.
	joined
)

// batch is one stretch of a client's output: usually the replies to a run of
// requests that went to one link together, or else a push or the proxy's own reply.
//
// The session's queue and the link each hold it; whichever lets go last frees it.
type batch struct {
	upstream.Call
	session *Session
	next    *batch
	queued  bool // in the session's queue
	waiting bool // more of it is to come

	link *upstream.Link // nil unless replies are awaited there
	to   target
	db   int
	sent time.Time

	// requests stay until they are answered, to name the key of a big reply, to
	// be mirrored, and to follow a redirect.
	requests []byte
	count    int
	size     int           // bytes sent, which requests may only summarise
	flags    command.Flags // of all its commands together
	kind     batchKind
	// huge is its only request, if that is too long to frame again.
	huge *request

	fate     fate
	answered int
	bytes    int          // of replies so far
	held     buffer.Queue // output that waits for earlier batches
	reply    []byte
	then     func(b *batch, reply *resp.ReplyScanner)

	inspection
	redirection
}

type batchKind uint8

const (
	// commands run one by one.
	commands batchKind = iota
	// unmirrored is a part of something that is mirrored whole: a transaction, or a split command.
	unmirrored
	// wholeTransaction holds the requests from MULTI to EXEC.
	wholeTransaction
	// selection is a SELECT on the client's own link.
	selection
	// joinedReply has no requests. It holds the place of the reply to a split command.
	joinedReply
)

// replyQueue keeps a client's replies in the order of its requests.
type replyQueue struct {
	first, last *batch
	open        *batch // being filled; nil outside Session.process
	heldBytes   int
	advanced    time.Time // when first last changed
	redirected  int       // batches that wait to be sent elsewhere
	replyMode   replyMode
}

func (s *Session) newBatch() *batch {
	h := s.hub
	b := h.freeBatches
	if b == nil {
		b = &batch{}
	}
	h.freeBatches = b.next
	b.session, b.next, b.queued, b.waiting = s, nil, true, true
	return b
}

func (s *Session) enqueue(b *batch) *batch {
	if s.first == nil {
		s.first, s.advanced = b, s.hub.loop.Now()
	} else {
		s.last.next = b
	}
	s.last = b
	return b
}

func (b *batch) free() {
	s := b.session
	h := s.hub
	b.dropOutput()
	if b.join != nil {
		s.letGo(b.join)
	}
	h.buffers.Put(b.requests)
	*b = batch{next: h.freeBatches}
	h.freeBatches = b
}

func (b *batch) dropOutput() {
	s := b.session
	s.heldBytes -= b.held.Len()
	b.held.Reset(s.hub.buffers)
	b.dropReply()
}

func (b *batch) keepReply(p []byte) {
	b.session.heldBytes += len(p)
	b.reply = b.session.hub.buffers.Append(b.reply, p)
}

func (b *batch) dropReply() {
	if b.reply != nil {
		b.session.heldBytes -= len(b.reply)
		b.session.hub.buffers.Put(b.reply)
		b.reply = nil
	}
}

// begin opens a batch on link, which linkFor has given.
func (s *Session) begin(link *upstream.Link, to target) *batch {
	s.seal()
	b := s.enqueue(s.newBatch())
	b.link, b.to, b.db = link, to, s.db()
	b.Sink, b.Caller, b.Measured = b, s.id, true
	if s.replyMode.mutes() {
		b.fate = discard
	}
	if s.routes.Cluster {
		b.checking, b.OneByOne = true, true
	}
	s.busy[to.node] = link
	s.pending++
	s.open = b
	return b
}

// add puts a request in the open batch.
func (s *Session) add(r *request) {
	switch {
	case len(r.Raw) <= largeRequestBytes || s.open.count > 0:
		s.appendRequest(r.Raw, r.spec.Flags, false)
	case r.huge:
		s.open.huge = r
		s.appendRequest(r.Raw, r.spec.Flags, true)
	case s.maySummarise(r):
		s.sendSummarised(r, r.Raw)
	default:
		s.appendRequest(r.Raw, r.spec.Flags, false)
	}
	s.count(r)
	if r.is(command.Write) {
		s.noteWrite(r)
	}
}

// appendRequest copies raw to the open batch. If it is huge, the batch is empty and shares it.
func (s *Session) appendRequest(raw []byte, flags command.Flags, huge bool) {
	b := s.open
	if huge {
		b.requests = s.hub.buffers.Adopt(raw)
	} else {
		b.requests = s.hub.buffers.Append(b.requests, raw)
	}
	b.count++
	b.size += len(raw)
	b.flags |= flags
	s.inFlight++
	s.inFlightBytes += len(raw)
}

func (s *Session) count(r *request) {
	s.hub.counters.Commands[r.spec.ID]++
	s.hub.untilSample--
}

// noteWrite makes the guards forget what they knew of the keys that r changes.
func (s *Session) noteWrite(r *request) {
	h := s.hub
	if r.isCut() && !r.is(command.SingleKey) {
		h.judge.WroteAny(h.loop.Now())
	} else if r.is(command.Grows) || r.Size > h.policy.BigRequestBytes() {
		h.judge.Wrote(r.spec, r.Args, s.currentDB(), h.loop.Now())
	}
}

// seal sends the open batch, if there is one.
func (s *Session) seal() {
	switch b := s.open; {
	case b == nil:
	case b.count == 0: // it lay between two refusals in a transaction
		s.open = nil
		b.leaveLink()
		b.release()
	default:
		b.Replies = b.count
		s.send(b, b.requests)
	}
}

func (s *Session) send(b *batch, wire []byte) {
	b.sent, b.ReadIntegers = s.hub.loop.Now(), b.flags.Has(command.ReplyIsLength)
	s.hub.shardCommands[b.to.node] += uint64(b.Replies)
	if b.flags&command.Write != 0 {
		s.noteWriteOn(b.link)
	}
	if b.checking {
		s.noteOrder(b)
	}
	b.transmit(wire)
	s.open = nil
}

// transmit writes wire, which is the batch's requests or stands for them, to its link.
func (b *batch) transmit(wire []byte) {
	if len(wire) <= buffer.MaxReusedBytes || len(wire) != len(b.requests) {
		b.link.Send(&b.Call, wire)
		return
	}
	var shared buffer.Queue
	shared.Share(b.session.hub.buffers, b.requests)
	b.link.Send(&b.Call, nil)
	b.link.Conn().Transfer(&shared)
}

// reply gives the client the proxy's own reply, in its turn.
func (s *Session) reply(p []byte) {
	if !s.mayReply(len(p)) {
		return
	}
	if s.first == nil {
		s.conn.Write(p)
	} else {
		s.hold(s.ownReplies(), p)
	}
}

// replyFrom is reply for all that a queue holds, without copying it.
func (s *Session) replyFrom(q *buffer.Queue) {
	switch {
	case !s.mayReply(q.Len()):
		q.Reset(s.hub.buffers)
	case s.first == nil:
		s.conn.Transfer(q)
	default:
		s.heldBytes += q.Len()
		q.MoveTo(s.hub.buffers, &s.ownReplies().held)
	}
}

func (s *Session) mayReply(size int) bool {
	s.seal()
	if s.replyMode.mutes() || s.phase != serving {
		return false
	}
	s.hub.counters.ReplyBytes += uint64(size)
	return true
}

// ownReplies returns a batch at the end of the queue that can take the proxy's own replies.
func (s *Session) ownReplies() *batch {
	if s.last.waiting {
		s.enqueue(s.newBatch()).waiting = false
	}
	return s.last
}

// insertPush makes a place for a push, ahead of the replies still to come on its link.
func (s *Session) insertPush(link *upstream.Link) *batch {
	push := s.newBatch()
	for at := &s.first; *at != nil; at = &(*at).next {
		if (*at).link == link {
			push.next, *at = *at, push
			return push
		}
	}
	return s.enqueue(push)
}

// emit passes a batch's output to the client, or holds it until its turn.
func (s *Session) emit(b *batch, p []byte) {
	if s.first == b {
		s.conn.Write(p)
	} else if b.queued {
		s.hold(b, p)
	}
}

func (s *Session) hold(b *batch, p []byte) {
	b.held.Write(s.hub.buffers, p)
	s.heldBytes += len(p)
}

// OnReply implements upstream.Sink.
func (b *batch) OnReply(p []byte, ended int, scanner *resp.ReplyScanner) {
	s := b.session
	b.bytes += len(p)
	b.answered += ended
	s.noteReplyBytes(b, len(p), ended, scanner.Expected())
	if b.checking && b.check(p, ended) {
		return
	}
	b.take(p)
	if ended > 0 && scanner.Notable {
		b.inspect(scanner)
	}
	if b.Replies == 0 {
		b.complete(scanner)
	}
}

// Destination implements upstream.Relayer.
func (b *batch) Destination() transport.Conn {
	if s := b.session; s.first == b && b.fate == deliver && !b.checking && !b.echo {
		return s.conn
	}
	return nil
}

// OnRelayed implements upstream.Relayer.
func (b *batch) OnRelayed(n int) {
	b.bytes += n
	b.session.hub.counters.ReplyBytes += uint64(n)
}

func (b *batch) take(p []byte) {
	if b.fate == deliver && len(p) > 0 {
		b.session.hub.counters.ReplyBytes += uint64(len(p))
		b.session.emit(b, p)
	}
	if b.fate == joined {
		b.session.keepPiece(b, p)
	}
	if b.echo {
		b.keepReply(p)
	}
}

func (b *batch) complete(scanner *resp.ReplyScanner) {
	s := b.session
	if b.Kind != upstream.Blocking {
		s.hub.counters.Latency.Observe(b.latency(), b.count)
	}
	if s.hub.mirror != nil {
		b.mirrorRest()
	}
	if b.then != nil && s.phase != closed {
		b.then(b, scanner)
	}
	s.adaptWindow(b)
	b.leaveLink()
	b.release()
}

// OnLost implements upstream.Sink. No later reply may be shown, since the client would take it for this one.
func (b *batch) OnLost() {
	s, link := b.session, b.link
	if link == nil {
		return
	}
	b.leaveLink()
	if b.queued {
		s.abandonAfter(b)
		s.linkLost(link)
	}
	b.release()
}

func (b *batch) leaveLink() {
	s := b.session
	b.link = nil
	if s.pending--; s.pending == 0 {
		clear(s.busy)
		s.order = slotOrder{}
	}
	s.wake()
}

// release says that no more of the batch will come.
func (b *batch) release() {
	s := b.session
	b.waiting = false
	s.inFlight -= b.count
	s.inFlightBytes -= b.size
	if b.detour != nil {
		s.redirected--
	}
	if !b.queued {
		b.free()
		return
	}
	for s.first != nil && !s.first.waiting {
		done := s.first
		if s.first = done.next; s.first == nil {
			s.last = nil
		} else if held := &s.first.held; held.Len() > 0 {
			s.heldBytes -= held.Len()
			s.conn.Transfer(held)
		}
		s.advanced = s.hub.loop.Now()
		done.free()
	}
}

// abandonAfter drops the output of every batch after keep, or of all if that is nil.
func (s *Session) abandonAfter(keep *batch) {
	b := s.first
	if keep != nil {
		b, keep.next = keep.next, nil
	} else {
		s.first = nil
	}
	s.last = keep
	for b != nil {
		dropped := b
		b = b.next
		dropped.queued, dropped.next, dropped.fate = false, nil, discard
		dropped.dropOutput()
		switch {
		case dropped == s.open: // after a panic
			s.open = nil
			dropped.free()
		case !dropped.waiting || dropped.kind == joinedReply:
			dropped.free()
		case dropped.detour != nil && dropped.link == nil:
			dropped.release()
		}
	}
}
