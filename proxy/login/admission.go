package login

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// admission is whether a client that has sent no password may use the links of those before it.
type admission uint8

const (
	// unchecked does not know yet whether Redis wants a password.
	unchecked admission = iota
	// admitted is logged in, or known to be logged out and on a dedicated link where Redis rejects its commands.
	admitted
	// passwordRequired would be let in by Redis only for the proxy's certificate.
	passwordRequired
)

// setAdmission makes every change of admission, and of the identity and the pin that go with it.
func (s *State) setAdmission(to admission, identity upstream.Identity) {
	s.admission = to
	s.router.SwitchTo(identity)
	if identity.Kind == upstream.LoggedOut {
		s.router.Pins.Add(route.PinLoggedOut)
	} else {
		s.router.Pins.Remove(route.PinLoggedOut)
	}
}

// identityAs is the client's identity with another kind of login.
func (s *State) identityAs(kind upstream.LoginKind) upstream.Identity {
	identity := s.router.Identity()
	identity.Kind = kind
	return identity
}

// Admitted reports whether the client's requests can go to Redis without Admit.
func (s *State) Admitted() bool { return s.admission == admitted }

// BeforeLogin reports whether Redis's limits on a client that has not logged in may apply.
func (s *State) BeforeLogin() bool { return s.admission != admitted || s.router.LoggedOut() }

// LogOut gives the client the identity of a new connection.
func (s *State) LogOut() {
	e, server := s.shared.env, &s.shared.server
	s.loggedOutAt, s.rechecked = e.Now(), false
	if s.isKnownToBeOpen() {
		s.setAdmission(admitted, upstream.NewIdentity(upstream.Anonymous))
		return
	}
	s.setAdmission(unchecked, upstream.NewIdentity(upstream.Anonymous))
	// Redis decides when a client connects, so this is not left to its first command.
	if node := e.Links.AnyNode(); node >= 0 && !server.lockedAt.After(server.openAt) {
		s.shared.checkAccess(e.Links.Routes().Nodes[node])
	}
}

func (s *State) isKnownToBeOpen() bool {
	open, _ := s.shared.accessFor(s.loggedOutAt)
	return open && !s.gainsAccess()
}

// Admit deals with a request of a client that is not Admitted. Unless the request
// may proceed, it has either been answered or has to wait for a task.
func (s *State) Admit(r *request.Request) (proceed, answered bool) {
	switch {
	case r.Spec.Role == command.RoleQuit, carriesPassword(r) && (s.admission == passwordRequired || !s.gainsAccess()):
		return true, false
	case s.admission == passwordRequired:
		s.pipeline.ReplyError(passwordRequiredText)
		return false, true
	case s.isKnownToBeOpen():
		s.setAdmission(admitted, s.router.Identity())
		return true, false
	}
	s.tasks.Start(nil, s.admit)
	return false, false
}

// Recheck follows a request that is too large for a client that has not logged in.
// Once, it starts a task to make sure that a login is needed. It returns false if one is.
func (s *State) Recheck() bool {
	if s.admission != unchecked {
		if s.rechecked || !s.router.LoggedOut() {
			return false
		}
		s.rechecked, s.loggedOutAt = true, s.shared.env.Now()
	}
	s.tasks.Start(nil, s.admit)
	return true
}

func (s *State) admit(t *task.Task, _ *request.Request) {
	open, known := s.shared.accessFor(s.loggedOutAt)
	for !known {
		if routes := s.router.Map(); routes != nil && routes != s.shared.env.Links.Routes() && s.shared.env.Links.Routes().Known {
			s.router.StopWaiting() // the node that it waited for may have been replaced
		}
		if s.router.FollowMap() && !s.router.Waiting() {
			s.router.Await(s.shared.checkAccess(s.router.NodeOf(route.NoSlot)))
		}
		t.Must(nil, s.router.TakeError())
		t.Pause()
		open, known = s.shared.accessFor(s.loggedOutAt)
	}
	s.router.StopWaiting()
	if open {
		s.admitWithoutPassword(t)
	} else {
		s.setAdmission(admitted, s.identityAs(upstream.LoggedOut))
	}
}

func (s *State) admitWithoutPassword(t *task.Task) {
	anonymous := s.identityAs(upstream.Anonymous)
	s.setAdmission(unchecked, anonymous)
	switch {
	case s.gainsLocality() && s.shared.isProtected(t):
		s.pipeline.ReplyError(protectedText)
		t.Disconnect(env.CauseProtected, nil)
	case s.gainsCertificate():
		s.setAdmission(passwordRequired, anonymous)
	default:
		s.setAdmission(admitted, anonymous)
	}
}

// SubmitLoggedOut lets Redis reject a request. It starts no tunnel and keeps no state,
// so that no password can reach Redis without the proxy knowing. It returns false if it has to wait.
func (s *State) SubmitLoggedOut(r *request.Request) bool {
	if r.Spec.Role == command.RolePlain {
		return s.sendAsItCame(r)
	}
	s.tasks.Start(r, func(t *task.Task, r *request.Request) {
		if t.Ask(t.ClientLink(route.PinLoggedOut), resp.Command("HELLO")).IsError() {
			t.Until(func() bool { return s.router.FollowMap() && s.sendAsItCame(r) })
			return
		}
		s.admitWithoutPassword(t) // Redis has dropped its password
		if s.Admitted() {
			t.Forward(r)
		} else {
			t.AnswerError(passwordRequiredText)
		}
	})
	return true
}

// sendAsItCame leaves an inline request inline, since the limits before login apply only to a multibulk.
func (s *State) sendAsItCame(r *request.Request) bool {
	to := s.router.Keyless()
	link := s.router.LinkFor(r, to, route.PinLoggedOut)
	if link == nil {
		return s.session.NoLink(r)
	}
	s.pipeline.SendVerbatim(link, r, to)
	return true
}
