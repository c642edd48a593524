package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

func TestTableThatNeverShrankIsNotContent(t *testing.T) {
	const maxBytes = 256 * config.KiB
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.MaxBytes = maxBytes })
	for _, left := range []int{90, 3} {
		s.do("FLUSHALL")
		s.repeat(70_000, "'ZADD', 'z', i, 'm' .. i")
		s.repeat(70_000, "'HSET', 'h', 'f' .. i, 'v'")
		s.repeat(70_000, "'SADD', 's', 'm' .. i")
		s.do(fmt.Sprint("ZREMRANGEBYRANK z ", left, " -1"), "HDEL h"+each(70_000-left, "f#"), "SREM s"+each(70_000-left, "m#"))
		if memory := s.do("MEMORY USAGE z").Int; memory < 2*int64(maxBytes) {
			t.Fatalf("the sorted set takes only %d bytes", memory)
		}
		s.expect("pass ZRANGE z 0 -1", "pass ZRANGEBYSCORE z 0 +inf", "pass HGETALL h", "pass HVALS h", "pass SMEMBERS s",
			"pass DUMP z", "pass ZUNION 2 z s", "pass SORT s ALPHA", "pass COPY h d")
	}
}

func TestNearlyEmptyTableIsNotWalked(t *testing.T) {
	s := newStage(t)
	s.repeat(600_000, "'HSET', 'h', i, 'v'")
	s.repeat(600_000-50, "'HDEL', 'h', i")
	if s.expect("pass HGETALL h"); len(s.probes) > 4 || strings.Contains(fmt.Sprint(s.probes), "HKEYS") {
		t.Errorf("probes %.9q", s.probes)
	}
}

func TestPendingEntriesAreNotContentButAreWork(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.MaxBytes = 256 * config.KiB })
	s.fill("x", 20_000)
	s.do("XGROUP CREATE x g 0", "XREADGROUP GROUP g c STREAMS x >", "XGROUP CREATE empty g 0 MKSTREAM")
	s.fill("xfew", 50)
	s.do("XGROUP CREATE xfew g 0", "XREADGROUP GROUP g c STREAMS xfew >")
	for _, protocol := range []string{"2", "3"} {
		s.side.Do("HELLO", protocol)
		for _, length := range []string{"150", "1", "0"} {
			s.do("XTRIM x MAXLEN " + length)
			s.expect("pass XRANGE x - +", "pass XREVRANGE x + 5", "pass XINFO STREAM x FULL", "pass XINFO STREAM x FULL COUNT 100",
				"refuse XINFO STREAM x FULL COUNT 0", "refuse COPY x d", "refuse DUMP x", "rewrite DEL x")
		}
		s.expect("pass DEL empty", "pass DEL xfew", "pass COPY xfew d", "pass XINFO STREAM none FULL COUNT 0")
	}
	if v := s.evaluate("DEL x"); len(v.Findings) != 1 || v.Findings[0].Elements != 20_001 {
		t.Errorf("findings %+v", v.Findings)
	}
	s.logIn("~* +@all -xinfo")
	s.expect("rewrite DEL x")
}

func TestHugeValuesAreNotFetched(t *testing.T) {
	s := newStage(t)
	s.do("HSET h blob x*4000000"+each(4, "f# v"), "XADD x * f x*4000000", "RPUSH l x*4000000")
	for _, line := range []string{"HGETALL h", "XRANGE x - +", "LRANGE l 0 -1", "DUMP h"} {
		if s.expect("refuse " + line); s.replyBytes > 1000 {
			t.Errorf("%s: %d bytes for %q", line, s.replyBytes, s.probes)
		}
	}
}

func TestMemoryStandsIfElementsMayNotBeRead(t *testing.T) {
	s := newStage(t)
	s.do("HSET few"+each(40, "f# x*65536"), "HSET many"+each(150, "f# x*20000"))
	for _, permissions := range []string{"-hkeys -hscan", "-hstrlen"} {
		s.logIn("~* +@all " + permissions)
		s.expect("refuse HGETALL few", "refuse HGETALL many")
	}
}

func TestModuleValueIsSizedOnce(t *testing.T) {
	for line, want := range map[string]rules.Action{"DEL k": rules.Rewrite, "DUMP k": rules.Refuse} {
		r := rules.NewGuard(compile(t, testConfig())).NewJudge().Begin(&rules.Client{}, nil, time.Now())
		r.Add(command.Lookup(words(line)), words(line))
		var asked []string
		r.Run(func(p rules.Probe) rules.Answer {
			name := strings.Fields(string(p.Request))[2]
			asked = append(asked, name)
			return rules.Answer{Reply: []byte(map[string]string{"MEMORY": ":9999999\r\n", "TYPE": "+ReJSON-RL\r\n"}[name])}
		})
		if v := r.Next(); v.Action != want || len(v.Findings) != 1 || !slices.Equal(asked, []string{"MEMORY", "TYPE"}) {
			t.Errorf("%s: %v with %d findings after %q", line, v.Action, len(v.Findings), asked)
		}
	}
}
