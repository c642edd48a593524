//go:build linux

package safety

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// untilIdleTimeout repeats step until the server has twice closed an idle connection.
func untilIdleTimeout(t *testing.T, server *redistest.Server, step func()) {
	t.Helper()
	for range 2 {
		idle, closed := redistest.Dial(t, server.Addr), make(chan struct{})
		go func() {
			_, _ = idle.TryRead()
			close(closed)
		}()
		for open := true; open; {
			step()
			select {
			case <-closed:
				open = false
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
}

func TestIdleTimeoutSparesActiveClients(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{}, "--timeout", "2")
	steps := map[string]string{"scripts": "EVAL return 0", "plain": "GET k", "worker": "RPUSH q a ; BLPOP q 0"}
	clients := map[string]*redistest.Conn{}
	for user := range steps {
		expectOnServer(t, server, "ACL SETUSER "+user+" on >secret ~* +@all -ping", ok)
		clients[user] = p.Dial()
		harness.Must(t, clients[user], "AUTH "+user+" secret ; EVAL return 0")
	}
	untilIdleTimeout(t, server, func() {
		for user, step := range steps {
			harness.Must(t, clients[user], step)
		}
	})
	for user, c := range clients {
		harness.Must(t, c, "EVAL return 0 ; GET k") // a link that has timed out is opened again
		if closed := p.Metric("respguard_clients_closed_total"); closed != 0 {
			t.Fatalf("%v clients were closed before %s went on", closed, user)
		}
	}
	expectOnServer(t, server, "ACL LOG", "*0")

	expectOnServer(t, server, "CLIENT KILL USER scripts ; ACL DELUSER plain", ":", ":1")
	expectClosedAndClose(clients["scripts"], clients["plain"])
	waitClosedFor(p, "login_revoked", 2)
}

func TestIdleTimeoutSparesAClientThatIsActiveOnAnotherNode(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0, "--timeout", "2")
	c := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr, Config: "sharing: false"}).Dial()
	harness.Must(t, c, "WATCH {b}k")
	untilIdleTimeout(t, cluster.Primaries[0], func() { harness.Must(t, c, "GET {a}k") })
	harness.Expect(t, c, "MULTI ; INCR {b}k ; EXEC", ok, "+QUEUED", "*1\r\n:1")
}

func TestIdleClientsCauseNoKeepAlive(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{}, append([]string{"--timeout", "1"}, addAlice...)...)
	c := p.Dial()
	harness.Must(t, c, "AUTH alice secret ; EVAL return 0")
	c.ExpectClosed() // as Redis would have closed it
	harness.WaitStat(t, server, "cmdstat_eval:calls=", 1)
}

func TestSpareLinksDoNotOutlastTheirClients(t *testing.T) {
	t.Parallel()
	const workers = 30
	server, p := harness.Front(t, harness.Options{Threads: 2})
	bystander, conns := served(t, p), make([]*redistest.Conn, workers)
	for i := range conns {
		conns[i] = served(t, p)
	}
	work := func() {
		for _, c := range conns {
			c.Send("BLPOP", "q", "0")
		}
		harness.WaitStat(t, server, "blocked_clients:", workers)
		harness.Must(t, bystander, "RPUSH q"+strings.Repeat(" job", workers))
		for _, c := range conns {
			expectReply(t, c, "*2\r\n"+bulk("q")+bulk("job"))
		}
	}
	waitUnused := func(want int) {
		harness.Eventually(t, fmt.Sprint(want, " unused links"), func() bool {
			m := p.Metrics() // from Redis 7.2, a link that has carried a pop is retired, in case of a WAIT
			return m.Sum("respguard_links", `kind="spare"`)+m.Sum("respguard_links", `kind="retired"`) == float64(want)
		})
	}
	work()
	dials := p.Metric("respguard_dials_total")
	work()
	if more := p.Metric("respguard_dials_total") - dials; more != 0 {
		t.Errorf("a second round opened %v links", more)
	}

	// Were they all kept for as long, this client's link would go with the others.
	waitUnused(workers)
	for _, c := range conns[1:] {
		c.Close()
	}
	waitUnused(1)
}

