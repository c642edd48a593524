package session

import (
	"bytes"
	"errors"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// stage is how far the request at the front of the input has come. One that has
// to wait stays there and is dispatched again, so no step may happen twice.
type stage uint8

const (
	unseen stage = iota
	begun
	judged
	cleared
	// vouched has been checked by an errand, which submit must not start again.
	vouched
	// reviewedAlone is a MULTI whose transaction cannot be judged together with the rest of its pipeline.
	reviewedAlone
	// piecemeal is a MULTI whose transaction cannot be sent whole.
	piecemeal
)

func (s *Session) limits() resp.Limits {
	return resp.Limits{MaxBulkBytes: int64(s.hub.config.Limits.MaxBulkBytes), BeforeLogin: s.admission != admitted || s.loggedOut()}
}

// process dispatches requests from input until one has to wait, and returns how many bytes it took.
func (s *Session) process(input []byte) (taken int) {
	if s.gathered != nil && !s.dispatchGathered() {
		return 0
	}
	r, limits := &s.hub.request, s.limits()
	for progress := true; progress && taken < len(input) && (s.open != nil || s.mayProceed()); {
		rest := input[taken:]
		if s.stream != nil {
			var n int
			n, progress = s.streamOn(rest)
			taken += n
			continue
		}
		switch s.framer.Next(rest, limits, &r.Request) {
		case resp.Whole:
			r.spec = command.Lookup(r.Args)
			if s.open != nil && s.mayJoinOpenBatch(r) {
				s.add(r)
			} else if r.following = rest[r.Size:]; s.dispatch(r) {
				s.stage, s.cutOff, limits = unseen, s.hub.draining, s.limits()
			} else {
				progress, r.Size = false, 0
			}
			taken += r.Size
		case resp.Empty:
			s.seal()
			s.beginRequest()
			s.stage = unseen
			taken += r.Size
		case resp.Partial:
			progress = s.startStream(rest)
		case resp.Malformed:
			progress = false
			s.rejectMalformed(&r.Request)
		}
	}
	s.seal()
	s.starved = s.starved || taken == len(input)
	return taken
}

func (s *Session) dispatchGathered() bool {
	defer s.seal()
	if !s.mayProceed() || !s.dispatch(s.gathered) {
		return false
	}
	s.gathered, s.stage, s.cutOff = nil, unseen, s.hub.draining
	return true
}

func (s *Session) mayProceed() bool {
	s.holding = s.holding && s.first != nil
	return s.phase == serving && s.errand == nil && !s.holding && s.redirected == 0 && !s.congested
}

// mayJoinOpenBatch is the fast path: r goes the way of the request before it, and nothing needs to look at it.
func (s *Session) mayJoinOpenBatch(r *request) bool {
	policy := s.policy()
	return r.spec.Role == command.RolePlain && !r.is(command.Script) && !policy.Watches(r.spec) &&
		len(r.Raw) <= min(policy.BigRequestBytes(), largeRequestBytes) && !r.Sloppy && s.hub.untilSample > 0 && s.hasRoom()
}

func (s *Session) beginRequest() {
	if s.stage == unseen {
		s.stage = begun
		s.replyMode = s.replyMode.next()
	}
}

// dispatch takes one request through login, guards and routing. It returns false if it has to wait.
func (s *Session) dispatch(r *request) bool {
	if !s.hasRoom() {
		s.noteFullWindow(len(r.following))
		return false
	}
	if s.waitsForBlockedCall(r) {
		return false
	}
	r.listArgsIfNeeded()
	s.beginRequest()
	s.lastCommand = r.spec.ID
	switch {
	case r.spec.Role == command.RoleHTTP, r.Line != nil && isHTTPRequestLine(r.Args):
		// What follows is a request body, which a web page may have chosen.
		s.logClosed(causeHTTP)
		s.seal()
		s.close()
		return true
	case r.spec.Role == command.RoleNulName:
		// Redis may or may not match the name up to the NUL. This one it cannot.
		r = withoutNul(r)
	case r.spec.Role == command.RoleMaintNotifications:
		r = withoutArguments(r)
	case r.spec.Role == command.RoleCapabilities:
		r = withoutRedirect(r)
	}
	if s.admission != admitted {
		if proceed, taken := s.checkAdmission(r); !proceed {
			return taken
		}
	}
	if s.stage == begun && s.policy().Watches(r.spec) {
		verdict, decided := s.verdictOn(r)
		if !decided {
			return false
		}
		if s.stage = judged; s.act(verdict, r) {
			return true
		}
	}
	if s.stage < cleared {
		if s.stage = cleared; len(r.Raw) > s.policy().BigRequestBytes() && s.act(s.inspectRequest(r), r) {
			return true
		}
	}
	return s.submit(r)
}

func (s *Session) inspectRequest(r *request) *rules.Verdict {
	return s.hub.judge.InspectRequest(r.spec, r.Args, int64(len(r.Raw)), int64(r.Argc), s.rulesClient(), s.hub.loop.Now())
}

// submit sends a request that the guards have let through. It returns false if it has to wait.
func (s *Session) submit(r *request) bool {
	if !s.followRoutes() {
		return false
	}
	switch {
	case r.spec.Role != command.RolePlain && s.guardLocalOnly(r):
		return true
	case s.needs&needTunnel != 0:
		return s.sendInTunnel(r)
	case r.spec.Role == command.RoleQuit:
		return s.quit(r)
	case s.txn != nil && r.spec.Role != command.RoleReset:
		return s.submitInTransaction(r)
	case s.loggedOut() && r.spec.Role != command.RoleAuth && r.spec.Role != command.RoleHello && r.spec.Role != command.RoleReset:
		return s.submitLoggedOut(r)
	case s.routes.Cluster:
		return s.submitToCluster(r)
	case r.spec.Role == command.RolePlain:
		return s.sendPlain(r, target{})
	}
	return s.submitByRole(r, target{})
}

// sendPlain sends a command that has one reply and touches no connection state.
func (s *Session) sendPlain(r *request, to target) bool {
	link := s.linkFor(r, to, 0)
	if link == nil {
		return s.unserved(r)
	}
	h := s.hub
	sampled := h.untilSample <= 0
	alone := sampled || s.routes.Cluster || s.replyMode == replySkipping || len(r.Raw) > largeRequestBytes
	if alone || s.open == nil || s.open.link != link {
		s.begin(link, to)
	}
	if sampled {
		s.open.sampled, s.open.NoteAll = true, true
		h.drawSample()
	}
	s.add(r)
	if alone {
		s.seal()
	}
	return true
}

// sending says how a request that cannot share a batch is sent.
type sending struct {
	// own, if set, is why it needs the client's own link. keeps says that the need outlasts the reply.
	own      need
	keeps    bool
	patience upstream.CallKind
	confirm  upstream.Confirmation
	// then, if set, learns of the reply. State follows replies, never requests.
	then func(b *batch, reply *resp.ReplyScanner)
	// hold makes the next request wait for the reply.
	hold bool
	// unmirrored: it does not run by itself.
	unmirrored bool
}

func (s *Session) sendAlone(r *request, to target, how sending) bool {
	link := s.linkFor(r, to, how.own)
	if link == nil {
		return s.unserved(r)
	}
	b := s.begin(link, to)
	b.Kind, b.Confirm, b.then, b.NoteAll = how.patience, how.confirm, how.then, how.then != nil
	b.echo = s.hub.mirror != nil && r.spec.Role == command.RoleBlocking && r.is(command.Write) && s.txn == nil && r.spec.Blocks(r.Args)
	if how.unmirrored {
		b.kind = unmirrored
	}
	s.add(r)
	s.seal()
	if how.keeps {
		s.needs |= how.own
	}
	s.holding = how.hold || b.echo // see mirror.Tap.CopyPop
	return true
}

// unserved follows a request that got no link. It reports whether the request has been dealt with.
func (s *Session) unserved(r *request) bool {
	err := s.takeLinkError()
	if err == nil {
		return false
	}
	var rejected *upstream.RejectedError
	if errors.As(err, &rejected) && rejected.Reply.HasCode("BUSY") && r.spec.Role != command.RoleMulti {
		s.answerBusy(r, rejected)
		return true
	}
	s.cannotServe(err)
	return false
}

// cannotServe closes a client for want of a link. It passes on only what Redis
// would have told it before closing, since an invented error kills some workers.
func (s *Session) cannotServe(err error) {
	var rejected *upstream.RejectedError
	var problem topologyError
	cause := causeOfNoLink(err)
	switch {
	case errors.As(err, &problem), certs.IsNameMismatch(err):
		s.replyError("ERR " + err.Error())
	case !errors.As(err, &rejected):
	case rejected.Reply.HasCode("DENIED"), rejected.Reply.HasCode("ERR max number of clients"):
		s.reply(rejected.Reply.Raw)
	default:
		cause = causeRejected
	}
	s.giveUp(cause, err)
}

func causeOfNoLink(err error) string {
	if upstream.IsOutOfDescriptors(err) {
		return causeDescriptors
	}
	return causeUnreachable
}

func (s *Session) rejectMalformed(r *resp.Request) {
	s.seal()
	s.framer = resp.RequestFramer{}
	switch {
	case s.first != nil:
		s.holding = true
	case r.NeedsLogin && s.recheckLogin():
	default:
		s.beginRequest()
		s.closeForProtocol(r.Problem)
	}
}

func (s *Session) closeForProtocol(problem string) {
	s.replyError("ERR Protocol error: " + problem)
	s.logClosed(causeProtocol, zap.String("problem", printable(problem)))
	s.finish()
}

func isHTTPRequestLine(words [][]byte) bool {
	return len(words) == 3 && bytes.HasPrefix(words[2], []byte("HTTP/")) && bytes.ContainsAny(words[1], "/*")
}

func (s *Session) quit(r *request) bool {
	if s.seal(); s.first != nil {
		return false
	}
	s.count(r)
	s.reply(okReply)
	s.finish()
	return true
}

var okReply = []byte("+OK\r\n")

func (s *Session) replyError(text string) { s.reply(redcon.AppendError(nil, text)) }

// withoutNul replaces each NUL in a command's name and subcommand with a space.
func withoutNul(r *request) *request {
	clean := r.clone()
	for _, word := range clean.Args[:min(2, len(clean.Args))] {
		for i, c := range word {
			if c == 0 {
				word[i] = ' '
			}
		}
		if clean.spec = command.Lookup(clean.Args); clean.spec.Role != command.RoleNulName {
			break
		}
	}
	return clean
}
