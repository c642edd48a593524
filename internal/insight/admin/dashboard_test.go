package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

const (
	listedKeys = `[...document.querySelectorAll(".entry .name code")].map((e) => e.textContent).join("|")`
	overflows  = `document.documentElement.scrollWidth > innerWidth || [...document.querySelectorAll(".card")].some((e) => e.scrollWidth > e.clientWidth)`
	background = `getComputedStyle(document.body).backgroundColor`
)

func (s *scene) hit(times int, h hits.Hit, key, client string) {
	h.Key, h.Client = []byte(key), hits.Client{Addr: "10.0.0.7:4000", Name: client, Library: "redis-py", User: "shop"}
	for range times {
		s.tap.Record(&h)
	}
}

// busyScene is a proxy on a skewed Cluster, with a mirror that has trouble.
func busyScene() *scene {
	s, cfg := newScene(), config.Default()
	cfg.Exemptions = []config.Exemption{{Rule: "big_read", Key: "config:*", MaxElements: 50000, Reason: "read once at start-up"}}
	s.cfg.Store(cfg)
	s.hit(12, hits.Hit{Action: hits.Blocked, Rule: "big_read", Command: "HGETALL", Type: "hash", Elements: 25000, Bytes: 1 << 20, Shard: "10.1.0.1:7000"}, "cart:42", "checkout")
	s.hit(3, hits.Hit{Action: hits.Blocked, Rule: "big_read", Command: "HGETALL", Type: "hash", Elements: 11000, Bytes: 1 << 19}, "cart:7", "checkout")
	s.hit(1, hits.Hit{Action: hits.Rewritten, Rule: "big_del", Command: "DEL", Type: "set", Elements: 900000, Bytes: 50 << 20}, "visitors", "janitor")
	s.hit(400, hits.Hit{Action: hits.Observed, Rule: "big_read", Command: "GET", Type: "string", Bytes: 60 << 10, Served: 60 << 10, JSON: true}, "catalog", "storefront")
	for range 10 {
		s.tap.Sample("GET", []byte("banner"), 0, true, false)
		s.tap.Sample("GET", []byte("user:404"), 0, true, true)
	}
	get, counters := command.Named("GET")[0].ID, s.options.Counters
	s.options.Counters = func() *metrics.Counters {
		s.count(func(c *metrics.Counters) { // traffic since the last reading
			var more metrics.Counters
			more.Commands[get], more.ReplySizes[7], more.ReplySizes[16] = 1000, 990, 10
			more.Latency.Observe(300*time.Microsecond, 950)
			more.Latency.Observe(5*time.Millisecond, 50)
			more.Shards = map[string]uint64{"10.1.0.1:7000": 800, "10.1.0.2:7000": 100, "10.1.0.3:7000": 100}
			c.Add(&more)
			c.Clients, c.Links = 40, map[metrics.LinkLabel]int64{{Kind: "shared"}: 2, {Kind: "dedicated", Reason: "blocking"}: 3}
		})
		return counters()
	}
	s.options.Mirror = func() mirror.Stats {
		return mirror.Stats{
			Address: "canary:6379", Percent: 10, Traffic: "all", Connected: true, Sent: 100, Drops: map[string]uint64{"queue_full": 7},
			Commands: []mirror.CommandStats{{
				Name: "GET", Primary: mirror.Outcomes{Calls: 1000, Latency: time.Second}, Mirror: mirror.Outcomes{Calls: 100, Errors: 25, Latency: 400 * time.Millisecond},
			}},
		}
	}
	return s
}

func TestDashboard(t *testing.T) {
	b := startBrowser(t)
	b.prefer("light")
	for name, test := range map[string]func(*testing.T, *browser){
		"empty, then live": testEmptyThenLive, "busy": testBusy, "hostile names": testHostileNames, "trouble": testTrouble,
		"lazyfree": testLazyfreeNotice, "policy": testPolicyPanel, "throttles": testThrottles,
	} {
		t.Run(name, func(t *testing.T) { test(t, b) })
	}
}

func testEmptyThenLive(t *testing.T, b *browser) {
	s := newScene()
	s.options.Token = "s3cret"
	b.open(t, s.listen(t), "me:s3cret@")
	b.shows("#keys", "No big keys seen yet", "a string over 10 KiB", "respguard scan", "Point an application at 127.0.0.1:6380")
	b.is(`document.querySelector("#mirror").hidden && document.querySelector("#shards").hidden`, "true")
	b.is(`/NaN|undefined|Infinity|null|false/.test(document.body.innerText)`, "false")
	b.screenshot("empty")

	observing := config.Default()
	observing.Mode = config.Observe
	s.cfg.Store(observing)
	s.hit(2, hits.Hit{Action: hits.WouldBlock, Rule: "keys", Subject: rules.Pattern, Command: "KEYS"}, "user:*", "cron")
	b.shows("#keys", "KEYS user:*", "2 would block", "cron")
	b.shows("#tile-blocked", "Would block 2")
	b.shows("#status", "Observing")
}

