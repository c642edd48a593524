package resp

import (
	"bytes"
	"errors"
	"math/bits"
)

const (
	// maxParts bounds what is remembered about one reply's children.
	maxParts = 4096
	// maxErrorText is how much of an error reply is kept.
	maxErrorText = 512
	// maxHeader is the longest length header: type, sign, 19 digits and CRLF.
	maxHeader = 23
	// maxLength keeps sums of declared lengths far from overflow.
	maxLength = 1 << 40
)

// ErrMalformedReply means that a server's bytes are not RESP.
var ErrMalformedReply = errors.New("the reply is not valid RESP")

// Shape describes one reply.
type Shape struct {
	// Type is the reply's first byte; every kind of null is '_', and every error '-'.
	Type byte
	// Elements is an aggregate's own count. A map counts its pairs.
	Elements int64
	// Bytes is a string's length, or the size on the wire of anything else.
	Bytes int64
	// Integer is the value of an integer, if the scanner reads those.
	Integer int64
	// Parts lists the direct children that are big or are errors.
	Parts []Part
}

// Part describes a direct child of a reply, as Shape does. In a map, Index
// counts keys and values alike.
type Part struct {
	Index    int
	Type     byte
	Elements int64
	Bytes    int64
}

// SizeCounts counts replies by the bit length of their size on the wire.
type SizeCounts [41]uint64

// Add counts one reply. c may be nil.
func (c *SizeCounts) Add(size int64) {
	if c != nil {
		c[min(bits.Len64(uint64(size)), len(c)-1)]++
	}
}

// Big says which replies, and which of their children, are worth a look.
// A zero field sets no limit.
type Big struct{ StringBytes, Elements, TotalBytes int64 }

// Large says which replies are worth a look for their size as a whole. A zero field sets no limit.
type Large struct{ Bytes, Elements int64 }

// ExceededBy reports whether a reply is large.
func (l Large) ExceededBy(shape *Shape) bool {
	return above(shape.Bytes, l.Bytes) || above(shape.Elements, l.Elements)
}

func above(n, limit int64) bool { return limit > 0 && n > limit }

// ReplyScanner frames and measures a stream of replies of any size and depth,
// and keeps none of their data. An attribute belongs to the value after it, and
// a push inside an aggregate belongs to that aggregate. The zero value is ready.
type ReplyScanner struct {
	Big   Big
	Large Large
	// Sizes, if set, counts every reply.
	Sizes *SizeCounts
	// NoteAll makes every reply notable.
	NoteAll bool
	// ReadIntegers takes an integer reply for a length, which may be big.
	ReadIntegers bool

	// Notable is set when the last reply that Scan ended is an error, a push,
	// big or large. Shape and ErrorText then describe it, until the next call.
	Notable bool
	Shape   Shape
	// ErrorText is the start of a simple error, without its "-" and CRLF.
	ErrorText []byte
	// Err is set for good once the stream is found malformed.
	Err error

	remaining int64 // values that the current reply still needs; 0 between replies
	children  int64 // its direct children not yet begun
	index     int   // the next of them
	size      int64 // its bytes so far
	skip      int64 // bytes left of a string
	line      lineKind
	partial   []byte // a length header cut by the end of a read
	child     Part   // the aggregate child being measured, if Type is set
	childAt   int64
}

type lineKind uint8

const (
	noLine lineKind = iota
	skippedLine
	keptLine
)

// Between reports whether the scanner stands between two replies.
func (s *ReplyScanner) Between() bool { return s.size == 0 }

// Scanned is the number of bytes so far of a reply that has begun.
func (s *ReplyScanner) Scanned() int { return int(s.size) }

// Expected is the number of bytes known to be still to come of this reply.
func (s *ReplyScanner) Expected() int64 { return s.skip }

// Skip accounts for n of the Expected bytes that were forwarded without being read, and returns
// the number of replies that end there.
func (s *ReplyScanner) Skip(n int) (replies int) {
	s.Notable = false
	s.size += int64(n)
	s.skip -= int64(n)
	if s.skip > 0 || s.remaining > 0 {
		return 0
	}
	s.endReply()
	return 1
}

