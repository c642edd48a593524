package steps

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// read draws a read of the keys that are named after their kinds.
func (d dice) read() string {
	kind := d.pick("zset", "ties", "lex", "rank", "list", "stream", "wide")
	low, high := d.ends(kind)
	scores, by := d.pick("", " WITHSCORES"), "BYSCORE"
	limited := d.pick("", fmt.Sprintf(" LIMIT %d %s", d.number()/2, d.pick("-1", d.text())))
	switch kind {
	case "list":
		return "LRANGE list " + d.ranks()
	case "rank":
		return fmt.Sprintf(d.pick("ZRANGE ties %s", "ZRANGE ties %s rev", "ZREVRANGE ties %s", "ZRANGE ties %s LIMIT 3 -1"), d.ranks()) + scores
	case "stream":
		return d.pick("XRANGE stream "+low+" "+high, "XREVRANGE stream "+high+" "+low) + d.pick("", " COUNT "+d.text())
	case "wide":
		command := d.pick("HMGET hash", "SMISMEMBER set", "ZMSCORE ties", "GEOPOS geo", "GEOHASH geo", "HMGET missing", "HMGET list", "MGET list", "EXISTS", "TOUCH")
		return command + names("m", d.number()+1) + " m1"
	case "lex":
		scores, by = "", "BYLEX"
	}
	return d.pick(
		fmt.Sprintf("ZRANGE %s %s %s %s", kind, low, high, by), fmt.Sprintf("ZRANGE %s %s %s REV %s", kind, high, low, by),
		fmt.Sprintf("ZRANGE%s %s %s %s", by, kind, low, high), fmt.Sprintf("ZREVRANGE%s %s %s %s", by, kind, high, low),
	) + limited + scores
}

func TestAPaginatedReplyIsThePlainOne(t *testing.T) {
	const length = 400
	s := start(t, inSteps)
	for kind := range adders {
		fill(s.direct, kind, kind, length)
	}
	s.admin(`EVAL "for i = 1, 300 do redis.call('set', 'm' .. i, i % 7 == 0 and '' or 'a\\r\\n' .. i) end" 0`)
	s.admin("XDEL stream 7-0 7-1 8-0 ; XADD stream 18446744073709551615-18446744073709551615 f last")
	for _, protocol := range []string{"2", "3"} {
		s.admin("HELLO " + protocol)
		harness.Must(t, s.client, "HELLO "+protocol)
		rapid.Check(t, func(rt *rapid.T) {
			for range 4 {
				command := newDice(rt, length).read()
				want, got := harness.Ask(t, s.direct, command)[0], harness.Ask(t, s.client, command)[0]
				if got != want {
					rt.Fatalf("RESP%s %.100s = %.200q, want %.200q", protocol, command, got, want)
				}
			}
		})
	}
	harness.Eventually(t, "hits for most of the reads", func() bool { return s.hits("rewritten") > 300 })
}

func TestAStreamEndsAtTheLastPossibleID(t *testing.T) {
	s := start(t, inSteps)
	fill(s.direct, "stream", "s", 1+4+16-1) // the last entry ends a step
	s.admin("XADD s 18446744073709551615-18446744073709551615 f last")
	s.expect("XRANGE s - + ; XREVRANGE s + -", array(21), array(21))
}

// show has the proxy learn that a string is big.
func (s *stage) show(key string) {
	s.t.Helper()
	s.expect("GET "+key, "$")
}

func TestAHugeStringIsReadInParts(t *testing.T) {
	const length = 700_000
	s := start(t, inSteps)
	s.admin(`EVAL "local t = {} for i = 1, 100000 do t[i] = string.format('%07d', i) end redis.call('set', KEYS[1], table.concat(t))" 1 s`)
	s.show("s")
	before := s.calls("get")
	if want := s.direct.Do("GETRANGE", "s", "0", "-1"); s.client.Do("GET", "s") != want {
		t.Fatal("GET gave other bytes")
	}
	if s.calls("get") != before {
		t.Fatal("Redis got the GET")
	}
	rapid.Check(t, func(rt *rapid.T) {
		d := newDice(rt, length)
		command := d.pick("GETRANGE s ", "SUBSTR s ") + d.ranks()
		if want, got := harness.Ask(t, s.direct, command)[0], harness.Ask(t, s.client, command)[0]; got != want {
			rt.Fatalf("%s = %.40q, want %.40q", command, got, want)
		}
	})
}

