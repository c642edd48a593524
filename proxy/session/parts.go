package session

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/transaction"
	"github.com/respguard/respguard/rules"
)

// These methods are what the parts of a session may ask of it, or of each other
// through it. Each part's package declares the few that it needs as an interface.

// Serving reports whether the client's requests are still taken.
func (s *Session) Serving() bool { return s.phase == serving }

// Closed reports whether the client has gone.
func (s *Session) Closed() bool { return s.phase == closed }

// InputEnded reports whether no more of the client's input will be taken.
func (s *Session) InputEnded() bool { return s.input.ended }

// HungUp reports whether the client has closed its side. During a shutdown that is not known.
func (s *Session) HungUp() bool { return s.input.ended && !s.hub.draining }

// InputPosition returns how many bytes the client has sent up to the end of its present request, and in all.
func (s *Session) InputPosition(r *request.Request) (end, received uint64) {
	behind := len(r.Following) + s.input.len() - len(s.input.front())
	return s.input.received - uint64(behind), s.input.received
}

// MayBeThrottled reports whether a request further on in the input could have to wait for a throttle.
func (s *Session) MayBeThrottled(r *request.Request) bool { return s.throttle.MayDelay(r) }

// Profile is the client's id, address and names.
func (s *Session) Profile() *client.Profile { return &s.profile }

// Router is the client's identity and choice of links.
func (s *Session) Router() *route.Router { return &s.router }

// Pipeline is the client's requests in flight.
func (s *Session) Pipeline() *pipeline.Pipeline { return &s.pipeline }

// Limits are those that the client's requests are framed by.
func (s *Session) Limits() resp.Limits {
	return resp.Limits{MaxBulkBytes: int64(s.hub.env.Config.Limits.MaxBulkBytes), BeforeLogin: s.login.BeforeLogin()}
}

// Undispatched returns the client's requests from the present one on.
func (s *Session) Undispatched() (gathered *request.Request, input []byte) {
	return s.input.gathered, s.input.front()
}

// QueuedWrites describes the client's open transaction, or is nil outside one.
func (s *Session) QueuedWrites() *rules.Transaction { return s.transaction.Writes() }

// CurrentDB is the database in which the client's next command would run.
func (s *Session) CurrentDB() int { return s.transaction.DB() }

// NoteWrite tells the guard of a write as it is sent.
func (s *Session) NoteWrite(r *request.Request) { s.guard.NoteWrite(r) }

// InspectReply shows the guard a reply that may be a big key's.
func (s *Session) InspectReply(spec *command.Spec, args [][]byte, shape *resp.Shape, db int) {
	s.guard.InspectReply(spec, args, shape, db)
}

// NoteLargeReply makes a read a candidate for merging.
func (s *Session) NoteLargeReply(spec *command.Spec, request []byte, db int, bytes int64) {
	s.hub.process.merges.NoteLargeReply(&s.hub.env, spec, request, db, bytes)
}

// SelectFailed tells the guard that the client stays in its old database.
func (s *Session) SelectFailed() { s.guard.SelectFailed() }

// LoginsChanged makes every loop forget what it knew of users and their permissions.
func (s *Session) LoginsChanged() {
	s.hub.process.loginChanges.Note(time.Now())
	s.hub.process.Visit((*Hub).forgetPermissions, nil)
	s.hub.forgetPermissions() // the client's next request may come before that visit
}

// NewOwner returns the receiver of a new dedicated link's pushes.
func (s *Session) NewOwner() route.Owner { return &owner{session: s} }

// Refuse answers r with an error, and leaves the connection as if Redis had rejected it.
func (s *Session) Refuse(t *task.Task, r *request.Request, errorReply []byte) {
	switch {
	case s.tunnel != nil:
		s.refuseInTunnel(r, errorReply)
		return
	case s.transaction.AbortHeld():
	case s.transaction.IsOpen() || s.router.Pins.Has(route.PinTracking):
		transaction.SendAbort(t.ClientLink(0))
	}
	s.pipeline.Answer(r, errorReply)
}
