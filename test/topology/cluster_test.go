package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// site is a Cluster of three primaries with a proxy in front.
type site struct {
	*redistest.Cluster
	proxy *harness.Proxy
}

func startSite(t *testing.T, replicasEach int, o harness.Options, serverArgs ...string) site {
	t.Helper()
	cluster := redistest.StartCluster(t, 3, replicasEach, serverArgs...)
	o.Upstream = cluster.Primaries[0].Addr
	return site{cluster, harness.Start(t, o)}
}

// each runs cases one after another on one site, each with a new client and no keys.
func (s site) each(t *testing.T, cases map[string]func(*testing.T, site, *redistest.Conn)) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			for _, primary := range s.Primaries {
				do(t, primary, "FLUSHALL")
			}
			run(t, s, redistest.Dial(t, s.proxy.Addr))
		})
	}
}

func TestClusterLooksLikeOneRedis(t *testing.T) {
	t.Parallel()
	startSite(t, 0, harness.Options{Threads: 2, Config: "exemptions: [{command: MGET, max_elements: 20000, reason: a wide split}]"}).each(t, map[string]func(*testing.T, site, *redistest.Conn){
		"routes by slot":           routesBySlot,
		"splits across slots":      splitsAcrossSlots,
		"scans on any proxy":       scansOnAnyProxy,
		"fans out":                 fansOut,
		"scripts and functions":    runsScripts,
		"transactions":             runsTransactions,
		"watch":                    watches,
		"blocking":                 blocks,
		"pub/sub":                  publishes,
		"sharded pub/sub":          publishesSharded,
		"clear errors":             givesClearErrors,
		"guards":                   guards,
		"large values":             carriesLargeValues,
		"one-node cluster":         describesOneNode,
		"go-redis, plain":          servesPlainClient,
		"go-redis, cluster client": servesClusterClient,
		"rueidis":                  servesRueidis,
	})
}

func routesBySlot(t *testing.T, s site, c *redistest.Conn) {
	redirects := s.proxy.Metric("respguard_redirects_total")
	var pipeline strings.Builder
	for i := range 900 {
		pipeline.WriteString(redistest.Encode("INCR", tags[i%3]+"n"))
	}
	c.Write(pipeline.String())
	for i := range 900 {
		expectNext(t, c, fmt.Sprintf(":%d\r\n", i/3+1))
	}
	for i, primary := range s.Primaries {
		if got := do(t, primary, "GET", tags[i]+"n"); got != "300" {
			t.Errorf("primary %d counted %s", i, got)
		}
		if got := s.proxy.Metric("respguard_shard_commands_total", `shard="`+primary.Addr+`"`); got < 300 {
			t.Errorf("the metric of shard %d is %v", i, got)
		}
	}
	if got := s.proxy.Metric("respguard_redirects_total"); got != redirects {
		t.Errorf("%v commands went to the wrong node first", got-redirects)
	}
}

func splitsAcrossSlots(t *testing.T, _ site, c *redistest.Conn) {
	harness.Expect(t, c, `MSET a 1 b 2 c 3 a 4 "" 5 ; MGET c nope a b a "" ; EXISTS a b nope a ; TOUCH a b c nope ; DEL a b nope ; UNLINK c "" a`,
		ok, array(bulk("3"), "$-1\r\n", bulk("4"), bulk("2"), bulk("4"), bulk("5")), ":3", ":3", ":2", ":2")
	harness.Expect(t, c, `MSET a 1 b ; EXISTS a b ; MGET ; MSETNX a 1 b 2 ; RENAME a b ; SUNION a b ; MSETNX {a}1 1 {a}2 2`,
		"-ERR wrong number of arguments", ":0", "-ERR wrong number of arguments", crossSlot, crossSlot, crossSlot, ":1")
	harness.Expect(t, c, `HELLO 3 ; SET b 1 ; MGET a b`, "%", ok, array("_\r\n", bulk("1")))

	set, get, want := []string{"MSET"}, []string{"MGET"}, []string(nil)
	for i := range 20_000 {
		key := "k" + strconv.Itoa(i)
		set, get, want = append(set, key, key), append(get, key), append(want, bulk(key))
	}
	if c.Do(set...) != "+OK\r\n" || c.Do(get...) != array(want...) {
		t.Error("20,000 keys did not come back in order")
	}
}

