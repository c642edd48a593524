package guards

import (
	"fmt"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

func TestBigHashIsRefusedOnFirstTouch(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "cart:secret", limit+1)

	refusal := s.client.Do("HGETALL", "cart:secret")
	for _, part := range []string{refused, "HGETALL", "10000", "HSCAN"} {
		if !strings.Contains(refusal, part) {
			t.Errorf("the refusal %q lacks %q", refusal, part)
		}
	}
	if strings.Contains(refusal, "secret") || strings.Contains(refusal, "10001") {
		t.Errorf("the refusal %q tells of the key", refusal)
	}
	s.wantCalls("hgetall", 0)

	s.expect("HGET cart:secret f1 ; HSCAN cart:secret 0 ; HSET cart:secret f1 new ; HLEN cart:secret", "$1\r\n1", array(2), ":0", ":10001")
	s.admin("HDEL cart:secret f1")
	s.expect("HGETALL cart:secret", array(2*limit))
	s.expect("HSET cart:secret f1 back ; HGETALL cart:secret", ":1", refused)
}

func TestWritesEarlierInThePipelineCount(t *testing.T) {
	s := start(t, "")
	s.expect("HGETALL h ; HSET h"+pairs(20000)+" ; HGETALL h ; DEL h ; HGETALL h", array(0), ":20000", refused, ":1", array(0))

	s.fill("hash", "big", limit+1)
	s.expect("HGETALL to ; RENAME big to ; HGETALL to ; HGETALL big", array(0), "+OK", refused, array(0))
	s.expect("HGETALL to ; HDEL to f1 ; HGETALL to", refused, ":1", array(2*limit))
	s.expect(`HGETALL lua ; EVAL "for i = 0, 10000 do redis.call('hset', KEYS[1], i, i) end" 1 lua ; HGETALL lua`, array(0), "$-1", refused)
	s.expect("SELECT 1 ; HGETALL lua ; SWAPDB 0 1 ; HGETALL lua ; SELECT 0 ; HGETALL lua", "+OK", array(0), "+OK", refused, "+OK", array(0))
}

func TestAReadBehindABlockedCallIsJudgedWhenItRuns(t *testing.T) {
	s := start(t, "")
	s.client.Write(harness.Pipeline("BLPOP q 0 ; HGETALL h"))
	harness.WaitStat(t, s.server, "blocked_clients:", 1)
	harness.Must(t, s.Dial(), "HSET h"+pairs(limit+1)+" ; RPUSH q job")
	s.client.ReadRaw()
	if got := s.client.ReadRaw(); !strings.HasPrefix(got, refused) {
		t.Errorf("HGETALL = %.80q", got)
	}
}

func TestKeysIsRefusedHoweverItIsSpelled(t *testing.T) {
	s := start(t, "")
	s.admin("SET k v")
	for _, wire := range []string{
		harness.Pipeline("KEYS *"), harness.Pipeline("keys k"), harness.Pipeline("kEyS none*"),
		"KEYS *\r\n", " \t keys  '*' \n", `"K\x45YS" *` + "\r\n", `KE"YS" *` + "\r\n", "*2\r\n$4\r\nKEYSxx$1\r\n*\r\n",
	} {
		c := s.Dial()
		for _, b := range []byte(wire) {
			c.Write(string(b))
		}
		if got := c.ReadRaw(); !strings.HasPrefix(got, refused) || !strings.Contains(got, "SCAN") {
			t.Errorf("%q = %q", wire, got)
		}
	}
	s.wantCalls("keys", 0)
}

