package resp

import (
	"bytes"
	"math"
	"slices"
)

// Redis's own limits on a request.
const (
	maxLine            = 64 << 10
	maxArgsBeforeLogin = 10
	maxBulkBeforeLogin = 16384
)

// MaxArgs is how many of a request's arguments are listed in Request.Args. A slice
// for each takes more memory than the request itself, so the rest are read with Words.
const MaxArgs = 32 << 10

// Status is what a RequestFramer found at the start of a buffer.
type Status uint8

const (
	// Whole is a complete request.
	Whole Status = iota
	// Partial is the beginning of a request.
	Partial
	// Empty is a blank line or an empty multibulk, which Redis skips.
	Empty
	// Malformed is a protocol error. Nothing after it can be trusted.
	Malformed
)

// Limits bound a request.
type Limits struct {
	MaxBulkBytes int64
	BeforeLogin  bool
}

// Request is one framed request. It aliases the framed buffer, and one value
// can serve any number of framers in turn.
type Request struct {
	// Args holds the first MaxArgs arguments. For a Partial request it holds those
	// seen whole by this call, which are the first ones only if the framer was idle.
	Args [][]byte
	// Argc is the number of arguments of a Whole request.
	Argc int
	// Raw is the request as a multibulk, also when it came inline.
	Raw []byte
	// Size is the number of input bytes that it took.
	Size int
	// Line is the request as it came, if that was inline.
	Line []byte
	// Sloppy marks a request with other bytes in place of a CRLF. Redis skips them, but Valkey
	// closes the connection, so such a request must not go on a shared link.
	Sloppy bool
	// Problem is Redis's text for a Malformed request.
	Problem string
	// NeedsLogin marks a request that is Malformed only because of Limits.BeforeLogin.
	NeedsLogin bool

	words, encoded []byte // storage for inline requests
}

// RequestFramer finds the end of one client's next request. Between calls it
// keeps its place in a Partial request, so the work is linear in the input.
type RequestFramer struct {
	argc     int   // arguments declared; 0 between requests
	left     int   // argument headers not yet read
	next     int   // offset of the next header; past the buffer's end inside a bulk
	released int64 // bytes of this request that the caller has taken away
}

// Idle reports whether the framer is between requests.
func (f *RequestFramer) Idle() bool { return f.argc == 0 }

// Declared returns the argument count of a Partial request, and its size as
// far as its headers have told.
func (f *RequestFramer) Declared() (argc int, size int64) {
	return f.argc, f.released + int64(f.next)
}

// Expected is the number of bytes of a bulk that are still to come, once all before them is released.
func (f *RequestFramer) Expected() int { return f.next }

// Skip accounts for n of the Expected bytes that were forwarded without being read, and reports
// whether the request ends there.
func (f *RequestFramer) Skip(n int) (whole bool) {
	f.Release(n)
	if f.next > 0 || f.left > 0 {
		return false
	}
	*f = RequestFramer{}
	return true
}

// Release lets the caller stream a Partial request. Given the number of bytes buffered, it returns
// how many of them are framed and may be dropped from the buffer. A request that was released in
// part ends as Whole with only Size set.
func (f *RequestFramer) Release(buffered int) int {
	n := min(f.next, buffered)
	f.next -= n
	f.released += int64(n)
	return n
}

// Next frames the request at the start of buf. After Partial, the next call
// must pass the same bytes and more.
func (f *RequestFramer) Next(buf []byte, limits Limits, r *Request) Status {
	r.Sloppy, r.Line = false, nil
	resumed := f.argc != 0
	if !resumed {
		if len(buf) == 0 || buf[0] != '*' {
			return frameInline(buf, r)
		}
		if status := f.readCount(buf, limits, r); status != Whole {
			return status
		}
	}
	if status := f.readArgs(buf, limits, r); status != Whole {
		return status
	}
	size, streamed := f.next, f.released > 0
	r.Argc = f.argc
	*f = RequestFramer{}
	if resumed && !streamed {
		return f.Next(buf, limits, r) // once more from the start, to collect every argument
	}
	r.Size, r.Raw = size, buf[:size]
	return Whole
}

