package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
)

func bigWrite(action config.Action) func(*config.Config) {
	return func(c *config.Config) { c.Rules.BigWrite.Action = action }
}

func (s *stage) watches(line string) bool {
	return s.guard.Policy().Watches(command.Lookup(words(line)), words(line))
}

// inspect judges a request by its size, as the proxy does for each that is long enough.
func (s *stage) inspect(line string) *rules.Verdict {
	args := words(line)
	size := len(resp.AppendCommand(nil, args...))
	if size <= s.guard.Policy().BigRequestBytes() {
		return &rules.Verdict{}
	}
	return s.judge.InspectRequest(command.Lookup(args), args, int64(size), int64(len(args)), &s.client, s.now)
}

func TestOperandsAreLimited(t *testing.T) {
	s := newStage(t, bigWrite(config.Block), func(c *config.Config) { c.Big.Elements = 10 * limit })
	for form, operand := range map[string]string{
		"MGET": "k#", "EXISTS": "k#", "TOUCH": "k#", "HMGET h": "#", "ZMSCORE z": "#", "SMISMEMBER s": "#", "GEOPOS z": "#",
		"HTTL h FIELDS %d": "#", "SUNION": "k#", "ZUNION %d": "k#", "PFCOUNT": "k#",
		"SADD s": "#", "ZADD z NX": "1 #", "HSET h": "# v", "RPUSH l": "#", "MSET": "k# v", "SREM s": "#", "HDEL h": "#",
		"XACK x g": "#-1", "DEL": "k#", "UNLINK": "k#", "PFADD p": "#",
	} {
		for count, want := range map[int]rules.Action{limit: rules.Pass, limit + 1: rules.Refuse, 20 * limit: rules.Refuse} {
			line := strings.Replace(form, "%d", fmt.Sprint(count), 1) + each(count, operand)
			got := s.inspect(line).Action
			if got == rules.Pass {
				got = s.evaluate(line).Action
			}
			if got != want || want == rules.Refuse && len(s.probes) > 0 && s.watches(line) {
				t.Errorf("%s with %d: %v, want %v; probes %.3q", form, count, got, want, s.probes)
			}
		}
	}
	wide := each(limit+1, "k#")
	s.configure(bigWrite(config.Gradual), func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate },
		exempt(config.Exemption{Command: "HMGET", Key: "free"}, config.Exemption{Command: "EXISTS", MaxElements: 2 * limit}))
	for line, want := range map[string]string{
		"MGET" + wide: "paginate", "PFCOUNT" + wide: "refuse", "SREM s" + wide: "refuse", "HMGET free" + wide: "pass",
		"EXISTS" + wide: "pass", "EXISTS" + wide + wide: "paginate", "WATCH" + wide: "pass", "EVAL x 0" + wide: "pass",
	} {
		if got := summary(s.inspect(line)); got != want {
			t.Errorf("%.20s: %s, want %s", line, got, want)
		}
	}
	s.client.InMulti = true
	if got := summary(s.inspect("MGET" + wide)); got != "refuse" {
		t.Errorf("inside MULTI: %s", got)
	}
}

func TestBigStringsAreJudgedOnceKnown(t *testing.T) {
	s := newStage(t)
	s.do("SETRANGE big 2000000 x", "SETRANGE other 2000000 x", "SET sma v")
	s.expect("pass GET big", "refuse BITCOUNT other", "refuse DIGEST other", "pass BITCOUNT sma")
	s.deliver("GET big")
	s.expect("refuse GET big", "refuse MGET sma big", "refuse GETRANGE big 0 -1", "refuse SUBSTR big 10 1500000", "refuse BITCOUNT big",
		"pass GETRANGE big 0 1000000", "pass GETRANGE big -100 -1", "pass GETRANGE big 1500000 -1", "pass BITCOUNT big 0 8000000 BIT",
		"log GETEX big", "log GETDEL big", "pass GET other")
	s.expectProbes("MGET sma big other", "STRLEN big")
	if s.watches("GET sma") || s.watches("MGET sma other") || s.watches("SET big v") {
		t.Error("other requests are watched too")
	}
	if got := s.pipeline("SET big v", "GET big"); got[1].Action != rules.Pass || s.watches("GET big") {
		t.Errorf("after it has shrunk: %v, watched %v", got[1].Action, s.watches("GET big"))
	}

	for _, show := range []func(){
		func() { s.deliver("STRLEN k") },
		func() { s.deliver("APPEND k x") },
		func() { s.deliver("MGET sma k") },
		func() { s.inspect("SET k x*2000000") },
		func() { s.inspect("MSET sma v k x*2000000") },
		func() { s.pipeline("SETBIT k 16000000 1") },
	} {
		s.do("SETRANGE k 2000000 x")
		show()
		s.expect("refuse GET k")
		s.do("DEL k", "SADD k member")
		s.expect("pass GET k")
		s.expectProbes("GET k")
		s.do("DEL k")
	}
}

