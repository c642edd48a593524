package rules_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

func TestWritesEarlierInThePipeline(t *testing.T) {
	s := newStage(t)
	many := each(limit+1, "f# v")
	for _, c := range []struct {
		want  string
		lines []string
	}{
		{"refuse", []string{"HSET new" + many, "HGETALL new"}},
		{"pass", []string{"HSET h f1 other", "HGETALL h"}},
		{"refuse", []string{"HSET h one more", "HGETALL h"}},
		{"pass", []string{"HDEL h1 f1", "HGETALL h1"}},
		{"pass", []string{"DEL h1", "HGETALL h1"}},
		{"refuse", []string{"RENAME h1 new", "HGETALL new"}},
		{"refuse", []string{"SET h1 v NX", "HGETALL h1"}},
		{"refuse", []string{"EVAL redis.call('RENAME','h1','new') 0", "HGETALL new"}},
		{"pass", []string{"SWAPDB 0 1", "HGETALL h1"}},
		{"refuse", []string{"HSET new" + each(40, "f# x*65536"), "HGETALL new"}},
		{"rewrite", []string{"HSET new" + many, "DEL new"}},
		{"rewrite", []string{"SET new x*20000", "DEL new"}},
		{"pass", []string{"SET h1 v", "DEL h1"}},
	} {
		s.do("FLUSHALL")
		s.fill("h", limit)
		s.fill("h1", limit+1)
		if got := summary(&s.pipeline(c.lines...)[1]); got != c.want {
			t.Errorf("%.40q: %s, want %s", c.lines, got, c.want)
		}
	}
}

func TestRepeatedWritesAndReadsTakeFewRounds(t *testing.T) {
	s := newStage(t)
	s.fill("hb", 1000)
	for _, pair := range [][]string{
		{"HSET h f v", "HGETALL h"}, {"SET k x*5000", "DEL k"}, {"HSET hb f v", "HGETALL hb"}, {"LPUSH l v", "LTRIM l 0 9"},
	} {
		if s.pipeline(slices.Repeat(pair, 1000)...); s.rounds > 25 {
			t.Errorf("%q 1,000 times took %d rounds", pair, s.rounds)
		}
	}
}

// At the limit every read must wait for the write before it. A review must then stop taking on the whole pipeline.
func TestVoidedReviewsStayShort(t *testing.T) {
	s := newStage(t)
	s.fill("h", limit)
	lines := slices.Repeat([]string{"HSET h f1 v", "HGETALL h"}, 500)
	s.reviewRun(nil, lines)
	if taken := len(s.reviewRun(nil, lines)); taken > 10 {
		t.Errorf("the second review took %d commands", taken)
	}
}

