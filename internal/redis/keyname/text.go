// Package keyname turns Redis key names, which are arbitrary bytes, into text
// that is safe to show, and groups them into patterns.
package keyname

import (
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"
)

// escapeLen is the length of the only escape, \xHH.
const escapeLen = 4

// Text returns key in a printable form that Parse turns back into the same
// bytes. Whatever a reader could not see or copy is written as \xHH: invalid
// UTF-8, control and invisible characters, and a space at either end. A
// backslash stands for itself unless it would be read as such an escape.
func Text(key string) string {
	return escapeWhere(key, func(i int, r rune) bool {
		switch r {
		case ' ':
			return i == 0 || i == len(key)-1
		case '\\':
			_, ambiguous := unescape(key[i:])
			return ambiguous
		}
		return !visible(r)
	})
}

// Printable escapes only what is unsafe to display. It is not reversible, and
// it leaves the result of Text alone.
func Printable(s string) string {
	return escapeWhere(s, func(_ int, r rune) bool { return !visible(r) })
}

// EscapeFirst rewrites the first character of a Text as an escape, which
// changes how other programs read it but not what Parse returns.
func EscapeFirst(text string) string {
	return escapeWhere(text, func(i int, r rune) bool { return i == 0 && r != '\\' })
}

// Parse undoes Text. Every string is valid: only \xHH has a meaning.
func Parse(text string) string {
	if !strings.Contains(text, `\x`) {
		return text
	}
	key := make([]byte, 0, len(text))
	for text != "" {
		if b, ok := unescape(text); ok {
			key, text = append(key, b), text[escapeLen:]
		} else {
			key, text = append(key, text[0]), text[1:]
		}
	}
	return string(key)
}

// visible excludes U+FFFD, so that it never hides bytes lost in transit.
func visible(r rune) bool {
	return r != utf8.RuneError && unicode.IsPrint(r)
}

func unescape(s string) (byte, bool) {
	if len(s) < escapeLen || s[0] != '\\' || s[1] != 'x' {
		return 0, false
	}
	var b [1]byte
	_, err := hex.Decode(b[:], []byte(s[2:escapeLen]))
	return b[0], err == nil
}

func escapeWhere(s string, needed func(index int, r rune) bool) string {
	var out []byte
	copied := 0
	for i, r := range s {
		if !needed(i, r) {
			continue
		}
		_, size := utf8.DecodeRuneInString(s[i:])
		out = append(out, s[copied:i]...)
		for _, b := range []byte(s[i : i+size]) {
			out = hex.AppendEncode(append(out, '\\', 'x'), []byte{b})
		}
		copied = i + size
	}
	if out == nil {
		return s
	}
	return string(append(out, s[copied:]...))
}