func TestMarksAreBounded(t *testing.T) {
	s := newStage(t)
	for i := range 3000 {
		s.now = s.now.Add(time.Microsecond)
		line := fmt.Sprintf("SETBIT k%d 16000000 1", i)
		s.judge.Wrote(command.Lookup(words(line)), words(line), 0, s.now)
	}
	for i := range 3000 {
		if got, want := s.watches(fmt.Sprint("GET k", i)), i >= 3000-1024; got != want {
			t.Fatalf("key %d is watched: %v", i, got)
		}
	}
}

func TestWorkOnStrings(t *testing.T) {
	s := newStage(t)
	s.do("SET a x*200", "SET b x*100", "SET c x*101", "SETRANGE half 600000 x", "SADD set m")
	s.expect("pass LCS a b", "refuse LCS a c LEN", "refuse LCS a a", "pass LCS half none", "pass LCS half set",
		"pass STRALGO LCS KEYS a b", "refuse STRALGO LCS LEN KEYS a c", "refuse STRALGO LCS STRINGS x*200 x*101", "pass STRALGO LCS STRINGS a b",
		"pass BITOP NOT to half", "log BITOP OR to a half half")
	s.configure(func(c *config.Config) { c.Rules.BigRead.MaxElements, c.Rules.BigWrite.MaxElements = 5000, 5000 })
	s.do("SETRANGE dense 12303 x")
	s.expect("pass PFCOUNT"+each(512, "dense"), "refuse PFCOUNT"+each(600, "dense"), "refuse PFCOUNT"+each(3000, "dense"),
		"pass PFCOUNT"+each(3000, "a"), "log PFMERGE to"+each(600, "dense"))
	s.configure()
	s.evaluate("LCS a b")
	if v := s.evaluateNow("LCS a a"); !strings.Contains(v.Refusal, "more than 20000 pairs of bytes") {
		t.Errorf("with cached lengths: %+v", v)
	}
}

func TestRemovalsAreMadeLazy(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	past, future := time.Now().Add(-time.Minute), time.Now().Add(20*time.Second)
	sent := func(line string) string {
		args := words(line)
		if v := s.evaluate(line); v.Action == rules.Rewrite {
			args = v.Edit.Apply(args)
		}
		return strings.Trim(fmt.Sprintf("%s", args), "[]")
	}
	for _, line := range []string{
		"EXPIRE hb 0", "PEXPIRE hb -5", "EXPIREAT hb 0", "EXPIREAT hb 1", "DELEX hb",
		fmt.Sprint("EXPIREAT hb ", past.Unix()), fmt.Sprint("PEXPIREAT hb ", past.UnixMilli()),
	} {
		if got := sent(line); got != "UNLINK hb" {
			t.Errorf("%s is sent as %s", line, got)
		}
	}
	s.now = s.now.Add(time.Hour) // the proxy's clock is ahead
	for _, line := range []string{
		"EXPIRE ht 0", "EXPIRE hb 1", "EXPIRE hb 0 NX", "EXPIRE hb 00", "EXPIRE hb -9223372036854775807", "DELEX hb IFEQ x", "FLUSHDB SYNC",
		fmt.Sprint("EXPIREAT hb ", future.Unix()), fmt.Sprint("PEXPIREAT hb ", future.UnixMilli()), "EXPIREAT hb 9223372036854775807",
	} {
		if got := sent(line); got != line {
			t.Errorf("%s is sent as %s", line, got)
		}
	}
	if got := sent("FLUSHDB") + ", " + sent("FLUSHALL"); got != "FLUSHDB ASYNC, FLUSHALL ASYNC" {
		t.Error(got)
	}
	if s.watches("EXPIRE hb 60") {
		t.Error("an ordinary EXPIRE is watched")
	}
	s.guard.SetLazyExpire(true)
	s.configure()
	s.expect("pass EXPIRE hb 0", "pass EXPIREAT hb 1", "rewrite DEL hb")
}

func TestBigWriteActions(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.do("XGROUP CREATE xb g 0", "XGROUP CREATE xb idle 0", "XREADGROUP GROUP g one COUNT 1 STREAMS xb >", "XREADGROUP GROUP g many STREAMS xb >")
	ranges := []string{"LTRIM lb 0 0", "ZREMRANGEBYRANK zb 0 -11", "ZREMRANGEBYSCORE zb 2 +inf", "XTRIM xb MAXLEN 1", "XTRIM xb MAXLEN ~ 1 LIMIT 0"}
	others := []string{"LREM lb 0 x", "LINSERT lb BEFORE x y", "XGROUP DESTROY xb g", "XGROUP DELCONSUMER xb g many"}
	for action, want := range map[config.Action][2]string{
		config.Log: {"log", "log"}, config.Block: {"refuse", "refuse"}, config.Gradual: {"gradual", "refuse"}, config.Off: {"pass", "pass"},
	} {
		s.configure(bigWrite(action))
		for i, lines := range [][]string{ranges, others} {
			for _, line := range lines {
				s.expect(want[i] + " " + line)
			}
		}
		s.expect("pass LTRIM lb 0 -5", "pass XTRIM xb MAXLEN ~ 1", "pass XTRIM xb MAXLEN ~ 1 LIMIT 100",
			"pass XGROUP DESTROY xb idle", "pass XGROUP DELCONSUMER xb g one", "pass XGROUP DESTROY none g")
	}
	claim := "XAUTOCLAIM xb g me 0 0 COUNT 100000 JUSTID"
	if v := s.evaluate(claim); string(v.Edit.Apply(words(claim))[7]) != "20" {
		t.Errorf("%s: %+v", claim, v)
	}
	s.expect("pass XAUTOCLAIM xb g me 0 0 COUNT 200", "pass XAUTOCLAIM xb idle me 0 0 COUNT 100000", "pass XAUTOCLAIM xb g me 0 0",
		"refuse XPENDING xb g IDLE 999999 - + 100000", "pass XPENDING xb idle IDLE 999999 - + 100000")
	if slices.ContainsFunc(s.probes, func(p string) bool { return strings.HasPrefix(p, "XPENDING") }) {
		t.Errorf("the whole list was read to be counted: %q", s.probes)
	}
}

