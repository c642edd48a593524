package rules_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
)

// These tests check what the rules assume about Redis.

func TestNoEncodingTakesUnderTwoBytesAnElement(t *testing.T) {
	s := newStage(t)
	const n = 5000
	for _, setting := range []string{"set-max-intset-entries", "hash-max-ziplist-entries", "zset-max-ziplist-entries"} {
		s.do("CONFIG SET " + setting + " 10000")
	}
	keys := []string{"h", "s", "z", "x"}
	if s.has("ARSET") {
		keys = append(keys, "a")
	}
	for _, key := range keys {
		if s.fill(key, n); s.do("MEMORY USAGE "+key).Int < 2*n {
			t.Errorf("%s takes %d bytes for %d elements", key, s.do("MEMORY USAGE "+key).Int, n)
		}
	}
}

func TestMemoryTellsTheSizeOfAReply(t *testing.T) {
	s := newStage(t)
	for _, length := range []int{100, 1025, 4097, 16_385, 50_000, 65_537} { // most just past one of the allocator's sizes
		n, value := min(limit, 1_000_000/length), fmt.Sprintf("x*%d", length)
		margin := map[bool]config.Size{false: 50, true: 80}[length > 10_000] // percent
		s.do("FLUSHALL", "HSET h"+each(n, "f# "+value), "RPUSH l"+each(n, value))
		for i := range n {
			s.do(fmt.Sprintf("XADD x %d-0 f %s", 1_700_000_000_000+i, value)) // ids from the clock would vary in length
		}
		for _, line := range []string{"HGETALL h", "LRANGE l 0 -1", "XRANGE x - +"} {
			size := config.Size(len(s.do(line).Raw))
			s.configure(func(c *config.Config) { c.Rules.BigRead.MaxBytes = size })
			s.expect("pass " + line)
			s.configure(func(c *config.Config) { c.Rules.BigRead.MaxBytes = size * margin / 100 })
			s.expect("refuse " + line)
		}
	}
}

func TestPopsStoresAndTrimsCostWhatTheTableSays(t *testing.T) {
	s := newStage(t)
	length := func(line string) func() int64 { return func() int64 { return s.do(line).Int } }
	measures := map[byte]func() int64{'l': length("LLEN l"), 's': length("SCARD s"), 'z': length("ZCARD z"), 'x': length("XLEN x")}
	for seed := range uint64(300) {
		d := dice{rand.New(rand.NewPCG(seed, 3)), 8}
		s.configure(func(c *config.Config) {
			c.Rules.BigRead.MaxElements, c.Rules.BigWrite.MaxElements = int64(d.limit), int64(d.limit)
		})
		count, ranks := fmt.Sprint(d.number()+1), d.rank()+" "+d.rank()
		c := d.pick(
			"l LPOP l "+count, "s SPOP s "+count, "z ZPOPMAX z "+count, "l LMPOP 2 none l RIGHT COUNT "+count, "z ZMPOP 1 z MIN COUNT "+count,
			"l LTRIM l "+ranks, "z ZREMRANGEBYRANK z "+ranks, "z ZREMRANGEBYSCORE z "+d.bounds("-inf", "+inf", "%d", false, "", "("),
			"x XTRIM x MAXLEN "+count, "z ZRANGESTORE d z "+ranks, "l SORT l BY nosort GET # GET #"+d.limitOption()+" STORE d",
		)
		key, line, _ := strings.Cut(c, " ")
		if !s.has(strings.Fields(line)[0]) {
			continue
		}
		s.fill(key, d.length())
		v, before := s.evaluate(line), measures[key[0]]()
		reply := s.do(line)
		work := before - measures[key[0]]()
		if strings.Contains(line, "STORE") {
			work = reply.Int
		}
		if over := summary(&v) != "pass"; over != (work > int64(d.limit)) {
			t.Errorf("seed %d: %s on %d elements handled %d: %s", seed, line, before, work, summary(&v))
		}
	}
}

func TestCountsThatMeanNoLimit(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate })
	s.fillAll()
	for _, count := range []string{"", "COUNT 0", "COUNT -1"} {
		s.do("XGROUP DESTROY xb g", "XGROUP CREATE xb g 0")
		line := "XREADGROUP GROUP g c " + count + " STREAMS xb >"
		v := s.evaluate(line)
		s.conn.Write(string(resp.AppendCommand(nil, v.Edit.Apply(words(line))...)))
		first, _ := resp.ParseValue([]byte(s.conn.ReadRaw()))
		if got, rest := len(first.Items[0].Items[1].Items), len(s.do(line).Items[0].Items[1].Items); got != limit || rest != 1000-limit {
			t.Errorf("%s: %d entries rewritten, then %d as it is", line, got, rest)
		}
	}
	for _, line := range []string{"ZRANGEBYSCORE zb 0 +inf LIMIT -5 -1", "ZREVRANGEBYSCORE zb +inf 0 LIMIT -200 999"} {
		if v := s.evaluate(line); v.Action != rules.Pass || len(s.do(line).Items) > limit {
			t.Errorf("%s: %v, and Redis returns %d", line, v.Action, len(s.do(line).Items))
		}
	}
}
