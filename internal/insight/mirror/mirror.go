// Package mirror copies traffic that the primary has accepted to a second server.
//
// Each event loop filters its requests into a Tap. One goroutine merges the taps
// in order onto one pipelined link, and another counts that link's replies.
// Nothing here ever makes a loop wait for the network: what does not fit in the
// queue is dropped and counted.
package mirror

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/script"
	"github.com/respguard/respguard/internal/topology"
)

// MaxRequestBytes is the largest request that the proxy keeps whole so that it
// can be mirrored.
const MaxRequestBytes = 16 << 20

const (
	// batchDelay is how long a copy waits for others to share its wake-up and write.
	batchDelay = 5 * time.Millisecond
	// startCheckTimeout bounds how long a silent server can delay the proxy's start.
	startCheckTimeout = 500 * time.Millisecond
	// shutdownGrace is how long the mirror has, at shutdown, to take what is queued.
	shutdownGrace = 2 * time.Second
)

// Mirror is the queue and the link. Its methods are safe for concurrent use.
type Mirror struct {
	settings     config.Mirror
	replyTimeout time.Duration
	target       *topology.Endpoint
	upstream     *topology.Endpoint
	log          *zap.Logger
	began        time.Time

	scripts *script.Store
	// commands is the mirror's reply to COMMAND, for the commands that the proxy's table lacks.
	commands atomic.Pointer[topology.Commands]

	sequence atomic.Uint64 // of the latest Tap.Copy
	queued   atomic.Int64  // bytes copied and not yet answered or dropped
	due      *time.Timer   // fires when a batch should be sent
	timerSet atomic.Bool   // due is running, or has fired and awaits the sender
	sent     atomic.Uint64
	drops    [len(dropCauses)]atomic.Uint64

	mu        sync.Mutex
	taps      []*Tap
	outcomes  [command.MaxID]Outcomes
	connected bool
	problem   string
	warned    map[string]bool // warnings that are given once
}

// New refuses a mirror that proves to be the upstream. One that cannot be reached
// is no error: Run keeps trying, and makes the same check on every connection.
// It adds the scripts that it sees to scripts, which it may share with the rules.
func New(cfg *config.Config, scripts *script.Store, log *zap.Logger) (*Mirror, error) {
	m, err := configure(cfg, log)
	if err != nil {
		return nil, err
	}
	m.scripts = scripts
	ctx, cancel := context.WithTimeout(context.Background(), startCheckTimeout)
	defer cancel()
	if err := m.tryLink(ctx); errors.Is(err, ErrUpstream) {
		return nil, err
	}
	return m, nil
}

// Check connects to the configured mirror as Run would, and says what stands in the way.
func Check(ctx context.Context, cfg *config.Config) error {
	m, err := configure(cfg, zap.NewNop())
	if err != nil {
		return err
	}
	return m.tryLink(ctx)
}

func configure(cfg *config.Config, log *zap.Logger) (m *Mirror, err error) {
	addr := cfg.Mirror.Address
	switch {
	case addr == nil:
		return nil, errors.New("mirror: no address is set")
	case addr.DB != 0:
		return nil, errors.New("mirror: the address may not name a database, as each command goes to the one that it ran in")
	}
	m = &Mirror{
		settings: cfg.Mirror, replyTimeout: cfg.Timeouts.Reply, log: log.With(zap.Stringer("mirror", addr)),
		due: time.NewTimer(batchDelay), warned: map[string]bool{}, began: time.Now(),
	}
	m.due.Stop()
	var tlsConfig *tls.Config
	if addr.TLS || cfg.Mirror.TLS.IsSet() {
		if tlsConfig, err = certs.Client(cfg.Mirror.TLS); err != nil {
			return nil, fmt.Errorf("mirror: %w", err)
		}
	}
	if m.target, err = topology.NewEndpoint(cfg, *addr, tlsConfig, "mirror.tls"); err != nil {
		return nil, err
	}
	if m.upstream, err = topology.Upstream(cfg); err != nil {
		return nil, err
	}
	return m, nil
}

