package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func mirrorTo(addr string) []string { return []string{"--mirror", addr} }

// awaitSameData waits until both servers hold the same keys and values in every database.
func awaitSameData(t *testing.T, primary, canary *redistest.Server) {
	t.Helper()
	harness.Eventually(t, "the mirror has the primary's data", func() bool {
		return do(t, primary, "DEBUG", "DIGEST") == do(t, canary, "DEBUG", "DIGEST")
	})
}

func TestMirrorGetsWhatThePrimaryAccepted(t *testing.T) {
	t.Parallel()
	canary := redistest.Start(t, "--requirepass", "canary")
	relay := harness.StartRelay(t, canary.Addr)
	primary, proxy := harness.Front(t, harness.Options{Flags: mirrorTo("redis://:canary@" + relay.Addr)}, "--requirepass", "primary")
	proxy.WaitMetric(1, "respguard_mirror_connected")
	c, other := proxy.Dial(), proxy.Dial()
	harness.Expect(t, c, `SET early 1 ; AUTH primary ; CLIENT SETNAME app ; CONFIG SET slowlog-max-len 7`, "-NOAUTH", ok, ok, ok)
	harness.Expect(t, c, `SET s text ; INCR s ; INCR n ; KEYS * ; GET s ; SELECT 3 ; RPUSH l a b c ; BLPOP l 0 ; BLPOP none 0.01`,
		ok, "-ERR", ":1", "-BIGKEY", "$4", ok, ":3", "*2", "*-1")
	harness.Expect(t, c, `MULTI ; INCR n ; SELECT 4 ; INCR n ; EXEC ; INCR n`, ok, queued, queued, queued, "*3", ":2")
	expectOneByOne(t, c, `MULTI ; INCR n ; EXEC ; MULTI ; INCR dropped ; DISCARD ; MULTI ; INCR aborted ; NOPE ; EXEC`,
		ok, queued, "*1", ok, queued, ok, ok, queued, "-ERR", "-EXECABORT")
	harness.Must(t, c, `WATCH n`)
	harness.Must(t, other, `AUTH primary ; SELECT 4 ; INCR n`)
	harness.Expect(t, c, `MULTI ; INCR lost ; EXEC`, ok, queued, "*-1")

	other.Send("BLMOVE", "jobs", "working", "LEFT", "RIGHT", "0")
	harness.WaitStat(t, primary, "blocked_clients:", 1)
	harness.Must(t, c, `RPUSH jobs one two`)
	expectNext(t, other, bulk("one"))
	// A client that leaves while it is blocked takes no job with it.
	leaver := proxy.Dial()
	harness.Must(t, leaver, `AUTH primary`)
	leaver.Write(harness.Pipeline(`BLPOP none 0 ; PING`))
	harness.WaitStat(t, primary, "blocked_clients:", 1)
	leaver.Close()
	harness.WaitStat(t, primary, "blocked_clients:", 0)
	harness.Must(t, other, `SUBSCRIBE news`)
	c.Do("SET", "large", strings.Repeat("v", 3<<20))
	harness.Must(t, c, `SET last 1`)

	awaitSameData(t, primary, canary)
	for _, never := range []string{"AUTH primary", "CLIENT SETNAME", "CONFIG", "KEYS", "INCR s", "SET early", "BLPOP", "BLMOVE", "WATCH", "SUBSCRIBE"} {
		if got := relay.Requests(strings.Fields(never)...); len(got) > 0 {
			t.Errorf("the mirror got %v", got)
		}
	}
	proxy.WaitMetric(1, "respguard_mirror_commands_total", `command="GET"`, `side="mirror"`)
	proxy.WaitMetric(1, "respguard_mirror_errors_total", `command="INCR"`, `side="primary"`)
	if n := proxy.Metric("respguard_mirror_errors_total", `side="mirror"`) + proxy.Metric("respguard_mirror_dropped_total"); n != 0 {
		t.Errorf("%v errors and drops", n)
	}
}

