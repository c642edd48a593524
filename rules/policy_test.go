package rules_test

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

func exempt(list ...config.Exemption) func(*config.Config) {
	return func(c *config.Config) { c.Exemptions = list }
}

func TestActions(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	all := func(keys, read, del config.Action) func(*config.Config) {
		return func(c *config.Config) {
			c.Rules.Keys.Action, c.Rules.BigRead.Action, c.Rules.BigDel.Action = keys, read, del
		}
	}
	s.configure(all(config.Log, config.Log, config.Log))
	s.expect("log KEYS *", "log HGETALL hb", "log DEL hb", "pass DEL ht", "log SCAN 0 COUNT 999")
	s.configure(all(config.Off, config.Off, config.Off))
	s.expect("pass KEYS *", "pass HGETALL hb", "pass DEL hb", "pass LRANGE lb 0 -1")
	s.configure(all(config.Paginate, config.Paginate, config.Always))
	s.expect("pass HGETALL h", "refuse SUNION sb", "rewrite DEL ht")
	s.expectProbes("DEL hb")
	for _, line := range []string{"KEYS a*", "HGETALL hb", "HKEYS hb", "HVALS hb", "SMEMBERS sb", "LRANGE lb 0 -1"} {
		if v := s.evaluate(line); v.Action != rules.Paginate || v.Refusal == "" || v.MaxPagedBytes != 128<<20 {
			t.Errorf("%s: %+v", line, v)
		}
	}
}

func TestObserveMakesTheSameDecisions(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	for _, line := range []string{"KEYS *", "HGETALL hb", "HGETALL h", "DEL hb", "SCAN 0 COUNT 999", "LTRIM lb 0 0"} {
		s.configure()
		want := s.evaluate(line)
		want.Observe = want.Action != rules.Pass
		s.configure(func(c *config.Config) { c.Mode = config.Observe })
		if got := s.evaluate(line); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, want %+v", line, got, want)
		}
	}
}

func TestDeniedCommands(t *testing.T) {
	deny := func(action config.Action) func(*config.Config) {
		return func(c *config.Config) {
			c.Rules.Denied = config.Denied{Action: action, Commands: []string{"FLUSHALL", "CONFIG", "CLIENT KILL", "HGETALL", "UNLINK"}}
			c.Exemptions = []config.Exemption{{Rule: "denied", Key: "h1"}}
		}
	}
	s := newStage(t, deny(config.Block))
	s.fillAll()
	s.expect("refuse flushall async", "refuse CONFIG GET x", "refuse CLIENT KILL ID 1", "pass CLIENT LIST", "pass FLUSHDB SYNC",
		"refuse HGETALL ht", "pass HGETALL", "pass UNLINK h1", "refuse UNLINK h1 ht", "log DEL hb")
	if v := s.evaluate("HGETALL h1"); v.Rule != "big_read" {
		t.Errorf("exempt from the list, but big: %+v", v)
	}
	s.configure(deny(config.Log))
	s.expect("log FLUSHALL SYNC", "log HGETALL ht", "refuse HGETALL hb", "rewrite DEL hb")
	s.configure(deny(config.Off))
	s.expect("pass FLUSHALL SYNC")
}