func TestTransactions(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.Action, c.Rules.Keys.Action = config.Paginate, config.Paginate })
	s.do("SELECT 2")
	s.fill("hother", 1000)
	s.do("SELECT 1")
	s.client.DB = 1
	s.fillAll()
	s.expect("paginate HGETALL hb", "paginate KEYS *")
	for _, c := range []string{
		"refuse HGETALL hb", "refuse KEYS *", "pass HGETALL h", "refuse HSET h new v; HGETALL h",
		"refuse HSET new" + each(limit+1, "f# v") + "; HGETALL new", "pass " + each(500, "HINCRBY ht f 1;") + "HGETALL ht",
		"refuse " + each(limit+1, "RPUSH new v;") + "LRANGE new 0 -1", "refuse HSET new" + each(40, "f# x*65536") + "; HGETALL new",
		"pass DEL hb; HGETALL hb", "pass LTRIM lb 0 9; LRANGE lb 0 -1", "pass HDEL h1 f1; HGETALL h1", "refuse HDEL hb f1; HGETALL hb",
		"refuse EXPIRE hb 60; HGETALL hb", "pass FLUSHDB; HGETALL hb", "pass EVAL s 1 hb; HGETALL hb", "refuse EVAL s 0; HGETALL hb",
		"refuse RENAME hb new; HGETALL new", "pass RENAME hb new; HGETALL hb", "refuse RENAME hb a; RENAME a b; HGETALL b",
		"pass RENAME ht hb; HGETALL hb", "refuse COPY h new; HSET new g v; HGETALL new", "refuse RENAME zb new; ZRANGEBYSCORE new 1 500",
		"pass ZADD zt" + each(500, "# n#") + "; ZRANGEBYSCORE zt 1 5", "refuse ZADD zt" + each(500, "# n#") + "; ZRANGEBYSCORE zt -inf +inf",
		"pass SELECT 2; HGETALL hb", "refuse SELECT 2; HGETALL hother", "pass HSET new" + each(500, "f# v") + "; SELECT 2; HGETALL new",
		"rewrite DEL hb", "pass SET hb v; DEL hb", "rewrite RENAME hb new; DEL new", "rewrite SUNIONSTORE d st; DEL d",
	} {
		want, script, _ := strings.Cut(c, " ")
		lines := strings.Split(script, ";")
		for _, queued := range []int{0, len(lines) / 2, len(lines) - 1} { // however much of it had arrived before
			var tx rules.Transaction
			for _, line := range lines[:queued] {
				tx.Queued(command.Lookup(words(line)), words(line))
			}
			verdicts := s.reviewRun(&tx, lines[queued:])
			if got := summary(&verdicts[len(lines)-queued-1]); got != want {
				t.Errorf("%.70s (%d queued): %s, want %s", script, queued, got, want)
			}
		}
	}
}

func TestSmallIsRememberedBriefly(t *testing.T) {
	s := newStage(t)
	s.fill("h", 3)
	other := s.guard.NewJudge()
	wrote := func(line string, db int) func() {
		return func() { other.Wrote(command.Lookup(words(line)), words(line), db, s.now) }
	}
	for name, c := range map[string]struct {
		before, after func()
		remembered    bool
	}{
		"at once":              {remembered: true},
		"after 99 ms":          {after: func() { s.now = s.now.Add(99 * time.Millisecond) }, remembered: true},
		"after 100 ms":         {after: func() { s.now = s.now.Add(100 * time.Millisecond) }},
		"write on other loop":  {after: wrote("HSET h f v", 0)},
		"write just before":    {before: wrote("HSET h f v", 0)},
		"rename":               {after: wrote("RENAME big h", 0)},
		"move from another db": {after: wrote("MOVE h 0", 3)},
		"script":               {after: wrote("EVAL s 0", 0)},
		"swapdb":               {after: wrote("SWAPDB 0 1", 0)},
		"unknown command":      {after: wrote("NOPE", 0)},
		"other db":             {after: func() { s.client.DB = 1 }},
	} {
		s.now, s.client.DB = s.now.Add(time.Minute), 0
		for _, step := range []func(){c.before, func() { s.reviewNow("HGETALL h") }, c.after} {
			if step != nil {
				step()
			}
		}
		if s.reviewNow("HGETALL h"); (len(s.probes) == 0) != c.remembered {
			t.Errorf("%s: probes %q", name, s.probes)
		}
	}
}

func TestBigIsNeverRemembered(t *testing.T) {
	s := newStage(t)
	for _, line := range []string{"HGETALL h", "DEL h", "ZRANGEBYSCORE z 1 999", "XRANGE x 1 +"} {
		key := strings.Fields(line)[1]
		s.fill(key, 1000)
		before := s.review(line)
		s.fill(key, 3)
		if after := s.reviewNow(line); before.Action == rules.Pass || after.Action != rules.Pass {
			t.Errorf("%s: %v, then %v once it has shrunk", line, before.Action, after.Action)
		}
	}
}

func (s *stage) logIn(permissions string) {
	s.do("ACL SETUSER u reset on nopass " + permissions)
	s.side.Do("AUTH", "u", "x")
	s.now = s.now.Add(time.Minute)
}