func TestMirrorKeepsOrderAcrossLoops(t *testing.T) {
	t.Parallel()
	canary := redistest.Start(t)
	second := harness.Start(t, harness.Options{Upstream: canary.Addr})
	primary, proxy := harness.Front(t, harness.Options{Threads: 4, Flags: mirrorTo(second.Addr)})
	var clients []*redistest.Conn
	for range 8 {
		clients = append(clients, proxy.Dial())
	}
	for i := range 400 {
		clients[i%len(clients)].Do("RPUSH", "history", fmt.Sprint(i))
	}
	proxy.Stop() // what is queued still goes
	if do(t, primary, "DEBUG", "DIGEST") != do(t, canary, "DEBUG", "DIGEST") {
		t.Errorf("the mirror has %s", do(t, canary, "LRANGE", "history", 0, -1))
	}
}

func TestMirrorOfACluster(t *testing.T) {
	t.Parallel()
	canary := redistest.Start(t)
	s := startSite(t, 0, harness.Options{Flags: mirrorTo(canary.Addr)})
	c := s.proxy.Dial()
	harness.Must(t, c, `SET gone 1 ; FLUSHALL ; SET {a}moves 1`)
	m := beginMigration(t, s.Cluster, slots[2], 2, 1)
	m.move("{a}moves")
	harness.Must(t, c, `INCR {a}moves ; MULTI ; INCR {a}moves ; EXEC`)
	m.finish()

	// The INCR is answered long before the other half of the MSET that precedes it.
	s.Primaries[0].Freeze()
	c.Write(harness.Pipeline(`MSET b 1 c 10 ; INCR c`))
	harness.Eventually(t, "half of the MSET has run", func() bool { return do(t, s.Primaries[1], "EXISTS", "c") == "1" })
	s.Primaries[0].Thaw()
	expectNext(t, c, "+OK\r\n")
	expectNext(t, c, ":11\r\n")
	s.proxy.Stop()
	if got := do(t, canary, "MGET", "gone", "{a}moves", "b", "c"); got != "[<nil> 3 1 11]" {
		t.Errorf("the mirror has %s", got)
	}

	expectRefusal(t, s.Primaries[0].Addr, s.Primaries[2].Addr)
}

func expectRefusal(t *testing.T, upstream, mirror string) {
	t.Helper()
	// On a busy machine the check can outlast the start, and then ends in the log.
	proxy := harness.Spawn(t, "serve", "--listen", "127.0.0.1:0", "--admin", "off", "--upstream", upstream, "--mirror", mirror)
	proxy.WaitStderr("is the upstream itself")
}

func TestMirrorThatIsTheUpstreamIsRefused(t *testing.T) {
	t.Parallel()
	primary, second := harness.Front(t, harness.Options{})
	expectRefusal(t, primary.Addr, primary.Addr)
	expectRefusal(t, primary.Addr, second.Addr)
}

func TestSlowOrDeadMirrorCostsClientsNothing(t *testing.T) {
	t.Parallel()
	canary := redistest.Start(t)
	_, proxy := harness.Front(t, harness.Options{Config: fmt.Sprintf("mirror: {address: %q, queue_bytes: 256KiB}", canary.Addr)})
	proxy.WaitMetric(1, "respguard_mirror_connected")
	c, value := proxy.Dial(), strings.Repeat("v", 4<<10)

	canary.Freeze()
	for range 200 {
		harness.Expect(t, c, `SET k `+value, ok)
	}
	if queue := proxy.Metric("respguard_mirror_queued_bytes"); queue > 257<<10 || proxy.Metric("respguard_mirror_dropped_total", `cause="queue_full"`) < 100 {
		t.Errorf("%v bytes are queued, with too few drops", queue)
	}
	canary.Kill()
	proxy.WaitMetric(200, "respguard_mirror_dropped_total")
	proxy.WaitMetric(0, "respguard_mirror_queued_bytes")

	canary.Restart()
	harness.Must(t, c, `SET back 1`)
	harness.Eventually(t, "copying resumes", func() bool { return do(t, canary, "KEYS", "*") == "[back]" })
}
