// Package redistest starts real Redis servers for tests, on free loopback ports.
//
// REDIS_SERVER picks the program; the default is redis-server on PATH. With no server a test fails: it never skips.
package redistest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/address"
)

// patience bounds every wait. It is long because a busy CI machine is slow, not because a healthy server is.
const patience = 30 * time.Second

// Server is one redis-server process. It is killed when its test ends.
type Server struct {
	Build
	Addr string // 127.0.0.1:Port
	Port int
	Dir  string // its working directory; short enough to hold a Unix socket

	t         testing.TB
	args      []string
	readyLine string // what it logs once it serves, in lower case

	mu      sync.Mutex
	process *Process
	client  *redis.Client
}

// Start runs a server with DEBUG enabled and no persistence, and waits until it serves.
// args are added to its command line, as in "--requirepass", "secret", and override the defaults.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.configure(args)
	s.launch()
	return s
}

// StartTLS is Start for a server that speaks only TLS on Addr, with pki's server certificate.
// It asks for no client certificate unless args hold "--tls-auth-clients", "yes".
func StartTLS(t testing.TB, pki *PKI, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.configure(append([]string{
		"--port", "0", "--tls-port", strconv.Itoa(s.Port), "--tls-auth-clients", "no",
		"--tls-cert-file", pki.ServerCert, "--tls-key-file", pki.ServerKey, "--tls-ca-cert-file", pki.CA,
	}, args...))
	s.launch()
	options := s.options()
	options.TLSConfig = pki.ClientConfig()
	s.client = redis.NewClient(options)
	return s
}

func newServer(t testing.TB) *Server {
	t.Helper()
	build := Installed(t)
	port := FreePort(t)
	// t.TempDir holds the test's name, which can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
	s := &Server{Build: build, Addr: loopback(port), Port: port, Dir: dir, t: t, readyLine: "ready to accept connections"}
	t.Cleanup(func() {
		if s.client != nil {
			s.client.Close()
		}
		s.Kill()
		os.RemoveAll(dir)
	})
	return s
}

func (s *Server) configure(extra []string) {
	s.args = []string{
		"--port", strconv.Itoa(s.Port), "--bind", "127.0.0.1", "--dir", s.Dir,
		"--save", "", "--appendonly", "no", "--repl-diskless-sync-delay", "0",
	}
	if s.AtLeast(7, 0) {
		s.args = append(s.args, "--enable-debug-command", "yes", "--shutdown-timeout", "0")
	}
	s.args = append(s.args, extra...)
}

// launch learns that the server is up from its log, which works whatever its password or transport,
// and leaves no trace in its statistics.
func (s *Server) launch() {
	s.t.Helper()
	log, err := os.Create(s.logPath())
	if err != nil {
		s.t.Fatalf("redistest: %v", err)
	}
	defer log.Close()
	cmd := exec.Command(s.Path, s.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	process, err := StartProcess(cmd)
	if err != nil {
		s.t.Fatalf("redistest: %v", err)
	}
	s.mu.Lock()
	s.process = process
	s.mu.Unlock()

	deadline := time.After(patience)
	for !strings.Contains(strings.ToLower(s.Log()), s.readyLine) {
		select {
		case <-process.Done():
			s.t.Fatalf("redistest: %s ended at start-up (%v):\n%s", cmd, process.Wait(), s.Log())
		case <-deadline:
			s.t.Fatalf("redistest: %s is not ready after %v:\n%s", cmd, patience, s.Log())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "server.log") }

// Log returns what the server has printed since it last started.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Address is the server as an upstream, with the password that --requirepass gave it.
func (s *Server) Address() address.Address {
	a := address.Address{Network: "tcp", Addr: s.Addr}
	if i := slices.Index(s.args, "--requirepass"); i >= 0 && i+1 < len(s.args) {
		a.Password = s.args[i+1]
	}
	return a
}

func (s *Server) options() *redis.Options {
	options := s.Address().Options(nil)
	options.ReadTimeout, options.WriteTimeout = patience, patience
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

func (s *Server) running() *Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process
}

// PID is the id of the server's latest process.
func (s *Server) PID() int { return s.running().Cmd.Process.Pid }

// Stop shuts the server down as SIGTERM does, and waits. Its port stays reserved.
func (s *Server) Stop() {
	s.t.Helper()
	s.signal(syscall.SIGTERM)
	s.Thaw()
	select {
	case <-s.running().Done():
	case <-time.After(patience):
		s.t.Errorf("redistest: %s did not stop:\n%s", s.Addr, s.Log())
		s.Kill()
	}
}

// Kill ends the server as a crash does, and waits. Its port stays reserved.
func (s *Server) Kill() {
	if process := s.running(); process != nil {
		process.Kill()
	}
}

// Restart stops the server if it runs, and starts it again with the same port, directory and arguments.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.launch()
}

// Freeze suspends the server: its sockets stay open and nothing is answered.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw resumes a frozen server.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal os.Signal) {
	_ = s.running().Cmd.Process.Signal(signal) // fails only when it has already ended
}

func (s *Server) hostAndPort() (host, port string) {
	host, port, _ = net.SplitHostPort(s.Addr)
	return host, port
}

// Eventually waits until done returns true, and fails the test if that takes too long.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting after %v for %s", patience, what)
		}
	}
}
