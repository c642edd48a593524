//go:build linux

package safety

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// longHold outlasts a restart on a busy machine.
const longHold = "timeouts: {hold: 20s}"

var addAlice = []string{"--user", "alice", "on", ">secret", "~*", "&*", "+@all"}

func frontThroughRelay(t *testing.T, o harness.Options, serverArgs ...string) (*redistest.Server, *harness.Relay, *harness.Proxy) {
	server := redistest.Start(t, serverArgs...)
	relay := harness.StartRelay(t, server.Addr)
	o.Upstream = relay.Addr
	return server, relay, harness.Start(t, o)
}

func waitReadiness(t *testing.T, p *harness.Proxy, want int) {
	t.Helper()
	harness.Eventually(t, "/readyz to be "+http.StatusText(want), func() bool {
		status, _ := p.Get("/readyz")
		return status == want
	})
}

func killAndWait(server *redistest.Server, p *harness.Proxy) {
	server.Kill()
	p.WaitMetric(0, "respguard_links")
}

func waitFailedDials(t *testing.T, p *harness.Proxy, count float64) {
	t.Helper()
	harness.Eventually(t, "dials to fail", func() bool { return p.Metric("respguard_failed_dials_total") >= count })
}

func TestUnsentCommandsOutlastARestart(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: longHold}, addAlice...)
	anonymous, alice := served(t, p), p.Dial()
	harness.Must(t, alice, "HELLO 3 AUTH alice secret SETNAME worker ; SELECT 5")
	killAndWait(server, p)

	anonymous.Write(harness.Pipeline("INCR n ; INCR n"))
	alice.Write(harness.Pipeline("INCR n ; ACL WHOAMI ; GET missing ; CLIENT GETNAME"))
	newcomer := p.Dial()
	newcomer.Send("PING")
	waitFailedDials(t, p, 4)
	server.Restart()

	for _, want := range []string{":1\r\n", bulk("alice"), "_\r\n", bulk("worker")} {
		expectReply(t, alice, want)
	}
	expectReply(t, anonymous, ":1\r\n")
	expectReply(t, anonymous, ":2\r\n")
	expectReply(t, newcomer, pong)
	expectOnServer(t, server, "GET n ; SELECT 5 ; GET n", bulk("2"), ok, bulk("1"))
}

func TestHoldEndsInACloseAndNoInventedError(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "timeouts: {hold: 200ms}"})
	idle, waiting := served(t, p), served(t, p)
	killAndWait(server, p)
	for _, c := range []*redistest.Conn{waiting, p.Dial()} {
		c.Send("INCR", "n")
		c.ExpectClosed()
	}
	waitClosedFor(p, "upstream_unreachable", 2)
	server.Restart()
	harness.Expect(t, idle, "GET n", null)
}

func TestUnknownOutcomeClosesTheClientAndIsNeverResent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setUp, write, cutAfter string }{
		"plain":                 {"PING", "INCR n", "INCR"},
		"script":                {"PING", `EVAL "return redis.call('INCR', 'n')" 0`, "EVAL"},
		"whole transaction":     {"PING", "MULTI ; INCR n ; EXEC", "EXEC"},
		"piecemeal transaction": {"MULTI ; INCR n", "EXEC", "EXEC"},
		"dedicated link":        {"CLIENT ID", "INCR n", "INCR"},
	} {
		t.Run(name, func(t *testing.T) {
			server, relay, p := frontThroughRelay(t, harness.Options{})
			bystander, writer := served(t, p), p.Dial()
			harness.Must(t, writer, c.setUp)
			relay.CutAfter(c.cutAfter)
			writer.Write(harness.Pipeline(c.write))
			writer.ExpectClosed()
			waitClosedFor(p, "link_lost", 1)
			harness.Expect(t, bystander, "GET n", bulk("1"))
			if sent := len(relay.Requests(c.cutAfter)); sent != 1 {
				t.Errorf("%s was sent %d times", c.cutAfter, sent)
			}
			harness.WaitStat(t, server, "cmdstat_incr:calls=", 1)
			bystander.Close()
			expectNothingHeld(p)
		})
	}
}

