package compat

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestBlocking(t *testing.T) {
	scripts(t, map[string]string{
		"lists and sorted sets, first come first served": `
			a: SET before 1 ; BLPOP q 0 ; GET before
			b: BRPOP other q 0
			c: BLMOVE q done LEFT RIGHT 0
			d: BRPOPLPUSH q done 0
			e: BZPOPMIN z 0
			f: HELLO 3 ; BZPOPMAX z 0
			g: PING => PONG
			g: RPUSH q 1 2 3 4 ; ZADD z 1 low 2 high
			a: BLMPOP 0 1 q LEFT COUNT 2
			b: BZMPOP 0 1 z MIN
			g: RPUSH q 5 6 7 ; ZADD z 3 last`,
		"streams": `
			g: XGROUP CREATE s block $ MKSTREAM
			a: XREAD COUNT 1 BLOCK 0 STREAMS s $
			b: XREADGROUP GROUP block block block 0 STREAMS s >
			c: XREAD "BLOCK\x00x" 0 STREAMS s $
			g: XREAD STREAMS block 0 ; XREADGROUP GROUP block streams STREAMS s > ; PING => PONG
			g: XADD s 1-1 f v`,
		"errors": `
			a: SET k v ; BLPOP k 0 ; BLPOP q -1 ; BLPOP q x ; BLPOP q ; XREAD BLOCK x STREAMS s $ ; PING => PONG`,
		"a client that leaves pops nothing": `
			a: BLPOP q 0 ; SET after 1
			a: close
			b: RPUSH q job ; LLEN q ; GET after => :1`,
		"a half-closed client's blocked call is abandoned": `
			a: SET before 1 ; BLPOP q 0 ; SET after 1
			a: half-close => <closed>
			b: RPUSH q job ; LLEN q ; GET after => :1`,
		"the database and protocol hold while blocked": `
			a: SELECT 2 ; HELLO 3 ; BZPOPMIN z 0
			b: ZADD z 1 wrong ; SELECT 2 ; ZADD z 1.5 right
			c: BLPOP q 0
			b: RPUSH q wrong ; SELECT 0 ; RPUSH q right`,
	})
}

func TestBlockingOutlastsTheReplyTimeout(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{Config: "timeouts: {reply: 500ms}"})
	c, start := proxy.Dial(), time.Now()
	harness.Expect(t, c, "BLPOP q 1.2 ; PING", "*-1\r\n", "+PONG")
	if waited := time.Since(start); waited < 1100*time.Millisecond {
		t.Errorf("BLPOP for 1.2 s returned after %v", waited)
	}
}

// A WAIT on any other connection than the writer's reports a replica that does not have the write.
func TestWaitSpeaksForTheClientsOwnWrites(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		primary, proxy := harness.Front(t, o)
		replica := redistest.StartReplica(t, primary)
		harness.Expect(t, proxy.Dial(), "SET k v ; WAIT 1 0", "+OK", ":1\r\n")

		replica.Freeze()
		defer replica.Thaw()
		for _, writes := range [][]string{
			{"INCR n"},
			{"MULTI ; INCR n ; EXEC"},
			{"WATCH n", "MULTI", "INCR n", "EXEC"},
			{"RPUSH q job", "BLPOP q 0"},
			{"INCR n", "SELECT 1", "HELLO 3"},
			{"WATCH n", "INCR n", "RESET"},
			{`EVAL "return redis.call('incr', 'n')" 0`},
		} {
			c := proxy.Dial()
			for _, write := range writes {
				harness.Must(t, c, write)
			}
			if got := c.Do("WAIT", "1", "20"); got != ":0\r\n" {
				t.Errorf("WAIT after %q with the replica frozen = %q", writes, got)
			}
		}

		harness.Expect(t, proxy.Dial(), "INCR n ; MULTI ; WAIT 1 0 ; EXEC", ":", "+OK", "+QUEUED", "*1\r\n:0\r\n")

		waiter := proxy.Dial()
		harness.Must(t, waiter, "INCR n")
		waiter.Send("WAIT", "1", "0")
		waiter.Timeout = 100 * time.Millisecond
		if got, err := waiter.TryRead(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("WAIT with no time limit and the replica frozen = %q, %v", got, err)
		}
		waiter.Timeout = harness.Timeout
		harness.Expect(t, proxy.Dial(), "INCR bystander", ":1\r\n")
		replica.Thaw()
		if got := waiter.ReadRaw(); got != ":1\r\n" {
			t.Errorf("WAIT with the replica back = %q", got)
		}
	})
}