func scansOnAnyProxy(t *testing.T, s site, c *redistest.Conn) {
	var want, got []string
	for i := range 500 {
		want = append(want, "k"+strconv.Itoa(i))
		c.Do("MSET", want[i], "v", "other"+want[i], "v")
	}
	proxies := []*harness.Proxy{s.proxy, harness.Start(t, harness.Options{Upstream: s.Primaries[2].Addr})}
	for step, cursor := 0, uint64(0); step == 0 || cursor != 0; step++ {
		keys, next, err := proxies[step%2].Client().Scan(t.Context(), cursor, "k*", 50).Result()
		if err != nil || step > 1000 {
			t.Fatalf("step %d: %v", step, err)
		}
		got, cursor = append(got, keys...), next
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(slices.Compact(got), want) {
		t.Errorf("SCAN gave %d keys of %d", len(got), len(want))
	}
	harness.Expect(t, c, `SCAN x ; SCAN 0 COUNT 0 ; SCAN`, "-ERR invalid cursor", "-ERR syntax", "-ERR wrong number")
}

func fansOut(t *testing.T, s site, c *redistest.Conn) {
	harness.Expect(t, c, `RANDOMKEY ; SET a 1 ; RANDOMKEY ; MSET b 1 c 1 ; DBSIZE ; FLUSHDB ; DBSIZE`,
		"$-1", ok, bulk("a"), ok, ":3", ok, ":0")
	harness.Expect(t, c, `MSET a 1 b 1 c 1 ; CLUSTER COUNTKEYSINSLOT 15495 ; FLUSHALL ASYNC ; EXISTS a b c ; FLUSHALL nope`,
		ok, ":1", ok, ":0", "-ERR syntax")
	harness.Must(t, c, `CONFIG SET slowlog-max-len 77`)
	for _, primary := range s.Primaries {
		if got := do(t, primary, "CONFIG", "GET", "slowlog-max-len"); !strings.Contains(got, "77") {
			t.Errorf("%s has %s", primary.Addr, got)
		}
	}
}

func runsScripts(t *testing.T, s site, c *redistest.Conn) {
	sha := strings.Fields(c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])"))[1]
	harness.Expect(t, c, strings.ReplaceAll(`EVALSHA # 1 a ; EVALSHA # 1 b ; EVALSHA # 1 c ; EVALSHA # 2 a b ; SCRIPT EXISTS # 00`, "#", sha),
		":1", ":1", ":1", crossSlot, array(":1\r\n", ":0\r\n"))
	do(t, s.Primaries[1], "SCRIPT", "FLUSH")
	harness.Expect(t, c, `SCRIPT EXISTS `+sha+` ; SCRIPT KILL ; EVAL "return 7" 0`, array(":0\r\n"), "-NOTBUSY", ":7")
	// An error that only looks like a redirect is the script's own reply, and the script has run.
	harness.Expect(t, c, `EVAL "redis.call('INCR', KEYS[1]) return {err='MOVED 1 `+s.Primaries[0].Addr+`'}" 1 a ; GET a`, "-MOVED 1 ", bulk("2"))
	if s.Primaries[0].AtLeast(7, 0) {
		harness.Expect(t, c, `FUNCTION LOAD REPLACE "#!lua name=lib\nredis.register_function('f', function(k) return k[1] end)" ; `+
			`FCALL f 1 a ; FCALL f 1 b ; FCALL f 1 c ; FUNCTION FLUSH ; FCALL f 1 c`, bulk("lib"), bulk("a"), bulk("b"), bulk("c"), ok, "-ERR")
	}
}

// expectOneByOne is harness.Expect for a client that waits for each reply.
func expectOneByOne(t *testing.T, c *redistest.Conn, text string, prefixes ...string) {
	t.Helper()
	for i, words := range harness.Commands(text) {
		if got := c.Do(words...); !strings.HasPrefix(got, prefixes[i]) {
			t.Fatalf("%q: got %q, want %q", words, got, prefixes[i])
		}
	}
}

func runsTransactions(t *testing.T, _ site, c *redistest.Conn) {
	for _, expect := range []func(string, ...string){
		func(text string, want ...string) { t.Helper(); harness.Expect(t, c, text, want...) },
		func(text string, want ...string) { t.Helper(); expectOneByOne(t, c, text, want...) },
	} {
		harness.Must(t, c, `FLUSHALL`)
		expect(`MULTI ; PING ; INCR {a}1 ; MGET {a}1 {a}2 ; EXEC`, ok, queued, queued, queued, array("+PONG\r\n", ":1\r\n", array(bulk("1"), "$-1\r\n")))
		expect(`MULTI ; INCR a ; INCR b ; EXEC ; EXISTS a b`, ok, queued, crossSlot, "-EXECABORT", ":0")
		expect(`MULTI ; MSET a 1 b 1 ; EXEC`, ok, crossSlot, "-EXECABORT")
		expect(`MULTI ; INCR a ; DISCARD ; EXISTS a ; EXEC ; MULTI ; EXEC`, ok, queued, ok, ":0", "-ERR EXEC without", ok, "*0")
		expect(`MULTI ; INCR a ; GET ; EXEC`, ok, queued, "-ERR wrong number", "-EXECABORT")
		expect(`MULTI ; SET c x ; INCR c ; BLPOP {c}l 0 ; EXEC`, ok, queued, queued, queued, "*3\r\n+OK\r\n-ERR value")
		// A value that reads like a redirect is only a value.
		expect(`MULTI ; SET a "\r\n-MOVED 15495 127.0.0.1:1\r\n" ; INCR {a}once ; GET a ; EXEC ; GET {a}once`, ok, queued, queued, queued, "*3", bulk("1"))
	}
}

