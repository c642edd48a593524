package rules_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
)

func TestWideRequests(t *testing.T) {
	s := newStage(t)
	s.guard.IgnoreOperands()
	s.fillAll()
	s.do("SADD fat"+each(40, "#x*65536"), "SADD one 1")
	none, weights := each(2999, "k#"), " WEIGHTS"+each(3000, "1")
	s.expect(
		"pass SUNION"+none+" s", "refuse SUNION"+none+" s1", "refuse SUNION one"+none+" s", "refuse SUNION"+none+" fat",
		"refuse SUNION"+each(3000, "one"), "pass SUNION hb"+none+" sb", "pass SUNIONSTORE sb"+none, "refuse SUNIONSTORE d"+none+" sb",
		"refuse SINTER"+each(3000, "sb"), "pass SINTER"+each(3000, "sb")+" st", "pass SINTER sb"+none,
		"refuse SDIFF sb"+none, "pass SDIFF st"+none+" sb", "refuse SDIFFSTORE d sb"+none, "refuse ZDIFF 3000 zb"+none,
		"refuse ZUNION 3000"+none+" zb"+weights+" WITHSCORES", "pass ZUNION 3000"+none+" zb"+weights+" NOPE",
		"pass ZUNION 3000"+none+" zb WEIGHTS 1", "pass ZUNION 3001"+none+" zb", "refuse ZUNIONSTORE d 3000"+none+" sb",
		"refuse SINTERCARD 3000"+each(3000, "sb")+" LIMIT 1",
		"refuse LMPOP 3000"+none+" lb LEFT COUNT 500", "pass LMPOP 3000"+none+" lb LEFT COUNT 5", "pass LMPOP 3001 lt"+none+" lb LEFT COUNT 500",
		`log MIGRATE host 1 "" 0 1 KEYS`+none+" hb", "refuse SORT lb"+each(600, "GET #"),
	)
	if v := s.evaluate("SUNION st" + none + " sb"); string(v.Findings[0].Key) != "sb" || v.Findings[0].Elements != 1000 {
		t.Errorf("findings %+v", v.Findings)
	}
	if v := s.evaluate("DEL" + each(100_000, "k#")); !v.Renamed || len(v.Findings) > 0 || len(s.probes) > 0 {
		t.Errorf("DEL: %s with %d findings after %d probes", summary(&v), len(v.Findings), len(s.probes))
	}
	for line, most := range map[string]int{"SUNION" + none: 100, "SINTER" + none: 40, "SUNION sb" + each(50_000, "k#"): 300} {
		if s.evaluate(line); len(s.probes) > most {
			t.Errorf("%.20s: %d probes", line, len(s.probes))
		}
	}

	var tx rules.Transaction
	for _, line := range []string{"DEL sb", "SADD new" + each(limit+1, "#")} {
		tx.Queued(command.Lookup(words(line)), words(line))
	}
	for key, want := range map[string]string{"sb": "pass", "new": "refuse", "s1": "refuse"} {
		if got := summary(&s.evaluateRun(&tx, []string{"SUNION" + none + " " + key})[0]); got != want {
			t.Errorf("%s inside MULTI: %s", key, got)
		}
	}

	s.configure(func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate })
	s.guard.IgnoreOperands()
	line := "XREAD STREAMS" + none + each(2999, "0")
	if v := s.evaluate(line); !reflect.DeepEqual(v.Edit.Apply(words(line))[:4], words("XREAD COUNT 200 STREAMS")) {
		t.Errorf("XREAD: %s, %+v", summary(&v), v.Edit)
	}
	s.expect("pass " + line + " 0")

	s.logIn("~* +@all -exists")
	s.expect("refuse SUNION"+none+" sb", "pass SUNION"+none+" s")
}

