//go:build linux

package safety

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// longShutdown is longer than any test waits, so an exit shows that the drain ended by itself.
const longShutdown = "timeouts: {shutdown: 60s}"

func beginShutdown(p *harness.Proxy) {
	p.Signal(syscall.SIGTERM)
	p.WaitLog(harness.Fields{"msg": "shutting down"})
}

func expectCleanExit(t *testing.T, p *harness.Proxy) {
	t.Helper()
	if code := p.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func expectClosedAndClose(conns ...*redistest.Conn) {
	for _, c := range conns {
		c.ExpectClosed()
		c.Close()
	}
}

func TestShutdownFinishesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	server, relay, p := frontThroughRelay(t, harness.Options{Threads: 2, Config: longShutdown})
	idle, subscriber, blocked, inTransaction := served(t, p), served(t, p), served(t, p), served(t, p)
	midRequest, midStream, waiting := served(t, p), served(t, p), served(t, p)
	harness.Expect(t, subscriber, "SUBSCRIBE news", "*3")
	blocked.Send("BLPOP", "list", "0")
	harness.WaitStat(t, server, "blocked_clients:", 1)
	harness.Must(t, inTransaction, "MULTI ; INCR a")
	small, large := redistest.Encode("INCR", "b"), redistest.Encode("SET", "c", noise(mib))
	midRequest.Write(small[:10])
	midStream.Write(large[:mib/2])
	waitReceived(p, "SET", 1)
	waitReadiness(t, p, http.StatusOK)

	relay.HoldReplies(true)
	waiting.Write(strings.Repeat(redistest.Encode("INCR", "d"), 100))
	waitUntilStill(t, p)
	beginShutdown(p)
	if status, _ := p.Get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz is %d", status)
	}
	expectClosedAndClose(idle, subscriber, blocked)
	relay.HoldReplies(false)

	for i := range 100 {
		expectReply(t, waiting, fmt.Sprintf(":%d\r\n", i+1))
	}
	harness.Expect(t, inTransaction, "INCR a ; EXEC", "+QUEUED", "*2\r\n:1\r\n:2\r\n")
	midRequest.Write(small[10:])
	expectReply(t, midRequest, ":1\r\n")
	midStream.Write(large[mib/2:])
	expectReply(t, midStream, ok)
	expectClosedAndClose(waiting, inTransaction, midRequest, midStream)
	expectCleanExit(t, p)
	expectOnServer(t, server, "RPUSH list x ; LLEN list ; STRLEN c", ":1", ":1", ":1048576")
}

func TestShutdownAnswersEveryCommandThatRan(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Threads: 2, Config: longShutdown})
	acknowledged := make([]int, 8)
	var clients sync.WaitGroup
	for i := range acknowledged {
		c := served(t, p)
		// Each keeps the pipe full, whatever is answered. An odd size ends writes in mid-command.
		requests := strings.Repeat(redistest.Encode("INCR", fmt.Sprint("n", i)), 1+i*i*7)
		clients.Go(func() {
			for err := error(nil); err == nil; time.Sleep(5 * time.Millisecond) {
				_, err = io.WriteString(c.NetConn, requests[:7])
				time.Sleep(time.Millisecond)
				_, _ = io.WriteString(c.NetConn, requests[7:])
			}
		})
		clients.Go(func() {
			defer c.Close()
			for {
				reply, err := c.TryRead()
				if reply == "" && errors.Is(err, io.EOF) {
					return
				}
				acknowledged[i]++
				if reply != fmt.Sprintf(":%d\r\n", acknowledged[i]) {
					t.Errorf("client %d: reply %d is %q, with error %v", i, acknowledged[i], reply, err)
					return
				}
			}
		})
	}
	beginShutdown(p)
	clients.Wait()
	expectCleanExit(t, p)
	for i, count := range acknowledged {
		expectOnServer(t, server, fmt.Sprint("GET n", i), bulk(fmt.Sprint(count)))
	}
}

func TestShutdownWaitsForASlowReader(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{Config: longShutdown})
	idle, c, value := served(t, p), served(t, p), noise(mib)
	c.Send("SET", "value", value)
	expectReply(t, c, ok)
	c.Write(strings.Repeat(redistest.Encode("GET", "value"), 30))
	waitUntilStill(t, p)
	beginShutdown(p)
	expectClosedAndClose(idle)
	expectStream(t, c, bulk(value), 30, 0)
	expectClosedAndClose(c)
	expectCleanExit(t, p)
}

func TestShutdownHasATimeLimit(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "timeouts: {shutdown: 300ms, reply: 0}"})
	waiting, inTransaction := served(t, p), served(t, p)
	harness.Must(t, inTransaction, "MULTI ; INCR n")
	server.Freeze()
	waiting.Send("ECHO", "never")
	waitReceived(p, "ECHO", 1)
	beginShutdown(p)
	expectCleanExit(t, p)
	p.WaitLog(harness.Fields{"msg": "closing clients that have not finished", "clients": 2})
	expectClosedAndClose(waiting, inTransaction)
	server.Thaw()
	expectOnServer(t, server, "EXISTS n", ":0")
}

// pingOnce connects, as a program that runs one command does.
func pingOnce(network, addr string) error {
	conn, err := net.DialTimeout(network, addr, harness.Timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Timeout))
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply := make([]byte, len(pong))
	if _, err := io.ReadFull(conn, reply); err != nil || string(reply) != pong {
		return errors.Join(fmt.Errorf("the reply is %q", reply), err)
	}
	return nil
}

func TestTakeoverRefusesNoConnection(t *testing.T) {
	t.Parallel()
	for network, addr := range map[string]string{"tcp": freeAddr(t), "unix": filepath.Join(t.TempDir(), "s")} {
		t.Run(network, func(t *testing.T) {
			server := redistest.Start(t)
			options := harness.Options{Upstream: server.Addr, Listen: addr, Admin: freeAddr(t), Config: longShutdown}
			p := harness.Start(t, options)

			var answered atomic.Int64
			var stop atomic.Bool
			var clients sync.WaitGroup
			defer clients.Wait()
			defer stop.Store(true)
			for range 8 {
				clients.Go(func() {
					for ; !stop.Load(); time.Sleep(2 * time.Millisecond) {
						if err := pingOnce(network, addr); err != nil {
							t.Error(err)
						}
						answered.Add(1)
					}
				})
			}
			letSomeThrough := func() {
				before := answered.Load()
				harness.Eventually(t, "connections", func() bool { return answered.Load() > before+100 })
			}
			for range 2 {
				letSomeThrough()
				successor := harness.Start(t, options)
				letSomeThrough()
				beginShutdown(p)
				expectCleanExit(t, p)
				p = successor
			}
			letSomeThrough()
			waitReadiness(t, p, http.StatusOK)
			t.Logf("%d connections through two takeovers", answered.Load())
		})
	}
}
