package report

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/rules"
)

func bigReply(key, client string) hits.Hit {
	hit := refusal(key, client, "default")
	hit.Action, hit.Command, hit.Served = hits.Observed, "GET", 10<<20
	return hit
}

// loadThrottles returns a function that counts the printed throttles which a client's GET matches.
func loadThrottles(t rapid.TB, dir string, proxies ...*proxy) (text string, matches func(key, client string) int) {
	t.Helper()
	var out bytes.Buffer
	if err := sum(proxies).WriteThrottles(&out); err != nil {
		t.Fatal(err)
	}
	throttles := loadPolicy(t, dir, out.Bytes()).Throttles()
	return out.String(), func(key, client string) int {
		args := [][]byte{[]byte("GET"), []byte(key)}
		return len(new(rules.Matcher).Match(throttles, command.Lookup(args), args, &rules.Client{Name: client}, time.Now()))
	}
}

func TestThrottlesHalveTheBusiestProxysLoad(t *testing.T) {
	read, cfg := bigReply("feed:[1]*", "web"), config.Default()
	busy, quiet := proxyUnder(t, cfg, read, read, read, read, read, read), proxyUnder(t, cfg, read, read, read)
	busy.hits.Hot = []hits.HotKey{{Key: "banner", DB: 2, PerSecond: 8213}}
	for _, p := range []*proxy{busy, quiet} {
		p.hits.Patterns[0].LastSeen = p.hits.Patterns[0].FirstSeen.Add(2 * time.Second)
	}
	text, matches := loadThrottles(t, t.TempDir(), busy, quiet)
	for _, want := range []string{"key: \"banner\"\n    db: 2\n    per_second: 4100\n", "client_name: \"web\"\n    bytes_per_second: 15MiB\n"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if matches("feed:[1]*", "web") != 2 || matches("feed:1", "other") != 0 {
		t.Errorf("they match the wrong commands:\n%s", text)
	}
	if text, _ := loadThrottles(t, t.TempDir(), proxyUnder(t, cfg)); !strings.Contains(text, "throttles: []") {
		t.Errorf("with no hits:\n%s", text)
	}
}

func TestThrottlesLoadAndMatchWhateverTheNames(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		cfg := config.Default()
		cfg.RedactKeys = rapid.Bool().Draw(t, "redacted")
		key, client := "key:"+awkwardNames.Draw(t, "key")+":hunter2@example.com", "c"+awkwardNames.Draw(t, "client")
		read := bigReply(key, client)
		text, matches := loadThrottles(t, dir, proxyUnder(t, cfg, read, read, read))
		if matches(key, "") != 1 || matches("other", client) != 1 || matches("other", "other") != 0 {
			t.Fatalf("key %q of client %q under:\n%s", key, client, text)
		}
		if lines := strings.ReplaceAll(text, "\n", ""); keyname.Printable(lines) != lines || cfg.RedactKeys && strings.Contains(text, "hunter2") {
			t.Fatalf("it shows too much:\n%q", text)
		}
	})
}

func TestNoExemptionIsDraftedAgainstAThrottle(t *testing.T) {
	hit := refusal("feed:1", "web", "default")
	hit.Rule, hit.Subject = config.RuleThrottle, rules.AnyKey
	if p := loadExemptions(t, t.TempDir(), refusalsUnder(t, config.Default(), hit)); !strings.Contains(p.text, "exemptions: []") {
		t.Errorf("got:\n%s", p.text)
	}
}
