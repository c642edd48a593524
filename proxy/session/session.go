package session

import (
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// newcomerGrace is how long a new client is still served during a shutdown, so
// that a connection made just before it does not close unanswered.
const newcomerGrace = time.Second

type phase uint8

const (
	serving phase = iota
	// finishing takes no more requests, and closes once the replies owed are out.
	finishing
	closed
)

// Why the proxy closes a client. They label a metric.
const (
	causeLinkLost     = "link_lost"
	causeUnreachable  = "upstream_unreachable"
	causeDescriptors  = "out_of_descriptors"
	causeRejected     = "login_rejected"
	causeRevoked      = "login_revoked"
	causeProtocol     = "protocol_error"
	causeHTTP         = "http_request"
	causeProtected    = "protected_mode"
	causeClientBuffer = "client_buffer"
	causeTotalBuffer  = "total_buffer"
	causePanic        = "panic"
)

// Session is one client. Each embedded part has a file of its own.
type Session struct {
	hub   *Hub
	conn  transport.Conn
	id    uint64
	phase phase
	woken bool

	intake
	login
	label
	routing
	replyQueue
	flow

	// Each of these is nil but while the client is in the middle of one.
	errand *errand
	stream *stream
	txn    *transaction
	review review
	// reviewSize is how many requests the next review may take.
	reviewSize int
	looks      rules.Pipeline
	watch      watch
	// watches changes with each WATCH, so that the reply to an earlier EXEC does not end a later one.
	watches int
	tunnel  tunnel

	selects selects

	opened, active time.Time
	peerText       string
}

// intake is the client's input on its way to being dispatched.
type intake struct {
	input buffer.Input // what could not be dispatched when it arrived
	// gathered is a request that was too long for the input to hold, and comes before it.
	gathered *request
	framer   resp.RequestFramer
	stage    stage
	// starved: the input holds no whole request.
	starved bool
	// holding: the next request waits for all earlier replies.
	holding bool
	// ended: no more input will be taken.
	ended bool
	// alarmSet: a timer will wake the session.
	alarmSet bool
	// yielding: it has more to do once the loop's other sockets have had a turn.
	yielding bool
	// cutOff: a request has been dispatched since the shutdown began.
	cutOff      bool
	lastCommand int
}

// Open starts a session on a new client's socket.
func (h *Hub) Open(conn transport.Conn) *Session {
	now := h.loop.Now()
	s := &Session{hub: h, conn: conn, id: h.process.lastID.Add(1), opened: now, active: now}
	s.starved, s.window, s.lastCommand, s.reviewSize = true, firstWindow, -1, maxReviewed
	if !h.config.Sharing {
		s.needs = needNoSharing
	}
	h.sessions[s.id] = s
	h.counters.Accepted++
	s.logOut()
	return s
}

// OnData implements transport.Handler.
func (s *Session) OnData(p []byte) {
	if s.phase != serving || s.ended {
		return
	}
	s.hub.counters.RequestBytes += uint64(len(p))
	s.active, s.starved = s.hub.loop.Now(), false
	s.group.NoteActivity(s.active)
	if s.input.Len() == 0 && !s.yielding {
		p = p[s.process(p):] // the usual case, with no copy
	}
	if len(p) > 0 && s.phase == serving {
		s.input.Write(s.hub.buffers, p)
	}
	if len(p) > 0 || s.pending == 0 || s.errand != nil || s.restrained() || s.hub.draining {
		s.wake()
	}
}

// OnEnd implements transport.Handler. The requests that arrived whole still run.
func (s *Session) OnEnd(error) {
	s.ended = true
	s.wake()
}

// OnDrained implements transport.Handler.
func (s *Session) OnDrained() {
	if s.congested || s.phase == finishing || s.joinIsNext() {
		s.wake()
	}
}

// OnPanic implements transport.Handler. The links that it was sending on are in doubt too.
func (s *Session) OnPanic() {
	s.hub.CountClosed(causePanic)
	if b := s.open; b != nil {
		b.link.Close()
	}
	for _, own := range s.own {
		own.link.Spend()
	}
	s.close()
}

func (s *Session) wake() {
	if !s.woken && s.phase != closed {
		s.woken = true
		s.hub.woken = append(s.hub.woken, s)
	}
}

// wakeAfter sets a short timer, unless one is running.
func (s *Session) wakeAfter(delay time.Duration) {
	if s.alarmSet {
		return
	}
	s.alarmSet = true
	s.hub.loop.After(delay, func() {
		s.alarmSet = false
		s.wake()
	})
}

// yieldTurn lets the loop serve others before this session goes on with a long job.
func (s *Session) yieldTurn() {
	if s.yielding {
		return
	}
	s.yielding = true
	s.hub.loop.After(0, func() {
		s.yielding = false
		s.wake()
	})
}

func (s *Session) runSafely() {
	defer func() {
		if cause := recover(); cause != nil {
			s.hub.logPanic(cause)
			s.OnPanic()
		}
	}()
	s.run()
}

// run does whatever has become possible. Any wake may be needless.
func (s *Session) run() {
	if s.phase == closed {
		return
	}
	s.writeJoined()
	s.regulate()
	for s.phase != closed {
		if s.redirected > 0 {
			s.followRedirect()
			break
		}
		if s.errand != nil && !s.stepErrand() || s.phase != serving || s.starved || s.yielding {
			break
		}
		taken := s.process(s.input.Front())
		if s.input.Discard(s.hub.buffers, min(taken, s.input.Len())) { // closing empties it
			s.starved = false
			s.yieldTurn()
		}
		if s.errand == nil {
			break
		}
	}
	if s.phase != closed {
		s.settle()
	}
}

// atRest reports whether the session has nothing to do until its client sends more.
func (s *Session) atRest() bool {
	return s.starved && s.first == nil && s.errand == nil && s.stream == nil
}

func (s *Session) settle() {
	if s.hub.draining && !s.ended && s.mayCutOff() {
		s.ended = true
	}
	if s.ended {
		s.windDown()
	}
	if s.atRest() {
		s.selects.switches = 0
	}
	if s.atRest() && len(s.own) > 0 {
		s.returnUnneededLinks()
	}
	if s.phase == finishing && s.first == nil {
		if s.cancelErrand(); s.conn.Buffered() == 0 {
			s.close()
			return
		}
		s.returnLinks()
	}
	s.regulate()
}

// mayCutOff reports whether a shutdown can end the input here. A transaction,
// and a request that was half in when the shutdown began, may finish.
func (s *Session) mayCutOff() bool {
	midRequest := s.stream != nil || s.starved && s.input.Len() > 0 && !s.cutOff
	opensTransaction := s.holding && s.needs&needTransaction != 0
	return s.txn == nil && !opensTransaction && !midRequest && s.hub.loop.Now().Sub(s.opened) >= newcomerGrace
}

// windDown follows the end of the input.
func (s *Session) windDown() {
	s.cancelBlockedCall()
	if s.phase != serving || !s.starved || s.errand != nil {
		return
	}
	switch {
	case s.stream != nil:
		s.abandonStream()
		s.finish()
	case s.needs&needTunnel != 0 && !s.hub.draining && len(s.own) > 0:
		s.own[0].link.CloseWrite() // Redis closes its side when it has answered
	case s.first == nil:
		s.finish()
	}
}

// finish takes no more requests.
func (s *Session) finish() {
	if s.phase == serving {
		s.phase = finishing
		s.wake()
	}
}

// giveUp closes a client that cannot be served truthfully, after the replies that it is owed.
func (s *Session) giveUp(cause string, err error) {
	if s.phase == serving {
		s.logClosed(cause, zap.Error(err))
		s.finish()
	}
}

func (s *Session) logClosed(cause string, fields ...zap.Field) {
	s.hub.CountClosed(cause)
	fields = append(fields, zap.String("client", s.peer()), zap.String("user", printable(s.group.User)))
	if s.name != "" {
		fields = append(fields, zap.String("client_name", printable(s.shortName())))
	}
	s.hub.warn("client closed", cause, fields...)
}

// close ends the session at once, and gives back everything that it holds.
func (s *Session) close() {
	if s.phase == closed {
		return
	}
	h := s.hub
	s.phase = closed
	s.conn.Close()
	delete(h.sessions, s.id)
	s.cancelErrand()
	s.dropReview()
	s.endTransaction()
	s.input.Reset(h.buffers)
	s.dropStream()
	s.gathered = nil
	s.charge(0)
	s.abandonAfter(nil)
	s.resumeLinks()
	s.returnLinks()
	s.forgetWrites()
	s.group.Leave()
	h.memory.touched = true
}

// peer is the client's address as logs and CLIENT LIST show it.
func (s *Session) peer() string {
	if s.peerText == "" {
		if peer := s.conn.Peer(); peer.IsValid() {
			s.peerText = peer.String()
		} else {
			s.peerText = s.conn.Local() + ":0"
		}
	}
	return s.peerText
}

func (s *Session) proxyID() string { return strconv.FormatUint(s.id, 10) }

func (s *Session) loggedOut() bool { return s.group.Kind == upstream.LoggedOut }
