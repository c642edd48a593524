package rules_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
	"github.com/respguard/respguard/test/redistest"
)

// limit is the element limit of these tests. It is high enough for MEMORY
// USAGE alone to clear a small key.
const limit = 200

// headWords is how much of a wide request these tests give in parsed form.
const headWords = 2000

// stage plays the proxy's part between a Judge and a real server, on a clock of its own.
type stage struct {
	t      *testing.T
	server *redistest.Server
	conn   *redistest.Conn // the test's own, as the default user
	side   *redistest.Conn // for probes
	sideDB int
	guard  *rules.Guard
	judge  *rules.Judge
	client rules.Client
	now    time.Time

	// Since the last call of evaluation or pipeline.
	probes           []string
	rounds, failures int
	// The bytes of the longest reply to a probe, and of all.
	longestReply, replyBytes int

	// alwaysLooksAgain keeps a pipeline from going without second looks.
	alwaysLooksAgain bool
}

func testConfig(edits ...func(*config.Config)) *config.Config {
	cfg := config.Default()
	cfg.Big.Elements, cfg.Rules.BigRead.MaxElements, cfg.Rules.BigRead.MaxBytes = limit, limit, config.MiB
	cfg.Rules.BigWrite.MaxElements, cfg.Rules.BigWrite.MaxBytes = limit, config.MiB
	for _, edit := range edits {
		edit(cfg)
	}
	return cfg
}

