package session

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/clientcmd"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/login"
	"github.com/respguard/respguard/proxy/merge"
	"github.com/respguard/respguard/proxy/paginate"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/proxy/throttle"
	"github.com/respguard/respguard/rules"
)

// Options are the parts of a Process.
type Options struct {
	Config   *config.Config
	Guard    *rules.Guard
	Topology env.Topology
	Hits     *hits.Recorder
	// Slow and Mirror may be nil.
	Slow   *slow.Watcher
	Mirror *mirror.Mirror
	Log    *zap.Logger
	// OnIdle, if set, is called on a loop that has just let go of spare memory.
	OnIdle func(bufferedBytes int64)
}

// Process is the state that all event loops share.
type Process struct {
	options Options
	config  atomic.Pointer[config.Config]
	hubs    []*Hub // fixed before the loops start

	lastID atomic.Uint64
	// buffered is the sum of what the hubs have last reported.
	buffered atomic.Int64
	evicting atomic.Bool

	loginChanges login.Changes
	pause        route.Pause
	throttles    throttle.Limits
	walks        paginate.Walks
	clients      clientcmd.Directory
	merges       merge.Reads
}

// NewProcess makes a Process with no hubs.
func NewProcess(options Options) *Process {
	p := &Process{options: options}
	p.config.Store(options.Config)
	p.walks.Merges = &p.merges
	p.throttles.Configure(options.Guard.Policy().Throttles(), options.Config.Mode)
	p.clients.Visit = func(visit func(clientcmd.Loop), done func()) { p.Visit(func(h *Hub) { visit(h) }, done) }
	// A random start keeps ids apart between proxies, and all stay exact as a JavaScript number.
	p.lastID.Store(client.FirstID + rand.Uint64N(1<<20)<<30) //nolint:gosec // ids are no secret
	return p
}

// Config returns the settings in force.
func (p *Process) Config() *config.Config { return p.config.Load() }

// Reconfigure applies new settings, and the Guard's present policy, on every loop.
func (p *Process) Reconfigure(cfg *config.Config) {
	p.config.Store(cfg)
	p.throttles.Configure(p.options.Guard.Policy().Throttles(), cfg.Mode)
	if p.options.Slow != nil {
		p.options.Slow.Configure(cfg)
	}
	p.Visit((*Hub).configure, nil)
}

// FollowTopology makes every loop use the Topology's present map.
func (p *Process) FollowTopology() { p.Visit((*Hub).followTopology, nil) }

// Visit runs visit on each hub's own loop, one hub at a time, and then calls
// done, if given, on the last of those loops.
func (p *Process) Visit(visit func(*Hub), done func()) {
	var turn sync.Mutex
	left := len(p.hubs)
	for _, h := range p.hubs {
		h.env.Post(func() {
			turn.Lock()
			defer turn.Unlock()
			defer func() {
				left--
				if left == 0 && done != nil {
					done()
				}
			}()
			visit(h)
		})
	}
}
