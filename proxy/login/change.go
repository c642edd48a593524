package login

import (
	"bytes"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// change is what a request asks for, if Redis agrees.
type change struct {
	to          upstream.Identity
	hasPassword bool
	name        *string
	// malformed marks one that Redis should reject, and that must not get the chance to succeed on a shared link.
	malformed bool
}

// parseLogin reads AUTH or HELLO from a client with the given identity.
func parseLogin(r *request.Request, now upstream.Identity) change {
	c, args := change{to: now}, r.Args[1:]
	logIn := func(user, password []byte) {
		c.hasPassword = true
		c.to.Login = upstream.Login{Kind: upstream.Authenticated, User: string(user), Password: string(password)}
	}
	if r.Spec.Role == command.RoleAuth {
		if len(args) == 1 {
			logIn([]byte(upstream.DefaultUser), args[0])
		} else if len(args) > 1 {
			logIn(args[0], args[1])
		}
		return c
	}
	if len(args) > 0 {
		if protocol, _ := resp.ParseInt(args[0]); protocol == 2 || protocol == 3 {
			c.to.Protocol = int(protocol)
		} else {
			c.malformed = true
		}
		args = args[1:]
	}
	for len(args) > 0 {
		switch {
		case command.IsOption(args[0], "AUTH") && len(args) > 2:
			logIn(args[1], args[2])
			args = args[3:]
		case command.IsOption(args[0], "SETNAME") && len(args) > 1 && client.IsValidName(args[1]):
			name := string(args[1])
			c.name, args = &name, args[2:]
		default:
			c.malformed = true
			return c
		}
	}
	return c
}

func carriesPassword(r *request.Request) bool {
	return (r.Spec.Role == command.RoleAuth || r.Spec.Role == command.RoleHello) && parseLogin(r, upstream.Identity{}).hasPassword
}

// ParseNoTouch returns the mode that r asks for, if r is a well-formed CLIENT NO-TOUCH.
func ParseNoTouch(r *request.Request) (on, ok bool) {
	if r.Spec.Role != command.RoleNoTouch || len(r.Args) != 3 {
		return false, false
	}
	on = command.IsOption(r.Args[2], "ON")
	return on, on || command.IsOption(r.Args[2], "OFF")
}

// LogIn is the task.Job for AUTH and HELLO.
func (s *State) LogIn(t *task.Task, r *request.Request) {
	s.apply(t, r, parseLogin(r, s.router.Identity()))
}

// SetNoTouch is the task.Job for CLIENT NO-TOUCH. That is part of an identity so that every
// link which serves the client has it: those of probes and pagination, and those to other nodes.
func (s *State) SetNoTouch(t *task.Task, r *request.Request) {
	c := change{to: s.router.Identity()}
	if on, ok := ParseNoTouch(r); ok {
		c.to.NoTouch = on
	}
	s.apply(t, r, c)
}

// apply has Redis answer r, and changes the client's identity only if it agrees.
func (s *State) apply(t *task.Task, r *request.Request, c change) {
	t.Drain()
	reply, onDedicated := s.ask(t, r, c)
	if reply.IsError() {
		t.Env().Counters.Errors[r.Spec.ID]++
		c.to.Protocol = s.router.Identity().Protocol
	}
	if !s.tookEffect(reply) {
		t.Answer(reply.Raw)
		return
	}
	if c.hasPassword && s.gainsCertificate() && !s.checksPasswords(t, c.to) {
		t.AnswerError(passwordRequiredText)
		if onDedicated {
			t.Disconnect(env.CauseProtected, nil)
		}
		return
	}

	if !onDedicated {
		s.router.ReleaseLinks() // any that were taken meanwhile have the old identity
	}
	if c.hasPassword {
		s.setAdmission(admitted, c.to)
	} else {
		s.router.SwitchTo(c.to)
	}
	if c.name != nil {
		s.profile.SetName(*c.name)
	}
	if s.router.Pins.Has(route.PinSharingOff) {
		t.ClientLink(0) // so that the client is closed if its user is deleted
	}
	if !onDedicated || s.router.OnCluster() {
		reply.Raw = withID(reply, s.profile.ID())
	}
	t.Answer(reply.Raw)
}

// withID puts the proxy's id for the client in a reply to HELLO, in place of a link's.
func withID(reply resp.Value, id uint64) []byte {
	linkID := reply.Field("id")
	if linkID.Type != ':' {
		return reply.Raw
	}
	const field = "\r\nid\r\n"
	return bytes.Replace(reply.Raw, append([]byte(field), linkID.Raw...), redcon.AppendUint([]byte(field), id), 1)
}

// tookEffect reports whether Redis has acted on the password and the name of a change.
// Before 7.2, HELLO acts on the options that come before a bad one.
func (s *State) tookEffect(reply resp.Value) bool {
	return !reply.IsError() || isBadHelloOption(reply) && s.shared.env.Links.ServerBefore(7, 2)
}

func isBadHelloOption(reply resp.Value) bool {
	return reply.HasCode("ERR Syntax error in HELLO") || reply.HasCode("ERR Client names")
}
