// Package observe tests hit logs, metrics, the admin API, report and demo on the real binary.
package observe

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const hitsTotal = "respguard_guard_hits_total"

// fill adds n numbered elements with HSET, SADD or RPUSH.
func fill(t *testing.T, conn *redistest.Conn, command, key string, n int) {
	t.Helper()
	args := []string{command, key}
	for i := range n {
		args = append(args, "e"+strconv.Itoa(i))
		if command == "HSET" {
			args = append(args, "v")
		}
	}
	expect(t, conn, ":", args...)
}

// expect fails unless a command's reply starts with the prefix.
func expect(t *testing.T, conn *redistest.Conn, prefix string, args ...string) {
	t.Helper()
	if reply := conn.Do(args...); !strings.HasPrefix(reply, prefix) {
		t.Fatalf("%s: got %.200q, want %q", args[0], reply, prefix)
	}
}

func dialAs(t *testing.T, proxy *harness.Proxy, name string) *redistest.Conn {
	t.Helper()
	conn := proxy.Dial()
	expect(t, conn, "+OK", "CLIENT", "SETNAME", name)
	return conn
}

// pipeline sends the commands that line makes, a hundred at a time, and reads the replies.
func pipeline(conn *redistest.Conn, n int, line func(i int) []string) {
	for start := 0; start < n; start += 100 {
		var requests strings.Builder
		for i := start; i < min(start+100, n); i++ {
			requests.WriteString(redistest.Encode(line(i)...))
		}
		conn.Write(requests.String())
		for range min(100, n-start) {
			conn.ReadRaw()
		}
	}
}

func snapshot(t *testing.T, proxy *harness.Proxy) *hits.Snapshot {
	t.Helper()
	var s hits.Snapshot
	if status, body := proxy.Get("/api/v1/keys"); status != http.StatusOK || json.Unmarshal([]byte(body), &s) != nil {
		t.Fatalf("/api/v1/keys: %d %s", status, body)
	}
	return &s
}

// waitEntry returns a key's entry once it satisfies ready.
func waitEntry(t *testing.T, proxy *harness.Proxy, key string, ready func(*hits.Entry) bool) (entry hits.Entry) {
	t.Helper()
	harness.Eventually(t, "the entry of "+key, func() bool {
		for _, entry = range snapshot(t, proxy).Keys {
			if entry.Key == key && ready(&entry) {
				return true
			}
		}
		return false
	})
	return entry
}

func lookedUp(e *hits.Entry) bool { return e.TTLMillis != nil }

// logged sums the counts of the hit lines that have the fields.
func logged(proxy *harness.Proxy, want harness.Fields) (count int) {
	want["msg"] = "big key"
	for _, line := range proxy.Logs(want) {
		n, _ := strconv.Atoi(line.Text("count"))
		count += n
	}
	return count
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