// Scan reads on through p, and returns how many bytes it took and how many
// replies ended in them. It stops after most replies, after a notable one, and
// before a push unless that comes first.
func (s *ReplyScanner) Scan(p []byte, most int) (n, replies int) {
	s.Notable = false
	for n < len(p) && replies < most && s.Err == nil {
		if s.size == 0 {
			if end := s.plainReply(p, n); end > 0 {
				s.Sizes.Add(int64(end - n))
				n = end
				replies++
				continue
			}
			if p[n] == '>' && n > 0 {
				break
			}
			s.remaining, s.children, s.index = 1, 0, 0
			s.Shape = Shape{Parts: s.Shape.Parts[:0]}
		}
		taken, ended := s.advance(p[n:])
		n += taken
		s.size += int64(taken)
		if ended {
			replies++
			s.endReply()
			if s.Notable {
				break
			}
		}
	}
	return n, replies
}

// plainReply is the fast path. It returns the end of the reply at p[at] if that is whole and is a
// short string, a status or an integer, and otherwise 0.
func (s *ReplyScanner) plainReply(p []byte, at int) int {
	if s.NoteAll {
		return 0
	}
	switch p[at] {
	case '$':
		length, start := shortLength(p, at)
		if end := start + length + 2; start > 0 && end <= len(p) && !above(int64(length), s.Big.StringBytes) && !above(int64(length), s.Large.Bytes) {
			return end
		}
	case '+', ':':
		for i, c := range p[at:min(at+maxHeader, len(p))] {
			if c != '\n' {
				continue
			}
			if s.ReadIntegers && p[at] == ':' {
				if length, _ := ParseInt(p[at+1 : max(at+1, at+i-1)]); s.Big.holdsLength(length) {
					return 0
				}
			}
			return at + i + 1
		}
	}
	return 0
}

// advance reads on in the current reply, and reports whether that has ended.
func (s *ReplyScanner) advance(p []byte) (n int, ended bool) {
	for {
		switch {
		case s.skip > 0:
			taken := min(s.skip, int64(len(p)-n))
			n += int(taken)
			s.skip -= taken
			if s.skip > 0 {
				return n, false
			}
		case s.line != noLine:
			n += s.readLine(p[n:])
			if s.line != noLine {
				return n, false
			}
		}
		if len(s.partial) == 0 && s.Shape.Type != 0 && s.child.Type == 0 {
			n = s.skipShortStrings(p, n)
		}
		if s.remaining == 0 {
			return n, true
		}
		if n == len(p) || s.Err != nil {
			return n, false
		}
		n = s.readHeader(p, n)
	}
}

// skipShortStrings passes over the direct children of a flat aggregate.
func (s *ReplyScanner) skipShortStrings(p []byte, n int) int {
	if s.remaining != s.children {
		return n
	}
	left := s.children
	for left > 0 {
		length, start := shortLength(p, n)
		end := start + length + 2
		if start == 0 || end > len(p) || p[n] != '$' || above(int64(length), s.Big.StringBytes) {
			break
		}
		n = end
		left--
	}
	s.index += int(s.children - left)
	s.remaining, s.children = left, left
	return n
}

func (s *ReplyScanner) readLine(p []byte) int {
	end := bytes.IndexByte(p, '\n')
	n := len(p)
	if end >= 0 {
		n = end + 1
	}
	if s.line == keptLine {
		text := bytes.TrimRight(p[:n], "\r\n")
		s.ErrorText = append(s.ErrorText, text[:min(len(text), maxErrorText-len(s.ErrorText))]...)
	}
	if end >= 0 {
		s.line = noLine
	}
	return n
}

