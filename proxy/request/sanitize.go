package request

import (
	"bytes"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
)

// IsHTTP reports whether r is part of an HTTP request, whose body a web page may have chosen.
func (r *Request) IsHTTP() bool {
	isRequestLine := r.Line != nil && len(r.Args) == 3 && bytes.HasPrefix(r.Args[2], []byte("HTTP/")) && bytes.ContainsAny(r.Args[1], "/*")
	return isRequestLine || r.Spec.Role == command.RoleHTTP
}

// Sanitized returns r, or a form of it that cannot take a client round the proxy or its guards.
func (r *Request) Sanitized() *Request {
	switch r.Spec.Role {
	case command.RoleNulName:
		return r.withoutNul()
	case command.RoleMaintNotifications:
		// Without its arguments it fails on every server, so none can send the client elsewhere.
		return Of(r.Args[:2]...)
	case command.RoleCapabilities:
		return r.withoutRedirect()
	}
	return r
}

// withoutNul replaces each NUL in a command's name and subcommand with a space.
// Redis sometimes matches a name only up to the NUL, and would run KEYS\x00.
func (r *Request) withoutNul() *Request {
	clean := r.Clone()
	for _, word := range clean.Args[:min(2, len(clean.Args))] {
		copy(word, bytes.ReplaceAll(word, []byte{0}, []byte(" ")))
		clean.Spec = command.Lookup(clean.Args)
		if clean.Spec.Role != command.RoleNulName {
			break
		}
	}
	return clean
}

// withoutRedirect drops the capability with which Valkey would send a client
// straight to its primary. Valkey ignores one that it does not know.
func (r *Request) withoutRedirect() *Request {
	args := slices.Clone(r.Args)
	for i := 2; i < len(args); i++ {
		if command.IsOption(args[i], "REDIRECT") {
			args[i] = []byte("none")
		}
	}
	return Of(args...)
}
