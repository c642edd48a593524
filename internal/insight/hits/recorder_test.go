package hits

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

// rig is a recorder with one tap, whose log the test can read.
type rig struct {
	*Recorder
	tap  *Tap
	logs *observer.ObservedLogs
}

func newRig(cfg *config.Config) *rig {
	core, logs := observer.New(zap.DebugLevel)
	r := NewRecorder(Options{Logger: zap.New(core), Config: func() *config.Config { return cfg }})
	return &rig{r, r.NewTap(), logs}
}

// run runs the recorder until the returned function is called.
func (r *rig) run() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	return func() { cancel(); running.Wait() }
}

func (r *rig) lines(action Action) (lines []map[string]any, count uint64) {
	for _, entry := range r.logs.FilterMessage("big key").FilterField(zap.String("action", action.String())).All() {
		fields := entry.ContextMap()
		n, _ := fields["count"].(uint64)
		lines, count = append(lines, fields), count+n
	}
	return lines, count
}

func (r *rig) total(action Action) (n uint64) {
	totals, _ := r.Totals()
	for _, t := range totals {
		if t.Action == action {
			n += t.Hits
		}
	}
	return n
}

var checkout = Client{Addr: "10.0.0.7:5001", Name: "checkout", Library: "go-redis", User: "shop"}

func blocked(key string) *Hit {
	return &Hit{Action: Blocked, Rule: "big_read", Command: "HGETALL", Key: []byte(key), Type: "hash", Elements: 20000, Client: checkout}
}

func observed(key string) *Hit {
	return &Hit{Action: Observed, Rule: "big_read", Command: "GET", Key: []byte(key), Type: "string", Bytes: 20480, Served: 20490, Client: checkout}
}

func find(t *testing.T, entries []Entry, key string) Entry {
	t.Helper()
	for _, e := range entries {
		if e.Key == key {
			return e
		}
	}
	t.Fatalf("no entry for %q among %d", key, len(entries))
	return Entry{}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// letters spells n without digits, so that each key has a pattern of its own.
func letters(n int) string {
	return strings.Map(func(r rune) rune { return r - '0' + 'g' }, strconv.Itoa(n))
}

func TestFirstHitIsLoggedAtOnceAndRepeatsAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(config.Default())
		stop := r.run()
		hit := blocked("cart:42")
		hit.DB, hit.Bytes, hit.Shard = 3, 900000, "10.1.0.1:7000"
		r.tap.Record(hit)
		synctest.Wait()
		lines, _ := r.lines(Blocked)
		equal(t, "first line", fmt.Sprint(lines), "[map[action:blocked bytes:900000 client:10.0.0.7:5001 client_name:checkout command:HGETALL "+
			"count:1 db:3 elements:20000 key:cart:42 library:go-redis rule:big_read shard:10.1.0.1:7000 type:hash user:shop]]")

		for port := range 99 {
			hit.Client.Addr = "10.0.0.7:" + strconv.Itoa(6000+port) // a new connection each time
			r.tap.Record(hit)
		}
		time.Sleep(2 * firstRepeat)
		lines, count := r.lines(Blocked)
		equal(t, "lines", len(lines), 2)
		equal(t, "count", count, 100)

		r.tap.Record(hit)
		stop()
		_, count = r.lines(Blocked)
		equal(t, "count after shutdown", count, 101)
	})
}

func TestSteadyRepeatsSettleAtOneLineAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(config.Default())
		stop := r.run()
		for range 6000 {
			r.tap.Record(observed("page:1"))
			time.Sleep(100 * time.Millisecond)
		}
		stop()
		if lines, count := r.lines(Observed); len(lines) > 18 || count != 6000 {
			t.Errorf("ten minutes gave %d lines that count %d hits", len(lines), count)
		}
	})
}

func TestIdleRecorderDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(config.Default())
		wakeUps := 0
		r.now = func() time.Time { wakeUps++; return time.Now() } // called under the lock
		defer r.run()()
		r.tap.Record(blocked("cart:42"))
		r.tap.Record(blocked("cart:42"))
		r.tap.Sample("GET", []byte("k"), 0, true, false)
		time.Sleep(5 * time.Second)
		r.locked(func(time.Time) { wakeUps = 0 })
		r.tap.Count("big_del", Rewritten)
		time.Sleep(time.Hour)
		r.locked(func(time.Time) { equal(t, "wake-ups in an hour, apart from this one", wakeUps-1, 0) })
		equal(t, "counted", r.total(Rewritten), 1)
	})
}

