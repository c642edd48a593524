//go:build linux

package safety

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	ok   = "+OK\r\n"
	pong = "+PONG\r\n"
	null = "$-1\r\n"
)

// measured runs the build whose memory means something.
var measured = harness.Options{Plain: true}

func bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func inMiB(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/mib) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// served returns a new client that has had a reply.
func served(t testing.TB, p *harness.Proxy) *redistest.Conn {
	t.Helper()
	c := redistest.Dial(t, p.Addr)
	harness.Expect(t, c, "PING", pong)
	return c
}

func expectReply(t testing.TB, c *redistest.Conn, want string) {
	t.Helper()
	if got := c.ReadRaw(); got != want {
		t.Fatalf("got %.100q (%d bytes), want %.100q (%d bytes)", got, len(got), want, len(want))
	}
}

// expectStream reads want so many times over. It bypasses c's buffer, which must be empty.
func expectStream(t testing.TB, c *redistest.Conn, want string, times int, pause time.Duration) {
	t.Helper()
	got := make([]byte, len(want))
	for i := range times {
		check(t, c.NetConn.SetReadDeadline(time.Now().Add(c.Timeout)))
		if _, err := io.ReadFull(c.NetConn, got); err != nil {
			t.Fatalf("reading piece %d of %d: %v", i+1, times, err)
		}
		if string(got) != want {
			t.Fatalf("piece %d of %d is %.60q, want %.60q", i+1, times, got, want)
		}
		time.Sleep(pause)
	}
}

// expectEnd reads until the proxy closes the connection.
func expectEnd(t testing.TB, c *redistest.Conn) {
	t.Helper()
	check(t, c.NetConn.SetReadDeadline(time.Now().Add(c.Timeout)))
	if _, err := io.Copy(io.Discard, c.NetConn); os.IsTimeout(err) {
		t.Fatal("the connection is still open")
	}
}

// expectOnServer asks the server itself.
func expectOnServer(t testing.TB, server *redistest.Server, commands string, prefixes ...string) {
	t.Helper()
	c := redistest.Dial(t, server.Addr)
	defer c.Close()
	harness.Expect(t, c, commands, prefixes...)
}

// writeInBackground writes text so many times over, and then delivers the outcome.
func writeInBackground(conn net.Conn, text string, times int) <-chan error {
	done := make(chan error, 1)
	go func() {
		piece, err := []byte(text), conn.SetWriteDeadline(time.Now().Add(3*harness.Timeout))
		for i := 0; i < times && err == nil; i++ {
			_, err = conn.Write(piece)
		}
		done <- err
	}()
	return done
}

// waitUntilStill waits until the proxy has stopped reading requests and replies.
func waitUntilStill(t testing.TB, p *harness.Proxy) {
	t.Helper()
	moved, since := -1.0, time.Now()
	harness.Eventually(t, "the traffic to stop", func() bool {
		m := p.Metrics()
		if now := m.Sum("respguard_request_bytes_total") + m.Sum("respguard_reply_bytes_total"); now != moved {
			moved, since = now, time.Now()
		}
		return time.Since(since) > 250*time.Millisecond
	})
}

// waitReceived waits until the proxy has sent on so many of a command.
func waitReceived(p *harness.Proxy, command string, count int) {
	p.WaitMetric(float64(count), "respguard_commands_total", `command="`+command+`"`)
}

func waitClosedFor(p *harness.Proxy, cause string, count int) {
	p.WaitMetric(float64(count), "respguard_clients_closed_total", `cause="`+cause+`"`)
}

// expectNothingHeld is for a proxy whose clients have all gone.
func expectNothingHeld(p *harness.Proxy) {
	p.WaitMetric(0, "respguard_clients")
	p.WaitMetric(0, "respguard_buffered_bytes")
	p.WaitMetric(0, "respguard_links", `kind="dedicated"`)
	p.WaitMetric(0, "respguard_links", `kind="retired"`)
}

// peakRSS is the kernel's high-water mark, so no spike falls between two samples.
func peakRSS(t testing.TB, p *harness.Proxy) int64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	check(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	peak, err := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
	check(t, err)
	return peak * kib
}

func expectPeakUnder(t testing.TB, p *harness.Proxy, limit int64) {
	t.Helper()
	peak := peakRSS(t, p)
	t.Logf("peak RSS %s, limit %s", inMiB(peak), inMiB(limit))
	if peak >= limit {
		t.Error("the proxy used too much memory")
	}
}

func descriptors(t testing.TB, p *harness.Proxy) int { return descriptorsOfKind(t, p, "") }

// descriptorsOfKind counts those whose target starts with kind, as in "pipe:".
func descriptorsOfKind(t testing.TB, p *harness.Proxy, kind string) (count int) {
	t.Helper()
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID()))
	check(t, err)
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil && strings.HasPrefix(target, kind) {
			count++
		}
	}
	return count
}

// writeFile replaces a file in one step.
func writeFile(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path+".new", []byte(text), 0o600))
	check(t, os.Rename(path+".new", path))
}

func freeAddr(t testing.TB) string { return fmt.Sprintf("127.0.0.1:%d", redistest.FreePort(t)) }

// wrapperScript returns a program that runs the shell command setUp, and then respguard.
func wrapperScript(t *testing.T, setUp string) string {
	t.Helper()
	script := filepath.Join(t.TempDir(), "respguard")
	text := fmt.Appendf(nil, "#!/bin/sh\n%s\nexec '%s' \"$@\"\n", setUp, harness.Binary(t))
	// A child that another test forked now would hold the file open for writing, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(script, text, 0o700))
	return script
}

// fillHash makes a hash that the default policy will not let anyone read whole.
func fillHash(t testing.TB, server *redistest.Server, key string) {
	t.Helper()
	const script = `for i = 1, 10001 do redis.call('HSET', KEYS[1], i, i) end return 1`
	check(t, server.Client().Eval(t.Context(), script, []string{key}).Err())
}