func watches(t *testing.T, s site, c *redistest.Conn) {
	other := redistest.Dial(t, s.proxy.Addr)
	harness.Expect(t, c, `WATCH a ; GET a ; GET b`, ok, "$-1", "$-1")
	harness.Must(t, other, `SET a theirs`)
	harness.Expect(t, c, `MULTI ; SET a mine ; EXEC ; GET a`, ok, queued, "*-1", bulk("theirs"))
	expectOneByOne(t, c, `WATCH a {a}2 ; MULTI ; SET a mine ; EXEC`, ok, ok, queued, array("+OK\r\n"))
	harness.Expect(t, c, `WATCH a b ; WATCH a ; WATCH b ; MULTI ; SET b 1 ; EXEC`, crossSlot, ok, crossSlot, ok, crossSlot, "-EXECABORT")
	harness.Expect(t, c, `WATCH c ; UNWATCH ; SET c 1 ; MULTI ; SET b 1 ; EXEC`, ok, ok, ok, ok, queued, "*1")
}

func blocks(t *testing.T, s site, c *redistest.Conn) {
	harness.Expect(t, c, `BLPOP a b 0`, crossSlot)
	c.Write(harness.Pipeline(`BLPOP {a}1 {a}2 0 ; INCR b`))
	harness.WaitStat(t, s.Primaries[2], "blocked_clients:", 1)
	// As on one server, what is sent after a blocking call runs after it.
	harness.Expect(t, redistest.Dial(t, s.proxy.Addr), `SET b 10 ; RPUSH {a}2 job`, ok, ":1")
	expectNext(t, c, array(bulk("{a}2"), bulk("job")))
	expectNext(t, c, ":11\r\n")
}

func publishes(t *testing.T, s site, c *redistest.Conn) {
	harness.Expect(t, c, `SUBSCRIBE news ; PSUBSCRIBE n* ; PING ; GET a`,
		array(bulk("subscribe"), bulk("news"), ":1\r\n"), array(bulk("psubscribe"), bulk("n*"), ":2\r\n"), array(bulk("pong"), bulk("")), "-ERR Can't execute")
	other := redistest.Dial(t, s.proxy.Addr)
	harness.Expect(t, other, `PUBSUB NUMSUB news x ; PUBSUB CHANNELS ; PUBSUB NUMPAT ; PUBLISH news 1`,
		array(bulk("news"), ":1\r\n", bulk("x"), ":0\r\n"), array(bulk("news")), ":1", ":2")
	do(t, s.Primaries[2], "PUBLISH", "news", "2")
	for _, text := range []string{"1", "2"} {
		expectNext(t, c, array(bulk("message"), bulk("news"), bulk(text)))
		expectNext(t, c, array(bulk("pmessage"), bulk("n*"), bulk("news"), bulk(text)))
	}
	harness.Expect(t, c, `UNSUBSCRIBE ; PUNSUBSCRIBE ; GET a`, "*3", "*3", "$-1")
}

func publishesSharded(t *testing.T, s site, c *redistest.Conn) {
	if !s.Primaries[0].AtLeast(7, 0) {
		harness.Expect(t, c, `SSUBSCRIBE a`, "-ERR unknown command")
		return
	}
	other := redistest.Dial(t, s.proxy.Addr)
	for i, channel := range []string{"a", "b", "c"} {
		harness.Expect(t, c, `SSUBSCRIBE `+channel, array(bulk("ssubscribe"), bulk(channel), fmt.Sprintf(":%d\r\n", i+1)))
		harness.Expect(t, other, `SPUBLISH `+channel+` hello`, ":1")
		expectNext(t, c, array(bulk("smessage"), bulk(channel), bulk("hello")))
	}
	harness.Expect(t, other, `PUBSUB SHARDCHANNELS ; PUBSUB SHARDNUMSUB a b`, "*3", array(bulk("a"), ":1\r\n", bulk("b"), ":1\r\n"))
	c.Send("SUNSUBSCRIBE")
	for left := 2; left >= 0; left-- {
		if got := c.ReadRaw(); !strings.HasSuffix(got, fmt.Sprintf(":%d\r\n", left)) {
			t.Fatalf("with %d channels left: %q", left, got)
		}
	}
	harness.Expect(t, c, `GET a`, "$-1")
}

