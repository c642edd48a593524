package proxy

import "golang.org/x/sys/unix"

const (
	// minRelayBytes is the size from which more system calls cost less than two copies.
	minRelayBytes = 96 << 10
	// relayPieceBytes is how much of a value is left to gather in the kernel before the loop is woken for it.
	relayPieceBytes = 512 << 10
	pipeBytes       = 1 << 20
)

// relaying is a socket's state while the inside of a large value goes from it
// to another socket within the kernel, with no copy.
type relaying struct {
	on bool
	// lead: the last value was relayed, so the next may well be.
	lead bool
	// gathering is the socket's SO_RCVLOWAT, or 0. It never exceeds what is sure to come.
	gathering int
}

// destination returns where the next n bytes may go unseen.
func (s *socket) destination() (to *socket, n int) {
	if s.handler == nil {
		return nil, 0
	}
	conn, n := s.handler.Relay()
	if to, _ = conn.(*socket); to == nil || to.tls != nil {
		return nil, 0
	}
	return to, n
}

// planRelay follows each read.
func (s *socket) planRelay() {
	to, n := s.destination()
	r := &s.relaying
	if r.on = n >= minRelayBytes || r.on && n > 0; !r.on {
		n = 0
	} else if to.out.Len() > 0 {
		to.moreFollows = n > relayPieceBytes/8 // a last small piece might be long in coming
	}
	piece := min(n, relayPieceBytes)
	if !s.peer.IsValid() || s.reads == released { // a Unix socket wakes its reader regardless
		return
	}
	if piece != r.gathering {
		r.gathering = piece
		_ = unix.SetsockoptInt(s.attachment.FD, unix.SOL_SOCKET, unix.SO_RCVLOWAT, max(piece, 1))
	} else if !r.on {
		return
	}
	// Counting bytes would not do: with its window closed, a socket gets no more of them, and no event.
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(s.attachment.FD), Events: unix.POLLIN}}, 0)
	if s.mayRead = ready > 0 || err != nil; s.mayRead {
		s.queueRead()
	}
}

// relay reports whether it has moved anything. If not, an ordinary read follows, which also finds any error.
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
	if n = s.loop.pipe.move(s, to, n); n == 0 {
		return false
	}
	s.relaying.lead = true
	s.queueRead()
	s.handler.OnRelayed(n)
	s.planRelay()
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

// move takes up to n bytes from one socket. What the other has no room for goes to its queue.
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