func (f *RequestFramer) readCount(buf []byte, limits Limits, r *Request) Status {
	count, next := shortLength(buf, 0)
	if next == 0 {
		r.Args = r.Args[:0]
		line, status := r.headerLine(buf, "too big mbulk count string")
		if status != Whole {
			return status
		}
		n, ok := ParseInt(line[1:])
		if !ok || n > math.MaxInt32 {
			return r.reject("invalid multibulk length")
		}
		count, next = int(n), len(line)+2
	}
	if count <= 0 {
		r.Size = next
		return Empty
	}
	if limits.BeforeLogin && count > maxArgsBeforeLogin {
		return r.rejectBeforeLogin("unauthenticated multibulk length")
	}
	f.argc, f.left, f.next = count, count, next
	return Whole
}

func (f *RequestFramer) readArgs(buf []byte, limits Limits, r *Request) Status {
	args, at, left, status := r.Args[:0], f.next, f.left, Whole
	if left > cap(args) {
		const shortestArg = len("$0\r\n\r\n")
		args = slices.Grow(args, min(left, MaxArgs, len(buf)/shortestArg))
	}
	for ; left > 0; left-- {
		length, start := shortLength(buf, at)
		if start == 0 || buf[at] != '$' {
			length, start, status = r.bulkHeader(buf, at, limits)
			if status != Whole {
				break
			}
		}
		end := start + length
		at = end + 2
		if at <= len(buf) {
			if len(args) < MaxArgs {
				args = append(args, buf[start:end:end])
			}
			if buf[end] != '\r' || buf[end+1] != '\n' {
				r.Sloppy = true
			}
		}
	}
	r.Args, f.next, f.left = args, at, left
	if status == Whole && at > len(buf) {
		return Partial
	}
	return status
}

func (r *Request) bulkHeader(buf []byte, at int, limits Limits) (length, start int, status Status) {
	if at >= len(buf) {
		return 0, 0, Partial
	}
	line, status := r.headerLine(buf[at:], "too big bulk count string")
	if status != Whole {
		return 0, 0, status
	}
	if buf[at] != '$' {
		return 0, 0, r.reject("expected '$', got '" + string(buf[at:at+1]) + "'")
	}
	n, ok := ParseInt(line[1:])
	if !ok || n < 0 || n > limits.MaxBulkBytes {
		return 0, 0, r.reject("invalid bulk length")
	}
	if limits.BeforeLogin && n > maxBulkBeforeLogin {
		return 0, 0, r.rejectBeforeLogin("unauthenticated bulk length")
	}
	return int(n), at + len(line) + 2, Whole
}

// headerLine returns buf up to its first CR, once the byte after that is in.
func (r *Request) headerLine(buf []byte, tooBig string) ([]byte, Status) {
	end := lineEnd(buf, '\r')
	switch {
	case end < 0 && len(buf) > maxLine:
		return nil, r.reject(tooBig)
	case end < 0 || end+1 == len(buf):
		return nil, Partial
	}
	if buf[end+1] != '\n' {
		r.Sloppy = true
	}
	return buf[:end], Whole
}

// lineEnd finds c as Redis does. It does not look past a NUL, nor further than the longest line
// plus one read, which is where Redis notices that a line is too long.
func lineEnd(buf []byte, c byte) int {
	const redisRead = 16 << 10
	end := bytes.IndexByte(buf[:min(len(buf), maxLine+redisRead)], c)
	if end < 0 || bytes.IndexByte(buf[:end], 0) >= 0 {
		return -1
	}
	return end
}

func (r *Request) reject(problem string) Status {
	r.Problem, r.NeedsLogin = problem, false
	return Malformed
}

func (r *Request) rejectBeforeLogin(problem string) Status {
	r.Problem, r.NeedsLogin = problem, true
	return Malformed
}

// SplitRequest returns the arguments and size of the multibulk request at the
// start of buf, or a size of 0 if there is no whole one. The first MaxArgs
// arguments are appended to args[:0] and alias buf.
func SplitRequest(buf []byte, args [][]byte) ([][]byte, int) {
	var f RequestFramer
	r := Request{Args: args}
	limits := Limits{MaxBulkBytes: int64(len(buf))}
	if len(buf) == 0 || buf[0] != '*' || f.readCount(buf, limits, &r) != Whole || f.readArgs(buf, limits, &r) != Whole {
		return args[:0], 0
	}
	return r.Args, f.next
}
