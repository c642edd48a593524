package proxy

import "unsafe"

// loan is a stretch of the read buffer that is on its way to one socket. Large
// replies that lie side by side there then leave in one write, with no copy.
type loan struct {
	input []byte // what is being delivered; nil at other times
	to    *socket
	bytes []byte
}

// offset returns where p starts in the input, or -1 if it lies elsewhere.
func (l *loan) offset(p []byte) int {
	at := uintptr(unsafe.Pointer(unsafe.SliceData(p))) - uintptr(unsafe.Pointer(unsafe.SliceData(l.input)))
	if at >= uintptr(len(l.input)) {
		return -1
	}
	return int(at)
}

// begin reports whether it has taken p.
func (l *loan) begin(to *socket, p []byte) bool {
	at := l.offset(p)
	if at >= 0 {
		l.repay()
		l.to, l.bytes = to, l.input[at:at+len(p)]
	}
	return at >= 0
}

// extend reports whether it has taken p. If not, nothing is owed to that socket any more.
func (l *loan) extend(to *socket, p []byte) bool {
	if l.to != to {
		return false
	}
	if l.offset(p) != l.offset(l.bytes)+len(l.bytes) {
		l.repay()
		return false
	}
	l.bytes = l.bytes[:len(l.bytes)+len(p)]
	return true
}

func (l *loan) owedTo(s *socket) int {
	if l.to != s {
		return 0
	}
	return len(l.bytes)
}

func (l *loan) repay() {
	if to := l.to; to != nil {
		if l.to = nil; to.writes != writeEnded {
			to.writeDirectly(l.bytes)
		}
	}
}

func (l *loan) end() {
	l.repay()
	l.input = nil
}
