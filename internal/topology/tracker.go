package topology

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
)

const (
	// pollInterval is the longest time between two looks at a Cluster or a sentinel.
	pollInterval = time.Second
	// refreshGap is the least time between two looks, however often they are asked for.
	refreshGap = 25 * time.Millisecond
	// onRefreshOnly is an endless wait, which only a call of Refresh ends.
	onRefreshOnly = time.Duration(1<<63 - 1)
)

// Tracker keeps the Map of the upstream up to date. Its methods are safe for
// concurrent use.
type Tracker struct {
	endpoint *Endpoint
	log      *zap.Logger
	current  atomic.Pointer[Map]
	refresh  signal
	// reportedMode is what a client's link last saw in its reply to HELLO.
	reportedMode atomic.Pointer[string]

	mu        sync.Mutex
	listeners []func(*Map)

	readiness readiness
	redirects sync.Map // from Node to *redirectCache
}

// NewTracker does no I/O on the network: the upstream need not be up, nor its
// name resolve. Its map is not Known until Run has had an answer.
func NewTracker(cfg *config.Config, log *zap.Logger) (*Tracker, error) {
	endpoint, err := Upstream(cfg)
	if err != nil {
		return nil, err
	}
	t := &Tracker{endpoint: endpoint, log: log, refresh: newSignal()}
	t.current.Store(&Map{Nodes: []Node{endpoint.seed()}})
	return t, nil
}

// Current returns the map in force, with one atomic load.
func (t *Tracker) Current() *Map { return t.current.Load() }

// OnChange has listen called with each later map, in order, from Run's
// goroutine, after Current has begun to return it. listen must not block.
func (t *Tracker) OnChange(listen func(*Map)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listeners = append(t.listeners, listen)
}

// Refresh asks for a new look at the upstream. It never blocks, and calls that
// come close together share one look. If nothing has changed, no map follows.
func (t *Tracker) Refresh() { t.refresh.raise() }

// ReportMode is Refresh for a link whose reply to HELLO has a mode that
// disagrees with the map. Where the proxy has no login of its own, this is the
// only way to learn that the upstream is a Cluster or a sentinel.
func (t *Tracker) ReportMode(mode string) {
	t.reportedMode.Store(&mode)
	t.Refresh()
}

// DialNode connects to a node for housekeeping, with TLS if the upstream has
// it. It does not log in.
func (t *Tracker) DialNode(ctx context.Context, node Node) (net.Conn, error) {
	return t.endpoint.Dial(ctx, node)
}

// Run follows the upstream until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	if t.endpoint.sentinels != nil {
		t.followSentinels(ctx)
	} else {
		t.followSeed(ctx)
	}
}

// publish puts next in force if it differs, and reports whether it did.
func (t *Tracker) publish(next *Map) bool {
	if t.Current().equal(next) {
		return false
	}
	t.current.Store(next)
	t.mu.Lock()
	listeners := t.listeners
	t.mu.Unlock()
	for _, listen := range listeners {
		listen(next)
	}
	return true
}

// signal is a wake-up that is remembered, once, until it is taken.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pause waits for the signal or for longest, but at least for refreshGap. It
// reports false if ctx has ended.
func (s signal) pause(ctx context.Context, longest time.Duration) bool {
	return Sleep(ctx, refreshGap, nil) && Sleep(ctx, longest-refreshGap, s)
}

// Sleep waits for d, or until wake, which may be nil, delivers. It reports
// false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// failureLog logs a lasting failure when it begins and when it ends, not at each
// attempt in between.
type failureLog struct {
	log    *zap.Logger
	logged string // the message of the failure under way
}

func (t *failureLog) report(message string, err error) {
	if t.logged != message {
		t.logged = message
		t.log.Warn(message, zap.Error(err))
	}
}

func (t *failureLog) recovered(message string) {
	if t.logged != "" {
		t.logged = ""
		t.log.Info(message)
	}
}
