package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/transport"
)

// linkKeepAlive lets TCP detect a dead server under a blocking call or a subscription, which have
// no reply timeout.
var linkKeepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

func (l *loop) Dial(node topology.Node, handler transport.Handler, done func(transport.Conn, error)) {
	last := l.names[node]
	go func() {
		fd, peer, layer, err := l.server.connect(node)
		var current []netip.Addr
		if err == nil && last.mayHaveMoved(peer.Addr()) {
			current = l.server.lookUp(node)
		}
		l.Post(func() {
			if err != nil {
				done(nil, err)
				return
			}
			l.followName(node, peer.Addr(), current)
			s, err := l.adopt(fd, linkSide, peer, layer)
			if err != nil {
				done(nil, err)
				return
			}
			s.handler = handler
			done(s, nil)
		})
	}()
}

// connect blocks, so it runs off the loop.
func (s *Server) connect(node topology.Node) (fd int, peer netip.AddrPort, layer *tlsLayer, err error) {
	timeouts := s.process.Config().Timeouts
	dialer := net.Dialer{Timeout: timeouts.Connect, KeepAliveConfig: linkKeepAlive, Control: skipPacingOnLoopback}
	conn, err := dialer.DialContext(context.Background(), node.Network, node.Addr)
	if err != nil {
		return -1, peer, nil, explainLookUp(err)
	}
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		peer = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}

	raw := conn.(handshaker) // TCP and Unix connections both are
	if s.upstreamTLS == nil {
		fd, err = detach(raw)
	} else {
		config := certs.ForHost(s.upstreamTLS, node.Addr)
		config.DynamicRecordSizingDisabled = true
		// A busy Redis is slow to shake hands, as it is to reply.
		fd, layer, err = handshake(raw, tls.Client, config, max(timeouts.Connect, timeouts.Reply))
		err = certs.ExplainNameMismatch(err, certs.UpstreamSection)
	}
	if err == nil && peer.IsValid() {
		limitUnacknowledged(fd, timeouts.Reply)
	}
	return fd, peer, layer, err
}

// explainLookUp adds the real cause to a DNS error when the process is out of descriptors. The
// resolver hides that cause.
func explainLookUp(err error) error {
	if _, lookUpFailed := errors.AsType[*net.DNSError](err); !lookUpFailed {
		return err
	}
	file, openErr := os.Open(os.DevNull)
	if openErr != nil {
		return fmt.Errorf("%w: %w", err, errors.Unwrap(openErr))
	}
	_ = file.Close()
	return err
}
