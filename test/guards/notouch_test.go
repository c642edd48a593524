package guards

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// idleHashes makes a small and a big hash that nobody has touched for an hour, and returns a test of whether that still holds.
func idleHashes(t *testing.T, server *redistest.Server, prefix string) (untouched func(key string) bool) {
	t.Helper()
	client, ctx := server.Client(), t.Context()
	for key, fields := range map[string]int{prefix + "small": 3, prefix + "big": 10_001} {
		fill := client.Eval(ctx, "for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, i) end return redis.call('DUMP', KEYS[1])", []string{key}, fields)
		if err := client.Do(ctx, "RESTORE", key, 0, fill.Val(), "REPLACE", "IDLETIME", 3600).Err(); err != nil {
			t.Fatal(fill.Err(), err)
		}
	}
	return func(key string) bool { return client.ObjectIdleTime(ctx, key).Val() >= 59*time.Minute }
}

func TestNoTouchCoversProbesAndPagination(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "rules: {big_read: paginate}"})
	if !server.AtLeast(7, 2) {
		want := redistest.Dial(t, server.Addr).Do("CLIENT", "NO-TOUCH", "ON")
		harness.Expect(t, p.Dial(), "CLIENT NO-TOUCH ON ; PING", want, "+PONG")
		return
	}
	harness.Must(t, redistest.Dial(t, server.Addr), "ACL SETUSER limited on >secret ~* +@all -client|no-touch")
	for i, c := range []struct {
		setUp     string
		untouched bool
	}{
		{"CLIENT NO-TOUCH ON", true},
		{"PING", false},
		{"CLIENT NO-TOUCH ON ; SELECT 1 ; SELECT 0 ; HELLO 3", true},
		{"WATCH other ; CLIENT NO-TOUCH ON", true},
		{"HELLO 3 ; CLIENT TRACKING ON ; CLIENT NO-TOUCH ON", true},
		{"MULTI ; CLIENT NO-TOUCH ON ; EXEC", true},
		{"MULTI ; CLIENT NO-TOUCH ON ; DISCARD", false},
		{"CLIENT NO-TOUCH ON ; CLIENT NO-TOUCH OFF", false},
		{"CLIENT NO-TOUCH ON ; CLIENT NO-TOUCH perhaps", true},
		{"CLIENT NO-TOUCH ON ; RESET", false},
		{"AUTH limited secret ; CLIENT NO-TOUCH ON", false},
	} {
		prefix, client := fmt.Sprint(i), p.Dial()
		untouched := idleHashes(t, server, prefix)
		harness.Ask(t, client, c.setUp)
		for _, key := range []string{prefix + "small", prefix + "big"} {
			harness.Ask(t, client, "HGETALL "+key) // for a tracking client, the big one is refused
			if untouched(key) != c.untouched {
				t.Errorf("after %s, HGETALL left %s untouched: %t", c.setUp, key, !c.untouched)
			}
		}
	}

	untouched, client := idleHashes(t, server, ""), p.Dial()
	harness.Must(t, client, "CLIENT NO-TOUCH ON")
	if !strings.Contains(client.Do("CLIENT", "LIST"), "flags=T") {
		t.Error("CLIENT LIST does not show the mode")
	}
	harness.Must(t, client, "AUTH limited secret ; HGETALL small")
	if !untouched("small") {
		t.Error("the mode was lost with a login as a user who may not set it")
	}
}

func TestNoTouchReachesEveryNode(t *testing.T) {
	t.Parallel()
	if !redistest.Installed(t).AtLeast(7, 2) {
		t.Skip("CLIENT NO-TOUCH came with Redis 7.2")
	}
	cluster := redistest.StartCluster(t, 2, 0)
	p := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr})
	c := p.Dial()
	harness.Must(t, c, "CLIENT NO-TOUCH ON")
	for i, tag := range []string{"{b}", "{a}"} {
		untouched := idleHashes(t, cluster.Primaries[i], tag)
		harness.Expect(t, c, "HGETALL "+tag+"small ; HGETALL "+tag+"big", "*6", "-BIGKEY")
		if !untouched(tag+"small") || !untouched(tag+"big") {
			t.Errorf("a key on primary %d was touched", i)
		}
	}
}
