package rules_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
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
		{"refuse", []string{"EVAL redis.call('RENAME','h1','new') 2 h1 new", "HGETALL new"}},
		{"pass", []string{"EVAL redis.call('DEL','h1') 1 h1", "HGETALL h1"}},
		{"refuse", []string{"RENAME none h1", "HGETALL h1"}},
		{"refuse", []string{"MSET" + each(2000, "k# v"), "HGETALL h1"}},
		{"rewrite", []string{"RENAME h1 new", "DEL new"}},
		{"rewrite", []string{"EVAL return(1) 1 h", "DEL h"}},
		{"rewrite", []string{"SETBIT new 100000 1", "DEL new"}},
		{"pass", []string{"SETBIT new 100 1", "DEL new"}},
		{"pass", []string{"PFADD new a b", "DEL new"}},
		{"pass", []string{"HSET new f x*20000", "DEL new"}},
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
	const looks = 15 // rounds, where only probes made after the writes can tell
	for script, most := range map[string]int{
		"SET k# x*5000; DEL k#": 0, "SET k# x*20000; DEL k#": 0, "HSET hb f v; HGETALL hb": 2, "SELECT 0; HGETALL k#": 1,
		"EVAL return(1) 1 other; HGETALL k#": 1, "EVAL return(1) 0; DEL k#": 1, "EVAL return(1) 1 k#; DEL k#": 1,
		"MULTI; DEL k#; HSET k# a 1 b 2; EXPIRE k# 60; EXEC": 1, "COPY ht k# REPLACE; HGETALL k#": 1,
		"SUNIONSTORE k# st st; SMEMBERS k#": 1, "ZUNIONSTORE k# 2 zt st; ZRANGE k# 0 -1": 1,
		"SETBIT k# 7 1; DEL k#": 1, "PFADD k# a; DEL k#": 1, "INCR k#; DEL k#": 1, "SET k# v NX; DEL k#": 1,
		"EVAL return(1) 1 k#; HGETALL k#": looks, "MULTI; EVAL return(1) 1 k#; HGETALL k#; EXEC": looks,
		"SORT lt STORE k#; LRANGE k# 0 -1": looks, "HSET h f1 v; HGETALL h": looks, "LPUSH l v; LTRIM l 0 199; LRANGE l 0 -1": looks,
		// A thousand of these could add more than the limit of these tests.
		"HSET k# f v; HGETALL k#": looks, "HSET tmp f v; RENAME tmp k#; HGETALL k#": looks,
		"LPUSH k# v; LTRIM k# 0 9; LRANGE k# 0 -1": looks, "XADD k# MAXLEN 10 * f v; XRANGE k# - +": looks,
		"ZADD k# 1 m; ZREMRANGEBYSCORE k# 0 0; ZRANGEBYSCORE k# 0 5": looks,
	} {
		for _, number := range []string{"#", ""} { // distinct keys, and the same each time
			s.do("FLUSHALL")
			s.fillAll()
			lines := strings.Split(each(1000, strings.ReplaceAll(script, "#", number)+";"), ";")
			verdicts := s.pipeline(lines[:len(lines)-1]...)
			if s.rounds > most || len(s.probes) > 4000 {
				t.Errorf("%s with keys k%s: %d rounds, %d probes", script, number, s.rounds, len(s.probes))
			}
			if slices.ContainsFunc(verdicts, func(v rules.Verdict) bool { return v.Action == rules.Refuse }) != strings.Contains(script, "hb") {
				t.Errorf("%s with keys k%s: wrong verdicts", script, number)
			}
		}
	}
}

