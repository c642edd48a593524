package purge

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/test/redistest"
)

// trimKeys returns the plan as it is shown, followed by the log of its run.
func trimKeys(t *testing.T, servers *keyspace.Servers, trim Trim, keys ...string) (string, error) {
	t.Helper()
	var targets []Target
	for _, key := range keys {
		targets = append(targets, Target{Key: key})
	}
	p, err := NewTrimPlan(t.Context(), servers, targets, trim)
	var shown strings.Builder
	if err != nil || p.Write(&shown, servers.Layout) != nil {
		t.Fatal(err)
	}
	log, err := run(t.Context(), servers, p, Options{})
	return shown.String() + log, err
}

func expectText(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("expected %q in:\n%s", phrase, text)
		}
	}
}

// addOrdered makes a key of the given type, named after it, with the elements 1 to n.
func addOrdered(t *testing.T, server *redistest.Server, kind string, n int) {
	add := map[string]string{"list": "'RPUSH', KEYS[1], i", "zset": "'ZADD', KEYS[1], i, i", "stream": "'XADD', KEYS[1], i, 'f', i"}[kind]
	do(t, server, "EVAL", "redis.call('DEL', KEYS[1]) for i = 1, ARGV[1] do redis.call("+add+") end return 1", 1, kind, n)
}

func elements(t *testing.T, server *redistest.Server, kind string) (found []int) {
	read := map[string][]any{"list": {"LRANGE", kind, 0, -1}, "zset": {"ZRANGE", kind, 0, -1}, "stream": {"XRANGE", kind, "-", "+"}}[kind]
	for _, element := range do(t, server, read...).([]any) {
		if entry, ok := element.([]any); ok {
			element = strings.TrimSuffix(entry[0].(string), "-0")
		}
		n, _ := strconv.Atoi(element.(string))
		found = append(found, n)
	}
	return found
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func TestTrimKeepsTheChosenEnd(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	servers := connect(t, server.Addr)
	rapid.Check(t, func(rt *rapid.T) {
		kind := rapid.SampledFrom([]string{"list", "zset", "stream"}).Draw(rt, "type")
		n, keep := rapid.IntRange(1, 3*maxBatch).Draw(rt, "length"), rapid.IntRange(0, 2*maxBatch).Draw(rt, "keep")
		end, want := Tail, span(max(n-keep, 0)+1, n)
		if kind != "stream" && rapid.Bool().Draw(rt, "head") {
			end, want = Head, span(1, min(keep, n))
		}
		addOrdered(t, server, kind, n)
		do(t, server, "EXPIRE", kind, 1000)
		text, err := trimKeys(t, servers, Trim{Keep: int64(keep), End: end}, kind)
		if got := elements(t, server, kind); err != nil || !slices.Equal(got, want) {
			rt.Fatalf("got %v, %v\n%s", got, err, text)
		}
		if ttl := do(t, server, "TTL", kind).(int64); keep > 0 && ttl <= 0 {
			rt.Fatalf("the TTL is %d", ttl)
		}
	})
}

func TestTrimTakesSmallSteps(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for kind, command := range map[string]string{"list": "ltrim", "zset": "zremrangebyrank", "stream": "xtrim"} {
		addOrdered(t, server, kind, 10*maxBatch+10)
		text, err := trimKeys(t, connect(t, server.Addr), Trim{Keep: 10, End: Tail}, kind)
		expectText(t, text, "by 2,500 elements, to 10 elements")
		if n := calls(t, server, command); err != nil || n != 10 {
			t.Errorf("%s ran %d times: %v", command, n, err)
		}
	}
}

// Another client shortens the key to what should stay, before each of the trim's commands in turn.
func TestTrimTakesNothingThatStaysWhateverRunsInBetween(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	send := connect(t, server.Addr).Primaries(0)
	for _, tc := range []struct {
		kind  string
		end   End
		other []any
		want  []int
	}{
		{"list", Tail, []any{"LTRIM", "list", -10, -1}, span(591, 600)},
		{"list", Tail, []any{"LTRIM", "list", -5, -1}, span(596, 600)},
		{"list", Head, []any{"LTRIM", "list", 0, 9}, span(1, 10)},
		{"zset", Tail, []any{"ZREMRANGEBYRANK", "zset", 0, -11}, span(591, 600)},
		{"zset", Head, []any{"ZREMRANGEBYRANK", "zset", 10, -1}, span(1, 10)},
		{"stream", Tail, []any{"XTRIM", "stream", "MAXLEN", 10}, span(591, 600)},
	} {
		for before, reached := 0, true; reached; before++ {
			addOrdered(t, server, tc.kind, 600)
			sent := 0
			r := &removal{item: &Item{}, key: tc.kind, limiter: keyspace.Pace(0, maxBatch)}
			r.item.Type = tc.kind
			r.send = func(ctx context.Context, requests []keysize.Request) error {
				if sent++; sent == before+1 {
					do(t, server, tc.other...)
				}
				return send(ctx, requests)
			}
			_, err := r.trim(t.Context(), &Trim{Keep: 10, End: tc.end})
			reached = sent > before
			if got := elements(t, server, tc.kind); reached && !slices.Equal(got, tc.want) || err != nil {
				t.Fatalf("with %v before command %d: %v, %v", tc.other, before, got, err)
			}
		}
	}
}

func TestTrimEndsAlthoughWritersOutpaceIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	servers := connect(t, server.Addr)
	addOrdered(t, server, "list", 30)
	p, err := NewTrimPlan(t.Context(), servers, []Target{{Key: "list"}}, Trim{Keep: 10, End: Tail})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	last := 30
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			last++
			server.Client().RPush(t.Context(), "list", last)
		}
	})
	log, err := run(t.Context(), servers, p, Options{Rate: 100})
	stop()
	writer.Wait()
	got := elements(t, server, "list")
	if err != nil || len(got) < 10 || got[0] <= 20 || !slices.Equal(got, span(got[0], last)) {
		t.Errorf("got %v, %v\n%s", got, err, log)
	}
}

