package hits

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
	"github.com/respguard/respguard/test/redistest"
)

// lookingUp returns a running rig whose look-ups go to upstream.
func lookingUp(t *testing.T, upstream address.Address) *rig {
	t.Helper()
	cfg := config.Default()
	cfg.Upstream = upstream
	tracker, err := topology.NewTracker(cfg, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	var tracking sync.WaitGroup
	tracking.Go(func() { tracker.Run(t.Context()) })
	t.Cleanup(tracking.Wait)
	redistest.Eventually(t, "the upstream is known", func() bool { return tracker.Current().Known })
	r := newRig(cfg)
	r.options.Tracker = tracker
	t.Cleanup(r.run())
	return r
}

// touch records a hit that says nothing of its key, and waits for the look-up.
func (r *rig) touch(t *testing.T, db int, keys ...string) *Snapshot {
	t.Helper()
	for _, key := range keys {
		r.tap.Record(&Hit{Action: Observed, Rule: "big_read", Command: "DUMP", Key: []byte(key), DB: db})
	}
	var s *Snapshot
	redistest.Eventually(t, "the keys are looked up", func() bool {
		s = r.Snapshot()
		for _, e := range s.Keys {
			if e.TTLMillis == nil && !e.Gone {
				return false
			}
		}
		return true
	})
	return s
}

func must(t *testing.T, conn *redistest.Conn, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if reply := conn.Do(strings.Fields(command)...); reply[0] == '-' {
			t.Fatalf("%s: %s", command, reply)
		}
	}
}

func TestLookupFindsTypeSizeAndTTL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	conn := redistest.Dial(t, server.Addr)
	must(t, conn, "AUTH secret", "SELECT 2", "HSET h a 1 b 2", `SET doc {"a":1} EX 1000`, "SET text [note]", "RPUSH l a b c", "XADD x * a 1")
	r := lookingUp(t, server.Address())

	s := r.touch(t, 2, "h", "doc", "text", "l", "x", "missing")
	for key, want := range map[string]string{"h": "hash 2 false -1", "text": "string 0 false -1", "l": "list 3 false -1", "x": "stream 1 false -1"} {
		e := find(t, s.Keys, key)
		equal(t, key, fmt.Sprint(e.Type, " ", e.Elements, e.JSON, *e.TTLMillis), want)
		equal(t, key+" has a size and advice on its TTL", (e.Bytes > 0) == (e.Type != "stream") && strings.Contains(strings.Join(e.Advice, " "), "no TTL"), true)
	}
	if doc := find(t, s.Keys, "doc"); !doc.JSON || doc.Bytes != 7 || *doc.TTLMillis < 900_000 || *doc.TTLMillis > 1_000_000 {
		t.Errorf("doc: %+v", doc)
	}
	equal(t, "gone", find(t, s.Keys, "missing").Gone, true)
	equal(t, "the pattern's TTL", *find(t, s.Patterns, "h").TTLMillis, -1)

	must(t, conn, "RPUSH l d e")
	r.touch(t, 2, "l")
	redistest.Eventually(t, "the growth is seen", func() bool {
		growth := find(t, r.Snapshot().Keys, "l").Growth
		return growth != nil && growth.Elements == 2
	})
	redistest.Eventually(t, "no connection is held", func() bool { return !strings.Contains(conn.Do("CLIENT", "LIST"), "cmd=memory") })
}

func TestLookupsAreCountedAndAskOnlyWhatIsQuick(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	must(t, conn, "HSET h f 1", "SET s v", "XADD x * a 1")
	r := lookingUp(t, server.Address())
	r.touch(t, 0, "h", "s", "x", "missing")

	calls := map[string]int{}
	for _, match := range regexp.MustCompile(`cmdstat_(type|pttl|[a-z]+len|getrange|memory)[^:]*:calls=(\d+)`).FindAllStringSubmatch(conn.Do("INFO", "commandstats"), -1) {
		calls[match[1]], _ = strconv.Atoi(match[2])
	}
	equal(t, "commands", fmt.Sprint(calls), "map[getrange:1 hlen:1 memory:1 pttl:4 strlen:1 type:4 xlen:1]")
	equal(t, "probes", r.Probes(), 13)
	equal(t, "the memory of a huge set or a module's value is asked for", memoryIsQuick(command.Set, 2_000_000) || memoryIsQuick(command.ModuleType, -1), false)
}