// Redis matches some names, and all options, only as far as a NUL.
func TestNulSlipsPastNoGuard(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "h", limit+1)
	s.fill("zset", "z", limit+1)
	for range 20 {
		s.expect(`KEYS ; "KEYS\x00x" * ; HGETALL none ; "HGETALL\x00" h`, "-ERR wrong", "-ERR unknown", array(0), "-ERR unknown")
	}
	s.expect(`MULTI ; "KEYS\x00x" * ; EXEC`, "+OK", "-ERR unknown", aborted)
	s.expect(`CLIENT "REPLY\x00x" OFF ; PING`, "-ERR", "+PONG")
	s.expect(`ZRANGE z -inf +inf "BYSCORE\x00x" ; ZRANGEBYSCORE z -inf +inf LIMIT 0 1 "LIMIT\x00x" 0 -1`, refused, refused)
	s.wantCalls("keys", 0)
	s.wantCalls("hgetall", 20)
}

func TestReadsAreJudgedByTheirCost(t *testing.T) {
	s := start(t, "")
	const n = limit + 2000
	for kind := range adders {
		s.fill(kind, kind, n)
	}
	s.fill("set", "tiny", 3)
	s.fill("set", "half", limit/2+1)
	s.expectEach([][2]string{
		{"HKEYS hash", refused}, {"HVALS hash", refused}, {"SMEMBERS set", refused}, {"SMEMBERS tiny", array(3)},

		{"LRANGE list 0 49", array(50)}, {"LRANGE list 0 -1", refused}, {"LRANGE list 0 9999", array(limit)}, {"LRANGE list 0 10000", refused},
		{"LRANGE list -10000 -1", array(limit)}, {"LRANGE list -10001 -1", refused}, {"LRANGE list 2000 -1", array(limit)},
		{"LRANGE list 1999 9223372036854775807", refused}, {"LRANGE list 11990 999999", array(10)}, {"LRANGE list -1 0", array(0)},

		{"ZRANGE zset 0 -1", refused}, {"ZREVRANGE zset 0 -1", refused}, {"ZRANGE zset 0 9999 WITHSCORES", array(2 * limit)},
		{"ZRANGEBYSCORE zset -inf +inf", refused}, {"ZRANGEBYSCORE zset 1 (10001", array(limit)}, {"ZRANGEBYSCORE zset 1 10001", refused},
		{"ZRANGEBYSCORE zset -inf +inf LIMIT 0 10", array(10)}, {"ZRANGEBYSCORE zset -inf +inf LIMIT 0 -1", refused},
		{"ZRANGE zset +inf -inf BYSCORE REV", refused}, {"ZRANGE zset -inf +inf BYSCORE REV", array(0)}, {"ZREVRANGEBYSCORE zset 20 11", array(10)},
		{"ZRANGEBYLEX lex - +", refused}, {"ZRANGE lex [00001 [00005 BYLEX", array(5)}, {"ZREVRANGEBYLEX lex + -", refused},
		{"ZRANGESTORE out zset 0 -1", refused}, {"ZRANGESTORE out zset 0 9", ":10"},

		{"XRANGE stream - +", refused}, {"XREVRANGE stream + -", refused}, {"XRANGE stream - + COUNT 10", array(10)},
		{"XRANGE stream 100 109", array(10)}, {"XRANGE stream (2000-0 +", array(limit)}, {"XRANGE stream 2000 +", refused},
		{"XINFO STREAM stream FULL COUNT 0", refused}, {"XINFO STREAM stream FULL", "*"},

		{"SUNION tiny set", refused}, {"SUNION half half", refused}, {"SINTER set tiny", array(3)}, {"SINTER set set", refused},
		{"SDIFF tiny set", array(0)}, {"SDIFF set tiny", refused}, {"SUNIONSTORE out set", refused}, {"SINTERSTORE set2 tiny set", ":3"},
		{"ZUNION 1 set", refused}, {"ZUNIONSTORE out 2 tiny zset", refused}, {"ZINTER 2 zset tiny", array(3)}, {"ZDIFF 2 zset tiny", refused},

		{"SORT list LIMIT 0 1", refused}, {"SORT list BY nosort LIMIT 0 5", array(5)}, {"SORT tiny ALPHA", array(3)},
		{"SRANDMEMBER set 5", array(5)}, {"SRANDMEMBER set 10001", refused}, {"SRANDMEMBER tiny 50000", array(3)}, {"SRANDMEMBER tiny -50000", refused},
		{"HRANDFIELD hash -10001", refused}, {"ZRANDMEMBER zset 10001", refused},
		{"DUMP hash", refused}, {"DUMP tiny", "$"}, {"COPY list copy", refused}, {"COPY tiny copy", ":1"},

		{"LPOP list 10001", refused}, {"SPOP set 10001", refused}, {"ZPOPMIN zset 10001", refused}, {"SPOP tiny 50000", array(3)},
		{"LLEN list", ":12000"}, {"SCARD set", ":12000"}, {"ZCARD zset", ":12000"},

		{"HGETALL list", "-WRONGTYPE"}, {"LRANGE list 00 -1", "-ERR value is not an integer"}, {"ZRANGE zset 0 -1 NONSENSE", "-ERR syntax"},
	})
	if s.server.AtLeast(7, 0) {
		s.expectEach([][2]string{
			{"LMPOP 2 none list LEFT COUNT 10001", refused}, {"BZMPOP 0 1 zset MIN COUNT 10001", refused}, {"BLMPOP 0 1 list LEFT COUNT 2", array(2)},
			{"SINTERCARD 2 set set", refused}, {"SORT_RO list", refused},
		})
	}
}

