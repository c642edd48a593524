// Package transaction follows one client's MULTI, EXEC and WATCH.
//
// A transaction goes to Redis in one of three ways. One that has arrived whole is
// sent as one batch, on a shared link. Otherwise its commands are sent one by one
// on a dedicated link, or on a Cluster, where its node is not known at MULTI, they
// are held by the proxy and sent at EXEC.
package transaction

import (
	"iter"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/guard"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/proxy/wait"
	"github.com/respguard/respguard/rules"
)

// abortRequest is a command that Redis rejects for its arity, whoever sends it. Sent in
// place of a refused one, it aborts the transaction as Redis's own errors do.
var abortRequest = resp.Command("GET")

// Session is what a State needs of its client's session.
type Session interface {
	// Limits are those that the client's requests are framed by.
	Limits() resp.Limits
	// NoLink deals with a request for which the Router gave no link, and reports whether it has taken the request.
	NoLink(r *request.Request) (taken bool)
	// EnterTunnel sends a request after which replies cannot be paired with requests. It returns false if it has to wait.
	EnterTunnel(r *request.Request) bool
	// LoginsChanged says that the client has changed users or passwords on Redis.
	LoginsChanged()
	// Disconnect closes the client after the replies that it is owed.
	Disconnect(cause env.Cause, err error)
}

// Shared is what the transactions of one loop share.
type Shared struct {
	Env         *env.Env
	Permissions *permission.Checker

	ahead request.Request // scratch space
}

// Trim drops scratch space.
func (s *Shared) Trim() { s.ahead = request.Request{} }

// phase is where a client is with a transaction.
type phase uint8

const (
	// none has no transaction. A MULTI is first tried as a whole, judged with the rest of its pipeline.
	none phase = iota
	// judgedAlone has a MULTI at the front of the input, whose transaction needs an evaluation of its own.
	judgedAlone
	// notWhole has a MULTI there, or in flight, whose transaction cannot be sent whole.
	notWhole
	// open is inside MULTI on a dedicated link.
	open
	// held is inside MULTI, and Redis has seen none of it.
	held
)

// State is one client's transaction, and the keys that it watches.
type State struct {
	shared   *Shared
	session  Session
	router   *route.Router
	pipeline *pipeline.Pipeline
	profile  *client.Profile
	tasks    *task.Runner
	guard    *guard.Guard

	phase  phase
	queued *queued // nil unless the phase is open or held
	watch  watch
}

// Init prepares a State.
func (s *State) Init(shared *Shared, session Session, router *route.Router, p *pipeline.Pipeline, profile *client.Profile, tasks *task.Runner, g *guard.Guard) {
	*s = State{shared: shared, session: session, router: router, pipeline: p, profile: profile, tasks: tasks, guard: g}
}

// setPhase makes every change of phase.
func (s *State) setPhase(to phase) {
	if s.queued != nil {
		s.queued.requests.Reset(s.shared.Env.Buffers)
		s.queued = nil
	}
	s.phase = to
	if to >= open {
		s.queued = newQueued(s.shared.Env.Buffers, s.router.DB())
	}
}

// IsOpen reports whether the client is inside MULTI.
func (s *State) IsOpen() bool { return s.queued != nil }

// IsOpening reports whether a MULTI awaits its reply.
func (s *State) IsOpening() bool {
	return s.phase == notWhole && s.router.Pins.Has(route.PinTransaction)
}

// DB is the database in which the client's next command would run.
func (s *State) DB() int {
	if s.queued != nil {
		return s.queued.db
	}
	return s.router.DB()
}

// Writes describes what has been queued, or is nil outside MULTI.
func (s *State) Writes() *rules.Transaction {
	if s.queued == nil {
		return nil
	}
	return &s.queued.writes
}

// Bytes returns the memory that the transaction holds: in the pool's buffers, and beside them.
func (s *State) Bytes() (pooled, other int) {
	q := s.queued
	if q == nil {
		return 0, 0
	}
	return q.requests.Len() - q.sharedBytes, q.sharedBytes + len(q.whole) + q.writes.Bytes()
}

// Forget drops what the proxy knows of the transaction, which has ended or can no longer be followed.
func (s *State) Forget() { s.setPhase(none) }

// Reset follows RESET.
func (s *State) Reset() {
	s.Forget()
	s.endWatch()
}

// Multi starts a transaction. If it takes the whole of it, it adds that to r.Size. It returns false if it has to wait.
func (s *State) Multi(r *request.Request) bool {
	if s.phase != notWhole {
		if sent, isWhole := s.sendWhole(r); isWhole {
			return sent
		}
		s.guard.Drop()
		s.setPhase(notWhole)
	}
	if s.router.OnCluster() {
		return s.tasks.Run(r, s.beginHeld)
	}
	return s.pipeline.SendAlone(r, route.Target{}, pipeline.Options{Pin: route.PinTransaction, KeepPin: true, Barrier: true, Then: s.noteMulti})
}

func (s *State) noteMulti(_ *pipeline.Batch, reply *resp.ReplyScanner) {
	if reply.Failed() {
		s.router.Pins.Remove(route.PinTransaction)
		s.setPhase(none)
	} else {
		s.setPhase(open)
	}
}