func TestWaitAOFSpeaksForTheClientsOwnWrites(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o, "--appendonly", "yes", "--appendfsync", "no")
		c := proxy.Dial()
		harness.Must(t, c, "SET k v")
		if !server.AtLeast(7, 2) {
			harness.Expect(t, c, "WAITAOF 1 0 20", "-ERR unknown command")
			return
		}
		harness.Expect(t, c, "WAITAOF 1 0 20", "*2\r\n:0\r\n:0\r\n")
		harness.Must(t, c, "CONFIG SET appendfsync always ; SET k w")
		harness.Expect(t, c, "WAITAOF 1 0 0", "*2\r\n:1\r\n:0\r\n")
	})
}

// A new link cannot select a database while a script runs, and a shared one must not queue behind it.
func TestABusyScript(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o, "--lua-time-limit", "10")
		direct := redistest.Dial(t, server.Addr)
		for _, db := range []string{"0", "9"} {
			runner, reader, queuer, killer := proxy.Dial(), proxy.Dial(), proxy.Dial(), proxy.Dial()
			for _, c := range []*redistest.Conn{runner, reader, queuer, killer} {
				harness.Must(t, c, "SELECT "+db)
			}
			runner.Send("EVAL", "while true do end", "0")
			harness.Eventually(t, "the script to run", func() bool { return strings.HasPrefix(direct.Do("PING"), "-BUSY") })
			harness.Expect(t, reader, "GET k ; HGETALL h", "-BUSY", "-BUSY")
			harness.Expect(t, queuer, "MULTI", "+OK")
			harness.Expect(t, queuer, "INCR n", "-BUSY")
			harness.Expect(t, reader, "GET k ; BLPOP q 0", "-BUSY", "-BUSY")
			harness.Expect(t, killer, "SCRIPT KILL", "+OK")
			if got := runner.ReadRaw(); !strings.Contains(got, "killed by user") {
				t.Errorf("the script answered %q", got)
			}
			harness.Expect(t, queuer, "INCR n ; EXEC ; GET n", "+QUEUED", "-EXECABORT", "$-1")
		}
	})
}

// Redis would say OK. Any error in its place would let the commands behind MULTI run singly.
func TestMultiWithNoLinkToBeHadDuringABusyScriptClosesItsClient(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{}, "--lua-time-limit", "10")
	runner, direct, first, second := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr), proxy.Dial(), proxy.Dial()
	harness.Must(t, first, "SELECT 9")
	harness.Must(t, second, "SELECT 9")
	runner.Send("EVAL", "while true do end", "0")
	harness.Eventually(t, "the script to run", func() bool { return strings.HasPrefix(direct.Do("PING"), "-BUSY") })
	harness.Expect(t, first, "MULTI", "+OK")
	if server.IsValkey { // it lets a new link SELECT meanwhile
		harness.Expect(t, second, "MULTI ; INCR n", "+OK", "-BUSY")
		return
	}
	second.Write(harness.Pipeline("MULTI ; INCR n"))
	second.ExpectClosed()
}

func TestAPausedWriteHoldsUpNoOnesRead(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o)
		admin, writer, reader := proxy.Dial(), proxy.Dial(), proxy.Dial()
		harness.Must(t, admin, "CLIENT PAUSE 600000 WRITE")
		writer.Send("SET", "k", "v")
		harness.WaitStat(t, server, "blocked_clients:", 1)
		harness.Expect(t, reader, "GET k ; HGETALL h", "$-1", "*0")
		harness.Must(t, admin, "CLIENT UNPAUSE")
		if got := writer.ReadRaw(); got != "+OK\r\n" {
			t.Errorf("the paused SET answered %q", got)
		}
	})
}
