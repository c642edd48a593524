package proxy

import (
	"io"
	"net/netip"
	"syscall"

	gnetio "github.com/panjf2000/gnet/v2/pkg/io"
	gnetsocket "github.com/panjf2000/gnet/v2/pkg/socket"
	"golang.org/x/sys/unix"
)

func transmit(fd int, p []byte) (int, error) { return transmitSome(fd, p, false) }

func transmitPieces(fd int, pieces [][]byte) (int, error) {
	n, err := gnetio.Writev(fd, pieces)
	return max(n, 0), err
}

// skipPacingOnLoopback is a Control function for a dialer or listener, since pacing is chosen when
// a connection is made.
func skipPacingOnLoopback(_, address string, raw syscall.RawConn) error {
	if at, _ := netip.ParseAddrPort(address); !at.Addr().IsLoopback() {
		return nil
	}
	return raw.Control(func(fd uintptr) { skipPacing(int(fd)) })
}

type descriptor interface {
	syscall.Conn
	io.Closer
}

// detach takes a socket away from Go's own poller: it closes d and returns a
// non-blocking duplicate.
func detach(d descriptor) (fd int, err error) {
	defer func() { _ = d.Close() }()
	raw, err := d.SyscallConn()
	if err != nil {
		return -1, err
	}
	if controlErr := raw.Control(func(original uintptr) { fd, err = gnetsocket.Dup(int(original)) }); controlErr != nil {
		return -1, controlErr
	}
	return fd, err
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}