func TestClientWhoseStateIsLostIsClosed(t *testing.T) {
	t.Parallel()
	_, relay, p := frontThroughRelay(t, harness.Options{})
	var stateful []*redistest.Conn
	for _, commands := range []string{"WATCH k", "MULTI ; SET k v", "SUBSCRIBE news", "HELLO 3 ; CLIENT TRACKING on", "CLIENT ID"} {
		c := p.Dial()
		harness.Must(t, c, commands)
		stateful = append(stateful, c)
	}
	blocked, plain := served(t, p), served(t, p)
	blocked.Send("BLPOP", "list", "0")
	waitReceived(p, "BLPOP", 1)
	relay.Cut()
	for _, c := range append(stateful, blocked) {
		c.ExpectClosed()
	}
	harness.Expect(t, plain, "GET k", null)
	plain.Close()
	expectNothingHeld(p)
}

func TestReplyCutInTheMiddleIsFollowedByNothing(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{})
	c := served(t, p)
	harness.Expect(t, redistest.Dial(t, server.Addr), "SETRANGE huge 50000000 x", ":")
	c.Write(harness.Pipeline("GET huge ; KEYS * ; PING"))
	expectStream(t, c, "$50000001\r\n", 1, 0)
	waitUntilStill(t, p)
	server.Kill()
	piece := make([]byte, mib)
	for {
		n, err := c.NetConn.Read(piece)
		if rest := strings.Trim(string(piece[:n]), "\x00"); rest != "" {
			t.Fatalf("the cut reply goes on with %.100q", rest)
		}
		if err != nil {
			break
		}
	}
	expectNothingHeld(p)
}

func TestRequestCutInTheMiddleIsNotRun(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{})
	for _, sent := range []int{10, 100 * kib, 3 * mib} {
		c := served(t, p)
		c.Write(redistest.Encode("INCR", "n") + redistest.Encode("SET", "k", noise(4*mib))[:sent])
		c.CloseWrite()
		if reply := c.ReadRaw(); reply[0] != ':' {
			t.Fatalf("INCR got %q", reply)
		}
		c.ExpectClosed()
		// The next to take a link must not find the rest of that request on it.
		next := p.Dial()
		harness.Expect(t, next, "WATCH k ; EXISTS k", ok, ":0")
		next.Close()
	}
	expectOnServer(t, server, "GET n ; EXISTS k", bulk("3"), ":0")
	expectNothingHeld(p)
}

func TestNeverCarriesOnAsSomeoneElse(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ client, change string }{
		"password changed":   {"AUTH alice secret", "ACL SETUSER alice resetpass >other"},
		"user disabled":      {"AUTH alice secret", "ACL SETUSER alice off"},
		"user deleted":       {"AUTH alice secret", "ACL DELUSER alice"},
		"select denied":      {"SELECT 3", "ACL SETUSER default -select"},
		"password now asked": {"PING", "CONFIG SET requirepass new"},
	} {
		t.Run(name, func(t *testing.T) {
			server, relay, p := frontThroughRelay(t, harness.Options{}, addAlice...)
			operator, client := redistest.Dial(t, server.Addr), p.Dial()
			harness.Must(t, client, c.client+" ; PING")
			harness.Must(t, operator, c.change)
			relay.Cut()
			p.WaitMetric(0, "respguard_links")
			_, _ = client.NetConn.Write([]byte(redistest.Encode("SET", "k", "v"))) // it may be closed already
			client.ExpectClosed()
			if sent := relay.Requests("SET"); len(sent) > 0 {
				t.Errorf("Redis was sent %v", sent)
			}
		})
	}
}