// Run sends what the taps copy. When ctx ends it sends what is left, waits a
// short while for the replies, and returns.
func (m *Mirror) Run(ctx context.Context) {
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() {
		if m.queued.Load() > 0 {
			topology.Sleep(work, shutdownGrace, nil)
		}
		abandon()
	})()

	queue := merger{mirror: m}
	defer func() { queue.discard(m.sequence.Load(), dropUnreachable) }()
	var backoff topology.Backoff
	for {
		began, copiedBefore := time.Now(), m.sequence.Load()
		conn, err := m.connect(work)
		if err == nil {
			m.setConnected()
			err = newLink(m, conn).serve(work, ctx.Done(), &queue)
		} else {
			// Drop only what was queued before this attempt. Later copies wait for the
			// next one, so that nothing is lost once the mirror is back.
			queue.discard(copiedBefore, dropUnreachable)
		}
		if ctx.Err() != nil {
			return
		}
		m.setProblem(err)
		if conn != nil && time.Since(began) > time.Second {
			backoff.Reset() // such as an idle timeout: connect again at once
			continue
		}
		// Only traffic is a reason to try again, so an idle proxy has no timer running.
		if topology.Sleep(ctx, backoff.Next(), nil) && m.queued.Load() == 0 {
			select {
			case <-m.due.C:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil && m.queued.Load() == 0 {
			return
		}
	}
}

// clock turns a time into a number that is small and cheap to compare.
func (m *Mirror) clock(t time.Time) time.Duration { return t.Sub(m.began) }

// schedule has the queue sent within batchDelay.
func (m *Mirror) schedule() {
	if !m.timerSet.Load() && m.timerSet.CompareAndSwap(false, true) {
		m.due.Reset(batchDelay)
	}
}

func (m *Mirror) setConnected() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.connected, m.problem = true, ""
	m.log.Info("mirroring", zap.Float64("percent", m.settings.Percent), zap.String("traffic", m.settings.Traffic))
}

func (m *Mirror) setProblem(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, ErrUpstream) && m.problem != err.Error():
		m.log.Error("the mirror is refused", zap.Error(err))
	case m.problem == "":
		m.log.Warn("the mirror is not connected; its traffic is dropped until it is", zap.Error(err))
	}
	m.connected, m.problem = false, err.Error()
}

func (m *Mirror) warnOnce(message string, fields ...zap.Field) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.warned[message] {
		m.warned[message] = true
		m.log.Warn(message, fields...)
	}
}

func (m *Mirror) allTaps() []*Tap {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.taps
}

// Stats returns a snapshot.
func (m *Mirror) Stats() Stats {
	stats := Stats{
		Address: m.settings.Address.String(), Percent: m.settings.Percent, Traffic: m.settings.Traffic,
		QueuedBytes: m.queued.Load(), QueueLimit: int64(m.settings.QueueBytes),
		Sent: m.sent.Load(), Drops: map[string]uint64{},
	}
	for cause, name := range dropCauses {
		stats.Drops[name] = m.drops[cause].Load()
		stats.Dropped += stats.Drops[name]
	}

	specs := command.All()
	rows := make([]CommandStats, len(specs))
	for _, tap := range m.allTaps() {
		tap.mu.Lock()
		for id := range rows {
			rows[id].Primary.add(tap.primary[id])
		}
		tap.mu.Unlock()
	}
	m.mu.Lock()
	stats.Connected, stats.Problem = m.connected, m.problem
	for id, spec := range specs {
		rows[id].Name, rows[id].Mirror = spec.Name, m.outcomes[id]
	}
	m.mu.Unlock()
	stats.Commands = slices.DeleteFunc(rows, func(row CommandStats) bool { return row.Primary.Calls+row.Mirror.Calls == 0 })
	slices.SortFunc(stats.Commands, func(a, b CommandStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}
