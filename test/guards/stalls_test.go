package guards

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// names returns n distinct words of a command.
func names(n int) string { return strings.ReplaceAll(pairs(n), " v", "") }

func eval(script, rest string) string { return fmt.Sprintf("EVAL %q %s", script, rest) }

func TestWideCommands(t *testing.T) {
	s := start(t, "")
	fits, over := names(limit), names(limit+1)
	s.expect("MGET"+fits+" ; MGET"+over+" ; HMGET h"+over+" ; EXISTS"+over+" ; SUNION"+over, array(limit), refused, refused, refused, refused)
	s.expect("HMGET h"+strings.Repeat(over, 40)+" ; PING", refused, "+PONG") // which is dropped as it arrives
	s.wholeAndPiecemeal("MULTI ; INCR n ; MGET"+over+" ; EXEC ; EXISTS n", "+OK", queued, refused, aborted, ":0")
	s.hit(harness.Fields{"action": "blocked", "rule": "big_read", "command": "HMGET", "key": "h"})
	s.wantCalls("hmget", 0)

	s.expect("SADD s"+over+" ; SREM s"+strings.Repeat(over, 40)+" ; DEL"+over, ":10001", ":10001", ":0")
	for _, command := range []string{"SADD", "SREM", "DEL"} {
		s.hit(harness.Fields{"action": "observed", "rule": "big_write", "command": command})
	}
	s.waitHits(3, "big_write", "observed")

	harness.Expect(t, s.login("u", "~* +@all -mget"), "MGET"+over, "-NOPERM")
	blocking := harness.Start(t, harness.Options{Upstream: s.server.Addr, Config: "rules: {big_write: block}"})
	harness.Expect(t, blocking.Dial(), "SADD s"+over+" ; DEL"+over+" ; SADD s"+fits, refused, refused, ":10000")
	observing := harness.Start(t, harness.Options{Upstream: s.server.Addr, Config: "mode: observe"})
	harness.Expect(t, observing.Dial(), "EXISTS"+over+" ; EXISTS"+strings.Repeat(over, 40), ":0", ":0")
	observing.WaitMetric(2, "respguard_guard_hits_total", `rule="big_read"`, `action="would_block"`)
}

func TestABigStringIsRefusedOnceItHasBeenSeen(t *testing.T) {
	s := start(t, "rules: {big_read: {max_bytes: 100KiB}}", "--threads", "2")
	s.admin("SETRANGE big 199999 x ; SET small v")
	s.expect("GET big", "$200000")
	for range 3 { // on every loop
		harness.Expect(t, s.Dial(), "GET small ; GET big ; GET small ; MGET small big ; GETRANGE big 0 9", "$1", refused, "$1", refused, "$10")
	}
	s.wantCalls("get", 7)
	s.hit(harness.Fields{"action": "blocked", "rule": "big_read", "command": "GET", "key": "big", "bytes": 200000})
	s.wholeAndPiecemeal("MULTI ; GET big ; EXEC", "+OK", refused, aborted)
	harness.Expect(t, s.login("u", "~small +@all"), "GET big", "-NOPERM")
	s.admin("SET big v")
	s.expect("GET big", "$1")

	for _, size := range []int{200_000, 5_000_000} {
		key := fmt.Sprint("written", size)
		s.expect(fmt.Sprintf("SET %s %s ; GET %[1]s ; SET %[1]s v ; GET %[1]s", key, strings.Repeat("v", size)), "+OK", refused, "+OK", "$1")
	}
}

func TestExpiryAndFlushesAreMadeLazy(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{}, "--lazyfree-lazy-expire", "no", "--lazyfree-lazy-user-flush", "no")
	for i, command := range []string{"EXPIRE big 0", "PEXPIRE big -1", fmt.Sprint("EXPIREAT big ", time.Now().Unix()-60)} {
		s.fill("hash", "big", limit+1)
		s.expect(command+" ; EXISTS big ; "+command, ":1", ":0", ":0")
		s.hit(harness.Fields{"action": "rewritten", "rule": "big_del", "command": strings.Fields(command)[0], "key": "big"})
		harness.WaitStat(t, s.server, "lazyfreed_objects:", i+1)
	}
	s.fill("hash", "big", limit+1)
	s.expect("MULTI ; EXPIRE big 100 ; EXPIRE big 0 ; EXEC", "+OK", queued, queued, "*2\r\n:1\r\n:1\r\n")
	harness.WaitStat(t, s.server, "lazyfreed_objects:", 4)

	s.fill("hash", "big", limit+1)
	harness.Expect(t, s.login("u", "~* +@all -expire"), "EXPIRE big 0 ; EXISTS big", "-NOPERM", ":1")
	harness.Expect(t, s.login("v", "~* +@all -unlink"), "EXPIRE big 0 ; EXISTS big", ":1", ":0")

	s.expect("SET k v ; FLUSHDB ; DBSIZE ; SET k v ; MULTI ; FLUSHALL ; EXEC ; DBSIZE", "+OK", "+OK", ":0", "+OK", "+OK", queued, "*1\r\n+OK", ":0")
	harness.WaitStat(t, s.server, "lazyfreed_objects:", 6)
}