func TestLateReplyReachesNobodyElse(t *testing.T) {
	t.Parallel()
	_, relay, p := frontThroughRelay(t, harness.Options{})
	leaver, next := served(t, p), served(t, p)
	relay.HoldReplies(true)
	leaver.Send("ECHO", "first")
	waitReceived(p, "ECHO", 1)
	leaver.Close()
	next.Send("ECHO", "second")
	waitReceived(p, "ECHO", 2)
	relay.HoldReplies(false)
	expectReply(t, next, bulk("second"))
}

func TestSilentRedis(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "timeouts: {reply: 1s}"})
	waiting, idle, blocked, subscriber := served(t, p), served(t, p), served(t, p), served(t, p)
	harness.Expect(t, subscriber, "SUBSCRIBE news", "*3")
	blocked.Send("BLPOP", "list", "0")
	harness.WaitStat(t, server, "blocked_clients:", 1)

	server.Freeze()
	waiting.Send("ECHO", "late")
	waiting.ExpectClosed()
	waitClosedFor(p, "link_lost", 1)
	idle.Send("ECHO", "mine")
	server.Thaw()
	expectReply(t, idle, bulk("mine"))

	// These two have been waiting for longer still.
	harness.Expect(t, idle, "RPUSH list a ; PUBLISH news b", ":1", ":1")
	expectReply(t, blocked, "*2\r\n"+bulk("list")+bulk("a"))
	expectReply(t, subscriber, "*3\r\n"+bulk("message")+bulk("news")+bulk("b"))
}

func TestBlockedClientThatLeavesPopsNothing(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{})
	for _, behind := range []int{0, 1, 100} {
		c := served(t, p)
		c.Send("BLPOP", "list", "0")
		harness.WaitStat(t, server, "blocked_clients:", 1)
		check(t, <-writeInBackground(c.NetConn, redistest.Encode("ECHO", noise(16*kib)), behind))
		c.Close()
		harness.WaitStat(t, server, "blocked_clients:", 0)
	}
	expectOnServer(t, server, "RPUSH list a ; LLEN list", ":1", ":1")
	expectNothingHeld(p)
}

func TestWritesOfAClientThatLeavesDuringAStallAllRun(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{}, "--rename-command", "APPEND", "MODULE.ADD")
	for name, first := range map[string]string{"plain": "PING", "unknown": "MODULE.ADD k v", "probed": "HGETALL h"} {
		c := p.Dial()
		harness.Must(t, c, first) // so that its link is open
		server.Freeze()
		c.Write(harness.Pipeline(first + strings.Repeat(" ; INCR "+name, 500) + " ; SELECT 0 ; INCR " + name))
		c.CloseWrite()
		waitUntilStill(t, p)
		server.Thaw()
		expectEnd(t, c)
		expectOnServer(t, server, "GET "+name, bulk("501"))
	}
}

func TestStartsWithRedisDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop()
	p := harness.Start(t, harness.Options{Upstream: server.Addr, Config: longHold})
	waitReadiness(t, p, http.StatusServiceUnavailable)
	if status, _ := p.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz is %d", status)
	}
	c := p.Dial()
	c.Send("INCR", "n")
	waitUntilStill(t, p)
	server.Restart()
	expectReply(t, c, ":1\r\n")
	waitReadiness(t, p, http.StatusOK)
}

func TestRedialsBackOff(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: longHold})
	conns := make([]*redistest.Conn, 50)
	for i := range conns {
		conns[i] = served(t, p)
	}
	began := time.Now() // before the first dial can fail, so that a slow machine only lengthens the time
	killAndWait(server, p)
	for _, c := range conns {
		c.Send("PING")
	}
	// The waits double from 5-10 ms to 125-250 ms, and all clients share them.
	waitFailedDials(t, p, 9)
	if took := time.Since(began); took < 500*time.Millisecond {
		t.Errorf("9 dials failed within %v", took)
	}
	server.Restart()
	for _, c := range conns {
		expectReply(t, c, pong)
	}
}
