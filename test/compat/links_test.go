package compat

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// relayed starts a proxy whose upstream traffic is recorded.
func relayed(t *testing.T, o harness.Options) (*harness.Relay, *harness.Proxy) {
	t.Helper()
	relay := harness.StartRelay(t, redistest.Start(t).Addr)
	o.Upstream = relay.Addr
	return relay, harness.Start(t, o)
}

// linksOf returns the upstream connections that carried any of the commands.
func linksOf(t *testing.T, relay *harness.Relay, commands ...string) map[int]bool {
	t.Helper()
	links := map[int]bool{}
	for _, command := range commands {
		requests := relay.Requests(command)
		if len(requests) == 0 {
			t.Fatalf("no %s went upstream", command)
		}
		for _, request := range requests {
			links[request.Conn] = true
		}
	}
	return links
}

func wantSameLink(t *testing.T, relay *harness.Relay, commands ...string) {
	t.Helper()
	if links := linksOf(t, relay, commands...); len(links) != 1 {
		t.Fatalf("%v used %d links, want 1: %v", commands, len(links), relay.Requests())
	}
}

// readToEnd returns all that arrives until the connection closes.
func readToEnd(t *testing.T, c *redistest.Conn) string {
	t.Helper()
	var all strings.Builder
	for {
		reply, err := c.TryRead()
		all.WriteString(reply)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the connection is still open after %d bytes", all.Len())
		}
		if err != nil {
			return all.String()
		}
	}
}

func TestSharingSetting(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]int{"sharing: true": 1, "sharing: false": 10} {
		relay, proxy := relayed(t, harness.Options{Config: config})
		for range 10 {
			harness.Must(t, proxy.Dial(), "INCR n ; INCR n")
		}
		if got := len(linksOf(t, relay, "INCR")); got != want {
			t.Errorf("%s: 10 clients used %d links, want %d", config, got, want)
		}
	}
}

func TestLibraryHandshakesKeepSharing(t *testing.T) {
	t.Parallel()
	const (
		labels = "CLIENT SETINFO LIB-NAME lib ; CLIENT SETINFO LIB-VER 1.0"
		maint  = "CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type internal-ip"
	)
	relay, proxy := relayed(t, harness.Options{})
	for library, handshake := range map[string]string{
		"ioredis":    "HELLO 3 ; SELECT 1 ; CLIENT SETNAME app ; " + labels + " ; " + maint + " ; INFO",
		"node-redis": "HELLO 3 SETNAME app ; SELECT 1 ; " + labels + " ; " + maint,
		"redis-py":   "PING ; HELLO 3 ; " + maint + " ; CLIENT SETNAME app ; " + labels + " ; SELECT 1",
		"Lettuce":    "HELLO 3 AUTH default any SETNAME app ; SELECT 1 ; " + labels + " ; " + maint,
		"Jedis":      "AUTH default any ; CLIENT SETNAME app ; " + labels + " ; SELECT 1",
		"phpredis":   "SELECT 1 ; ECHO token",
		"discovery":  "CONFIG GET timeout ; SENTINEL MASTERS ; INFO replication ; CLUSTER NODES ; CLUSTER SLOTS ; ROLE",
	} {
		relay.Forget()
		for range 5 {
			c := proxy.Dial()
			harness.Ask(t, c, handshake)
			harness.Must(t, c, "INCR n")
		}
		t.Log(library)
		wantSameLink(t, relay, "INCR")
	}
}

func TestUnixSocketsOnBothSides(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, socket := startOnSocket(t)
		o.Upstream, o.Listen = "unix://"+socket, "unix://"+filepath.Join(server.Dir, "Proxy.sock")
		proxy := harness.Start(t, o)
		a, b := redistest.Dial(t, o.Listen), proxy.Dial()
		value := strings.Repeat("v", 3<<20)
		a.Send("BLPOP", "q", "0")
		harness.Expect(t, b, "HELLO 3 ; KEYS * ; HGETALL h", "%", "-BIGKEY", "%0")
		b.Send("RPUSH", "q", value)
		b.CloseWrite()
		if got := readToEnd(t, b); got != ":1\r\n" {
			t.Errorf("RPUSH = %q", got)
		}
		if got := a.ReadRaw(); got != redistest.Encode("q", value) {
			t.Errorf("BLPOP = %.80q, %d bytes", got, len(got))
		}
	})
}

