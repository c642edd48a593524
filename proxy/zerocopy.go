package proxy

import "unsafe"

// zeroCopyWrite is a write that points into the loop's read buffer instead of copying from it.
// Large replies for one socket that lie side by side in that buffer are joined, and leave in one
// system call. It must be flushed before the buffer is read into again.
type zeroCopyWrite struct {
	input []byte // the bytes that a handler is being given; nil at other times
	to    *socket
	bytes []byte
}

// offset returns where p starts in the input, or -1 if it lies elsewhere.
func (z *zeroCopyWrite) offset(p []byte) int {
	at := uintptr(unsafe.Pointer(unsafe.SliceData(p))) - uintptr(unsafe.Pointer(unsafe.SliceData(z.input)))
	if at >= uintptr(len(z.input)) {
		return -1
	}
	return int(at)
}

// begin starts a write of p, after flushing any earlier one. It returns false if p is not in the
// read buffer.
func (z *zeroCopyWrite) begin(to *socket, p []byte) bool {
	at := z.offset(p)
	if at >= 0 {
		z.flush()
		z.to, z.bytes = to, z.input[at:at+len(p)]
	}
	return at >= 0
}

// extend adds p to the write if that is for the same socket and p directly follows it. Otherwise
// it returns false, having flushed any bytes for that socket so that they stay in order.
func (z *zeroCopyWrite) extend(to *socket, p []byte) bool {
	if z.to != to {
		return false
	}
	if z.offset(p) != z.offset(z.bytes)+len(z.bytes) {
		z.flush()
		return false
	}
	z.bytes = z.bytes[:len(z.bytes)+len(p)]
	return true
}

func (z *zeroCopyWrite) pendingFor(s *socket) int {
	if z.to != s {
		return 0
	}
	return len(z.bytes)
}

func (z *zeroCopyWrite) flush() {
	if to := z.to; to != nil {
		z.to = nil
		if to.writes != writeEnded {
			to.writeDirectly(z.bytes)
		}
	}
}

func (z *zeroCopyWrite) end() {
	z.flush()
	z.input = nil
}
