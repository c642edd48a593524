package proxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	gnetsocket "github.com/panjf2000/gnet/v2/pkg/socket"
	"golang.org/x/sys/unix"

	"github.com/respguard/respguard/internal/address"
)

// Keep-alive on client sockets, in seconds: Redis's own default.
const clientKeepAliveIdle, clientKeepAliveInterval, clientKeepAliveCount = 300, 100, 3

// listener is a listening socket that a new process can take over while this one runs.
type listener struct {
	attachment netpoll.PollAttachment
	addr       string
	file       fs.FileInfo // a Unix socket's file; nil for TCP
	shared     bool        // another process was already listening there
	acceptor   *acceptor
}

func listen(at address.Address) (*listener, error) {
	open := listenTCP
	if at.Network == "unix" {
		open = listenUnix
	}
	l, err := open(at.Addr)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", at.Addr, err)
	}
	return l, nil
}

func listenTCP(addr string) (*listener, error) {
	config := net.ListenConfig{Control: skipPacingOnLoopback}
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), "tcp", addr)
	shared := errors.Is(err, unix.EADDRINUSE)
	if shared {
		config.Control = func(network, address string, raw syscall.RawConn) error {
			return errors.Join(skipPacingOnLoopback(network, address, raw), raw.Control(func(fd uintptr) { _ = gnetsocket.SetReuseport(int(fd), 1) }))
		}
		socket, err = config.Listen(context.Background(), "tcp", addr)
	}
	if err != nil {
		return nil, err
	}
	l := &listener{addr: socket.Addr().String(), shared: shared}
	fd, err := detach(socket.(*net.TCPListener))
	if err != nil {
		return nil, err
	}
	l.attachment.FD = fd
	// Accepted sockets inherit the last two, as they do skipPacing.
	return l, errors.Join(gnetsocket.SetReuseport(fd, 1), gnetsocket.SetNoDelay(fd, 1),
		gnetsocket.SetKeepAlive(fd, true, clientKeepAliveIdle, clientKeepAliveInterval, clientKeepAliveCount))
}

// listenUnix binds beside path and renames the socket into place, so that path
// always leads to a listener.
func listenUnix(path string) (*listener, error) {
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() != fs.ModeSocket {
		return nil, errors.New("the file exists and is not a socket")
	}
	temporary := path + "." + strconv.Itoa(os.Getpid())
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: temporary, Net: "unix"})
	if err != nil {
		return nil, err
	}
	l := &listener{addr: "unix://" + path}
	if l.file, err = os.Lstat(temporary); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	l.attachment.FD, err = detach(socket)
	return l, err
}

// turnAway stops new connections from arriving. Those that have arrived can still be accepted.
func (l *listener) turnAway() {
	if l.file == nil {
		ignoreNewConnections(l.attachment.FD)
		return
	}
	path := l.addr[len("unix://"):]
	if now, err := os.Lstat(path); err == nil && os.SameFile(now, l.file) {
		_ = os.Remove(path)
	}
}

func (l *listener) onEvent(netpoll.IOEvent, netpoll.IOFlags) { l.acceptor.acceptSome(l) }
