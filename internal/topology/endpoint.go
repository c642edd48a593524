package topology

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/redis/address"
)

// Endpoint says how to reach, and log in to, any node of one deployment.
type Endpoint struct {
	// Address is as it was configured: a server, a Cluster's seed or sentinels.
	Address address.Address
	TLS     *tls.Config // nil for plain text
	// Timeout bounds each visit to a node, from the dial to the last reply.
	Timeout time.Duration

	tlsSection string    // where the settings hold TLS, for errors to name
	sentinels  *Endpoint // nil unless Address names sentinels
	// accepted, if set, is called when a node has accepted a connection, before any TLS handshake.
	accepted func()
}

// Upstream returns the endpoint of the configured upstream.
func Upstream(cfg *config.Config) (*Endpoint, error) {
	tlsConfig, err := certs.Upstream(cfg)
	if err != nil {
		return nil, err
	}
	return NewEndpoint(cfg, cfg.Upstream, tlsConfig, certs.UpstreamSection)
}

// NewEndpoint returns the endpoint of any address, whose tlsConfig was made from the settings
// under tlsSection. The timeout, and the login and TLS for sentinels, come from cfg.
func NewEndpoint(cfg *config.Config, addr address.Address, tlsConfig *tls.Config, tlsSection string) (*Endpoint, error) {
	e := &Endpoint{Address: addr, TLS: tlsConfig, Timeout: cfg.Timeouts.Connect, tlsSection: tlsSection}
	if len(addr.Sentinels) == 0 {
		return e, nil
	}
	login := address.Address{Username: cfg.Sentinel.Username, Password: cfg.Sentinel.Password}
	e.sentinels = &Endpoint{Address: login, Timeout: e.Timeout, tlsSection: "sentinel"}
	if cfg.Sentinel.TLS || cfg.Sentinel.IsSet() {
		var err error
		if e.sentinels.TLS, err = certs.Client(cfg.Sentinel.ClientTLS); err != nil {
			return nil, fmt.Errorf("sentinel: %w", err)
		}
	}
	return e, nil
}

// seed is the configured server. It has no address if sentinels are configured.
func (e *Endpoint) seed() Node { return Node{Network: e.Address.Network, Addr: e.Address.Addr} }

// at returns the address of one node, with the endpoint's login.
func (e *Endpoint) at(node Node) address.Address {
	a := e.Address
	a.Network, a.Addr, a.TLS = node.Network, node.Addr, e.TLS != nil
	a.Sentinels, a.MasterName = nil, ""
	return a
}

// Dial connects to a node and completes the TLS handshake, but does not log in.
func (e *Endpoint) Dial(ctx context.Context, node Node) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, node.Network, node.Addr)
	if err == nil && e.accepted != nil {
		e.accepted()
	}
	if err != nil || e.TLS == nil {
		return conn, err
	}
	secure := tls.Client(conn, e.at(node).TLSConfig(e.TLS))
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, certs.ExplainNameMismatch(err, e.tlsSection)
	}
	return secure, nil
}

// Client returns a client of one connection, in database 0. The caller closes it.
func (e *Endpoint) Client(node Node) *redis.Client {
	const bufferSize = 4 << 10
	options := e.at(node).Options(nil)
	options.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return e.Dial(ctx, node) }
	options.DB, options.PoolSize = 0, 1
	options.DialTimeout, options.ReadTimeout = e.Timeout, e.Timeout
	options.ReadBufferSize, options.WriteBufferSize = bufferSize, bufferSize
	return redis.NewClient(options)
}

// Visit logs in to a node on a new connection, calls ask, and disconnects. It
// ends at once if ctx does.
func (e *Endpoint) Visit(ctx context.Context, node Node, ask func(context.Context, *redis.Client) error) error {
	client := e.Client(node)
	defer closeWith(ctx, client)()
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	return ask(ctx, client)
}

// closeWith closes client when ctx ends, since go-redis does not interrupt a
// read for that, or else when the function that it returns is called.
func closeWith(ctx context.Context, client *redis.Client) func() {
	stop := context.AfterFunc(ctx, func() { _ = client.Close() })
	return func() {
		if stop() {
			_ = client.Close()
		}
	}
}
