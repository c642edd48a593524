package resp

import "bytes"

// maxValueDepth bounds ParseValue's recursion, far above any reply that it reads.
const maxValueDepth = 64

// Value is a whole reply as a tree. It aliases the bytes that it was read from.
type Value struct {
	// Type is the reply's first byte.
	Type byte
	// Text is a string, or the line of any other scalar.
	Text []byte
	// Int is set for an integer.
	Int  int64
	Null bool
	// Items holds an aggregate's children; a map's keys and values alternate.
	Items []Value
	// Raw is the value on the wire.
	Raw []byte
}

// IsError reports whether v is an error reply.
func (v Value) IsError() bool { return v.Type == '-' || v.Type == '!' }

// HasCode reports whether v is an error whose text starts with code.
func (v Value) HasCode(code string) bool {
	return v.IsError() && bytes.HasPrefix(v.Text, []byte(code))
}

// Field returns the value after name in a map or a flat list of pairs.
func (v Value) Field(name string) Value {
	for i := 0; i+1 < len(v.Items); i += 2 {
		if string(v.Items[i].Text) == name {
			return v.Items[i+1]
		}
	}
	return Value{}
}

// ParseValue reads the RESP2 or RESP3 reply at the start of buf and returns it
// with its size, which is 0 if there is no whole reply. Attributes are dropped.
// It is for the small replies that the proxy reads itself.
func ParseValue(buf []byte) (Value, int) { return parseValue(buf, maxValueDepth) }

func parseValue(buf []byte, depth int) (Value, int) {
	n := bytes.IndexByte(buf, '\n') + 1
	if n < 3 || depth == 0 {
		return Value{}, 0
	}
	v := Value{Type: buf[0], Text: buf[1 : n-2]}
	number, isNumber := ParseInt(v.Text)
	switch v.Type {
	case '+', '-', ',', '#', '(':
	case ':':
		v.Int = number
	case '_':
		v.Null = true
	default:
		if !isNumber || number > int64(len(buf)) {
			return Value{}, 0
		}
		v.Text, v.Null = nil, number < 0
		if !v.Null {
			n = v.parseBody(buf, n, int(number), depth)
		}
	}
	if v.Type == '|' && n > 0 {
		described, size := parseValue(buf[n:], depth-1)
		if size == 0 {
			return Value{}, 0
		}
		v, n = described, n+size
	}
	if n == 0 {
		return Value{}, 0
	}
	v.Raw = buf[:n]
	return v, n
}

// parseBody reads what follows a length header, and returns its end or 0.
func (v *Value) parseBody(buf []byte, at, length, depth int) int {
	switch v.Type {
	case '$', '=', '!':
		if at+length+2 > len(buf) {
			return 0
		}
		v.Text = buf[at : at+length]
		return at + length + 2
	case '%', '|':
		length *= 2
	case '*', '~', '>':
	default:
		return 0
	}
	v.Items = make([]Value, 0, min(length, 1024))
	for range length {
		item, size := parseValue(buf[at:], depth-1)
		if size == 0 {
			return 0
		}
		v.Items = append(v.Items, item)
		at += size
	}
	return at
}
