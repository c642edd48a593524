package steps

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// removal draws a kind of key, and a removal with %s for the key.
func (d dice) removal() (kind, format string) {
	switch kind = d.pick("list", "rank", "zset", "ties", "lex", "stream"); kind {
	case "list":
		return kind, "LTRIM %s " + d.ranks()
	case "rank":
		return "zset", "ZREMRANGEBYRANK %s " + d.ranks()
	case "stream":
		threshold := d.pick("MAXLEN %s"+d.text(), "MINID %s"+strconv.Itoa(d.number()/2))
		return kind, "XTRIM %s " + d.pick(fmt.Sprintf(threshold, ""), fmt.Sprintf(threshold, "= "), fmt.Sprintf(threshold, "~ ")+" LIMIT "+d.pick("0", d.text()))
	}
	low, high := d.ends(kind)
	if kind == "lex" {
		return kind, "ZREMRANGEBYLEX %s " + low + " " + high
	}
	return kind, "ZREMRANGEBYSCORE %s " + low + " " + high
}

// countsFromBothFarEnds tells the ranges that steps cannot always stand for.
func countsFromBothFarEnds(format string) bool {
	words := strings.Fields(format)
	return (words[0] == "LTRIM" || words[0] == "ZREMRANGEBYRANK") && words[2][0] == '-' && words[3][0] != '-'
}

// elements returns what a key holds, each element as one string.
func elements(c *redistest.Conn, kind, key string) (all []string) {
	read := map[string][]string{"list": {"LRANGE", key, "0", "-1"}, "stream": {"XRANGE", key, "-", "+"}}[kind]
	if read == nil {
		read = []string{"ZRANGE", key, "0", "-1"}
	}
	reply, _ := resp.ParseValue([]byte(c.Do(read...)))
	for _, item := range reply.Items {
		all = append(all, string(item.Raw))
	}
	return all
}

func TestAGradualRemovalEqualsThePlainOne(t *testing.T) {
	const length = 450
	s := start(t, inSteps)
	for kind := range adders {
		fill(s.direct, kind, kind, length)
		s.admin("EXPIRE " + kind + " 1000")
	}
	// Without MEMORY, steps are short enough for these keys.
	clients := []*redistest.Conn{s.login("scripts", "~* +@all -memory"), s.login("noscripts", "~* +@all -memory -eval"), s.client}
	harness.Must(t, clients[1], "HELLO 3")
	keys := 0
	rapid.Check(t, func(rt *rapid.T) {
		for _, c := range clients {
			keys++
			key := fmt.Sprint("k", keys) // the proxy would remember that an earlier one has become small
			kind, format := newDice(rt, length).removal()
			s.admin(fmt.Sprintf("COPY %[1]s plain REPLACE ; COPY %[1]s %s", kind, key))
			got := harness.Ask(t, c, fmt.Sprintf(format, key))[0]
			if !strings.HasPrefix(got, refused) || !countsFromBothFarEnds(format) {
				if want := harness.Ask(t, s.direct, fmt.Sprintf(format, "plain"))[0]; got != want {
					rt.Fatalf("%s on %s = %q, want %q", format, kind, got, want)
				}
			}
			if got, want := elements(s.direct, kind, key), elements(s.direct, kind, "plain"); !slices.Equal(got, want) {
				rt.Fatalf("%s on %s leaves %d elements, want %d", format, kind, len(got), len(want))
			}
			if got, want := s.direct.Do("PERSIST", key), s.direct.Do("PERSIST", "plain"); got != want {
				rt.Fatalf("%s on %s: PERSIST gives %q, want %q", format, kind, got, want)
			}
		}
	})
	harness.Eventually(t, "hits for many of the removals", func() bool { return s.hits("rewritten") > 100 })
}

