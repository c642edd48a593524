package takeover

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/respguard/respguard/internal/redis/address"
)

// ListenTCP opens a listener that a later process can share. Unless share is set,
// it fails if the address is in use. prepare, if not nil, is a net.ListenConfig's Control.
func ListenTCP(addr string, share bool, prepare func(network, address string, raw syscall.RawConn) error) (*net.TCPListener, error) {
	config := net.ListenConfig{Control: func(network, address string, raw syscall.RawConn) (err error) {
		if prepare != nil {
			err = prepare(network, address, raw)
		}
		if share {
			err = errors.Join(err, reusePort(raw))
		}
		return err
	}}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	tcp := listener.(*net.TCPListener)
	raw, err := tcp.SyscallConn()
	if err == nil {
		err = reusePort(raw)
	}
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	return tcp, nil
}

func reusePort(raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return errors.Join(err, optionErr)
}

func inUse(ctx context.Context, at address.Address) (bool, error) {
	if at.Network == "unix" {
		return socketFileInUse(ctx, at.Addr)
	}
	return portInUse(at.Addr)
}

func portInUse(addr string) (bool, error) {
	at, err := net.ResolveTCPAddr("tcp", addr)
	switch {
	case err != nil || at.Port == 0:
		return false, err
	case at.IP == nil || at.IP.IsUnspecified():
		// Package net listens on both families for any of these, where the host has both.
		if taken, _ := tryBind(unix.AF_INET6, &unix.SockaddrInet6{Port: at.Port}); taken {
			return true, nil
		}
		return tryBind(unix.AF_INET, &unix.SockaddrInet4{Port: at.Port})
	case at.IP.To4() != nil:
		return tryBind(unix.AF_INET, &unix.SockaddrInet4{Port: at.Port, Addr: [4]byte(at.IP.To4())})
	}
	local := &unix.SockaddrInet6{Port: at.Port, Addr: [16]byte(at.IP)}
	if zone, err := net.InterfaceByName(at.Zone); err == nil {
		local.ZoneId = uint32(zone.Index)
	}
	return tryBind(unix.AF_INET6, local)
}

// tryBind never listens on its socket, so no client can connect to it.
func tryBind(family int, local unix.Sockaddr) (taken bool, err error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	// As for a listener, connections that linger from an earlier process do not count.
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
		err = unix.Bind(fd, local)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return true, nil
	}
	return false, os.NewSyscallError("bind", err)
}

// socketFileInUse is false for a socket file that its process has left behind.
func socketFileInUse(ctx context.Context, path string) (bool, error) {
	switch file, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case file.Mode().Type() != fs.ModeSocket:
		return false, errors.New("the file exists and is not a socket")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, conn.Close()
}
