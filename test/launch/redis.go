// Package launch starts Redis servers on free loopback ports, for the tests and the benchmarks.
// Tests use it through redistest, which turns its errors into failures and cleans up.
package launch

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Timeout bounds every wait. It is long because a busy CI machine is slow, not because a healthy server is.
const Timeout = 30 * time.Second

// Redis is a port, a directory, and the server that runs on them, if any. The caller must Close it.
type Redis struct {
	Build
	Addr string // 127.0.0.1:Port
	Port int
	Dir  string // its working directory; short enough to hold a Unix socket

	ConfigFile string // if set, the server reads it before the arguments of Start

	port      *Port
	args      []string
	readyLine string // what it logs once it serves, in lower case
	process   atomic.Pointer[Process]
}

// NewRedis reserves a port and a directory for a server that is not yet started.
func NewRedis(build Build) (*Redis, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "redis")
	if err != nil {
		port.Release()
		return nil, err
	}
	return &Redis{Build: build, Addr: port.Addr(), Port: port.Number, Dir: dir, port: port}, nil
}

// Start runs the server with DEBUG enabled and no persistence, and waits until it serves.
// args are added to its command line, as in "--requirepass", "secret", and override the defaults.
func (r *Redis) Start(ctx context.Context, args ...string) error {
	r.args = []string{
		"--port", strconv.Itoa(r.Port), "--bind", Host, "--dir", r.Dir,
		"--save", "", "--appendonly", "no", "--repl-diskless-sync-delay", "0",
	}
	if r.ConfigFile != "" {
		r.args = slices.Insert(r.args, 0, r.ConfigFile)
	}
	if r.AtLeast(7, 0) {
		r.args = append(r.args, "--enable-debug-command", "yes", "--shutdown-timeout", "0")
	}
	r.args, r.readyLine = append(r.args, args...), "ready to accept connections"
	return r.StartAgain(ctx)
}

// StartSentinel runs the server as a sentinel with these lines of configuration, and waits until it serves.
func (r *Redis) StartSentinel(ctx context.Context, config ...string) error {
	path := filepath.Join(r.Dir, "sentinel.conf")
	text := fmt.Sprintf("port %d\nbind %s\n%s\n", r.Port, Host, strings.Join(config, "\n"))
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	r.args, r.readyLine = []string{path, "--sentinel"}, "sentinel id is"
	for _, line := range config {
		if password, ok := strings.CutPrefix(line, "requirepass "); ok {
			r.args = append(r.args, "--requirepass", password) // where Password looks for it
		}
	}
	return r.StartAgain(ctx)
}

// StartAgain runs a server that has ended, with the arguments that it had.
func (r *Redis) StartAgain(ctx context.Context) error {
	log, err := os.Create(r.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(r.Path, r.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, log, log
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	r.process.Store(process)

	// Reading the log works whatever the password or transport, and leaves no trace in the server's statistics.
	deadline := time.After(Timeout)
	for !strings.Contains(strings.ToLower(r.Log()), r.readyLine) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-process.Done():
			return fmt.Errorf("%s ended at start-up (%v):\n%s", cmd, cmd.ProcessState, r.Log())
		case <-deadline:
			return fmt.Errorf("%s is not ready after %v:\n%s", cmd, Timeout, r.Log())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

func (r *Redis) logPath() string { return filepath.Join(r.Dir, "server.log") }

// Log returns what the server has printed since it last started.
func (r *Redis) Log() string {
	text, err := os.ReadFile(r.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Password is what --requirepass gave the server.
func (r *Redis) Password() string {
	if i := slices.Index(r.args, "--requirepass"); i >= 0 && i+1 < len(r.args) {
		return r.args[i+1]
	}
	return ""
}

// Process is the server's latest process, or nil before the first start.
func (r *Redis) Process() *Process { return r.process.Load() }

// PID is the id of the server's latest process.
func (r *Redis) PID() int { return r.Process().Cmd.Process.Pid }

// Kill ends the server as a crash does, and waits. Its port stays reserved.
func (r *Redis) Kill() {
	if process := r.Process(); process != nil {
		process.Kill()
	}
}

// Close kills the server, and gives up its port and directory.
func (r *Redis) Close() {
	r.Kill()
	r.port.Release()
	_ = os.RemoveAll(r.Dir)
}
