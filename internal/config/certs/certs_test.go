package certs_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/test/redistest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// replace gives path the contents of another file.
func replace(t *testing.T, path, with string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+".new", must(os.ReadFile(with)), 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

// serve greets each client that passes the handshake with the name in that client's certificate.
func serve(t *testing.T, server *tls.Config) string {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", server))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			accepted, err := listener.Accept()
			if err != nil {
				return
			}
			if conn := accepted.(*tls.Conn); conn.Handshake() == nil {
				for _, cert := range conn.ConnectionState().PeerCertificates {
					_, _ = io.WriteString(conn, cert.Subject.CommonName) // the client notices a failure
				}
			}
			accepted.Close()
		}
	}()
	return listener.Addr().String()
}

// meet returns "<server's name> met <client's name>", or the error.
func meet(addr string, client *tls.Config) string {
	conn := tls.Client(must(net.Dial("tcp", addr)), certs.ForHost(client, addr))
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	if err != nil {
		return err.Error()
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName + " met " + string(greeting)
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestVerification(t *testing.T) {
	pki, stranger := redistest.NewPKI(t), redistest.NewPKI(t)
	addr := serve(t, must(certs.Server(pki.ServerCert, pki.ServerKey, pki.CA)))
	for files, want := range map[config.ClientTLS]string{
		{CA: pki.CA, Cert: pki.ClientCert, Key: pki.ClientKey}:           "server met client",
		{CA: pki.CA, Cert: stranger.ClientCert, Key: stranger.ClientKey}: "unknown certificate authority",
		{CA: pki.CA}:                         "certificate required",
		{CA: pki.CA, ServerName: "not.this"}: "not not.this",
		{CA: stranger.CA}:                    "failed to verify",
		{}:                                   "failed to verify",
	} {
		expect(t, meet(addr, must(certs.Client(files))), want)
	}

	cert, key := pki.Issue("elsewhere", "192.0.2.1")
	expect(t, meet(serve(t, must(certs.Server(cert, key, ""))), must(certs.Client(config.ClientTLS{CA: pki.CA}))), "not 127.0.0.1")
}

func TestRenewal(t *testing.T) {
	pki := redistest.NewPKI(t)
	addr := serve(t, must(certs.Server(pki.ServerCert, pki.ServerKey, pki.CA)))
	client := must(certs.Client(config.ClientTLS{CA: pki.CA, Cert: pki.ClientCert, Key: pki.ClientKey}))

	next := redistest.NewPKI(t)
	serverCert, serverKey := next.Issue("server2", "127.0.0.1")
	clientCert, clientKey := next.Issue("client2")
	replace(t, pki.ServerCert, serverCert)
	replace(t, pki.ClientCert, clientCert)
	expect(t, meet(addr, client), "server met client") // the keys do not match yet

	replace(t, pki.ServerKey, serverKey)
	replace(t, pki.ClientKey, clientKey)
	replace(t, pki.CA, next.CA)
	expect(t, meet(addr, client), "server2 met client2")

	if err := os.Remove(pki.CA); err != nil {
		t.Fatal(err)
	}
	expect(t, meet(addr, client), "server2 met client2")
}

func TestResumedSessionDoesNotOutliveItsCA(t *testing.T) {
	pki := redistest.NewPKI(t)
	addr := serve(t, must(certs.Server(pki.ServerCert, pki.ServerKey, pki.CA)))
	client := pki.ClientConfig()
	client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	expect(t, meet(addr, client), "server met client")
	replace(t, pki.CA, redistest.NewPKI(t).CA)
	expect(t, meet(addr, client), "remote error: tls")
}

func TestBadFiles(t *testing.T) {
	pki := redistest.NewPKI(t)
	for files, want := range map[config.ClientTLS]string{
		{CA: "/no/such/ca"}:                        "/no/such/ca: no such file",
		{CA: pki.ServerKey}:                        "holds no PEM certificate",
		{Cert: pki.ClientCert}:                     "set both",
		{Cert: pki.ClientCert, Key: pki.ServerKey}: "does not match",
	} {
		if _, err := certs.Client(files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", files, err, want)
		}
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	pki := redistest.NewPKI(t)
	for _, path := range []string{pki.CA, pki.ServerCert, pki.ServerKey} {
		text := "\uFEFF" + strings.ReplaceAll(string(must(os.ReadFile(path))), "\n", "\r\n")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	addr := serve(t, must(certs.Server(pki.ServerCert, pki.ServerKey, "")))
	expect(t, meet(addr, must(certs.Client(config.ClientTLS{CA: pki.CA}))), "server met")
}

func TestUpstreamReachesRedis(t *testing.T) {
	cfg := config.Default()
	if plain := must(certs.Upstream(cfg)); plain != nil {
		t.Fatal("TLS is on by default")
	}
	pki := redistest.NewPKI(t)
	cfg.Upstream = redistest.StartTLS(t, pki, "--tls-auth-clients", "yes").Address()
	cfg.UpstreamTLS = config.ClientTLS{CA: pki.CA, Cert: pki.ClientCert, Key: pki.ClientKey}
	client := redis.NewClient(cfg.Upstream.Options(must(certs.Upstream(cfg))))
	defer client.Close()
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
}
