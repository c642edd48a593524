package session

import (
	"slices"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

const (
	// largeRequestBytes is the size from which a request is not copied if that can be helped.
	largeRequestBytes = 32 << 10
	// maxSharedRequestBytes is below the lowest limit that Redis can be given.
	maxSharedRequestBytes = 512 << 10
	// A request streams once this much of it has come: it has many arguments, or names several keys.
	maxGatheredBytes = 4 << 20
	// On a Cluster a request is kept whole up to this size, so that it can follow a redirect.
	maxRedirectableBytes = 16 << 20
	// headBytes is how much of a request is read for its name and key.
	headBytes = 8 << 10
)

// stream is a request that is taken from the input in pieces. They pass through
// on the client's own link, are dropped for a refusal, or else are kept.
type stream struct {
	head    *request       // its first arguments; nil if it has to be seen whole
	size    int64          // so far
	link    *upstream.Link // set if it passes through
	batch   *batch         // nil once Redis has answered, and in a tunnel
	refusal *rules.Verdict
	kept    buffer.Queue
}

func (st *stream) keeps() bool { return st.link == nil && st.refusal == nil }

// summary is the first arguments of a request, as a request of their own.
func summary(args [][]byte) *request {
	size, count := 0, 0
	for _, arg := range args[:min(len(args), 16)] {
		if size += len(arg); size > headBytes && count > 0 {
			break
		}
		count++
	}
	return newRequest(resp.AppendCommand(nil, args[:count]...))
}

// maySummarise reports whether r's summary is all that will be needed of it once it is sent.
func (s *Session) maySummarise(r *request) bool {
	return r.is(command.SingleKey) && r.is(command.Write) && !s.routes.Cluster && s.hub.mirror == nil
}

// sendSummarised sends the open batch, which is empty, with one request that starts with wire.
func (s *Session) sendSummarised(r *request, wire []byte) {
	b := s.open
	b.requests = s.hub.buffers.Append(nil, summary(r.Args).Raw)
	b.summarised, b.flags = true, r.spec.Flags
	b.count, b.Replies, b.size = 1, 1, len(wire)
	s.inFlight++
	s.inFlightBytes += len(wire)
	s.send(b, wire)
}

// startStream deals with a request that has begun to arrive. It returns true
// if that now streams; otherwise it waits, for the rest of it or for a link.
func (s *Session) startStream(input []byte) bool {
	s.seal()
	_, declared := s.framer.Declared()
	missing, fits := int(declared)-len(input), len(input) < buffer.MaxFrontBytes
	if fits && missing < largeRequestBytes || s.limits().BeforeLogin {
		s.starved = true
		return false
	}
	st := &stream{head: s.streamableHead(input)}
	if !s.planStream(st, missing) {
		return false
	}
	if st.keeps() && fits {
		s.starved = true
		return false
	}
	s.stream = st
	return true
}

// planStream stops keeping a request once what it has declared allows that. missing
// is how much of its present argument is to come. It returns false if it has to wait for a link.
func (s *Session) planStream(st *stream, missing int) bool {
	if s.awaited != nil && s.awaited.Err() != nil && !s.awaitOver() {
		s.cannotServe(s.takeLinkError())
		return false
	}
	head := st.head
	if head == nil {
		return true
	}
	_, declared := s.framer.Declared()
	judge, now := s.hub.judge, s.hub.loop.Now()
	limit, blocks := judge.ValueLimit(head.spec, head.Args, s.rulesClient(), now)
	switch {
	case blocks: // no byte may go out while it could still be refused
		verdict := judge.InspectRequest(head.spec, head.Args, declared, int64(head.Argc), s.rulesClient(), now)
		if declared <= limit || verdict.Action != rules.Refuse {
			return true
		}
		s.beginRequest()
		st.refusal = cloneVerdict(verdict)
		st.kept.Reset(s.hub.buffers)
	case s.mustKeep(head, declared), declared < maxGatheredBytes && (missing < largeRequestBytes || !head.is(command.SingleKey)):
		return true
	default:
		s.beginRequest()
		if !s.openStream(st) {
			return false
		}
		st.link.Conn().Transfer(&st.kept)
	}
	s.lastCommand = head.spec.ID
	return true
}

// streamableHead returns the first arguments of a request, unless its way depends on the rest.
func (s *Session) streamableHead(input []byte) *request {
	var framer resp.RequestFramer
	ahead := &s.hub.ahead
	framer.Next(input[:min(len(input), headBytes)], s.limits(), &ahead.Request)
	if len(ahead.Args) < 2 {
		return nil
	}
	head := summary(ahead.Args)
	head.Argc, _ = s.framer.Declared()
	if role := head.spec.Role; role != command.RolePlain && role != command.RoleUnknown || s.policy().Watches(head.spec) {
		return nil
	}
	return head
}

// mustKeep reports whether a request is needed whole: a Cluster may send it
// elsewhere, the mirror needs a copy, or it has to go on a shared link.
func (s *Session) mustKeep(head *request, declared int64) bool {
	if s.hub.links.Routes().Cluster && (declared <= maxRedirectableBytes || !head.is(command.SingleKey) || s.txn != nil || s.subscribedLink() != nil) {
		return true
	}
	return s.hub.mirror != nil && declared <= mirror.MaxRequestBytes || s.frugal && declared <= maxSharedRequestBytes
}

func (s *Session) openStream(st *stream) bool {
	if !s.hasRoom() || !s.followRoutes() {
		return false
	}
	var to target
	if s.routes.Cluster {
		// An earlier request may yet be redirected, and must run first.
		if s.first != nil {
			return false
		}
		to = s.targetOf(topology.Slot(st.head.Args[1]))
	}
	if st.link = s.linkFor(st.head, to, needBulk); st.link == nil {
		if err := s.takeLinkError(); err != nil {
			s.cannotServe(err)
		}
		return false
	}
	s.count(st.head)
	if s.needs&needTunnel != 0 {
		return true
	}
	st.batch = s.begin(st.link, to)
	st.batch.Kind, st.batch.NoteAll = upstream.Slow, true // the client sets the pace
	st.batch.then = func(b *batch, reply *resp.ReplyScanner) {
		st.batch = nil
		if st.head.spec.Role == command.RoleUnknown {
			keepUnlessUnknown(b, reply)
		}
	}
	if s.txn != nil {
		st.batch.kind, s.txn.summarised = unmirrored, true
		s.txn.queue(s.hub.buffers, st.head)
	}
	s.sendSummarised(st.head, nil)
	return true
}

// streamOn passes on what it can of input, and reports whether there may be more to do.
func (s *Session) streamOn(input []byte) (taken int, progress bool) {
	st, r := s.stream, &s.hub.request
	if st.keeps() && !s.planStream(st, s.framer.Expected()) || st.link != nil && st.link.Buffered() > highWater {
		return 0, false
	}
	status := s.framer.Next(input, s.limits(), &r.Request)
	switch status {
	case resp.Whole:
		taken = r.Size
	case resp.Partial:
		taken, s.starved = s.framer.Release(len(input)), true
	default:
		s.abandonStream()
		s.closeForProtocol(r.Problem)
		return 0, false
	}
	s.streamed(input[:taken], taken, status == resp.Whole)
	return taken, status == resp.Whole
}

// Relay implements transport.Handler.
func (s *Session) Relay() (to transport.Conn, n int) {
	if st := s.stream; st != nil && st.link != nil && st.link.Ready() && s.input.Len() == 0 && s.phase == serving && !s.ended {
		return st.link.Conn(), s.framer.Expected()
	}
	return nil, 0
}

// OnRelayed implements transport.Handler.
func (s *Session) OnRelayed(n int) {
	s.hub.counters.RequestBytes += uint64(n)
	s.streamed(nil, n, s.framer.Skip(n))
}

// streamed counts n more bytes of the request, and sends those that have not been relayed.
func (s *Session) streamed(unsent []byte, n int, whole bool) {
	st := s.stream
	st.size += int64(n)
	if whole && st.batch != nil && st.head.spec.Role == command.RolePlain {
		st.batch.Kind = upstream.Prompt
	}
	if st.link != nil {
		st.link.Write(unsent)
	} else if st.keeps() {
		st.kept.Write(s.hub.buffers, unsent)
	}
	if whole && st.keeps() {
		s.startErrand(nil, (*errand).gather)
	} else if whole {
		s.endStream()
	}
}

// gather makes a request of the pieces that have been kept, to be dispatched like any other.
func (e *errand) gather(*request) {
	raw := e.concat(&e.stream.kept, editRoom)
	e.errandBytes = len(raw)
	var r *request
	e.offLoop(func() { r = newRequest(raw) }, nil)
	e.stream, e.gathered, e.starved = nil, r, false
}

func (s *Session) endStream() {
	st, head := s.stream, s.stream.head
	s.stream, s.stage, s.cutOff = nil, unseen, s.hub.draining
	if st.refusal != nil {
		// Redis is asked about the same command with empty values.
		args := slices.Clone(head.Args)
		for !head.spec.Accepts(len(args)) && len(args) < head.Argc {
			args = append(args, nil)
		}
		s.startErrand(newRequest(resp.AppendCommand(nil, args...)), func(e *errand, r *request) { e.enforce(st.refusal, nil, r) })
		return
	}
	if head.Size = int(st.size); head.is(command.Write) {
		s.noteWrite(head)
	}
	verdict := s.hub.judge.InspectRequest(head.spec, head.Args, st.size, int64(head.Argc), s.rulesClient(), s.hub.loop.Now())
	if verdict.Action == rules.Refuse {
		s.record(hits.WouldBlock, head.spec, verdict)
	} else {
		s.recordAll(hits.Observed, head.spec, verdict.Findings)
	}
}

// abandonStream gives up a request that will never be whole. Redis drops its
// beginning when the link closes.
func (s *Session) abandonStream() {
	st := s.stream
	s.dropStream()
	if st.batch == nil || !st.batch.queued {
		return
	}
	var before *batch
	for b := s.first; b != st.batch; b = b.next {
		before = b
	}
	s.abandonAfter(before)
}

func (s *Session) dropStream() {
	if s.stream != nil {
		s.stream.kept.Reset(s.hub.buffers)
		s.stream = nil
	}
}
