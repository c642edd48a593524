package report

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/admin"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/rules"
)

// proxyUnder is a proxy with some hits, whose policy has been through the admin API.
func proxyUnder(t rapid.TB, cfg *config.Config, all ...hits.Hit) *proxy {
	t.Helper()
	var policy admin.Policy
	text, err := json.Marshal(admin.DescribePolicy(cfg, time.Now()))
	if err == nil {
		err = json.Unmarshal(text, &policy)
	}
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := rules.Compile(policy.Config(cfg.RedactKeys))
	if err != nil {
		t.Fatal(err)
	}
	return &proxy{hits: snapshotOf(cfg, all...), policy: compiled}
}

func refusalsUnder(t rapid.TB, cfg *config.Config, all ...hits.Hit) *Refusals {
	t.Helper()
	return refusalsOf([]*proxy{proxyUnder(t, cfg, all...)})
}

var printedScope = regexp.MustCompile(`command: "(.*)"\n(?:    key: "(.*)"\n)?(?:    user: "(.*)"\n)?`)

// printed sums up the exemptions as "COMMAND key user", in order.
func printed(t *testing.T, proxies ...*proxy) (scopes, text string) {
	t.Helper()
	var out strings.Builder
	if err := refusalsOf(proxies).WriteExemptions(&out); err != nil {
		t.Fatal(err)
	}
	var list []string
	for _, match := range printedScope.FindAllStringSubmatch(out.String(), -1) {
		list = append(list, strings.Join(strings.Fields(strings.Join(match[1:], " ")), " "))
	}
	slices.Sort(list)
	return strings.Join(list, ", "), out.String()
}

func paginating(c *config.Config) {
	c.Rules.BigRead.Action, c.Rules.Keys.Action = config.Paginate, config.Paginate
}

func configured(changes ...func(*config.Config)) *config.Config {
	cfg := config.Default()
	for _, change := range changes {
		change(cfg)
	}
	return cfg
}

