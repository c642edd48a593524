package resp

import "encoding/hex"

// frameInline reads a request typed as one line, and encodes it as a multibulk
// so that the proxy and Redis cannot read the same bytes differently.
func frameInline(buf []byte, r *Request) Status {
	r.Args = r.Args[:0]
	end := lineEnd(buf, '\n')
	if end < 0 {
		if len(buf) > maxLine {
			return r.reject("too big inline request")
		}
		return Partial
	}
	r.Size = end + 1
	line := buf[:end]
	if end > 0 && line[end-1] == '\r' {
		line = line[:end-1]
	}

	r.words = r.words[:0]
	line = skipSpace(line)
	for len(line) > 0 {
		start := len(r.words)
		var ok bool
		r.words, line, ok = appendWord(r.words, line)
		if !ok {
			return r.reject("unbalanced quotes in request")
		}
		r.Args = append(r.Args, r.words[start:])
		line = skipSpace(line)
	}
	if len(r.Args) == 0 {
		return Empty
	}
	r.encoded = AppendCommand(r.encoded[:0], r.Args...)
	r.Raw, r.Line, r.Argc = r.encoded, buf[:r.Size], len(r.Args)
	return Whole
}

func isSpace(c byte) bool { return c == ' ' || ('\t' <= c && c <= '\r') }

func skipSpace(line []byte) []byte {
	for len(line) > 0 && isSpace(line[0]) {
		line = line[1:]
	}
	return line
}

// appendWord takes one word from line. A quote may open anywhere in a word and
// ends it when it closes. Vertical tab and form feed do not end a word.
func appendWord(dst, line []byte) (word, rest []byte, ok bool) {
	for i, c := range line {
		switch c {
		case ' ', '\t', '\r':
			return dst, line[i:], true
		case '"', '\'':
			return appendQuoted(dst, line[i+1:], c)
		}
		dst = append(dst, c)
	}
	return dst, nil, true
}

func appendQuoted(dst, line []byte, quote byte) (word, rest []byte, ok bool) {
	for len(line) > 0 {
		c, width := line[0], 1
		switch {
		case c == quote:
			return dst, line[1:], len(line) == 1 || isSpace(line[1])
		case c != '\\' || len(line) == 1:
		case quote == '"':
			c, width = unescape(line)
		case line[1] == '\'':
			c, width = '\'', 2
		}
		dst, line = append(dst, c), line[width:]
	}
	return dst, nil, false
}

// unescape reads the backslash sequence at the start of s.
func unescape(s []byte) (c byte, width int) {
	switch s[1] {
	case 'x':
		var decoded [1]byte
		if len(s) >= 4 {
			if _, err := hex.Decode(decoded[:], s[2:4]); err == nil {
				return decoded[0], 4
			}
		}
	case 'n':
		return '\n', 2
	case 'r':
		return '\r', 2
	case 't':
		return '\t', 2
	case 'b':
		return '\b', 2
	case 'a':
		return '\a', 2
	}
	return s[1], 2
}
