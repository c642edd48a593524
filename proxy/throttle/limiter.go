package throttle

import (
	"container/heap"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/transport"
)

const (
	// burstTime is how much of its rate an idle throttle saves up.
	burstTime = 100 * time.Millisecond
	// The bounds of a timer's delay. Timers cannot be cancelled, so none is set for long.
	minTimer, maxTimer = time.Millisecond, time.Second
)

// limiter keeps one throttle's rate, for all loops. It is a token bucket with a queue. A ticket
// passes while the bucket is not in debt, and is then charged in full, so one that costs more than
// the burst can pass too.
//
// rate.Limiter does not fit: it cannot charge afterwards or above its burst, and a reservation that
// is cancelled does not move the later ones up.
type limiter struct {
	rate float64 // commands or bytes a second

	mu       sync.Mutex
	credit   float64 // negative in debt
	updated  time.Time
	queue    queue
	arrivals uint64
	timerAt  time.Time   // when the earliest timer fires; zero if none is set
	sizes    *replySizes // nil unless it counts bytes
}

func newLimiter(rate float64, countsBytes bool) *limiter {
	l := &limiter{rate: rate}
	l.credit = l.burst()
	if countsBytes {
		l.sizes = newReplySizes(rate, l.burst())
	}
	return l
}

func (l *limiter) burst() float64 { return l.rate * burstTime.Seconds() }

// ticket is one request's or transaction's place at one limiter. While it is queued, the limiter's lock guards it.
type ticket struct {
	// loop is the client's own, on which session may be woken.
	loop    transport.Loop
	session env.Waker
	// since orders the queue. It is when the client began to wait, which a refusal does not reset.
	since    time.Time
	commands int
	request  requestID

	arrival uint64
	index   int // in the queue
	asleep  bool
	granted atomic.Bool
	paid    float64
}

// join grants t at once if it can, and otherwise queues it.
func (l *limiter) join(t *ticket) {
	l.change(t.loop, func() {
		l.arrivals++
		t.arrival = l.arrivals
		heap.Push(&l.queue, t)
		l.grant(t.loop)
		t.asleep = true
	})
}

// leave gives back t's place in the queue, or what it has paid if it was granted.
func (l *limiter) leave(t *ticket) {
	l.change(t.loop, func() {
		if t.granted.Load() {
			l.endPayment(t, 0)
		} else {
			heap.Remove(&l.queue, t.index)
		}
	})
}

// chargeReply follows more bytes of the reply to a granted ticket, which make total in all.
func (l *limiter) chargeReply(t *ticket, total int) {
	if more := float64(total) - t.paid; more > 0 {
		l.change(t.loop, func() {
			l.credit -= more
			t.paid += more
		})
	}
}

// settle follows the end of that reply.
func (l *limiter) settle(t *ticket, total int) { l.change(t.loop, func() { l.endPayment(t, total) }) }

func (l *limiter) endPayment(t *ticket, cost int) {
	l.credit = min(l.credit+t.paid-float64(cost), l.burst())
	if l.sizes != nil {
		l.sizes.learn(t, cost, l.updated)
	}
}

// debt returns how long a ticket would wait if none were queued. It and chargeNow are for observe mode.
func (l *limiter) debt(loop transport.Loop) (wait time.Duration) {
	l.change(loop, func() { wait = l.timeToRepay() })
	return wait
}

// chargeNow charges t whatever the debt is.
func (l *limiter) chargeNow(t *ticket) {
	l.change(t.loop, func() {
		t.paid = float64(t.commands)
		if l.sizes != nil {
			t.paid = l.sizes.lastSize(t.request)
		}
		l.credit -= t.paid
	})
}

// change runs f with the credit up to date, and then grants what that has made possible.
func (l *limiter) change(loop transport.Loop, f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := loop.Now(); now.After(l.updated) { // each loop reads the clock for itself
		l.credit = min(l.credit+now.Sub(l.updated).Seconds()*l.rate, l.burst())
		l.updated = now
	}
	f()
	l.grant(loop)
}

func (l *limiter) timeToRepay() time.Duration {
	const longest = 1e9 // seconds, which keeps the time from overflowing
	if l.credit >= 0 {
		return 0
	}
	return time.Duration(min(-l.credit/l.rate, longest) * float64(time.Second))
}

// grant lets tickets through in order until one has to wait, and sets a timer on loop for that one.
func (l *limiter) grant(loop transport.Loop) {
	for len(l.queue) > 0 {
		t, wait := l.queue[0], l.timeToRepay()
		if l.sizes != nil && wait == 0 {
			wait = l.sizes.timeUntilMeasured(t.request, l.updated)
		}
		if wait > 0 {
			l.setTimer(loop, wait)
			return
		}
		heap.Pop(&l.queue)
		t.paid = float64(t.commands)
		if l.sizes != nil {
			t.paid = l.sizes.expect(t, l.updated)
		}
		l.credit -= t.paid
		t.granted.Store(true)
		if t.asleep {
			t.loop.Post(t.session.Wake)
		}
	}
}

func (l *limiter) setTimer(loop transport.Loop, delay time.Duration) {
	delay = min(max(delay, minTimer), maxTimer)
	at := l.updated.Add(delay)
	if !l.timerAt.IsZero() && l.timerAt.Sub(at) < minTimer {
		return
	}
	l.timerAt = at
	loop.After(delay, func() {
		l.change(loop, func() {
			if l.timerAt.Equal(at) {
				l.timerAt = time.Time{}
			}
		})
	})
}

// queue is a heap of tickets, with the client that has waited longest first. A client has at most
// one ticket in it, so clients take turns however deep their pipelines are.
type queue []*ticket

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool {
	if order := q[i].since.Compare(q[j].since); order != 0 {
		return order < 0
	}
	return q[i].arrival < q[j].arrival
}

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(item any) {
	t := item.(*ticket)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return t
}
