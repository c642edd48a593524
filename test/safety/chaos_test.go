//go:build linux

package safety

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

var (
	seed = flag.Uint64("seed", 1, "seed of the chaos test's commands and faults")
	soak = flag.Duration("soak", 0, "run the chaos test for this long, on the build without the race detector")
)

const (
	chaosClients   = 50
	chaosLoops     = 2
	chaosDatabases = 2
	chaosBigSet    = 3000
	// The hot list starts with so many elements, which make its reads large enough to be merged.
	hotList, hotPadding = "hot", 1000
	// A round ends with every client gone and its history checked.
	shortRound, soakRound = 8 * time.Second, 20 * time.Second
	maxExtraRounds        = 5
	chaosReplyTimeout     = 500 * time.Millisecond
)

// chaosPolicies all let the shared lists be read whole.
var chaosPolicies = []string{
	"rules: {big_read: {max_elements: 2000}}",
	"rules: {big_read: {max_elements: 2000, action: paginate}, big_del: always}",
	"{mode: observe, rules: {big_read: {max_elements: 2000}}}",
	"rules: {big_read: off, big_del: off, big_value: block}",
}

type chaos struct {
	t         *testing.T
	server    *redistest.Server
	relay     *harness.Relay
	proxy     *harness.Proxy
	began     time.Time
	thinkTime time.Duration
	pipelines atomic.Int64

	faults, writes, unknown int
}

func (c *chaos) now() int64 { return int64(time.Since(c.began)) }