func givesClearErrors(t *testing.T, _ site, c *redistest.Conn) {
	for _, text := range []string{`WAIT 1 0`, `CLIENT TRACKING ON`, `MONITOR`, `CLUSTER FAILOVER`, `CLUSTER SETSLOT 1 STABLE`} {
		if got := harness.Ask(t, c, text)[0]; !strings.HasPrefix(got, "-ERR") || !strings.Contains(got, "Cluster") {
			t.Errorf("%s: %q", text, got)
		}
	}
	harness.Expect(t, c, `SELECT 0 ; SELECT 1 ; NOPE a ; GET a`, ok, "-ERR", "-ERR unknown command", "$-1")
}

func guards(t *testing.T, s site, c *redistest.Conn) {
	for i, primary := range s.Primaries {
		key := tags[i] + "big"
		do(t, primary, "EVAL", "for i = 1, 10001 do redis.call('SADD', KEYS[1], 'm' .. i) end return 1", 1, key)
		harness.Expect(t, c, fmt.Sprintf(`SMEMBERS %[1]s ; SCARD %[1]s ; MULTI ; SMEMBERS %[1]s ; EXEC`, key), "-BIGKEY", ":10001", ok, "-BIGKEY", "-EXECABORT")
		s.proxy.WaitLog(harness.Fields{"msg": "big key", "action": "blocked", "key": key, "shard": primary.Addr})
	}
	harness.Expect(t, c, `KEYS * ; SADD small x ; SMEMBERS small`, "-BIGKEY", ":1", array(bulk("x")))

	paging := harness.Start(t, harness.Options{Upstream: s.Primaries[1].Addr, Config: "rules: {keys: paginate, big_read: paginate}"})
	harness.Expect(t, paging.Dial(), `KEYS *big ; SMEMBERS {a}big`, "*3\r\n", "*10001\r\n")

	unlinks := harness.Stat(t, s.Primaries[2], "cmdstat_unlink:calls=")
	harness.Expect(t, c, `DEL {a}big {b}big {c}big nope`, ":3")
	if harness.Stat(t, s.Primaries[2], "cmdstat_unlink:calls=") == unlinks {
		t.Error("a big key was deleted with DEL")
	}
}

func carriesLargeValues(t *testing.T, s site, c *redistest.Conn) {
	value := strings.Repeat("0123456789abcdef", 3<<16)
	if c.Do("SET", "a", value) != "+OK\r\n" || c.Do("MSET", "b", value, "c", "x") != "+OK\r\n" ||
		c.Do("MGET", "a", "c", "b") != array(bulk(value), bulk("x"), bulk(value)) {
		t.Error("values of 3 MiB did not come back")
	}
	s.proxy.WaitLog(harness.Fields{"msg": "big key", "command": "MGET", "key": "b", "shard": s.Primaries[0].Addr})
}

func TestClusterWithPassword(t *testing.T) {
	t.Parallel()
	s := startSite(t, 0, harness.Options{}, "--requirepass", "secret")

	// A proxy that has no login of its own says what it lacks.
	if got, _ := func() (string, error) {
		c := s.proxy.Dial()
		c.Write(harness.Pipeline(`AUTH secret ; GET a`))
		first, err := c.TryRead()
		second, _ := c.TryRead()
		return first + second, err
	}(); !strings.Contains(got, "CLUSTER SLOTS") {
		t.Errorf("without a login in the address: %q", got)
	}
	s.proxy.WaitLog(harness.Fields{"level": "error", "msg": "the upstream cannot be served"})

	c := harness.Start(t, harness.Options{Upstream: "redis://:secret@" + s.Primaries[1].Addr}).Dial()
	harness.Expect(t, c, `GET a ; MGET a b ; CLUSTER SLOTS ; DBSIZE ; AUTH wrong`, "-NOAUTH", "-NOAUTH", "-NOAUTH", "-NOAUTH", "-WRONGPASS")
	harness.Expect(t, c, `AUTH secret ; MSET a 1 b 2 c 3 ; ACL SETUSER reader on >pw ~* +@read ; AUTH reader pw`, ok, ok, ok, ok)
	harness.Expect(t, c, `MGET a b c ; MSET a 2 b 2 ; FLUSHALL`, array(bulk("1"), bulk("2"), bulk("3")), "-NOPERM", "-NOPERM")
}
