// Package session serves clients. A Session reads one client's requests, has
// them judged, picks a link for each, and returns the replies in order. A Hub
// holds the sessions of one event loop, and a Process what all hubs share.
//
// The package does no I/O of its own: bytes, events and the time come through
// the transport package.
package session

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// firstProxyID is where the ids that the proxy gives its clients start. Redis
// counts up from 1 and never gets there, so the two kinds cannot be confused.
const firstProxyID = 1 << 50

// Topology tells which nodes to use. Its methods are safe on any goroutine.
type Topology interface {
	Current() *topology.Map
	Refresh()
	ReportMode(mode string)
	ResolveRedirect(from topology.Node, slot int, port string, done func(addr string, err error))
}

// Options are the parts of a Process.
type Options struct {
	Config   *config.Config
	Guard    *rules.Guard
	Topology Topology
	Hits     *hits.Recorder
	// Mirror may be nil.
	Mirror *mirror.Mirror
	Log    *zap.Logger
	// Tidied, if set, is called on a loop that has just let go of spare memory.
	Tidied func(bufferedBytes int64)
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
	// loginsChanged is when a client last changed users or passwords.
	loginsChanged atomic.Pointer[time.Time]
	// pausedUntil is when a CLIENT PAUSE that went through the proxy ends; nil if there is none.
	pausedUntil atomic.Pointer[time.Time]
}

// NewProcess makes a Process with no hubs.
func NewProcess(options Options) *Process {
	p := &Process{options: options}
	p.config.Store(options.Config)
	p.loginsChanged.Store(&time.Time{})
	// A random start keeps ids apart between proxies, and all stay exact as a JavaScript number.
	p.lastID.Store(firstProxyID + rand.Uint64N(1<<20)<<30) //nolint:gosec // ids are no secret
	return p
}

// Config returns the settings in force.
func (p *Process) Config() *config.Config { return p.config.Load() }

// Reconfigure applies new settings, and the Guard's present policy, on every loop.
func (p *Process) Reconfigure(cfg *config.Config) {
	p.config.Store(cfg)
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
		h.loop.Post(func() {
			turn.Lock()
			defer turn.Unlock()
			defer func() {
				if left--; left == 0 && done != nil {
					done()
				}
			}()
			visit(h)
		})
	}
}
