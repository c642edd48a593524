package rules

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

func throttledPolicy(tb testing.TB, list []config.Throttle, exemptions ...config.Exemption) *Policy {
	tb.Helper()
	cfg := config.Default()
	cfg.Throttles, cfg.Exemptions = list, exemptions
	p, err := Compile(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

// matchedBy returns the positions of the throttles that a command matches, in order.
func matchedBy(p *Policy, args [][]byte, c *Client, now time.Time) (positions []int) {
	if ts, spec := p.throttles, command.Lookup(args); ts.MayMatchByKey(spec, args) || ts.ReachesAnyKey(spec) && ts.MatchesClient(c, now) {
		for _, m := range new(Matcher).Match(p.throttles, spec, args, c, now) {
			positions = append(positions, m.Position)
		}
	}
	slices.Sort(positions)
	return positions
}

func TestThrottlesMatchAsExemptionsDo(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	matches := 0
	for range 1000 {
		list := make([]config.Throttle, 1+random.IntN(6))
		for i := range list {
			list[i].Scope = randomExemption(random).Scope
		}
		p := throttledPolicy(t, list)
		for range 20 {
			u := randomUse(random)
			u.hasKey, u.client.DB = true, u.db
			var want []int
			for i := range list {
				if plainlyMatches(&config.Exemption{Scope: list[i].Scope}, u) {
					want = append(want, i+1)
				}
			}
			if got := matchedBy(p, [][]byte{[]byte(u.spec.Name), u.key}, u.client, u.now); !slices.Equal(got, want) {
				t.Fatalf("key %q from %+v: got %v, want %v of %+v", u.key, u.client, got, want, list)
			}
			matches += len(want)
		}
	}
	if matches < 2000 {
		t.Errorf("only %d matches were tested", matches)
	}
}

func TestWhatThrottlesReach(t *testing.T) {
	p := throttledPolicy(t, []config.Throttle{{Key: "feed:*"}, {Key: "*:1"}, {User: "batch"}, {Command: "CLIENT"}},
		config.Exemption{Key: "*"}, config.Exemption{Rule: config.RuleThrottle, Key: "feed:free"})
	for line, want := range map[string]string{
		"app MGET feed:1 feed:2 cart:1":   "[1 2]",
		"app MGET feed:free other":        "[]",
		"app MGET feed:free feed:2":       "[1]",
		"app SET other feed:1":            "[]",
		"app EVALSHA abc 1 feed:2 cart:1": "[1]",
		"app KEYS feed:2*":                "[1]",
		"app WATCH feed:1":                "[]",
		"app CLIENT LIST":                 "[4]",
		"app CLIENT SETNAME x":            "[]",
		"batch DBSIZE":                    "[3]",
		"batch MODULE.COMMAND x":          "[3]",
		"batch BLPOP a b 0":               "[3]",
		"batch PING":                      "[]",
		"batch SUBSCRIBE c":               "[]",
		"batch EXEC":                      "[]",
	} {
		words := bytes.Fields([]byte(line))
		if got := fmt.Sprint(matchedBy(p, words[1:], &Client{User: string(words[0])}, someTime)); got != want {
			t.Errorf("%s matches %s, want %s", line, got, want)
		}
	}
	cfg := config.Default()
	cfg.Throttles = []config.Throttle{{Command: "SELECT"}}
	if _, err := Compile(cfg); err == nil || !strings.Contains(err.Error(), "throttle 1: SELECT cannot be throttled") {
		t.Errorf("got %v", err)
	}
}

func TestIneffectiveThrottlesSayWhy(t *testing.T) {
	rate := func(n float64) *float64 { return &n }
	p := throttledPolicy(t, []config.Throttle{
		{Key: "feed:*", PerSecond: rate(100)},
		{Key: "feed:*", PerSecond: rate(100)},
		{Key: "feed:1", PerSecond: rate(500)},
		{Key: "feed:1", PerSecond: rate(10)},
		{Key: "feed:1", BytesPerSecond: new(config.MiB)},
		{Key: "old", PerSecond: rate(1), Until: someTime},
		{Key: "k", Command: "PUBLISH", PerSecond: rate(1)},
		{User: "batch", PerSecond: rate(0)},
		{User: "batch", Command: "INFO", PerSecond: rate(1)},
		{User: "free", Key: "k", PerSecond: rate(1)},
	}, config.Exemption{Rule: config.RuleThrottle, User: "free"}, config.Exemption{Rule: config.RuleThrottle, Command: "PING"})
	want := map[int]string{2: "throttle 1 already holds", 3: "already holds", 6: "ended at", 7: "PUBLISH takes none", 10: "exemption 1 lifts it"}
	got := p.IneffectiveThrottles(someTime)
	for _, x := range got {
		if phrase, ok := want[x.Position]; !ok || !strings.Contains(x.Why, phrase) || len(got) != len(want) {
			t.Errorf("throttle %d of %d found: %s", x.Position, len(got), x.Why)
		}
	}
	if exemptions := p.IneffectiveExemptions(someTime); len(got) == 0 || len(exemptions) != 1 || exemptions[0].Position != 2 {
		t.Errorf("got %v and %v", got, exemptions)
	}
}