func TestCompileNamesWhatItDoesNotKnow(t *testing.T) {
	for want, edit := range map[string]func(*config.Config){
		`rules.denied.commands: "FLUSHAL"`: func(c *config.Config) { c.Rules.Denied.Commands = []string{"FLUSHAL"} },
		`exemption 2: "CONFIG NOPE"`:       exempt(config.Exemption{}, config.Exemption{Command: "CONFIG NOPE"}),
		`there is no rule "bigread"`:       exempt(config.Exemption{Rule: "bigread"}),
	} {
		if _, err := rules.Compile(testConfig(edit)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestExemptionsMatch(t *testing.T) {
	s := newStage(t)
	s.do("SELECT 3")
	s.fill("h:config:1", 1000)
	s.client = rules.Client{User: "app", Name: "worker-7", Addr: netip.MustParseAddr("::ffff:10.1.2.3"), DB: 3}
	network := netip.MustParsePrefix
	for _, c := range [][2]config.Exemption{ // one that matches, and one that just fails to
		{{Rule: "big_read"}, {Rule: "big_del"}},
		{{Command: "HGETALL"}, {Command: "HKEYS"}},
		{{Key: "h:config:*"}, {Key: "h:config:"}},
		{{Key: "h:config:1"}, {Key: "H:config:1"}},
		{{Key: "*:config:1"}, {Key: "*:config"}},
		{{Key: "*config*"}, {Key: "*session*"}},
		{{User: "app"}, {User: "App"}},
		{{ClientName: "worker-*"}, {ClientName: "worker"}},
		{{CIDR: network("10.1.0.0/16")}, {CIDR: network("10.2.0.0/16")}},
		{{DB: new(3)}, {DB: new(0)}},
		{{Until: s.now.Add(time.Hour)}, {Until: s.now}},
		{{MaxElements: 1000}, {MaxElements: 999}},
		{{Key: "h:*", User: "app", CIDR: network("10.0.0.0/8")}, {Key: "h:*", User: "app", CIDR: network("fd00::/8")}},
		{{MaxElements: 5000, MaxBytes: 1}, {MaxBytes: config.GiB}}, // never lowers, and raises only what it names
	} {
		s.configure(exempt(c[1], c[0]))
		s.expect("pass HGETALL h:config:1")
		s.configure(exempt(c[1]))
		s.expect("refuse HGETALL h:config:1")
	}
}

func TestExemptionsApplyKeyByKey(t *testing.T) {
	s := newStage(t, exempt(config.Exemption{Key: "?b"}, config.Exemption{Rule: "keys", Key: "cache:*"}, config.Exemption{User: "default", Command: "SORT"}))
	s.fillAll()
	s.expect("pass SUNION sb st", "refuse SUNION sb s1", "pass DEL hb ht", "rewrite DEL hb h1", "pass KEYS cache:users:*", "refuse KEYS *", "pass SORT l1")
	s.expectProbes("HGETALL hb")
}

func TestKeyGlobsMatchAsInRedis(t *testing.T) {
	s := newStage(t)
	d := dice{Rand: rand.New(rand.NewPCG(7, 7))}
	keys := []string{"a", "b", "ab", "ba", "abc", "aab", "abab", "c-a", "a*", "a?b", "[a]", `a\`}
	for _, key := range keys {
		s.conn.Do("SET", key, "v")
	}
	for range 500 {
		pattern := ""
		for range 1 + d.IntN(4) {
			pattern += d.pick("a", "b", "c", "*", "*", "?", "[ab]", "[^a]", "[c-a]", `\*`, `\?`, `\[`, `[\]]`, `\\`, "-")
		}
		matched := s.conn.Do("KEYS", pattern)
		s.configure(exempt(config.Exemption{Key: pattern}))
		for _, key := range keys {
			args := [][]byte{[]byte("HGETALL"), []byte(key)}
			if got := s.judge.Passes(command.Lookup(args), args, &s.client, s.now); got != strings.Contains(matched, "\n"+key+"\r") {
				t.Fatalf("%q on %q: %v, Redis says otherwise", pattern, key, got)
			}
		}
	}
}

func TestPlainCommandsAreNotWatched(t *testing.T) {
	policy := compile(t, testConfig(manyExemptions))
	for _, name := range []string{"GET", "SET", "MGET", "INCR", "HGET", "HSET", "LPUSH", "XADD", "XREAD", "EXPIRE", "FCALL", "UNLINK"} {
		if policy.Watches(command.Lookup(words(name)), words(name)) {
			t.Errorf("%s is watched", name)
		}
	}
}

func TestExplain(t *testing.T) {
	s := newStage(t, exempt(config.Exemption{Key: "lb", MaxElements: 500, Reason: "nightly export"}))
	s.fillAll()
	for line, wants := range map[string][]string{
		"HGETALL hb":           {"refused: BIGKEY", "rule big_read has the action block above 200 elements or 1048576 bytes", "hash of 1000 elements"},
		"LRANGE lb 0 49":       {"passed", "no probe is needed"},
		"LRANGE lb 0 -1":       {"refused", "exemption 1 raises the limit to 500 elements or 1048576 bytes: nightly export"},
		"ZRANGEBYSCORE zb 1 5": {"passed", "5 elements were counted"},
		"DEL zb none":          {"sent as UNLINK", "key 2: missing"},
		"LTRIM l1 1 0":         {"passed, and logged", "rule big_write"},
		"LPOS l1 x":            {"passed, and logged", "never refused"},
		"SET k x*20000":        {"passed, and logged", "rule big_value"},
		"KEYS *":               {"refused", "rule keys"},
		"LPOP lb":              {"passed", "cheap"},
		"GET k":                {"passed", "only after a reply"},
		"HGET k f":             {"passed", "no rule"},
		"EVAL return(redis.call('HGETALL',KEYS[1])) 1 hb": {"refused", "only reads", "calls HGETALL", "hash of 1000"},
		"MGET" + each(201, "k#"):                          {"refused", "names 201"},
		"FLUSHDB":                                         {"sent with ASYNC"},
		"EVAL s 0":                                        {"passed", "certain to run"},
		"HGETALL":                                         {"passed", "wrong number"},
		"NOPE":                                            {"passed", "does not know"},
	} {
		s.now = s.now.Add(time.Minute)
		e := s.judge.Explain(words(line), &s.client, s.now, s.send)
		text := e.Outcome + "\n" + strings.Join(e.Reasons, "\n")
		for _, want := range wants {
			if !strings.HasPrefix(text, wants[0]) || !strings.Contains(text, want) {
				t.Errorf("%s: no %q in:\n%s", line, want, text)
			}
		}
	}
	if s.do("EXISTS zb k").Int != 1 {
		t.Error("a command was run")
	}
}
