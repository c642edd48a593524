//go:build linux

package safety

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const (
	streamingLimit  = 150 * mib
	slowClientLimit = 400 * mib
)

// noise returns bytes in which any that are lost, doubled or moved will show.
func noise(size int) string {
	bytes := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bytes)
	return string(bytes)
}

// streamHugeValue sets a value of so many MiB against a frozen Redis, and reads it back on a
// new client that is slow to start.
func streamHugeValue(t *testing.T, server *redistest.Server, p *harness.Proxy, dial func() *redistest.Conn, size int) {
	piece, header := noise(mib), fmt.Sprintf("$%d\r\n", size*mib)
	writer := dial()
	harness.Expect(t, writer, "PING", pong)
	server.Freeze()
	writer.Write("*3\r\n" + bulk("SET") + bulk("huge") + header)
	written := writeInBackground(writer.NetConn, piece, size)
	waitUntilStill(t, p)
	server.Thaw()
	check(t, <-written)
	writer.Write("\r\n")
	expectReply(t, writer, ok)

	harness.Must(t, writer, "RENAME huge {huge}unseen") // the proxy would refuse to read a string that it knows to be huge
	reader := dial()
	reader.Send("GET", "{huge}unseen")
	expectStream(t, reader, header, 1, 0)
	waitUntilStill(t, p)
	harness.Expect(t, writer, "STRLEN {huge}unseen", fmt.Sprintf(":%d\r\n", size*mib))
	expectStream(t, reader, piece, size, time.Millisecond)
	expectStream(t, reader, "\r\n", 1, 0)

	writer.Close()
	reader.Close()
	expectNothingHeld(p)
}

func TestHugeValueStreamsBothWays(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, measured)
	streamHugeValue(t, server, p, p.Dial, 300)
	expectPeakUnder(t, p, streamingLimit)
}

func TestHugeValueStreamsOnACluster(t *testing.T) {
	t.Parallel()
	node := redistest.StartCluster(t, 1, 0).Primaries[0]
	p := harness.Start(t, harness.Options{Upstream: node.Addr, Plain: true})
	streamHugeValue(t, node, p, p.Dial, 300)
	expectPeakUnder(t, p, streamingLimit)
}

func TestBulkLoadSurvivesFrozenRedis(t *testing.T) {
	t.Parallel()
	value := noise(1000)
	for name, load := range map[string]struct {
		request string
		bytes   int
	}{
		"SET": {redistest.Encode("SET", "k", value), 600e6},
		// The proxy cannot know that a module's command will not block.
		"unknown command":       {redistest.Encode("MODULE.ADD", "k", strings.Repeat("v", 1000)), 200e6},
		"short unknown command": {redistest.Encode("M"), 5e6},
	} {
		t.Run(name, func(t *testing.T) {
			server, p := harness.Front(t, measured)
			c := served(t, p)
			c.Write(load.request)
			reply := c.ReadRaw()
			perWrite := 500e3 / len(load.request)
			writes := load.bytes / (perWrite * len(load.request))

			server.Freeze()
			written := writeInBackground(c.NetConn, strings.Repeat(load.request, perWrite), writes)
			waitUntilStill(t, p)
			server.Thaw()
			expectStream(t, c, strings.Repeat(reply, perWrite), writes, 0)
			check(t, <-written)

			harness.Expect(t, c, "PING", pong)
			expectPeakUnder(t, p, streamingLimit)
			c.Close()
			expectNothingHeld(p)
		})
	}
}

// hog stores a 1 MiB value, and returns a client that has asked for it 1,500 times and read nothing.
func hog(t *testing.T, p *harness.Proxy, warmUp int) (c *redistest.Conn, reply string) {
	value := noise(mib)
	c = p.Dial()
	c.Send("SET", "value", value)
	expectReply(t, c, ok)
	c.Write(strings.Repeat(redistest.Encode("PING"), warmUp))
	for range warmUp {
		expectReply(t, c, pong)
	}
	c.Write(strings.Repeat(redistest.Encode("GET", "value"), 1500))
	return c, bulk(value)
}

func TestClientThatReadsNothingHoldsUpNobody(t *testing.T) {
	t.Parallel()
	// A deep pipeline of small replies earns a client a wider window on the shared link.
	for name, warmUp := range map[string]int{"new client": 0, "client with the widest window": 300} {
		t.Run(name, func(t *testing.T) {
			_, p := harness.Front(t, measured)
			other := served(t, p)
			c, _ := hog(t, p, warmUp)
			var slowest time.Duration
			for i := range 500 {
				began := time.Now()
				harness.Expect(t, other, "INCR n", fmt.Sprintf(":%d\r\n", i+1))
				slowest = max(slowest, time.Since(began))
			}
			waitUntilStill(t, p)
			harness.Expect(t, other, "PING", pong)
			t.Logf("another client's slowest round trip: %v", slowest)
			expectPeakUnder(t, p, slowClientLimit)
			if closed := p.Metric("respguard_clients_closed_total"); closed != 0 {
				t.Errorf("%v clients were closed", closed)
			}
			c.Close()
			other.Close()
			expectNothingHeld(p)
		})
	}
}

func TestSlowReaderGetsEverything(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, measured)
	c, reply := hog(t, p, 0)
	waitUntilStill(t, p)
	expectStream(t, c, reply, 200, 3*time.Millisecond)
	expectStream(t, c, reply, 1300, 0)
	harness.Expect(t, c, "PING", pong)
	expectPeakUnder(t, p, slowClientLimit)
}

func TestWritingEverythingBeforeReadingDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	const commands, perRound = 500_000, 100
	server, p := harness.Front(t, measured)
	value := noise(200)
	c := p.Dial()
	c.Send("SET", "value", value)
	expectReply(t, c, ok)

	// Each hash is new, so each HGETALL needs a probe of its own.
	var requests strings.Builder
	gets := strings.Repeat(redistest.Encode("GET", "value"), perRound-2)
	for i := range commands / perRound {
		hash := fmt.Sprint("hash:", i)
		requests.WriteString(redistest.Encode("HSET", hash, "f", "v") + redistest.Encode("HGETALL", hash) + gets)
	}
	replies := ":1\r\n*2\r\n" + bulk("f") + bulk("v") + strings.Repeat(bulk(value), perRound-2)
	check(t, <-writeInBackground(c.NetConn, requests.String(), 1))
	expectStream(t, c, replies, commands/perRound, 0)

	if probes := p.Metric("respguard_probes_total"); probes < commands/perRound {
		t.Errorf("only %v probes were sent", probes)
	}
	harness.WaitStat(t, server, "cmdstat_hgetall:calls=", commands/perRound)
	expectPeakUnder(t, p, slowClientLimit)
}

func TestSubscriberThatReadsNothingIsLeftToRedis(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, measured)
	subscriber, publisher := p.Dial(), p.Dial()
	harness.Expect(t, subscriber, "SUBSCRIBE news", "*3")
	// Valkey does not count large messages against its limit.
	const perWrite = 64
	messages := strings.Repeat(redistest.Encode("PUBLISH", "news", noise(4*kib)), perWrite)
	for sent, reply := 0, ""; reply != ":0\r\n"; sent += len(messages) {
		if sent > 200*mib {
			t.Fatal("Redis has not dropped the subscriber for its output buffer")
		}
		publisher.Write(messages)
		for range perWrite {
			reply = publisher.ReadRaw()
		}
	}
	expectPeakUnder(t, p, streamingLimit)
	expectEnd(t, subscriber)
	expectOnServer(t, server, "PUBSUB CHANNELS", "*0")
	publisher.Close()
	expectNothingHeld(p)
}

func TestMemoryIsGivenBack(t *testing.T) {
	t.Parallel()
	const near = 16 * mib
	_, p := harness.Front(t, measured)
	c := served(t, p)
	idle := p.RSS()

	// A transaction is held until its EXEC.
	const queued = 8000
	harness.Expect(t, c, "MULTI", ok)
	check(t, <-writeInBackground(c.NetConn, redistest.Encode("SET", "k", noise(16*kib)), queued))
	expectStream(t, c, "+QUEUED\r\n", queued, 0)
	if loaded := p.RSS(); loaded < idle+100*mib {
		t.Fatalf("RSS rose only from %s to %s, so there is nothing to give back", inMiB(idle), inMiB(loaded))
	}
	harness.Expect(t, c, "DISCARD", ok)

	began := time.Now()
	for p.RSS() > idle+near {
		if time.Since(began) > time.Minute {
			t.Fatalf("RSS is still %s after a minute; idle was %s", inMiB(p.RSS()), inMiB(idle))
		}
		harness.Expect(t, c, "PING", pong)
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("RSS: idle %s, peak %s, %s after %.1f s", inMiB(idle), inMiB(peakRSS(t, p)), inMiB(p.RSS()), time.Since(began).Seconds())
}

func TestIdleClientsAreCheap(t *testing.T) {
	t.Parallel()
	const clients, limit = 10_000, 4 * kib
	server, p := harness.Front(t, measured)
	served(t, p)
	before := p.RSS()
	request := redistest.Encode("ECHO", noise(2*kib))
	conns := make([]*redistest.Conn, clients)
	for i := range conns {
		conns[i] = p.Dial()
		conns[i].Write(request)
		if i%100 == 99 {
			for _, c := range conns[i-99 : i+1] {
				c.ReadRaw()
			}
		}
	}
	p.WaitMetric(clients+1, "respguard_clients")
	each := (p.RSS() - before) / clients
	t.Logf("%d bytes of RSS for each idle client, limit %d", each, limit)
	if each >= limit {
		t.Error("an idle client costs too much")
	}
	if links := harness.Stat(t, server, "connected_clients:"); links > 5 {
		t.Errorf("Redis sees %d connections", links)
	}
}

func TestNothingIsAllocatedFromADeclaredLength(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, measured)
	const copies = 10
	starts := []string{
		"*2147483647\r\n",
		"*2147483647\r\n$3\r\nDEL\r\n$1\r\nk\r\n",
		"*1\r\n$536870912\r\nabc",
		"*2\r\n$7\r\nHGETALL\r\n$536870912\r\nabc",
		"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\nabc",
	}
	var conns []*redistest.Conn
	for range copies {
		for _, start := range starts {
			c := served(t, p)
			c.Write(start)
			conns = append(conns, c)
		}
	}
	waitUntilStill(t, p)
	// RSS would not show memory that has been allocated and never touched.
	if heap := int64(p.Metric("go_memstats_heap_sys_bytes")); heap == 0 || heap > 64*mib {
		t.Errorf("the heap is %s", inMiB(heap))
	}
	for _, c := range conns {
		c.Close()
	}
	expectNothingHeld(p)
	expectOnServer(t, server, "DBSIZE", ":0")
}
