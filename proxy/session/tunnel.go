package session

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/login"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// tunnel is a client whose replies cannot be paired with its requests, such as a
// replica's. They are passed on unread. Its requests are still guarded, so the
// proxy keeps a guess at which database they run in.
type tunnel struct {
	inMulti  bool
	dbBefore int // the database that DISCARD goes back to
}

// follow returns the database that r goes back to, if it does.
func (t *tunnel) follow(r *request.Request, current int) (db int, goesBack bool) {
	switch role := r.Spec.Role; {
	case !r.HasValidArity():
	case role == command.RoleMulti && !t.inMulti:
		*t = tunnel{inMulti: true, dbBefore: current}
	case role == command.RoleExec:
		t.inMulti = false
	case role == command.RoleDiscard && t.inMulti:
		t.inMulti = false
		return t.dbBefore, true
	case role == command.RoleReset:
		t.inMulti = false
		return 0, true
	}
	return 0, false
}

// EnterTunnel sends a request after which replies cannot be paired with requests. It returns false if it has to wait.
func (s *Session) EnterTunnel(r *request.Request) bool {
	link := s.router.LinkFor(r, route.Target{}, route.PinTunnel)
	if link == nil {
		return s.NoLink(r)
	}
	s.pipeline.Flush()
	if s.pipeline.ReplyMode() == pipeline.ReplyOff {
		link.Write(resp.Command("CLIENT", "REPLY", "OFF"))
	}
	s.pipeline.SetReplyMode(pipeline.ReplyOn)
	s.tunnel = &tunnel{inMulti: s.transaction.IsOpen(), dbBefore: s.router.DB()}
	s.router.UseDB(s.CurrentDB())
	s.router.Pins.Add(route.PinTunnel)
	s.transaction.Forget()
	link.Tunnel()
	return s.sendInTunnel(r)
}

func (s *Session) sendInTunnel(r *request.Request) bool {
	link := s.router.FirstDedicated()
	if link.Buffered() > pipeline.HighWater {
		return false
	}
	s.hub.env.Count(r.Spec)
	if r.Is(command.Write) {
		s.guard.NoteWrite(r)
	}
	link.Write(r.Raw)

	if db, goesBack := s.tunnel.follow(r, s.router.DB()); goesBack {
		s.router.UseDB(db)
	}
	if on, ok := login.ParseNoTouch(r); ok {
		s.router.UseNoTouch(on)
	}
	if db, ok := r.Spec.Selects(r.Args); ok {
		s.tasks.Start(nil, func(t *task.Task, _ *request.Request) { followSelect(t, db) })
	}
	return true
}

// followSelect learns whether a SELECT in a tunnel succeeds from a new link, whose handshake has the same one.
func followSelect(t *task.Task, db int) {
	group := t.JoinDB(db)
	defer group.Leave()
	if _, err := t.TrySharedLink(group, t.AnyNode()); err == nil {
		t.Router().UseDB(db)
	}
}

// refuseInTunnel sends the error's text as a command. Only Redis can put a reply
// in its right place here, and it quotes an unknown command's name.
func (s *Session) refuseInTunnel(r *request.Request, errorReply []byte) {
	s.hub.env.Count(r.Spec)
	s.router.FirstDedicated().Write(resp.AppendCommand(nil, bytes.TrimSpace(errorReply[1:])))
}
