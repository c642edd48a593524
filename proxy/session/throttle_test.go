package session

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

func perSecond(key string, rate float64) config.Throttle {
	return config.Throttle{Key: key, PerSecond: &rate}
}

func bytesPerSecond(key string, rate config.Size) config.Throttle {
	return config.Throttle{Key: key, BytesPerSecond: &rate}
}

// throttle reloads the settings with these throttles.
func (w *world) throttle(hold time.Duration, list ...config.Throttle) {
	w.t.Helper()
	p := w.hub.process
	cfg := *p.Config()
	cfg.Throttles, cfg.Timeouts.Hold = list, hold
	policy, err := rules.Compile(&cfg)
	if err != nil {
		w.t.Fatal(err)
	}
	p.options.Guard.SetPolicy(policy)
	p.Reconfigure(&cfg)
	w.settle()
}

func newThrottledWorld(t *testing.T, list ...config.Throttle) *world {
	w := newWorld(t, true)
	w.throttle(3*time.Second, list...)
	t.Cleanup(w.closeAll)
	return w
}

// runFor lets time pass a millisecond at a time, and calls each after every step.
func (w *world) runFor(d time.Duration, each ...func()) {
	for range d / time.Millisecond {
		w.settle()
		w.pass(time.Millisecond)
		for _, f := range each {
			f()
		}
	}
	w.settle()
}

func (c *fakeClient) sendTimes(n int, lines ...string) *fakeClient {
	for range n {
		for _, line := range lines {
			c.send(line)
		}
	}
	return c
}

func (c *fakeClient) served() int  { return bytes.Count(c.written, []byte(" as default ")) }
func (c *fakeClient) refused() int { return bytes.Count(c.written, []byte("-BIGKEY")) }

func wantAbout(t *testing.T, what string, got, want, slack int) {
	t.Helper()
	if got < want-slack || got > want+slack {
		t.Errorf("%s: %d, want %d ± %d", what, got, want, slack)
	}
}

func TestADeepPipelineIsServedUntilHoldAndThenRefused(t *testing.T) {
	w := newThrottledWorld(t, perSecond("feed:*", 100))
	c := w.connect().sendTimes(1000, "GET feed:1")
	w.settle()
	wantAbout(t, "the burst", c.served(), 11, 0)
	w.runFor(2990 * time.Millisecond)
	wantAbout(t, "refused within hold", c.refused(), 0, 0)
	w.runFor(20 * time.Millisecond)
	wantAbout(t, "served", c.served(), 311, 1)
	wantAbout(t, "answered", c.served()+c.refused(), 1000, 0)
	wantAbout(t, "run on Redis", w.ran["GET feed:1"], c.served(), 0)
}

func TestClientsTakeTurnsHoweverTheySend(t *testing.T) {
	w := newThrottledWorld(t, perSecond("feed:*", 100))
	// This one sends faster than the rate, so its backlog is soon older than hold.
	stream := w.connect()
	var polite []*fakeClient
	for range 9 {
		polite = append(polite, w.connect().sendTimes(1, "GET feed:1"))
	}
	w.runFor(10*time.Second, func() {
		stream.send("GET feed:1")
		for _, c := range polite {
			if len(c.written) == len(c.want) {
				c.send("GET feed:1")
			}
		}
	})
	for i, c := range polite {
		wantAbout(t, fmt.Sprint("client ", i), c.served(), 101, 3)
	}
	wantAbout(t, "the client that streams", stream.served(), 101, 3)
	wantAbout(t, "its commands older than hold that are answered", stream.served()+stream.refused(), 7000, 30)
}

func TestAClientThatLeavesGivesItsTurnBack(t *testing.T) {
	w := newThrottledWorld(t, perSecond("feed:*", 0.5))
	w.connect().send("GET feed:first")
	w.runFor(time.Millisecond)
	leaver := w.connect().sendTimes(1, "GET feed:never")
	w.runFor(time.Millisecond)
	next := w.connect().sendTimes(1, "GET feed:next")
	w.runFor(time.Second)
	leaver.ending = true
	w.runFor(800 * time.Millisecond)
	wantAbout(t, "served early", next.served(), 0, 0)
	w.runFor(200 * time.Millisecond)
	wantAbout(t, "served in the leaver's turn", next.served(), 1, 0)
	wantAbout(t, "the leaver's command", w.ran["GET feed:never"], 0, 0)
}

func TestEveryMatchingThrottleApplies(t *testing.T) {
	w := newThrottledWorld(t, perSecond("feed:*", 100), perSecond("*:slow", 10))
	both := w.connect().sendTimes(500, "MGET feed:1 feed:2 feed:slow")
	one := w.connect().sendTimes(500, "GET feed:1")
	w.runFor(2 * time.Second)
	wantAbout(t, "under both", both.served(), 22, 1)
	wantAbout(t, "under the first", both.served()+one.served(), 211, 1)
}

func TestATransactionCountsEachOfItsCommands(t *testing.T) {
	w := newThrottledWorld(t, perSecond("k", 100))
	long := w.connect().sendTimes(1, "MULTI").sendTimes(400, "SET k long").sendTimes(1, "EXEC")
	c := w.connect().sendTimes(100, "MULTI", "SET k v", "GET other", "SET k v", "EXEC")
	w.runFor(time.Second)
	wantAbout(t, "commands", w.ran["SET v"], 112, 2)
	wantAbout(t, "refusals", c.refused(), 0, 0)
	if long.refused() != 1 || w.ran["SET long"] > 0 {
		t.Errorf("one that takes longer than hold got %.40q", long.written[max(len(long.written)-40, 0):])
	}
}

