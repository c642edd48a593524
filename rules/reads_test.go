package rules_test

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

// fillAll makes, for each type, a key at the limit (h), one just over it (h1), a big one (hb) and a tiny one (ht).
func (s *stage) fillAll() {
	for _, kind := range []string{"h", "l", "s", "z", "x"} {
		for suffix, n := range map[string]int{"": limit, "1": limit + 1, "b": 1000, "t": 3} {
			s.fill(kind+suffix, n)
		}
	}
}

func TestReadsAreJudgedByCost(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.expect(
		"pass HGETALL h", "refuse HGETALL h1", "refuse hkeys h1", "refuse HVALS h1", "pass HGETALL none", "pass HGET hb f1",
		"pass SMEMBERS s", "refuse SMEMBERS s1",
		"pass LRANGE l 0 -1", "refuse LRANGE l1 0 -1", "pass LRANGE l1 1 -1", "pass LRANGE lb -200 -1", "refuse LRANGE lb -201 -1",
		"pass LRANGE lb -900 299", "refuse LRANGE lb -900 300", "refuse LRANGE lb -9223372036854775808 9223372036854775807",
		"refuse ZRANGE z1 0 -1 REV WITHSCORES", "refuse ZRANGE z1 0 -1 LIMIT 5 -1", "pass ZRANGEBYSCORE zb (100 300",
		"refuse ZRANGEBYSCORE zb 100 300", "pass ZRANGEBYSCORE zb -inf +inf LIMIT 800 -1", "refuse ZREVRANGEBYSCORE zb 500 1",
		"pass ZREVRANGEBYSCORE zb 1 500", "refuse ZRANGEBYSCORE zb 0 999 LIMIT 0 1 LIMIT\x00x 0 500", "refuse ZRANGEBYLEX zb - +",
		"refuse ZRANGESTORE d zb 0 -1", "pass ZRANGESTORE zb zt 0 -1",
		"pass XRANGE x - +", "refuse XRANGE x1 - +", "pass XRANGE xb 101 300", "refuse XRANGE xb 100 300", "refuse XREVRANGE xb + 5",
		"pass XRANGE xb - + COUNT 200", "pass XRANGE xb - + COUNT 0", "refuse XINFO STREAM xb FULL COUNT 0", "pass XINFO STREAM xb FULL",
		"refuse SUNION s st", "pass SUNION st st", "pass SINTER sb st", "pass SINTER sb none", "refuse SINTER sb s1",
		"pass SDIFF st sb", "refuse SDIFF sb st", "refuse SUNIONSTORE d sb", "pass SUNIONSTORE sb st", "pass SINTERSTORE d sb st",
		"refuse ZUNION 2 z st WEIGHTS 1 2", "pass ZINTER 2 zb st", "refuse ZINTERSTORE d 2 zb sb", "pass ZDIFF 2 zt zb",
		"refuse ZDIFFSTORE d 1 zb", "refuse SINTERCARD 2 sb s1 LIMIT 1", "pass ZINTERCARD 2 zb zt",
		"refuse SORT lb LIMIT 0 1", "pass SORT lb BY nosort LIMIT 0 10", "refuse SORT sb BY nosort LIMIT 0 10", "pass SORT l",
		"refuse SORT l GET # GET #", "refuse SORT_RO zb ALPHA", "refuse SORT lb STORE d",
		"pass SRANDMEMBER sb 200", "refuse SRANDMEMBER sb 201", "pass SRANDMEMBER st 5000", "refuse SRANDMEMBER st -201",
		"pass SRANDMEMBER none -5000", "refuse HRANDFIELD ht -9223372036854775808 WITHVALUES", "refuse ZRANDMEMBER zb 999",
		"pass LPOP lb", "pass LPOP l 5000", "refuse RPOP lb 201", "refuse SPOP sb 201", "refuse ZPOPMIN zb 201",
		"refuse LMPOP 2 none lb LEFT COUNT 500", "pass LMPOP 2 lt lb LEFT COUNT 500", "refuse BZMPOP 0 1 zb MIN COUNT 500",
		"pass DUMP h", "refuse DUMP h1", "refuse DUMP l1", "refuse COPY xb d REPLACE", "pass COPY zt zb REPLACE",
	)
}

