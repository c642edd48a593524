package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

func defaultLimits(c *config.Config) {
	d := config.Default()
	c.Big, c.Rules.BigRead = d.Big, d.Rules.BigRead
}

// repeat runs redis.call with the given Lua arguments for i from 1 to n.
func (s *stage) repeat(n int, call string) {
	s.t.Helper()
	if reply := s.conn.Do("EVAL", fmt.Sprintf("for i = 1, %d do redis.call(%s) end", n, call), "0"); reply[0] == '-' {
		s.t.Fatalf("%s: %s", call, reply)
	}
}

func TestRepeatedRefusalTakesOneProbeForEachKey(t *testing.T) {
	s := newStage(t)
	for _, c := range []struct{ read, probes, shrink string }{
		{"HGETALL h1", "HLEN h1", "HDEL h1 f1"},
		{"LRANGE l1 0 -1", "LLEN l1", "RPOP l1"},
		{"DUMP z1", "ZCARD z1", "ZREM z1 m1"},
		{"DUMP string", "STRLEN string", "SET string v"},
		{"ZRANGEBYSCORE zb 1 201", "ZCOUNT zb 1 201", "ZADD zb 999 m1"},
		{"SUNION s st", "SCARD s; SCARD st", "DEL st"},
		{"ZUNION 2 z st", "ZCARD z; SCARD st", "DEL z"},
		{"XRANGE x1 - +", "XLEN x1", "XDEL x1 1-1"},
		{"XRANGE xb 1 201", "XLEN xb", "XTRIM xb MAXLEN 999"},
		{"XPENDING xb g - + 999", "XINFO GROUPS xb", "XGROUP DELCONSUMER xb g c"},
		{"HGETALL hfat", "MEMORY USAGE hfat", "HSET hfat" + each(100, "f# v")},
		{"DUMP hfat", "MEMORY USAGE hfat", "DEL hfat"},
		{"LRANGE lfat 0 -1", "MEMORY USAGE lfat", "LTRIM lfat 0 9"},
		{"ZRANGEBYSCORE zfat 1 99", "ZCOUNT zfat 1 99", "ZREMRANGEBYRANK zfat 0 90"},
		{"XRANGE xfat - +", "XLEN xfat", "XTRIM xfat MAXLEN 9"},
		{"XRANGE xfat 1 +", "XLEN xfat", "DEL xfat"},
	} {
		s.do("FLUSHALL")
		s.fillAll()
		s.do("SETRANGE string 2000000 x", "XGROUP CREATE xb g 0", "XREADGROUP GROUP g c STREAMS xb >")
		if strings.Contains(c.read, "fat") {
			for _, call := range []string{"'HSET', 'hfat', 'f' .. i", "'RPUSH', 'lfat'", "'ZADD', 'zfat', i", "'XADD', 'xfat', '*', 'f'"} {
				s.repeat(100, call+", i .. string.rep('x', 20000)")
			}
		}
		s.expect("refuse " + c.read)
		for range 3 {
			s.do("XADD xb * f v", "XADD xfat * f v")
			if v := s.evaluateNow(c.read); v.Action != rules.Refuse || strings.Join(s.probes, "; ") != c.probes || v.Findings[0].Type == "" {
				t.Errorf("%s again: %v with %+v after %.9q", c.read, v.Action, v.Findings, s.probes)
			}
		}
		s.now = s.now.Add(time.Second)
		if v := s.evaluateNow(c.read); v.Action != rules.Refuse || len(s.probes) > 3 || s.replyBytes > 500 {
			t.Errorf("%s a second later: %v after %.9q", c.read, v.Action, s.probes)
		}
		if s.do(c.shrink); s.evaluateNow(c.read).Action != rules.Pass {
			t.Errorf("%s: still refused after %.30s; probes %.9q", c.read, c.shrink, s.probes)
		}
	}
}