func TestWideRequestsObeyExemptions(t *testing.T) {
	s := newStage(t, func(c *config.Config) {
		c.Rules.Denied.Commands = []string{"MSET", "ZUNIONSTORE"}
		c.Exemptions = []config.Exemption{{Key: "k*", Reason: "all"}, {Key: "sb", Reason: "this"}, {Key: "s1", MaxElements: 500, Reason: "more"}}
	})
	s.guard.IgnoreOperands()
	s.fillAll()
	keys := each(5000, "k#")
	s.expect(
		"pass DEL"+keys, "rewrite DEL"+keys+" other", "pass SUNION st"+keys+" sb", "pass SUNION"+keys+" s1", "refuse SUNION"+keys+" s1 other",
		"pass MSET"+each(5000, "k# v"), "refuse MSET"+each(5000, "k# v")+" other v",
		"pass ZUNIONSTORE k 5000"+keys, "refuse ZUNIONSTORE other 5000"+keys,
	)
}

func TestWideVerdictsAreThoseOfTheWholeRequest(t *testing.T) {
	s := newStage(t)
	s.guard.IgnoreOperands()
	s.fillAll()
	outcomes := map[rules.Action]int{}
	for seed := range uint64(40) {
		d := dice{Rand: rand.New(rand.NewPCG(seed, 4))}
		form := strings.Split(d.pick("SUNION|s|", "SINTER|s|", "ZUNION 2500|z|", "ZINTERCARD 2500|z|", "ZMPOP 2500|z| MIN COUNT 900"), "|")
		keys := strings.Fields(each(2500, map[bool]string{false: "none", true: form[1] + "b"}[strings.Contains(form[0], "INTER")]))
		for range d.IntN(3) {
			keys[d.IntN(len(keys))] = form[1] + d.pick("", "1", "t")
		}
		line := form[0] + " " + strings.Join(keys, " ") + form[2]
		got := s.evaluate(line).Action
		if want := s.judge.Explain(words(line), &s.client, s.now, s.send).Verdict.Action; got != want {
			t.Errorf("seed %d: %.30s: %v, want %v", seed, line, got, want)
		}
		outcomes[got]++
	}
	if outcomes[rules.Pass] < 10 || outcomes[rules.Refuse] < 10 {
		t.Errorf("too one-sided to show much: %v", outcomes)
	}
}

// wideRequest encodes before, n keys, and after.
func wideRequest(before string, n int, after string) (head [][]byte, argc int, raw []byte) {
	args := words(before)
	for i := range int64(n) {
		args = append(args, strconv.AppendInt([]byte("key:"), i, 10))
	}
	args = append(args, words(after)...)
	return args[:headWords], len(args), resp.AppendCommand(nil, args...)
}

func TestWideEvaluationStaysSmall(t *testing.T) {
	const n = 200_000
	for name, exists := range map[string]string{"missing keys": ":0\r\n", "a key in each group": ":1\r\n"} {
		head, argc, raw := wideRequest(fmt.Sprint("LMPOP ", n), n, "LEFT COUNT 999")
		guard := rules.NewGuard(compile(t, testConfig()))
		guard.IgnoreOperands()
		r := guard.NewJudge().Begin(&rules.Client{}, nil, time.Now())
		r.AddWide(command.Lookup(head), head, argc, raw)
		most, sawLast := 0, false
		r.Run(func(p rules.Probe) rules.Answer {
			most, sawLast = max(most, r.Bytes()), sawLast || strings.Contains(string(p.Request), fmt.Sprint("key:", n-1))
			if strings.Contains(string(p.Request), "EXISTS") {
				return rules.Answer{Reply: []byte(exists)}
			}
			return rules.Answer{Reply: []byte(":0\r\n")}
		})
		if v := r.Next(); v.Action != rules.Pass || most > 1<<20 || !sawLast {
			t.Errorf("%s: %v, holding %d bytes; asked about the last key: %v", name, v.Action, most, sawLast)
		}
	}
}

// BenchmarkWideRound times one round for a request of a million missing keys.
func BenchmarkWideRound(b *testing.B) {
	head, argc, raw := wideRequest("ZUNION 1000000", 1_000_000, "WITHSCORES")
	guard := rules.NewGuard(compile(b, testConfig(manyExemptions)))
	guard.IgnoreOperands()
	judge := guard.NewJudge()
	b.ResetTimer()
	for rounds := 0; rounds < b.N; {
		r := judge.Begin(&rules.Client{}, nil, time.Now())
		r.AddWide(command.Lookup(head), head, argc, raw)
		rounds += r.Run(func(rules.Probe) rules.Answer { return rules.Answer{Reply: []byte(":0\r\n")} })
		r.Release()
	}
}
