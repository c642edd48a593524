//go:build linux

package safety

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const shortHold = "timeouts: {hold: 200ms}\n"

var mutualTLS = []string{"--tls-auth-clients", "yes"}

func serverTLS(pki *redistest.PKI, clientCA string) string {
	return fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}\n", pki.ServerCert, pki.ServerKey, clientCA)
}

func upstreamTLS(pki *redistest.PKI) string {
	return fmt.Sprintf("upstream_tls: {ca: %q, cert: %q, key: %q}\n", pki.CA, pki.ClientCert, pki.ClientKey)
}

// secure leaves the handshake to the first read or write.
func secure(t *testing.T, c *redistest.Conn, config *tls.Config) *redistest.Conn {
	return redistest.Wrap(t, tls.Client(c.NetConn, config))
}

func expectHandshakeFails(t *testing.T, c *redistest.Conn) {
	t.Helper()
	_, _ = c.NetConn.Write([]byte("SET k v\r\n")) // in TLS 1.3 a client hears of its rejection only when it reads
	if reply, err := c.TryRead(); err == nil || os.IsTimeout(err) {
		t.Fatalf("got %q and error %v", reply, err)
	}
}

// frontWithTLS has mutual TLS on both sides, under two CAs.
func frontWithTLS(t *testing.T, o harness.Options) (*redistest.Server, *harness.Proxy, func() *redistest.Conn) {
	outer, inner := redistest.NewPKI(t), redistest.NewPKI(t)
	server := redistest.StartTLS(t, inner, mutualTLS...)
	o.Upstream, o.Config = "rediss://"+server.Addr, o.Config+serverTLS(outer, outer.CA)+upstreamTLS(inner)
	p, config := harness.Start(t, o), outer.ClientConfig()
	return server, p, func() *redistest.Conn { return secure(t, p.Dial(), config) }
}

func TestGuardsAndSharingUnderTLS(t *testing.T) {
	t.Parallel()
	server, p, dial := frontWithTLS(t, harness.Options{})
	fillHash(t, server, "big")
	conns := make([]*redistest.Conn, 30)
	for i := range conns {
		conns[i] = dial()
		conns[i].Write(harness.Pipeline(fmt.Sprintf("ECHO a%d ; HLEN big ; ECHO b%d", i, i)))
	}
	for i, c := range conns {
		for _, want := range []string{bulk(fmt.Sprint("a", i)), ":10001\r\n", bulk(fmt.Sprint("b", i))} {
			expectReply(t, c, want)
		}
	}
	p.WaitMetric(1, "respguard_links")

	harness.Expect(t, conns[0], "HGETALL big ; KEYS * ; DEL big", "-BIGKEY", "-BIGKEY", ":1")
	harness.WaitStat(t, server, "cmdstat_unlink:calls=", 1)
	harness.WaitStat(t, server, "cmdstat_hgetall:calls=", 0)

	conns[1].Send("BLPOP", "list", "0")
	harness.WaitStat(t, server, "blocked_clients:", 1)
	conns[1].Close()
	harness.WaitStat(t, server, "blocked_clients:", 0)

	conns[2].Write(harness.Pipeline("INCR n ; INCR n"))
	conns[2].CloseWrite()
	expectReply(t, conns[2], ":1\r\n")
	expectReply(t, conns[2], ":2\r\n")
	conns[2].ExpectClosed()
	for _, c := range conns {
		c.Close()
	}
	expectNothingHeld(p)
}

func TestHugeValueStreamsUnderTLS(t *testing.T) {
	t.Parallel()
	server, p, dial := frontWithTLS(t, measured)
	streamHugeValue(t, server, p, dial, 100)
	expectPeakUnder(t, p, 75*mib)
}

// trickle sends a few bytes at a time, so that records arrive in pieces.
type trickle struct{ net.Conn }

