package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// gate decides who may see what.
type gate struct {
	loopback bool
	host     string // as the operator wrote it in the address
	token    string
}

func newGate(addr string, loopback bool, token string) gate {
	return gate{loopback: loopback, host: hostname(addr), token: token}
}

func hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// locked reports whether nobody can get past private.
func (g gate) locked() bool { return !g.loopback && g.token == "" }

// everyRequest keeps the server read-only and, on loopback, away from web pages
// that point a name of their own at 127.0.0.1.
func (g gate) everyRequest(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		switch {
		case g.loopback && !g.isLocal(hostname(r.Host)):
			http.Error(w, "foreign Host header: on loopback, use localhost or 127.0.0.1", http.StatusForbidden)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "the admin server is read-only", http.StatusMethodNotAllowed)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g gate) isLocal(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return host == "localhost" || host == g.host || host == "" // HTTP/1.0 health checks send none; browsers always do
}

// private guards everything that may name a key, a client or a setting.
func (g gate) private(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case g.admits(r):
			next.ServeHTTP(w, r)
		case g.locked():
			http.Error(w, "this needs a token, and the proxy has none: set admin_token", http.StatusForbidden)
		default:
			// Basic makes a browser ask for the token.
			w.Header().Set("WWW-Authenticate", `Basic realm="respguard: the password is the admin token"`)
			http.Error(w, "this needs the admin token, as a bearer token or as the password", http.StatusUnauthorized)
		}
	})
}

func (g gate) admits(r *http.Request) bool {
	if g.token == "" {
		return g.loopback
	}
	_, offered, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		offered = strings.TrimSpace(token)
	}
	// Hashes are equal in length, so the time taken tells nothing.
	got, want := sha256.Sum256([]byte(offered)), sha256.Sum256([]byte(g.token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
