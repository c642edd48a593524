package admin

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/redis/address"
)

// scene is a proxy's state, which a test sets by hand.
type scene struct {
	options  Options
	tap      *hits.Tap
	cfg      atomic.Pointer[config.Config]
	down     atomic.Bool
	lazyfree atomic.Pointer[lazyfree.Status]

	mu       sync.Mutex
	counters metrics.Counters
}

func newScene() *scene {
	s := &scene{}
	s.cfg.Store(config.Default())
	s.options = Options{
		Addr: "127.0.0.1:0", Version: "v1.2.3", Logger: zap.NewNop(), Config: s.cfg.Load, LogDrops: func() uint64 { return 0 },
		Lazyfree: s.lazyfree.Load,
		Hits:     hits.NewRecorder(hits.Options{Logger: zap.NewNop(), Config: s.cfg.Load}),
		Counters: func() *metrics.Counters {
			var sum metrics.Counters
			s.count(sum.Add)
			return &sum
		},
		Ready: func() error {
			if s.down.Load() {
				return errors.New("redis.internal:6379: connection refused")
			}
			return nil
		},
	}
	s.tap = s.options.Hits.NewTap()
	return s
}

func (s *scene) count(change func(*metrics.Counters)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.counters)
}

func (s *scene) listen(t *testing.T) *Server {
	t.Helper()
	server, err := Listen(s.options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

// ask sends "METHOD path" to the handler of a server on loopback or elsewhere.
func (s *scene) ask(loopback bool, request, host, authorization string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequest(method, path, http.NoBody)
	r.Host = host
	r.Header.Set("Authorization", authorization)
	w := httptest.NewRecorder()
	routes(s.options, newGate(s.options.Addr, loopback, s.options.Token)).ServeHTTP(w, r)
	return w
}

var (
	publicPaths  = []string{"/healthz", "/readyz", "/metrics"}
	privatePaths = []string{"/", "/api/v1/keys", "/api/v1/stats", "/api/v1/policy", "/debug/pprof/", "/debug/pprof/heap"}
)

func TestWhoMaySeeWhat(t *testing.T) {
	for name, c := range map[string]struct {
		loopback                   bool
		token, host, authorization string
		public, private            int
	}{
		"loopback":                    {true, "", "127.0.0.1:9380", "", 200, 200},
		"through a tunnel":            {true, "", "LOCALHOST:8000", "", 200, 200},
		"IPv6 loopback":               {true, "", "[::1]:9380", "", 200, 200},
		"a foreign name":              {true, "", "rebound.example:9380", "", 403, 403},
		"a name that looks local":     {true, "", "127.0.0.1.example", "", 403, 403},
		"a foreign name with a token": {true, "s3cret", "localhost.example", "Bearer s3cret", 403, 403},
		"loopback with a token set":   {true, "s3cret", "localhost", "", 200, 401},
		"elsewhere, no token set":     {false, "", "localhost", "Bearer ", 200, 403},
		"elsewhere, none sent":        {false, "s3cret", "proxy.example", "", 200, 401},
		"elsewhere, a wrong one":      {false, "s3cret", "proxy.example", "Bearer s3cre", 200, 401},
		"elsewhere, as a bearer":      {false, "s3cret", "proxy.example", "bearer s3cret", 200, 200},
		"elsewhere, as a password":    {false, "s3cret", "proxy.example", "Basic bWU6czNjcmV0", 200, 200},
	} {
		s := newScene()
		s.options.Token, s.options.Pprof = c.token, true
		check := func(paths []string, want int) {
			for _, path := range paths {
				if got := s.ask(c.loopback, "GET "+path, c.host, c.authorization).Code; got != want {
					t.Errorf("%s: %s gave %d, want %d", name, path, got, want)
				}
			}
		}
		check(publicPaths, c.public)
		check(privatePaths, c.private)
	}
}

func TestNoPathLeadsRoundTheToken(t *testing.T) {
	s := newScene()
	s.options.Token = "s3cret"
	for _, path := range []string{"/metrics/../api/v1/keys", "/healthz/%2e%2e/api/v1/keys", "//api/v1/keys", "/metrics/", "/api/v1/keys?token=s3cret"} {
		if got := s.ask(false, "GET "+path, "proxy.example", "").Code; got == http.StatusOK {
			t.Errorf("%s gave %d", path, got)
		}
	}
}

func TestItIsReadOnlyAndPprofIsOptIn(t *testing.T) {
	s := newScene()
	for request, want := range map[string]int{
		"POST /api/v1/keys": 405, "DELETE /api/v1/keys": 405, "PUT /metrics": 405, "HEAD /healthz": 200, "GET /debug/pprof/": 404, "GET /other": 404,
	} {
		if got := s.ask(true, request, "localhost", "").Code; got != want {
			t.Errorf("%s gave %d, want %d", request, got, want)
		}
	}
	s.options.Pprof = true
	if got := s.ask(true, "GET /debug/pprof/cmdline", "localhost", "").Code; got != http.StatusNotFound {
		t.Errorf("the command line, which may hold a password, gave %d", got)
	}
}

func TestReadinessGivesItsCauseOnlyToInsiders(t *testing.T) {
	s := newScene()
	s.down.Store(true)
	for _, loopback := range []bool{true, false} {
		w := s.ask(loopback, "GET /readyz", "localhost", "")
		if w.Code != http.StatusServiceUnavailable || strings.Contains(w.Body.String(), "redis.internal") != loopback {
			t.Errorf("loopback %v: %d %s", loopback, w.Code, w.Body)
		}
	}
	if got := s.ask(true, "GET /healthz", "localhost", "").Code; got != http.StatusOK {
		t.Errorf("liveness must not depend on Redis: %d", got)
	}
}

func TestNoSecretIsServed(t *testing.T) {
	s, cfg := newScene(), config.Default()
	cfg.Upstream = address.Address{Network: "tcp", Addr: "redis.internal:6379", Username: "proxy", Password: "hunter2"}
	cfg.AdminToken, cfg.Sentinel.Password, cfg.RedactKeys = "hunter2", "hunter2", true
	cfg.Exemptions = []config.Exemption{{Key: "inbox:hunter2@example.com", Reason: "migration"}}
	cfg.Throttles = []config.Throttle{{Key: "inbox:hunter2@example.com", PerSecond: new(1.0)}}
	s.cfg.Store(cfg)
	for _, path := range []string{"/", "/api/v1/stats", "/api/v1/policy", "/metrics"} {
		if w := s.ask(true, "GET "+path, "localhost", ""); w.Code != http.StatusOK || strings.Contains(w.Body.String(), "hunter2") {
			t.Errorf("%s: %d %s", path, w.Code, w.Body)
		}
	}
}

func TestANewServerTakesOverTheAddress(t *testing.T) {
	s := newScene()
	old := s.listen(t)
	s.options.Addr, s.options.ShareAddr, s.options.Version = old.Addr(), true, "v2"
	s.listen(t)
	old.Close()
	response, err := http.Get("http://" + old.Addr() + "/api/v1/stats")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"version":"v2"`) {
		t.Errorf("got %s", body)
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	server := newScene().listen(t)
	var last net.Conn
	for range maxConnections + 1 {
		conn, err := net.Dial("tcp", server.Addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		last = conn
	}
	_ = last.SetReadDeadline(time.Now().Add(readTimeout / 2))
	if _, err := last.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("one connection too many: %v", err)
	}
}
