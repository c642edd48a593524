package throttle

import (
	"hash/maphash"
	"time"

	"github.com/respguard/respguard/proxy/request"
)

// A reply's size is known only once it has come. So a throttle on bytes charges what it expects when
// it lets a request through, and corrects that afterwards.

const (
	sizeSlots = 1024
	// sizeLife is how long a measured size is trusted. After it, one request measures it again.
	sizeLife = 100 * time.Millisecond
	// maxMeasuringTime is how long the same request of other clients waits for that one.
	maxMeasuringTime = time.Second
	// maxUnanswered is about how many requests pass before any is answered, however small they are expected to be.
	maxUnanswered = 64
	// maxHashedBytes is how much of a request tells it from others.
	maxHashedBytes = 4 << 10
)

// requestID is a hash of a request or a transaction, and of its database.
type requestID uint64

// mayBlock stands for a call that can wait for data. Nothing is expected of it, and no one waits for its reply.
const mayBlock requestID = 0

var requestSeed = maphash.MakeSeed()

// with returns the ID of what id stands for, followed by r.
func (id requestID) with(r *request.Request, db int) requestID {
	return id*31 + requestID(maphash.Bytes(requestSeed, r.Raw[:min(len(r.Raw), maxHashedBytes)])) + requestID(db)
}

// replySizes remembers the sizes of one throttle's recent replies. Its limiter's lock guards it.
type replySizes struct {
	slots []replySize // made on first use
	// recentPeak is expected of a request that has not been seen. It starts high, so that the first
	// requests go one at a time.
	recentPeak float64
	least      float64
}

type replySize struct {
	request requestID
	bytes   float64 // 0 if not known
	// at is when bytes was measured, or when measurer was granted.
	at       time.Time
	measurer *ticket
}

func newReplySizes(rate, burst float64) *replySizes {
	return &replySizes{recentPeak: rate, least: burst / maxUnanswered}
}

// slot returns the request's entry, which replaces that of any other request in its place.
func (s *replySizes) slot(id requestID) *replySize {
	if s.slots == nil {
		s.slots = make([]replySize, sizeSlots)
	}
	slot := &s.slots[id%sizeSlots]
	if slot.request != id {
		*slot = replySize{request: id}
	}
	return slot
}

func (s *replySizes) lastSize(id requestID) float64 { return s.slot(id).bytes }

// timeUntilMeasured returns how long a request should still wait for the reply to an equal one.
func (s *replySizes) timeUntilMeasured(id requestID, now time.Time) time.Duration {
	if slot := s.slot(id); slot.measurer != nil {
		return max(maxMeasuringTime-now.Sub(slot.at), 0)
	}
	return 0
}

// expect returns what to charge a ticket that is being granted.
func (s *replySizes) expect(t *ticket, now time.Time) float64 {
	if t.request == mayBlock {
		return 0
	}
	slot := s.slot(t.request)
	if slot.bytes == 0 || now.Sub(slot.at) > sizeLife {
		slot.measurer, slot.at = t, now
	}
	if slot.bytes == 0 {
		return max(s.recentPeak, s.least)
	}
	return max(slot.bytes, s.least)
}

// learn follows a granted ticket's end. bytes is 0 if it got no reply.
func (s *replySizes) learn(t *ticket, bytes int, now time.Time) {
	switch slot := s.slot(t.request); {
	case bytes > 0 && t.request != mayBlock:
		*slot = replySize{request: t.request, bytes: float64(bytes), at: now}
		s.recentPeak = max(float64(bytes), s.recentPeak/4)
	case slot.measurer == t:
		slot.measurer, slot.at = nil, time.Time{}
	}
}

// meter charges the reply to one request or transaction to the throttles on bytes that let it
// through. It implements pipeline.Meter.
type meter struct {
	claims []*claim
	bytes  int
}

func (m *meter) Add(bytes int) {
	m.bytes += bytes
	for _, c := range m.claims {
		c.limiter.chargeReply(c.ticket, m.bytes)
	}
}

func (m *meter) End() {
	for _, c := range m.claims {
		c.limiter.settle(c.ticket, m.bytes)
	}
}
