// Package slow finds the commands that ran on Redis for longer than rules.slow.max_time, and the
// clients that sent them.
//
// A long wait proves nothing, since one slow command delays all others. So an event loop only copies
// the calls that are answered late. A goroutine for each node then reads Redis's SLOWLOG on a
// connection of its own, and looks for each new entry among those calls.
package slow

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// Options are the parts of a Watcher.
type Options struct {
	Config  *config.Config
	Guard   *rules.Guard
	Hits    *hits.Recorder
	Tracker *topology.Tracker
	Log     *zap.Logger
}

// settings are the parts of the configuration that a Watcher follows.
type settings struct {
	on, refuses bool
	maxTime     time.Duration
}

func settingsOf(cfg *config.Config) *settings {
	rule := cfg.Rules.Slow
	return &settings{on: rule.Action != config.Off, refuses: rule.Action == config.Block && cfg.Mode == config.Enforce, maxTime: rule.MaxTime}
}

// Watcher is the rule's state for the whole process, so that no entry is reported twice.
type Watcher struct {
	tracker  *topology.Tracker
	endpoint *topology.Endpoint
	log      *zap.Logger
	reporter reporter
	settings atomic.Pointer[settings]
	taps     []*Tap // fixed before the loops start

	// Each of these warnings is logged once, for whichever node is first.
	warnDenied, warnOff sync.Once

	ctx     context.Context //nolint:containedctx // the nodes' goroutines start on demand
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex // also guards each node's queue
	nodes map[topology.Node]*node
}

// NewWatcher returns a Watcher, which needs Run to be stopped.
func NewWatcher(o Options) (*Watcher, error) {
	endpoint, err := topology.Upstream(o.Config)
	if err != nil {
		return nil, err
	}
	endpoint.Timeout = max(endpoint.Timeout, readTimeout)
	w := &Watcher{tracker: o.Tracker, endpoint: endpoint, log: o.Log, nodes: map[topology.Node]*node{}}
	w.reporter.judge, w.reporter.tap = o.Guard.NewJudge(), o.Hits.NewTap()
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.settings.Store(settingsOf(o.Config))
	return w, nil
}

// Run notes where each node's log ends, now and whenever the nodes change. It returns after ctx has ended.
func (w *Watcher) Run(ctx context.Context) {
	w.tracker.OnChange(w.addNodes)
	w.addNodes(w.tracker.Current())
	<-ctx.Done()
	w.mu.Lock()
	w.stop()
	w.mu.Unlock()
	w.running.Wait()
}

// Configure applies new settings. Commands that ran under a higher limit, or none, do not become hits.
func (w *Watcher) Configure(cfg *config.Config) {
	next := settingsOf(cfg)
	previous := w.settings.Swap(next)
	if !next.on || previous.on && next.maxTime >= previous.maxTime {
		return
	}
	w.mu.Lock()
	for _, n := range w.nodes {
		n.skipOldEntries()
	}
	w.mu.Unlock()
	w.addNodes(w.tracker.Current())
}

func (w *Watcher) addNodes(routes *topology.Map) {
	if !w.settings.Load().on || !routes.Known {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, at := range routes.Nodes {
		w.node(at)
	}
}

// node returns the state of a node, and starts watching one that is new. It needs w.mu.
func (w *Watcher) node(at topology.Node) *node {
	n := w.nodes[at]
	if n == nil {
		n = newNode(w, at)
		w.nodes[at] = n
		if w.ctx.Err() == nil {
			w.running.Go(func() { n.run(w.ctx) })
		}
	}
	return n
}

// forgetIfGone drops an idle node that is no longer a primary, and reports whether it has.
func (w *Watcher) forgetIfGone(n *node) bool {
	if slices.Contains(w.tracker.Current().Nodes, n.at) {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(n.wake) > 0 {
		return false
	}
	delete(w.nodes, n.at)
	return true
}

// callsInFlight returns copies of the calls to a node that have waited long and are still waiting.
func (w *Watcher) callsInFlight(ctx context.Context, at topology.Node) (calls []*call) {
	found := make(chan []*call, len(w.taps))
	for _, tap := range w.taps {
		tap.loop.Post(func() {
			var own []*call
			defer func() { found <- own }()
			own = tap.callsInFlight(at)
		})
	}
	for range w.taps {
		select {
		case more := <-found:
			calls = append(calls, more...)
		case <-ctx.Done():
			return calls
		}
	}
	return calls
}
