// Package redistest starts real Redis servers for tests, on free loopback ports.
//
// REDIS_SERVER picks the program; the default is redis-server on PATH. With no server a test fails: it never skips.
package redistest

import (
	"cmp"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/test/launch"
)

// Server is one redis-server process. It is killed when its test ends.
type Server struct {
	*launch.Redis

	t      testing.TB
	mu     sync.Mutex
	client *redis.Client
}

var findBuild = sync.OnceValues(func() (launch.Build, error) {
	return launch.Find(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
})

// Installed returns the build that REDIS_SERVER names, or else the one on PATH.
// It fails the test if there is none.
func Installed(t testing.TB) launch.Build {
	t.Helper()
	build, err := findBuild()
	if err != nil {
		t.Fatalf("redistest: %v\nThese tests need a real server: run `make test`, which installs one, or set REDIS_SERVER.", err)
	}
	return build
}

// FreePort returns a loopback TCP port that is the test's own until it ends.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := launch.ReservePort()
	check(t, err)
	t.Cleanup(port.Release)
	return port.Number
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
}

// Start runs a server with DEBUG enabled and no persistence, and waits until it serves.
// args are added to its command line, as in "--requirepass", "secret", and override the defaults.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	check(t, s.Start(t.Context(), args...))
	return s
}

// StartWithConfigFile is Start for a server that has a config file, which CONFIG REWRITE needs.
func StartWithConfigFile(t testing.TB, path string) *Server {
	t.Helper()
	s := newServer(t)
	s.ConfigFile = path
	check(t, s.Start(t.Context()))
	return s
}

// StartTLS is Start for a server that speaks only TLS on Addr, with pki's server certificate.
// It asks for no client certificate unless args hold "--tls-auth-clients", "yes".
func StartTLS(t testing.TB, pki *PKI, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	check(t, s.Start(t.Context(), append([]string{
		"--port", "0", "--tls-port", strconv.Itoa(s.Port), "--tls-auth-clients", "no",
		"--tls-cert-file", pki.ServerCert, "--tls-key-file", pki.ServerKey, "--tls-ca-cert-file", pki.CA,
	}, args...)...))
	options := s.options()
	options.TLSConfig = pki.ClientConfig()
	s.client = redis.NewClient(options)
	return s
}

func newServer(t testing.TB) *Server {
	t.Helper()
	server, err := launch.NewRedis(Installed(t))
	check(t, err)
	s := &Server{Redis: server, t: t}
	t.Cleanup(func() {
		if s.client != nil {
			s.client.Close()
		}
		s.Close()
	})
	return s
}

// Address is the server as an upstream, with the password that --requirepass gave it.
func (s *Server) Address() address.Address {
	return address.Address{Network: "tcp", Addr: s.Addr, Password: s.Password()}
}

func (s *Server) options() *redis.Options {
	options := s.Address().Options(nil)
	options.ReadTimeout, options.WriteTimeout = launch.Timeout, launch.Timeout
	return options
}

// Client returns the server's one RESP2 client, logged in if --requirepass was given. It is closed when the test ends.
func (s *Server) Client() *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		s.client = redis.NewClient(s.options())
	}
	return s.client
}

// Stop shuts the server down as SIGTERM does, and waits. Its port stays reserved.
func (s *Server) Stop() {
	s.t.Helper()
	s.signal(syscall.SIGTERM)
	s.Thaw()
	select {
	case <-s.Process().Done():
	case <-time.After(launch.Timeout):
		s.t.Errorf("redistest: %s did not stop:\n%s", s.Addr, s.Log())
		s.Kill()
	}
}

// Restart stops the server if it runs, and starts it again with the same port, directory and arguments.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	check(s.t, s.StartAgain(s.t.Context()))
}

// Freeze suspends the server: its sockets stay open and nothing is answered.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw resumes a frozen server.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal os.Signal) {
	_ = s.Process().Cmd.Process.Signal(signal) // fails only when it has already ended
}

// Eventually waits until done returns true, and fails the test if that takes too long.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(launch.Timeout); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting after %v for %s", launch.Timeout, what)
		}
	}
}