func TestFloodStaysBoundedAndHidesNoBlock(t *testing.T) {
	names := map[string]func(int) string{"one pattern": func(i int) string { return "page:" + strconv.Itoa(i) }, "a pattern each": letters}
	for name, key := range names {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const flood = 60_000
				r := newRig(config.Default())
				stop := r.run()
				r.tap.Record(blocked("cart:1"))
				for i := range flood {
					r.tap.Record(observed(key(i)))
					if i == flood/2+maxBatchRows+1 { // the observed lane is full
						r.tap.Record(blocked("cart:2"))
					}
					if i%6000 == 0 {
						time.Sleep(time.Second)
					}
				}
				stop()

				lines, count := r.lines(Observed)
				equal(t, "hits in the log", count, flood)
				equal(t, "hits in the totals", r.total(Observed), flood)
				if len(lines) > 250 {
					t.Errorf("%d log lines", len(lines))
				}
				s := r.Snapshot()
				if len(s.Keys) > maxKeys+2 || len(s.Patterns) > maxPatterns+1 {
					t.Errorf("%d keys and %d patterns", len(s.Keys), len(s.Patterns))
				}
				for _, key := range []string{"cart:1", "cart:2"} {
					equal(t, "blocks listed", find(t, s.Keys, key).Actions[Blocked], 1)
					equal(t, "blocks logged", r.logs.FilterField(zap.String("key", key)).Len(), 1)
				}
			})
		})
	}
}

func TestBusyAndHugeKeysOutlastAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(config.Default())
		defer r.run()()
		for range 50 {
			r.tap.Record(observed("page:0"))
		}
		for i := 1; i < 10_000; i++ {
			hit := observed("page:" + strconv.Itoa(i))
			if i == 5555 {
				hit.Bytes = 50 << 20
			}
			r.tap.Record(hit)
			if i%1000 == 0 {
				time.Sleep(3 * time.Second)
			}
		}
		s := r.Snapshot()
		equal(t, "busy key", find(t, s.Keys, "page:0").Hits, 50)
		equal(t, "huge key", find(t, s.Keys, "page:5555").Bytes, 50<<20)
		equal(t, "pattern", find(t, s.Patterns, "page:*").Hits, 50+9999)
	})
}

func TestEveryHitIsCountedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, clock := newRig(config.Default()), time.Now()
		r.now = func() time.Time { return clock }
		taps := []*Tap{r.tap, r.NewTap()}
		want := map[Action]uint64{}
		for range rapid.IntRange(1, 12).Draw(t, "bursts") {
			action, tap := rapid.SampledFrom(Actions()).Draw(t, "action"), rapid.SampledFrom(taps).Draw(t, "tap")
			n, distinct := rapid.IntRange(1, 300).Draw(t, "hits"), rapid.IntRange(1, 300).Draw(t, "keys")
			for i := range n {
				hit := blocked(letters(i % distinct))
				hit.Action = action
				tap.Record(hit)
			}
			want[action] += uint64(n)
			clock = clock.Add(time.Duration(rapid.IntRange(0, 200).Draw(t, "pause")) * time.Second)
			r.collect(clock)
			if rapid.Bool().Draw(t, "flush") {
				r.log.flush(clock, false)
			}
		}
		r.finish()
		for action, n := range want {
			if _, logged := r.lines(action); logged != n || r.total(action) != n {
				t.Fatalf("%d hits %v: %d logged, %d counted", n, action, logged, r.total(action))
			}
		}
	})
}