func TestHugeElementsAreReadFewAtATime(t *testing.T) {
	s := start(t, inSteps)
	s.admin(`EVAL "for i = 1, 21 do redis.call('rpush', KEYS[1], i .. string.rep('x', i == 5 and 3e6 or 3e5)) end" 1 l`)
	want := s.direct.Do("LRANGE", "l", "0", "-1")
	if s.client.Do("LRANGE", "l", "0", "-1") != want {
		t.Error("LRANGE gave other bytes")
	}
	if steps := s.calls("lrange") - 1; steps != 21 {
		t.Errorf("%d steps, want one for each element", steps)
	}
}

// Each write gives all elements one new value, so a reply from two states shows.
func TestAReplyIsASnapshotOrIsRefused(t *testing.T) {
	s := start(t, inSteps)
	const length = 300
	cases := []struct{ read, write string }{
		{"LRANGE l 0 -1", "redis.call('del', 'l') for i = 1, 300 do redis.call('rpush', 'l', ARGV[1]) end"},
		{"HMGET h" + names("m", length), "for i = 1, 300 do redis.call('hset', 'h', 'm' .. i, ARGV[1]) end"},
		{"MGET" + names("m", length), "for i = 1, 300 do redis.call('set', 'm' .. i, ARGV[1]) end"},
	}
	for _, c := range cases {
		stop := s.keepWriting(func(round int) []any { return []any{"EVAL", c.write + " return 1", 0, round} })
		answered := func() bool {
			text := harness.Ask(t, s.client, c.read)[0]
			reply, _ := resp.ParseValue([]byte(text))
			if !strings.HasPrefix(text, refused) && text != array(length)+strings.Repeat(string(reply.Items[0].Raw), length) {
				t.Fatalf("%.20s = %q", c.read, text)
			}
			return !reply.IsError()
		}
		harness.Eventually(t, "a refusal", func() bool { return !answered() })
		stop()
		harness.Eventually(t, "a reply once the key rests", answered)
	}
}

func TestRetriesOnABusyKeyReadLessThanOnePlainRead(t *testing.T) {
	s := start(t, inSteps)
	fill(s.direct, "list", "l", 100_000)
	size := len(s.direct.Do("LRANGE", "l", "0", "-1"))
	s.keepWriting(func(int) []any { return []any{"LSET", "l", 0, "x"} })
	s.expect("LRANGE l 0 -1", refused)
	before := s.calls("lrange")
	for range 50 {
		s.expect("LRANGE l 0 -1", refused)
	}
	if steps := s.calls("lrange") - before; steps*1000 > size/len("$5\r\n12345\r\n") {
		t.Errorf("50 retries took %d steps", steps)
	}
}

func TestAChangeMidwayStartsTheReadAgain(t *testing.T) {
	for name, c := range map[string]struct{ commands, want string }{
		"write":   {"LPUSH l new", array(20_001) + "$3\r\nnew"},
		"expiry":  {"DEBUG SET-ACTIVE-EXPIRE 0 ; PEXPIRE l 1 ; DEBUG SLEEP 0.01", array(0)},
		"type":    {"SET l text", "-WRONGTYPE"},
		"flushed": {"FLUSHALL", array(0)},
	} {
		t.Run(name, func(t *testing.T) {
			s, relay := startRelayed(t)
			fill(s.direct, "list", "l", 20_000)
			s.whileStepping(relay, "LRANGE l 0 -1", func() { s.admin(c.commands) })
			if reply := s.client.ReadRaw(); !strings.HasPrefix(reply, c.want) {
				t.Errorf("got %.40q, want %q", reply, c.want)
			}
		})
	}
}

