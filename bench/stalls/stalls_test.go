package main

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
)

func stalls(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), args, &out); err != nil {
		t.Fatalf("stalls %q: %v\n%s", args, err, &out)
	}
	return out.String()
}

func started(t *testing.T, args ...string) *benchmark {
	t.Helper()
	o, err := parseOptions(args, t.Output())
	if err != nil {
		t.Fatal(err)
	}
	b := &benchmark{options: o}
	t.Cleanup(b.close)
	if err := b.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return b
}

// A way that Redis rejects would stall nothing, and so would meet every aim.
func TestRedisAcceptsEveryWay(t *testing.T) {
	t.Parallel()
	page := filepath.Join(t.TempDir(), "page.md")
	shown := stalls(t, "--targets=direct", "--elements=1000", "--markdown", page)
	_, tooNew, _ := strings.Cut(shown, "too old")
	for _, w := range catalogue {
		if !strings.Contains(shown, "\n| "+w.name+" ") && !strings.Contains(tooNew, w.name) {
			t.Errorf("%s is missing from\n%s", w.name, shown)
		}
	}
	if saved, err := os.ReadFile(page); err != nil || !strings.Contains(string(saved), shown) {
		t.Errorf("the page is %q, %v", saved, err)
	}
}

func TestFindsOutcomesAndHits(t *testing.T) {
	t.Parallel()
	b := started(t, "--targets=direct,defaults", "--elements=20000", "--respguard", harness.Binary(t), "hgetall", "del")
	for i, want := range []outcome{refused, rewritten} {
		trials, err := b.try(t.Context(), b.ways[i])
		if err != nil {
			t.Fatal(err)
		}
		for n := range 2 { // the second DEL is rewritten only if its key was restored
			if a := trials[0].attempts[n]; a.outcome() != passed || len(a.hits) > 0 {
				t.Errorf("direct: %+v", a)
			}
			if a := trials[1].attempts[n]; a.outcome() != want || len(a.hits) == 0 {
				t.Errorf("want %s with a hit, got %+v", want, a)
			}
		}
	}
}

func TestBothMeasuresSeeAStall(t *testing.T) {
	t.Parallel()
	b := started(t, "--targets=direct")
	trials, err := b.try(t.Context(), &way{name: "sleep", data: empty, send: `DEBUG SLEEP 0.3`})
	if err != nil {
		t.Fatal(err)
	}
	if a := trials[0].attempts[0]; a.slowlog < 300*time.Millisecond || a.ping < maxStall {
		t.Errorf("measured %+v", a.stall)
	}
}

func TestAims(t *testing.T) {
	t.Parallel()
	var (
		quick   = attempt{stall: stall{ping: maxStall - 1}}
		stalled = attempt{stall: stall{ping: maxStall}}
		logged  = attempt{stall: stall{slowlog: maxStall}, hits: []hit{{Action: "observed"}}}
		broken  = attempt{errorText: "closed the connection"}
	)
	for _, c := range []struct {
		target, unforeseen string
		first, repeat      attempt
		missed             bool
	}{
		{defaults, "", quick, quick, false},
		{defaults, "", logged, logged, false},
		{defaults, "", logged, stalled, true},
		{defaults, runtimeLua, stalled, quick, true},
		{defaults, "", broken, quick, true},
		{noStall, "", quick, quick, false},
		{noStall, "", logged, quick, true},
		{noStall, runtimeLua, stalled, quick, false},
		{noStall, runtimeLua, logged, logged, true},
	} {
		tried := trial{target: &target{name: c.target, product: products[c.target]}, attempts: []attempt{c.first, c.repeat}}
		if got := tried.missed(&way{unforeseen: c.unforeseen}); got != c.missed {
			t.Errorf("%+v: missed is %v", c, got)
		}
	}
}

func TestNotation(t *testing.T) {
	t.Parallel()
	got := slices.Collect(commands(`A "b; #c" -{8} {4B} $x; B 4*(m# v); 4*(C #;) D`).expand(fullSize/2, map[string]string{"x": "y"}))
	want := [][]string{{"A", "b; #c", "-4", "xx", "y"}, {"B", "m1", "v", "m2", "v"}, {"C", "1"}, {"C", "2"}, {"D"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"nothing":            `no way is named "nothing"`,
		"--targets=envoy":    `"envoy" is not one of`,
		"--elements=0":       "--elements must be",
		"--predixy=/nowhere": "--predixy gives its path",
	} {
		if err := run(t.Context(), []string{arg}, t.Output()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", arg, err, want)
		}
	}
}