func TestTrimStopsAtWhatAGroupNeeds(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	servers := connect(t, server.Addr)
	addOrdered(t, server, "stream", 1000)
	for _, group := range []string{"fast", "slow\x1b"} {
		do(t, server, "XGROUP", "CREATE", "stream", group, 0)
	}
	do(t, server, "XREADGROUP", "GROUP", "fast", "c", "NOACK", "STREAMS", "stream", ">")
	do(t, server, "XGROUP", "SETID", "stream", "slow\x1b", 399)
	do(t, server, "XREADGROUP", "GROUP", "slow\x1b", "c", "COUNT", 201, "STREAMS", "stream", ">")
	expect := func(trim Trim, first int, fails bool, phrases ...string) {
		t.Helper()
		text, err := trimKeys(t, servers, trim, "stream")
		expectText(t, text, phrases...)
		if got := elements(t, server, "stream"); !slices.Equal(got, span(first, 1000)) || (err != nil) != fails {
			t.Fatalf("%d entries are left: %v\n%s", len(got), err, text)
		}
	}
	expect(Trim{Keep: 10}, 400, true, `In stream (db 0), group slow\x1b has not acknowledged entry 400-0`, "stopped after 399 elements", "--drop-unacked")
	expect(Trim{Keep: 450, DropUnacked: true}, 551, false)

	// The pending entries that have just been trimmed hold nothing back.
	for id := 551; id <= 600; id++ {
		do(t, server, "XACK", "stream", "slow\x1b", id)
	}
	expect(Trim{Keep: 10}, 601, true, "has not read the entries from 600-1 on")
	do(t, server, "XGROUP", "SETID", "stream", "slow\x1b", 990)
	expect(Trim{Keep: 10}, 991, false)

	do(t, server, "ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-xinfo")
	servers = connect(t, "redis://app:pw@"+server.Addr)
	expect(Trim{Keep: 1}, 991, false, "Refused", "cannot tell what its consumer groups need", "NOPERM")
}

func TestTrimByAge(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	servers := connect(t, server.Addr)
	now := server.Client().Time(t.Context()).Val()
	pipe := server.Client().Pipeline()
	for i := range 600 {
		pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: "events", ID: fmt.Sprint(now.Add(-25*time.Hour).UnixMilli(), "-", i), Values: []string{"f", "v"}})
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	do(t, server, "XADD", "events", now.Add(-23*time.Hour).UnixMilli(), "f", "v")
	do(t, server, "XADD", "events", "*", "f", "v")
	addOrdered(t, server, "stream", 5)
	addOrdered(t, server, "list", 5)

	for _, tc := range []struct {
		age  time.Duration
		left int64
	}{{1<<63 - 1, 602}, {24 * time.Hour, 2}, {time.Hour, 1}} {
		text, err := trimKeys(t, servers, Trim{OlderThan: tc.age}, "events", "stream", "list")
		expectText(t, text, "are not times in milliseconds", "takes only streams")
		if left := do(t, server, "XLEN", "events"); err != nil || left != tc.left {
			t.Errorf("%v: %v entries are left: %v\n%s", tc.age, left, err, text)
		}
	}
	if len(elements(t, server, "stream")) != 5 || len(elements(t, server, "list")) != 5 {
		t.Error("a refused key was trimmed")
	}
}