// readHeader begins the value at p[n], and returns the offset after its header.
func (s *ReplyScanner) readHeader(p []byte, n int) int {
	kind, offset := p[n], s.size+int64(n-len(s.partial))
	if len(s.partial) > 0 {
		kind = s.partial[0]
	}
	switch kind {
	case '+', '-', ':', ',', '#', '(', '_':
		s.line = skippedLine
		if s.Shape.Type == 0 && (kind == '-' || kind == ':' && s.ReadIntegers) {
			s.line, s.ErrorText = keptLine, s.ErrorText[:0]
		}
		s.begin(Part{Type: kind}, 0, offset)
		return n + 1
	case '$', '=', '!', '*', '~', '%', '>', '|':
	default:
		s.Err = ErrMalformedReply
		return n
	}

	length, next, whole := s.readLength(p, n)
	switch {
	case !whole:
	case length < 0:
		s.begin(Part{Type: '_'}, 0, offset)
	case kind == '!':
		s.skip, s.ErrorText = length+2, s.ErrorText[:0]
		s.begin(Part{Type: '-'}, 0, offset)
	case kind == '$' || kind == '=':
		s.skip = length + 2
		s.begin(Part{Type: kind, Bytes: length}, 0, offset)
	case kind == '|':
		s.remaining += 2 * length
	case kind == '>' && offset > 0:
		s.remaining += length
	case kind == '%':
		s.begin(Part{Type: kind, Elements: length}, 2*length, offset)
	default:
		s.begin(Part{Type: kind, Elements: length}, length, offset)
	}
	return next
}

func (s *ReplyScanner) readLength(p []byte, n int) (length int64, next int, whole bool) {
	if len(s.partial) == 0 {
		if short, after := shortLength(p, n); after > 0 {
			return int64(short), after, true
		}
	}
	header := p[n:min(len(p), n+maxHeader)]
	if end := bytes.IndexByte(header, '\n'); end >= 0 {
		header, whole = header[:end+1], true
	}
	next = n + len(header)
	if !whole || len(s.partial) > 0 {
		s.partial = append(s.partial, header...)
		header = s.partial
	}
	if !whole && len(header) < maxHeader {
		return 0, next, false
	}
	s.partial = s.partial[:0]
	length, ok := ParseInt(header[1:max(1, len(header)-2)])
	if !whole || !ok || length < -1 || length > maxLength {
		s.Err = ErrMalformedReply
		return 0, next, false
	}
	return length, next, true
}

// begin accounts for a value that starts at offset and holds more values.
func (s *ReplyScanner) begin(value Part, more, offset int64) {
	switch {
	case s.Shape.Type == 0:
		if s.remaining == 1 { // else it is inside a leading attribute
			s.Shape.Type, s.Shape.Elements, s.Shape.Bytes = value.Type, value.Elements, value.Bytes
			s.children = more
		}
	case s.remaining == s.children:
		s.endChild(offset)
		value.Index = s.index
		s.index++
		s.children--
		if more > 0 {
			s.child, s.childAt = value, offset
		} else if value.Type == '-' || above(value.Bytes, s.Big.StringBytes) {
			s.addPart(value)
		}
	}
	s.remaining += more - 1
}

func (s *ReplyScanner) endChild(offset int64) {
	if s.child.Type == 0 {
		return
	}
	s.child.Bytes = offset - s.childAt
	if above(s.child.Elements, s.Big.Elements) || above(s.child.Bytes, s.Big.TotalBytes) {
		s.addPart(s.child)
	}
	s.child.Type = 0
}

func (s *ReplyScanner) addPart(part Part) {
	if len(s.Shape.Parts) < maxParts {
		s.Shape.Parts = append(s.Shape.Parts, part)
	}
}

func (s *ReplyScanner) endReply() {
	s.endChild(s.size)
	s.Sizes.Add(s.size)
	shape := &s.Shape
	isString := shape.Type == '$' || shape.Type == '='
	if !isString {
		shape.Bytes = s.size
	}
	if shape.Type == ':' && s.ReadIntegers {
		shape.Integer, _ = ParseInt(s.ErrorText)
	}
	s.size = 0
	s.Notable = s.NoteAll || shape.Type == '-' || shape.Type == '>' || s.Big.ExceededBy(shape) || s.Large.ExceededBy(shape)
}

// ExceededBy reports whether a reply, or one of its children, is big or holds an error.
func (b Big) ExceededBy(shape *Shape) bool {
	isString := shape.Type == '$' || shape.Type == '='
	return len(shape.Parts) > 0 || above(shape.Elements, b.Elements) || above(shape.Bytes, b.TotalBytes) ||
		isString && above(shape.Bytes, b.StringBytes) || b.holdsLength(shape.Integer)
}

func (b Big) holdsLength(n int64) bool { return above(n, b.Elements) || above(n, b.StringBytes) }

// Failed reports whether the notable reply that has just ended is an error.
func (s *ReplyScanner) Failed() bool { return s.Shape.Type == '-' }
