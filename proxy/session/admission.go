package session

import (
	"net/netip"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// gateLife is how long the finding that Redis asks for no password covers newcomers.
const gateLife = 200 * time.Millisecond

const (
	protectedText = "DENIED Redis is in protected mode, and respguard would make this remote client look local to it. " +
		"Set a password on Redis, or turn its protected-mode off, or set trust_remote_clients in respguard."
	passwordRequiredText = "NOAUTH respguard lends its certificate only to remote clients that show " +
		"a certificate of their own, or a password that Redis checks."
)

// admission is whether a client that has sent no password may use the links of those before it.
type admission uint8

const (
	unchecked admission = iota
	// admitted is logged in, or known to be logged out and on its own link.
	admitted
	// passwordRequired would be let in by Redis only for the proxy's certificate.
	passwordRequired
)

// gate finds out whether Redis lets a new connection in without a password. An
// open link proves nothing: it stays logged in after a password has been set.
type gate struct {
	link *upstream.Link // the check under way
	// openAt and lockedAt are when the latest check with that result began.
	openAt, lockedAt time.Time

	// local: Redis takes the proxy for a client on its own host. anyLoopback: it takes all of 127/8 for that.
	seen, local, anyLoopback bool
	protected                bool
	protectedAt              time.Time
}

// checkGate returns the link of a check that is under way.
func (h *Hub) checkGate(node int) *upstream.Link {
	g := &h.gate
	if g.link != nil {
		return g.link
	}
	link, began := h.links.Group(upstream.NewIdentity(upstream.Anonymous)).Fresh(h.links.Routes().Nodes[node]), h.loop.Now()
	g.link = link
	link.Notify(func() {
		g.link = nil
		rejected := upstream.Rejection(link.Err())
		switch {
		case link.Ready():
			g.openAt, g.anyLoopback = began, link.Server.AtLeast(7, 2)
		case rejected != nil && rejected.Reply.HasCode("NOAUTH"):
			g.lockedAt = began
		default:
			return
		}
		g.seen, g.local = true, link.Local()
		if h.config.Sharing {
			link.Share()
		} else {
			link.Return()
		}
	})
	return link
}

func (h *Hub) loginsChanged() {
	now := time.Now()
	h.process.loginsChanged.Store(&now)
	h.process.Visit((*Hub).forgetPermissions, nil)
	h.forgetPermissions()
}

func (h *Hub) forgetPermissions() {
	h.links.ForgetPermissions()
	h.permissions.forget()
}

// logOut puts the client in the state of a new connection.
func (s *Session) logOut() {
	h := s.hub
	s.become(upstream.NewIdentity(upstream.Anonymous))
	s.admission, s.loggedOutAt, s.rechecked = unchecked, h.loop.Now(), false
	// Redis decides at connect, so do not leave it to the client's first command.
	if node := h.links.AnyNode(); !s.admitIfKnown() && node >= 0 && !h.gate.lockedAt.After(h.gate.openAt) {
		h.checkGate(node)
	}
}

// gateResult is what the checks that are recent enough for this client have found.
func (s *Session) gateResult() (open, known bool) {
	since := s.loggedOutAt.Add(-gateLife)
	if changed := *s.hub.process.loginsChanged.Load(); changed.After(since) && !changed.After(s.loggedOutAt) {
		since = changed
	}
	g := &s.hub.gate
	open = !g.openAt.Before(since)
	return open, open || !g.lockedAt.Before(since)
}

func (s *Session) admitIfKnown() bool {
	if open, _ := s.gateResult(); open && !s.mayBeExposed() {
		s.admission = admitted
	}
	return s.admission == admitted
}

// checkAdmission deals with a request of a client that is not yet admitted.
func (s *Session) checkAdmission(r *request) (proceed, taken bool) {
	switch {
	case r.spec.Role == command.RoleQuit, carriesPassword(r) && (s.admission == passwordRequired || !s.mayBeExposed()):
		return true, false
	case s.admission == passwordRequired:
		s.replyError(passwordRequiredText)
		return false, true
	case s.admitIfKnown():
		return true, false
	}
	s.startErrand(nil, (*errand).admit)
	return false, false
}

// recheckLogin makes sure, once, that the limits before login do apply. It returns false if they do.
func (s *Session) recheckLogin() bool {
	if s.admission != unchecked {
		if s.rechecked || !s.loggedOut() {
			return false
		}
		s.rechecked, s.loggedOutAt = true, s.hub.loop.Now()
	}
	s.startErrand(nil, (*errand).admit)
	return true
}

func (e *errand) admit(*request) {
	open, known := e.gateResult()
	for ; !known; open, known = e.gateResult() {
		if e.followRoutes() && (e.awaited == nil || e.awaitOver()) {
			e.usable(e.hub.checkGate(e.keyless().node))
		}
		e.must(nil, e.takeLinkError())
		e.pause()
	}
	e.awaited, e.heldSince = nil, time.Time{}

	if open {
		e.admitWithoutPassword()
		return
	}
	// On a link of its own, Redis answers it just as it would directly.
	identity := e.group.Identity
	identity.Kind, e.needs, e.admission = upstream.LoggedOut, e.needs|needLogin, admitted
	e.become(identity)
}

func (e *errand) admitWithoutPassword() {
	identity := e.group.Identity
	identity.Kind, e.needs = upstream.Anonymous, e.needs&^needLogin
	e.become(identity)
	switch {
	case e.looksLocal() && e.isProtected():
		e.replyError(protectedText)
		e.giveUp(causeProtected, nil)
	case e.needsRealPassword():
		e.admission = passwordRequired
	default:
		e.admission = admitted
	}
}

// submitLoggedOut lets Redis reject a request. It starts no tunnel and keeps no
// state, so that no password can reach Redis without the proxy knowing.
func (s *Session) submitLoggedOut(r *request) bool {
	if r.spec.Role == command.RolePlain {
		return s.sendAsItCame(r)
	}
	s.startErrand(r.clone(), func(e *errand, r *request) {
		if e.ask(e.clientLink(needLogin), resp.Command("HELLO")).IsError() {
			for !e.followRoutes() || !e.sendAsItCame(r) {
				e.pause()
			}
		} else if e.admitWithoutPassword(); e.admission == admitted { // Redis has dropped its password
			e.forward(r)
		} else {
			e.replyError(passwordRequiredText)
		}
	})
	return true
}

// sendAsItCame leaves an inline request inline, since the limits before login apply only to a multibulk.
func (s *Session) sendAsItCame(r *request) bool {
	link := s.linkFor(r, s.keyless(), needLogin)
	if link == nil {
		return s.unserved(r)
	}
	b, wire := s.begin(link, s.keyless()), r.Raw
	if r.Line != nil {
		wire = r.Line
	}
	s.count(r)
	s.appendRequest(r.Raw, r.spec.Flags, r.huge)
	b.Replies = 1
	s.send(b, wire)
	return true
}

// remote reports whether the client may be on another host, and is not trusted for that.
func (s *Session) remote() bool {
	peer := s.conn.Peer().Addr()
	return peer.IsValid() && peer != netip.IPv6Loopback() && peer != netip.AddrFrom4([4]byte{127, 0, 0, 1}) && !s.hub.config.TrustRemoteClients
}

// looksLocal reports whether Redis would take the client for remote, and takes the proxy for local.
func (s *Session) looksLocal() bool {
	g := &s.hub.gate
	return s.remote() && (g.local || !g.seen) && (!g.anyLoopback || !s.conn.Peer().Addr().IsLoopback())
}

func (s *Session) needsRealPassword() bool {
	return s.hub.config.UpstreamTLS.Cert != "" && s.remote() && !s.conn.Certified()
}

func (s *Session) mayBeExposed() bool { return s.looksLocal() || s.needsRealPassword() }

// isProtected takes a server that will not say for a protected one.
func (e *errand) isProtected() bool {
	g, now := &e.hub.gate, e.hub.loop.Now()
	if now.Sub(g.protectedAt) > gateLife || e.hub.process.loginsChanged.Load().After(g.protectedAt) {
		const setting = "protected-mode"
		reply := e.mustInquire(e.must(e.tryShared(e.group, e.anyNode())), resp.Command("CONFIG", "GET", setting))
		g.protected, g.protectedAt = string(reply.Field(setting).Text) != "no", now
	}
	return g.protected
}

// guardLocalOnly keeps a remote client from the commands that Redis allows only
// to local ones. It reports whether it has taken r.
func (s *Session) guardLocalOnly(r *request) bool {
	setting := r.spec.LocalOnlySetting(r.Args)
	if setting == "" || s.stage == vouched || s.loggedOut() || !s.looksLocal() {
		return false
	}
	s.startErrand(r.clone(), func(e *errand, r *request) {
		link := e.must(e.tryShared(e.group, e.anyNode()))
		e.hub.gate.anyLoopback = link.Server.AtLeast(7, 2) // a server with a password does not tell the gate
		reply := e.mustInquire(link, resp.Command("CONFIG", "GET", setting))
		if e.looksLocal() && (reply.IsError() || string(reply.Field(setting).Text) == "local") {
			e.refuse(r, redcon.AppendError(nil, "ERR "+r.spec.Name+" command not allowed from a remote client of respguard, unless Redis shows that "+setting+` is "yes"`))
			return
		}
		e.forwardVouched(r)
	})
	return true
}
