package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/respguard/respguard/test/launch"
)

// Certificate is a self-signed P-256 certificate for loopback.
type Certificate struct {
	// File holds the certificate and its key.
	File string
	// Client trusts it, and speaks TLS 1.3 with X25519, which every proxy has.
	Client *tls.Config
}

// NewCertificate writes a Certificate to the scratch directory.
func (r *Rig) NewCertificate() (*Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.ParseIP(launch.Host)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(0, 1, 0),
	}
	template.Subject.CommonName = "bench"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(public)
	c := &Certificate{
		File: filepath.Join(r.Dir, "server.pem"),
		Client: &tls.Config{
			RootCAs: roots, ServerName: launch.Host,
			MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519},
		},
	}
	return c, os.WriteFile(c.File, slices.Concat(public, private), 0o600)
}
