package session

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// tunnel is a guess at the state of a connection whose replies cannot be
// paired with its requests. It matters only to where probes look.
type tunnel struct {
	inMulti  bool
	dbBefore int // the database that DISCARD goes back to
}

// enterTunnel sends a command after which replies cannot be paired with requests.
func (s *Session) enterTunnel(r *request) bool {
	link := s.linkFor(r, target{}, needTunnel)
	if link == nil {
		return s.unserved(r)
	}
	s.seal()
	if s.replyMode == replyOff {
		link.Write(resp.Command("CLIENT", "REPLY", "OFF"))
	}
	s.tunnel = tunnel{inMulti: s.txn != nil, dbBefore: s.db()}
	s.useDB(s.currentDB())
	s.endTransaction()
	s.needs, s.replyMode = s.needs|needTunnel, replyOn
	link.Tunnel()
	return s.sendInTunnel(r)
}

func (s *Session) sendInTunnel(r *request) bool {
	link := s.own[0].link
	if link.Buffered() > highWater {
		return false
	}
	s.count(r)
	if r.is(command.Write) {
		s.noteWrite(r)
	}
	link.Write(r.Raw)
	s.followInTunnel(r)
	return true
}

func (s *Session) followInTunnel(r *request) {
	switch t := &s.tunnel; {
	case !r.spec.Accepts(len(r.Args)):
	case r.spec.Role == command.RoleMulti && !t.inMulti:
		*t = tunnel{inMulti: true, dbBefore: s.group.DB}
	case r.spec.Role == command.RoleExec:
		t.inMulti = false
	case r.spec.Role == command.RoleDiscard && t.inMulti:
		t.inMulti = false
		s.useDB(t.dbBefore)
	case r.spec.Role == command.RoleReset:
		t.inMulti = false
		s.useDB(0)
	}
	if on, ok := parseNoTouch(r); ok {
		s.useNoTouch(on)
	}
	if db, ok := r.spec.Selects(r.Args); ok {
		s.startErrand(nil, func(e *errand, _ *request) {
			group, leave := e.visitDB(db)
			defer leave()
			if _, err := e.tryShared(group, e.anyNode()); err == nil { // its handshake is the same SELECT
				e.useDB(db)
			}
		})
	}
}
