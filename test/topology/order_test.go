package topology

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// appendToBoth is a script that appends ARGV[1] to two lists.
const appendToBoth = `"redis.call('RPUSH', KEYS[1], ARGV[1]) return redis.call('RPUSH', KEYS[2], ARGV[1])"`

// The source turns the first request away, since {a}moved has gone, and runs the second.
// By the time the first could be sent again, {a}stays has gone too.
func TestALaterWriteIsNotUndoneByARedirectedRequest(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	m := beginMigration(t, cluster, slots[2], 2, 1)
	for name, first := range map[string]string{
		"transaction": `MULTI ; SET {a}moved old ; SET {a}stays old ; EXEC`,
		"script":      `EVAL "return redis.call('MSET', KEYS[1], 'old', KEYS[2], 'old')" 2 {a}moved {a}stays`,
		"MSET":        `MSET {a}moved old {a}stays old`,
		"split MSET":  `MSET {a}moved old b old {a}stays old`,
	} {
		harness.Must(t, redistest.Dial(t, m.to.Addr), `FLUSHALL ; ASKING ; SET {a}moved 0`)
		harness.Must(t, redistest.Dial(t, m.from.Addr), fmt.Sprintf(
			`CLUSTER SETSLOT %[1]d STABLE ; SET {a}stays 0 ; CLUSTER SETSLOT %[1]d MIGRATING %[2]s`, m.slot, do(t, m.to, "CLUSTER", "MYID")))
		proxy := harness.Start(t, harness.Options{Upstream: m.from.Addr})
		c := proxy.Dial()
		harness.Must(t, c, `GET {a}stays ; EVAL "return 1" 1 {a}stays ; GET {c} ; GET b`)

		sets := harness.Stat(t, m.from, "cmdstat_getset:calls=")
		m.from.Freeze()
		c.Write(harness.Pipeline(first + ` ; GETSET {a}stays new`))
		proxy.WaitMetric(1, "respguard_commands_total", `command="GETSET"`)
		proxy.Metrics() // by now the loop has written to its links
		proxy.Signal(syscall.SIGSTOP)
		m.from.Thaw()
		harness.WaitStat(t, m.from, "cmdstat_getset:calls=", sets+1)
		m.move("{a}stays")
		proxy.Signal(syscall.SIGCONT)

		var replies []string
		for range len(harness.Commands(first)) + 1 {
			replies = append(replies, c.ReadRaw())
		}
		if last := len(replies) - 1; !strings.HasPrefix(replies[last-1], "-TRYAGAIN") || replies[last] != bulk("0") {
			t.Errorf("%s: got %q", name, replies)
		}
		harness.Expect(t, c, `GET {a}stays ; GET {a}moved`, bulk("new"), bulk("0"))
	}
}

func TestAMultiKeyRequestIsAwaitedOnceAMigrationHasBeenSeen(t *testing.T) {
	t.Parallel()
	s := startSite(t, 0, harness.Options{})
	c := s.proxy.Dial()
	harness.Must(t, c, `MSET {a}moved 0 {a}stays 0`)
	m := beginMigration(t, s.Cluster, slots[2], 2, 1)
	m.move("{a}moved")
	harness.Expect(t, c, `GET {a}moved`, bulk("0"))

	c.Write(harness.Pipeline(`MULTI ; SET {a}moved old ; SET {a}stays old ; EXEC ; SET {a}stays new`))
	harness.Eventually(t, "the transaction is turned away", func() bool { return s.proxy.Metric("respguard_redirects_total") > 1 })
	m.finish()
	for _, want := range []string{ok + "\r\n", queued + "\r\n", queued + "\r\n", array("+OK\r\n", "+OK\r\n"), ok + "\r\n"} {
		expectNext(t, c, want)
	}
	harness.Expect(t, c, `MGET {a}moved {a}stays`, array(bulk("old"), bulk("new")))
}

