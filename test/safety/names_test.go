//go:build linux

package safety

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const oldHost, newHost = "127.0.0.1", "127.0.0.3"

// nameServer gives one address for every name, or says that there is no such name.
type nameServer struct {
	addr   string
	answer atomic.Pointer[netip.Addr]
}

func startNameServer(t *testing.T) *nameServer {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s := &nameServer{addr: conn.LocalAddr().String()}
	go func() {
		packet := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(s.respond(packet[:n]), from)
		}
	}()
	return s
}

func (s *nameServer) pointAt(host string) { s.answer.Store(new(netip.MustParseAddr(host))) }

func (s *nameServer) respond(query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	m.Response, m.Authoritative = true, true
	if question, answer := m.Questions[0], s.answer.Load(); answer == nil {
		m.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
		m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: answer.As4()}}}
	}
	packet, _ := m.Pack()
	return packet
}

// buildWithOwnResolver builds respguard with testdata/resolver.go added, since
// nothing else points a Go program at a name server without changing the host.
func buildWithOwnResolver(t *testing.T) string {
	here, err := os.Getwd()
	check(t, err)
	command, dir := filepath.Join(here, "..", "..", "cmd", "respguard"), t.TempDir()
	overlay, err := json.Marshal(map[string]any{
		"Replace": map[string]string{filepath.Join(command, "resolver.go"): filepath.Join(here, "testdata", "resolver.go")},
	})
	check(t, err)
	overlayPath, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "respguard")
	check(t, os.WriteFile(overlayPath, overlay, 0o600))
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-overlay", overlayPath, "-o", binary, command).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

// twoHosts is a proxy whose upstream is a name, and two servers on one port that the name can stand for.
type twoHosts struct {
	*harness.Proxy
	names    *nameServer
	old      *redistest.Server
	operator *redistest.Conn // on the new server
}

func startTwoHosts(t *testing.T, program, pointsAt string) twoHosts {
	h := twoHosts{names: startNameServer(t), old: redistest.Start(t)}
	port := strconv.Itoa(h.old.Port)
	redistest.Start(t, "--bind", newHost, "--port", port, "--protected-mode", "no")
	h.operator = redistest.Dial(t, net.JoinHostPort(newHost, port))
	harness.Must(t, h.operator, "SET host new")
	expectOnServer(t, h.old, "SET host old", ok)
	if pointsAt != "" {
		h.names.pointAt(pointsAt)
	}
	h.Proxy = harness.Start(t, harness.Options{
		Program: program, Upstream: "redis.test:" + port, Config: longHold, Env: []string{"TEST_NAME_SERVER=" + h.names.addr},
	})
	return h
}

func (h twoHosts) demoteOld(t *testing.T) {
	expectOnServer(t, h.old, fmt.Sprintf("REPLICAOF %s %d", newHost, h.old.Port), ok)
}

func TestUpstreamName(t *testing.T) {
	t.Parallel()
	program := buildWithOwnResolver(t)

	t.Run("does not resolve at first", func(t *testing.T) {
		t.Parallel()
		h := startTwoHosts(t, program, "")
		waitReadiness(t, h.Proxy, http.StatusServiceUnavailable)
		h.WaitStderr("no such host")
		c := h.Dial()
		c.Send("GET", "host")
		waitUntilStill(t, h.Proxy)
		h.names.pointAt(oldHost)
		expectReply(t, c, bulk("old"))
		waitReadiness(t, h.Proxy, http.StatusOK)
	})

	t.Run("moves after its server has died", func(t *testing.T) {
		t.Parallel()
		h := startTwoHosts(t, program, oldHost)
		c := served(t, h.Proxy)
		killAndWait(h.old, h.Proxy)
		c.Send("GET", "host")
		waitFailedDials(t, h.Proxy, 2)
		h.names.pointAt(newHost)
		expectReply(t, c, bulk("new"))
	})

	t.Run("moves before its server is demoted", func(t *testing.T) {
		t.Parallel()
		h := startTwoHosts(t, program, oldHost)
		c := served(t, h.Proxy)
		h.names.pointAt(newHost)
		h.demoteOld(t)
		harness.Expect(t, c, "INCR n", "-READONLY")
		harness.Expect(t, c, "INCR n", ":1")
		harness.Expect(t, h.operator, "GET n", bulk("1"))
	})

	// The usual order in a managed service's failover: the record lags behind.
	t.Run("moves after its server is demoted", func(t *testing.T) {
		t.Parallel()
		h := startTwoHosts(t, program, oldHost)
		c := served(t, h.Proxy)
		h.demoteOld(t)
		harness.Expect(t, c, "INCR n", "-READONLY")
		harness.Expect(t, c, "INCR n", "-READONLY")
		h.names.pointAt(newHost)
		harness.Eventually(t, "a write to reach the new primary", func() bool { return !strings.HasPrefix(c.Do("INCR", "n"), "-READONLY") })
		harness.Expect(t, h.operator, "GET n", bulk("1"))
	})

	// A shared link on one server and a dedicated one on the other would split a client's writes between them.
	t.Run("moves while its server stays a primary", func(t *testing.T) {
		t.Parallel()
		h := startTwoHosts(t, program, oldHost)
		c := served(t, h.Proxy)
		h.names.pointAt(newHost)
		harness.Expect(t, c, "WATCH host ; GET host ; UNWATCH", ok, bulk("new"), ok)
		harness.Expect(t, c, "GET host", bulk("new"))
	})
}