func TestLookupKeepsIdleTimesWhereRedisCan(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	must(t, conn, "HSET small f 1")
	_, dump, _ := strings.Cut(strings.TrimSuffix(conn.Do("DUMP", "small"), "\r\n"), "\r\n")
	equal(t, "restore", conn.Do("RESTORE", "idle", "0", dump, "IDLETIME", "100000"), "+OK\r\n")
	equal(t, "elements", lookingUp(t, server.Address()).touch(t, 0, "idle").Keys[0].Elements, 1)
	stillIdle := len(conn.Do("OBJECT", "IDLETIME", "idle")) > len(":999\r\n")
	equal(t, "still idle", stillIdle, conn.Do("CLIENT", "NO-TOUCH", "ON") == "+OK\r\n")
}

func TestARetryStormOnOneKeyGetsFewLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, lookups := newRig(config.Default()), 0
		for range 2 * time.Minute / lookupRound {
			for range 100 {
				r.tap.Record(blocked("cart:42"))
			}
			r.Totals()
			keys, _ := r.dueLookups()
			lookups += len(keys)
			time.Sleep(lookupRound)
		}
		equal(t, "look-ups in two minutes", lookups, 8) // after 0, 1, 3, 7, 15, 31, 61 and 91 seconds
	})
}

func TestLookupOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	keys := []string{"b", "c", "a"} // slots 3300, 7365 and 15495
	for i, key := range keys {
		must(t, redistest.Dial(t, cluster.Primaries[i].Addr), "SADD "+key+" x y")
	}
	for _, e := range lookingUp(t, cluster.Primaries[0].Address()).touch(t, 0, keys...).Keys {
		equal(t, e.Key, fmt.Sprint(e.Type, e.Elements), "set2")
	}
}

func TestLookupMakesDoWithFewPermissions(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	must(t, conn, "ACL SETUSER proxy on >pw ~* +type +pttl +hello", "HSET a f 1", "HSET b f 1")
	upstream := server.Address()
	upstream.Username, upstream.Password = "proxy", "pw"
	r := lookingUp(t, upstream)
	equal(t, "type", r.touch(t, 0, "a").Keys[0].Type, "hash")
	must(t, conn, "ACL LOG RESET")
	r.touch(t, 0, "b")
	equal(t, "denials for the second key", conn.Do("ACL", "LOG"), "*0\r\n")
}

func TestLookupRestsWhenTheLoginFails(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	r := lookingUp(t, address.Address{Network: "tcp", Addr: server.Addr})
	in, err := newInspector(r.options, &r.probes)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		found, rest := in.inspect(context.Background(), []subject{{"k", 0, KindKey}})
		equal(t, "found", len(found), 0)
		equal(t, "rest", rest, deniedPause)
	}
	equal(t, "probes", r.Probes(), 0)
	equal(t, "notes in the log", r.logs.FilterField(zap.String("reply", "NOAUTH")).Len(), 1)
}

func TestLookupsAreRationedAndRefusedKeysComeFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(config.Default())
		for i := range 100 {
			r.tap.Record(observed("page:" + strconv.Itoa(i)))
		}
		r.tap.Record(blocked("cart:42"))
		r.tap.Record(&Hit{Action: Blocked, Rule: "keys", Subject: rules.Pattern, Command: "KEYS", Key: []byte("*")})
		r.Totals()
		keys, more := r.dueLookups()
		equal(t, "round", fmt.Sprint(len(keys), more, " ", keys[0].name, " ", keys[1].name[:5]), "10 true cart:42 page:")

		time.Sleep(lookupExpiry)
		keys, more = r.dueLookups()
		equal(t, "round after the hits have stopped", fmt.Sprint(len(keys), more), "0 false")
	})
}
