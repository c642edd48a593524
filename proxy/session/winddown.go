package session

import (
	"time"
)

// newcomerGrace is how long a new client is still served during a shutdown, so
// that a connection made just before it does not close unanswered.
const newcomerGrace = time.Second

// A half-close cuts off what follows a call, which must still run if the call does not
// block. So the call must first have gone unanswered for a while: for longer if
// the link holds state, since the rest could not go on on another, and for longer
// still if it is an unknown command, since those seldom block.
const (
	blockedCallGrace          = 25 * time.Millisecond
	blockedCallGraceWithState = 250 * time.Millisecond
	unknownCallGrace          = 10 * time.Second
)

// windDown follows each run. It gives back what the client no longer needs, and closes one that is done.
func (s *Session) windDown() {
	if s.hub.draining && !s.input.ended && s.mayEndInput() {
		s.input.end()
	}
	if s.input.ended {
		s.cancelBlockedCall()
		s.finishAfterInput()
	}
	if s.isIdle() {
		s.login.PipelineEnded()
		s.router.ReleaseUnneededLinks()
	} else if s.throttle.Waiting() && s.pipeline.Empty() {
		s.router.ReleaseUnneededLinks()
	}
	if s.throttle.IsOn() && s.input.stage == unseen && !s.tasks.Busy() && !s.pipeline.AtBarrier() {
		s.throttle.Dispatched()
	}
	if s.phase != finishing || !s.pipeline.Empty() {
		return
	}
	s.tasks.Cancel()
	if s.conn.Buffered() == 0 {
		s.Close()
	} else {
		s.router.ReleaseLinks()
	}
}

// mayEndInput reports whether a shutdown can stop reading here. A transaction,
// and a request that was half in when the shutdown began, may finish.
func (s *Session) mayEndInput() bool {
	halfIn := s.stream != nil || s.input.needsBytes() && s.input.len() > 0 && !s.input.ranRequestDuringShutdown
	inTransaction := s.transaction.IsOpen() || s.transaction.IsOpening()
	return !halfIn && !inTransaction && s.hub.env.Now().Sub(s.profile.Opened()) >= newcomerGrace
}

// finishAfterInput finishes a session whose input has ended, once its last whole request is answered.
func (s *Session) finishAfterInput() {
	switch {
	case s.phase != serving || !s.input.needsBytes() || s.tasks.Busy():
	case s.stream != nil:
		s.abandonStream()
		s.Finish()
	case s.tunnel != nil && !s.hub.draining && s.router.HasDedicated():
		s.router.FirstDedicated().CloseWrite() // Redis closes its side when it has answered
	case s.pipeline.Empty():
		s.Finish()
	}
}

// cancelBlockedCall passes the end of the client's input on to a blocked call.
// Redis then either has answered it, or drops it without popping anything.
func (s *Session) cancelBlockedCall() {
	b := s.pipeline.First()
	if b == nil || !b.MayBeBlocked() || s.backpressure.state == repliesBackedUp {
		return
	}
	allSent, unknown := s.input.needsBytes() && !s.tasks.Busy(), b.IsUnknownCommand()
	grace := blockedCallGrace
	switch {
	case unknown && !allSent:
		grace = unknownCallGrace
	case unknown || s.router.Pins.Any():
		grace = blockedCallGraceWithState
	case allSent && b.Next() == nil:
		grace = 0 // nothing follows it
	}
	if left := grace - s.hub.env.Now().Sub(s.pipeline.FirstSince()); left > 0 {
		s.blockedCallTimer.Start(&s.hub.env, min(left, blockedCallGrace), s)
		return
	}
	s.pipeline.SetBarrier()
	b.Link().CloseWrite()
}
