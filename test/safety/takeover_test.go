//go:build linux

package safety

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/topology/takeover"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// expectRefusalToStart runs serve, which must exit with an error that holds every wanted text.
func expectRefusalToStart(t *testing.T, o harness.Options, wanted ...string) {
	t.Helper()
	result := harness.Run(t, append([]string{"serve", "--upstream", o.Upstream, "--listen", o.Listen, "--admin", o.Admin}, o.Flags...)...)
	for _, want := range wanted {
		if result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Fatalf("exit code %d with %q, want 1 with %q", result.Code, result.Stderr, want)
		}
	}
}

func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "takeover") // t.TempDir can be too long for a socket
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func TestTakeoverNeedsTheSameUpstreamOrTheFlag(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	for name, old := range map[string]harness.Options{
		"tcp":        {Listen: freeAddr(t), Admin: freeAddr(t)},
		"admin off":  {Listen: freeAddr(t), Admin: "off"},
		"unix":       {Listen: socketPath(t), Admin: "off"},
		"mutual TLS": {Listen: freeAddr(t), Admin: "off", Config: serverTLS(pki, pki.CA)},
		"admin only": {Listen: "127.0.0.1:0", Admin: freeAddr(t)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The proxies have no login, so Redis can tell them nothing.
			first, second := redistest.Start(t, "--requirepass", "secret"), redistest.Start(t)
			old.Upstream = first.Addr
			p := harness.Start(t, old)

			other := old
			other.Upstream = second.Addr
			expectRefusalToStart(t, other, first.Addr, second.Addr, "--takeover")
			if old.Config == "" {
				harness.Expect(t, p.Dial(), "PING", "-NOAUTH")
			}

			successor := harness.Start(t, old)
			p.Stop()
			other.Flags, other.Config = []string{"--takeover"}, ""
			last := harness.Start(t, other)
			successor.Stop()
			harness.Expect(t, last.Dial(), "SET k v", ok)
			expectOnServer(t, second, "GET k", bulk("v"))
		})
	}
}

func TestTakeoverKnowsOneRedisByTwoAddresses(t *testing.T) {
	t.Parallel()
	o := harness.Options{Listen: freeAddr(t), Admin: freeAddr(t)}
	server, p := harness.Front(t, o)
	o.Upstream = "localhost:" + strconv.Itoa(server.Port)
	successor := harness.Start(t, o)
	p.Stop()
	served(t, successor)
}

func TestAProxyThatIsShuttingDownIsInNobodysWay(t *testing.T) {
	t.Parallel()
	o := harness.Options{Listen: freeAddr(t), Admin: freeAddr(t), Config: longShutdown}
	_, p := harness.Front(t, o)
	harness.Must(t, p.Dial(), "MULTI ; INCR n")
	beginShutdown(p)
	_, successor := harness.Front(t, o)
	served(t, successor)
}

// startEarlierVersion listens on path as a respguard does that takes the Question
// for a command: the proxy behind it does so when anything comes first.
func startEarlierVersion(t *testing.T, path string, p *harness.Proxy) {
	listener, err := net.Listen("unix", path)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		if proxy, err := net.Dial("tcp", p.Addr); err == nil {
			defer proxy.Close()
			go func() { _, _ = io.Copy(client, proxy) }()
			_, _ = io.Copy(proxy, io.MultiReader(bytes.NewReader([]byte("\n")), client))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
}

func TestTakeoverFromAVersionThatDoesNotTellItsUpstream(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{})
	path := socketPath(t)
	startEarlierVersion(t, path, p)
	redistest.Dial(t, path).Write(takeover.Question)
	p.WaitMetric(1, "respguard_commands_total")

	expectRefusalToStart(t, harness.Options{Upstream: redistest.Start(t).Addr, Listen: path, Admin: "off"}, "a respguard is running there", "--takeover")
	successor := harness.Start(t, harness.Options{Upstream: server.Addr, Listen: path})
	p.Kill()
	served(t, successor)
}

func TestAnotherProgramKeepsItsAddress(t *testing.T) {
	t.Parallel()
	path := socketPath(t)
	server := redistest.Start(t, "--unixsocket", path)
	for _, flags := range [][]string{nil, {"--takeover"}} {
		expectRefusalToStart(t, harness.Options{Upstream: server.Addr, Listen: "unix://" + path, Admin: "off", Flags: flags}, "does not answer as respguard")
		expectRefusalToStart(t, harness.Options{Upstream: "unix://" + path, Listen: server.Addr, Admin: "off", Flags: flags}, "address already in use")
	}
	harness.Expect(t, redistest.Dial(t, path), "PING", pong)

	// Once it has died, its socket file is in nobody's way.
	server.Kill()
	_, p := harness.Front(t, harness.Options{Listen: path})
	served(t, p)
}