// Submit takes a request inside MULTI. checked says that a task has looked at it
// already. It returns false if it has to wait.
func (s *State) Submit(r *request.Request, checked bool) bool {
	if r.Spec.Role == command.RoleExec {
		return s.exec(r)
	}
	if s.phase == held {
		return s.hold(r)
	}
	how := pipeline.Options{Content: pipeline.Part}
	switch r.Spec.Role {
	case command.RolePlain, command.RoleBlocking, command.RoleUnwatch, command.RoleMaintNotifications:
	case command.RoleWait:
		if !checked && r.HasValidArity() && s.router.Writes.AnyBut(s.router.FirstDedicated()) {
			return s.tasks.Run(r, wait.Queue)
		}
	case command.RoleDiscard:
		how.Barrier, how.Then = true, s.noteDiscard
		return s.pipeline.SendAlone(r, route.Target{}, how)
	case command.RoleMulti, command.RoleWatch: // Redis rejects these, and does not queue them
		return s.pipeline.SendAlone(r, route.Target{}, how)
	case command.RoleSubscribe, command.RoleUnsubscribe, command.RoleAuth, command.RoleHello, command.RoleReplyMode,
		command.RoleTunnel, command.RoleScriptDebug:
		// Each can make EXEC's array longer or shorter than it says, or change its protocol.
		if r.HasValidArity() {
			return s.session.EnterTunnel(r)
		}
	case command.RoleTracking:
		how.Pin, how.KeepPin = route.PinTracking, true
	default:
		how.Pin, how.KeepPin = route.PinState, true
	}
	if !s.pipeline.SendAlone(r, route.Target{}, how) {
		return false
	}
	s.queued.add(s.shared.Env.Buffers, r)
	return true
}

func (s *State) noteDiscard(_ *pipeline.Batch, reply *resp.ReplyScanner) {
	if !reply.Failed() {
		s.setPhase(none)
		s.router.Pins.Remove(route.PinTransaction | route.PinWatch)
	}
}

// AddStreamed records a request that passes through in pieces inside MULTI, by its head.
func (s *State) AddStreamed(head *request.Request) {
	s.queued.incomplete = true
	s.queued.add(s.shared.Env.Buffers, head)
}

// AbortHeld makes a held transaction fail at EXEC, and reports whether there is one.
func (s *State) AbortHeld() bool {
	if s.phase == held {
		s.queued.addRaw(s.shared.Env.Buffers, abortRequest)
	}
	return s.phase == held
}

// SendAbort makes Redis reject a command on link, in place of one that the proxy has refused.
// Like Redis's own error would, that aborts a transaction and uses up CLIENT CACHING.
func SendAbort(link *upstream.Link) { link.SendIgnoring(abortRequest) }

// exec ends the transaction, as every EXEC does, even one that Redis rejects.
func (s *State) exec(r *request.Request) bool {
	q := s.queued
	if q.requests.Len() > buffer.MaxReusedBytes {
		spare := len(r.Raw)
		s.tasks.Start(nil, func(t *task.Task, _ *request.Request) { q.concat(t, spare) })
		return false
	}
	link, to := s.linkFor(q.slot, q.flags, q.needsDedicated || q.requests.Len()+len(q.whole) > route.MaxSharedRequestBytes)
	if link == nil {
		return s.session.NoLink(r)
	}
	s.shared.Env.Count(r.Spec)
	all := q.take(s.shared.Env.Buffers, r.Raw)
	s.noteWrites(all.Requests)
	b, how := s.pipeline.Begin(link, to), pipeline.Options{Content: pipeline.Transaction}
	if s.phase == held {
		s.endWatchAfter(b, &how)
	} else {
		all.Exec = r.Raw
		s.router.Pins.Remove(route.PinTransaction | route.PinWatch)
		if q.flags.Has(command.Admin) {
			how.Kind, how.Barrier = upstream.Slow, true
			how.Then = func(_ *pipeline.Batch, reply *resp.ReplyScanner) { s.applyChanges(q, &reply.Shape) }
		}
	}
	s.setPhase(none)
	s.pipeline.Configure(how)
	s.pipeline.SendQueued(all)
	return true
}

// linkFor is Router.LinkFor for all of a transaction.
func (s *State) linkFor(slot int, flags command.Flags, dedicated bool) (*upstream.Link, route.Target) {
	to := s.router.TargetOf(slot)
	if s.watch.link != nil {
		if s.router.InFlight() > 0 {
			return nil, to
		}
		return s.watch.link, to
	}
	var pin route.PinReason
	if dedicated {
		pin = route.PinBulk
	}
	return s.router.LinkTo(to, route.LaneFor(flags), pin), to
}

// noteWrites tells the guard of writes that are about to run, however long ago they were queued.
func (s *State) noteWrites(requests []byte) {
	if len(requests) > buffer.MaxReusedBytes {
		s.guard.NoteUnseenWrites()
		return
	}
	for r := range s.requestsIn(requests) {
		if r.Is(command.Write) {
			s.guard.NoteWrite(r)
		}
	}
}

// requestsIn yields the whole requests at the start of input. Each is valid until the next.
func (s *State) requestsIn(input []byte) iter.Seq[*request.Request] {
	return func(yield func(*request.Request) bool) {
		r, limits := &s.shared.ahead, s.session.Limits()
		for rest := input; r.FrameNext(rest, limits); rest = r.Following {
			if !yield(r) {
				return
			}
		}
	}
}

// applyChanges follows what an executed transaction has done to the connection.
func (s *State) applyChanges(q *queued, exec *resp.Shape) {
	if exec.Type != '*' {
		return
	}
	if q.flags.Has(command.ChangesLogins) {
		s.session.LoginsChanged()
	}
	for _, c := range q.changes {
		if !slices.ContainsFunc(exec.Parts, func(p resp.Part) bool { return p.Index == c.index && p.Type == '-' }) {
			c.apply(s.router, s.profile)
		}
	}
}