func TestTrimsAndSearchesAreOnlyLogged(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.expect(
		"log LTRIM lb 0 9", "pass LTRIM lb 0 799", "log LTRIM lb 1 0", "log LREM lb 0 x", "pass LREM l 0 x", "log LINSERT lb BEFORE x y",
		"log LPOS lb x", "pass LPOS lb x MAXLEN 50", "log ZREMRANGEBYRANK zb 0 -2", "pass ZREMRANGEBYSCORE zb 0 200",
		"log ZREMRANGEBYSCORE zb 0 201", "log ZREMRANGEBYLEX zb - +", "log XTRIM xb MAXLEN 0", "log XTRIM xb MAXLEN = 799",
		"pass XTRIM xb MAXLEN 800", "pass XTRIM xb MAXLEN ~ 0",
		"refuse MEMORY USAGE hb SAMPLES 0", "pass MEMORY USAGE hb",
		"pass XREAD STREAMS xb 0",
	)
}

func TestWhatRedisRejectsPasses(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	for _, line := range []string{
		"HGETALL", "HGETALL hb extra", "KEYS", "KEYS a b", "DEL", "LRANGE lb +0 -1", "LRANGE lb 00 -1", "HGETALL lb", "SUNION sb hb",
		"ZRANGE zb 0 -1 LIMIT 0 500", "ZRANGE zb 0 -1 NOPE", "ZRANGEBYSCORE zb x y", "ZRANGEBYLEX zb - + WITHSCORES",
		"ZRANGEBYSCORE zb 0 999 REV", "ZUNION 3 zb zb", "ZUNION 1 zb WEIGHTS x", "ZUNION 1 hb", "SORT hb", "SORT lb LIMIT 0", "LPOP lb -500",
		"XRANGE xb x y", "XRANGE xb - + COUNT", "SCAN 0 COUNT 9999 NOPE", "COPY hb d NOPE", "SRANDMEMBER sb 500 x", "LMPOP 1 lb UP COUNT 500",
	} {
		if s.expect("pass " + line); s.failures > 0 || !s.raw(line).IsError() {
			t.Errorf("%s: Redis accepts it, or %d probes counted as failed", line, s.failures)
		}
	}
}

func TestRedis8Types(t *testing.T) {
	s := newStage(t)
	s.expect("refuse ARGETRANGE none 0 200", "refuse ARGETRANGE none 200 0", "pass ARGETRANGE none 1 200")
	if s.has("ARSET") {
		s.fill("a", 1000)
		s.do("ARMSET sparse 0 x 1000000000 y")
		s.expect("pass ARSCAN a 0 199", "refuse ARSCAN a 0 200", "pass ARSCAN a 0 999 LIMIT 5", "pass ARSCAN a 900 99999",
			"pass ARSCAN sparse 0 2000000000", "refuse ARGREP a - + MATCH x", "refuse AROP a 0 999 SUM", "refuse ARLASTITEMS a 201",
			"refuse DUMP a", "pass DUMP sparse", "rewrite DEL a")
	}
	if s.has("VADD") {
		s.conn.Do("EVAL", "for i=1,300 do redis.call('VADD','v','VALUES',2,i,1,'m'..i) end", "0")
		s.expect("refuse VRANGE v - +", "refuse VRANGE v - + -1", "pass VRANGE v - + 200", "pass VRANGE v [m1 [m2",
			"refuse VRANDMEMBER v 201", "refuse VSIM v ELE m1 COUNT 201", "pass VSIM v ELE m1", "rewrite DEL v")
	}
}

