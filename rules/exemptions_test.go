package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

func policyWith(tb testing.TB, list ...config.Exemption) *Policy {
	tb.Helper()
	cfg := config.Default()
	cfg.Exemptions = list
	p, err := Compile(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func joined(random *rand.Rand, most int, pieces ...string) (text string) {
	for range random.IntN(most + 1) {
		text += oneOf(random, pieces...)
	}
	return text
}

var someTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func randomExemption(random *rand.Rand) config.Exemption {
	glob := func(most int) string {
		return joined(random, most, "a", "b", "ab", "aba", ":", "*", "*", "*", "?", "[ab]", "[^a]", "[b-a]", "[", "]", `\`, `\*`, "é")
	}
	e := config.Exemption{
		Key: glob(5), ClientName: oneOf(random, "", "", glob(3)), User: oneOf(random, "", "", "", "default", "app"),
		Command: oneOf(random, "", "", "", "HGETALL", "SMEMBERS"), DB: oneOf(random, nil, nil, nil, new(0), new(1)),
		MaxElements: oneOf(random, 0, random.Int64N(50_000)), MaxBytes: oneOf(random, 0, config.Size(random.Int64N(1<<26))),
		Until: oneOf(random, time.Time{}, time.Time{}, someTime, someTime.Add(time.Hour)),
	}
	e.CIDR, _ = netip.ParsePrefix(oneOf(random, "", "", "", "", "", "10.0.0.0/8", "10.1.0.0/16", "0.0.0.0/0", "fd00::/8", "fd00::/64"))
	return e
}

func randomUse(random *rand.Rand) *keyAccess {
	text := func(most int) string {
		return joined(random, most, "a", "a", "b", "ab", ":", "*", `\`, "]", "é", "\xff")
	}
	client := &Client{User: oneOf(random, "", "app", "other"), Name: text(3)}
	client.Addr, _ = netip.ParseAddr(oneOf(random, "", "10.1.2.3", "::ffff:10.2.0.1", "192.0.2.1", "fd00::1%eth0"))
	return &keyAccess{
		spec: command.Named(oneOf(random, "HGETALL", "SMEMBERS"))[0], key: []byte(text(7)), hasKey: random.IntN(10) > 0,
		client: client, db: random.IntN(2), now: oneOf(random, someTime.Add(-time.Hour), someTime, someTime.Add(time.Hour)),
	}
}

func TestIndexAgreesWithTryingEveryExemption(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	raised := 0
	for range 500 {
		list := make([]config.Exemption, 1+random.IntN(60))
		for i := range list {
			list[i] = randomExemption(random)
		}
		r := policyWith(t, list...).bigRead
		for range 50 {
			u, want := randomUse(random), r.limits
			for _, e := range list {
				switch {
				case !plainlyMatches(&e, u):
				case e.MaxElements == 0 && e.MaxBytes == 0:
					want = noLimits
				default:
					want = limits{max(want.elements, e.MaxElements), max(want.bytes, int64(e.MaxBytes))}
				}
			}
			got := r.allow(u)
			if got.limits != want || (got.by != nil) != (want != r.limits) || (got.by != nil && !plainlyMatches(&got.by.Exemption, u)) {
				t.Fatalf("key %q from %+v: got %v, want %v under %+v", u.key, u.client, got, want, list)
			}
			if got.by != nil {
				raised++
			}
		}
	}
	if raised < 5000 || raised > 20_000 {
		t.Errorf("%d of 25,000 uses were exempt, which tests one outcome too little", raised)
	}
}

// A matcher that backtracked would not finish.
func TestManyStarsDoNotMultiplyTheWork(t *testing.T) {
	r := policyWith(t, config.Exemption{Key: strings.Repeat("*a", 30) + "*b"}).bigRead
	for ending, want := range map[string]bool{"a": false, "b": true} {
		if a := r.allow(&keyAccess{key: []byte(strings.Repeat("a", 10_000) + ending), hasKey: true, client: &Client{}}); a.isUnlimited() != want {
			t.Errorf("a key that ends in %s: %v", ending, a)
		}
	}
}

func TestRaisingALimitDoesNotLiftARuleThatHasNone(t *testing.T) {
	p := policyWith(t, config.Exemption{Key: "cart:*", MaxElements: 50_000})
	u := &keyAccess{key: []byte("cart:1"), hasKey: true, client: &Client{}}
	if p.denied.allow(u).by != nil || p.keys.allow(u).by != nil || p.bigRead.allow(u).elements != 50_000 {
		t.Errorf("denied: %v, keys: %v, big_read: %v", p.denied.allow(u), p.keys.allow(u), p.bigRead.allow(u))
	}
}

func TestIneffectiveExemptionsSayWhy(t *testing.T) {
	type e = config.Exemption
	action := func(r func(*config.Rules) *config.Rule, a config.Action) func(*config.Rules) {
		return func(set *config.Rules) { r(set).Action = a }
	}
	bigRead, bigDel := func(set *config.Rules) *config.Rule { return &set.BigRead }, func(set *config.Rules) *config.Rule { return &set.BigDel }
	deny := func(set *config.Rules) { set.Denied.Commands = []string{"FLUSHALL", "CONFIG", "STRLEN"} }
	network := netip.MustParsePrefix
	for _, c := range []struct {
		list   []e // the last is the one in question
		change func(*config.Rules)
		want   string // "" if it has an effect
	}{
		{list: []e{{Until: someTime}}, want: "ended at 2030-01-01"},
		{list: []e{{Until: someTime.Add(time.Second)}}},
		{list: []e{{Rule: "big_read", MaxElements: 10_000, MaxBytes: config.MiB}}, want: "big_read already allows 10000 elements and 16MiB"},
		{list: []e{{Rule: "big_read", MaxElements: 10_001, MaxBytes: config.MiB}}},
		{list: []e{{Key: "a", MaxElements: 5000}}, want: "big_value already allows 1MiB, and any number of elements"},
		{list: []e{{Key: "a", MaxBytes: config.MiB}}}, // above big_del's
		{list: []e{{Command: "HGETALL", MaxBytes: config.MiB}}, want: "nothing: rule big_read already allows"},
		{list: []e{{Command: "KEYS", MaxElements: 1 << 30}}, want: "keys has no limit to raise"},
		{list: []e{{Command: "LTRIM", MaxBytes: config.GiB}}, want: "judges LTRIM by its elements alone"},
		{list: []e{{Rule: "big_del", MaxElements: 1 << 30}}, change: action(bigDel, config.Always), want: "no limit to raise under the action always"},
		{list: []e{{Rule: "big_del"}}, change: action(bigDel, config.Always)},
		{list: []e{{Rule: "big_read"}}, change: action(bigRead, config.Off), want: "big_read is off"},
		{list: []e{{Rule: "big_read"}}, change: action(bigRead, config.Log)},
		{list: []e{{Command: "HGET"}}, want: "no rule that is on judges HGET"},
		{list: []e{{Command: "SET"}}},
		{list: []e{{Rule: "big_read", Command: "KEYS"}}, want: "big_read does not judge KEYS"},
		{list: []e{{Command: "XLEN"}}, want: "judges XLEN"},
		{list: []e{{Command: "XREAD"}}, change: action(bigRead, config.Paginate)},
		{list: []e{{Command: "KEYS", Key: "cache:*"}}},
		{list: []e{{Rule: "denied"}}, want: "denied lists no command"},
		{list: []e{{Command: "FLUSHALL", Key: "a"}}, change: deny, want: "commands that take none"},
		{list: []e{{Command: "STRLEN", Key: "a"}}, change: deny},
		{list: []e{{ClientName: "nightly export"}}, want: "no space"},
		{list: []e{{Key: "a?"}, {Key: "a?"}}, want: "exemption 1 already allows as much"},
		{list: []e{{Key: "cart:*"}, {Key: "cart:1*", User: "app", MaxElements: 1 << 30}}, want: "exemption 1 already allows as much"},
		{list: []e{{Key: "cart:*", Until: someTime.Add(time.Hour)}, {Key: "cart:1"}}},
		{list: []e{{Key: "cart:?", User: "app"}, {Key: "cart:*", User: "app", DB: new(0)}}},
		{list: []e{{CIDR: network("10.0.0.0/8")}, {CIDR: network("10.0.0.0/16")}}, want: "exemption 1"},
		{list: []e{{CIDR: network("10.0.0.0/16"), DB: new(0)}, {CIDR: network("10.0.0.0/8"), DB: new(0), User: "app"}}},
		{list: []e{{Command: "CONFIG"}, {Command: "CONFIG GET"}}, change: deny, want: "exemption 1"},
	} {
		cfg := config.Default()
		cfg.Exemptions = c.list
		if c.change != nil {
			c.change(&cfg.Rules)
		}
		p, err := Compile(cfg)
		if err != nil {
			t.Fatal(err)
		}
		got := p.IneffectiveExemptions(someTime)
		if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || got[0].Position != len(c.list) || !strings.Contains(got[0].Why, c.want)) {
			t.Errorf("%+v: got %+v, want %q", c.list, got, c.want)
		}
	}
}

func TestRemovingIneffectiveExemptionsChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	since, redundant := someTime.Add(-time.Hour), 0
	for range 500 {
		list := make([]config.Exemption, 1+random.IntN(40))
		for i := range list {
			list[i] = randomExemption(random)
		}
		all, kept := policyWith(t, list...), slices.Clone(list)
		for _, e := range slices.Backward(all.IneffectiveExemptions(since)) {
			kept = slices.Delete(kept, e.Position-1, e.Position)
			redundant += strings.Count(e.Why, "as much")
		}
		few := policyWith(t, kept...)
		for range 50 {
			if u := randomUse(random); all.bigRead.allow(u).limits != few.bigRead.allow(u).limits {
				t.Fatalf("key %q from %+v is judged differently under\n%+v and\n%+v", u.key, u.client, list, kept)
			}
		}
	}
	if redundant < 500 {
		t.Errorf("only %d exemptions were found to be covered by others", redundant)
	}
}

// BenchmarkExemptions shows that a look-up costs the same among few and many, whatever they differ in.
func BenchmarkExemptions(b *testing.B) {
	key := func(format string) func(int) config.Exemption {
		return func(i int) config.Exemption { return config.Exemption{Key: fmt.Sprintf(format, i)} }
	}
	shapes := []struct {
		name string
		nth  func(i int) config.Exemption
	}{
		{"prefix", key("org:%d:*")}, {"suffix", key("*:cart:%d")}, {"middle", key("org:*:t%d:*")}, {"infix", key("*:t%d:*")},
		{"wildcards", key("[n-p]??:*:t%d:?art*")},
		{"classes", func(i int) config.Exemption {
			return config.Exemption{Key: fmt.Sprintf("*:t[%dx][%dx][%dx][%dx][%dx]:*", i%10, i/10%10, i/100%10, i/1000%10, i/10_000)}
		}},
		{"users", func(i int) config.Exemption { return config.Exemption{Key: "org:*", User: fmt.Sprint("user", i)} }},
		{"names", func(i int) config.Exemption {
			return config.Exemption{Key: "org:*", ClientName: fmt.Sprintf("*-job%d-*", i)}
		}},
		{"networks", func(i int) config.Exemption {
			return config.Exemption{Key: "org:*", CIDR: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 0}), 24)}
		}},
		{"dbs", func(i int) config.Exemption { return config.Exemption{Key: "org:*", Command: "HGETALL", DB: &i} }},
		{"keys by users", func(i int) config.Exemption {
			return config.Exemption{Key: fmt.Sprintf("*:t%d:*", i%141), User: fmt.Sprint("user", i/141)}
		}},
		{"limits", func(i int) config.Exemption { return config.Exemption{Key: "org:*", MaxElements: int64(20_000 + i)} }},
	}
	u := &keyAccess{
		spec: command.Named("HGETALL")[0], key: []byte("org:12:t17:cart:12"), hasKey: true,
		client: &Client{User: "user0", Name: "web-job17-a", Addr: netip.MustParseAddr("10.0.17.1")},
	}
	for _, shape := range shapes {
		for _, n := range []int{20, 2000, 20_000} {
			list := make([]config.Exemption, n)
			for i := range list {
				list[i] = shape.nth(i)
				list[i].Rule = config.RuleBigRead
			}
			b.Run(fmt.Sprintf("%s/%d/look-up", shape.name, n), func(b *testing.B) {
				r := policyWith(b, list...).bigRead
				b.ReportAllocs()
				for b.Loop() {
					r.allow(u)
				}
			})
			b.Run(fmt.Sprintf("%s/%d/compile", shape.name, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					policyWith(b, list...)
				}
			})
		}
	}
}

// plainlyMatches is the definition that the index is held to.
func plainlyMatches(e *config.Exemption, u *keyAccess) bool {
	return (e.DB == nil || *e.DB == u.db) &&
		(e.User == "" || e.User == u.client.user()) &&
		(e.Command == "" || slices.Contains(command.Named(e.Command), u.spec)) &&
		(!e.CIDR.IsValid() || e.CIDR.Contains(u.client.address())) &&
		(e.ClientName == "" || globMatches(e.ClientName, u.client.Name)) &&
		(e.Key == "" || (u.hasKey && globMatches(e.Key, u.key))) &&
		(e.Until.IsZero() || u.now.Before(e.Until))
}

// globMatches applies a pattern as KEYS does: *, ?, [a-c], [^a] and \ to
// escape, byte by byte. It takes at most len(pattern) × len(text) steps.
func globMatches[T string | []byte](pattern string, text T) bool {
	p, t := 0, 0
	starP, starT := -1, 0 // where to resume if what follows the last * fails
	for t < len(text) {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			starP, starT = p, t
			continue
		}
		if next, ok := matchByte(pattern, p, text[t]); ok {
			p, t = next, t+1
			continue
		}
		if starP < 0 {
			return false
		}
		starT++
		p, t = starP, starT
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// matchByte applies the pattern's item at p to c, and returns where the next item starts.
func matchByte(pattern string, p int, c byte) (next int, ok bool) {
	switch {
	case p == len(pattern):
		return p, false
	case pattern[p] == '?':
		return p + 1, true
	case pattern[p] == '[':
		return matchClass(pattern, p+1, c)
	case pattern[p] == '\\' && p+1 < len(pattern):
		p++
	}
	return p + 1, pattern[p] == c
}

func matchClass(pattern string, p int, c byte) (next int, ok bool) {
	negated := p < len(pattern) && pattern[p] == '^'
	if negated {
		p++
	}
	for ; p < len(pattern) && pattern[p] != ']'; p++ {
		low, high := pattern[p], pattern[p]
		switch {
		case low == '\\' && p+1 < len(pattern):
			p++
			low, high = pattern[p], pattern[p]
		case p+2 < len(pattern) && pattern[p+1] == '-':
			p += 2
			low, high = min(low, pattern[p]), max(low, pattern[p])
		}
		ok = ok || (low <= c && c <= high)
	}
	return min(p+1, len(pattern)), ok != negated
}