func TestRedis8Types(t *testing.T) {
	s := start(t, "rules: {big_read: {max_elements: 100}}")
	for adder, cases := range map[string][][2]string{
		"'vadd', 'vectors', 'VALUES', 2, i, 1, i": {{"VRANDMEMBER vectors 101", refused}, {"VRANDMEMBER vectors 5", array(5)}},
		"'arset', 'cells', i, i":                  {{"ARGETRANGE cells 0 100", refused}, {"ARGETRANGE cells 0 99", array(100)}},
	} {
		if s.direct.Do("EVAL", "for i = 1, 150 do redis.call("+adder+") end", "0")[0] == '-' {
			// This server lacks the type, and the client must hear that from it.
			cases = [][2]string{{cases[0][0], "-ERR unknown command"}}
		}
		s.expectEach(cases)
	}
}

func TestBoundedReadsSendNoProbe(t *testing.T) {
	s := start(t, "")
	s.fill("list", "list", limit+1)
	relay := harness.StartRelay(t, s.server.Addr)
	c := harness.Start(t, harness.Options{Upstream: relay.Addr}).Dial()
	harness.Must(t, c, "LRANGE list 0 49 ; ZRANGEBYSCORE z -inf +inf LIMIT 0 10 ; XRANGE x - + COUNT 10 ; SPOP s 3 ; GET k ; SET k v")
	for _, probe := range []string{"MEMORY", "LLEN", "ZCARD", "ZCOUNT", "XLEN", "SCARD", "STRLEN"} {
		if sent := relay.Requests(probe); len(sent) > 0 {
			t.Errorf("the proxy sent %v", sent)
		}
	}
}

func TestHugeScanCountIsLowered(t *testing.T) {
	s := start(t, "rules: {big_read: {max_elements: 100}}")
	s.admin("DEBUG POPULATE 5000")
	for _, kind := range []string{"hash", "set", "zset"} {
		s.fill(kind, kind, 5000)
	}
	for _, scan := range []string{"SCAN", "HSCAN hash", "SSCAN set", "ZSCAN zset"} {
		for _, count := range []string{"COUNT 1000000", `COUNT 1 "count\x00x" 1000000`} {
			reply := harness.Ask(t, s.client, scan+" 0 "+count)[0]
			if items := strings.Count(reply, "$") - 1; items < 50 || items > 400 {
				t.Errorf("%s 0 %s gave %d items: %.80q", scan, count, items, reply)
			}
		}
	}
	s.hit(harness.Fields{"action": "rewritten", "rule": "big_read", "command": "HSCAN", "key": "hash"})
}

