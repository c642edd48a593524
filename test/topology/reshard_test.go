package topology

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestPipelinedIncrsThroughALiveReshard(t *testing.T) {
	t.Parallel()
	const clients, keysEach, depth = 4, 6, 120
	s := startSite(t, 0, harness.Options{Threads: 2})
	var load workers
	counts := make([][keysEach]int64, clients)
	keyOf := func(client, key int) string { return fmt.Sprintf("%s%d:%d", tags[key%3], client, key) }
	for client := range clients {
		c := s.proxy.Dial()
		var pipeline strings.Builder
		for i := range depth {
			pipeline.WriteString(redistest.Encode("INCR", keyOf(client, i%keysEach)))
		}
		load.start(t, func() bool {
			_, err := io.WriteString(c.NetConn, pipeline.String())
			for i := range depth {
				count := &counts[client][i%keysEach]
				reply, readErr := c.TryRead()
				*count++
				if err != nil || readErr != nil || reply != fmt.Sprintf(":%d\r\n", *count) {
					t.Errorf("%s: got %q (%v, %v), want %d", keyOf(client, i%keysEach), reply, err, readErr, *count)
					return false
				}
			}
			return true
		})
	}

	// Each slot goes once round all the primaries, half a slot at a time.
	for step := range 9 {
		tag, from := step%3, (step%3+step/3)%3
		m := beginMigration(t, s.Cluster, slots[tag], from, (from+1)%3)
		load.progress(t)
		for client := range clients {
			m.move(keyOf(client, tag))
		}
		load.progress(t)
		m.finish()
	}
	load.progress(t)
	load.stop()

	for client := range clients {
		for key, count := range counts[client] {
			if got := do(t, s.Primaries[key%3], "GET", keyOf(client, key)); got != fmt.Sprint(count) {
				t.Errorf("%s is %s after %d replies", keyOf(client, key), got, count)
			}
		}
	}
	if s.proxy.Metric("respguard_redirects_total") == 0 {
		t.Error("no command was redirected")
	}
}

func TestCommandsInAMigratingSlot(t *testing.T) {
	t.Parallel()
	s := startSite(t, 0, harness.Options{})
	c, blocked, watcher, subscriber := s.proxy.Dial(), s.proxy.Dial(), s.proxy.Dial(), s.proxy.Dial()
	sharded := s.Primaries[0].AtLeast(7, 0)
	harness.Must(t, c, `MSET {a}stays 1 {a}moves 2 b 3`)
	do(t, s.Primaries[2], "EVAL", "for i = 1, 10001 do redis.call('SADD', KEYS[1], 'm' .. i) end return 1", 1, "{a}big")
	harness.Must(t, watcher, `WATCH {a}moves`)
	blocked.Send("BLPOP", "{a}jobs", "0")
	harness.WaitStat(t, s.Primaries[2], "blocked_clients:", 1)
	if sharded {
		harness.Must(t, subscriber, `SSUBSCRIBE a`)
	}

	m := beginMigration(t, s.Cluster, slots[2], 2, 1)
	m.move("{a}moves")
	m.move("{a}big")
	harness.Expect(t, c, `GET {a}stays ; GET {a}moves ; INCR {a}new ; MGET b {a}moves ; SMEMBERS {a}big ; EVAL "return redis.call('GET', KEYS[1])" 1 {a}moves`,
		bulk("1"), bulk("2"), ":1", array(bulk("3"), bulk("2")), "-BIGKEY", bulk("2"))
	harness.Expect(t, c, `MULTI ; INCR {a}moves ; INCR {a}moves ; EXEC`, ok, queued, queued, array(":3\r\n", ":4\r\n"))
	expectOneByOne(t, c, `MULTI ; INCR {a}moves ; EXEC`, ok, queued, array(":5\r\n"))
	harness.Expect(t, watcher, `MULTI ; SET {a}moves lost ; EXEC`, ok, queued, "*-1")
	// A key that has moved can be watched where it is now.
	harness.Expect(t, watcher, `WATCH {a}moves ; MULTI ; SET {a}moves 6 ; EXEC`, ok, ok, queued, array("+OK\r\n"))

	both := s.proxy.Dial()
	harness.Expect(t, both, `WATCH {a}stays ; WATCH {a}moves`, ok, ok)
	both.ExpectClosed()

	// Keys on both sides cannot be read together until the slot has moved.
	c.Send("MGET", "{a}stays", "{a}moves")
	redirects := s.proxy.Metric("respguard_redirects_total")
	harness.Eventually(t, "the MGET is turned away", func() bool { return s.proxy.Metric("respguard_redirects_total") > redirects })
	m.finish()
	expectNext(t, c, array(bulk("1"), bulk("6")))

	harness.WaitStat(t, s.Primaries[1], "blocked_clients:", 1)
	harness.Must(t, c, `RPUSH {a}jobs job`)
	expectNext(t, blocked, array(bulk("{a}jobs"), bulk("job")))
	if sharded {
		// As from Redis itself, the subscriber hears that it must subscribe again.
		expectNext(t, subscriber, array(bulk("sunsubscribe"), bulk("a"), ":0\r\n"))
		harness.Must(t, subscriber, `SSUBSCRIBE a`)
		harness.Expect(t, c, `SPUBLISH a again`, ":1")
		expectNext(t, subscriber, array(bulk("smessage"), bulk("a"), bulk("again")))
	}
}
