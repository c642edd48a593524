//go:build !linux

package proxy

import (
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

func receive(fd int, p []byte) (int, error) {
	n, err := unix.Read(fd, p)
	return max(n, 0), err
}

func transmitSome(fd int, p []byte, _ bool) (int, error) {
	n, err := unix.Write(fd, p)
	return max(n, 0), err
}

func isHangUp(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	return netpoll.IsErrorEvent(event, flags)
}

// What follows needs Linux, and does nothing elsewhere.

type rawWaiter struct{ enabled bool }

func (*rawWaiter) open(any) error { return nil }
func (*rawWaiter) close()         {}
func (*rawWaiter) wait()          {}
func (*rawWaiter) wake()          {}

type relayPipe struct{}

func (*relayPipe) close() {}

type relaying struct{ on, lastWasRelayed bool }

func (*socket) updateRelay() {}
func (*socket) relay() bool  { return false }

func limitUnacknowledged(int, time.Duration) {}

func skipPacing(int) {}

func ignoreNewConnections(int) {}
