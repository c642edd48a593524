package compat

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// A twin holds the same conversation, in lock step, with a bare Redis and
// with another behind the proxy. After each step every client must have got
// the same bytes, and both servers must be in the same state.
type twin struct {
	t       *testing.T
	socket  string          // the bare server's
	bare    *redistest.Conn // administers the bare server
	behind  *redistest.Conn // administers the proxy's server, directly
	proxy   *harness.Proxy
	clients map[string]*pair
	history []string
}

// pair is one client's two connections.
type pair struct {
	direct  *net.UnixConn
	proxied *net.TCPConn
	owed    []byte // what Redis sent in this step
	ended   bool   // Redis has closed the connection
}

// closed stands for the end of a connection in what a step returns.
const closed = "<closed>"

var helloID = regexp.MustCompile(`\$2\r\nid\r\n:\d+\r\n`)

// infoNumbers returns the value of each named field of an INFO reply, or 0 for one that this server lacks.
func infoNumbers(info string, names ...string) []int {
	numbers := make([]int, len(names))
	for i, name := range names {
		_, rest, _ := strings.Cut(info, "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\r")
		numbers[i], _ = strconv.Atoi(value)
	}
	return numbers
}

// withoutIDs hides the one part of a reply that no two connections share.
func withoutIDs(replies []byte) string {
	return helloID.ReplaceAllLiteralString(string(replies), "<id>")
}

// withAndWithoutSharing runs a test under both settings.
func withAndWithoutSharing(t *testing.T, test func(t *testing.T, o harness.Options)) {
	t.Helper()
	t.Parallel()
	for _, sharing := range []bool{true, false} {
		t.Run(fmt.Sprint("sharing=", sharing), func(t *testing.T) {
			t.Parallel()
			test(t, harness.Options{Config: fmt.Sprintln("sharing:", sharing)})
		})
	}
}

// startOnSocket starts a server that also listens on a Unix socket.
func startOnSocket(t *testing.T, args ...string) (server *redistest.Server, socket string) {
	t.Helper()
	server = redistest.Start(t, append([]string{"--unixsocket", "redis.sock"}, args...)...)
	socket = filepath.Join(server.Dir, "redis.sock")
	harness.Eventually(t, "the Unix socket", func() bool { _, err := os.Stat(socket); return err == nil })
	return server, socket
}

func newTwin(t *testing.T, o harness.Options, serverArgs ...string) *twin {
	t.Helper()
	_, socket := startOnSocket(t, serverArgs...)
	server, proxy := harness.Front(t, o, serverArgs...)
	w := &twin{
		t: t, socket: socket, proxy: proxy, clients: map[string]*pair{},
		bare: redistest.Dial(t, socket), behind: redistest.Dial(t, server.Addr),
	}
	if password := server.Address().Password; password != "" {
		w.administer("AUTH " + password)
	}
	return w
}

// play runs a script, one step a line:
//
//	a: SET k v ; GET k    client a, connected on first use, sends these in one write
//	a: raw "PING\r\n"     or these bytes
//	a: await              waits for something that takes time
//	a: close              leaves; the name can be used anew
//	a: half-close
//	server: FLUSHALL      both servers get this directly
//	sleep: 250ms
//
// A step may end in `=> text`, which the client must then have received. That
// pins down that the script does on Redis what it is meant to.
func (w *twin) play(script string) {
	w.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		line, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		name, action, _ := strings.Cut(line, ": ")
		if got := w.step(name, action); !strings.Contains(got, want) {
			w.fail("the script expects %q, but Redis itself sent %.300q", want, got)
		}
	}
	w.finish()
}

// step runs one line of a script, and returns what that client received.
func (w *twin) step(name, action string) string {
	w.t.Helper()
	w.history = append(w.history, fmt.Sprintf("%s: %.300s", name, action))
	switch {
	case name == "server":
		w.administer(action)
	case name == "sleep":
		pause, err := time.ParseDuration(action)
		w.check(err)
		time.Sleep(pause)
	case action == "await":
		c := w.client(name)
		harness.Eventually(w.t, "Redis to answer "+name, func() bool { return c.collect() })
	case action == "close":
		w.disconnect(name)
	case action == "half-close":
		c := w.client(name)
		w.check(errors.Join(c.direct.CloseWrite(), c.proxied.CloseWrite()))
	case strings.HasPrefix(action, "raw "):
		w.send(w.client(name), harness.Commands(action)[0][1])
	default:
		w.send(w.client(name), harness.Pipeline(action))
	}
	return w.compare()[name]
}

// disconnect closes a client, and returns once both the bare server and the proxy know of it.
func (w *twin) disconnect(name string) {
	w.t.Helper()
	c := w.client(name)
	// Close alone takes effect late if another test is starting a process, which holds a copy of every socket for a moment.
	_ = c.direct.CloseWrite() // fails only if Redis has closed it first
	w.check(errors.Join(c.direct.Close(), c.proxied.Close()))
	delete(w.clients, name)
	harness.Eventually(w.t, "the proxy to see "+name+" close", func() bool {
		return int(w.proxy.Metric("respguard_clients")) <= len(w.clients)
	})
}

func (w *twin) administer(commands string) {
	w.t.Helper()
	harness.Must(w.t, w.bare, commands)
	harness.Must(w.t, w.behind, commands)
}

