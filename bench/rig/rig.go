// Package rig starts Redis and the proxies under test on loopback, each on its
// cores, and reads their CPU time and memory.
package rig

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	host = "127.0.0.1"
	// Ports lie below the range for outgoing connections, which would race for
	// them, and so do the Cluster bus ports above them.
	firstPort, portCount, busOffset = 12000, 10000, 10000

	startTimeout = 30 * time.Second
	pollInterval = 5 * time.Millisecond
	logTailBytes = 400
)

// Rig owns a scratch directory and the division of the cores.
type Rig struct {
	Dir string
	// Pinning says in words which cores are whose.
	Pinning    string
	proxyCores []int
	maxFiles   uint64
}

// New makes a Rig. The caller must Close it.
func New() (*Rig, error) {
	// Go raises its own limit on descriptors, but passes on only one that is set.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "respguard-bench-")
	return &Rig{Dir: dir, Pinning: "Nothing was pinned to a core.", maxFiles: files.Cur}, err
}

// Pin keeps one core for the proxies, and puts this process and Redis on the
// rest. Where that cannot be done, Pinning says why.
func (r *Rig) Pin() {
	proxy, rest, err := splitCores()
	if err != nil {
		r.Pinning = fmt.Sprintf("Nothing was pinned to a core: %v.", err)
		return
	}
	r.proxyCores = proxy
	r.Pinning = "The proxy had one core; Redis and the load shared the other."
	if len(rest) > 1 {
		r.Pinning = fmt.Sprintf("The proxy had one core; Redis and the load shared the other %d.", len(rest))
	}
}

// Close removes the scratch directory.
func (r *Rig) Close() { _ = os.RemoveAll(r.Dir) }

// Process is a server that the rig started. The caller must Stop it.
type Process struct {
	Addr string
	// Admin is respguard's HTTP address.
	Admin string

	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch is how to start one server, in a directory of its own.
type launch struct {
	binary string
	args   []string
	// config is written to configFile in that directory.
	config string
	addr   string
	cores  []int
}

const configFile = "server.conf"

func (r *Rig) start(ctx context.Context, l launch) (*Process, error) {
	dir, err := os.MkdirTemp(r.Dir, "server-")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, configFile), []byte(l.config), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p := &Process{Addr: l.addr, dir: dir, cmd: exec.CommandContext(ctx, l.binary, l.args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	// The user's own settings could point the proxy, or its mirror, at a real server.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RESPGUARD_") })
	if err := startOn(p.cmd, l.cores); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // Explain reports an early exit
		close(p.exited)
	}()
	err = p.await(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

// await polls until ready returns nil.
func (p *Process) await(ctx context.Context, ready func() error) error {
	timeout := time.After(startTimeout)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
			return p.Explain(errors.New("did not start"))
		case <-timeout:
			return fmt.Errorf("not ready after %v: %w", startTimeout, err)
		case <-time.After(pollInterval):
		}
	}
}

// Explain adds the end of the process's log to err, if the process has exited.
func (p *Process) Explain(err error) error {
	select {
	case <-p.exited:
		log, _ := os.ReadFile(filepath.Join(p.dir, "log"))
		if crash := strings.Index(string(log), "\npanic: "); crash >= 0 {
			log = log[:min(len(log), crash+logTailBytes)]
		}
		return fmt.Errorf("%w (%v, log: %q)", err, p.cmd.ProcessState, log[max(0, len(log)-logTailBytes):])
	case <-time.After(50 * time.Millisecond): // its sockets close before it can be waited for
		return err
	}
}

// Stop kills the process and removes its files.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
	_ = os.RemoveAll(p.dir)
}

// lastPort counts up from a random start, so that no port is chosen twice before it is bound.
var lastPort = func() *atomic.Int32 {
	var port atomic.Int32
	port.Store(rand.Int32N(portCount))
	return &port
}()

func freeAddr(ctx context.Context) (addr, port string, err error) {
	free := func(port int) bool {
		var listener net.Listener
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		return err == nil && listener.Close() == nil
	}
	for range 100 {
		if n := firstPort + int(lastPort.Add(1))%portCount; free(n) && free(n+busOffset) {
			return net.JoinHostPort(host, strconv.Itoa(n)), strconv.Itoa(n), nil
		}
	}
	return "", "", fmt.Errorf("no free port on %s: %w", host, err)
}

// field returns what follows "name:" in text with one such pair on a line, as INFO and /proc have.
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

// Version asks a program for its version number; it is empty if it gives none.
func Version(ctx context.Context, binary, flag string) string {
	out, _ := exec.CommandContext(ctx, binary, flag).CombinedOutput()
	return string(versionNumber.Find(out))
}
