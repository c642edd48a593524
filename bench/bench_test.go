package main

import (
	"context"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func bench(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), args, &out); err != nil {
		t.Fatalf("bench %q: %v\n%s", args, err, &out)
	}
	return out.String()
}

func quick(args ...string) []string {
	return append(args, "--rounds=1", "--duration=20ms", "--no-pin")
}

func TestComparesSavesAndRendersAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	saved, page := filepath.Join(dir, "run.json"), filepath.Join(dir, "page.md")
	shown := bench(t, quick("get-p256", "multi", "blpop", "pubsub", "exemptions-get", "--respguard", harness.Binary(t), "--json", saved)...)

	report, err := results.Read([]string{saved})
	if err != nil || len(report.Rows) != 5 {
		t.Fatalf("saved %+v, %v", report, err)
	}
	for _, row := range report.Rows {
		own := row.Entries[0]
		if own.Name != "respguard" || own.Median[results.Throughput] <= 0 || len(row.Verdicts) == 0 {
			t.Errorf("%s: %+v, with verdicts %+v", row.Name, own, row.Verdicts)
		}
		if runtime.GOOS == "linux" && (own.Median[results.ProxyCPU] <= 0 || own.Median[results.PeakMemory] < 1<<20) {
			t.Errorf("%s: no CPU time or memory in %v", row.Name, own.Median)
		}
	}
	if again := bench(t, "--render", saved, "--markdown", page); again != shown {
		t.Errorf("rendered again as\n%s\nin place of\n%s", again, shown)
	}
	if text, _ := os.ReadFile(page); !strings.Contains(string(text), "| exemptions-get |") {
		t.Errorf("the page is %q", text)
	}
	// There is a chart only if a peer is installed.
	if chart, err := os.ReadFile(filepath.Join(dir, "page.svg")); err == nil {
		if err := xml.Unmarshal(chart, new(struct{})); err != nil {
			t.Errorf("the chart is not XML: %v", err)
		}
	}
}

// A mix must get the replies that it expects, time after time, and a Cluster must form behind the relays.
func TestDelayedRowsAndRetriesRunDirectly(t *testing.T) {
	t.Parallel()
	saved := filepath.Join(t.TempDir(), "run.json")
	bench(t, quick("rtt-sidekiq", "rtt-cluster-blpop", "retry-xrange", "--respguard=none", "--peers=direct", "--json", saved)...)
	report, err := results.Read([]string{saved})
	if err != nil || len(report.Rows) != 3 {
		t.Fatalf("saved %+v, %v", report, err)
	}
	for _, row := range report.Rows {
		if direct := row.Entries[0]; direct.Median[results.Throughput] <= 0 {
			t.Errorf("%s: %+v", row.Name, direct)
		}
	}
	if commands := report.Rows[2].Entries[0].Median[results.RedisCommands]; commands != 1 {
		t.Errorf("with no proxy, a retry counted as %v commands", commands)
	}
}

func TestTargetKeepsToItsOwnKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	conn.Do("SET", "mine", "kept")
	untouched := func() {
		t.Helper()
		if keys := conn.Do("KEYS", "*"); keys != "*1\r\n$4\r\nmine\r\n" {
			t.Errorf("the server holds %.200q", keys)
		}
	}

	shown := bench(t, quick("--target", server.Addr, "stal?", "hgetall-hot", "blpop", "tls-c50")...)
	for _, want := range []string{"hgetall-hot: ", "blpop: ", "stall (stalls an unguarded Redis", "tls-c50 (needs servers"} {
		if !strings.Contains(shown, want) {
			t.Errorf("no %q in\n%s", want, shown)
		}
	}
	untouched()

	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- run(ctx, []string{"--target", server.Addr, "hgetall-hot", "--duration=1m"}, new(strings.Builder))
	}()
	for deadline := time.Now().Add(time.Minute); conn.Do("DBSIZE") == ":1\r\n" && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	interrupt()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted run ended with %v", err)
	}
	untouched()
}

func TestErrorsDoNotPassForSpeed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Dial(t, server.Addr).Do("ACL", "SETUSER", "default", "-hgetall")
	var out strings.Builder
	err := run(t.Context(), quick("--target", server.Addr, "hgetall-hot"), &out)
	if err == nil || !strings.Contains(out.String(), `FAILED: answered "-NOPERM`) || strings.Contains(out.String(), "/s ") {
		t.Errorf("got %v and\n%s", err, &out)
	}
}

func TestBadOptionsNameTheirCause(t *testing.T) {
	for args, want := range map[string]string{
		"get-p257":                     `no row or group is named "get-p257"`,
		"--peers=envoy":                `"envoy" is not`,
		"--rounds=0":                   "--rounds must be",
		"--duration=-1s":               "--duration must be",
		"--predixy=/missing/predixy":   "--predixy:",
		"--json=/missing/run.json":     "no directory /missing",
		"--target=":                    "needs an address",
		"--target=x:1 --profile=there": "--profile cannot be used with --target",
		"--render=README.md":           "is not a saved benchmark",
	} {
		if err := run(t.Context(), strings.Fields(args), new(strings.Builder)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
