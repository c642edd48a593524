package lazyfree

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

const (
	defaultInterval  = 30 * time.Second
	maxParallelNodes = 16
	// Each denial is an entry in the server's ACL LOG, which holds 128. So the pause after one
	// starts long, and doubles with each further one.
	firstPauseAfterDenial   = 10 * time.Minute
	longestPauseAfterDenial = 24 * time.Hour
)

// Options configure a Watcher.
type Options struct {
	Endpoint *topology.Endpoint
	Tracker  *topology.Tracker
	Logger   *zap.Logger
	Interval time.Duration // between two readings; 0 for 30 s
	// SetLazyExpire is told of each change in whether every primary is known to have
	// lazyfree-lazy-expire on. At first none is.
	SetLazyExpire func(bool)
}

// Status says which settings are off, and on which primaries. It is immutable.
type Status struct {
	Off   []string `json:"off"`
	Nodes []string `json:"nodes"`
}

// Watcher reads the primaries' settings at intervals, and whenever the primaries change. It keeps
// no connection open in between.
type Watcher struct {
	options Options
	status  atomic.Pointer[Status]
	newMap  chan struct{}

	// Only Run uses these.
	primaries  map[topology.Node]*primary
	lazyExpire bool // what SetLazyExpire was last told
}

// primary is what is known of one server.
type primary struct {
	// off outlasts a reading that got no answer, so that an outage does not end the warning.
	off        []Setting
	lazyExpire bool
	due        time.Time
	denialWait time.Duration // 0 unless the last answer was a denial
}

// NewWatcher does no I/O.
func NewWatcher(options Options) *Watcher {
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	w := &Watcher{options: options, newMap: make(chan struct{}, 1)}
	options.Tracker.OnChange(func(*topology.Map) {
		select {
		case w.newMap <- struct{}{}:
		default:
		}
	})
	return w
}

// Status returns nil unless a setting is known to be off. It is safe for concurrent use.
func (w *Watcher) Status() *Status { return w.status.Load() }

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for {
		pause := w.options.Interval
		if m := w.options.Tracker.Current(); m.Known && m.Problem == nil {
			w.follow(m.Nodes)
			w.updateLazyExpire() // a new primary has yet to be asked
			pause = w.readDue(ctx)
			w.updateLazyExpire()
			w.publish(m.Nodes)
		}
		if !topology.Sleep(ctx, pause, w.newMap) {
			return
		}
	}
}

// follow forgets the servers that are no longer primaries, and adds the new ones.
func (w *Watcher) follow(nodes []topology.Node) {
	next := make(map[topology.Node]*primary, len(nodes))
	for _, node := range nodes {
		next[node] = cmp.Or(w.primaries[node], &primary{})
	}
	w.primaries = next
}

// readDue asks the primaries whose turn has come, and returns the time until the next one's.
func (w *Watcher) readDue(ctx context.Context) time.Duration {
	now := time.Now()
	var visits errgroup.Group
	visits.SetLimit(maxParallelNodes)
	for node, p := range w.primaries {
		if !now.Before(p.due) {
			visits.Go(func() error {
				p.due = now.Add(w.read(ctx, node, p))
				return nil
			})
		}
	}
	_ = visits.Wait() // none fails

	pause := w.options.Interval
	for _, p := range w.primaries {
		pause = min(pause, time.Until(p.due))
	}
	return pause
}

// read brings p up to date, and returns how long to wait before asking it again.
func (w *Watcher) read(ctx context.Context, node topology.Node, p *primary) time.Duration {
	values, err := Read(ctx, w.options.Endpoint, node)
	p.lazyExpire = ExpiresLazily(values)
	switch {
	case err == nil:
		p.off, p.denialWait = Off(values), 0
	case resp.KindOf(err).Rejected():
		p.off, p.denialWait = nil, min(max(2*p.denialWait, firstPauseAfterDenial), longestPauseAfterDenial)
		return p.denialWait
	}
	return w.options.Interval
}

func (w *Watcher) updateLazyExpire() {
	all := true
	for _, p := range w.primaries {
		all = all && p.lazyExpire
	}
	if all != w.lazyExpire {
		w.lazyExpire = all
		w.options.SetLazyExpire(all)
	}
}

// publish updates the status, and logs when a warning begins and when its cause has gone.
func (w *Watcher) publish(nodes []topology.Node) {
	status := &Status{}
	for _, node := range nodes {
		off := Names(w.primaries[node].off)
		if len(off) > 0 {
			status.Nodes = append(status.Nodes, node.Addr)
		}
		for _, name := range off {
			if !slices.Contains(status.Off, name) {
				status.Off = append(status.Off, name)
			}
		}
	}
	if len(status.Off) == 0 {
		status = nil
	}
	before := w.status.Swap(status)
	switch {
	case before == nil && status != nil:
		w.options.Logger.Warn("lazyfree settings are off, so a big key that is overwritten or expires stalls Redis; respguard check --fix turns them on",
			zap.Strings("settings", status.Off), zap.Strings("nodes", status.Nodes))
	case before != nil && status == nil && w.lazyExpire: // and not merely unknown
		w.options.Logger.Info("the lazyfree settings are on")
	}
}
