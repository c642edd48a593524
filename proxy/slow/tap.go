package slow

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// longestHold is how long a client's next request may wait for the verdict on its last one.
const longestHold = 250 * time.Millisecond

// Tap takes the late calls of one event loop. Its methods run on that loop. A nil Tap wants no calls.
type Tap struct {
	watcher *Watcher
	loop    transport.Loop
	links   *upstream.Pool
}

// NewTap returns the Tap of a loop. All must be made before any loop runs.
func (w *Watcher) NewTap(loop transport.Loop, links *upstream.Pool) *Tap {
	t := &Tap{watcher: w, loop: loop, links: links}
	w.taps = append(w.taps, t)
	return t
}

// LateAfter is the wait from which a call is late.
func (t *Tap) LateAfter() time.Duration {
	if t == nil || !t.watcher.settings.Load().on {
		return math.MaxInt64
	}
	return t.watcher.settings.Load().maxTime
}

// Late takes a call for which reply bytes have come after LateAfter or more.
func (t *Tap) Late(link *upstream.Link, pending *upstream.Call) {
	requests, ok := describe(pending)
	if !ok {
		return
	}
	var c *call
	if pending.Replies == 0 { // otherwise it is found on its link, however long the rest takes
		c = newCall(link, pending, &requests, answered)
	}
	w := t.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.node(link.Node)
	n.add(c, link.Identity().Login)

	// The client may send the same command again at once, and that should be refused already.
	s := w.settings.Load()
	if s.refuses && c != nil && requests.Input != nil && pending.Kind != upstream.Blocking && n.hurryFor(c, s.maxTime) {
		release := sync.OnceFunc(requests.Input.Hold())
		t.loop.After(longestHold, release)
		n.queue.afterRound = append(n.queue.afterRound, func() { t.loop.Post(release) })
	}
}

// Lost takes a call whose link is about to close. If the proxy is closing it, the command may still
// be running, so it counts however short its wait has been.
func (t *Tap) Lost(link *upstream.Link, pending *upstream.Call) {
	abandoned := errors.Is(link.Err(), upstream.ErrClosed) && pending.Kind != upstream.Blocking
	if limit := t.LateAfter(); limit == math.MaxInt64 || !abandoned && time.Since(pending.Sent()) < limit {
		return
	}
	if requests, ok := describe(pending); ok {
		w, c := t.watcher, newCall(link, pending, &requests, lost)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.node(link.Node).add(c, link.Identity().Login)
	}
}

func (t *Tap) callsInFlight(at topology.Node) (calls []*call) {
	sentBy := time.Now().Add(-t.watcher.settings.Load().maxTime)
	for link := range t.links.Links() {
		if link.Node != at {
			continue
		}
		for pending := range link.Calls() {
			if pending.Sent().After(sentBy) {
				break
			}
			if requests, ok := describe(pending); ok {
				calls = append(calls, newCall(link, pending, &requests, inFlight))
			}
		}
	}
	return calls
}

func describe(pending *upstream.Call) (requests Requests, ok bool) {
	if source, ok := pending.Sink.(Source); ok {
		requests = source.Requests()
	}
	return requests, len(requests.Wire) > 0
}
