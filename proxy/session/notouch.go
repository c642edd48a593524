package session

import "github.com/respguard/respguard/internal/redis/command"

// CLIENT NO-TOUCH is part of a client's identity, like its database. Every link that
// serves the client then has it: those of probes and pagination, and those to other nodes.

// parseNoTouch returns the mode that r asks for, if r is a well-formed CLIENT NO-TOUCH.
func parseNoTouch(r *request) (on, ok bool) {
	if r.spec.Role != command.RoleNoTouch || len(r.Args) != 3 {
		return false, false
	}
	on = command.IsOption(r.Args[2], "ON")
	return on, on || command.IsOption(r.Args[2], "OFF")
}

func (e *errand) setNoTouch(r *request) {
	c := change{to: e.group.Identity}
	if on, ok := parseNoTouch(r); ok {
		c.to.NoTouch = on
	}
	e.apply(r, c)
}

// useNoTouch follows a CLIENT NO-TOUCH on the client's own links.
func (s *Session) useNoTouch(on bool) {
	identity := s.group.Identity
	identity.NoTouch = on
	s.become(identity)
}
