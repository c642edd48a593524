package rules_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

// dice draws collections and reads around a limit.
type dice struct {
	*rand.Rand
	limit int
}

func (d dice) pick(options ...string) string { return options[d.IntN(len(options))] }

func (d dice) length() int {
	return []int{0, d.limit, d.limit + 1, d.IntN(d.limit + 1), d.IntN(4 * d.limit), d.IntN(4 * d.limit)}[d.IntN(6)]
}

func (d dice) number() int {
	return []int{0, d.limit - 1, d.limit, d.limit + 1, d.IntN(4 * d.limit), d.IntN(4 * d.limit)}[d.IntN(6)]
}

func (d dice) rank() string {
	return d.pick("0", "-1", strconv.Itoa(d.number()), strconv.Itoa(-d.number()))
}

// bounds draws the ends of a range, low first unless reversed.
func (d dice) bounds(lowest, highest, format string, reversed bool, marks ...string) string {
	low, high := d.number()/2, d.number()
	ends := [2]string{
		d.pick(lowest, d.pick(marks...)+fmt.Sprintf(format, low), d.pick(marks...)+fmt.Sprintf(format, low)),
		d.pick(highest, d.pick(marks...)+fmt.Sprintf(format, high), d.pick(marks...)+fmt.Sprintf(format, low+d.limit)),
	}
	if reversed {
		return ends[1] + " " + ends[0]
	}
	return ends[0] + " " + ends[1]
}

func (d dice) limitOption() string {
	return d.pick("", "", fmt.Sprintf(" LIMIT %d %s", d.number(), d.rank()), " LIMIT 0 "+d.rank())
}

// read draws a read, and how many reply items make one element.
func (d dice) read() (line string, width int) {
	rev := d.IntN(2) == 0
	choose := func(forward, backward string) string { return map[bool]string{false: forward, true: backward}[rev] }
	scores, names := d.bounds("-inf", "+inf", "%d", rev, "", "("), d.bounds("-", "+", "m%04d", rev, "[", "(")
	ranks := d.rank() + " " + d.rank()
	line = d.pick(
		d.pick("HGETALL h", "HKEYS h", "HVALS h", "SMEMBERS s", "SDIFF s", "SUNION s", "ZUNION 1 z"),
		"LRANGE l "+ranks,
		d.pick("ZRANGE z "+ranks+choose("", " REV"), "ZREVRANGE z "+ranks+" WITHSCORES"),
		choose("ZRANGEBYSCORE", "ZREVRANGEBYSCORE")+" z "+scores+d.pick("", " WITHSCORES")+d.limitOption(),
		"ZRANGE z "+scores+" BYSCORE"+choose("", " REV")+d.limitOption(),
		choose("ZRANGEBYLEX", "ZREVRANGEBYLEX")+" zlex "+names+d.limitOption(),
		"ZRANGE zlex "+names+choose("", " REV")+" BYLEX"+d.limitOption(),
		choose("XRANGE", "XREVRANGE")+" x "+d.bounds("-", "+", "%d", rev, "", "(")+d.pick("", " COUNT "+d.rank()),
		d.pick("SRANDMEMBER s ", "HRANDFIELD h ", "ZRANDMEMBER z ")+d.rank(),
	)
	if strings.HasPrefix(line, "HGETALL") || strings.Contains(line, "WITHSCORES") {
		return line, 2
	}
	return line, 1
}

func (s *stage) fillAtRandom(d dice) {
	for _, key := range []string{"h", "l", "s", "z", "x", "zlex"} {
		s.fill(key, d.length())
	}
	line := "ZADD zlex 0 m"
	for i := range d.length() {
		line += fmt.Sprintf(" 0 m%04d", i)
	}
	s.do("DEL zlex", line)
}

func TestReadIsRefusedExactlyWhenItsResultExceedsTheLimit(t *testing.T) {
	s := newStage(t)
	outcomes := map[bool]int{}
	for seed := range uint64(30) {
		d := dice{rand.New(rand.NewPCG(seed, 0)), []int{3, 40, limit}[seed%3]}
		s.configure(func(c *config.Config) { c.Rules.BigRead.MaxElements = int64(d.limit) })
		s.fillAtRandom(d)
		s.evaluate("PING") // lets the old sizes lapse
		for range 80 {
			line, width := d.read()
			refused := s.evaluateNow(line).Action == rules.Refuse
			if n := len(s.raw(line).Items) / width; refused != (n > d.limit) {
				t.Fatalf("seed %d, limit %d: %s has %d elements; refused: %v; probes %q", seed, d.limit, line, n, refused, s.probes)
			}
			outcomes[refused]++
		}
	}
	if outcomes[true] < 300 || outcomes[false] < 300 {
		t.Errorf("too one-sided to show much: %v", outcomes)
	}
}

func (d dice) write() string {
	n := strconv.Itoa(d.number())
	return d.pick(
		"HSET h"+each(d.number()/2+1, d.pick("f# v", "g# v")), "HDEL h"+each(d.number()+1, "f#"), "RPUSH l"+each(d.number()/2+1, "#"),
		"LPOP l 2", "LTRIM l 0 "+n, "SADD s"+each(d.number()+1, d.pick("#", "n#")), "SREM s 1 2", "SMOVE s s2 3",
		"ZADD z"+each(d.number()+1, d.pick("# m#", "1 m#", "# n#")), "ZREMRANGEBYSCORE z 0 "+n, "XADD x MAXLEN "+n+" * f v", "XADD x * f v",
		"DEL "+d.pick("h", "l", "s", "z"), "SET h v "+d.pick("NX", "EX 0", ""), "RENAME "+d.pick("s s2", "s2 s", "none h"),
		"RENAMENX s2 s", "EXPIREAT "+d.pick("z 1", "z 9999999999"), "EVAL redis.call('RPUSH','l',1,2,3) 1 l",
		"RENAME "+d.pick("zlex z", "s h", "h s2"), "SUNIONSTORE s "+d.pick("s s2", "s2", "h"), "SINTERSTORE s2 s",
		"ZUNIONSTORE z 2 z "+d.pick("s", "none", "l"), "ZRANGESTORE z zlex 0 "+n, "COPY s2 s"+d.pick("", " REPLACE"), "SETBIT h 9 1",
	)
}

// The same holds with writes before the read in its pipeline, some of which fail.
func TestPipelinedReadIsJudgedOnWhatItWillFind(t *testing.T) {
	s := newStage(t)
	s.alwaysLooksAgain = true
	for seed := range uint64(60) {
		d := dice{rand.New(rand.NewPCG(seed, 1)), 12}
		s.configure(func(c *config.Config) { c.Rules.BigRead.MaxElements = int64(d.limit) })
		lines, widths := make([]string, 40), make([]int, 40)
		for i := range lines {
			if lines[i] = d.write(); d.IntN(2) == 0 {
				lines[i], widths[i] = d.read()
			}
		}
		start := func() {
			s.do("FLUSHALL")
			s.fillAtRandom(dice{rand.New(rand.NewPCG(seed, 2)), d.limit})
		}
		start()
		verdicts := s.pipeline(lines...)
		start()
		for i, line := range lines {
			if widths[i] == 0 && verdicts[i].Action == rules.Refuse { // a store of too much
				continue
			}
			items := len(s.raw(line).Items)
			if refused := verdicts[i].Action == rules.Refuse; refused != (widths[i] > 0 && items/widths[i] > d.limit) {
				t.Fatalf("seed %d: %s has %d items; refused: %v; after %.40q", seed, line, items, refused, lines[:i])
			}
		}
	}
}