func TestTheServersIdleTimeoutLosesNoCommand(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{}, "--timeout", "1")
	c := proxy.Dial()
	harness.Must(t, c, "SELECT 1 ; INCR n ; RPUSH q job ; BLPOP q 0")
	harness.WaitStat(t, server, "connected_clients:", 1)
	harness.Expect(t, c, "INCR n ; WATCH n ; MULTI ; INCR n ; EXEC", ":2", "+OK", "+OK", "+QUEUED", "*1\r\n:3")
}

func TestMonitor(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		monitor, c := proxy.Dial(), proxy.Dial()
		harness.Expect(t, monitor, "PING ; MONITOR", "+PONG", "+OK")
		harness.Must(t, c, "SELECT 2 ; SET k v")
		if line := skipTo(monitor, `"SET"`); !strings.Contains(line, " [2 ") || !strings.HasSuffix(line, `"SET" "k" "v"`+"\r\n") {
			t.Errorf("MONITOR showed %q", line)
		}
		monitor.Send("RESET")
		skipTo(monitor, "+RESET")
		monitor.Send("ECHO", "plain again")
		skipTo(monitor, "$11\r\nplain again")
	})
}

// skipTo reads until a reply holds the text.
func skipTo(c *redistest.Conn, text string) string {
	for {
		if reply := c.ReadRaw(); strings.Contains(reply, text) {
			return reply
		}
	}
}

func TestReplicaSyncsThroughTheProxy(t *testing.T) {
	t.Parallel()
	for _, diskless := range []string{"yes", "no"} {
		_, proxy := harness.Front(t, harness.Options{}, "--repl-diskless-sync", diskless)
		c := proxy.Dial()
		harness.Must(t, c, "DEBUG POPULATE 5000")
		host, port, _ := strings.Cut(proxy.Addr, ":")
		replica := redistest.Dial(t, redistest.Start(t, "--replicaof", host, port).Addr)
		harness.Eventually(t, "the snapshot", func() bool { return replica.Do("DBSIZE") == ":5000\r\n" })
		harness.Expect(t, c, "SET k v ; WAIT 1 0", "+OK", ":1\r\n")
		harness.Expect(t, replica, "GET k", "$1\r\nv")
	}
}

func TestSyncIsATunnel(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	c := proxy.Dial()
	c.Send("SYNC")
	_ = c.NetConn.SetReadDeadline(time.Now().Add(harness.Timeout))
	var size int // after any newlines that keep the connection alive
	var header string
	if _, err := fmt.Fscan(c.NetConn, &header); err != nil {
		t.Fatal(err)
	}
	if _, err := fmt.Sscanf(header, "$%d", &size); err != nil {
		t.Fatalf("SYNC answered %q", header)
	}
	snapshot := make([]byte, len("\n")+size)
	if _, err := io.ReadFull(c.NetConn, snapshot); err != nil {
		t.Fatalf("reading the snapshot: %v", err)
	}
	harness.Must(t, proxy.Dial(), "SET k v")
	skipTo(c, redistest.Encode("SET", "k", "v"))
}

func TestScriptDebugger(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	c := proxy.Dial()
	harness.Expect(t, c, "SCRIPT DEBUG YES", "+OK")
	harness.Expect(t, c, `EVAL "return 42" 0`, "*2\r\n+* Stopped at 1")
	harness.Expect(t, proxy.Dial(), `EVAL "return 7" 0`, ":7\r\n")
	c.Send("continue")
	if got := readToEnd(t, c); !strings.HasSuffix(got, "+<endsession>\r\n:42\r\n") {
		t.Errorf("the session ended with %q", got)
	}
}

// Valkey would answer a replica's client that has this capability with the primary's own address.
func TestNoClientIsRedirectedRoundTheProxy(t *testing.T) {
	t.Parallel()
	replica := redistest.StartReplica(t, redistest.Start(t))
	proxy := harness.Start(t, harness.Options{Upstream: replica.Addr})
	for _, commands := range []string{"CLIENT CAPA redirect", "CLIENT CAPA other REDIRECT", "MULTI ; CLIENT CAPA redirect ; EXEC"} {
		c := proxy.Dial()
		if got, want := harness.Ask(t, c, commands), harness.Ask(t, redistest.Dial(t, replica.Addr), commands); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", commands, got, want)
		}
		harness.Expect(t, c, "GET k ; SET k v", "$-1", "-READONLY")
	}
}