// This takes the table's steps itself, so that it can write between any two.
func TestNoStepRemovesWhatTheCommandWouldLeave(t *testing.T) {
	t.Parallel()
	const length = 40
	c := redistest.Dial(t, redistest.Start(t, "--stream-node-max-entries", "3").Addr)
	ask := func(request []byte) resp.Value {
		c.Write(string(request))
		reply, _ := resp.ParseValue([]byte(c.ReadRaw()))
		return reply
	}
	rapid.Check(t, func(rt *rapid.T) {
		for range 4 {
			d := newDice(rt, length)
			kind, format := d.removal()
			fill(c, kind, "k", length)
			r := request.Parse([]byte(harness.Pipeline(fmt.Sprintf(format, "k"))))
			removal, ok := r.Spec.Removal(r.Args)
			if !ok {
				rt.Fatalf("%s was not understood", format)
			}
			var replies []resp.Value
			for _, probe := range removal.Probes() {
				replies = append(replies, ask(probe))
			}
			steps := removal.Steps(replies, 5)
			if steps == nil && countsFromBothFarEnds(format) {
				continue
			}
			taken := 0
			for step := range steps {
				taken++
				harness.Must(t, c, d.otherWrites(kind, taken)+" ; DEL plain ; COPY k plain ; "+fmt.Sprintf(format, "plain"))
				removal.Removed += ask(step.Request).Int
				left := elements(c, kind, "k")
				for _, kept := range elements(c, kind, "plain") {
					if !slices.Contains(left, kept) {
						rt.Fatalf("%s on %s: step %d, %q, removed %q", format, kind, taken, step.Request, kept)
					}
				}
				if taken > command.MaxRemovalStep {
					rt.Fatalf("%s on %s does not end", format, kind)
				}
			}
		}
	})
}

// otherWrites draws changes to the key k, whose new elements are all different.
func (d dice) otherWrites(kind string, round int) string {
	var writes []string
	for i := range 1 + d.IntN(8) {
		name := fmt.Sprintf("%05d-%d-%d", d.number(), round, i)
		options := map[string][]string{
			"list":   {"LPUSH k " + name, "RPUSH k " + name, "LPOP k 4", "RPOP k 4"},
			"stream": {"XADD k * f v", "XDEL k " + d.text() + "-0"},
			"lex":    {"ZADD k 0 " + name, "ZPOPMIN k 4", "ZPOPMAX k 4"},
		}[kind]
		if options == nil {
			options = []string{"ZADD k " + d.text() + " " + name, "ZADD k " + d.text() + " m" + d.text(), "ZPOPMIN k 4", "ZPOPMAX k 4"}
		}
		writes = append(writes, d.pick(options...))
	}
	return strings.Join(writes, " ; ")
}

func TestRemovalsEndUnderConstantWrites(t *testing.T) {
	s := start(t, inSteps)
	const length = 20_000

	fill(s.direct, "list", "l", length)
	stop := s.keepWriting(func(int) []any { return []any{"RPUSH", "l", "new"} })
	s.expect("LTRIM l -10 -1", "+OK")
	stop()
	harness.Expect(t, s.direct, "LPOS l 19990", "$-1")

	s.admin(`EVAL "for i = 1, 20000 do redis.call('zadd', 'ties', 5, 'old' .. i) end" 0 ; ZADD ties 4 below 6 above`)
	stop = s.keepWriting(func(round int) []any { return []any{"ZADD", "ties", 5, fmt.Sprint("new", round)} })
	s.expect("ZREMRANGEBYSCORE ties 5 5", ":")
	stop()
	harness.Expect(t, s.direct, "ZMSCORE ties old1 old9999 below above", "*4\r\n$-1\r\n$-1\r\n$1\r\n4\r\n$1\r\n6")

	fill(s.direct, "zset", "z", length)
	stop = s.keepWriting(func(round int) []any { return []any{"ZADD", "z", "inf", round} })
	s.expect("ZREMRANGEBYRANK z 0 9999", integer(10_000))
	stop()
	harness.Expect(t, s.direct, "ZRANGE z 0 0", "*1\r\n$6\r\nm10001")
	s.WaitLog(harness.Fields{"msg": "big key", "action": "rewritten", "rule": "big_write", "command": "ZREMRANGEBYRANK", "key": "z"})
}

func TestHugeElementsAreRemovedFewAtATime(t *testing.T) {
	s := start(t, inSteps)
	s.admin(`EVAL "for i = 1, 30 do redis.call('zadd', 'z', i, i .. string.rep('x', 6e5)) end" 0 ; EXPIRE z 1000`)
	s.expect("ZREMRANGEBYRANK z 0 24 ; PERSIST z", integer(25), integer(1))
	if steps := s.calls("zremrangebyrank"); steps != 25 {
		t.Errorf("%d steps, want one for each member", steps)
	}
}

