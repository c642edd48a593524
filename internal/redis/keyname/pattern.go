package keyname

import (
	"bytes"
	"unicode/utf8"
)

const (
	// maxPatternInput is how much of a key is examined; the rest becomes "*".
	maxPatternInput = 200
	// maxWord is the longest run of letters that is taken for a word.
	maxWord = 31
	// minToken is the length from which odd capitals or pure hex mark an id.
	minToken = 12
)

type class uint16

const (
	lower class = 1 << iota
	upper
	digit
	notHex
	joiner    // joins words within a segment
	separator // ends a segment
	personal  // the @ of an e-mail address
	control
	high
	globSpecial
)

var classes = func() (table [256]class) {
	for i := range table {
		c := byte(i)
		switch {
		case c >= 'a' && c <= 'f':
			table[i] = lower
		case c >= 'A' && c <= 'F':
			table[i] = upper
		case c >= 'g' && c <= 'z':
			table[i] = lower | notHex
		case c >= 'G' && c <= 'Z':
			table[i] = upper | notHex
		case c >= '0' && c <= '9':
			table[i] = digit
		case c == '-' || c == '_' || c == '.':
			table[i] = joiner
		case c == '@':
			table[i] = personal
		case c == '+' || c == '%' || c == '\'':
			table[i] = notHex
		case c == '*' || c == '?' || c == '[' || c == ']' || c == '\\':
			table[i] = separator | globSpecial
		case c < ' ' || c == 0x7f:
			table[i] = control
		case c >= utf8.RuneSelf:
			table[i] = high | notHex
		default:
			table[i] = separator
		}
	}
	return table
}()

// Pattern returns a glob that matches key and its siblings: cart:42 becomes
// cart:*. Numbers, hashes, UUIDs, tokens, e-mail addresses and binary data are
// masked. A name with none of them loses what follows its last colon.
//
// The result is raw, like the key: pass it through Text to show it.
func Pattern(key string) string {
	var buf [64]byte
	return string(AppendPattern(buf[:0], []byte(key[:min(len(key), maxPatternInput+1)])))
}

// AppendPattern appends Pattern(key) to dst.
func AppendPattern(dst, key []byte) []byte {
	cut := len(key) > maxPatternInput
	if cut {
		key = key[:maxPatternInput]
	}
	p := pattern{text: dst, wildcardEnd: -1}
	afterColon := -1
	for len(key) > 0 {
		var seen class
		n := 0
		for ; n < len(key) && classes[key[n]]&separator == 0; n++ {
			seen |= classes[key[n]]
		}
		if seen&control != 0 || seen&high != 0 && !utf8.Valid(key[:n]) {
			cut = true // separators inside binary data mean nothing
			break
		}
		p = p.segment(key[:n], seen)
		if n == len(key) {
			break
		}
		if classes[key[n]]&globSpecial != 0 {
			p.text = append(p.text, '\\')
		}
		p.text = append(p.text, key[n])
		if key[n] == ':' {
			afterColon = len(p.text)
		}
		key = key[n+1:]
	}
	if !cut && p.wildcardEnd < 0 && afterColon >= 0 {
		p.text, cut = p.text[:afterColon], true
	}
	if cut {
		p = p.wildcard()
	}
	return p.text
}

type pattern struct {
	text        []byte
	wildcardEnd int // len(text) after the last wildcard; -1 before the first
}

func (p pattern) wildcard() pattern {
	if p.wildcardEnd != len(p.text) {
		p.text = append(p.text, '*')
		p.wildcardEnd = len(p.text)
	}
	return p
}

// segment masks everything from the first id in s to the last, so that a
// UUID, a date or an IP address becomes one wildcard.
func (p pattern) segment(s []byte, seen class) pattern {
	if seen == digit || seen&personal != 0 {
		return p.wildcard()
	}
	if seen&digit == 0 && len(s) < minToken {
		p.text = append(p.text, s...)
		return p
	}
	from, to, hexRun := -1, -1, -1
	var end int
	for start := 0; start < len(s); start = end + 1 {
		seen = 0
		end = start
		for ; end < len(s) && classes[s[end]] != joiner; end++ {
			seen |= classes[s[end]]
		}
		stem, isID := splitID(s[start:end], seen)
		// Groups of a UUID may happen to hold no digit.
		hexGroup := seen&notHex == 0 && end-start >= 4 && (end-start)%4 == 0
		switch {
		case isID && from < 0 && hexRun >= 0:
			from, to = hexRun, end
		case isID && from < 0:
			from, to = start+stem, end
		case isID, hexGroup && to == start-1 && from >= 0:
			to = end
		case hexGroup && end-start == 8:
			hexRun = start
		case !hexGroup:
			hexRun = -1
		}
	}
	if from < 0 {
		p.text = append(p.text, s...)
		return p
	}
	p.text = append(p.text, s[:from]...)
	p = p.wildcard()
	p.text = append(p.text, s[to:]...)
	return p
}

// splitID reports whether word holds an id, and the length of the name in
// front of it, as in user42.
func splitID(word []byte, seen class) (stem int, isID bool) {
	if seen&digit == 0 {
		long := len(word) > maxWord && seen&high == 0
		return 0, long || len(word) >= minToken && (seen&notHex == 0 || oddCapitals(word))
	}
	name := bytes.TrimRight(word, "0123456789")
	if len(name) == 1 && name[0]|0x20 == 'v' && len(word) <= 3 {
		return 0, false // a version: v2
	}
	if seen&notHex == 0 || len(name) > maxWord || bytes.ContainsAny(name, "0123456789") || oddCapitals(name) {
		return 0, true
	}
	return len(name), true
}

// oddCapitals tells a random token from camelCase by how often the case flips.
func oddCapitals(word []byte) bool {
	flips := 0
	for i := 1; i < len(word); i++ {
		if classes[word[i-1]]&lower != 0 && classes[word[i]]&upper != 0 {
			flips++
		}
	}
	return flips >= 2 && flips*5 >= len(word)
}
