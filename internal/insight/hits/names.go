package hits

import (
	"github.com/respguard/respguard/internal/redis/keyname"
)

// namer turns key names into text. Every name that leaves this package goes
// through it.
type namer struct {
	redact bool
}

// key returns a name as text, or its pattern if names are redacted.
func (n namer) key(name string, kind Kind) string {
	if n.redact {
		name = string(appendPattern(nil, []byte(name), kind))
	}
	return keyname.Text(name)
}

// scriptKey is key for a script's first key, which it may not have.
func (n namer) scriptKey(name string) string {
	if name == "" {
		return ""
	}
	return n.key(name, KindKey)
}

// appendPattern appends the glob that a name is grouped under.
func appendPattern(dst, name []byte, kind Kind) []byte {
	if kind == KindScript {
		return append(dst, name...)
	}
	return keyname.AppendPattern(dst, name)
}
