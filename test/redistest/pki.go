package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// PKI is a private CA with a server and a client certificate. The fields are paths of PEM files.
type PKI struct {
	CA                    string
	ServerCert, ServerKey string // for localhost, 127.0.0.1 and ::1
	ClientCert, ClientKey string

	t       testing.TB
	dir     string
	root    *x509.Certificate
	rootKey *ecdsa.PrivateKey
}

// NewPKI makes a CA that no other PKI trusts.
func NewPKI(t testing.TB) *PKI {
	t.Helper()
	p := &PKI{t: t, dir: t.TempDir()}
	p.CA = filepath.Join(p.dir, "ca.crt")
	p.root, p.rootKey = p.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "redistest CA " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	p.write(p.CA, "CERTIFICATE", p.root.Raw)
	p.ServerCert, p.ServerKey = p.Issue("server", "localhost", "127.0.0.1", "::1")
	p.ClientCert, p.ClientKey = p.Issue("client")
	return p
}

// Issue writes a new certificate for hosts, good for servers and clients, and its key.
// Issuing the same name again replaces its files, as a renewal does.
func (p *PKI) Issue(name string, hosts ...string) (certFile, keyFile string) {
	p.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, key := p.sign(template)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	p.must(err)
	certFile, keyFile = filepath.Join(p.dir, name+".crt"), filepath.Join(p.dir, name+".key")
	p.write(certFile, "CERTIFICATE", cert.Raw)
	p.write(keyFile, "PRIVATE KEY", keyDER)
	return certFile, keyFile
}

// ClientConfig trusts the CA, expects the server certificate and presents the client certificate.
func (p *PKI) ClientConfig() *tls.Config {
	p.t.Helper()
	pair, err := tls.LoadX509KeyPair(p.ClientCert, p.ClientKey)
	p.must(err)
	roots := x509.NewCertPool()
	roots.AddCert(p.root)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, ServerName: "localhost", MinVersion: tls.VersionTLS12}
}

// sign makes a key and its certificate, which is self-signed while there is no root yet.
func (p *PKI) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	p.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p.must(err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	parent, parentKey := p.root, p.rootKey
	if parent == nil {
		parent, parentKey = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	p.must(err)
	cert, err := x509.ParseCertificate(der)
	p.must(err)
	return cert, key
}

func (p *PKI) write(path, kind string, der []byte) {
	p.t.Helper()
	p.must(os.WriteFile(path+".new", pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	p.must(os.Rename(path+".new", path))
}

func (p *PKI) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("redistest: %v", err)
	}
}

// AsSystemRoots returns the variables that make CA a Go program's only system root on Linux. Parsing
// the real ones under the race detector can take a busy machine longer than a connection may.
func (p *PKI) AsSystemRoots() []string {
	return []string{"SSL_CERT_FILE=" + p.CA, "SSL_CERT_DIR=" + p.t.TempDir()}
}