func TestLoopsRecordWhileOthersRead(t *testing.T) {
	r := newRig(config.Default())
	stop := r.run()
	var loops sync.WaitGroup
	for range 4 {
		tap := r.NewTap()
		loops.Go(func() {
			hit := blocked("")
			for i := range 5000 {
				hit.Key = strconv.AppendInt(append(hit.Key[:0], "cart:"...), int64(i%10), 10) // the buffer is reused
				tap.Record(hit)
				tap.Sample("GET", hit.Key, 0, true, false)
			}
		})
		loops.Go(func() { r.Snapshot() })
	}
	loops.Wait()
	stop()
	equal(t, "total", r.total(Blocked), 20000)
	equal(t, "one key", find(t, r.Snapshot().Keys, "cart:3").Hits, 2000)
}

func TestTapDoesNotAllocate(t *testing.T) {
	r, hit := newRig(config.Default()), observed("page:0000")
	burst := func() {
		for i := range 200 {
			hit.Key[len(hit.Key)-1] = byte(i)
			r.tap.Record(hit)
			r.tap.Count("big_del", Rewritten)
			r.tap.Sample("GET", hit.Key, 0, true, false)
		}
		r.tap.take()
	}
	burst()
	equal(t, "allocations", testing.AllocsPerRun(20, burst), 0)
}

func TestRedactionReachesLogAndSnapshot(t *testing.T) {
	cfg := config.Default()
	cfg.RedactKeys = true
	r := newRig(cfg)
	for range 5 {
		r.tap.Record(blocked("inbox:alice@example.com"))
		r.tap.Record(observed("inbox:bob@example.com"))
		r.tap.Record(&Hit{Action: Blocked, Rule: "keys", Subject: rules.Pattern, Command: "KEYS", Key: []byte("inbox:alice@example.com:*")})
		r.tap.Sample("GET", []byte("inbox:alice@example.com"), 0, true, true)
	}
	s := r.Snapshot()
	r.finish()
	shown, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	if all := fmt.Sprint(string(shown), r.logs.All()); strings.Contains(all, "example") {
		t.Errorf("a name got out: %s", all)
	}
	equal(t, "keys stay apart", len(s.Keys), 3)
	equal(t, "hot key", s.Hot[0].Key, "inbox:*")
	equal(t, "log lines", r.logs.FilterField(zap.String("key", "inbox:*")).Len(), 4)
}

func TestHostileNamesAreShortText(t *testing.T) {
	r := newRig(config.Default())
	hit := blocked("a\x1b[2J\r\n\xff" + strings.Repeat("k", 1<<20))
	hit.Client.Name = "\x07" + strings.Repeat("n", 1<<20)
	r.tap.Record(hit)
	e := r.Snapshot().Keys[0]
	lines, _ := r.lines(Blocked)
	equal(t, "cut", e.Cut, true)
	equal(t, "key", e.Key, `a\x1b[2J\x0d\x0a\xff`+strings.Repeat("k", MaxKeyBytes-8))
	equal(t, "client", e.Uses[0].Clients[0].Name, `\x07`+strings.Repeat("n", MaxNameBytes-1))
	equal(t, "logged key", lines[0]["key"], any(e.Key))
	equal(t, "logged client", lines[0]["client_name"], any(e.Uses[0].Clients[0].Name))
}

func BenchmarkRecord(b *testing.B) {
	for _, keys := range []int{1, 300, 10_000_000} {
		b.Run(strconv.Itoa(keys)+" keys", func(b *testing.B) {
			r := NewRecorder(Options{Logger: zap.NewNop(), Config: config.Default})
			tap, hit := r.NewTap(), observed("")
			for i := 0; b.Loop(); i++ {
				hit.Key = strconv.AppendInt(append(hit.Key[:0], "page:"...), int64(i%keys), 10)
				tap.Record(hit)
				if i%2000 == 0 { // as at 80,000 hits a second; the recorder's work is in the figure
					r.Totals()
				}
			}
		})
	}
}

func BenchmarkSample(b *testing.B) {
	r := NewRecorder(Options{Logger: zap.NewNop(), Config: config.Default})
	tap, key := r.NewTap(), []byte{}
	for i := 0; b.Loop(); i++ {
		key = strconv.AppendInt(append(key[:0], "page:"...), int64(i%100_000), 10)
		tap.Sample("GET", key, 0, true, false)
		if i%400 == 0 { // as at a million commands a second
			r.Totals()
		}
	}
}
