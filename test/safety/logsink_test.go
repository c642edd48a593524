//go:build linux

package safety

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/respguard/respguard/internal/redistest"
	"github.com/respguard/respguard/test/harness"
)

// frontWithLogPipe returns a proxy that logs to a pipe, of which the test holds the other end.
func frontWithLogPipe(t *testing.T) (*harness.Proxy, *os.File) {
	pipe := filepath.Join(t.TempDir(), "log")
	check(t, syscall.Mkfifo(pipe, 0o600))
	runUnder(t, fmt.Sprintf("exec 2>'%s'", pipe))
	p := &harness.Proxy{Addr: freeAddr(t), Admin: freeAddr(t)}
	p.Process = harness.Spawn(t, "serve", "--upstream", redistest.Start(t).Addr, "--listen", p.Addr, "--admin", p.Admin, "--threads", "1")
	sink, err := os.Open(pipe)
	check(t, err)
	t.Cleanup(func() { _ = sink.Close() })
	for lines := bufio.NewScanner(sink); lines.Scan(); {
		if strings.Contains(lines.Text(), `"listening"`) {
			return p, sink
		}
	}
	t.Fatal("the proxy never listened")
	return nil, nil
}

// logUntilLinesDrop has commands refused, each with a line of its own, and checks that clients are served all along.
func logUntilLinesDrop(t *testing.T, p *harness.Proxy) {
	c, sent := served(t, p), 0
	defer c.Close()
	padding := strings.Repeat("x", 900)
	harness.Eventually(t, "log lines to be dropped", func() bool {
		for range 200 {
			sent++
			harness.Expect(t, c, fmt.Sprintf("KEYS %d%s* ; INCR n", sent, padding), "-BIGKEY", fmt.Sprintf(":%d\r\n", sent))
		}
		return p.Metric("respguard_log_dropped_total") > 0
	})
	harness.Expect(t, c, "PING", pong)
}

func TestStalledLogSinkBlocksNothing(t *testing.T) {
	p, _ := frontWithLogPipe(t)
	logUntilLinesDrop(t, p)
	p.Signal(syscall.SIGTERM)
	expectCleanExit(t, p)
}

func TestLogSinkThatGoesAwayStopsNothing(t *testing.T) {
	p, sink := frontWithLogPipe(t)
	check(t, sink.Close())
	logUntilLinesDrop(t, p)
	p.Signal(syscall.SIGTERM)
	expectCleanExit(t, p)
}
