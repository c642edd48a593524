package session

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/upstream"
)

// A shared link cannot be paused for one slow client, so what a client has in
// flight there is what the proxy may have to hold for it. The window bounds that.
const (
	firstWindow = 16
	maxWindow   = 256
	// windowBytes is the reply volume that a window aims at.
	windowBytes = 4 << 20

	maxSharedInFlightBytes = 1 << 20
	maxSharedBacklog       = 4 << 20
	maxOwnInFlight         = 8192
	maxOwnInFlightBytes    = 4 << 20
	// maxBufferedBeforeLogin is above what pausing lets a well-behaved client reach.
	maxBufferedBeforeLogin = 4 << 20

	// highWater is the backlog at which the side that feeds it has to wait.
	highWater = 1 << 20
	// inputHighWater is the undispatched input at which a client is no longer read.
	inputHighWater = 256 << 10
	// blockedInputHighWater is higher, since a blocked client's leaving goes unnoticed while it is not read.
	blockedInputHighWater = 3 << 20
	// smallReplyBytes is the size up to which holding a reply costs no more than holding its request.
	smallReplyBytes = 32

	// Past any of these a client moves bulk data, and uses its own link for bulkTime.
	bulkReplyBytes    = 256 << 10
	bulkPipelineBytes = 4 << 10
	bulkTime          = time.Second
	// hugeReplyBytes is the reply that other clients should not have to queue behind.
	hugeReplyBytes = 8 << 20
)

// flow keeps one client's share of the proxy's memory bounded.
type flow struct {
	window        int
	inFlight      int
	inFlightBytes int
	bulkUntil     time.Time

	// errandBytes is what the running errand holds beside its request.
	errandBytes int
	// charged is the client's memory that is in none of the pool's buffers.
	charged int

	smallReplies bool
	// congested: the client is behind with its replies, so its requests wait.
	congested   bool
	inputPaused bool
	pausedLinks []*upstream.Link
}

// room is how many more requests may go in flight, as far as their number goes. On
// an own link too, large replies are asked for a few at a time: Redis would stall to build them all.
func (s *Session) room() int {
	if len(s.own) > 0 && s.window == maxWindow {
		return maxOwnInFlight - s.inFlight
	}
	return s.window - s.inFlight
}

func (s *Session) hasRoom() bool {
	if len(s.own) > 0 {
		return s.room() > 0 && s.inFlightBytes < maxOwnInFlightBytes
	}
	return s.inFlight < s.window && s.inFlightBytes < maxSharedInFlightBytes
}

func (s *Session) markBulk() { s.bulkUntil = s.hub.loop.Now().Add(bulkTime) }

func (s *Session) noteFullWindow(waitingBytes int) {
	if s.window == maxWindow && waitingBytes >= bulkPipelineBytes {
		s.markBulk()
	}
}

func (s *Session) noteReplyBytes(b *batch, n, replies int, expected int64) {
	s.smallReplies = 0 < n && n <= smallReplyBytes*replies
	if b.Replies > 0 {
		s.wake()
		if expected > hugeReplyBytes && b.link.Use() == upstream.Shared {
			b.link.Retire()
		}
	}
}

func (s *Session) adaptWindow(b *batch) {
	if b.bytes <= b.count*(windowBytes/maxWindow) {
		// It widens only as far as it is used: a client that has never pipelined keeps the first one.
		s.window = max(s.window, min(4*s.inFlight, maxWindow), min(2*s.window, firstWindow))
		return
	}
	each := b.bytes / max(b.count, 1)
	s.window = max(1, min(s.window, windowBytes/each))
	if each >= bulkReplyBytes {
		s.markBulk()
	}
}

// restrained reports whether new input may change what is paused.
func (s *Session) restrained() bool { return s.congested || s.inputPaused }

// regulate pauses whichever side is ahead.
//
// It never stops reading a client whose replies it has paused: one that writes
// everything before it reads would deadlock. It buffers the smaller of that
// client's requests and replies instead, up to the cap.
func (s *Session) regulate() {
	unsent, waiting := s.conn.Buffered(), s.input.Len()
	backlog := unsent + s.heldBytes
	s.charge(s.unpooledBytes())
	if backlog+waiting+s.charged <= inputHighWater && !s.restrained() && s.txn == nil && s.stream == nil {
		return
	}
	limit := int(s.hub.config.Limits.ClientBuffer)
	if s.limits().BeforeLogin {
		limit = min(limit, maxBufferedBeforeLogin)
	}
	if s.buffered() > limit {
		s.evict(causeClientBuffer, limit)
		return
	}

	wasCongested := s.congested
	s.congested = backlog > max(highWater, waiting) && !s.smallReplies
	s.resumeLinks()
	if s.congested {
		s.markBulk()
		s.pauseLinks(unsent)
	} else if wasCongested {
		s.wake()
	}

	enough := inputHighWater
	if s.first != nil && s.first.Kind == upstream.Blocking {
		enough = blockedInputHighWater
	} else if s.review.Evaluation != nil {
		enough = buffer.MaxFrontBytes // the more that the next review sees, the fewer round trips
	}
	if pause := waiting > enough && !s.starved && !s.congested; pause != s.inputPaused {
		s.inputPaused = pause
		s.conn.SetPaused(pause)
	}
}

func (s *Session) pauseLinks(unsent int) {
	pause := func(link *upstream.Link) {
		// The link whose reply is next goes on while the client's socket has room for it.
		next := s.first != nil && (s.first.link == link || s.first.link == nil)
		if (unsent > highWater || !next) && link.Pause(s.id) {
			s.pausedLinks = append(s.pausedLinks, link)
		}
	}
	for _, own := range s.own {
		pause(own.link)
	}
	for _, link := range s.busy {
		if link != nil && link.Use() != upstream.Borrowed && unsent > highWater {
			link.Retire()
			pause(link)
		}
	}
}

func (s *Session) resumeLinks() {
	for _, link := range s.pausedLinks {
		link.Resume()
	}
	s.pausedLinks = slices.Delete(s.pausedLinks, 0, len(s.pausedLinks))
}

// unpooledBytes is what the proxy holds for this client in parsed form, or in
// slices too large for the pool.
func (s *Session) unpooledBytes() int {
	n := s.gathered.memory()
	if s.errand != nil {
		n += s.errand.request.memory() + s.errandBytes
	}
	if s.review.Evaluation != nil {
		n += s.review.Bytes() + s.review.copiedBytes
	}
	if s.txn != nil {
		n += s.txn.unpooledBytes()
	}
	return n
}

// charge makes the pool count n such bytes for this client.
func (s *Session) charge(n int) {
	s.hub.buffers.Charge(n - s.charged)
	s.charged = n
}

// buffered is all that the proxy holds for this client.
func (s *Session) buffered() int {
	n := s.input.Len() + s.conn.Buffered() + s.heldBytes + s.inFlightBytes + s.charged
	if s.txn != nil {
		n += s.txn.requests.Len() - s.txn.sharedBytes
	}
	if s.stream != nil {
		n += s.stream.kept.Len()
	}
	return n
}

func (s *Session) evict(cause string, limit int) {
	s.logClosed(cause, zap.Int("buffered", s.buffered()), zap.Int("limit", limit))
	s.close()
}
