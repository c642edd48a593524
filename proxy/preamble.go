package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/respguard/respguard/internal/topology/takeover"
	"github.com/respguard/respguard/proxy/transport"
)

// preamble is what a connection's first bytes show it to be. It is read ahead of both RESP and TLS.
type preamble uint8

const (
	// partialPreamble means that more bytes are needed to tell.
	partialPreamble preamble = iota
	noPreamble
	proxyHeader
	takeoverQuestion
)

// signatures are the first bytes of each preamble. No prefix of one is a request that Redis would
// answer, so waiting for the rest of a signature never delays a reply.
var signatures = []struct {
	start string
	is    preamble
}{
	{"PROXY TCP", proxyHeader},     // version 1
	{"PROXY UNKNOWN", proxyHeader}, // version 1, without addresses
	{"\r\n\r\n\x00", proxyHeader},  // version 2
	{takeover.Question, takeoverQuestion},
}

var errPreamble = errors.New("the connection began with a preamble")

// readPreamble classifies the first bytes from the client on fd.
func readPreamble(first []byte, fd int, peer netip.AddrPort) preamble {
	found := noPreamble
	for _, signature := range signatures {
		switch n := min(len(first), len(signature.start)); {
		case string(first[:n]) != signature.start[:n]:
		case n < len(signature.start):
			found = partialPreamble
		case signature.is != takeoverQuestion || isOnThisHost(fd, peer):
			return signature.is
		}
	}
	return found
}

func isOnThisHost(fd int, peer netip.AddrPort) bool {
	if !peer.IsValid() || peer.Addr().IsLoopback() {
		return true
	}
	local, err := unix.Getsockname(fd)
	return err == nil && addrPort(local).Addr() == peer.Addr()
}

// reportProxyHeader counts and logs a client that is being closed for its header.
func (l *loop) reportProxyHeader(peer netip.AddrPort) {
	const cause = "proxy_protocol"
	l.hub.CountClosed(cause)
	l.server.proxyHeaderWarnings.Do(func() {
		client := zap.Skip()
		if peer.IsValid() {
			client = zap.Stringer("client", peer)
		}
		l.server.log.Warn("client closed", zap.String("cause", cause), client, zap.String("problem",
			"it sent a PROXY protocol header, and proxy_protocol is not on: turn the header off in the load balancer"))
	})
}

// preambleFilter stands between a new client's socket and its session. Once the
// first bytes are known to be requests it takes itself out, so later reads do not pass it.
type preambleFilter struct {
	transport.Handler // the session

	socket *socket
	held   []byte // shorter than the longest signature
}

func (f *preambleFilter) OnData(p []byte) {
	if len(f.held) > 0 {
		p = append(f.held, p...)
	}
	s := f.socket
	switch readPreamble(p, s.attachment.FD, s.peer) {
	case partialPreamble:
		f.held = bytes.Clone(p)
		return
	case noPreamble:
		s.handler = f.Handler
		s.handler.OnData(p)
		return
	case proxyHeader:
		s.loop.reportProxyHeader(s.peer)
	case takeoverQuestion:
		s.Write(takeover.Answer(s.loop.server.Config().Upstream))
	}
	// The session takes no more input, and closes the socket when nothing is left to write.
	s.handler = f.Handler
	s.handler.OnEnd(errPreamble)
}

// peekedFile is a client's socket whose first bytes have been read ahead of the TLS handshake.
type peekedFile struct {
	*os.File
	input io.Reader
}

func (f peekedFile) Read(p []byte) (int, error) { return f.input.Read(p) }

// awaitPreamble reads a TLS client's first bytes. It blocks, so it runs off the loop. It ignores a
// read error, which the handshake will get too.
func awaitPreamble(file *os.File, fd int, peer netip.AddrPort) (preamble, peekedFile) {
	first, found := make([]byte, 0, len(takeover.Question)), partialPreamble
	for found == partialPreamble {
		n, err := file.Read(first[len(first):cap(first)])
		first = first[:len(first)+n]
		found = readPreamble(first, fd, peer)
		if err != nil {
			found = noPreamble
		}
	}
	return found, peekedFile{File: file, input: io.MultiReader(bytes.NewReader(first), file)}
}