func TestLongPipelineStillRefusesWhatIsPlainlyTooBig(t *testing.T) {
	s := newStage(t)
	harmless := slices.Repeat([]string{"EVAL return(1) 1 ht", "HGETALL ht"}, 100)
	for _, c := range []string{
		"refuse HSET new" + each(limit+1, "f# v") + "; HGETALL new", "refuse RENAME hb new; HGETALL new",
		"refuse EVAL return(1) 1 hb; HGETALL hb", "pass EVAL redis.call('DEL','hb') 1 hb; HGETALL hb",
		"refuse EVAL return(1) 1 zb; ZRANGEBYSCORE zb 1 500",
	} {
		s.do("FLUSHALL")
		s.fillAll()
		want, script, _ := strings.Cut(c, " ")
		if verdicts := s.pipeline(slices.Concat(harmless, strings.Split(script, ";"))...); summary(&verdicts[len(verdicts)-1]) != want {
			t.Errorf("%.60s: %s", c, summary(&verdicts[len(verdicts)-1]))
		}
	}
}

// Each read has to be looked at, so an evaluation must stop taking on the whole pipeline.
func TestSecondLooksGoOnWhileTheyFindBigKeys(t *testing.T) {
	s := newStage(t)
	s.fill("hb", 1000)
	s.do("RENAME hb k0")
	var lines []string
	for i := range 100 {
		lines = append(lines, fmt.Sprintf("EVAL redis.call('RENAME',KEYS[1],KEYS[2]) 2 k%d k%d", i, i+1), fmt.Sprint("HGETALL k", i+1), fmt.Sprint("HGETALL small", i))
	}
	for i, v := range s.pipeline(lines...) {
		if (v.Action == rules.Refuse) != (i%3 == 1) {
			t.Fatalf("%s: %v", lines[i], v.Action)
		}
	}
	if len(s.probes) > 400 {
		t.Errorf("%d probes", len(s.probes))
	}
}

func TestPipelinedTransactionsAndSelects(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate })
	s.fill("hb", 1000)
	var got []string
	for _, v := range s.evaluateRun(nil, []string{"MULTI", "HGETALL hb", "EXEC", "HGETALL hb", "SELECT 1", "HGETALL hb", "BLPOP l 0", "HGETALL hb"}) {
		got = append(got, summary(&v))
	}
	if want := strings.Fields("pass refuse pass paginate pass pass pass"); !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
}

func TestLongTransactionIsBoundedAndGuarded(t *testing.T) {
	s := newStage(t)
	for i := range 20 {
		s.fill(fmt.Sprint("hb", i), 1000)
	}
	s.fill("hgone", 1000)
	s.fill("hgrown", 1000)
	var tx rules.Transaction
	queue := func(line string) { tx.Queued(command.Lookup(words(line)), words(line)) }
	for _, line := range []string{"SET key v", "SADD set key", "RENAME key other"} {
		args := words(line)
		spec, key := command.Lookup(args), slices.IndexFunc(args, func(arg []byte) bool { return string(arg) == "key" })
		for i := range int64(100_000) {
			args[key] = strconv.AppendInt(args[key][:3], i, 10)
			tx.Queued(spec, args)
		}
	}
	queue("MSET" + each(16_000, "m# v"))
	queue("DEL hgone")
	queue("HSET hgrown f v")
	if tx.Bytes() > 5<<20 {
		t.Errorf("it holds %d bytes", tx.Bytes())
	}
	verdicts := s.evaluateRun(&tx, strings.Split("HGETALL hgone"+each(19, ";HGETALL hb#")+";HGETALL hgrown", ";"))
	refused := len(slices.DeleteFunc(slices.Clone(verdicts), func(v rules.Verdict) bool { return v.Action != rules.Refuse }))
	if verdicts[0].Action != rules.Pass || refused < 19 { // one may be taken for a written key
		t.Errorf("a deleted key: %v; %d of 20 big ones were refused", verdicts[0].Action, refused)
	}
}