func TestSearchesCostByTheirArea(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.MaxElements = 3000 })
	s.do("GEOADD g 50 50 far" + each(2900, "10.# 10 a#") + each(3100, "20.# 20 b#"))
	s.expect("pass GEOSEARCH g FROMMEMBER far BYRADIUS 10 km", "pass GEOSEARCH g FROMLONLAT 10.5 10 BYBOX 200 200 km ASC WITHDIST",
		"refuse GEOSEARCH g FROMLONLAT 20.5 20 BYRADIUS 100 km ASC COUNT 10", "pass GEOSEARCH g FROMLONLAT 20.5 20 BYRADIUS 100 km COUNT 10 ANY",
		"refuse GEORADIUS_RO g 20.5 20 100 km", "refuse GEORADIUSBYMEMBER_RO g b5 100 km WITHCOORD", "pass GEORADIUS g 50 50 1 km",
		"log GEORADIUS g 20.5 20 100 km STORE to", "log GEOSEARCHSTORE to g FROMMEMBER b5 BYRADIUS 100 km STOREDIST",
		"pass GEOSEARCH g FROMMEMBER none BYRADIUS 10000 km", "pass GEOSEARCH g FROMMEMBER b5 BYRADIUS 100 km NONSENSE")
	if s.do("EXISTS to").Int != 0 {
		t.Error("a probe has stored its result")
	}
	line := "GEOSEARCH g FROMMEMBER b5 BYRADIUS 100 km"
	s.evaluate(line)
	if v := s.evaluateNow(line); v.Action != rules.Refuse || !slices.Equal(s.probes, []string{"ZCARD g"}) {
		t.Errorf("a retry: %v after %q", v.Action, s.probes)
	}
}

func TestSlowCommandsAreRefusedForAMinute(t *testing.T) {
	s := newStage(t)
	wasSlow := func(line string) string {
		f, ok := s.judge.InspectSlow(command.Lookup(words(line)), words(line), &s.client, s.now)
		return fmt.Sprintf("%v %s %s", ok, f.Key, f.ScriptKey)
	}
	wasSlow("LINDEX l 5")
	s.expect("pass LINDEX l 5")

	s.configure(func(c *config.Config) { c.Rules.Slow.Action, c.Rules.Keys.Action = config.Block, config.Off },
		exempt(config.Exemption{Rule: config.RuleSlow, Key: "free"}, config.Exemption{User: "admin"}))
	for line, want := range map[string]string{
		"LINDEX l 5": "true l ", "LINDEX free 5": "true free ", "KEYS a*": "true a* ", "EVALSHA abc 1 k": "true abc k", "EXEC": "true  ",
		"WATCH k": "true k ", "SAVE": "false  ", "DEBUG SLEEP 1": "false  ",
	} {
		if got := wasSlow(line); got != want {
			t.Errorf("%s: %q, want %q", line, got, want)
		}
	}
	start := s.now
	for line, want := range map[string]rules.Action{
		"LINDEX l 7": rules.Refuse, "KEYS a*": rules.Refuse, "EVALSHA abc 1 k x": rules.Refuse,
		"LINDEX m 5": rules.Pass, "LLEN l": rules.Pass, "LINDEX free 5": rules.Pass, "KEYS b*": rules.Pass, "EXEC": rules.Pass,
		"EVALSHA abd 1 k": rules.Pass, "EVALSHA abc 1 j": rules.Pass,
	} {
		if v := s.evaluateNow(line); v.Action != want || len(s.probes) > 0 {
			t.Errorf("%s: %v after %q", line, v.Action, s.probes)
		}
	}
	s.client.DB = 1
	s.expect("pass LINDEX l 5")
	s.client.DB, s.client.User = 0, "admin"
	s.expect("pass LINDEX l 5")
	s.client.User = ""
	s.expect("refuse LINDEX l 5")
	s.now = start.Add(time.Minute)
	s.expect("pass LINDEX l 5")
	if s.watches("LINDEX l 5") {
		t.Error("it is still watched")
	}
}
