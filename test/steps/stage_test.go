package steps

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const (
	limits  = "max_elements: 20, max_bytes: 256KiB"
	rules   = "big_read: {action: paginate, " + limits + "}, big_write: {action: gradual, " + limits + "}"
	inSteps = "rules: {" + rules + "}"

	refused = "-BIGKEY "
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// A stage is a server with a proxy in front of it, and one client of each.
type stage struct {
	*harness.Proxy
	t              *testing.T
	server         *redistest.Server
	direct, client *redistest.Conn
}

func start(t *testing.T, config string) *stage {
	t.Helper()
	t.Parallel()
	return startWith(t, harness.Options{Config: config})
}

func startWith(t *testing.T, o harness.Options) *stage {
	t.Helper()
	server, proxy := harness.Front(t, o)
	return &stage{Proxy: proxy, t: t, server: server, direct: redistest.Dial(t, server.Addr), client: proxy.Dial()}
}

// startRelayed puts a relay between the proxy and the server.
func startRelayed(t *testing.T) (*stage, *harness.Relay) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	relay := harness.StartRelay(t, server.Addr)
	proxy := harness.Start(t, harness.Options{Upstream: relay.Addr, Config: inSteps})
	return &stage{Proxy: proxy, t: t, server: server, direct: redistest.Dial(t, server.Addr), client: proxy.Dial()}, relay
}

// whileStepping sends a command, and calls act while the proxy waits for the reply to one of its first steps.
func (s *stage) whileStepping(relay *harness.Relay, command string, act func()) {
	s.t.Helper()
	name := strings.Fields(command)[0]
	relay.ChopReplies(1) // slows the steps down
	s.client.Write(harness.Pipeline(command))
	for deadline := time.Now().Add(harness.Timeout); len(relay.Requests(name)) < 3; runtime.Gosched() {
		if time.Now().After(deadline) {
			s.t.Fatalf("no steps for %s", command)
		}
	}
	relay.HoldReplies(true)
	act()
	relay.ChopReplies(0)
	relay.HoldReplies(false)
}

// adders holds, by kind of key, the Lua that adds element i.
var adders = map[string]string{
	"hash":   "'hset', KEYS[1], 'm' .. i, i",
	"set":    "'sadd', KEYS[1], 'm' .. i",
	"list":   "'rpush', KEYS[1], i",
	"zset":   "'zadd', KEYS[1], i, 'm' .. i",
	"ties":   "'zadd', KEYS[1], i < 3 and '-inf' or i % 50 == 0 and '+inf' or i % 4 * 25 + 0.1, 'm' .. i",
	"lex":    "'zadd', KEYS[1], 0, string.format('%05d', i)",
	"geo":    "'geoadd', KEYS[1], i % 90, i % 80, 'm' .. i",
	"stream": "'xadd', KEYS[1], math.ceil(i / 2) .. '-' .. (i + 1) % 2, 'f', i",
}

// fill replaces key by one with the elements 1 to n.
func fill(c *redistest.Conn, kind, key string, n int) {
	script := fmt.Sprintf("redis.call('del', KEYS[1]) for i = 1, %d do redis.call(%s) end return 1", n, adders[kind])
	if reply := c.Do("EVAL", script, "1", key); reply != ":1\r\n" {
		panic(reply)
	}
}

func (s *stage) admin(commands string) {
	s.t.Helper()
	harness.Must(s.t, s.direct, commands)
}

func (s *stage) expect(commands string, prefixes ...string) {
	s.t.Helper()
	harness.Expect(s.t, s.client, commands, prefixes...)
}

func (s *stage) login(user, permissions string) *redistest.Conn {
	s.t.Helper()
	return harness.Login(s.t, s.direct, s.Dial, user, permissions)
}

func (s *stage) calls(command string) int {
	s.t.Helper()
	return harness.Calls(s.t, s.server, command)
}

func (s *stage) hits(action string) float64 {
	s.t.Helper()
	return s.Metric("respguard_guard_hits_total", `action="`+action+`"`)
}

// keepWriting sends commands straight to the server, without a pause, until stop. It returns once the first have run.
func (s *stage) keepWriting(commands func(round int) []any) (stop func()) {
	var stopping atomic.Bool
	var rounds atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for !stopping.Load() {
			if err := s.server.Client().Do(s.t.Context(), commands(int(rounds.Load()))...).Err(); err != nil {
				s.t.Errorf("the writer: %v", err)
				stopping.Store(true)
			}
			rounds.Add(1)
		}
	})
	stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	s.t.Cleanup(stop)
	harness.Eventually(s.t, "the first write", func() bool { return rounds.Load() > 0 })
	return stop
}

func array(n int) string { return "*" + strconv.Itoa(n) + "\r\n" }

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

// names returns the words prefix1 to prefixN, each after a space.
func names(prefix string, n int) string {
	var words strings.Builder
	for i := range n {
		fmt.Fprintf(&words, " %s%d", prefix, i+1)
	}
	return words.String()
}

// dice draws the parts of commands for a key of some length. It draws evenly, where rapid would
// favour the first options and small numbers, which need no steps.
type dice struct {
	*rand.Rand
	length int
}

func newDice(t *rapid.T, length int) dice {
	seed := rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "seed")
	return dice{rand.New(rand.NewChaCha8([32]byte(seed))), length}
}

func (d dice) pick(options ...string) string { return options[d.IntN(len(options))] }

func (d dice) number() int {
	return []int{d.IntN(3), d.length - 2 + d.IntN(4), d.IntN(d.length), d.IntN(d.length), d.IntN(2 * d.length)}[d.IntN(5)]
}

func (d dice) text() string { return strconv.Itoa(d.number()) }

func (d dice) ranks() string {
	negative := func() string { return strconv.Itoa(-d.number() - 1) }
	return d.pick("0", d.text(), negative(), "-9223372036854775808", "-1") + " " +
		d.pick("-1", d.text(), negative(), "9223372036854775807", "0")
}

// ends draws the low and the high end of a range in a key of this kind.
func (d dice) ends(kind string) (low, high string) {
	a, b := d.number()/3, d.number()
	switch kind {
	case "lex":
		return d.pick("-", fmt.Sprintf("[%05d", a), fmt.Sprintf("(%05d", a)), d.pick("+", fmt.Sprintf("[%05d", b), fmt.Sprintf("(%05d", b))
	case "ties":
		return d.pick("-inf", "(-inf", "0.1", "(0.1", "25.1"), d.pick("+inf", "(inf", "75.1", "(75.1", "25.1")
	case "stream":
		return d.pick("-", fmt.Sprint(a/2), fmt.Sprintf("(%d-1", a/2)), d.pick("+", fmt.Sprint(b/2+1), fmt.Sprintf("(%d-1", b/2+1))
	}
	return d.pick("-inf", fmt.Sprint(a), fmt.Sprint("(", a)), d.pick("+inf", fmt.Sprint(b), fmt.Sprint("(", b))
}