func testBusy(t *testing.T, b *browser) {
	b.open(t, busyScene().listen(t), "")
	b.is(listedKeys, "cart:42|cart:7|visitors|catalog")
	b.shows("#tile-blocked", "15")
	b.shows("#tile-latency", "4.92 ms", "median 290 µs")
	b.shows("#clients", "checkout", "15 blocked")
	b.shows("#hot", "banner")
	b.shows("#misses", "user:* 100% of reads miss")
	b.shows("#shards", "Skew 2.4×", "1 big key, 1 MiB")
	b.shows("#mirror", "7 dropped: queue_full", "GET 1,000 100 0% 25% 1 ms 4 ms")
	b.shows("#connections", "Dedicated links: blocking 3")
	b.shows("#policy", "over 10,000 elements or 16 MiB block", "key config:*", "read once at start-up")
	b.is(`["#traffic .line", "#latency .line", "#guards .line", "#sizes .column"].map((s) => document.querySelectorAll(s).length)`, "2,2,3,2")

	b.click(`[data-sort="size"]`)
	b.is(listedKeys, "visitors|cart:42|cart:7|catalog")
	b.click(`[data-sort="size"]`)
	b.is(listedKeys, "catalog|cart:7|cart:42|visitors")
	b.click(`[data-sort="actions"]`)
	b.click(`[data-value="rewritten"]`)
	b.is(listedKeys, "visitors")
	b.click(`[data-value="all"]`)
	b.click(".entry button")
	b.shows(".details", "split it into 8 buckets", "shard 10.1.0.1:7000", "checkout redis-py shop 10.0.0.7 12")
	b.is(`/NaN|undefined|Infinity|null|false/.test(document.body.innerText)`, "false")
	b.screenshot("light")

	light := b.eval(background)
	b.prefer("dark")
	b.until(background, light, func(got, light string) bool { return got != light })
	b.screenshot("dark")
	b.click("#theme")
	b.is(background, light)
	b.prefer("light")
	for _, width := range []int64{1200, 830, 640, 340} {
		b.resize(width)
		b.is(overflows, "false")
	}
	b.screenshot("narrow")

	b.search("Checkout hgetall")
	b.is(listedKeys, "cart:42|cart:7")
	b.click(`[data-value="patterns"]`)
	b.is(listedKeys, "cart:*")
	b.search("!")
	b.shows("#keys", "Nothing matches")
}

func testHostileNames(t *testing.T, b *browser) {
	const markup = `<img src=x onerror="document.title='owned'"></script>`
	s, hit := newScene(), hits.Hit{Action: hits.Blocked, Rule: "big_read", Command: "HGETALL", Type: "hash", Elements: 20000}
	s.hit(3, hit, markup, markup)
	s.hit(2, hit, "\u202egnp.exe\x00\xff", "__proto__")
	s.hit(1, hit, strings.Repeat("w", 5000), strings.Repeat("w", 5000))
	b.open(t, s.listen(t), "")
	b.is(listedKeys, markup+`|\xe2\x80\xaegnp.exe\x00\xff|`+strings.Repeat("w", hits.MaxKeyBytes)+"…")
	b.shows("#clients", markup)
	b.click(".entry:last-child button")
	b.is(`document.title + document.images.length`, "respguard0")
	for _, width := range []int64{1440, 340} {
		b.resize(width)
		b.is(overflows, "false")
	}
}

func testTrouble(t *testing.T, b *browser) {
	s := newScene()
	s.down.Store(true)
	server := s.listen(t)
	b.open(t, server, "")
	b.shows("#notices", "Redis is not ready", "connection refused")
	server.Close()
	b.shows("#notices", "The proxy does not answer")

	s.down.Store(false)
	s.options.Addr = server.Addr()
	s.listen(t)
	b.shows("#status", "Redis ready")
	b.is(`document.querySelector("#notices").innerText`, "")
}

func testLazyfreeNotice(t *testing.T, b *browser) {
	s := newScene()
	s.lazyfree.Store(&lazyfree.Status{Off: []string{"lazyfree-lazy-expire"}, Nodes: []string{"a:1", "b:1", "c:1", "d:1", "e:1"}})
	b.open(t, s.listen(t), "")
	b.shows("#notices", "respguard check --fix", "lazyfree-lazy-expire", "a:1, b:1, c:1 and 2 more")
	s.lazyfree.Store(nil)
	b.is(`document.querySelector("#notices").innerText`, "")
}

func testPolicyPanel(t *testing.T, b *browser) {
	s, cfg := newScene(), config.Default()
	cfg.Rules.BigWrite.Action, cfg.Rules.BigWrite.MaxElements = config.Gradual, 500
	cfg.Rules.Slow = config.Slow{Action: config.Block, MaxTime: 35 * time.Millisecond}
	s.cfg.Store(cfg)
	b.open(t, s.listen(t), "")
	b.shows("#policy", "big_write over 500 elements or 16 MiB gradual", "slow over 35 ms block")
}

func testThrottles(t *testing.T, b *browser) {
	s, cfg := busyScene(), config.Default()
	cfg.Throttles = []config.Throttle{{Key: "feed:*", PerSecond: new(0.5), Reason: "a bug"}, {User: "batch", BytesPerSecond: new(20 * config.MiB)}}
	s.cfg.Store(cfg)
	s.hit(2, hits.Hit{Action: hits.Delayed, Rule: "throttle", Subject: rules.AnyKey, Command: "GET", Duration: time.Second}, "feed:1", "web")
	b.open(t, s.listen(t), "")
	b.shows("#policy", "key feed:* a bug 0.5/s", "user batch 20 MiB/s")
	b.shows("#keys", "GET feed:1", "2 delayed")
	b.shows("#drafts", "banner hot key", "catalog big key", "storefront client")
	b.click("#drafts [data-draft]:last-child")
	b.click("#drafts [data-copy]")
	b.shows("#drafts pre", `throttles: - client_name: "storefront" bytes_per_second: `)
	b.is(`getSelection().toString().startsWith("throttles:")`, "true")
	b.is(`/NaN|undefined|Infinity|null|false|ran 1,000/.test(document.body.innerText)`, "false")
	b.screenshot("throttles")
}
