// Package proxy owns the sockets: listeners, event loops, flushing, pausing and
// TLS. It is the only package that imports gnet. What the bytes mean is left to
// the session and upstream packages.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/topology/takeover"
	"github.com/respguard/respguard/proxy/session"
)

// handshakeGrace is how long a closing listener waits for TCP handshakes that are under way.
const handshakeGrace = 20 * time.Millisecond

// ErrShuttingDown is why a server that has begun to drain is not ready.
var ErrShuttingDown = errors.New("shutting down")

// Server is a proxy that is listening.
type Server struct {
	process                *session.Process
	log                    *zap.Logger
	clientTLS, upstreamTLS *tls.Config
	loops                  []*loop
	listeners              []*listener
	acceptor               *acceptor
	memory                 memoryReleaser
	proxyHeaderWarnings    rate.Sometimes

	// clients counts client sockets, those in a TLS handshake too.
	clients  atomic.Int64
	draining atomic.Bool
	drained  chan struct{}

	running sync.RWMutex // read-locked by each Post, so that the pollers do not close under it
	stopped bool
	done    chan struct{}
}

// Listen opens the listeners and the event loops. Clients are served once Run is called.
func Listen(options session.Options, plan takeover.Plan) (_ *Server, err error) {
	cfg := options.Config
	s := &Server{log: options.Log, drained: make(chan struct{}, 1), done: make(chan struct{})}
	s.proxyHeaderWarnings.Interval = time.Second
	defer func() {
		if err != nil {
			s.closeListeners()
			s.release()
		}
	}()
	if s.upstreamTLS, err = certs.Upstream(cfg); err != nil {
		return nil, err
	}
	if cfg.TLS.Cert != "" {
		if s.clientTLS, err = certs.Server(cfg.TLS.Cert, cfg.TLS.Key, cfg.TLS.ClientCA); err != nil {
			return nil, err
		}
	}

	options.OnIdle = s.memory.release
	s.process = session.NewProcess(options)
	for range max(cfg.Threads, 1) {
		l, err := newLoop(s)
		if err != nil {
			return nil, err
		}
		l.hub = s.process.NewHub(l, &l.buffers)
		s.loops = append(s.loops, l)
	}
	if s.loops[0].waiter.enabled {
		runtime.GOMAXPROCS(config.CPUs + cfg.Threads) // a loop keeps its processor while it waits
	}
	if s.acceptor, err = newAcceptor(s); err != nil {
		return nil, err
	}
	for _, at := range cfg.Listen {
		l, err := listen(at, plan)
		if err != nil {
			return nil, err
		}
		l.acceptor = s.acceptor
		s.listeners = append(s.listeners, l)
		if err := s.acceptor.loop.watch(&l.attachment, l, false); err != nil {
			return nil, err
		}
		if plan[at.Addr] && at.Network == "tcp" {
			s.log.Warn("another process is listening on this address too; new clients go to both until one stops", zap.String("listen", l.addr))
		}
	}
	return s, nil
}

// Addrs returns the addresses that the server listens on.
func (s *Server) Addrs() []string {
	addrs := make([]string, len(s.listeners))
	for i, l := range s.listeners {
		addrs[i] = l.addr
	}
	return addrs
}

// Config returns the settings in force.
func (s *Server) Config() *config.Config { return s.process.Config() }

// Reconfigure applies new settings, and the Guard's present policy.
func (s *Server) Reconfigure(cfg *config.Config) { s.process.Reconfigure(cfg) }

// FollowTopology makes the loops use the Topology's present map.
func (s *Server) FollowTopology() { s.process.FollowTopology() }

// Draining reports whether the server has begun to shut down.
func (s *Server) Draining() bool { return s.draining.Load() }

// Counters sums the counters of all loops.
func (s *Server) Counters() *metrics.Counters {
	total, summed := &metrics.Counters{}, make(chan struct{})
	s.process.Visit(func(h *session.Hub) { h.AddCounters(total) }, func() { close(summed) })
	select {
	case <-summed:
	case <-s.done:
	}
	return total
}

// Run serves until ctx ends. It then stops accepting, and gives clients
// timeouts.shutdown to reach a command boundary.
func (s *Server) Run(ctx context.Context) error {
	defer s.release()
	s.paceCollector()
	loops, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	for _, l := range s.loops {
		loops.Go(l.run)
	}
	select {
	case <-ctx.Done():
		s.drain()
	case <-failed.Done():
	}
	for _, l := range s.loops {
		l.stop()
	}
	return loops.Wait()
}

func (s *Server) drain() {
	s.draining.Store(true)
	limit := s.Config().Timeouts.Shutdown
	deadline := time.After(limit)
	s.log.Info("shutting down", zap.Int64("clients", s.clients.Load()), zap.Duration("limit", limit))

	for _, l := range s.listeners {
		l.stopNewConnections()
	}
	closed := make(chan struct{})
	s.acceptor.loop.After(handshakeGrace, func() {
		for _, l := range s.listeners {
			s.acceptor.closeListener(l)
		}
		close(closed)
	})
	s.process.Visit((*session.Hub).Drain, nil)
	<-closed
	for s.clients.Load() > 0 {
		select {
		case <-s.drained:
		case <-deadline:
			s.log.Warn("closing clients that have not finished", zap.Int64("clients", s.clients.Load()))
			return
		}
	}
}

func (s *Server) clientLeft() {
	if s.clients.Add(-1) == 0 && s.draining.Load() {
		select {
		case s.drained <- struct{}{}:
		default:
		}
	}
}

func (s *Server) closeListeners() {
	for _, l := range s.listeners {
		l.stopNewConnections()
		_ = unix.Close(l.attachment.FD)
	}
}

func (s *Server) release() {
	s.running.Lock()
	defer s.running.Unlock()
	s.stopped = true
	close(s.done)
	for _, l := range s.loops {
		l.close()
	}
	if s.acceptor != nil {
		_ = unix.Close(s.acceptor.spareFD)
	}
}
