// Package script reads the Lua scripts that clients send. It finds the calls that a script is
// certain to make, tells whether it only reads, and remembers scripts by their SHA-1. It does no
// I/O and never runs a script. Whatever it cannot prove, it leaves out.
package script

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // Redis names a script by its SHA-1
	"encoding/hex"
)

// The limits of Parse. BullMQ's longest script has about 40 KB and 5,000 tokens, and Lua itself
// refuses more than 200 levels of nesting.
const (
	MaxBytes  = 1 << 20 // of a script's text
	MaxTokens = 100_000 // its names, literals, keywords and operators
	MaxDepth  = 500     // blocks, brackets and operators inside one another
	MaxCalls  = 256     // the length of Script.Calls
)

// ID is the SHA-1 of a script's text, by which EVALSHA names it.
type ID [sha1.Size]byte

const hexLen = 2 * sha1.Size

// ParseID reads 40 hexadecimal digits, in either case.
func ParseID(digits []byte) (ID, bool) {
	var id ID
	if len(digits) != hexLen {
		return ID{}, false
	}
	if _, err := hex.Decode(id[:], digits); err != nil {
		return ID{}, false
	}
	return id, true
}

// String returns the ID as Redis writes it.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Script is a script's text and what is known of it. It must not be changed.
type Script struct {
	ID   ID
	Text []byte
	// Parsed is false for a script that Store.Remember has stored for its text alone. Only
	// Store.Find returns such a script, and passing its Text to Parse gives the rest.
	Parsed bool
	// ReadOnly is set if the script provably writes nothing, whatever its arguments are.
	ReadOnly bool
	// Calls are the calls that are certain to run, in order, unless a run-time error that the
	// script does not raise on purpose ends it first. Those that cannot be costly are left out.
	Calls []Call
}

// Parse analyses a copy of text. It never fails: a script that is not valid Lua, or is past a
// limit, has no Calls and is not ReadOnly. It can take milliseconds, so keep it off the event loops.
func Parse(text []byte) *Script {
	s := unparsed(text)
	s.Parsed = true
	if source, ok := parseSource(s.Text); ok {
		s.Calls, s.ReadOnly = analyze(source)
	}
	return s
}

func unparsed(text []byte) *Script {
	return &Script{ID: sha1.Sum(text), Text: bytes.Clone(text)} //nolint:gosec // as above
}

// size is roughly how much memory the script holds.
func (s *Script) size() int {
	size := len(s.Text)
	if len(s.Calls) == 0 {
		return size
	}
	size *= 2 // the calls share its literals
	for i := range s.Calls {
		size += sizeOf(s.Calls[i].words)
	}
	return size + sizeOf(s.Calls[len(s.Calls)-1].shrunk) // the others' are its prefixes
}