func TestSpareLinksMakeRoomInAFullRedis(t *testing.T) {
	t.Parallel()
	const workers = 10
	server, p := harness.Front(t, harness.Options{Threads: 2, Config: "timeouts: {hold: 8s}"}, addAlice...)
	conns := make([]*redistest.Conn, workers)
	for i := range conns {
		conns[i] = served(t, p)
		harness.Must(t, conns[i], "WATCH k")
	}
	for _, c := range conns {
		harness.Must(t, c, "UNWATCH")
	}
	full := harness.Stat(t, server, "connected_clients:")
	check(t, server.Client().ConfigSet(t.Context(), "maxclients", fmt.Sprint(full)).Err())

	c := p.Dial()
	harness.Expect(t, c, "SELECT 3 ; PING", ok, pong)
	p.WaitMetric(0, "respguard_links", `kind="spare"`)
	expectOnServer(t, server, "PING", pong)
}

func TestClientListHidesLinksThatAreBeingOpened(t *testing.T) {
	t.Parallel()
	path := socketPath(t)
	server := redistest.Start(t, append([]string{"--unixsocket", path}, addAlice...)...)
	for _, upstream := range []string{server.Addr, path} { // over a Unix socket, links have no address to be known by
		p := harness.Start(t, harness.Options{Upstream: upstream, Threads: 2})
		operator := served(t, p)
		for range 100 {
			c := p.Dial()
			harness.Expect(t, c, "AUTH alice secret", ok)
			if list := operator.Do("CLIENT", "LIST"); strings.Count(list, "user=alice") != 1 {
				t.Fatalf("with one client logged in: %s", list)
			}
			c.Close()
			p.WaitMetric(1, "respguard_clients")

			c = p.Dial()
			harness.Expect(t, c, "AUTH alice secret", ok)
			if replies := harness.Ask(t, operator, "CLIENT KILL USER alice ; CLIENT LIST"); replies[0] != ":1\r\n" || strings.Contains(replies[1], "user=alice") {
				t.Fatalf("after the kill: %q", replies)
			}
			expectClosedAndClose(c)
		}
		p.Kill()
	}
}

func TestNoDescriptorForALinkIsItsOwnCause(t *testing.T) {
	t.Parallel()
	program := wrapperScript(t, "ulimit -n 64")
	for _, host := range []string{"127.0.0.1", "localhost"} {
		server := redistest.Start(t)
		p := harness.Start(t, harness.Options{Program: program, Upstream: fmt.Sprint(host, ":", server.Port), Config: shortHold})
		// How many fit depends on the descriptors that the proxy has inherited.
		conns := []*redistest.Conn{served(t, p)}
		for c := p.Dial(); c.Do("PING") == pong; c = p.Dial() {
			conns = append(conns, c)
			if len(conns) > 64 {
				t.Fatal("the limit is not in force")
			}
		}
		for _, c := range conns {
			c.Send("BLPOP", "list", "0")
		}
		if line := p.WaitLog(harness.Fields{"msg": "client closed"}); line.Text("cause") != "out_of_descriptors" {
			t.Errorf("the log says %v", line)
		}
	}
}

func TestRedisThatAcceptsAndDoesNotAnswerGetsTheReplyTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Freeze()
	longReply := harness.Start(t, harness.Options{Upstream: server.Addr, Config: "timeouts: {hold: 500ms, connect: 300ms, reply: 60s}"})
	shortReply := harness.Start(t, harness.Options{Upstream: server.Addr, Config: "timeouts: {hold: 60s, connect: 300ms, reply: 1500ms}"})
	waits, givesUp := longReply.Dial(), shortReply.Dial()
	waits.Send("PING")
	givesUp.Send("PING")
	givesUp.ExpectClosed()
	server.Thaw()
	expectReply(t, waits, pong)

	// The same holds for a new link to a Redis that has answered before.
	waits, givesUp = served(t, longReply), served(t, shortReply)
	server.Freeze()
	waits.Send("WATCH", "k")
	givesUp.Send("WATCH", "k")
	givesUp.ExpectClosed()
	server.Thaw()
	expectReply(t, waits, ok)
	waitClosedFor(shortReply, "upstream_unreachable", 2)
}