func TestOnlyWhatThePolicyInForceRefusesIsPrinted(t *testing.T) {
	type (
		e       = config.Exemption
		changes = []func(*config.Config)
		seen    = []hits.Hit
	)
	hit := func(command, key string, change func(*hits.Hit)) hits.Hit {
		h := refusal(key, "web", "shop")
		h.Command = command
		if change != nil {
			change(&h)
		}
		return h
	}
	exempt := func(list ...e) func(*config.Config) { return func(c *config.Config) { c.Exemptions = list } }
	action := func(a config.Action) func(*config.Config) {
		return func(c *config.Config) { c.Rules.BigRead.Action = a }
	}
	bigWrite := func(a config.Action) func(*config.Config) {
		return func(c *config.Config) { c.Rules.BigWrite.Action = a }
	}
	limit := func(n int64) func(*config.Config) { return func(c *config.Config) { c.Rules.BigRead.MaxElements = n } }
	redact := func(c *config.Config) { c.RedactKeys = true }
	var (
		cart1, cart2 = hit("HGETALL", "cart:1", nil), hit("HGETALL", "cart:2", nil)
		keys         = hit("KEYS", "cart", func(h *hits.Hit) { h.Rule, h.Subject, h.Cost = "keys", rules.Pattern, rules.Cost{} })
		queued       = hit("HGETALL", "cart:2", func(h *hits.Hit) { h.Cost.Unpageable = true })
		outgrew      = hit("HGETALL", "cart:1", func(h *hits.Hit) { h.Cost.PaginateFailedAt = 128 << 20 })
		heavy        = func(h *hits.Hit) { h.Bytes = 200 << 20 }
		paged        = func(h *hits.Hit) { h.Action, h.Bytes = hits.Rewritten, 200<<20 }
		partOfHuge   = hit("LRANGE", "list", func(h *hits.Hit) { h.Elements = 1_000_000 })
		union        = hit("SUNION", "tags", func(h *hits.Hit) { h.Elements = 9000 })
		otherUser    = hit("HGETALL", "cart:1", func(h *hits.Hit) { h.Client = hits.Client{Addr: "10.1.0.1:1", Name: "cron", User: "ops"} })
		flush        = hit("FLUSHALL", "", func(h *hits.Hit) { h.Rule, h.Subject, h.Cost = "denied", rules.AnyKey, rules.Cost{} })
		write        = hit("SET", "blob", func(h *hits.Hit) { h.Rule, h.Cost = "big_value", rules.Cost{Bytes: 2 << 20} })
		trim         = hit("ZREMRANGEBYRANK", "board", func(h *hits.Hit) { h.Rule = "big_write" })
		remove       = hit("LREM", "list", func(h *hits.Hit) { h.Rule = "big_write" })
		slow         = hit("SORT", "ids", func(h *hits.Hit) { h.Rule, h.Cost = "slow", rules.Cost{} })
		blockSlow    = func(c *config.Config) { c.Rules.Slow.Action = config.Block }
		blockWrites  = func(c *config.Config) { c.Rules.BigValue.Action = config.Block }
	)
	for name, c := range map[string]struct {
		seen    seen
		changes changes
		want    string
	}{
		"unchanged":            {seen{cart1, keys}, nil, "HGETALL cart:1 shop, KEYS cart shop"},
		"paginate":             {seen{cart1, keys, partOfHuge, union}, changes{paginating}, "SUNION shop"},
		"big writes blocked":   {seen{trim, remove}, changes{bigWrite(config.Block)}, "LREM list shop, ZREMRANGEBYRANK board shop"},
		"big writes gradual":   {seen{trim, remove}, changes{bigWrite(config.Gradual)}, "LREM list shop"},
		"slow blocked":         {seen{slow}, changes{blockSlow}, "SORT ids shop"},
		"slow exempt":          {seen{slow}, changes{blockSlow, exempt(e{Rule: "slow", Key: "id*"})}, ""},
		"slow logged":          {seen{slow}, nil, ""},
		"paginate, in MULTI":   {seen{cart1, queued}, changes{paginating}, "HGETALL cart:2 shop"},
		"paginate, outgrown":   {seen{outgrew}, changes{paginating}, "HGETALL cart:1 shop"},
		"paginate, more room":  {seen{outgrew}, changes{paginating, func(c *config.Config) { c.Rules.PaginateMaxBytes *= 2 }}, ""},
		"paginate, too heavy":  {seen{hit("HVALS", "a", heavy), hit("HKEYS", "a", heavy)}, changes{paginating}, "HVALS a shop"},
		"paginate, as before":  {seen{hit("HVALS", "a", paged)}, changes{paginating}, ""},
		"paginate, then block": {seen{hit("HVALS", "a", paged), hit("HSCAN", "a", paged)}, nil, "HVALS a shop"},
		"log":                  {seen{cart1}, changes{action(config.Log)}, ""},
		"off":                  {seen{cart1}, changes{action(config.Off)}, ""},
		"raised":               {seen{cart1, partOfHuge, union}, changes{limit(20_000)}, ""},
		"raised too little":    {seen{cart1, union}, changes{limit(19_999)}, "HGETALL cart:1 shop, SUNION shop"},
		"one key exempt":       {seen{cart1, cart2}, changes{exempt(e{Key: "cart:[1]"})}, "HGETALL cart:2 shop"},
		"exempt too little":    {seen{cart1}, changes{exempt(e{Key: "cart:*", MaxElements: 15_000})}, "HGETALL cart:1 shop"},
		"exempt no longer":     {seen{cart1}, changes{exempt(e{Key: "cart:*", Until: time.Unix(1, 0)})}, "HGETALL cart:1 shop"},
		"user exempt":          {seen{cart1, otherUser}, changes{exempt(e{User: "shop"})}, "HGETALL cart:1 ops"},
		"name exempt":          {seen{cart1, otherUser}, changes{exempt(e{ClientName: "cr?n"})}, "HGETALL cart:1 shop"},
		"network exempt":       {seen{cart1, otherUser}, changes{exempt(e{CIDR: netip.MustParsePrefix("10.0.0.0/16")})}, "HGETALL cart:1 ops"},
		"other db exempt":      {seen{cart1}, changes{exempt(e{DB: new(1)})}, "HGETALL cart:1 shop"},
		"a union's key exempt": {seen{union}, changes{exempt(e{Key: "tags"})}, ""},
		"a union's key raised": {seen{union}, changes{exempt(e{Key: "tags", MaxElements: 50_000})}, "SUNION shop"},
		"redacted, exempt":     {seen{cart1}, changes{redact, exempt(e{Key: "cart:*"})}, ""},
		"redacted, not exempt": {seen{cart1}, changes{redact, exempt(e{Key: "cart:2"})}, "HGETALL cart:* shop"},
		"denied":               {seen{flush}, changes{func(c *config.Config) { c.Rules.Denied.Commands = []string{"FLUSHALL"} }}, "FLUSHALL shop"},
		"denied no longer":     {seen{flush}, nil, ""},
		"writes blocked":       {seen{write}, changes{blockWrites}, "SET blob shop"},
		"writes raised":        {seen{write}, changes{blockWrites, exempt(e{Key: "b*", MaxBytes: 2 << 20})}, ""},
		"writes logged":        {seen{write}, nil, ""},
	} {
		if got, text := printed(t, proxyUnder(t, configured(c.changes...), c.seen...)); got != c.want {
			t.Errorf("%s: got %q, want %q in:\n%s", name, got, c.want, text)
		}
	}
}

func TestEachProxyIsJudgedByItsOwnPolicy(t *testing.T) {
	got, _ := printed(t, proxyUnder(t, configured(paginating), refusal("cart:1", "web", "shop")), proxyUnder(t, configured(), refusal("cart:2", "web", "shop")))
	if got != "HGETALL cart:2 shop" {
		t.Errorf("got %q", got)
	}
}

func TestMoreKeysAndClientsThanAProxyListsAreJudgedByTheirPattern(t *testing.T) {
	var all []hits.Hit
	for i := range 600 {
		all = append(all, refusal("cart:"+strconv.Itoa(i), "worker-"+strconv.Itoa(i), "shop"))
	}
	for exemption, want := range map[config.Exemption]string{
		{Key: "c*"}: "", {Key: "cart:?"}: "HGETALL cart:*", {Key: "cart:*", ClientName: "worker-5*"}: "HGETALL cart:*",
	} {
		cfg := configured(func(c *config.Config) { c.Exemptions = []config.Exemption{exemption} })
		if got, _ := printed(t, proxyUnder(t, cfg, all...)); got != want {
			t.Errorf("%+v: got %q, want %q", exemption, got, want)
		}
	}
}