func TestChaos(t *testing.T) {
	t.Parallel()
	c, round := &chaos{t: t, began: time.Now(), thinkTime: 25 * time.Millisecond}, shortRound
	if *soak > 0 {
		c.thinkTime, round = 100*time.Millisecond, min(*soak, soakRound)
	}
	c.server, c.relay, c.proxy = frontThroughRelay(t, harness.Options{
		Threads: chaosLoops, Plain: *soak > 0, Config: chaosPolicies[0], Slow: true,
		Env: []string{"RESPGUARD_TIMEOUTS_HOLD=300ms", "RESPGUARD_TIMEOUTS_REPLY=" + chaosReplyTimeout.String()},
	}, addAlice...)
	waitReadiness(t, c.proxy, http.StatusOK)
	idleDescriptors, idlePipes := descriptors(t, c.proxy), descriptorsOfKind(t, c.proxy, "pipe:")
	t.Logf("seed %d; at the start: RSS %s, %d descriptors", *seed, inMiB(c.proxy.RSS()), idleDescriptors)

	clients := make([]*chaosClient, chaosClients)
	for i := range clients {
		clients[i] = &chaosClient{chaos: c, id: i, random: rand.New(rand.NewPCG(*seed, uint64(i)))}
	}
	faults := rand.New(rand.NewPCG(*seed, chaosClients))
	for left := max(*soak, round); left > 0 && !t.Failed(); left -= round {
		c.play(clients, faults, round)
	}
	// Less happens in a round on a busy machine.
	for extra := 0; extra < maxExtraRounds && !c.enoughHappened(clients) && !t.Failed(); extra++ {
		c.play(clients, faults, round)
	}

	replies, closes := totals(clients)
	t.Logf("%d faults, %d replies, %d clients closed, %d writes acknowledged, %d with an unknown outcome", c.faults, replies, closes, c.writes, c.unknown)
	t.Logf("%v reads merged", c.proxy.Metric("respguard_merged_reads_total"))
	if !c.enoughHappened(clients) {
		t.Error("too little happened to show anything")
	}

	// Each loop keeps one pipe, once it has spliced a large value. Idle links close by themselves after 15 s.
	pipes := min(descriptorsOfKind(t, c.proxy, "pipe:")-idlePipes, 2*chaosLoops)
	redistest.Eventually(t, "every link and descriptor to be given up", func() bool {
		return c.proxy.Metric("respguard_links") == 0 && descriptors(t, c.proxy) <= idleDescriptors+pipes
	})
	t.Logf("at the end: RSS %s (peak %s), %d descriptors", inMiB(c.proxy.RSS()), inMiB(peakRSS(t, c.proxy)), descriptors(t, c.proxy))
	if code := c.proxy.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func totals(clients []*chaosClient) (replies, closes int) {
	for _, client := range clients {
		replies, closes = replies+client.replies, closes+client.closes
	}
	return replies, closes
}

// enoughHappened reports whether the history is long enough to show anything, and the faults have left marks on it.
func (c *chaos) enoughHappened(clients []*chaosClient) bool {
	_, closes := totals(clients)
	return c.writes >= 500 && c.unknown > 0 && closes > 0 && c.proxy.Metric("respguard_merged_reads_total") >= 20
}

func (c *chaos) play(clients []*chaosClient, random *rand.Rand, round time.Duration) {
	const reset = `redis.call('FLUSHALL')
		for db = 0, ARGV[1] - 1 do
			redis.call('SELECT', db)
			for i = 1, ARGV[2] do redis.call('SADD', 'big', i) end
			for i = 1, ARGV[3] do redis.call('RPUSH', KEYS[1], '-') end
		end
		return 1`
	check(c.t, c.server.Client().Eval(c.t.Context(), reset, []string{hotList}, chaosDatabases, chaosBigSet, hotPadding).Err())

	until, mostDescriptors := time.Now().Add(round), 0
	var running sync.WaitGroup
	defer running.Wait()
	for _, client := range clients {
		running.Go(func() { client.run(until) })
	}
	var direct []*access
	running.Go(func() { direct = c.writePastTheProxy(until) })
	// The calm at the end leaves links open, so that a leaked one is not swept away by a cut.
	for time.Until(until) > 3*chaosReplyTimeout && !c.t.Failed() {
		for _, fault := range random.Perm(faultKinds) {
			if time.Until(until) > 3*chaosReplyTimeout {
				time.Sleep(time.Duration(random.Int64N(int64(10 * c.thinkTime))))
				c.inject(fault, random)
				mostDescriptors = max(mostDescriptors, descriptors(c.t, c.proxy))
				c.relay.Forget()
			}
		}
	}
	running.Wait()
	expectNothingHeld(c.proxy)
	c.checkHistory(clients, direct)
	c.t.Logf("%4.0f s: RSS %s, %d descriptors (%d at most), %v goroutines", time.Since(c.began).Seconds(),
		inMiB(c.proxy.RSS()), descriptors(c.t, c.proxy), mostDescriptors, c.proxy.Metric("go_goroutines"))
}

// writePastTheProxy appends to the hot list directly on Redis.
func (c *chaos) writePastTheProxy(until time.Time) (accesses []*access) {
	conn := redistest.Dial(c.t, c.server.Addr)
	defer conn.Close()
	for time.Now().Before(until) {
		a := &access{list: list{key: hotList}, token: fmt.Sprintf("<direct.%d>", len(accesses)), pipeline: c.pipelines.Add(1), sent: c.now()}
		_, _ = fmt.Sscanf(conn.Do("RPUSH", hotList, a.token), ":%d", &a.length) // a length of 0 fails the check
		a.length, a.answered = a.length-hotPadding, c.now()
		accesses = append(accesses, a)
		time.Sleep(2 * c.thinkTime)
	}
	return accesses
}

const faultKinds = 10

func (c *chaos) inject(fault int, random *rand.Rand) {
	c.faults++
	// The sleeps below are the faults themselves. Some outlast the timeouts, and some do not.
	stall := time.Duration(random.Int64N(int64(2 * chaosReplyTimeout)))
	switch fault {
	case 0:
		c.relay.Cut()
	case 1:
		c.relay.CutAfter("RPUSH")
	case 2:
		c.relay.CutAfter([]string{"EXEC", "MEMORY", "HELLO", "AUTH", "SELECT", "BLPOP", "SSCAN", "SET"}[random.IntN(8)])
	case 3:
		c.relay.HoldReplies(true)
		time.Sleep(stall)
		c.relay.HoldReplies(false)
	case 4:
		c.server.Freeze()
		time.Sleep(stall)
		c.server.Thaw()
	case 5:
		c.relay.Refuse(true)
		c.relay.Cut()
		time.Sleep(stall / 2)
		c.relay.Refuse(false)
	case 6:
		c.relay.ChopReplies([]int{3, 50, 1000}[random.IntN(3)])
		time.Sleep(stall / 10)
		c.relay.ChopReplies(0)
	case 7:
		check(c.t, c.server.Client().ClientKillByFilter(c.t.Context(), "USER", "alice").Err())
	default:
		c.proxy.Reload(chaosPolicies[random.IntN(len(chaosPolicies))])
	}
}

func (c *chaos) checkHistory(clients []*chaosClient, pastTheProxy []*access) {
	byList := map[list][]*access{{key: hotList}: pastTheProxy}
	for _, client := range clients {
		for _, a := range client.accesses {
			byList[a.list] = append(byList[a.list], a)
			if a.token != "" && a.answered == 0 {
				c.unknown++
			} else if a.token != "" {
				c.writes++
			}
		}
		client.accesses = nil
	}
	direct := c.server.Client().Conn()
	defer direct.Close()
	defer direct.Select(c.t.Context(), 0) // the connection goes back to its pool
	for l, accesses := range byList {
		check(c.t, direct.Select(c.t.Context(), l.db).Err())
		final, err := direct.LRange(c.t.Context(), l.key, int64(l.padding()), -1).Result()
		check(c.t, err)
		if err := checkList(accesses, final); err != nil {
			c.t.Errorf("%s in database %d: %v", l.key, l.db, err)
		}
	}
}
