package demo

import (
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/redistest"
)

// The proxy's handshake, probes and permission check must mean the same on both.
func TestStoreAnswersTheProxyAsRedisDoes(t *testing.T) {
	store, err := StartStore()
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	embedded, redis := redistest.Dial(t, store.Address().Addr), redistest.Dial(t, redistest.Start(t).Addr)
	for _, line := range []string{
		"HELLO", "HSET h a 1", "HLEN h", "SCARD h", "TYPE h", "PTTL h", "MEMORY USAGE h", "MEMORY USAGE h SAMPLES 0", "MEMORY USAGE absent",
		"MULTI", "DEL h", "UNLINK h", "HSCAN h 0", "DISCARD", "MULTI", "DEL h", "GET", "EXEC", "EXISTS h", "HSCAN h 0", "HSCAN absent 0",
		"HELLO 3", "HELLO", "MEMORY USAGE absent", "SELECT 1", "HLEN h",
	} {
		got, want := embedded.Do(strings.Fields(line)...), redis.Do(strings.Fields(line)...)
		if onlyType := want[0] == '-' || strings.Contains(line, "HELLO") || strings.Contains(line, "USAGE h"); got != want && (!onlyType || got[0] != want[0]) {
			t.Errorf("%s: got %q, Redis says %q", line, got, want)
		}
	}
	embedded.Do("SELECT", "0")
	if size, _ := strconv.Atoi(strings.Trim(embedded.Do("MEMORY", "USAGE", cartKey), ":\r\n")); size < 10*cartFields {
		t.Errorf("%d fields would pass for small at %d bytes", cartFields, size)
	}
}