func TestPendingEntries(t *testing.T) {
	s := newStage(t)
	s.fill("x", 1000)
	s.do("XGROUP CREATE x g 0", "XREADGROUP GROUP g few COUNT 5 STREAMS x >", "XREADGROUP GROUP g many STREAMS x >", "XTRIM x MAXLEN 0")
	s.expect("refuse XPENDING x g - + 999", "pass XPENDING x g - + 999 few", "pass XPENDING x g IDLE 999999 - + 999 many", "pass XPENDING x g")
}

func TestProbesAreFewAndCheap(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.expectProbes("LRANGE lb 0 49")
	s.expectProbes("ZRANGEBYSCORE zb 0 +inf LIMIT 0 10")
	s.expectProbes("HGETALL ht", "MEMORY USAGE ht")
	s.expectProbes("DEL ht none", "MEMORY USAGE ht", "MEMORY USAGE none")
	s.expectProbes("HKEYS hb", "HLEN hb")
	s.expectProbes("LRANGE lt 0 -1", "MEMORY USAGE lt", "LLEN lt")
	s.expectProbes("HGETALL hb", "MEMORY USAGE hb", "HLEN hb")
	s.expectProbes("DEL zb", "MEMORY USAGE zb", "TYPE zb", "ZCARD zb")
	s.expectProbes("XRANGE xb 5 9", "MEMORY USAGE xb", "XLEN xb", "XRANGE xb 5 9 COUNT 201")
	s.expectProbes("ZRANGEBYSCORE zb 5 9", "MEMORY USAGE zb", "ZCARD zb", "ZCOUNT zb 5 9")
	s.now = s.now.Add(500 * time.Millisecond)
	if v := s.evaluateNow("ZRANGEBYSCORE zb 5 9"); v.Action != rules.Pass || len(s.probes) != 1 {
		t.Errorf("a narrow range of a key just seen to be long: %v after %q", v.Action, s.probes)
	}
	if stats := s.conn.Do("INFO", "errorstats"); strings.Contains(stats, "errorstat_") {
		t.Errorf("probes caused errors: %s", stats)
	}
}

func TestBytesCount(t *testing.T) {
	s := newStage(t)
	s.do("HSET fat"+each(40, "f# x*65536"), "HSET near"+each(15, "f# x*65536"), "SET string x*2000000", "SADD one x*200000")
	s.do("ZADD zfat" + each(40, "# #x*32768"))
	for i := range 100 {
		s.do("XADD xfat * f x*30000")
		s.do("XADD xmixed " + []string{"* f x*100000", "* f v"}[min(i, 1)])
	}
	s.expect("refuse HGETALL fat", "refuse HVALS fat", "pass HKEYS fat", "pass HGETALL near", "refuse DUMP fat", "refuse DUMP string",
		"pass GET string", "refuse ZRANGE zfat 0 -1", "pass ZRANGE zfat 0 -35", "refuse ZRANGEBYSCORE zfat 1 39", "pass ZRANGEBYSCORE zfat 1 5",
		"refuse XRANGE xfat - +", "refuse XRANGE xfat 1 +", "pass XRANGE xmixed 1 +", "rewrite DEL fat")
}

func TestAnInflatedEstimateIsNotBelieved(t *testing.T) {
	s := newStage(t)
	s.do("CONFIG SET list-max-ziplist-size 1", "RPUSH l x*400000"+each(150, "#"))
	s.expect("pass LRANGE l 0 -1")
}

func TestCompressedListIsCounted(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.MaxElements = 20_000 })
	s.do("CONFIG SET list-compress-depth 1", "RPUSH l"+each(20_001, "1"))
	if memory := s.do("MEMORY USAGE l").Int; memory > 40_000 {
		t.Fatalf("the list takes %d bytes, so it would not be cleared by its memory", memory)
	}
	s.expect("refuse LRANGE l 0 -1", "refuse SORT l", "refuse DUMP l")
}

func TestExpiredKeyIsNotRefused(t *testing.T) {
	s := newStage(t)
	s.fill("h", 1000)
	s.do("DEBUG SET-ACTIVE-EXPIRE 0", "PEXPIRE h 1", "DEBUG SLEEP 0.005")
	s.expect("pass HGETALL h")
}