// orderedWriter appends rising numbers to two lists in one slot, in every way that a client can.
type orderedWriter struct {
	conn *redistest.Conn
	keys [2]string
	next int
	want [2][]string // what was acknowledged
}

func (w *orderedWriter) round(t *testing.T) bool {
	type write struct {
		commands string
		lists    []int
	}
	writes := []write{
		{`MULTI ; RPUSH $0 # ; RPUSH $1 # ; EXEC`, []int{0, 1}}, {`RPUSH $1 #`, []int{1}}, {`RPUSH $0 #`, []int{0}},
		{`EVAL ` + appendToBoth + ` 2 $0 $1 #`, []int{0, 1}}, {`RPUSH $0 #`, []int{0}}, {`RPUSH $1 #`, []int{1}},
	}
	var pipeline strings.Builder
	for i, write := range writes {
		pipeline.WriteString(harness.Pipeline(strings.NewReplacer("$0", w.keys[0], "$1", w.keys[1], "#", strconv.Itoa(w.next+i)).Replace(write.commands)))
	}
	_, err := io.WriteString(w.conn.NetConn, pipeline.String())
	for _, write := range writes {
		var reply string
		for i := 0; i < len(harness.Commands(write.commands)) && err == nil; i++ {
			reply, err = w.conn.TryRead()
		}
		switch {
		case err == nil && reply[0] != '-':
			for _, list := range write.lists {
				w.want[list] = append(w.want[list], strconv.Itoa(w.next))
			}
		case err != nil || !strings.HasPrefix(reply, "-TRYAGAIN") && !strings.HasPrefix(reply, "-EXECABORT"):
			t.Errorf("%s: got %q, %v", write.commands, reply, err)
			return false
		}
		w.next++
	}
	return true
}

func TestTransactionsAndScriptsKeepTheirOrderThroughALiveReshard(t *testing.T) {
	t.Parallel()
	s := startSite(t, 0, harness.Options{Threads: 2})
	var load workers
	writers := make([]*orderedWriter, 6)
	for i := range writers {
		w := &orderedWriter{conn: s.proxy.Dial(), keys: [2]string{fmt.Sprint("{a}x", i), fmt.Sprint("{a}y", i)}}
		writers[i] = w
		load.start(t, func() bool { return w.round(t) })
	}
	for step := range 6 {
		load.progress(t)
		m := beginMigration(t, s.Cluster, slots[2], (2+step)%3, step%3)
		for _, w := range writers {
			m.move(w.keys[step%2])
		}
		m.finish()
	}
	load.progress(t)
	load.stop()

	for _, w := range writers {
		for list, key := range w.keys {
			if got, want := do(t, s.Primaries[2], "LRANGE", key, 0, -1), fmt.Sprint(w.want[list]); got != want {
				t.Errorf("%s holds\n%s, but the client wrote\n%s", key, got, want)
			}
		}
	}
	if s.proxy.Metric("respguard_redirects_total") == 0 {
		t.Error("no command was redirected")
	}
}

func TestWhatFollowsABlockedCallWaitsForIt(t *testing.T) {
	t.Parallel()
	s := startSite(t, 0, harness.Options{})
	c, other := s.proxy.Dial(), s.proxy.Dial()
	c.Write(harness.Pipeline(`RPUSH {a}q 1 ; BLPOP {a}q 0 ; BLPOP {a}q 0 ; INCR {a}n ; INCR b ; MSET b 5 c 5`))
	expectNext(t, c, ":1\r\n")
	expectNext(t, c, array(bulk("{a}q"), bulk("1")))
	harness.WaitStat(t, s.Primaries[2], "blocked_clients:", 1)
	harness.Expect(t, other, `EXISTS {a}n b c ; RPUSH {a}q 2`, ":0", ":1")
	for _, want := range []string{array(bulk("{a}q"), bulk("2")), ":1\r\n", ":1\r\n", ok + "\r\n"} {
		expectNext(t, c, want)
	}
}