func (w *twin) client(name string) *pair {
	if w.clients[name] == nil {
		w.clients[name] = &pair{
			direct:  redistest.Dial(w.t, w.socket).NetConn.(*net.UnixConn),
			proxied: w.proxy.Dial().NetConn.(*net.TCPConn),
		}
	}
	return w.clients[name]
}

// send ignores write errors: a connection that closes early shows in compare.
func (w *twin) send(c *pair, wire string) {
	for _, conn := range []net.Conn{c.direct, c.proxied} {
		_ = conn.SetWriteDeadline(time.Now().Add(harness.Timeout))
		_, _ = io.WriteString(conn, wire)
	}
}

// compare holds the proxy to all that Redis did in this step, and returns it by client.
func (w *twin) compare() map[string]string {
	w.t.Helper()
	w.settle()
	received := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(w.clients)) {
		c := w.clients[name]
		want := withoutIDs(c.owed)
		if got := readUntil(c.proxied, want); got != want {
			w.fail("client %s: %s", name, difference(got, want))
		}
		received[name], c.owed = want, nil
		if c.ended {
			delete(w.clients, name)
		}
	}
	want := w.state(w.bare)
	for deadline := time.Now().Add(harness.Timeout); ; time.Sleep(time.Millisecond) {
		got := w.state(w.behind)
		if got == want {
			return received
		}
		if time.Now().After(deadline) {
			w.fail("the servers' states differ: %s", difference(got, want))
		}
	}
}

// settle collects the bare server's output until it does no I/O but for our
// question. Unix sockets deliver at once, so nothing is then under way.
func (w *twin) settle() {
	const ownReadAndWrite = 2
	for previous, calm := 0, 0; calm < 2; {
		counts := infoNumbers(w.bare.Do("INFO", "stats"), "total_reads_processed", "total_writes_processed")
		count := counts[0] + counts[1]
		calm++
		if count != previous+ownReadAndWrite {
			calm = 0
		}
		previous = count
		for _, c := range w.clients {
			if c.collect() {
				calm = 0
			}
		}
	}
}

// state sums up a server's data, and the clients that wait or listen there.
func (w *twin) state(admin *redistest.Conn) string {
	replies := harness.Ask(w.t, admin, "INFO clients ; INFO stats ; PUBSUB NUMSUB news sport ; DEBUG DIGEST")
	names := []string{"blocked_clients", "tracking_clients", "pubsub_channels", "pubsub_patterns", "pubsubshard_channels"}
	return fmt.Sprint(names, infoNumbers(replies[0]+replies[1], names...), replies[2:])
}

// finish checks that the proxy has nothing more to say, and has closed no one.
func (w *twin) finish() {
	w.t.Helper()
	time.Sleep(10 * time.Millisecond)
	for name, c := range w.clients {
		if extra := readAvailable(c.proxied); len(extra) > 0 {
			w.fail("client %s also got %.300q", name, extra)
		}
	}
}

func (w *twin) check(err error) {
	w.t.Helper()
	if err != nil {
		w.fail("%v", err)
	}
}

func (w *twin) fail(format string, args ...any) {
	w.t.Helper()
	recent := w.history[max(0, len(w.history)-60):]
	w.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(recent, "\n"))
}

// collect takes what Redis has sent, and reports whether there was anything.
func (c *pair) collect() bool {
	if c.ended {
		return false
	}
	data := readAvailable(c.direct)
	c.owed, c.ended = append(c.owed, data...), string(data) == closed
	return len(data) > 0
}

// readBuffers saves an allocation for each of the many reads that find nothing.
var readBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// readAvailable reads once without waiting.
func readAvailable(conn interface {
	net.Conn
	syscall.Conn
},
) []byte {
	buffer := readBuffers.Get().(*[16 << 10]byte)
	defer readBuffers.Put(buffer)
	n := 0
	_ = conn.SetReadDeadline(time.Time{})
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, err = syscall.Read(int(fd), buffer[:])
			return true
		})
	}
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return nil
	case n <= 0:
		return []byte(closed)
	}
	return slices.Clone(buffer[:n])
}

// readUntil reads until it has as much as is wanted, or no more comes.
func readUntil(conn net.Conn, want string) string {
	var got []byte
	_ = conn.SetReadDeadline(time.Now().Add(harness.Timeout))
	// Ids only shrink, so the costly comparison waits until there are enough bytes.
	for len(got) < len(want) || len(withoutIDs(got)) < len(want) {
		got = slices.Grow(got, max(4<<10, len(want)-len(got)))
		n, err := conn.Read(got[len(got):cap(got)])
		got = got[:len(got)+n]
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			got = append(got, closed...)
			break
		}
	}
	return withoutIDs(got)
}

// difference shows two streams around the place where they part.
func difference(got, want string) string {
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(0, at-120)
	return fmt.Sprintf("at byte %d\nproxy: %.400q\nRedis: %.400q", at, got[from:], want[from:])
}

// scripts plays each script on a twin of its own, with and without sharing.
func scripts(t *testing.T, byName map[string]string, serverArgs ...string) {
	t.Helper()
	t.Parallel()
	for name, script := range byName {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
				newTwin(t, o, serverArgs...).play(script)
			})
		})
	}
}