func TestRemovalsThatStepsCannotStandForAreRefused(t *testing.T) {
	s := start(t, inSteps)
	fill(s.direct, "zset", "z", 3000)
	fill(s.direct, "list", "l", 3000)
	s.expect("ZREMRANGEBYLEX z [a [z ; LTRIM l -2000 1999 ; LREM l 0 1", refused, refused, refused)
	s.expect("MULTI ; LTRIM l 0 0 ; EXEC", "+OK", refused, "-EXECABORT")
	const trim = "ZREMRANGEBYSCORE z 1 2500"
	harness.Expect(t, s.login("nocommand", "~* +@all -zremrangebyscore"), trim, "-NOPERM")
	for user, permissions := range map[string]string{"norank": "-zremrangebyrank", "nowatch": "-eval -watch", "nomulti": "-eval -multi", "noexec": "-eval -exec"} {
		harness.Expect(t, s.login(user, "~* +@all "+permissions), trim+" ; PING", refused, "+PONG")
	}
	s.expect("ZCARD z ; LLEN l ; LTRIM l -1 0 ; EXISTS l", integer(3000), integer(3000), "+OK", integer(0))
}

func TestARemovalThatIsDisturbedMidway(t *testing.T) {
	const trim, length = "LTRIM l 100000 -1", 100_005
	begin := func(t *testing.T) (*stage, *harness.Relay) {
		s, relay := startRelayed(t)
		fill(s.direct, "list", "l", length)
		s.client = s.login("user", "~* +@all -memory")
		return s, relay
	}
	lengthIs := func(s *stage, n int) bool { return s.direct.Do("LLEN", "l") == integer(n) }

	t.Run("goes on without its client", func(t *testing.T) {
		s, relay := begin(t)
		s.whileStepping(relay, trim, s.client.Close)
		harness.Eventually(t, "the end of the removal", func() bool { return lengthIs(s, 5) })
	})
	t.Run("closes the client if a reply is lost", func(t *testing.T) {
		s, relay := begin(t)
		s.whileStepping(relay, trim, relay.Cut)
		s.client.ExpectClosed()
		if steps := s.calls("ltrim"); !lengthIs(s, length-100*steps) || steps == 1000 {
			t.Errorf("%q elements are left after %d steps", s.direct.Do("LLEN", "l"), steps)
		}
	})
	t.Run("says that a part is gone", func(t *testing.T) {
		s, relay := begin(t)
		s.whileStepping(relay, trim, func() { s.admin("ACL SETUSER user -ltrim") })
		if reply := s.client.ReadRaw(); !strings.HasPrefix(reply, "-ERR LTRIM was stopped after it had removed a part of the range: noperm") {
			t.Errorf("got %q", reply)
		}
	})
	t.Run("ends with its key", func(t *testing.T) {
		s, relay := begin(t)
		s.whileStepping(relay, trim, func() { s.admin("SET l text") })
		if reply := s.client.ReadRaw(); reply != "+OK\r\n" {
			t.Errorf("got %q", reply)
		}
	})
}

func TestWaitCoversTheSteps(t *testing.T) {
	s := start(t, inSteps)
	replica := redistest.StartReplica(t, s.server)
	for _, c := range []*redistest.Conn{s.client, s.login("noscripts", "~* +@all -eval")} {
		for range 2 { // the first WAIT gives the client a link of its own
			fill(s.direct, "zset", "z", 3000)
			s.admin("WAIT 1 0")
			replica.Freeze()
			harness.Expect(t, c, "ZREMRANGEBYSCORE z 1 2500 ; WAIT 1 50", integer(2500), integer(0))
			replica.Thaw()
			harness.Expect(t, c, "WAIT 1 0", integer(1))
		}
	}
}

func TestTheMirrorGetsTheSteps(t *testing.T) {
	t.Parallel()
	mirror := redistest.Start(t)
	s := startWith(t, harness.Options{Config: inSteps, Flags: []string{"--mirror", mirror.Addr}})
	s.WaitMetric(1, "respguard_mirror_connected")
	copied := redistest.Dial(t, mirror.Addr)
	for _, c := range []*redistest.Conn{s.direct, copied} {
		fill(c, "list", "l", 5000)
		fill(c, "ties", "z", 5000)
	}
	s.expect("LTRIM l 2500 -1500 ; ZREMRANGEBYSCORE z 0 60", "+OK", ":")
	harness.Eventually(t, "the mirror to have the same data", func() bool { return copied.Do("DEBUG", "DIGEST") == s.direct.Do("DEBUG", "DIGEST") })
}
