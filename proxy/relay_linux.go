package proxy

import "golang.org/x/sys/unix"

const (
	// minRelayBytes is the size from which more system calls cost less than two copies.
	minRelayBytes = 96 << 10
	// relayPieceBytes is how much of a value the kernel collects before it wakes the loop.
	relayPieceBytes = 512 << 10
	pipeBytes       = 1 << 20
)

// relaying is a socket's state while the inside of a large value goes from it
// to another socket within the kernel, with no copy.
type relaying struct {
	on bool
	// lastWasRelayed suggests that the next value is large too, so only a little is read to find
	// its start.
	lastWasRelayed bool
	// lowWater is the socket's SO_RCVLOWAT, or 0. It never exceeds the bytes that are sure to
	// come, or the socket would never be reported readable.
	lowWater int
}

// destination returns the socket that the next n bytes may be spliced to without being parsed, or
// nil.
func (s *socket) destination() (to *socket, n int) {
	if s.handler == nil {
		return nil, 0
	}
	conn, n := s.handler.Relay()
	to, _ = conn.(*socket)
	if to == nil || to.tls != nil {
		return nil, 0
	}
	return to, n
}

// updateRelay runs after each read. It turns relaying on or off, and sets how many bytes the
// kernel collects before the next event.
func (s *socket) updateRelay() {
	to, n := s.destination()
	r := &s.relaying
	starts, continues := n >= minRelayBytes, r.on && n > 0
	r.on = starts || continues
	if !r.on {
		n = 0
	} else if to.out.Len() > 0 {
		to.moreFollows = n > relayPieceBytes/8 // do not hold bytes back for a small last piece, which may be slow to come
	}
	piece := min(n, relayPieceBytes)
	if !s.peer.IsValid() || s.reads == released { // a Unix socket ignores SO_RCVLOWAT
		return
	}
	if piece != r.lowWater {
		r.lowWater = piece
		_ = unix.SetsockoptInt(s.attachment.FD, unix.SOL_SOCKET, unix.SO_RCVLOWAT, max(piece, 1))
	} else if !r.on {
		return
	}
	// Ask the kernel whether the socket is readable now. Comparing its bytes with the low-water mark
	// would not do: once its receive window is full it gets no more bytes, and so no further event.
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(s.attachment.FD), Events: unix.POLLIN}}, 0)
	s.mayRead = ready > 0 || err != nil
	if s.mayRead {
		s.queueRead()
	}
}

// relay splices input to its destination, and reports whether it has moved anything. If not, the
// caller does an ordinary read, which also finds any error.
func (s *socket) relay() bool {
	to, n := s.destination()
	if to == nil {
		return false
	}
	if to.writes == writable && to.out.Len() > 0 {
		to.moreFollows = true
		to.send()
	}
	if to.writes != writable || to.out.Len() > 0 {
		return false
	}
	n = s.loop.pipe.move(s, to, n)
	if n == 0 {
		return false
	}
	s.relaying.lastWasRelayed = true
	s.queueRead()
	s.handler.OnRelayed(n)
	s.updateRelay()
	return true
}

// relayPipe is empty between calls, so a loop needs only one.
type relayPipe struct {
	ends   [2]int
	opened bool
}

func (p *relayPipe) open() bool {
	if !p.opened && unix.Pipe2(p.ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) == nil {
		p.opened = true
		_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // a smaller one works too
	}
	return p.opened
}

func (p *relayPipe) close() {
	if p.opened {
		p.opened = false
		_, _ = unix.Close(p.ends[0]), unix.Close(p.ends[1])
	}
}

// move splices up to n bytes from one socket to another, and returns their number. Bytes that the
// destination has no room for are copied to its queue.
func (p *relayPipe) move(from, to *socket, n int) int {
	if !p.open() {
		return 0
	}
	taken := splice(from.attachment.FD, p.ends[1], min(n, pipeBytes))
	if taken == 0 {
		return 0
	}
	for left := taken - splice(p.ends[0], to.attachment.FD, taken); left > 0; {
		rest := from.loop.plain[:min(left, readBytes)]
		read, err := unix.Read(p.ends[0], rest)
		if err != nil {
			p.close() // what is left in it must never reach another socket
			panic(err)
		}
		to.enqueue(rest[:read])
		left -= read
	}
	return taken
}

func splice(from, to, n int) int {
	moved, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
	if errno != 0 {
		return 0
	}
	return int(moved)
}