func TestBytesCountToo(t *testing.T) {
	s := start(t, "")
	s.admin(`EVAL "for i = 1, 40 do redis.call('hset', 'fat', i, string.rep('v', 2^20)) end" 0`)
	s.expect("HGETALL fat ; HVALS fat ; HGET fat 1", refused, refused, "$1048576")
	s.wantCalls("hgetall", 0)
}

// One large value among the few that Redis samples inflates the estimate
// many times. With this many keys, some are sampled that way.
func TestAnInflatedEstimateRefusesNothing(t *testing.T) {
	s := start(t, "rules: {big_read: {max_bytes: 256KiB}}")
	s.admin(`EVAL "for k = 1, 60 do for i = 1, 40 do redis.call('hset', k, k .. ':' .. i, string.rep('v', i == 1 and 100000 or 1)) end end" 0`)
	for k := 1; k <= 60; k++ {
		s.expect(fmt.Sprint("HGETALL ", k), array(80))
	}
}

// A compressed list takes a fraction of its content in memory, so no probe can tell.
func TestAReplyLargerThanEstimatedIsDeliveredOnce(t *testing.T) {
	s := start(t, "rules: {big_read: {max_bytes: 1MiB}}")
	s.admin(`CONFIG SET list-compress-depth 1 ; EVAL "for i = 1, 2000 do redis.call('rpush', 'l', string.rep('v', 2000)) end" 0`)
	const read = "LRANGE l 0 -1"

	if got := harness.Ask(t, s.client, read)[0]; got != harness.Ask(t, s.direct, read)[0] {
		t.Fatalf("the first reply has %d bytes: %.80q", len(got), got)
	}
	s.hit(harness.Fields{"action": "observed", "command": "LRANGE", "key": "l"})
	s.expect(read+" ; LRANGE l 0 9", refused, array(10))
	harness.Expect(t, s.Dial(), read, refused)

	s.admin("RPOP l")
	s.expect(read, array(1999))
	s.expect(read, refused)
	s.expect("LSET l 0 short ; "+read, "+OK", array(1999))
}

func TestCostlyCommandsThatAreOnlyLogged(t *testing.T) {
	s := start(t, "")
	const n = limit + 10
	for _, kind := range []string{"stream", "list", "zset"} {
		s.fill(kind, kind, n)
	}
	s.admin("XGROUP CREATE stream group 0")
	for _, c := range [][3]string{
		{"XREAD STREAMS stream 0", "*1\r\n*2\r\n$6\r\nstream\r\n" + array(n), "stream"},
		{"XREADGROUP GROUP group me STREAMS stream >", "*1\r\n*2\r\n$6\r\nstream\r\n" + array(n), "stream"},
		{"LPOS list none", "$-1", "list"},
		{"LREM list 0 none", ":0", "list"},
		{"LTRIM list 0 0", "+OK", "list"},
		{"ZREMRANGEBYSCORE zset -inf +inf", fmt.Sprint(":", n), "zset"},
	} {
		s.expect(c[0], c[1])
		s.hit(harness.Fields{"action": "observed", "command": strings.Fields(c[0])[0], "key": c[2]})
	}
}

func TestBigRepliesOfScriptsThatPassAreLogged(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "h", limit+1)
	const script = "if #ARGV == 0 then return redis.call('hkeys', 'h') end"
	sha := strings.Fields(s.client.Do("SCRIPT", "LOAD", script))[1]
	s.expect(fmt.Sprintf("EVAL %q 0 ; EVALSHA %s 0", script, sha), array(limit+1), array(limit+1))
	for _, command := range []string{"EVAL", "EVALSHA"} {
		s.hit(harness.Fields{"action": "observed", "command": command, "key": sha})
	}
}