func compile(tb testing.TB, cfg *config.Config) *rules.Policy {
	tb.Helper()
	policy, err := rules.Compile(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return policy
}

func newStage(t *testing.T, edits ...func(*config.Config)) *stage {
	t.Helper()
	t.Parallel()
	s := &stage{t: t, server: redistest.Start(t), now: time.Now(), client: rules.Client{Denials: &rules.Denials{}}}
	s.conn, s.side = redistest.Dial(t, s.server.Addr), redistest.Dial(t, s.server.Addr)
	s.guard = rules.NewGuard(compile(t, testConfig(edits...)))
	s.judge = s.guard.NewJudge()
	return s
}

func (s *stage) configure(edits ...func(*config.Config)) {
	s.guard.SetPolicy(compile(s.t, testConfig(edits...)))
}

// words splits a line. A word such as x*1000 stands for 1,000 times x, and "" for the empty one.
func words(line string) (args [][]byte) {
	for _, word := range strings.Fields(line) {
		if text, times, ok := strings.Cut(word, "*"); ok && text != "" {
			if n, err := strconv.Atoi(times); err == nil {
				word = strings.Repeat(text, n)
			}
		}
		args = append(args, []byte(strings.Trim(word, `"`)))
	}
	return args
}

// each repeats a format for the numbers from 1 to n.
func each(n int, format string) string {
	var b strings.Builder
	for i := 1; i <= n; i++ {
		b.WriteString(" " + strings.ReplaceAll(format, "#", strconv.Itoa(i)))
	}
	return b.String()
}

func (s *stage) raw(line string) resp.Value {
	s.conn.Write(string(resp.AppendCommand(nil, words(line)...)))
	v, _ := resp.ParseValue([]byte(s.conn.ReadRaw()))
	return v
}

// do runs commands behind the proxy's back.
func (s *stage) do(lines ...string) (last resp.Value) {
	s.t.Helper()
	for _, line := range lines {
		if last = s.raw(line); last.IsError() {
			s.t.Fatalf("%.60s: %s", line, last.Text)
		}
	}
	return last
}

func (s *stage) has(name string) bool { return !s.do("COMMAND INFO " + name).Items[0].Null }

// fill makes a key of n elements. Its type is the first letter of its name.
func (s *stage) fill(key string, n int) {
	s.t.Helper()
	s.do("DEL " + key)
	if n == 0 {
		return
	}
	if key[0] == 'x' {
		s.conn.Do("EVAL", "for i=1,ARGV[1] do redis.call('XADD',KEYS[1],i..'-1','f','v') end", "1", key, strconv.Itoa(n))
		return
	}
	form := map[byte][2]string{
		'h': {"HSET", "f# v"}, 'l': {"RPUSH", "#"}, 's': {"SADD", "#"}, 'z': {"ZADD", "# m#"}, 'a': {"ARINSERT", "#"},
	}[key[0]]
	s.do(form[0] + " " + key + each(n, form[1]))
}

func (s *stage) send(p rules.Probe) rules.Answer {
	args, _ := resp.SplitRequest(p.Request, nil)
	s.probes = append(s.probes, strings.Trim(fmt.Sprintf("%s", args), "[]"))
	if p.DB != s.sideDB {
		s.side.Do("SELECT", strconv.Itoa(p.DB))
		s.sideDB = p.DB
	}
	s.side.Write(string(p.Request))
	reply := []byte(s.side.ReadRaw())
	s.longestReply, s.replyBytes = max(s.longestReply, len(reply)), s.replyBytes+len(reply)
	return rules.AnswerTo(p, reply)
}

// evaluateRun evaluations as much of lines as one Evaluation takes. Unwatched commands get an empty verdict.
func (s *stage) evaluateRun(tx *rules.Transaction, lines []string) (verdicts []rules.Verdict) {
	r := s.judge.Begin(&s.client, tx, s.now)
	defer r.Release()
	var watched []bool
	for _, line := range lines {
		args := words(line)
		spec := command.Lookup(args)
		if len(args) > rules.WideArgs && r.Policy().Watches(spec, args) {
			if len(watched) == 0 {
				r.AddWide(spec, args[:min(len(args), headWords)], len(args), resp.AppendCommand(nil, args...))
				watched = append(watched, true)
			}
			break
		}
		if !r.Add(spec, args) {
			break
		}
		watched = append(watched, r.Policy().Watches(spec, args))
		for _, arg := range args {
			clear(arg) // the evaluation must have copied what it needs
		}
	}
	s.rounds += r.Run(s.send)
	failures, _ := r.FailedProbes()
	s.failures += failures
	for _, isWatched := range watched {
		var v rules.Verdict
		if isWatched {
			v = *r.Next()
			v.Findings = slices.Clone(v.Findings)
			for i := range v.Findings {
				v.Findings[i].Key = slices.Clone(v.Findings[i].Key)
			}
		}
		verdicts = append(verdicts, v)
	}
	if len(verdicts) == 0 || verdicts[0].Action == rules.Again || r.Next() != nil {
		s.t.Fatalf("the evaluation of %.60q gave %d verdicts", lines[0], len(verdicts))
	}
	return verdicts
}

func (s *stage) resetCounts() {
	s.probes, s.rounds, s.failures, s.longestReply, s.replyBytes = nil, 0, 0, 0, 0
}

// evaluateNow judges one command and does not run it.
func (s *stage) evaluateNow(line string) rules.Verdict {
	s.resetCounts()
	if args := words(line); s.judge.Passes(command.Lookup(args), args, &s.client, s.now) {
		return rules.Verdict{}
	}
	return s.evaluateRun(nil, []string{line})[0]
}

// evaluate is evaluateNow once whatever was remembered has lapsed.
func (s *stage) evaluate(line string) rules.Verdict {
	s.now = s.now.Add(10 * time.Second)
	return s.evaluateNow(line)
}

// pipeline judges commands that arrive together, and runs those that are not refused.
func (s *stage) pipeline(lines ...string) (verdicts []rules.Verdict) {
	s.now = s.now.Add(10 * time.Second)
	s.resetCounts()
	s.client.Pipeline = &rules.Pipeline{}
	for len(lines) > 0 {
		if s.alwaysLooksAgain {
			s.client.Pipeline = &rules.Pipeline{}
		}
		var requests []byte
		sent := 0
		for _, v := range s.evaluateRun(nil, lines) {
			if v.Action == rules.Again {
				break
			}
			if args := words(lines[0]); v.Action != rules.Refuse {
				if spec := command.Lookup(args); spec.Flags.Has(command.Grows) {
					s.judge.Wrote(spec, args, s.client.DB, s.now)
				}
				requests, sent = resp.AppendCommand(requests, args...), sent+1
			}
			lines, verdicts = lines[1:], append(verdicts, v)
		}
		s.conn.Write(string(requests))
		for range sent {
			s.conn.ReadRaw()
		}
	}
	return verdicts
}

// summary is a verdict in a word: its action, or "log" for a pass with findings.
func summary(v *rules.Verdict) string {
	if v.Action == rules.Pass && len(v.Findings) > 0 {
		return "log"
	}
	return v.Action.String()
}

// expect takes lines of the form "refuse HGETALL h".
func (s *stage) expect(cases ...string) {
	s.t.Helper()
	for _, c := range cases {
		want, line, _ := strings.Cut(c, " ")
		if v := s.evaluate(line); summary(&v) != want {
			s.t.Errorf("%.80s: %s, want %s; probes %.5q", line, summary(&v), want, s.probes)
		}
	}
}

func (s *stage) expectProbes(line string, want ...string) {
	s.t.Helper()
	if s.evaluate(line); !slices.Equal(s.probes, want) {
		s.t.Errorf("%s: probes %q, want %q", line, s.probes, want)
	}
}
