//go:build linux

package safety

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const manyKeys = 1_000_000

// wide returns a command of manyKeys keys, between the words before and after.
func wide(before, after string) string {
	words := strings.Fields(before)
	for i := range manyKeys {
		words = append(words, "k"+strconv.Itoa(i))
	}
	return redistest.Encode(append(words, strings.Fields(after)...)...)
}

// expectGrowthUnder fails if work takes the proxy's peak memory further than limit above where it began.
func expectGrowthUnder(t *testing.T, p *harness.Proxy, limit int, work func()) {
	t.Helper()
	before := p.RSS()
	work()
	expectPeakUnder(t, p, before+int64(limit))
}

func TestAWideRequestTakesAtMostFourTimesItsSize(t *testing.T) {
	t.Parallel()
	last := "k" + strconv.Itoa(manyKeys-1)
	transaction := redistest.Encode("MULTI") + strings.Repeat(redistest.Encode("INCR", "{n}"), manyKeys/2) + redistest.Encode("EXEC")
	var distinct strings.Builder
	for i := range manyKeys / 2 {
		distinct.WriteString(redistest.Encode("SET", "{k}"+strconv.Itoa(i), "v"))
	}
	for _, c := range []struct {
		name, setUp, request, reply string
		replies                     int
		onCluster                   bool
	}{
		{"DEL", "MSET k0 v " + last + " v", wide("DEL", ""), ":2\r\n", 1, true},
		{"MGET", "MSET k0 v " + last + " w", wide("MGET", ""), fmt.Sprintf("*%d\r\n%s%s%s", manyKeys, bulk("v"), strings.Repeat(null, manyKeys-2), bulk("w")), 1, true},
		{"SUNION", "SADD " + last + " m", wide("SUNION", ""), "*1\r\n" + bulk("m"), 1, false},
		{"ZUNION", "ZADD " + last + " 1 m", wide("ZUNION "+strconv.Itoa(manyKeys), "WITHSCORES"), "*2\r\n" + bulk("m") + bulk("1"), 1, false},
		{"MULTI on one key", "PING", transaction, fmt.Sprintf("*%d\r\n:1\r\n", manyKeys/2), manyKeys/2 + 2, true},
		{"MULTI on many", "PING", redistest.Encode("MULTI") + distinct.String() + redistest.Encode("EXEC"), fmt.Sprintf("*%d\r\n+OK", manyKeys/2), manyKeys/2 + 2, true},
	} {
		run := func(t *testing.T, upstream string) {
			p := harness.Start(t, harness.Options{Upstream: upstream, Plain: true, Config: "rules: {big_read: {max_elements: 2000000}}"})
			client := served(t, p)
			harness.Must(t, client, c.setUp)
			expectGrowthUnder(t, p, 4*len(c.request), func() {
				written := writeInBackground(client.NetConn, c.request, 1)
				for range c.replies - 1 {
					client.ReadRaw()
				}
				if got := client.ReadRaw(); !strings.HasPrefix(got, c.reply) {
					t.Errorf("got %.80q, want %.80q", got, c.reply)
				}
				check(t, <-written)
			})
			client.Close()
			expectNothingHeld(p)
		}
		t.Run(c.name, func(t *testing.T) { run(t, redistest.Start(t).Addr) })
		if c.onCluster {
			t.Run(c.name+" on a Cluster", func(t *testing.T) {
				t.Parallel()
				run(t, redistest.StartCluster(t, 2, 0).Primaries[0].Addr)
			})
		}
	}
}

func TestABigKeyIsFoundAtTheEndOfAWideRequest(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, measured)
	check(t, server.Client().Eval(t.Context(), `for i = 1, 10001 do redis.call('SADD', 'big', i) end return 1`, nil).Err())
	c := served(t, p)
	c.Write(wide("SUNION", "big") + wide("DEL", "big") + redistest.Encode("EXISTS", "big"))
	if got := c.ReadRaw(); !strings.HasPrefix(got, "-BIGKEY SUNION") {
		t.Errorf("got %.80q", got)
	}
	expectReply(t, c, ":1\r\n")
	expectReply(t, c, ":0\r\n")
	if unlinks := harness.Stat(t, server, "cmdstat_unlink:calls="); unlinks != 1 {
		t.Errorf("Redis ran UNLINK %d times", unlinks)
	}
}

func TestAWideRequestCountsAgainstTheLimits(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"client_buffer", "total_buffer"} {
		server, p := harness.Front(t, harness.Options{Config: "limits: {client_buffer: 8MiB, max_bulk_bytes: 1MiB" + map[string]string{"total_buffer": ", total_buffer: 8MiB"}[limit] + "}"})
		bystander, c := served(t, p), served(t, p)
		harness.Must(t, bystander, "SET k0 v")
		request := wide("DEL", "")
		if limit == "total_buffer" { // each of two clients stays under its own limit
			request = request[:6*mib]
			writeInBackground(served(t, p).NetConn, request, 1)
		}
		writeInBackground(c.NetConn, request, 1)
		waitClosedFor(p, limit, 1)
		harness.Expect(t, bystander, "GET k0", bulk("v"))
		expectOnServer(t, server, "EXISTS k0", ":1")
	}
}

func TestASplitReplyIsHeldOnce(t *testing.T) {
	t.Parallel()
	const keys, valueBytes = 3000, 100 * kib
	upstream, value := redistest.StartCluster(t, 3, 0).Primaries[0].Addr, noise(valueBytes)
	loader, mget := served(t, harness.Start(t, harness.Options{Upstream: upstream, Plain: true})), []string{"MGET"}
	for i := range keys {
		mget = append(mget, "k"+strconv.Itoa(i))
		loader.Send("SET", mget[i+1], value[i:]+value[:i])
	}
	for range keys {
		expectReply(t, loader, ok)
	}

	p := harness.Start(t, harness.Options{Upstream: upstream, Plain: true})
	c := served(t, p)
	expectGrowthUnder(t, p, keys*valueBytes*12/10, func() {
		c.Write(redistest.Encode(mget...) + redistest.Encode("PING"))
		expectStream(t, c, fmt.Sprintf("*%d\r\n", keys), 1, 0)
		for i := range keys {
			expectStream(t, c, bulk(value[i:]+value[:i]), 1, 0)
		}
		expectReply(t, c, pong)
	})
	c.Close()
	expectNothingHeld(p)

	p = harness.Start(t, harness.Options{Upstream: upstream, Plain: true, Config: "limits: {client_buffer: 32MiB, max_bulk_bytes: 1MiB}"})
	c = served(t, p)
	expectGrowthUnder(t, p, 48*mib, func() {
		c.Send(mget...)
		c.ExpectClosed()
	})
	waitClosedFor(p, "client_buffer", 1)
	expectNothingHeld(p)
}
