//go:build linux

package safety

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const tooManyClients = "-ERR max number of clients reached"

// hoard makes the proxy hold so many MiB: the start of a request that a guard must see whole.
func hoard(t *testing.T, p *harness.Proxy, size int) *redistest.Conn {
	c := served(t, p)
	c.Write("*2\r\n" + bulk("HGETALL") + "$400000000\r\n")
	writeUntilClosed(c.NetConn, noise(mib), size)
	return c
}

func expectEvicted(t *testing.T, p *harness.Proxy, c *redistest.Conn, cause string) {
	t.Helper()
	expectEnd(t, c)
	p.WaitLog(harness.Fields{"msg": "client closed", "cause": cause, "client": c.NetConn.LocalAddr()})
	if closed := p.Metric("respguard_clients_closed_total"); closed != 1 {
		t.Errorf("%v clients were closed, want only the offender", closed)
	}
}

func TestClientOverItsCapIsClosedAlone(t *testing.T) {
	t.Parallel()
	for name, offend := range map[string]func(*testing.T, *harness.Proxy) *redistest.Conn{
		"one request": func(t *testing.T, p *harness.Proxy) *redistest.Conn { return hoard(t, p, 20) },
		"unread replies": func(t *testing.T, p *harness.Proxy) *redistest.Conn {
			c := served(t, p)
			writeUntilClosed(c.NetConn, redistest.Encode("ECHO", noise(8*kib)), 8000)
			return c
		},
		"open transaction": func(t *testing.T, p *harness.Proxy) *redistest.Conn {
			c := served(t, p)
			harness.Expect(t, c, "MULTI", ok)
			writeUntilClosed(c.NetConn, redistest.Encode("SET", "k", noise(8*kib)), 3000)
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, p := harness.Front(t, harness.Options{Config: "limits: {client_buffer: 16MiB}"})
			bystander, modest := served(t, p), hoard(t, p, 4)
			expectEvicted(t, p, offend(t, p), "client_buffer")
			harness.Expect(t, bystander, "PING", pong)
			expectOnServer(t, server, "DBSIZE", ":0")
			bystander.Close()
			modest.Close()
			expectNothingHeld(p)
		})
	}
}

func TestTotalCapClosesTheWorstAlone(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{Threads: 2, Config: "limits: {client_buffer: 40MiB, total_buffer: 40MiB}"})
	bystander := served(t, p)
	worst := hoard(t, p, 28)
	waitUntilStill(t, p)
	// The one that crosses the line is on another loop, and is not the one to blame.
	served(t, p)
	served(t, p)
	last := hoard(t, p, 14)
	expectEvicted(t, p, worst, "total_buffer")
	harness.Expect(t, bystander, "PING", pong)
	last.Close()
	p.WaitMetric(0, "respguard_buffered_bytes")
}

func TestTotalCapBoundsResidentMemory(t *testing.T) {
	t.Parallel()
	const limit = 128 * mib
	_, p := harness.Front(t, harness.Options{Plain: true, Threads: 2, Config: "limits: {client_buffer: 16MiB, total_buffer: 128MiB}"})
	bystander := served(t, p)
	idle := p.RSS()
	for i := range 40 {
		hoard(t, p, []int{7, 15, 20}[i%3])
	}
	if p.Metric("respguard_clients_closed_total", `cause="total_buffer"`) == 0 {
		t.Fatal("the cap was never reached")
	}
	harness.Expect(t, bystander, "PING", pong)
	expectPeakUnder(t, p, idle+limit*9/4)
}

func TestTotalCapSparesSmallClientsOfAFrozenRedis(t *testing.T) {
	t.Parallel()
	const writers, limit = 60, 16 * mib
	server, p := harness.Front(t, harness.Options{Config: "limits: {client_buffer: 16MiB, total_buffer: 16MiB}"})
	small, conns := served(t, p), make([]*redistest.Conn, writers)
	for i := range conns {
		conns[i] = served(t, p)
	}
	server.Freeze()
	small.Send("INCR", "n")
	for _, c := range conns {
		writeUntilClosed(c.NetConn, redistest.Encode("SET", "k", noise(30*kib)), 16)
	}
	waitUntilStill(t, p)
	if held := int64(p.Metric("respguard_buffered_bytes")); held > limit+mib {
		t.Errorf("%s are held, over a cap of %s", inMiB(held), inMiB(limit))
	}
	server.Thaw()
	expectReply(t, small, ":1\r\n")
}