func TestScriptsAreJudgedBeforeTheyRun(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	s.admin("HSET small f v ; CONFIG RESETSTAT")
	const count = "return #redis.call('HGETALL', KEYS[1])"
	s.expect(eval(count, "1 big")+" ; "+eval(count, "1 small")+" ; "+eval("return redis.call('KEYS', '*')", "0"), refused, ":2", refused)
	s.hit(harness.Fields{"action": "blocked", "rule": "big_read", "command": "EVAL", "key": "big", "elements": limit + 1})
	s.hit(harness.Fields{"action": "blocked", "rule": "keys", "command": "EVAL", "key": "*"})
	s.wholeAndPiecemeal("MULTI ; INCR n ; "+eval(count+" + 1", "1 big")+" ; EXEC ; EXISTS n", "+OK", queued, refused, aborted, ":0")

	sha := s.server.Client().ScriptLoad(t.Context(), count+" + 2").Val()
	s.expect("EVALSHA "+sha+" 1 big", ":20004") // the proxy has not seen its text
	s.expect(fmt.Sprintf("SCRIPT LOAD %q ; EVALSHA %s 1 big ; EVALSHA %[2]s 1 small", count+" + 2", sha), "$40", refused, ":4")
	s.wantCalls("hgetall", 3)
	harness.Expect(t, s.login("u", "~small +@all"), "EVALSHA "+sha+" 1 big", "-NOPERM")

	const unlock = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
	probes := s.calls("memory") + s.calls("memory|usage") + s.calls("strlen")
	s.expect("SET lock me ; "+eval(unlock, "1 lock me")+" ; "+eval(unlock, "1 lock me")+" ; "+eval("not lua", "0"), "+OK", ":1", ":0", "-ERR")
	if more := s.calls("memory") + s.calls("memory|usage") + s.calls("strlen") - probes; more != 0 {
		t.Errorf("a harmless script cost %d probes", more)
	}

	s.expect(eval("return redis.call('DEL', KEYS[1])", "1 big"), ":1")
	s.hit(harness.Fields{"action": "observed", "rule": "big_write", "command": "EVAL", "key": "big"})
}

func TestAPipelineOfNewScriptsKeepsItsOrder(t *testing.T) {
	s := start(t, "")
	var commands, want []string
	for i := range 600 {
		commands = append(commands, eval(fmt.Sprintf("redis.call('RPUSH', KEYS[1], %d) return #redis.call('LRANGE', KEYS[1], 0, -1)", i), "1 l"))
		want = append(want, fmt.Sprintf(":%d\r\n", i+1))
	}
	s.expect(strings.Join(commands, " ; "), want...)
}

func TestSlowCommandsCanBeBlocked(t *testing.T) {
	s := start(t, "rules: {slow: block}")
	spin := func(key string) string {
		return eval("local from = redis.call('TIME') repeat local now = redis.call('TIME') "+
			"until (now[1] - from[1]) * 1e6 + now[2] - from[2] > 30000 return 1", "1 "+key)
	}
	s.expect(spin("a"), ":1")
	s.hit(harness.Fields{"action": "observed", "rule": "slow", "command": "EVAL"})
	harness.Expect(t, s.Dial(), spin("a")+" ; "+spin("b"), refused, ":1")
	s.hit(harness.Fields{"action": "blocked", "rule": "slow", "command": "EVAL"})
}

func TestNewRulesOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	proxy := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr, Config: "rules: {big_read: {max_elements: 100, max_bytes: 100KiB}}"})
	c := proxy.Dial()
	for _, tag := range []string{"{a}", "{b}", "{c}"} {
		harness.Expect(t, c, strings.ReplaceAll("HSET @h"+pairs(limit+1)+" ; SETRANGE @s 200000 x", "@", tag), ":10001", ":200001")
		harness.Expect(t, c, strings.ReplaceAll(eval("return redis.call('HKEYS', KEYS[1])", "1 @h")+" ; GET @s ; MGET x y @s ; EXPIREAT @h 5 ; EXISTS @h", "@", tag),
			refused, refused, refused, ":1", ":0")
	}
	harness.Expect(t, c, "MGET"+names(101)+" ; MGET"+names(100)+" ; FLUSHALL ; DBSIZE", refused, array(100), "+OK", ":0")
}
