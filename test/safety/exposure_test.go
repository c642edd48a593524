//go:build linux

package safety

import (
	"net"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const trustRemote = "trust_remote_clients: true\n"

// dialRemote connects from 127.0.0.2, which Redis takes for another host before 7.2.
func dialRemote(t *testing.T, addr string) *redistest.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	conn, err := dialer.Dial("tcp", addr)
	check(t, err)
	return redistest.Wrap(t, conn)
}

// lastReply sends commands one by one, and returns the last reply before the end or a close.
func lastReply(c *redistest.Conn, commands string) (last string) {
	for _, args := range harness.Commands(commands) {
		_, _ = c.NetConn.Write([]byte(redistest.Encode(args...))) // the read shows a close
		reply, err := c.TryRead()
		if err != nil {
			break
		}
		last = reply
	}
	return last
}

func TestProtectedModeHolds(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{Config: "mode: enforce"}, append([]string{"--protected-mode", "yes"}, addAlice...)...)
	local := served(t, p)
	want := "-DENIED"
	if server.AtLeast(7, 2) {
		want = ok
		harness.Expect(t, dialRemote(t, server.Addr), "SET k v", want)
	}
	for _, commands := range []string{"SET k v", "AUTH default any ; SET k v", "HELLO 3 AUTH alice secret ; SET k v", "RESET ; SET k v"} {
		if got := lastReply(dialRemote(t, p.Addr), commands); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", commands, got, want)
		}
	}
	if want != ok {
		harness.Expect(t, local, "EXISTS k", ":0")
		waitClosedFor(p, "protected_mode", 4)
	}

	harness.Must(t, local, "CONFIG SET protected-mode no")
	harness.Expect(t, dialRemote(t, p.Addr), "PING", pong)

	harness.Must(t, local, "CONFIG SET protected-mode yes")
	p.Reload(trustRemote)
	harness.Eventually(t, "remote clients to be trusted", func() bool { return lastReply(dialRemote(t, p.Addr), "PING") == pong })
}

func TestPasswordLiftsProtectedMode(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{}, "--protected-mode", "yes", "--requirepass", "secret")
	harness.Expect(t, dialRemote(t, p.Addr), "GET k ; AUTH secret ; GET k", "-NOAUTH", ok, null)
}

func TestLocalOnlyCommandsStayLocal(t *testing.T) {
	t.Parallel()
	args := []string{"--requirepass", "secret"}
	if redistest.Installed(t).AtLeast(7, 0) {
		args = append(args, "--enable-debug-command", "local", "--enable-protected-configs", "local")
	}
	server, p := harness.Front(t, harness.Options{}, args...)
	const debug = "DEBUG SET-ACTIVE-EXPIRE 1"
	harness.Expect(t, p.Dial(), "AUTH secret ; "+debug, ok, ok)
	for _, commands := range []string{
		"AUTH secret ; " + debug,
		"AUTH secret ; CONFIG SET dbfilename other.rdb",
		"AUTH secret ; MULTI ; " + debug + " ; EXEC",
		"AUTH secret ; REPLCONF capa eof ; " + debug,
		// In these the proxy does not see the login succeed.
		"REPLCONF capa eof ; AUTH secret ; " + debug,
		`CLIENT ID ; HELLO 2 AUTH default secret SETNAME "bad name" ; ` + debug,
	} {
		direct, proxied := lastReply(dialRemote(t, server.Addr), commands), lastReply(dialRemote(t, p.Addr), commands)
		if (direct[0] == '-') != (proxied[0] == '-') {
			t.Errorf("%s: Redis ends with %q, and the proxy with %q", commands, direct, proxied)
		}
	}
}

func TestCertificateIsNotLent(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	users := append([]string{"--user", "open", "on", "nopass", "~*", "+@all", "--protected-mode", "no"}, append(addAlice, mutualTLS...)...)
	for name, args := range map[string][]string{"no password": nil, "password": {"--requirepass", "secret"}} {
		t.Run(name, func(t *testing.T) {
			server := redistest.StartTLS(t, pki, append(args, users...)...)
			p := harness.Start(t, harness.Options{Upstream: "rediss://" + server.Addr, Config: upstreamTLS(pki)})
			harness.Expect(t, p.Dial(), "AUTH open any ; PING", ok, pong)
			harness.Expect(t, dialRemote(t, p.Addr), "AUTH alice secret ; PING", ok, pong)
			for _, login := range []string{
				"PING", "AUTH default any", "AUTH open any", "HELLO 3 AUTH open any", "AUTH alice wrong", "AUTH alice secret ; RESET",
				"CLIENT ID ; AUTH open any", "REPLCONF capa eof ; AUTH open any", `CLIENT ID ; HELLO 2 AUTH open any SETNAME "bad name"`,
			} {
				if got := lastReply(dialRemote(t, p.Addr), login+" ; SET k v"); got == ok {
					t.Errorf("a remote client wrote after %s", login)
				}
			}
			if writes := harness.Stat(t, server, "cmdstat_set:calls="); writes != 0 {
				t.Errorf("Redis ran %d writes", writes)
			}
		})
	}
}

func TestCertificateIsLentToThoseWhoMayHaveIt(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	upstream := "rediss://" + redistest.StartTLS(t, pki, append([]string{"--protected-mode", "no"}, mutualTLS...)...).Addr
	remoteClientOf := func(config string) *redistest.Conn {
		return dialRemote(t, harness.Start(t, harness.Options{Upstream: upstream, Config: config + upstreamTLS(pki)}).Addr)
	}
	harness.Expect(t, remoteClientOf(trustRemote), "PING", pong)
	harness.Expect(t, secure(t, remoteClientOf(serverTLS(pki, pki.CA)), pki.ClientConfig()), "PING", pong)
	harness.Expect(t, secure(t, remoteClientOf(serverTLS(pki, "")), pki.ClientConfig()), "PING", "-NOAUTH")
}

func TestHTTPRunsNothing(t *testing.T) {
	t.Parallel()
	_, relay, p := frontThroughRelay(t, harness.Options{}, "--lazyfree-lazy-expire", "no")
	p.WaitStderr("lazyfree settings are off") // so the proxy's own CONFIG GET is not among the requests below
	bystander := served(t, p)
	const body = "\r\nSET k v\r\n"
	requests := []string{
		"POST / HTTP/1.1\r\nHost: localhost\r\n" + body,
		"GET /k HTTP/1.1\r\nHost: localhost\r\n" + body,
		"PUT /k HTTP/1.0\r\n" + body,
		"OPTIONS * HTTP/1.1\r\n" + body,
		"PRI * HTTP/2.0\r\n\r\nSM\r\n" + body,
		"host: localhost\r\n" + body,
	}
	relay.Forget()
	for _, request := range requests {
		c := p.Dial()
		c.Write(request)
		c.ExpectClosed()
	}
	waitClosedFor(p, "http_request", len(requests))
	for _, request := range relay.Requests() {
		if !request.Is("HELLO") {
			t.Errorf("Redis was sent %q", request.Args)
		}
	}
	harness.Expect(t, bystander, "EXISTS k", ":0")
}
