//go:build linux

package safety

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const mergedReads = "respguard_merged_reads_total"

// hotKey is a proxy that has seen a large value, in front of a relay that can hold Redis's replies back.
type hotKey struct {
	t      *testing.T
	server *redistest.Server
	relay  *harness.Relay
	proxy  *harness.Proxy
	value  string
}

func startHotKey(t *testing.T, o harness.Options) *hotKey {
	t.Parallel()
	h := &hotKey{t: t, value: noise(100 * kib)}
	h.server, h.relay, h.proxy = frontThroughRelay(t, o)
	h.set("hot", h.value)
	c := h.proxy.Dial()
	for range 4 * max(o.Threads, 1) { // which also opens the links for large reads
		harness.Expect(t, c, "GET hot", bulk(h.value))
		c.Close()
		c = h.proxy.Dial()
	}
	c.Close()
	return h
}

func (h *hotKey) set(key, value string) {
	check(h.t, h.server.Client().Set(h.t.Context(), key, value, 0).Err())
}

// clients returns n clients that have each run the commands.
func (h *hotKey) clients(n int, commands string) (all []*redistest.Conn) {
	for range n {
		all = append(all, h.proxy.Dial())
		harness.Must(h.t, all[len(all)-1], commands)
	}
	return all
}

// ask has each client send the commands, and waits until the proxy has read them.
func (h *hotKey) ask(clients []*redistest.Conn, commands string) {
	want := h.proxy.Metric("respguard_request_bytes_total")
	for _, c := range clients {
		c.Write(harness.Pipeline(commands))
		want += float64(len(harness.Pipeline(commands)))
	}
	h.proxy.WaitMetric(want, "respguard_request_bytes_total")
}

func (h *hotKey) expect(clients []*redistest.Conn, replies ...string) {
	h.t.Helper()
	for i, c := range clients {
		for _, want := range replies {
			if got := c.ReadRaw(); !strings.HasPrefix(got, want) {
				h.t.Fatalf("client %d got %.60q, want %.60q", i, got, want)
			}
		}
	}
}

func (h *hotKey) gets() int { return harness.Stat(h.t, h.server, "cmdstat_get:calls=") }

// occupy sends one read by itself and a flight behind it, and holds their replies. Later readers wait for the next flight.
func (h *hotKey) occupy(clients []*redistest.Conn) {
	before := h.gets()
	h.relay.HoldReplies(true)
	for i := range 2 {
		h.ask(clients[i:i+1], "GET hot")
		harness.WaitStat(h.t, h.server, "cmdstat_get:calls=", before+i+1)
	}
}

func TestReadersShareOnlyAReadThatIsSentAfterTheyAsked(t *testing.T) {
	h := startHotKey(t, harness.Options{Threads: 4})
	clients, before := h.clients(30, "PING"), h.gets()
	h.occupy(clients)
	changed := noise(200 * kib)[50*kib:]
	h.set("hot", changed)
	h.ask(clients[2:], "GET hot ; PING")
	h.relay.HoldReplies(false)

	h.expect(clients[:2], bulk(h.value))
	h.expect(clients[2:], bulk(changed), pong)
	if gets, merged := h.gets()-before, h.proxy.Metric(mergedReads); gets != 3 || merged != 27 {
		t.Errorf("Redis ran %d reads, and %v were merged", gets, merged)
	}
	h.proxy.WaitMetric(float64(before+30), "respguard_guard_hits_total", `action="observed"`)
	h.proxy.WaitMetric(float64(before+30), "respguard_commands_total", `command="GET"`)
	for _, c := range clients {
		c.Close()
	}
	expectNothingHeld(h.proxy)
}

func TestAMergedReadKeepsItsPlaceAmongItsClientsWrites(t *testing.T) {
	h := startHotKey(t, harness.Options{})
	clients := h.clients(4, "PING")
	h.occupy(clients)
	h.ask(clients[2:3], "GET hot")
	h.ask(clients[3:], "SETRANGE hot 0 first ; GET hot ; SETRANGE hot 0 later")
	h.relay.HoldReplies(false)
	h.expect(clients[3:], ":", bulk("first"+h.value[5:]), ":")
}

func TestOnlyClientsOfOneIdentityShareAReply(t *testing.T) {
	h := startHotKey(t, harness.Options{})
	expectOnServer(t, h.server, "ACL SETUSER outsider on >secret ~other +@all ; SELECT 1 ; SET hot small", ok, ok, ok)
	insiders, outsiders := h.clients(6, "PING"), h.clients(6, "AUTH outsider secret")
	elsewhere, watching := h.clients(2, "SELECT 1"), h.clients(1, "WATCH k")
	tracking, queuing := h.clients(1, "HELLO 3 ; CLIENT TRACKING on"), h.clients(1, "MULTI")
	h.occupy(insiders)
	for _, clients := range [][]*redistest.Conn{outsiders[:3], insiders[2:], outsiders[3:], elsewhere, watching, tracking, queuing} {
		h.ask(clients, "GET hot")
	}
	h.relay.HoldReplies(false)

	h.expect(insiders, bulk(h.value))
	h.expect(outsiders, "-NOPERM")
	h.expect(elsewhere, bulk("small"))
	h.expect(watching, bulk(h.value))
	h.expect(queuing, "+QUEUED")
	h.expect(tracking, bulk(h.value))
	h.set("hot", "changed")
	h.expect(tracking, ">2\r\n"+bulk("invalidate"))
	h.proxy.WaitMetric(6, "respguard_command_errors_total", `command="GET"`)
}