func TestTheClientsOwnWatchIsLeftAlone(t *testing.T) {
	s := start(t, inSteps)
	fill(s.direct, "list", "l", 100)
	s.expect("WATCH w ; LRANGE l 0 -1", "+OK", array(100))
	s.admin("RPUSH l x")
	s.expect("MULTI ; PING ; EXEC", "+OK", "+QUEUED", array(1))
	s.expect("WATCH w ; LRANGE l 0 -1", "+OK", array(101))
	s.admin("SET w 1")
	s.expect("MULTI ; PING ; EXEC", "+OK", "+QUEUED", "*-1")
}

func TestReadsThatStepsCannotStandForAreRefused(t *testing.T) {
	s := start(t, "rules: {"+rules+", paginate_max_bytes: 512KiB}")
	fill(s.direct, "zset", "z", 100)
	fill(s.direct, "list", "long", 100_000)
	s.admin("SETRANGE s 600000 x")
	s.show("s")
	s.expect("ZRANGEBYLEX z [a [z ; ZRANGEBYLEX z - + ; ZRANGEBYSCORE z 0 100 LIMIT -50 50", refused, array(100), refused)
	s.expect("MULTI ; ZRANGE z 0 -1 ; EXEC", "+OK", refused, "-EXECABORT")
	before := harness.Stat(t, s.server, "total_net_output_bytes:")
	s.expect("GET s ; LRANGE long 0 -1 ; EXISTS"+names("k", 50_001), refused, refused, refused)
	if sent := harness.Stat(t, s.server, "total_net_output_bytes:") - before; sent > 100_000 {
		t.Errorf("Redis sent %d bytes for replies that could not fit", sent)
	}
	s.expect("LRANGE long 0 79999 ; LRANGE long 0 999", refused, array(1000))
}

func TestSnapshotsWidenNoACL(t *testing.T) {
	s := start(t, inSteps)
	fill(s.direct, "zset", "z", 100)
	const read = "ZRANGEBYSCORE z 1 90"
	harness.Expect(t, s.login("nocommand", "~* +@all -zrangebyscore"), read, "-NOPERM")
	harness.Expect(t, s.login("nokey", "~other +@all"), read, "-NOPERM")
	for _, helper := range []string{"watch", "multi", "exec", "zrange"} {
		c := s.login("no"+helper, "~* +@all -"+helper)
		harness.Expect(t, c, read+" ; PING", refused, "+PONG")
	}
	harness.Expect(t, s.login("enough", "~z +@read +@transaction"), read, array(90))
}

func TestWalksTakeTurnsAcrossLoops(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Config: "merge_reads: false\nrules: {" + rules + ", paginate_max_bytes: 300KiB}", Threads: 3})
	fill(s.direct, "list", "l", 20_000)
	want := s.direct.Do("LRANGE", "l", "0", "-1")
	var clients []*redistest.Conn
	for range 12 {
		clients = append(clients, s.Dial())
	}
	monitor := redistest.Dial(t, s.server.Addr)
	harness.Must(t, monitor, "MONITOR")
	for _, c := range clients {
		c.Send("LRANGE", "l", "0", "-1")
	}
	for _, c := range clients {
		if got := c.ReadRaw(); got != want {
			t.Fatalf("got %.60q", got)
		}
	}
	for running, ended := 0, 0; ended < len(clients); {
		switch line := monitor.ReadRaw(); {
		case strings.HasSuffix(line, `"LRANGE" "l" "0" "0"`+"\r\n"):
			running++
		case strings.HasSuffix(line, `"19999"`+"\r\n"):
			running, ended = running-1, ended+1
		}
		if running > 4 {
			t.Fatalf("%d walks ran at once", running)
		}
	}
	harness.Eventually(t, "the memory to be given back", func() bool { return s.Metric("respguard_buffered_bytes") == 0 })
}

func TestObserveModeTakesNoSteps(t *testing.T) {
	s := start(t, "mode: observe\n"+inSteps)
	fill(s.direct, "list", "l", 3000)
	s.expect("LRANGE l 0 -1 ; LTRIM l 0 9", array(3000), "+OK")
	for _, command := range []string{"LRANGE", "LTRIM"} {
		s.WaitLog(harness.Fields{"msg": "big key", "action": "would_rewrite", "command": command})
		if calls := s.calls(strings.ToLower(command)); calls != 1 {
			t.Errorf("Redis ran %s %d times", command, calls)
		}
	}
}
