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
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// frontWithLogPipe returns a proxy that logs to a pipe, of which the test holds the other end.
func frontWithLogPipe(t *testing.T) (*harness.Proxy, *os.File) {
	pipe := filepath.Join(t.TempDir(), "log")
	check(t, syscall.Mkfifo(pipe, 0o600))
	program := wrapperScript(t, fmt.Sprintf("exec 2>'%s'", pipe))
	p := &harness.Proxy{Addr: freeAddr(t), Admin: freeAddr(t), ConfigPath: filepath.Join(t.TempDir(), "respguard.yml")}
	writeFile(t, p.ConfigPath, "rules: {big_value: {max_bytes: 1KiB}}\n")
	p.Process = harness.SpawnProgram(t, program, "serve", "--config", p.ConfigPath, "--upstream", redistest.Start(t).Addr, "--listen", p.Addr, "--admin", p.Admin)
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

// logUntilLinesDrop checks that a client is served all the while. Lines come at a
// limited rate, so it takes long, unprintable keys and a few seconds to fill the queue.
func logUntilLinesDrop(t *testing.T, p *harness.Proxy) {
	c, rounds := served(t, p), 0
	defer c.Close()
	serve := func() {
		for i := range 200 {
			key := fmt.Sprintf("%c%c:%s", 'g'+i%20, 'g'+i/20, strings.Repeat("\x01", kib))
			c.Write(redistest.Encode("KEYS", key+"*") + redistest.Encode("SET", key, strings.Repeat("v", 2*kib)))
			if reply := c.ReadRaw(); !strings.HasPrefix(reply, "-BIGKEY") {
				t.Fatalf("KEYS got %q", reply)
			}
			expectReply(t, c, ok)
		}
		rounds++
		harness.Expect(t, c, "INCR n", fmt.Sprintf(":%d\r\n", rounds))
		malformed := p.Dial() // which the loop itself logs
		malformed.Write("*x\r\n")
		expectEnd(t, malformed)
		malformed.Close()
	}
	harness.Eventually(t, "log lines to be dropped", func() bool {
		serve()
		time.Sleep(100 * time.Millisecond)
		return p.Metric("respguard_log_dropped_total") > 0
	})
	serve()
}

func TestStalledLogSinkBlocksNothing(t *testing.T) {
	t.Parallel()
	p, _ := frontWithLogPipe(t)
	logUntilLinesDrop(t, p)
	p.Signal(syscall.SIGTERM)
	expectCleanExit(t, p)
}

func TestLogSinkThatGoesAwayStopsNothing(t *testing.T) {
	t.Parallel()
	p, sink := frontWithLogPipe(t)
	check(t, sink.Close())
	logUntilLinesDrop(t, p)
	p.Signal(syscall.SIGTERM)
	expectCleanExit(t, p)
}