func TestAReaderThatGoesHoldsUpNoOther(t *testing.T) {
	h := startHotKey(t, harness.Options{Threads: 2})
	clients := h.clients(10, "PING")
	h.occupy(clients)
	h.ask(clients[2:], "GET hot")
	// The leaders of this flight and of the next, and one that only waits.
	for _, gone := range []int{1, 2, 5} {
		check(t, clients[gone].NetConn.(*net.TCPConn).SetLinger(0))
		clients[gone].Close()
	}
	h.relay.HoldReplies(false)
	h.expect([]*redistest.Conn{clients[0], clients[3], clients[4], clients[6], clients[9]}, bulk(h.value))
	for _, c := range clients {
		c.Close()
	}
	expectNothingHeld(h.proxy)
}

func TestReadersOfAFlightThatIsLostReadByThemselves(t *testing.T) {
	h := startHotKey(t, harness.Options{})
	clients := h.clients(6, "PING")
	h.occupy(clients)
	h.ask(clients[2:], "GET hot")
	h.relay.CutAfter("GET")
	h.relay.HoldReplies(false)
	h.expect(clients, bulk(h.value))
}

func TestReadersOfAFlightThatIsTooLargeReadByThemselves(t *testing.T) {
	h := startHotKey(t, harness.Options{Config: "limits: {client_buffer: 4MiB}"})
	clients := h.clients(6, "PING")
	h.occupy(clients)
	grown := noise(1200 * kib) // above a quarter of client_buffer
	h.set("hot", grown)
	h.ask(clients[2:], "GET hot")
	h.relay.HoldReplies(false)
	h.expect(clients[2:], bulk(grown))
	if merged := h.proxy.Metric(mergedReads); merged != 0 {
		t.Errorf("%v reads were merged", merged)
	}
}

func TestNothingIsMergedWhereThatIsTurnedOff(t *testing.T) {
	for _, config := range []string{"merge_reads: false", "mode: observe", "sharing: false"} {
		t.Run(config, func(t *testing.T) {
			h := startHotKey(t, harness.Options{Config: config})
			clients, before := h.clients(6, "PING"), h.gets()
			h.relay.HoldReplies(true)
			h.ask(clients, "GET hot")
			harness.WaitStat(t, h.server, "cmdstat_get:calls=", before+6)
			h.relay.HoldReplies(false)
			h.expect(clients, bulk(h.value))
		})
	}
}

func TestSmallRepliesDoNotShareALinkWithLargeOnes(t *testing.T) {
	h := startHotKey(t, harness.Options{})
	harness.Expect(t, h.proxy.Dial(), "GET small", null)
	if links := h.proxy.Metric("respguard_links", `kind="shared"`); links != 2 {
		t.Errorf("%v shared links", links)
	}
}

func TestClientsThatPaginateOneHashShareTwoWalks(t *testing.T) {
	h := startHotKey(t, harness.Options{Threads: 2, Config: "rules: {big_read: paginate}"})
	fillHash(t, h.server, "big")
	clients := h.clients(20, "PING")
	whole := clients[0].Do("HGETALL", "big")
	steps := harness.Stat(t, h.server, "cmdstat_hscan:calls=")
	h.relay.HoldReplies(true)
	h.ask(clients, "HGETALL big")
	h.relay.HoldReplies(false)
	h.expect(clients, whole)
	if walks := harness.Stat(t, h.server, "cmdstat_hscan:calls=")/steps - 1; walks > 4 { // two, unless the machine is busy
		t.Errorf("%d walks", walks)
	}
}

func TestManySlowReadersOfOneValueTakeLittleMemory(t *testing.T) {
	t.Parallel()
	const readers, size = 100, 10 * mib
	server, p := harness.Front(t, harness.Options{Plain: true, Threads: 2})
	piece := noise(size)
	check(t, server.Client().Set(t.Context(), "hot", piece, 0).Err())
	for range 2 { // the proxy has not seen the value, and then it has
		var clients []*redistest.Conn
		for range readers {
			clients = append(clients, served(t, p))
		}
		server.Freeze()
		for _, c := range clients {
			c.Send("GET", "hot")
		}
		waitUntilStill(t, p)
		server.Thaw()
		waitUntilStill(t, p)
		for _, c := range clients {
			expectStream(t, c, "$"+strconv.Itoa(size)+"\r\n", 1, 0)
			expectStream(t, c, piece, 1, 0)
			c.Close()
		}
		expectNothingHeld(p)
	}
	expectPeakUnder(t, p, 150*mib)
}

func TestReadsAreMergedOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	h := &hotKey{t: t, proxy: harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr}), value: noise(100 * kib)}
	clients := h.clients(8, "PING")
	for i, key := range []string{"{b}", "{c}", "{a}"} { // one on each node
		clients[0].Do("SET", key, h.value+key)
		harness.Must(t, clients[0], fmt.Sprintf("GET %s ; GET %[1]s", key))
		cluster.Primaries[i].Freeze()
		h.ask(clients, "GET "+key)
		cluster.Primaries[i].Thaw()
		h.expect(clients, bulk(h.value+key))
		h.proxy.WaitMetric(float64(5*(i+1)), mergedReads)
	}
}
