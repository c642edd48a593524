// Package admin is the read-only HTTP server: health checks, metrics, the
// big-key API and the dashboard.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/topology/takeover"
)

const (
	maxConnections = 256 // they draw on the same file descriptors as the proxy's clients
	maxHeaderBytes = 32 << 10
	readTimeout    = 10 * time.Second
	writeTimeout   = 30 * time.Second // pprof extends it by the length of a profile
	idleTimeout    = 2 * time.Minute
	closeTimeout   = time.Second
)

// Options configure the server. Its goroutines call the functions, several at a time.
type Options struct {
	Addr      string
	ShareAddr bool // with the process that this one takes over from
	Token     string
	Pprof     bool
	Version   string
	Logger    *zap.Logger

	Counters func() *metrics.Counters // a sum over all loops, which the caller may keep
	Ready    func() error
	Config   func() *config.Config // the settings in force
	Hits     *hits.Recorder
	Mirror   func() mirror.Stats // nil without a mirror
	LogDrops func() uint64
	Lazyfree func() *lazyfree.Status
}

// Server is a running admin server.
type Server struct {
	serving sync.WaitGroup
	http    *http.Server
	addr    string
}

// Listen starts a server, which runs until Close. A new process can listen on
// the same address before this one ends.
func Listen(options Options) (*Server, error) {
	listener, err := takeover.ListenTCP(options.Addr, options.ShareAddr, nil)
	if err != nil {
		return nil, fmt.Errorf("admin server: %w", err)
	}
	bound, _ := listener.Addr().(*net.TCPAddr)
	access := newGate(options.Addr, bound.IP.IsLoopback(), options.Token)
	if access.locked() {
		options.Logger.Warn("the admin server is not on loopback and has no admin_token, so it serves only /healthz, /readyz and /metrics")
	}
	errorLog, _ := zap.NewStdLogAt(options.Logger.Named("admin"), zap.WarnLevel) // fails only for a bad level
	s := &Server{addr: bound.String(), http: &http.Server{
		Handler: routes(options, access), ErrorLog: errorLog, ConnState: limitConnections(), MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			options.Logger.Error("the admin server stopped", zap.Error(err))
		}
	})
	return s, nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() string { return s.addr }

// Close stops the server, after a short wait for requests under way.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	s.serving.Wait() // Shutdown misses a listener that Serve has yet to begin on
}

func limitConnections() func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew && open.Add(1) > maxConnections {
			_ = conn.Close()
		}
		if state == http.StateClosed {
			open.Add(-1)
		}
	}
}
