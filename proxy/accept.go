package proxy

import (
	"crypto/tls"
	"errors"
	"net/netip"
	"os"
	"time"

	gnetsocket "github.com/panjf2000/gnet/v2/pkg/socket"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/topology/takeover"
)

const (
	clientHandshakeLimit = 10 * time.Second
	maxAcceptsPerEvent   = 128
	// reservedForLinks is how many descriptors clients may not take, so that those already
	// connected can still reach Redis.
	reservedForLinks = 32
)

// tooManyClients is Redis's own wording, which client libraries recognise.
const tooManyClients = "-ERR max number of clients reached"

// acceptor takes new clients on the first loop, and deals them out to all loops.
type acceptor struct {
	server      *Server
	loop        *loop
	next        int // index of the loop that got the last client
	lastEvent   int // loop.events at the last accept
	descriptors int // the process's limit
	spareFD     int // closed when no descriptor is left, so that a client can be accepted and told so
	warnings    rate.Sometimes
}

func newAcceptor(server *Server) (*acceptor, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	a := &acceptor{server: server, loop: server.loops[0], descriptors: int(min(limit.Cur, 1<<30)), warnings: rate.Sometimes{Interval: time.Second}}
	a.openSpareFD()
	return a, nil
}

func (a *acceptor) openSpareFD() {
	a.spareFD, _ = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// acceptSome accepts one client on a quiet loop, since an accept that finds nobody is a wasted
// system call. On a busy loop it accepts more, in proportion to the events since the last call, so
// that new clients are not starved.
func (a *acceptor) acceptSome(l *listener) {
	eventsSinceLast := a.loop.events - a.lastEvent
	a.lastEvent = a.loop.events
	for range min(1+eventsSinceLast/16, maxAcceptsPerEvent) {
		if !a.acceptOne(l) {
			return
		}
	}
}

func (a *acceptor) acceptOne(l *listener) bool {
	// Another goroutine may have taken the spare's place. Without a spare, a client that
	// cannot be accepted would stay in the listener's queue and wake the loop for ever.
	if a.spareFD < 0 {
		a.openSpareFD()
	}
	fd, from, err := gnetsocket.Accept(l.attachment.FD)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		_ = unix.Close(a.spareFD)
		if fd, _, err = gnetsocket.Accept(l.attachment.FD); err == nil {
			a.refuse(fd, "out_of_descriptors", " (respguard is out of file descriptors)")
		}
		a.openSpareFD()
		return false
	}
	switch {
	case err != nil:
		return false
	case fd >= a.descriptors-min(reservedForLinks, a.descriptors/4):
		a.refuse(fd, "out_of_descriptors", " (respguard is out of file descriptors)")
	case a.server.clients.Load() >= int64(a.server.process.Config().Limits.MaxClients):
		a.refuse(fd, "max_clients", "")
	default:
		a.admit(fd, addrPort(from))
	}
	return true
}

func (a *acceptor) refuse(fd int, cause, detail string) {
	_, _ = receive(fd, a.loop.plain) // unread input would turn the close into a reset
	_, _ = transmit(fd, []byte(tooManyClients+detail+"\r\n"))
	_ = unix.Close(fd)
	a.loop.hub.CountClosed(cause)
	a.warnings.Do(func() { a.server.log.Warn("client refused", zap.String("cause", cause)) })
}

func (a *acceptor) admit(fd int, peer netip.AddrPort) {
	a.server.clients.Add(1)
	a.next = (a.next + 1) % len(a.server.loops)
	home := a.server.loops[a.next]
	switch {
	case a.server.clientTLS != nil && peer.IsValid():
		go a.secure(home, fd, peer)
	case home == a.loop:
		home.serve(fd, peer, nil)
	default:
		home.Post(func() { home.serve(fd, peer, nil) })
	}
}

// secure does a client's TLS handshake, which blocks, and then hands the client to its loop.
func (a *acceptor) secure(home *loop, fd int, peer netip.AddrPort) {
	file, deadline := os.NewFile(uintptr(fd), "client"), time.Now().Add(clientHandshakeLimit)
	_ = file.SetDeadline(deadline)
	found, client := awaitPreamble(file, fd, peer)
	if found != noPreamble {
		if found == proxyHeader {
			home.Post(func() { home.reportProxyHeader(peer) })
		} else {
			_, _ = file.Write(takeover.Answer(a.server.Config().Upstream))
		}
		_ = file.Close()
		a.server.clientLeft()
		return
	}
	fd, layer, err := handshake(client, tls.Server, a.server.clientTLS, time.Until(deadline))
	if err != nil {
		a.server.clientLeft()
		a.warnings.Do(func() { a.server.log.Warn("TLS handshake failed", zap.Stringer("client", peer), zap.Error(err)) })
		home.Post(func() { home.hub.CountClosed("tls_handshake") })
		return
	}
	home.Post(func() { home.serve(fd, peer, layer) })
}

func (l *loop) serve(fd int, peer netip.AddrPort, layer *tlsLayer) {
	s, err := l.adopt(fd, clientSide, peer, layer)
	if err != nil {
		l.server.clientLeft()
		l.server.log.Warn("client refused", zap.Error(err))
		return
	}
	s.handler = &preambleFilter{Handler: l.hub.Open(s), socket: s}
}

// closeListener first accepts the clients in the listener's queue, since closing it would reset
// their connections.
func (a *acceptor) closeListener(l *listener) {
	for a.acceptOne(l) { // the condition does the work
	}
	a.loop.handlers[l.attachment.FD] = nil
	_ = unix.Close(l.attachment.FD)
}