func (c trickle) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 3) {
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func TestClientsOfATLSListener(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	server, p := harness.Front(t, harness.Options{Config: serverTLS(pki, pki.CA)})
	with := func(change func(*tls.Config)) *tls.Config {
		config := pki.ClientConfig()
		change(config)
		return config
	}
	silent := p.Dial() // its handshake must hold up no other

	foreign := redistest.NewPKI(t).ClientConfig().Certificates[0]
	expectHandshakeFails(t, secure(t, p.Dial(), with(func(c *tls.Config) { c.Certificates = nil })))
	expectHandshakeFails(t, secure(t, p.Dial(), with(func(c *tls.Config) {
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &foreign, nil }
	})))
	expectHandshakeFails(t, secure(t, p.Dial(), with(func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 })))
	expectHandshakeFails(t, p.Dial())
	waitClosedFor(p, "tls_handshake", 4)

	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		raw := p.Dial()
		c := redistest.Wrap(t, tls.Client(trickle{raw.NetConn}, with(func(c *tls.Config) { c.MaxVersion = version })))
		value := noise(20 * kib)
		c.Send("ECHO", value)
		expectReply(t, c, bulk(value))
		raw.Write("SET k v\r\n") // no record
		expectEnd(t, c)
		c.Close()
	}
	expectOnServer(t, server, "DBSIZE", ":0")
	silent.Close()
	expectNothingHeld(p)
}

func TestRedisCertificateIsVerified(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	server := redistest.StartTLS(t, pki, mutualTLS...)
	trusted, systemRoots := upstreamTLS(pki), redistest.NewPKI(t).AsSystemRoots()
	for name, c := range map[string]struct{ config, logged string }{
		"system roots":          {"", "unknown authority"},
		"another CA":            {strings.Replace(trusted, pki.CA, redistest.NewPKI(t).CA, 1), "unknown authority"},
		"another name":          {strings.Replace(trusted, "}", ", server_name: other.test}", 1), "other.test"},
		"no client certificate": {fmt.Sprintf("upstream_tls: {ca: %q}\n", pki.CA), `"level":"warn"`},
	} {
		t.Run(name, func(t *testing.T) {
			p := harness.Start(t, harness.Options{Upstream: "rediss://" + server.Addr, Config: shortHold + c.config, Env: systemRoots})
			client := p.Dial()
			client.Send("SET", "k", "v")
			client.ExpectClosed()
			p.WaitStderr(c.logged)
		})
	}
	harness.WaitStat(t, server, "cmdstat_set:calls=", 0)
}

func replaceWith(t *testing.T, path, source string) {
	text, err := os.ReadFile(source)
	check(t, err)
	writeFile(t, path, string(text))
}

func TestListenerCertificateReloads(t *testing.T) {
	t.Parallel()
	old, renewed := redistest.NewPKI(t), redistest.NewPKI(t)
	oldClient := old.ClientConfig()
	_, p := harness.Front(t, harness.Options{Config: serverTLS(old, old.CA)})
	connected := secure(t, p.Dial(), oldClient)
	harness.Expect(t, connected, "PING", pong)

	replaceWith(t, old.ServerCert, renewed.ServerCert)
	harness.Expect(t, secure(t, p.Dial(), oldClient), "PING", pong)
	p.WaitStderr("certificates not reloaded")

	replaceWith(t, old.ServerKey, renewed.ServerKey)
	replaceWith(t, old.CA, renewed.CA)
	harness.Expect(t, secure(t, p.Dial(), renewed.ClientConfig()), "PING", pong)
	oldClient.RootCAs = renewed.ClientConfig().RootCAs
	expectHandshakeFails(t, secure(t, p.Dial(), oldClient))
	harness.Expect(t, connected, "PING", pong)
}

func TestUpstreamCertificatesReload(t *testing.T) {
	t.Parallel()
	old, renewed := redistest.NewPKI(t), redistest.NewPKI(t)
	server := redistest.StartTLS(t, old, mutualTLS...)
	p := harness.Start(t, harness.Options{Upstream: "rediss://" + server.Addr, Config: longHold + "\n" + upstreamTLS(old)})
	c := served(t, p)
	killAndWait(server, p)
	for path, source := range map[string]string{
		old.CA: renewed.CA, old.ServerCert: renewed.ServerCert, old.ServerKey: renewed.ServerKey,
		old.ClientCert: renewed.ClientCert, old.ClientKey: renewed.ClientKey,
	} {
		replaceWith(t, path, source)
	}
	server.Restart()
	harness.Expect(t, c, "INCR n", ":1")
}