func TestTrialsTakeSmallSteps(t *testing.T) {
	s := newStage(t, defaultLimits)
	s.repeat(9000, "'XADD', 'fat', i .. '-1', 'f', string.rep('x', 3000)")
	s.fill("x", 30_000)
	s.do("XGROUP CREATE x g 0", "XREADGROUP GROUP g c STREAMS x >")
	for _, c := range []string{
		"refuse XRANGE fat 5 8900", "pass XRANGE fat 5 4000", "refuse XREVRANGE fat 8900 5", "pass XRANGE x 1 10000", "refuse XRANGE x 1 10001",
		"pass XREVRANGE x 20000 10001", "refuse XREVRANGE x 20000 10000", "refuse XPENDING x g - + 99999", "pass XPENDING x g 20001 + 99999",
		"refuse XPENDING x g IDLE 0 - + 99999 c", "pass XPENDING x g IDLE 9999999 - + 99999 c",
	} {
		if s.expect(c); s.longestReply > 600<<10 || s.replyBytes > 17<<20 || s.rounds > 45 || strings.Contains(fmt.Sprint(s.probes), "IDLE") {
			t.Errorf("%s: %d bytes in %d rounds, up to %d at once: %.9q", c, s.replyBytes, s.rounds, s.longestReply, s.probes)
		}
	}
	if s.has("ARSET") {
		s.repeat(12_000, "'ARSET', 'a', 2 * i, i")
		s.expect("pass ARSCAN a 0 20000", "refuse ARSCAN a 0 20002", "pass ARSCAN a 20000 0", "refuse ARSCAN a 20002 0")
	}
	if s.has("VRANGE") {
		s.configure(func(c *config.Config) { c.Rules.BigRead.MaxElements = 500 })
		s.repeat(600, "'VADD', 'v', 'VALUES', 2, i, 1, 1000 + i")
		s.expect("pass VRANGE v [1001 [1500", "refuse VRANGE v [1001 [1501")
	}
}

func TestTrialOfEntriesAboveTheLimit(t *testing.T) {
	s := newStage(t)
	s.do("XADD x 1-1 f v", "XADD x 2-1 f v", "XADD x 3-1 f x*5000000")
	s.expect("pass XRANGE x 1 2", "refuse XRANGE x 3 4", "refuse XRANGE x 2 3", "pass XRANGE x 4 5")
}

func TestReadSentByManyAtOnceIsMeasuredOnce(t *testing.T) {
	s := newStage(t, defaultLimits)
	s.repeat(9000, "'XADD', 'x', i .. '-1', 'f', string.rep('x', 3000)")
	s.repeat(9000, "'HSET', 'h', i, string.rep('x', 3000)")
	for _, line := range []string{"XRANGE x 5 8900", "HGETALL h"} {
		s.resetCounts()
		evaluations := make([]*rules.Evaluation, 50)
		for i := range evaluations {
			evaluations[i] = s.guard.NewJudge().Begin(&s.client, nil, s.now)
			evaluations[i].Add(command.Lookup(words(line)), words(line))
		}
		for asked := true; asked; {
			asked = false
			for _, r := range evaluations {
				for i, p := range r.Probes() {
					r.Answer(i, s.send(p))
					asked = true
				}
			}
		}
		for _, r := range evaluations {
			if v := r.Next(); v.Action != rules.Refuse {
				t.Errorf("%s: %v", line, v.Action)
			}
		}
		if s.replyBytes > 20<<20 || strings.Count(fmt.Sprint(s.probes), "SAMPLES") > 1 {
			t.Errorf("%s: %d bytes for %d probes", line, s.replyBytes, len(s.probes))
		}
	}
}

func TestAbandonedMeasurementHoldsNobodyUp(t *testing.T) {
	s := newStage(t, defaultLimits)
	s.fill("x", 30_000)
	const line = "XRANGE x 1 20000"
	for _, c := range []struct {
		released bool
		most     int
	}{{true, 15}, {false, 1015}} {
		s.now = s.now.Add(time.Minute)
		r := s.judge.Begin(&s.client, nil, s.now)
		r.Add(command.Lookup(words(line)), words(line))
		for range 5 {
			for i, p := range r.Probes() {
				r.Answer(i, s.send(p))
			}
		}
		if c.released {
			r.Release()
		}
		if v := s.evaluateNow(line); v.Action != rules.Refuse || s.rounds > c.most {
			t.Errorf("released %v: %v after %d rounds", c.released, v.Action, s.rounds)
		}
	}
}