func TestLimitsBeforeLoginAreRedisOwn(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{}, "--requirepass", "secret")
	for _, start := range []string{"*11\r\n", "*2\r\n$4\r\nAUTH\r\n$16385\r\n"} {
		direct, proxied := redistest.Dial(t, server.Addr), p.Dial()
		direct.Write(start)
		proxied.Write(start)
		expectReply(t, proxied, direct.ReadRaw())
		proxied.ExpectClosed()
	}
	c := p.Dial()
	c.Write(redistest.Encode("AUTH", "secret") + redistest.Encode("SET", "k", noise(20*kib)))
	expectReply(t, c, ok)
	expectReply(t, c, ok)
}

func TestClientThatHasNotLoggedInCannotFillMemory(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, measured, "--requirepass", "secret")
	c := p.Dial()
	c.Write("GET k\r\n")
	expectReply(t, c, "-NOAUTH Authentication required.\r\n")
	// It reads none of its errors. The proxy may close it, or stop reading it.
	requests := []byte(strings.Repeat(redistest.Encode("GET", "k"), 50_000))
	for range 100 {
		check(t, c.NetConn.SetWriteDeadline(time.Now().Add(3*time.Second)))
		if _, err := c.NetConn.Write(requests); err != nil {
			break
		}
	}
	expectPeakUnder(t, p, 80*mib)
	harness.Expect(t, p.Dial(), "AUTH secret ; PING", ok, pong)
}

func TestArgumentOverTheLimitClosesItsClientAlone(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{Config: "limits: {max_bulk_bytes: 1MiB}"})
	bystander, c := served(t, p), served(t, p)
	c.Send("SET", "k", noise(mib))
	expectReply(t, c, ok)
	c.Write("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048577\r\n")
	expectReply(t, c, "-ERR Protocol error: invalid bulk length\r\n")
	c.ExpectClosed()
	harness.Expect(t, bystander, "STRLEN k", ":1048576")
}

func TestMaxClients(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{Threads: 2, Config: "limits: {max_clients: 3}"})
	conns := []*redistest.Conn{served(t, p), served(t, p), served(t, p)}
	refused := p.Dial()
	expectReply(t, refused, tooManyClients+"\r\n")
	refused.ExpectClosed()
	waitClosedFor(p, "max_clients", 1)
	p.WaitLog(harness.Fields{"msg": "client refused", "cause": "max_clients"})

	conns[0].Close()
	p.WaitMetric(2, "respguard_clients")
	conns[0] = served(t, p)

	p.Reload("limits: {max_clients: 1}")
	p.WaitMetric(1, "respguard_clients_limit")
	for _, c := range conns {
		harness.Expect(t, c, "PING", pong)
	}
}

func TestRedisAtItsOwnMaxClients(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "timeouts: {hold: 200ms}"})
	bystander, c := served(t, p), served(t, p)
	check(t, server.Client().ConfigSet(t.Context(), "maxclients", "1").Err())
	harness.Expect(t, c, "BLPOP list 1", tooManyClients)
	c.ExpectClosed()
	harness.Expect(t, bystander, "PING", pong)
}

func TestRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	const limit = 128
	server, p := harness.Front(t, harness.Options{Program: wrapperScript(t, "ulimit -n 128"), Config: "timeouts: {hold: 200ms}"})
	var conns []*redistest.Conn
	for {
		c := p.Dial()
		reply := c.Do("PING")
		if reply != pong {
			if !strings.HasPrefix(reply, tooManyClients) || !strings.Contains(reply, "descriptors") {
				t.Fatalf("client %d got %q", len(conns), reply)
			}
			break
		}
		conns = append(conns, c)
		if len(conns) > limit {
			t.Fatal("the limit is not in force")
		}
	}
	waitClosedFor(p, "out_of_descriptors", 1)

	// Some are kept for links, so those already in can still block. Then those run out too.
	bystander, blocked := conns[0], conns[1:]
	blocked[0].Send("BLPOP", "list", "0")
	harness.WaitStat(t, server, "blocked_clients:", 1)
	for _, c := range blocked[1:] {
		c.Send("BLPOP", "list", "0")
	}
	p.WaitLog(harness.Fields{"msg": "upstream link failed"})
	for range 20 {
		if reply := p.Dial().ReadRaw(); !strings.HasPrefix(reply, tooManyClients) {
			t.Fatalf("a new client got %q", reply)
		}
		harness.Expect(t, bystander, "PING", pong)
	}

	for _, c := range conns {
		c.Close()
	}
	harness.Eventually(t, "descriptors to be freed", func() bool { return descriptors(t, p) < limit/2 })
	expectNothingHeld(p)
	harness.Expect(t, p.Dial(), "RPUSH list a ; BLPOP list 0", ":1", "*2")
}

// writeUntilClosed writes text so many times over, or until the proxy closes the client.
func writeUntilClosed(conn net.Conn, text string, times int) {
	<-writeInBackground(conn, text, times) //nolint:errcheck // the close is what is expected
}
