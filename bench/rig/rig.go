// Package rig starts Redis and the proxies under test on loopback, each on its
// cores, and reads their CPU time and memory.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/respguard/respguard/test/launch"
)

const (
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

// Process is a proxy that the rig started. The caller must Stop it.
type Process struct {
	Addr string
	// Admin is respguard's HTTP address.
	Admin string

	ports  []*launch.Port
	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// command is how to start one proxy, in a directory of its own.
type command struct {
	binary string
	args   []string
	// config is written to configFile in that directory.
	config string
	addr   string
	cores  []int
}

const configFile = "server.conf"

func (r *Rig) start(ctx context.Context, c command) (*Process, error) {
	dir, err := os.MkdirTemp(r.Dir, "server-")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, configFile), []byte(c.config), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p := &Process{Addr: c.addr, dir: dir, cmd: exec.CommandContext(ctx, c.binary, c.args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.Env = Environ()
	if err := startOn(p.cmd, c.cores); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // Explain reports an early exit
		close(p.exited)
	}()
	err = p.await(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.addr)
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

// Environ is the environment without the user's own settings of respguard,
// which could point it, or its mirror, at a real server.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RESPGUARD_") })
}

// await polls until ready returns nil.
func (p *Process) await(ctx context.Context, ready func() error) error {
	timeout := time.After(launch.Timeout)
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
			return fmt.Errorf("not ready after %v: %w", launch.Timeout, err)
		case <-time.After(pollInterval):
		}
	}
}

// Log is all that the process has printed.
func (p *Process) Log() ([]byte, error) { return os.ReadFile(filepath.Join(p.dir, "log")) }

// Explain adds the end of the process's log to err, if the process has exited.
func (p *Process) Explain(err error) error {
	select {
	case <-p.exited:
		log, _ := p.Log()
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
	releaseAll(p.ports)
}

func releaseAll(ports []*launch.Port) {
	for _, port := range ports {
		port.Release()
	}
}

// CPU is the time that the process has run.
func (p *Process) CPU() (time.Duration, error) { return cpuTime(p.cmd.Process.Pid) }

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

// Machine names the processor, the number of cores and the system.
func Machine() string {
	text := fmt.Sprintf("%d cores, %s/%s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	if model := CPUModel(); model != "" {
		return model + ", " + text
	}
	return text
}
