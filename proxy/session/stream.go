package session

import (
	"cmp"

	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

const (
	// A request streams once this much of it has come, even if it has many arguments or several keys.
	maxGatheredBytes = 4 << 20
	// On a Cluster a request is kept whole up to this size, so that it can follow a redirect.
	maxRedirectableBytes = 16 << 20
)

// streamMode is what becomes of the pieces of a stream.
type streamMode uint8

const (
	// keeping gathers them, until the request is whole or another mode becomes possible.
	keeping streamMode = iota
	// passing writes them to a dedicated link.
	passing
	// dropping throws them away, since a guard or a throttle has refused the request.
	dropping
)

// stream is a long request that is taken from the input in pieces.
type stream struct {
	mode streamMode
	head *request.Request // its first arguments; nil if it has to be seen whole
	size int64            // so far

	kept    buffer.Queue
	link    *upstream.Link
	batch   *pipeline.Batch // nil once Redis has answered, and in a tunnel
	refusal *rules.Verdict
}

func (st *stream) pass(link *upstream.Link) {
	st.mode, st.link = passing, link
	link.Conn().Transfer(&st.kept)
}

func (st *stream) drop(pool *buffer.Pool, refusal *rules.Verdict) {
	st.mode, st.refusal = dropping, refusal
	st.kept.Reset(pool)
}

// take deals with n more bytes of the request. Those that are not in piece have been relayed already.
func (st *stream) take(pool *buffer.Pool, piece []byte, n int) {
	st.size += int64(n)
	switch st.mode {
	case keeping:
		st.kept.Write(pool, piece)
	case passing:
		st.link.Write(piece)
	}
}

// startStream deals with a request that has begun to arrive. It returns true if that
// is now a stream. Otherwise it stays in the input, and waits for the rest or for a link.
func (s *Session) startStream(p []byte) bool {
	s.pipeline.Flush()
	argc, declared := s.input.framer.Declared()
	missing, fitsInput := int(declared)-len(p), len(p) < buffer.MaxFrontBytes
	if fitsInput && missing < request.LargeBytes || s.login.BeforeLogin() {
		s.input.awaitBytes()
		return false
	}
	st := &stream{head: request.HeadOf(p, argc, s.Limits(), &s.hub.request)}
	if st.head != nil && !s.mayStream(st.head) {
		st.head = nil
	}
	if !s.chooseMode(st, missing) {
		return false
	}
	if st.mode == keeping && fitsInput {
		s.input.awaitBytes()
		return false
	}
	s.stream = st
	return true
}

// mayStream reports whether a command's first arguments are all that its handling depends on.
func (s *Session) mayStream(head *request.Request) bool {
	role := head.Spec.Role
	return (role == command.RolePlain || role == command.RoleUnknown) &&
		(!s.guard.Policy().Watches(head.Spec, head.Args) || s.guard.IsHarmlessScript(head))
}

// chooseMode stops keeping a request once what it has declared allows that. missing is
// how much of its present argument is to come. It returns false if it has to wait.
func (s *Session) chooseMode(st *stream, missing int) bool {
	if s.router.AwaitedLinkFailed() && s.router.Waiting() { // which may also show that the login is locked out
		return s.NoLink(nil)
	}
	head := st.head
	if head == nil {
		return true
	}
	_, declared := s.input.framer.Declared()
	refusal, mayRefuse := s.guard.CheckDeclaredSize(head, declared)
	oneLargeValue := missing >= request.LargeBytes && head.Is(command.SingleKey)
	// No byte may go out while the request could still be refused.
	if refusal == nil && (mayRefuse || s.mustKeep(head, declared) || declared < maxGatheredBytes && !oneLargeValue) {
		return true
	}
	s.beginRequest()
	s.profile.NoteCommand(head.Spec)
	if s.input.stage < throttleChecked && s.throttle.IsOn() {
		waits, throttled := s.throttle.CheckHead(head)
		if waits {
			return false
		}
		refusal = cmp.Or(throttled, refusal)
		s.input.reach(throttleChecked)
	}
	if refusal != nil {
		st.drop(s.hub.env.Buffers, refusal)
		return true
	}
	return s.passStream(st)
}

// mustKeep reports whether a request is needed whole: a Cluster may send it
// elsewhere, the mirror needs a copy, or it has to go on a shared link.
func (s *Session) mustKeep(head *request.Request, declared int64) bool {
	e := &s.hub.env
	if e.Links.Routes().Cluster {
		goesByItsKey := head.Is(command.SingleKey) && !s.transaction.IsOpen() && s.router.SubscribedLink() == nil
		if declared <= maxRedirectableBytes || !goesByItsKey {
			return true
		}
	}
	return e.Mirror != nil && declared <= mirror.MaxRequestBytes || s.router.LockedOut() && declared <= route.MaxSharedRequestBytes
}

// passStream returns false if it has to wait.
func (s *Session) passStream(st *stream) bool {
	if !s.pipeline.HasRoom() || !s.router.FollowMap() {
		return false
	}
	if s.router.OnCluster() && !s.pipeline.Empty() {
		return false // an earlier request may yet be redirected, and must run first
	}
	to := s.router.TargetOf(topology.Slot(st.head.Args[1]))
	link := s.router.LinkFor(st.head, to, route.PinBulk)
	if link == nil {
		return s.NoLink(nil)
	}
	s.hub.env.Count(st.head.Spec)
	if s.tunnel == nil {
		s.awaitStreamReply(st, link, to)
	}
	st.pass(link)
	return true
}

func (s *Session) awaitStreamReply(st *stream, link *upstream.Link, to route.Target) {
	how := pipeline.Options{Then: func(b *pipeline.Batch, reply *resp.ReplyScanner) {
		st.batch = nil
		if st.head.Spec.Role == command.RoleUnknown {
			s.pinUnlessUnknown(b, reply)
		}
	}}
	if s.transaction.IsOpen() {
		how.Content = pipeline.Part
		s.transaction.AddStreamed(st.head)
	}
	st.batch = s.pipeline.Begin(link, to)
	s.pipeline.Configure(how)
	s.pipeline.SendHead(st.head)
}

// continueStream takes what it can of p, and reports whether there may be more to do.
func (s *Session) continueStream(p []byte) (taken int, progress bool) {
	st, r, framer := s.stream, &s.hub.request, &s.input.framer
	if st.mode == keeping && !s.chooseMode(st, framer.Expected()) {
		return 0, false
	}
	if st.mode == passing && st.link.Buffered() > pipeline.HighWater {
		return 0, false
	}
	switch framer.Next(p, s.Limits(), &r.Request) {
	case resp.Whole:
		st.take(s.hub.env.Buffers, p[:r.Size], r.Size)
		taken = r.Size
		s.endStream()
		return taken, true
	case resp.Partial:
		taken = framer.Release(len(p))
		st.take(s.hub.env.Buffers, p[:taken], taken)
		s.input.awaitBytes()
	default:
		s.abandonStream()
		s.closeForProtocol(r.Problem)
	}
	return taken, false
}

// Relay implements transport.Handler.
func (s *Session) Relay() (to transport.Conn, n int) {
	if st := s.stream; st != nil && st.mode == passing && st.link.Ready() && s.input.len() == 0 && s.phase == serving && !s.input.ended {
		return st.link.Conn(), s.input.framer.Expected()
	}
	return nil, 0
}

// OnRelayed implements transport.Handler.
func (s *Session) OnRelayed(n int) {
	s.hub.env.Counters.RequestBytes += uint64(n)
	s.stream.take(s.hub.env.Buffers, nil, n)
	if whole := s.input.framer.Skip(n); whole {
		s.endStream()
	}
}

// endStream follows a stream's last byte.
func (s *Session) endStream() {
	st, head := s.stream, s.stream.head
	if st.mode == keeping {
		s.tasks.Start(nil, s.gather)
		return
	}
	s.stream = nil
	s.input.nextRequest(s.hub.draining)
	if st.mode == dropping {
		s.guard.Refuse(st.refusal, head)
		return
	}
	if st.batch != nil && head.Spec.Role == command.RolePlain {
		st.batch.EndStream()
	}
	head.Size = int(st.size)
	if head.Is(command.Write) {
		s.guard.NoteWrite(head)
	}
	s.guard.RecordSize(head, st.size)
}

// gather is the task.Job that makes a request of the kept pieces, to be dispatched like any other.
func (s *Session) gather(t *task.Task, _ *request.Request) {
	raw := t.Concat(&s.stream.kept, request.EditRoom)
	t.Hold(len(raw))
	var r *request.Request
	t.Compute(true, func() { r = request.Parse(raw) })
	s.stream = nil
	s.input.setGathered(r)
}

// abandonStream gives up a request that will never be whole. Redis drops its beginning when the link closes.
func (s *Session) abandonStream() {
	if b := s.stream.batch; b != nil {
		s.pipeline.AbandonFrom(b)
	}
	s.dropStream()
}

func (s *Session) dropStream() {
	if s.stream != nil {
		s.stream.kept.Reset(s.hub.env.Buffers)
		s.stream = nil
	}
}
