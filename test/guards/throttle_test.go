package guards

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const (
	throttled = "-BIGKEY GET is above the rate that the proxy allows (rule throttle)"
	// onceOnly lets one command through, and the next a quarter of an hour later.
	onceOnly = `key: "feed:*", per_second: 0.001`
	stopped  = `key: "feed:*", per_second: 0`
)

// throttles returns a config with that timeouts.hold, and a throttle for each list of fields.
func throttles(hold string, each ...string) string {
	config := "timeouts: {hold: " + hold + "}\nthrottles:\n"
	for _, fields := range each {
		config += "  - {" + fields + ", reason: a test}\n"
	}
	return config
}

func (s *stage) waitForWaiting(clients float64) {
	s.t.Helper()
	s.WaitMetric(clients, "respguard_throttle_waiting_clients")
}

func (s *stage) reload(config string) {
	s.t.Helper()
	reloads := func() int { return len(s.Logs(harness.Fields{"msg": "config reloaded"})) }
	before := reloads()
	s.Reload(config)
	harness.Eventually(s.t, "a reload", func() bool { return reloads() > before })
}

func expectNext(t *testing.T, c *redistest.Conn, prefixes ...string) {
	t.Helper()
	for _, prefix := range prefixes {
		if got := c.ReadRaw(); !strings.HasPrefix(got, prefix) {
			t.Fatalf("got %.120q, want %q", got, prefix)
		}
	}
}

func TestAThrottleOfZeroRefusesBeforeAnyProbe(t *testing.T) {
	s := start(t, throttles("1h", stopped))
	s.expect("HGETALL other ; HGETALL feed:1 ; SET a 1 ; MGET a feed:2 ; EVAL \"return 1\" 1 feed:3 ; SCAN 0 MATCH feed:* ; GET ; GET a",
		"*0", "-BIGKEY HGETALL is stopped by the proxy for now (rule throttle)", "+OK", refused, refused, refused, "-ERR wrong number", "$1")
	s.expect("BLPOP feed:1 0", refused)
	for command, want := range map[string]int{"hgetall": 1, "memory|usage": 1, "mget": 0, "eval": 0, "blpop": 0} {
		if command != "memory|usage" || s.calls("memory") == 0 { // Redis 6.2 does not count subcommands apart
			s.wantCalls(command, want)
		}
	}
	s.hit(harness.Fields{"rule": "throttle", "action": "blocked", "command": "MGET", "key": "feed:2"})
	if _, keys := s.Get("/api/v1/keys"); strings.Contains(keys, `"kind":"key"`) || !strings.Contains(keys, `"kind":"command"`) {
		t.Errorf("a throttled key counts as a big one: %s", keys)
	}
}

func TestAThrottledClientCanStillConnect(t *testing.T) {
	s := start(t, throttles("1h", "user: batch, per_second: 0", "command: INFO, client_name: nosy, per_second: 0")+`exemptions:
  - {key: "feed:*", reason: this lifts the other rules}
  - {rule: throttle, key: "lock:*", reason: locks must be released}`)
	c := s.login("batch", "~* &* +@all")
	harness.Must(t, c, "HELLO 2 ; SELECT 1 ; PING ; CLIENT SETNAME x ; INFO server ; WATCH k ; UNWATCH ; MULTI ; DISCARD ; DEL lock:1")
	harness.Expect(t, c, "GET feed:1 ; DBSIZE ; PUBLISH c m ; DEL lock:1 other ; QUIT", refused, refused, refused, refused, "+OK")
	s.expect("GET feed:1 ; CLIENT SETNAME nosy", "$-1", "+OK")
	s.expect("INFO server", refused)
}

func TestAThrottleTellsNoMoreThanRedis(t *testing.T) {
	s := start(t, throttles("1h", stopped))
	c := s.login("narrow", "~feed:mine +@all")
	harness.Expect(t, c, "GET feed:mine ; GET feed:1", refused, "-NOPERM")
	harness.Expect(t, c, "MULTI ; PING ; GET feed:1 ; EXEC", "+OK", queued, "-NOPERM", aborted)
	harness.Expect(t, c, "MULTI ; GET feed:1", "+OK", "-NOPERM")
	harness.Expect(t, c, "EXEC", aborted)
	s.admin("CONFIG SET requirepass secret")
	harness.Eventually(t, "NOAUTH", func() bool { return strings.HasPrefix(s.Dial().Do("GET", "feed:1"), "-NOAUTH") })
}