func TestQueuedWriteOfWhichOnlyTheHeadIsKnown(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	for _, c := range [][3]string{
		{"refuse", "HSET new" + each(2000, "f# v"), "HGETALL new"}, {"refuse", "SREM sb" + each(2000, "n#"), "HGETALL hb"},
		{"pass", "SREM sb a b", "SMEMBERS sb"}, {"pass", "UNLINK" + each(2000, "k#"), "HGETALL hb"},
		{"refuse", "SUNIONSTORE d" + each(2000, "k#"), "HGETALL hb"}, {"refuse", "EVAL s 1 k" + each(2000, "#"), "HGETALL hb"},
	} {
		var tx rules.Transaction
		tx.QueuedWide(command.Lookup(words(c[1])), words(c[1]))
		if got := summary(&s.evaluateRun(&tx, c[2:])[0]); got != c[0] {
			t.Errorf("%.20s, then %s: %s", c[1], c[2], got)
		}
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
			verdicts := s.evaluateRun(&tx, lines[queued:])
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
		"at once":               {remembered: true},
		"after 99 ms":           {after: func() { s.now = s.now.Add(99 * time.Millisecond) }, remembered: true},
		"after 100 ms":          {after: func() { s.now = s.now.Add(100 * time.Millisecond) }},
		"write on other loop":   {after: wrote("HSET h f v", 0)},
		"write just before":     {before: wrote("HSET h f v", 0)},
		"rename":                {after: wrote("RENAME big h", 0)},
		"move from another db":  {after: wrote("MOVE h 0", 3)},
		"script":                {after: wrote("EVAL s 1 h", 0)},
		"script on another key": {after: wrote("EVAL s 1 other", 0), remembered: true},
		"a write to many keys":  {after: wrote("MSET"+each(2000, "k# v"), 0)},
		"swapdb":                {after: wrote("SWAPDB 0 1", 0)},
		"unknown command":       {after: wrote("NOPE", 0)},
		"other db":              {after: func() { s.client.DB = 1 }},
	} {
		s.now, s.client.DB = s.now.Add(time.Minute), 0
		for _, step := range []func(){c.before, func() { s.evaluateNow("HGETALL h") }, c.after} {
			if step != nil {
				step()
			}
		}
		if s.evaluateNow("HGETALL h"); (len(s.probes) == 0) != c.remembered {
			t.Errorf("%s: probes %q", name, s.probes)
		}
	}
}

func TestBigIsNeverRemembered(t *testing.T) {
	s := newStage(t)
	for _, line := range []string{"HGETALL h", "DEL h", "ZRANGEBYSCORE z 1 999", "XRANGE x 1 +"} {
		key := strings.Fields(line)[1]
		s.fill(key, 1000)
		before := s.evaluate(line)
		s.fill(key, 3)
		if after := s.evaluateNow(line); before.Action == rules.Pass || after.Action != rules.Pass {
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
	if s.evaluateNow("HGETALL ht"); !slices.Equal(s.probes, []string{"HLEN ht"}) {
		t.Errorf("a moment after a denial: probes %q", s.probes)
	}
	s.expect("refuse HGETALL hb", "pass DEL ht", "rewrite DEL hb", "refuse DUMP hb", "pass ZRANGEBYSCORE zb 1 5")

	s.logIn("~* +auth +hgetall +del")
	for _, c := range []string{"pass HGETALL hb", "rewrite DEL ht", "refuse SRANDMEMBER st -999", "rewrite HSCAN hb 0 COUNT 999"} {
		if s.expect(c); s.failures == 0 {
			t.Errorf("%s: no failure counted", c)
		}
	}
	s.evaluate("HGETALL hb")
	if s.evaluateNow("HGETALL hb"); len(s.probes) > 0 || s.failures == 0 {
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
				judge.Passes(command.Lookup(read), read, &rules.Client{}, now)
				judge.Wrote(command.Lookup(write), write, 0, now)
				guard.SetPolicy(policy)
			}
		})
	}
	loops.Wait()
	judge, read := guard.NewJudge(), words("HGETALL h")
	if v := judge.Explain(read, &rules.Client{}, now, func(rules.Probe) rules.Answer { return rules.Answer{Reply: []byte(":3\r\n")} }).Verdict; v.Action != rules.Pass {
		t.Error("a read is still refused for its last reply after a write to its key")
	}
}