func TestDeniedProbes(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.logIn("~* +@all -memory")
	s.expectProbes("HGETALL hb", "MEMORY USAGE hb", "HLEN hb")
	s.expectProbes("HGETALL ht", "HLEN ht")
	s.expect("refuse HGETALL hb", "pass DEL ht", "rewrite DEL hb", "refuse DUMP hb", "pass ZRANGEBYSCORE zb 1 5")

	s.logIn("~* +auth +hgetall +del")
	for _, c := range []string{"pass HGETALL hb", "rewrite DEL ht", "refuse SRANDMEMBER st -999", "rewrite HSCAN hb 0 COUNT 999"} {
		if s.expect(c); s.failures == 0 {
			t.Errorf("%s: no failure counted", c)
		}
	}
	s.review("HGETALL hb")
	if s.reviewNow("HGETALL hb"); len(s.probes) > 0 || s.failures == 0 {
		t.Errorf("a moment later: probes %q, %d failures", s.probes, s.failures)
	}

	s.logIn("~h* +@all") // one denied key must not switch the guard off for others
	s.expect("pass SMEMBERS sb", "refuse HGETALL hb")
	s.expectProbes("HGETALL ht", "MEMORY USAGE ht")
}

func TestFailedProbes(t *testing.T) {
	judge := rules.NewGuard(compile(t, testConfig())).NewJudge()
	for _, c := range []struct {
		answer   rules.Answer
		del      rules.Action
		failures int
	}{
		{rules.Answer{Lost: true}, rules.Rewrite, 1},
		{rules.Answer{Reply: []byte("-LOADING Redis is loading\r\n")}, rules.Rewrite, 1},
		{rules.Answer{Reply: []byte("*0\r\n")}, rules.Rewrite, 1},
		{rules.Answer{Reply: []byte("-NOAUTH Authentication required.\r\n")}, rules.Pass, 0},
		{rules.Answer{Reply: []byte("_\r\n")}, rules.Pass, 0},
	} {
		for line, want := range map[string]rules.Action{"HGETALL h": rules.Pass, "XRANGE x 1 +": rules.Pass, "DEL k": c.del} {
			r := judge.Begin(&rules.Client{}, nil, time.Now())
			r.Add(command.Lookup(words(line)), words(line))
			rounds := r.Run(func(rules.Probe) rules.Answer { return c.answer })
			failures, _ := r.FailedProbes()
			if v := r.Next(); v.Action != want || len(v.Findings) > 0 || failures != c.failures || rounds != 1 {
				t.Errorf("%s after %+q: %v, %d failures, %d rounds", line, c.answer.Reply, v.Action, failures, rounds)
			}
			r.Release()
		}
	}
}

func TestKeyThatChangesTypeBetweenProbes(t *testing.T) {
	r := rules.NewGuard(compile(t, testConfig())).NewJudge().Begin(&rules.Client{}, nil, time.Now())
	r.Add(command.Lookup(words("DEL k")), words("DEL k"))
	replies := []string{":999999\r\n", "+hash\r\n", "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"}
	r.Run(func(rules.Probe) (a rules.Answer) {
		if len(replies) == 0 {
			t.Fatal("the probes go on")
		}
		a.Reply, replies = []byte(replies[0]), replies[1:]
		return a
	})
	if v := r.Next(); !v.Renamed {
		t.Errorf("in doubt: %v", v.Action)
	}
}

func TestGuardIsSharedBetweenLoops(t *testing.T) {
	guard, now := rules.NewGuard(compile(t, testConfig())), time.Now()
	var loops sync.WaitGroup
	for range 4 {
		loops.Go(func() {
			judge, policy := guard.NewJudge(), compile(t, testConfig())
			read, write := words("HGETALL h"), words("HSET h f v")
			for range 200 {
				judge.InspectReply(command.Lookup(read), read, &hugeReply, &rules.Client{}, now)
				judge.Clears(command.Lookup(read), read, &rules.Client{}, now)
				judge.Wrote(command.Lookup(write), write, 0, now)
				guard.SetPolicy(policy)
			}
		})
	}
	if loops.Wait(); guard.Belied() {
		t.Error("a read is still belied after a write to its key")
	}
}
