package report

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

// printedPolicy loads a report's exemptions as the proxy would.
type printedPolicy struct {
	text  string
	judge *rules.Judge
}

func loadExemptions(t rapid.TB, dir string, r *Refusals) printedPolicy {
	t.Helper()
	var text bytes.Buffer
	if err := r.WriteExemptions(&text); err != nil {
		t.Fatal(err)
	}
	return printedPolicy{text.String(), rules.NewGuard(loadPolicy(t, dir, text.Bytes())).NewJudge()}
}

func loadPolicy(t rapid.TB, dir string, text []byte) *rules.Policy {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(dir, "printed.yml")
	check(os.WriteFile(path, text, 0o600))
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.AddFlags(flags)
	check(flags.Set("config", path))
	cfg, err := config.NewSource(flags).Load()
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	policy, err := rules.Compile(cfg)
	check(err)
	return policy
}

// exempts reports whether a command passes without a probe.
func (p printedPolicy) exempts(user string, db int, words ...string) bool {
	var args [][]byte
	for _, word := range words {
		args = append(args, []byte(word))
	}
	return p.judge.Passes(command.Lookup(args), args, &rules.Client{User: user, DB: db}, time.Now())
}

func TestExemptionsAreNarrow(t *testing.T) {
	keys, union, seen := refusal("user:*", "cron", ""), refusal("tags:1", "web", "shop"), refusal("page:1", "web", "shop")
	keys.Subject = rules.Pattern
	keys.Rule, keys.Command, union.Command, seen.Action = "keys", "KEYS", "SUNION", hits.Observed
	p := loadExemptions(t, t.TempDir(), refusalsUnder(t, config.Default(),
		refusal("cart:1", "web", "shop"), refusal("cart:2", "web", "shop"), refusal("odd[1]*", "web", "shop"), keys, union, seen))
	for line, want := range map[string]bool{
		"shop 0 HGETALL cart:3": true, "shop 0 HGETALL odd[1]*": true, "default 0 KEYS user:*": true, "shop 0 SUNION tags:1 small": true,
		"shop 1 HGETALL cart:1": false, "other 0 HGETALL cart:1": false, "shop 0 HVALS cart:1": false, "shop 0 HGETALL odd1": false,
		"shop 0 HGETALL odd[1]x": false, "default 0 KEYS *": false, "default 0 KEYS user:1*": false, "shop 0 HGETALL page:1": false,
	} {
		words := strings.Fields(line)
		if db, _ := strconv.Atoi(words[1]); p.exempts(words[0], db, words[2:]...) != want {
			t.Errorf("%s: want exempt = %v under:\n%s", line, want, p.text)
		}
	}
	wantText(t, p.text, `key: "cart:*"`, `reason: "2 hits from web, up to 20,000 elements"`)
}

func TestNoRefusalsGiveAnEmptyList(t *testing.T) {
	if p := loadExemptions(t, t.TempDir(), refusalsUnder(t, config.Default())); p.exempts("", 0, "KEYS", "*") {
		t.Errorf("KEYS passes under:\n%s", p.text)
	}
}

func TestAnIncompleteListIsAnError(t *testing.T) {
	p := proxyUnder(t, config.Default(), refusal("cart:1", "web", ""))
	p.hits.Totals[0].Hits += 5
	if err := refusalsOf([]*proxy{p}).WriteExemptions(&bytes.Buffer{}); err == nil || !strings.Contains(err.Error(), "5 refusals") {
		t.Errorf("got %v", err)
	}
}

var (
	awkwardPieces = rapid.OneOf(rapid.StringN(0, 3, -1), rapid.SampledFrom([]string{
		":", "42", "cart", "*", "?", "[", "]", `\`, `\x41`, `"`, "'", " ", "\n", "\t", "\x00", "\xff", "\xc3", "é", "\u2028", "\u0085", "\ufeff", "#", "${HOME}",
		"{", "}", "a@b.c", strings.Repeat("long.", 150),
	}))
	awkwardNames = rapid.Map(rapid.SliceOfN(awkwardPieces, 0, 5), func(parts []string) string { return strings.Join(parts, "") })
)

func TestExemptionsLoadAndMatchWhateverTheNames(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		cfg := config.Default()
		cfg.RedactKeys = rapid.Bool().Draw(t, "redacted")
		var all []hits.Hit
		for range rapid.IntRange(1, 12).Draw(t, "hits") {
			hit := refusal(awkwardNames.Draw(t, "key"), awkwardNames.Draw(t, "client"), awkwardNames.Draw(t, "user"))
			hit.DB = rapid.IntRange(0, 1).Draw(t, "db")
			if rapid.Bool().Draw(t, "KEYS") {
				hit.Rule, hit.Command, hit.Subject = "keys", "KEYS", rules.Pattern
			}
			all = append(all, hit)
		}
		p := loadExemptions(t, dir, refusalsOf([]*proxy{proxyUnder(t, cfg, all[:len(all)/2]...), proxyUnder(t, cfg, all[len(all)/2:]...)}))
		for _, hit := range all {
			if !p.exempts(hit.Client.User, hit.DB, hit.Command, string(hit.Key)) {
				t.Fatalf("%s %q is not exempt under:\n%s", hit.Command, hit.Key, p.text)
			}
		}
	})
}
