package login

import (
	"crypto/rand"
	"net/netip"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Redis sees the proxy's address and certificate, not the client's. This file keeps
// a remote client from gaining by that what it would not have had directly.

const (
	protectedText = "DENIED Redis is in protected mode, and respguard would make this remote client look local to it. " +
		"Set a password on Redis, or turn its protected-mode off, or set trust_remote_clients in respguard."
	passwordRequiredText = "NOAUTH respguard lends its certificate only to remote clients that show " +
		"a certificate of their own, or a password that Redis checks."

	// passwordCheckLife is how long the finding that Redis checks a user's password stands.
	passwordCheckLife = 5 * time.Second
)

// isRemote reports whether the client may be on another host, and is not trusted for that.
func (s *State) isRemote() bool {
	peer := s.profile.Conn().Peer().Addr()
	local := !peer.IsValid() || peer == netip.IPv6Loopback() || peer == netip.AddrFrom4([4]byte{127, 0, 0, 1})
	return !local && !s.shared.env.Config.TrustRemoteClients
}

// gainsLocality reports whether Redis would take the client for remote, and may take the proxy for local.
func (s *State) gainsLocality() bool {
	a := &s.shared.server
	return s.isRemote() && !a.proxyIsRemote && (!a.anyLoopback || !s.profile.Conn().Peer().Addr().IsLoopback())
}

// gainsCertificate reports whether the client would borrow the proxy's certificate, having shown none.
func (s *State) gainsCertificate() bool {
	return s.shared.env.Config.UpstreamTLS.Cert != "" && s.isRemote() && !s.profile.Conn().Certified()
}

func (s *State) gainsAccess() bool { return s.gainsLocality() || s.gainsCertificate() }

// checksPasswords reports whether Redis turns down a wrong password for a user.
func (s *State) checksPasswords(t *task.Task, identity upstream.Identity) bool {
	group := t.Join(identity)
	defer group.Leave()
	known, now := &group.Permissions, t.Env().Now()
	if now.Before(known.NeedsPassword) {
		return true
	}
	wrongPassword := request.Parse(resp.Command("AUTH", identity.User, rand.Text()))
	if !s.askVerifier(t, wrongPassword, change{to: identity}).IsError() {
		return false
	}
	known.NeedsPassword = now.Add(passwordCheckLife)
	return true
}

// CheckLocalOnly keeps a remote client from the commands that Redis allows only
// to local ones. It reports whether a task has taken r.
func (s *State) CheckLocalOnly(r *request.Request) (taken bool) {
	setting := r.Spec.LocalOnlySetting(r.Args)
	if setting == "" || s.router.LoggedOut() || !s.gainsLocality() {
		return false
	}
	s.tasks.Start(r, func(t *task.Task, r *request.Request) {
		link := t.SharedLink(t.AnyNode())
		s.shared.server.anyLoopback = link.Server.AtLeast(7, 2) // a server with a password tells checkAccess no version
		reply := t.Probe(link, resp.Command("CONFIG", "GET", setting))
		if s.gainsLocality() && (reply.IsError() || string(reply.Field(setting).Text) == "local") {
			t.Refuse(redcon.AppendError(nil, "ERR "+r.Spec.Name+" command not allowed from a remote client of respguard, unless Redis shows that "+setting+` is "yes"`))
			return
		}
		t.ForwardChecked(r)
	})
	return true
}
