package proxy

import (
	"golang.org/x/sys/unix"
)

const pipeBytes = 1 << 20

// relay moves the inside of a large value from one socket to another within the
// kernel, with no copy. Its pipe is empty between calls, so a loop needs only one.
type relay struct {
	pipe   [2]int
	opened bool
}

func (r *relay) open() bool {
	if !r.opened && unix.Pipe2(r.pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC) == nil {
		r.opened = true
		_, _ = unix.FcntlInt(uintptr(r.pipe[0]), unix.F_SETPIPE_SZ, pipeBytes) // a smaller one works too
	}
	return r.opened
}

func (r *relay) close() {
	if r.opened {
		_, _ = unix.Close(r.pipe[0]), unix.Close(r.pipe[1])
	}
}

// move takes up to n bytes from one socket and writes them to the other. It
// returns 0 if the next read had better be an ordinary one, which also finds any error.
func (r *relay) move(from, to *socket, n int) int {
	if !r.open() {
		return 0
	}
	taken := splice(from.attachment.FD, r.pipe[1], min(n, pipeBytes))
	if taken == 0 {
		return 0
	}
	for left := taken - splice(r.pipe[0], to.attachment.FD, taken); left > 0; {
		rest := from.loop.plain[:min(left, readBytes)]
		read, err := unix.Read(r.pipe[0], rest)
		if err != nil {
			r.close() // what is left in it must never reach another socket
			r.opened = false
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