func TestATransactionIsRefusedAsAWhole(t *testing.T) {
	const refusal = "-BIGKEY transaction is"
	for name, upstream := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return redistest.Start(t).Addr },
		"cluster":    func(t *testing.T) string { return redistest.StartCluster(t, 3, 0).Primaries[0].Addr },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := harness.Start(t, harness.Options{Upstream: upstream(t), Config: throttles("20ms", onceOnly)})
			c, other := p.Dial(), p.Dial()
			harness.Expect(t, c, "MULTI ; INCR {a} ; INCR feed:{a} ; EXEC", "+OK", queued, queued, "*2")
			for _, before := range []string{"PING", "WATCH w{a}"} {
				for _, writes := range [][]string{{"MULTI ; INCR {a} ; INCR feed:{a} ; EXEC"}, {"MULTI", "INCR {a} ; INCR feed:{a}", "EXEC"}} {
					harness.Must(t, c, before)
					var replies []string
					for _, commands := range writes {
						replies = append(replies, harness.Ask(t, c, commands)...)
					}
					if got := strings.Join(replies, ""); !strings.HasPrefix(got, "+OK\r\n+QUEUED\r\n+QUEUED\r\n"+refusal) {
						t.Fatalf("%v after %s: %q", writes, before, got)
					}
					// Nothing has run, and no key is watched any more.
					harness.Must(t, other, "INCR w{a}")
					harness.Expect(t, c, "MULTI ; GET {a} ; EXEC", "+OK", queued, "*1\r\n$1\r\n1\r\n")
				}
			}
			harness.Expect(t, c, "MULTI ; GET feed:{a} ; DISCARD ; MULTI ; GET {a}", "+OK", queued, "+OK", "+OK", queued)
			harness.Expect(t, c, "EXEC ; MGET {b} feed:{c}", "*1", refused)
		})
	}
}

func TestReloadsKeepAndReleaseWaiters(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Threads: 4, Config: throttles("1h", onceOnly)})
	s.expect("INCR feed:1", ":1")
	plain, whole, byCommand := s.Dial(), s.Dial(), s.Dial()
	plain.Write(harness.Pipeline("PING ; HGETALL feed:2 ; PING"))
	whole.Write(harness.Pipeline("MULTI ; INCR a ; HGETALL feed:2 ; EXEC"))
	harness.Must(t, byCommand, "MULTI ; INCR b ; INCR feed:3")
	byCommand.Send("EXEC")
	s.waitForWaiting(3)
	expectNext(t, plain, "+PONG")

	s.reload(throttles("1h", "key: other, per_second: 5", onceOnly))
	s.expect("EXISTS a b", ":0")
	s.waitForWaiting(3)
	s.wantCalls("memory|usage", 0)

	s.reload("throttles: []")
	expectNext(t, plain, "*0", "+PONG")
	expectNext(t, whole, "+OK", queued, queued, "*2\r\n:1")
	expectNext(t, byCommand, "*2\r\n:1\r\n:1")
	s.waitHits(3, "throttle", "delayed")
	s.hit(harness.Fields{"rule": "throttle", "action": "delayed", "command": "HGETALL", "key": "feed:2"})
}

func TestAWaitingClientMayLeave(t *testing.T) {
	s := start(t, throttles("1h", onceOnly))
	s.expect("INCR feed:1", ":1")
	gone, halfClosed := s.Dial(), s.Dial()
	gone.Send("INCR", "feed:1")
	halfClosed.Write(harness.Pipeline("GET feed:1 ; PING"))
	s.waitForWaiting(2)
	gone.Close()
	halfClosed.CloseWrite()
	expectNext(t, halfClosed, throttled, "+PONG")
	s.waitForWaiting(0)
	s.reload("throttles: []")
	s.expect("GET feed:1", "$1\r\n1")
}

