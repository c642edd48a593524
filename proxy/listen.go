package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	gnetsocket "github.com/panjf2000/gnet/v2/pkg/socket"

	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/topology/takeover"
)

// Keep-alive on client sockets, in seconds: Redis's own default.
const clientKeepAliveIdle, clientKeepAliveInterval, clientKeepAliveCount = 300, 100, 3

// listener is a listening socket that a new process can take over while this one runs.
type listener struct {
	attachment netpoll.PollAttachment
	addr       string
	file       fs.FileInfo // a Unix socket's file; nil for TCP
	acceptor   *acceptor
}

// listen may share the address with a running process only if the takeover plan says so.
func listen(at address.Address, plan takeover.Plan) (l *listener, err error) {
	if at.Network == "unix" {
		l, err = listenUnix(at.Addr)
	} else {
		l, err = listenTCP(at.Addr, plan[at.Addr])
	}
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", at.Addr, err)
	}
	return l, nil
}

func listenTCP(addr string, share bool) (*listener, error) {
	socket, err := takeover.ListenTCP(addr, share, skipPacingOnLoopback)
	if err != nil {
		return nil, err
	}
	l := &listener{addr: socket.Addr().String()}
	fd, err := detach(socket)
	if err != nil {
		return nil, err
	}
	l.attachment.FD = fd
	// Accepted sockets inherit these, as they do skipPacing.
	return l, errors.Join(gnetsocket.SetNoDelay(fd, 1),
		gnetsocket.SetKeepAlive(fd, true, clientKeepAliveIdle, clientKeepAliveInterval, clientKeepAliveCount))
}

// listenUnix binds beside path and renames the socket into place, so that path always leads to a
// listener. takeover.Decide has already checked that any socket at path may be replaced.
func listenUnix(path string) (*listener, error) {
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

// stopNewConnections stops new connections from arriving. Those that have arrived can still be accepted.
func (l *listener) stopNewConnections() {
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
