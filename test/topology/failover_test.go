package topology

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// appender is a client that numbers its writes, never repeats one, and connects
// again when it is cut off. Each write is followed by a read that names it.
type appender struct {
	t     *testing.T
	proxy *harness.Proxy
	key   string
	conn  *redistest.Conn
	last  int
	acked int // the last write that Redis confirmed
}

func (a *appender) round() bool {
	const depth = 20
	for !a.attempt(depth) {
		if a.t.Failed() || a.t.Context().Err() != nil {
			return false
		}
		time.Sleep(20 * time.Millisecond) // as a client backs off
	}
	time.Sleep(2 * time.Millisecond) // keeps the lists short
	return true
}

func (a *appender) attempt(depth int) (succeeded bool) {
	if a.conn == nil {
		conn, err := net.Dial("tcp", a.proxy.Addr)
		if err != nil {
			a.t.Error(err)
			return false
		}
		a.conn = redistest.Wrap(a.t, conn)
	}
	var pipeline strings.Builder
	first := a.last + 1
	for range depth {
		a.last++
		pipeline.WriteString(redistest.Encode("RPUSH", a.key, a.entry(a.last)) + redistest.Encode("LINDEX", a.key, "-1"))
	}
	_, _ = io.WriteString(a.conn.NetConn, pipeline.String()) // a failure shows in the read
	succeeded = true
	for n := first; n <= a.last; n++ {
		pushed, pushErr := a.conn.TryRead()
		read, err := a.conn.TryRead()
		_, isLength := integer(pushed)
		switch {
		case pushErr != nil || err != nil:
			a.conn.Close()
			a.conn = nil
			return false
		case isLength && read == bulk(a.entry(n)):
			a.acked = n
		case (pushed[0] == '-' || read[0] == '-') && !strings.Contains(pushed+read, "-MOVED"):
			succeeded = false
		default:
			a.t.Errorf("write %s got %q and %q", a.entry(n), pushed, read)
			return false
		}
	}
	return succeeded
}

func (a *appender) entry(n int) string { return a.key + "#" + strconv.Itoa(n) }

// verify checks that the list holds each write at most once and in order, up to the last.
// Replication is asynchronous, so a failover may lose some.
func (a *appender) verify(server *redistest.Server) {
	a.t.Helper()
	previous := 0
	for _, entry := range server.Client().LRange(a.t.Context(), a.key, 0, -1).Val() {
		n, err := strconv.Atoi(strings.TrimPrefix(entry, a.key+"#"))
		if err != nil || n <= previous {
			a.t.Fatalf("%s follows %s", entry, a.entry(previous))
		}
		previous = n
	}
	if previous != a.acked {
		a.t.Errorf("%s ends at %d, and the last write confirmed is %d", a.key, previous, a.acked)
	}
}

func startAppenders(t *testing.T, load *workers, proxy *harness.Proxy, prefixes ...string) (appenders []*appender) {
	for i, prefix := range prefixes {
		a := &appender{t: t, proxy: proxy, key: fmt.Sprintf("%slog%d", prefix, i)}
		appenders = append(appenders, a)
		load.start(t, a.round)
	}
	load.progress(t)
	return appenders
}

func awaitPromotion(t *testing.T, replica *redistest.Server) {
	t.Helper()
	harness.Eventually(t, "the replica is promoted", func() bool {
		// A sentinel closes the server's connections as it promotes it, so an error is no failure.
		return strings.Contains(replica.Client().Info(t.Context(), "replication").Val(), "role:master")
	})
}

func TestClusterPrimaryKilledUnderLoad(t *testing.T) {
	t.Parallel()
	s := startSite(t, 1, harness.Options{Threads: 2})
	var load workers
	appenders := startAppenders(t, &load, s.proxy, append(tags[:], tags[:]...)...)

	s.Primaries[0].Kill() // the seed, too
	awaitPromotion(t, s.Replicas[0])
	load.progress(t)

	// A planned failover: the old primary stays up, and redirects.
	do(t, s.Replicas[1], "CLUSTER", "FAILOVER")
	awaitPromotion(t, s.Replicas[1])
	load.progress(t)
	load.stop()
	for i, a := range appenders {
		a.verify([]*redistest.Server{s.Replicas[0], s.Replicas[1], s.Primaries[2]}[i%3])
	}
}

// awaitKeylessOnALiveNode waits until commands without keys are answered again. It takes the proxy
// a poll, and the wait for its answer, to tell a frozen node from a busy one. A PING that goes to the
// frozen node leaves its client stuck, so each try uses up one of clients.
func awaitKeylessOnALiveNode(t *testing.T, clients []*redistest.Conn) {
	t.Helper()
	for _, c := range clients {
		c.Send("PING")
		c.Timeout = harness.Timeout / time.Duration(len(clients))
		if reply, _ := c.TryRead(); reply == "+PONG\r\n" {
			return
		}
	}
	t.Fatal("commands without keys still go to the dead node")
}

func TestDeadShardHoldsUpNoOtherClient(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// With waits this long, a client that the dead shard held up would fail the test.
			s := startSite(t, 0, harness.Options{Config: "timeouts: {connect: 60s, hold: 60s, reply: 60s}"}, "--cluster-require-full-coverage", "no")
			old, stuck := s.proxy.Dial(), s.proxy.Dial()
			harness.Must(t, old, `MSET a 1 b 1 c 1 ; PING`)
			spare := make([]*redistest.Conn, 40)
			for i := range spare {
				spare[i] = s.proxy.Dial()
				harness.Must(t, spare[i], "PING")
			}
			fail(s.Primaries[0])
			stuck.Send("GET", "b")
			// A newcomer this much later makes the proxy ask the dead shard whether Redis wants a password.
			time.Sleep(250 * time.Millisecond)
			newcomer := s.proxy.Dial()
			newcomer.Send("INCR", "{c}new")

			harness.Expect(t, old, `INCR a ; MGET a c`, ":2", array(bulk("2"), bulk("1")))
			awaitKeylessOnALiveNode(t, spare)
			expectNext(t, newcomer, ":1\r\n")
			harness.Expect(t, s.proxy.Dial(), `HELLO 3 ; CLIENT SETNAME new ; PING ; INCR a ; SADD {c}s x ; SMEMBERS {c}s`, "%", ok, "+PONG", ":3", ":1", "~1")
			expectOneByOne(t, s.proxy.Dial(), `AUTH default any ; MULTI ; INCR a ; EXEC`, ok, ok, queued, array(":4\r\n"))
			harness.Expect(t, old, `PING ; PUBLISH news x`, "+PONG", ":0")
			if status, body := s.proxy.Get("/readyz"); status != http.StatusOK {
				t.Errorf("/readyz: %d %s", status, body)
			}
			s.proxy.Kill() // a graceful stop would wait for the stuck client
		})
	}
}
