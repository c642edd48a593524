// Package certs builds TLS configurations from PEM files, and re-reads the files when they change.
// Verification is always on.
package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
)

// Server returns the configuration for a listener. With clientCA, each client must show a certificate that it signed.
func Server(cert, key, clientCA string) (*tls.Config, error) {
	current, err := newReloading(func() (*tls.Config, error) {
		pair, err := loadPair(cert, key)
		if err != nil {
			return nil, err
		}
		c := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*pair}}
		if clientCA != "" {
			c.ClientAuth = tls.RequireAndVerifyClientCert
			c.ClientCAs, err = loadCA(clientCA)
		}
		return c, err
	}, cert, key, clientCA)
	if err != nil {
		return nil, err
	}
	return following(current), nil
}

// Client returns the configuration for dialling servers. Pass it through ForHost at every dial:
// that names the host to verify and picks up a changed CA file, which a plain Clone cannot.
func Client(files config.ClientTLS) (*tls.Config, error) {
	var ownCertificate func(*tls.CertificateRequestInfo) (*tls.Certificate, error)
	if files.Cert != "" || files.Key != "" {
		pair, err := newReloading(func() (*tls.Certificate, error) { return loadPair(files.Cert, files.Key) }, files.Cert, files.Key)
		if err != nil {
			return nil, err
		}
		ownCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.get(), nil }
	}
	current, err := newReloading(func() (c *tls.Config, err error) {
		c = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: files.ServerName, GetClientCertificate: ownCertificate}
		if files.CA != "" {
			c.RootCAs, err = loadCA(files.CA)
		}
		return c, err
	}, files.CA)
	if err != nil {
		return nil, err
	}
	return following(current), nil
}

// Upstream is Client for cfg's upstream. It returns nil when that speaks plain text.
func Upstream(cfg *config.Config) (*tls.Config, error) {
	if !cfg.Upstream.TLS && !cfg.UpstreamTLS.IsSet() {
		return nil, nil
	}
	c, err := Client(cfg.UpstreamTLS)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", UpstreamSection, err)
	}
	return c, nil
}

// ForHost returns the configuration for one dial to addr (host:port), from one that Client returned.
func ForHost(base *tls.Config, addr string) *tls.Config {
	return address.Address{Network: "tcp", Addr: addr}.TLSConfig(base)
}

// UpstreamSection is the section of the settings that holds the upstream's TLS.
const UpstreamSection = "upstream_tls"

// IsNameMismatch reports whether a server's certificate was refused for not holding the name that was verified.
func IsNameMismatch(err error) bool {
	_, mismatch := errors.AsType[x509.HostnameError](err)
	return mismatch
}

// ExplainNameMismatch adds the setting that mends such an error, and returns any other as it is.
// A Cluster or a sentinel tends to announce IP addresses, which few certificates hold.
func ExplainNameMismatch(err error, section string) error {
	mismatch, ok := errors.AsType[x509.HostnameError](err)
	if !ok {
		return err
	}
	advice := "set " + section + ".server_name to a name in the certificate"
	if names := mismatch.Certificate.DNSNames; len(names) > 0 {
		advice += fmt.Sprintf(", such as %q", strings.Replace(names[0], "*", "node", 1))
	}
	return fmt.Errorf("%w: %s", err, advice)
}

// following returns a configuration that is complete as of now and gives its newest form through
// GetConfigForClient. crypto/tls calls that for a server, and address.TLSConfig for a client.
func following(current *reloading[*tls.Config]) *tls.Config {
	c := current.get().Clone()
	c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.get(), nil }
	return c
}

func loadPair(cert, key string) (*tls.Certificate, error) {
	if cert == "" || key == "" {
		return nil, errors.New("a certificate and its key go together: set both")
	}
	certText, certErr := readPEM(cert)
	keyText, keyErr := readPEM(key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certText, keyText)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", cert, key, err)
	}
	return &pair, nil
}

func loadCA(path string) (*x509.CertPool, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, fmt.Errorf("CA: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("CA: %s holds no PEM certificate", path)
	}
	return pool, nil
}

// readPEM drops a byte order mark, behind which encoding/pem would miss the first block.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\uFEFF")), err
}

// Expiry returns the end of a certificate's validity.
func Expiry(cert, key string) (time.Time, error) {
	pair, err := loadPair(cert, key)
	if err != nil {
		return time.Time{}, err
	}
	return pair.Leaf.NotAfter, nil
}