func TestBytesAreHeldToTheirRate(t *testing.T) {
	const rate, seconds = 100_000, 2
	for name, key := range map[string]func(i int) string{
		"one large value":    func(int) string { return strings.Repeat("k", 5000) },
		"many small values":  func(i int) string { return fmt.Sprint("k", i) },
		"values of any size": func(i int) string { return strings.Repeat("k", 1+i*i%3001) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newThrottledWorld(t, bytesPerSecond("k*", rate))
			var clients []*fakeClient
			for i := range 8000 {
				if i < 20 {
					clients = append(clients, w.connect())
				}
				if c := clients[i%20]; len(c.incoming) < 50_000 {
					c.send("GET " + key(i))
				}
			}
			w.runFor(seconds * time.Second)
			total := 0
			for _, c := range clients {
				total += len(c.written)
			}
			wantAbout(t, "bytes", total, rate*seconds+rate/10, 5100)
		})
	}
}

func TestOnlyTheRepliesToMatchingCommandsAreCharged(t *testing.T) {
	w := newThrottledWorld(t, bytesPerSecond("k", 10_000))
	c := w.connect().sendTimes(10, "GET "+strings.Repeat("o", 5000), "GET k", "GET "+strings.Repeat("o", 5000))
	w.runFor(time.Millisecond)
	wantAbout(t, "served", c.served(), 30, 0)
}

func TestAThrottleEndsAtItsUntil(t *testing.T) {
	w := newThrottledWorld(t)
	throttle := perSecond("k", 0.01)
	throttle.Until = w.now.Add(1500 * time.Millisecond)
	w.throttle(time.Hour, throttle)
	c := w.connect().sendTimes(5, "GET k")
	w.runFor(1490 * time.Millisecond)
	wantAbout(t, "served before", c.served(), 1, 0)
	w.runFor(20 * time.Millisecond)
	wantAbout(t, "served after", c.served(), 5, 0)
}

func TestAChangedRateAppliesToThoseWhoWait(t *testing.T) {
	w := newThrottledWorld(t, perSecond("k", 1))
	c := w.connect().sendTimes(100, "GET k")
	w.runFor(100 * time.Millisecond)
	w.throttle(3*time.Second, perSecond("k", 20))
	w.runFor(time.Second)
	wantAbout(t, "served", c.served(), 1+3+20, 1)
}

// Waiting must change no reply, whatever the order of events and however often the throttles change.
func TestThrottlesOnlyDelay(t *testing.T) {
	lists := [][]config.Throttle{
		{perSecond("k", 200), perSecond("m*", 300), bytesPerSecond("*", 20_000)},
		{perSecond("k", 200), {User: "ann", PerSecond: new(100.0)}},
		{bytesPerSecond("*", 20_000), bytesPerSecond("big", 5000)},
		nil,
	}
	for seed := range byte(60) {
		script := make([]byte, 60+6*int(seed))
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		for i := 0; i < len(script); i += 3 {
			script[i] %= 62 // no client leaves, and no link is cut
		}
		w := newWorld(t, seed%5 != 0)
		for i, part := range [][]byte{script[:30], script[30:]} {
			w.throttle(time.Hour, lists[(int(seed)+i*int(seed/4))%len(lists)]...)
			w.play(part)
		}
		for range 2000 {
			w.settle()
			w.pass(100 * time.Millisecond)
		}
		w.checkOutcome(false)
		if waiting := w.hub.env.Counters.ThrottleWaiting; waiting != 0 || t.Failed() {
			t.Fatalf("seed %d: %d clients are left waiting", seed, waiting)
		}
	}
}

// BenchmarkGETBesideThrottles shows what throttles cost a pipelined GET that none of them matches.
func BenchmarkGETBesideThrottles(b *testing.B) {
	const depth = 16
	for _, kind := range []struct {
		name string
		nth  func(i int) config.Scope
	}{
		{"prefix", func(i int) config.Scope { return config.Scope{Key: fmt.Sprintf("feed:%d:*", i)} }},
		{"suffix", func(i int) config.Scope { return config.Scope{Key: fmt.Sprintf("*:feed%d", i)} }},
		{"user", func(i int) config.Scope { return config.Scope{User: fmt.Sprint("batch", i)} }},
	} {
		for _, n := range []int{0, 1, 1000} {
			b.Run(fmt.Sprint(kind.name, "/", n), func(b *testing.B) {
				w := newWorld(b, true)
				list := make([]config.Throttle, n)
				for i := range list {
					list[i] = config.Throttle{Scope: kind.nth(i), PerSecond: new(1.0)}
				}
				w.throttle(time.Second, list...)
				c := w.connect().sendTimes(depth, "GET user:12345:profile")
				requests := c.incoming
				w.settle()
				link := w.links[0]
				b.ReportAllocs()
				for b.Loop() {
					c.written, link.written = c.written[:0], link.written[:0]
					c.handler.OnData(requests)
					w.hub.Settle()
					link.handler.OnData(c.want)
					w.hub.Settle()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*depth), "ns/GET")
			})
		}
	}
}
