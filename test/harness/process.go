package harness

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long because only failing tests use it up.
const Timeout = 20 * time.Second

// NoSleepAtExit is a variable that spares a process the second that the race detector sleeps at exit.
const NoSleepAtExit = "GORACE=atexit_sleep_ms=0"

const maxLoggedOutput = 8 << 10

// crashMarks are what the runtime prints for a data race or a panic, even one that net/http recovers from.
var crashMarks = []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", " [running]:", "runtime error: "}

// Process is one run of respguard. It is stopped when its test ends, and a
// panic or a data race fails that test.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	logs           parsedLogs
	exited         chan struct{}
}

// Result is what a finished run left.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a subcommand to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	p := Spawn(t, args...)
	code := p.Wait()
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: code}
}

// Spawn starts a subcommand and leaves it running.
func Spawn(t testing.TB, args ...string) *Process {
	t.Helper()
	return SpawnProgram(t, Binary(t), args...)
}

// SpawnProgram is Spawn for another build of respguard, or a script that runs it.
func SpawnProgram(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	return spawn(t, path, args, nil)
}

func spawn(t testing.TB, path string, args, env []string) *Process {
	t.Helper()
	p := &Process{t: t, cmd: exec.Command(path, args...), exited: make(chan struct{})}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "RESPGUARD_") {
			p.cmd.Env = append(p.cmd.Env, variable)
		}
	}
	p.cmd.Env = append(append(p.cmd.Env, NoSleepAtExit), env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = dieWithParent()
	if err := p.cmd.Start(); err != nil {
		t.Fatalf("starting respguard: %v", err)
	}
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code
		close(p.exited)
	}()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	stderr := p.Stderr()
	if crash := fromFirstCrash(stderr); crash != "" {
		p.t.Errorf("respguard crashed or raced:\n%s", crash[:min(len(crash), maxLoggedOutput)])
	} else if p.t.Failed() {
		p.t.Logf("respguard's stderr ends with:\n%s", stderr[max(0, len(stderr)-maxLoggedOutput):])
	}
}

// fromFirstCrash returns stderr from the line of its first crash mark on, or "" if it has none.
func fromFirstCrash(stderr string) string {
	text := "\n" + stderr
	first := len(text)
	for _, mark := range crashMarks {
		if at := strings.Index(text, mark); at >= 0 {
			first = min(first, strings.LastIndexByte(text[:at+1], '\n')+1)
		}
	}
	return text[first:]
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("sending %v: %v", signal, err)
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		p.t.Fatalf("respguard did not exit within %v", Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop asks for a graceful shutdown and returns the exit code. The log is
// complete afterwards.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends the process at once, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.exited
}

// RSS returns the resident memory in bytes. It means little with the race
// detector: see Options.Plain.
func (p *Process) RSS() int64 {
	p.t.Helper()
	kib, err := residentKiB(p.PID())
	if err != nil {
		p.t.Fatalf("reading resident memory: %v", err)
	}
	n, err := strconv.ParseInt(strings.TrimSpace(kib), 10, 64)
	if err != nil {
		p.t.Fatalf("reading resident memory: %v", err)
	}
	return n << 10
}

// Eventually fails the test unless done turns true within Timeout.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// output collects a stream while tests read it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string { return o.from(0) }

// from returns what follows the first offset bytes.
func (o *output) from(offset int) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.buffer.Bytes()[offset:])
}
