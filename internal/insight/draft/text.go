// Package draft writes parts of a config file from what a proxy has seen. The names in them are
// bytes that clients chose, so they are escaped for a glob and then quoted for YAML.
package draft

import (
	"strings"
	"unicode/utf8"

	"github.com/respguard/respguard/internal/insight/hits"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// EscapeGlob returns the glob that matches only name.
func EscapeGlob(name string) string { return globEscaper.Replace(name) }

// Storable puts * for what a config file cannot hold: invalid UTF-8, and the character that stands
// in for it. For the result, Go's quoting is also YAML's.
func Storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "*"), string(utf8.RuneError), "*")
}

// StorableGlob is Storable for a glob, which may be blank though a setting may not.
func StorableGlob(glob string) string {
	if glob != "" && strings.TrimSpace(glob) == "" {
		glob = `\` + glob
	}
	return Storable(glob)
}

// IsExactUser reports whether a config file can name the user that a hit shows.
func IsExactUser(user string) bool {
	return len(user) < hits.MaxNameBytes && Storable(user) == user && strings.TrimSpace(user) != ""
}
