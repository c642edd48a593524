package session

import (
	"slices"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// inputHighWater is the undispatched input at which a client is no longer read.
	inputHighWater = 256 << 10
	// blockedInputHighWater is higher, since a blocked client's leaving goes unnoticed while it is not read.
	blockedInputHighWater = 3 << 20
	// maxBufferedBeforeLogin is above what pausing lets a well-behaved client reach.
	maxBufferedBeforeLogin = 4 << 20
)

// flowState says which side of a client is ahead, if any.
type flowState uint8

const (
	flowing flowState = iota
	// repliesBackedUp has a client that is behind with reading. Its requests wait, and its links are paused.
	repliesBackedUp
	// requestsBackedUp has a Redis that is behind. The client is not read.
	requestsBackedUp
)

// backpressure keeps one client's share of the proxy's memory bounded.
type backpressure struct {
	state       flowState
	pausedLinks []*upstream.Link
	// charged is the client's memory that the pool counts, though it is in none of its buffers.
	charged int
}

// enter makes every change of state.
func (b *backpressure) enter(next flowState, conn transport.Conn, session env.Waker) {
	previous := b.state
	if next == previous {
		return
	}
	b.state = next
	if previous == requestsBackedUp || next == requestsBackedUp {
		conn.SetPaused(next == requestsBackedUp)
	}
	if previous == repliesBackedUp {
		session.Wake()
	}
}

func (b *backpressure) pause(link *upstream.Link, clientID uint64) {
	if link.Pause(clientID) {
		b.pausedLinks = append(b.pausedLinks, link)
	}
}

func (b *backpressure) resumeLinks() {
	for _, link := range b.pausedLinks {
		link.Resume()
	}
	b.pausedLinks = slices.Delete(b.pausedLinks, 0, len(b.pausedLinks))
}

func (b *backpressure) charge(pool *buffer.Pool, bytes int) {
	pool.Charge(bytes - b.charged)
	b.charged = bytes
}

func (b *backpressure) release(pool *buffer.Pool) {
	b.resumeLinks()
	b.charge(pool, 0)
}

// memory returns what the proxy holds for the client beside its input, its
// replies and its requests in flight: in the pool's buffers, and otherwise.
func (s *Session) memory() (pooled, other int) {
	pooled, other = s.transaction.Bytes()
	taskPooled, taskOther := s.tasks.Bytes()
	if s.stream != nil {
		pooled += s.stream.kept.Len()
	}
	return pooled + taskPooled, other + taskOther + s.guard.Bytes() + s.input.gathered.Memory()
}

// buffered is all that the proxy holds for the client.
func (s *Session) buffered() int {
	pooled, other := s.memory()
	return pooled + other + s.input.len() + s.conn.Buffered() + s.pipeline.HeldBytes() + s.pipeline.InFlightBytes()
}

// regulate pauses whichever side is ahead, and closes a client that is past its limit.
//
// It never stops reading a client whose replies it has paused: one that writes
// everything before it reads would deadlock. It buffers the smaller of that
// client's requests and replies instead, up to the limit.
func (s *Session) regulate() {
	b := &s.backpressure
	unsent, requests := s.conn.Buffered(), s.input.len()
	replies := unsent + s.pipeline.HeldBytes()
	pooled, other := s.memory()
	b.charge(s.hub.env.Buffers, other)
	if replies+requests+pooled+other <= inputHighWater && b.state == flowing {
		return
	}
	if limit := s.bufferLimit(); s.buffered() > limit {
		s.evict(env.CauseClientBuffer, limit)
		return
	}

	b.resumeLinks()
	switch {
	case replies > max(pipeline.HighWater, requests) && !s.pipeline.HasSmallReplies():
		b.enter(repliesBackedUp, s.conn, s)
		s.router.MarkBulk()
		s.pauseLinks(unsent > pipeline.HighWater)
	case requests > s.enoughInput() && !s.input.needsBytes():
		b.enter(requestsBackedUp, s.conn, s)
	default:
		b.enter(flowing, s.conn, s)
	}
}

func (s *Session) bufferLimit() int {
	limit := int(s.hub.env.Config.Limits.ClientBuffer)
	if s.login.BeforeLogin() {
		return min(limit, maxBufferedBeforeLogin)
	}
	return limit
}

func (s *Session) enoughInput() int {
	switch first := s.pipeline.First(); {
	case first != nil && first.Kind() == upstream.Blocking:
		return blockedInputHighWater
	case s.guard.Evaluating():
		return buffer.MaxFrontBytes // the more that the next evaluation sees, the fewer round trips
	}
	return inputHighWater
}

// pauseLinks stops reading the client's replies. While its socket has room, the link whose reply is next goes on.
func (s *Session) pauseLinks(socketIsFull bool) {
	first, id := s.pipeline.First(), s.profile.ID()
	for link := range s.router.Dedicated() {
		mayBeNext := first != nil && (first.Link() == link || first.Link() == nil)
		if socketIsFull || !mayBeNext {
			s.backpressure.pause(link, id)
		}
	}
	if !socketIsFull {
		return
	}
	// A shared link can be paused only once other clients have moved on from it.
	for _, link := range s.router.Busy() {
		if link != nil && link.Use() != upstream.Dedicated {
			link.Retire()
			s.backpressure.pause(link, id)
		}
	}
}
