package listing

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var testLimits = Limits{StringBytes: 100, Elements: 10, CollectionBytes: 1000}

func newTestCollector(t *testing.T, options Options) *Collector {
	options.Limits = testLimits
	c := NewCollector(options)
	t.Cleanup(c.Close)
	c.AddShard("one")
	return c
}

func render(t *testing.T, r *Report, format Format, section Section) string {
	t.Helper()
	var out strings.Builder
	if err := r.Write(&out, format, section); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestLimitsAreInclusive(t *testing.T) {
	for _, tc := range []struct {
		sample Sample
		big    bool
	}{
		{Sample{Type: "string", Bytes: 100}, false},
		{Sample{Type: "string", Bytes: 101}, true},
		{Sample{Type: "hash", Elements: 10, Bytes: 1000}, false},
		{Sample{Type: "hash", Elements: 11}, true},
		{Sample{Type: "hash", Elements: 1, Bytes: 1001}, true},
		{Sample{Type: "stream", Bytes: 500}, false},
		{Sample{Type: "ReJSON-RL", Bytes: 101}, true},
	} {
		if testLimits.Exceeded(&tc.sample) != tc.big {
			t.Errorf("%+v: want big=%v", tc.sample, tc.big)
		}
	}
}

func smallReport(t *testing.T, options Options) *Report {
	c := newTestCollector(t, options)
	second := c.AddShard("two")
	c.Add(0, &Sample{Key: []byte("cart:1"), Type: "hash", Elements: 11, Bytes: 200, TTL: NoTTL})
	c.Add(0, &Sample{Key: []byte("cart:2"), Type: "hash", Elements: 1, Bytes: 20, TTL: NoTTL})
	c.Add(second, &Sample{Key: []byte("doc:\xff"), DB: 3, Type: "string", Bytes: 300, TTL: 5000, ExpiresAt: 9000, JSON: true})
	return c.Report()
}

func TestJSON(t *testing.T) {
	var got struct {
		Report
		Keys []map[string]any
	}
	if err := json.Unmarshal([]byte(render(t, smallReport(t, Options{}), FormatJSON, "")), &got); err != nil {
		t.Fatal(err)
	}
	first := got.Keys[0]
	if text := fmt.Sprint(first["key"], first["db"], first["type"], first["elements"], first["bytes"], first["ttl_ms"], first["shard"]); text != `doc:\xff3string0 300 5000two` {
		t.Errorf("the first key is %v", first)
	}
	for _, pair := range [][2]any{
		{len(got.Keys), 2},
		{got.Keys[1]["ttl_ms"], -1.0},
		{got.Examined, Amount{3, 520}},
		{got.Big, Amount{2, 500}},
		{got.NoTTL, Amount{1, 200}},
		{got.Types, []Total{{"string", 1, 300, 1}, {"hash", 2, 220, 1}}},
		{got.Patterns, []Total{{"doc:*", 1, 300, 1}, {"cart:*", 2, 220, 1}}},
		{got.Shards, []Total{{"one", 2, 220, 1}, {"two", 1, 300, 1}}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("got %v, want %v", pair[0], pair[1])
		}
	}

	empty := render(t, newTestCollector(t, Options{}).Report(), FormatJSON, "")
	if !json.Valid([]byte(empty)) || strings.Contains(empty, "null") {
		t.Errorf("an empty report is %s", empty)
	}
}

func TestTableAndCSV(t *testing.T) {
	r := smallReport(t, Options{Top: 1})
	table := render(t, r, FormatTable, "")
	for _, want := range []string{"The largest 1 of 2 big keys", `doc:\xff`, "no TTL: 1, 200 B", "It is JSON", "2 big keys (500 B) among 3 keys", "incomplete"} {
		if !strings.Contains(table, want) {
			t.Errorf("%q is missing from\n%s", want, table)
		}
	}
	if got := render(t, r, FormatCSV, ""); !strings.HasPrefix(got, "key,db,type,elements,bytes,ttl_ms,pattern,shard,advice\ndoc:\\xff,3,string,0,300,5000,doc:*,two,") {
		t.Errorf("got %s", got)
	}
	if got := render(t, r, FormatCSV, SectionTypes); got != "type,keys,bytes,big_keys\nstring,1,300,1\nhash,2,220,1\n" {
		t.Errorf("got %s", got)
	}
}

func TestUnknownBytesStillRank(t *testing.T) {
	c := newTestCollector(t, Options{Top: 1})
	c.Add(0, &Sample{Key: []byte("string"), Type: "string", Bytes: 20_000})
	c.Add(0, &Sample{Key: []byte("hash"), Type: "hash", Elements: 1_000_000})
	if top := slices.Collect(c.Report().Keys); top[0].Key != "hash" {
		t.Errorf("got %+v", top)
	}
}

func TestRedactionHidesNames(t *testing.T) {
	for _, format := range []Format{FormatTable, FormatJSON, FormatCSV} {
		if got := render(t, smallReport(t, Options{Redact: true}), format, ""); strings.Contains(got, "cart:1") || !strings.Contains(got, "cart:*") {
			t.Errorf("got %s", got)
		}
	}
}

func TestLongListsAreSortedOnDisk(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	for _, top := range []int{0, 5, 300} {
		c := newTestCollector(t, Options{Top: top})
		c.big.budget = 2000
		var want []Key
		sizes := rand.New(rand.NewPCG(1, 1)).Perm(2000)
		for i, size := range sizes {
			c.Add(0, &Sample{Key: fmt.Appendf(nil, "\xff%d", size), Type: "string", Bytes: int64(size + 101)})
			want = append(want, Key(fmt.Sprintf("\xff%d", len(sizes)-1-i)))
		}
		var got []Key
		for key := range c.Report().Keys {
			got = append(got, key.Key)
		}
		if !slices.Equal(got, want[:cmp.Or(top, len(want))]) || len(c.big.runEnds) > maxRuns || (c.big.spill == nil) != (top == 5) {
			t.Errorf("top %d: got %d keys, spilled: %v", top, len(got), c.big.spill != nil)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v behind", left)
	}

	t.Setenv("TMPDIR", dir+"/missing")
	c := newTestCollector(t, Options{})
	c.big.budget = 1
	c.Add(0, &Sample{Type: "string", Bytes: 101})
	if err := c.Report().Write(&strings.Builder{}, FormatJSON, ""); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("got %v, though a key was lost", err)
	}
}

func TestHeavyPatternsSurviveAFloodOfOthers(t *testing.T) {
	c := newTestCollector(t, Options{})
	const n = 3 * maxPatterns
	for i := range n {
		unique := []byte{'x', 'a' + byte(i%26), 'a' + byte(i/26%26), 'a' + byte(i/676%26), 'a' + byte(i/17576)}
		c.Add(0, &Sample{Key: unique, Type: "string", Bytes: 1})
		c.Add(0, &Sample{Key: fmt.Appendf(nil, "cart:%d", i), Type: "string", Bytes: 1})
	}
	patterns := c.Report().Patterns
	if len(c.patterns) > maxPatterns || patterns[0] != (Total{"cart:*", n, n, 0}) || patterns[len(patterns)-1].Keys != int64(n-len(patterns)+2) {
		t.Errorf("tracking %d, got %v", len(c.patterns), patterns)
	}
}

func TestAvalanches(t *testing.T) {
	const now = 1_800_000_000
	type load struct {
		name                     string
		from, seconds, perSecond int64
	}
	for name, tc := range map[string]struct {
		loads []load
		want  string // seconds from now, length, keys and pattern
	}{
		"a few keys":       {[]load{{"a", 60, 1, 99}}, ""},
		"most keys":        {[]load{{"a", 3, 1, 500}}, "3 1 500 a:*;"},
		"a busy cache":     {[]load{{"a", 1, 40, 1100}}, ""},
		"a bulk load":      {[]load{{"a", 3600, 3, 2000}}, "3600 3 6000 a:*;"},
		"above a trickle":  {[]load{{"a", 1, 2000, 10}, {"b", 700, 1, 1500}, {"c", 9000, 1, 3000}}, "9000 1 3000 c:*;700 1 1510 b:*;"},
		"among many times": {[]load{{"b", 700, 1, 1500}, {"a", 1000, maxSeconds + 10, 1}}, "700 1 1500 b:*;"},
	} {
		c := newTestCollector(t, Options{})
		for _, l := range tc.loads {
			key := []byte(l.name + ":1")
			for i := range l.seconds * l.perSecond {
				ttl := (l.from + i/l.perSecond) * 1000
				c.Add(0, &Sample{Key: key, Type: "string", TTL: TTL(ttl), ExpiresAt: now*1000 + ttl})
			}
		}
		var got strings.Builder
		for _, a := range c.Report().Avalanches {
			fmt.Fprintf(&got, "%d %d %d %s;", a.At.Unix()-now, a.Seconds, a.Keys, a.Pattern)
		}
		if got.String() != tc.want || len(c.expiries.seconds) > maxSeconds {
			t.Errorf("%s: got %q, want %q", name, &got, tc.want)
		}
	}
}
