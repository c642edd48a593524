package hits

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
)

func describeUses(e Entry) string {
	var text []string
	for _, u := range e.Uses {
		for _, s := range u.Clients {
			text = append(text, fmt.Sprint(u.Action, " ", u.Command, " ", s.Name, " ", s.Addresses))
		}
	}
	return strings.Join(text, "; ")
}

func TestEntriesSayWhoDidWhat(t *testing.T) {
	r := newRig(config.Default())
	fromElsewhere, inOtherDB := blocked("cart:42"), blocked("cart:42")
	fromElsewhere.Client.Addr, inOtherDB.DB = "[::1]:9", 1
	count := &Hit{Action: Observed, Rule: "big_read", Command: "HLEN", Key: []byte("cart:42"), Served: 8, Client: Client{Addr: "10.0.0.9:1", Name: "cron"}}
	for _, hit := range []*Hit{count, count, count, count, fromElsewhere, blocked("cart:42"), blocked("cart:42"), blocked("cart:43"), inOtherDB} {
		r.tap.Record(hit)
	}
	s := r.Snapshot()
	equal(t, "keys", len(s.Keys), 3)
	e := s.Keys[0]
	equal(t, "entry", fmt.Sprintln(e.Key, e.Pattern, e.Type, e.Elements, e.Hits, e.Served, e.Actions), "cart:42 cart:* hash 20000 7 32 map[blocked:3 observed:4]\n")
	equal(t, "uses", describeUses(e), "blocked HGETALL checkout [{10.0.0.7 2} {::1 1}]; observed HLEN cron [{10.0.0.9 4}]")
	equal(t, "advice", strings.Contains(strings.Join(e.Advice, " "), "split it into 4 buckets"), true)

	p := s.Patterns[0]
	equal(t, "pattern", fmt.Sprintln(p.Key, p.DB, p.Hits, p.Uses[0].OnlyKey, *p.Uses[1].OnlyKey), "cart:* 0 8 <nil> cart:42\n")
}

func TestBusiestClientSurfacesAmongMany(t *testing.T) {
	r := newRig(config.Default())
	for i := range 2000 {
		hit := blocked("cart:42")
		if i < 500 || i%2 == 0 {
			hit.Client.Name = "worker-" + strconv.Itoa(i)
		}
		r.tap.Record(hit)
		r.Totals()
	}
	clients := r.Snapshot().Keys[0].Uses[0].Clients
	equal(t, "clients", len(clients), maxSenders)
	if first := clients[0]; first.Name != "checkout" || first.Hits < 700 || first.Hits > 750 {
		t.Errorf("the top client is %+v; checkout made 750 hits", first)
	}
}

func TestGrowthAndLaggingConsumers(t *testing.T) {
	for name, c := range map[string]struct {
		lengths []int64
		growth  Growth
	}{
		"only grows":  {[]int64{11000, 12000, 13000, 14000}, Growth{Elements: 3000, Seconds: 30, OnlyGrows: true}},
		"is consumed": {[]int64{11000, 12000, 11500, 14000, 15000}, Growth{Elements: 4000, Seconds: 40}},
		"is steady":   {[]int64{11000, 11000, 11000, 11000}, Growth{Seconds: 30}},
	} {
		r, clock := newRig(config.Default()), time.Now()
		r.now = func() time.Time { return clock }
		for _, length := range c.lengths {
			r.tap.Record(&Hit{Action: Observed, Rule: "big_read", Command: "RPUSH", Key: []byte("queue:1"), Type: "list", Elements: length})
			r.Totals()
			clock = clock.Add(10 * time.Second)
		}
		s := r.Snapshot()
		for _, e := range []Entry{s.Keys[0], s.Patterns[0]} {
			equal(t, name, *e.Growth, c.growth)
			equal(t, name+": advice", strings.Contains(strings.Join(e.Advice, " "), "consumers lag"), c.growth.OnlyGrows)
		}
	}
}

func TestHotKeysAndMissPatterns(t *testing.T) {
	r, clock := newRig(config.Default()), time.Now()
	r.now = func() time.Time { return clock }
	random := rand.New(rand.NewPCG(1, 2))
	const samplesPerSecond = 2000
	for range 400 { // 40 s, which spans two windows, with more samples than a batch keeps
		for range samplesPerSecond / 10 {
			switch id, n := strconv.Itoa(random.Int()), random.IntN(10); {
			case n < 2:
				r.tap.Sample("GET", []byte("banner"), 0, true, false)
			case n < 6:
				r.tap.Sample("GET", []byte("user:"+id), 0, true, n < 5)
			default:
				r.tap.Sample("SET", []byte("log:"+id), 0, false, false)
			}
		}
		clock = clock.Add(100 * time.Millisecond)
		r.Totals()
	}
	s := r.Snapshot()
	if len(s.Hot) != 1 || len(s.Misses) != 1 || s.Hot[0].Key != "banner" || s.Misses[0].Pattern != "user:*" {
		t.Fatalf("hot keys %v, miss patterns %v", s.Hot, s.Misses)
	}
	for what, pair := range map[string][2]float64{
		"hot rate": {s.Hot[0].PerSecond, 0.2 * samplesPerSecond * SampleEvery}, "hot share": {s.Hot[0].Share, 0.2},
		"miss rate": {s.Misses[0].PerSecond, 0.3 * samplesPerSecond * SampleEvery}, "miss share": {s.Misses[0].MissShare, 0.75},
	} {
		if math.Abs(pair[0]/pair[1]-1) > 0.1 {
			t.Errorf("%s: got %v, want about %v", what, pair[0], pair[1])
		}
	}
	clock = clock.Add(2 * trafficWindow)
	equal(t, "hot keys after the traffic has stopped", len(r.Snapshot().Hot), 0)
}

func TestMergeAddsUpProxies(t *testing.T) {
	a, b := newRig(config.Default()), newRig(config.Default())
	a.tap.Record(blocked("cart:1"))
	a.tap.Record(observed("page:1"))
	b.tap.Record(blocked("cart:2"))
	hit := observed("page:1")
	hit.Client.Addr = "10.0.0.8:1"
	b.tap.Record(hit)

	s := Merge(a.Snapshot(), b.Snapshot())
	equal(t, "totals", fmt.Sprint(s.Totals), "[{{big_read blocked} 2} {{big_read observed} 2}]")
	page := find(t, s.Keys, "page:1")
	equal(t, "served", page.Served, 2*20490)
	equal(t, "addresses", len(page.Uses[0].Clients[0].Addresses), 2)
	equal(t, "two keys are not one", find(t, s.Patterns, "cart:*").Uses[0].OnlyKey, nil)
	equal(t, "one key stays one", *find(t, s.Patterns, "page:*").Uses[0].OnlyKey, "page:1")
}
