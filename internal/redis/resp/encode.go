// Package resp frames the Redis protocol, RESP2 and RESP3. Its framers resume
// at any byte and build no object per request or reply.
package resp

import (
	"math"

	"github.com/tidwall/redcon"
)

// AppendCommand appends args as one multibulk request.
func AppendCommand(dst []byte, args ...[]byte) []byte {
	dst = redcon.AppendArray(dst, len(args))
	for _, arg := range args {
		dst = redcon.AppendBulk(dst, arg)
	}
	return dst
}

// Command encodes words as one multibulk request.
func Command(words ...string) []byte {
	request := redcon.AppendArray(nil, len(words))
	for _, word := range words {
		request = redcon.AppendBulkString(request, word)
	}
	return request
}

// ParseInt reads an integer by Redis's rules: no plus sign, no leading zero,
// no "-0" and no space.
func ParseInt(b []byte) (int64, bool) {
	if len(b) == 1 && b[0] == '0' {
		return 0, true
	}
	negative := len(b) > 0 && b[0] == '-'
	if negative {
		b = b[1:]
	}
	const maxDigits = 19
	if len(b) == 0 || len(b) > maxDigits || b[0] == '0' {
		return 0, false
	}
	var n uint64
	for _, c := range b {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

// shortLength reads the common header of one to three digits, such as
// "$12\r\n", at p[at]. It returns the offset after it, or 0 for any other form.
func shortLength(p []byte, at int) (length, next int) {
	if len(p)-at < 6 {
		return 0, 0
	}
	h := p[at : at+6]
	a, b, c := h[1]-'0', h[2]-'0', h[3]-'0'
	switch {
	case a > 9:
	case h[2] == '\r' && h[3] == '\n':
		return int(a), at + 4
	case a == 0 || b > 9:
	case h[3] == '\r' && h[4] == '\n':
		return int(a)*10 + int(b), at + 5
	case c <= 9 && h[4] == '\r' && h[5] == '\n':
		return int(a)*100 + int(b)*10 + int(c), at + 6
	}
	return 0, 0
}
