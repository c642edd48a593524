package proxy

import (
	"time"
	"unsafe"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// The sockets never block, so these calls skip the Go scheduler's bookkeeping.
// recvfrom and sendto also skip the file layer that read and write go through.

func receive(fd int, p []byte) (int, error) { return socketCall(unix.SYS_RECVFROM, fd, p, 0) }

// transmitSome can leave p in the kernel until more follows, which saves the peer a wake-up.
func transmitSome(fd int, p []byte, moreFollows bool) (int, error) {
	if moreFollows {
		return socketCall(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL|unix.MSG_MORE)
	}
	return socketCall(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL)
}

func socketCall(call uintptr, fd int, p []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func isHangUp(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	return event&unix.EPOLLRDHUP != 0 || netpoll.IsErrorEvent(event, flags)
}

// limitUnacknowledged ends a connection whose peer has taken nothing for so
// long. Keep-alive probes notice a dead peer only while nothing is being sent.
func limitUnacknowledged(fd int, limit time.Duration) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
}

// skipPacing switches a loopback socket to a congestion control that does not pace. Where the
// host's default is BBR, its timers cost more than moving a large value does.
func skipPacing(fd int) { _ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") }

// ignoreNewConnections makes a listener drop SYN packets. Clients then retry and reach the process
// that takes over, instead of being reset when this listener closes.
func ignoreNewConnections(fd int) {
	const tcpFlagsOffset, syn = 13, 0x02
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: tcpFlagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
	}
	_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}