func TestRewrites(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate })
	s.fillAll()
	s.do("SET small x*10240", "SET big x*10241")
	for line, want := range map[string]string{
		"DEL ht hb none": "UNLINK ht hb none", "DEL big": "UNLINK big", "DEL small h l s z x none": "",
		"SCAN 0 COUNT 5 MATCH count COUNT 99999": "SCAN 0 COUNT 5 MATCH count COUNT 200", "SCAN 0 COUNT 200": "",
		"HSCAN hb 0 COUNT 201": "HSCAN hb 0 COUNT 200", "SSCAN st 0 COUNT 99999": "",
		"XREAD BLOCK 0 STREAMS x $": "XREAD BLOCK 0 COUNT 200 STREAMS x $", "XREAD COUNT 5 STREAMS x 0": "",
		"XREADGROUP GROUP count c COUNT 0 STREAMS x >": "XREADGROUP GROUP count c COUNT 200 STREAMS x >",
	} {
		v := s.evaluate(line)
		if want == "" && summary(&v) == "pass" {
			continue
		}
		got := v.Edit.Apply(words(line))
		if !reflect.DeepEqual(got, words(want)) || v.Renamed != strings.HasPrefix(line, "DEL") {
			t.Errorf("%s: %s to %q, want %q", line, summary(&v), got, want)
		}
	}
}

func TestFindings(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.do("SET big x*20000")
	for line, want := range map[string]rules.Finding{
		"HGETALL hb":      {Rule: "big_read", Key: []byte("hb"), Type: "hash", Elements: 1000},
		"SUNION st sb":    {Rule: "big_read", Key: []byte("sb"), Type: "set", Elements: 1000},
		"LRANGE lb 0 500": {Rule: "big_read", Key: []byte("lb"), Type: "list", Elements: 1000},
		"DEL ht zb":       {Rule: "big_del", Key: []byte("zb"), Type: "zset", Elements: 1000},
		"DEL big":         {Rule: "big_del", Key: []byte("big"), Type: "string", Bytes: 20000},
		"KEYS user:*":     {Rule: "keys", Key: []byte("user:*"), Subject: rules.Pattern},
	} {
		v := s.evaluate(line)
		if want.Elements > 0 {
			want.Bytes = s.do("MEMORY USAGE " + string(want.Key)).Int
		}
		if v.Rule != want.Rule || !reflect.DeepEqual(v.Findings, []rules.Finding{want}) {
			t.Errorf("%s: %+v, want %+v", line, v.Findings, want)
		}
	}
}

func TestRefusalTexts(t *testing.T) {
	s := newStage(t)
	s.fill("hidden", 1000)
	for line, want := range map[string]string{
		"HGETALL hidden": "BIGKEY HGETALL would take more than 200 elements (rule big_read); use HSCAN or HMGET",
		"keys hidden*":   "BIGKEY KEYS would walk the whole keyspace (rule keys); use SCAN",
	} {
		if got := s.evaluate(line).Refusal; got != want {
			t.Errorf("%s: %q", line, got)
		}
	}
	retried := regexp.MustCompile(`READONLY|NOREPLICAS|UNBLOCKED|NOSCRIPT|LOADING|BUSY|socket|went away|Connection lost|[\r\n]`)
	for _, spec := range command.All()[2:] {
		s.configure(func(c *config.Config) { c.Rules.Denied.Commands = []string{spec.Name} })
		args := words(spec.Name)
		for !spec.Accepts(len(args)) {
			args = append(args, []byte("hidden"))
		}
		if command.Lookup(args) != spec {
			continue // a container
		}
		text := s.judge.Explain(args, &s.client, s.now, s.send).Verdict.Refusal
		if spec.Cost != nil {
			text += spec.Cost.Instead
		}
		if !strings.HasPrefix(text, "BIGKEY ") || retried.MatchString(text) || strings.Contains(text, "hidden") {
			t.Errorf("%s: %q", spec.Name, text)
		}
	}
}