func TestAShutdownLetsThrottledCommandsRun(t *testing.T) {
	s := start(t, throttles("1h", `key: "feed:*", per_second: 1`))
	s.client.Write(harness.Pipeline("INCR feed:1 ; INCR feed:1 ; INCR feed:1"))
	expectNext(t, s.client, ":1")
	s.Signal(syscall.SIGTERM)
	expectNext(t, s.client, ":2", ":3")
	if code := s.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestThrottlesHoldHugeAndMutedRequests(t *testing.T) {
	s := start(t, throttles("1h", onceOnly, "key: stopped, per_second: 0"))
	value := strings.Repeat("v", 2<<20)
	if got := s.client.Do("SET", "stopped", value); !strings.HasPrefix(got, refused) {
		t.Fatalf("SET = %q", got)
	}
	s.client.Write(harness.Pipeline("CLIENT REPLY SKIP ; SET stopped v ; CLIENT REPLY OFF ; MULTI ; SET stopped v ; EXEC ; CLIENT REPLY ON ; INCR feed:1"))
	expectNext(t, s.client, "+OK", ":1")

	var writing sync.WaitGroup
	writing.Go(func() { _, _ = s.client.NetConn.Write([]byte(redistest.Encode("SET", "feed:big", value))) })
	s.waitForWaiting(1)
	s.wantCalls("set", 0)
	s.reload("throttles: []")
	writing.Wait()
	expectNext(t, s.client, "+OK")
	s.expect("STRLEN feed:big ; EXISTS stopped", fmt.Sprint(":", len(value)), ":0")
}

func TestObserveModeOnlyLogsThrottles(t *testing.T) {
	s := start(t, throttles("25m", onceOnly, "key: stopped, per_second: 0"), "--mode", "observe")
	s.expect("INCR feed:1 ; INCR feed:1 ; INCR feed:1 ; MULTI ; INCR stopped ; EXEC", ":1", ":2", ":3", "+OK", queued, "*1")
	s.waitHits(1, "throttle", "would_delay")
	s.waitHits(2, "throttle", "would_block")
}

func TestClientsThatArriveTogetherAreChargedForTheirBytes(t *testing.T) {
	for _, read := range []string{"GET feed:string", "HGETALL feed:hash", "MULTI ; GET feed:string ; EXEC"} {
		t.Run(read, func(t *testing.T) {
			t.Parallel()
			config := throttles("100ms", `key: "feed:*", bytes_per_second: 100`) + "rules: {big_read: paginate}"
			s := startWith(t, harness.Options{Threads: 4, Config: config})
			s.admin("SETRANGE feed:string 1000000 v")
			s.fill("hash", "feed:hash", limit+1)
			clients := make([]*redistest.Conn, 30)
			for i := range clients {
				clients[i] = s.Dial()
				harness.Must(t, clients[i], "PING")
			}
			for _, c := range clients {
				c.Write(harness.Pipeline(read))
			}
			served := 0
			for _, c := range clients {
				var last string
				for range harness.Commands(read) {
					last = c.ReadRaw()
				}
				if !strings.HasPrefix(last, refused) {
					served++
				}
			}
			// One more may pass for each second that the first reply takes.
			if served == 0 || served > 5 {
				t.Errorf("%d of %d clients were served", served, len(clients))
			}
			s.expect("GET feed:small ; GET other", throttled, "$-1")
		})
	}
}

// A loaded machine can only lower the rate, so this checks that it is not exceeded. BenchmarkThrottle measures it.
func TestFourLoopsShareOneRate(t *testing.T) {
	t.Parallel()
	const rate, each, clients = 200, 25, 8
	s := startWith(t, harness.Options{Threads: 4, Config: throttles("1h", fmt.Sprintf(`key: "feed:*", per_second: %d`, rate))})
	client, began := s.Client(), time.Now()
	var running sync.WaitGroup
	var failed atomic.Int64
	for range clients {
		running.Go(func() {
			for range each {
				if client.Incr(t.Context(), "feed:1").Err() != nil {
					failed.Add(1)
				}
			}
		})
	}
	running.Wait()
	if allowed := rate*(time.Since(began).Seconds()+0.1) + 1; failed.Load() > 0 || each*clients > allowed {
		t.Errorf("%d commands ran and %d failed, in the time for %.0f", each*clients, failed.Load(), allowed)
	}
}

func TestMergedRepliesCountForEachClient(t *testing.T) {
	t.Parallel()
	const rate, size, clients = 10_000_000, 100_000, 20
	s := startWith(t, harness.Options{Config: throttles("1h", fmt.Sprintf(`key: "feed:*", bytes_per_second: %d`, rate))})
	s.admin(fmt.Sprintf("SETRANGE feed:1 %d v", size-1))
	readers := make([]*redistest.Conn, clients)
	for i := range readers {
		readers[i] = s.Dial()
	}
	began, served := time.Now(), 0
	harness.Eventually(t, "merged reads", func() bool {
		for _, c := range readers {
			c.Send("GET", "feed:1")
		}
		for _, c := range readers {
			served += len(c.ReadRaw())
		}
		return served > rate && s.Metric("respguard_merged_reads_total") > 0
	})
	if allowed := rate*(time.Since(began).Seconds()+0.1) + 2*size; float64(served) > allowed {
		t.Errorf("%d bytes were served in the time for %.0f", served, allowed)
	}
}
