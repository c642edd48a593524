// Package session serves clients. A Session reads one client's requests and passes
// each to the part that deals with it. A Hub holds the sessions of one event loop,
// and a Process what all hubs share.
//
// The package does no I/O of its own: bytes, events and the time come through
// the transport package.
package session

import (
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/guard"
	"github.com/respguard/respguard/proxy/login"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/throttle"
	"github.com/respguard/respguard/proxy/transaction"
	"github.com/respguard/respguard/proxy/transport"
)

// phase is how far a session is from its end.
type phase uint8

const (
	serving phase = iota
	// finishing takes no more requests, and closes once the replies that it owes are out.
	finishing
	closed
)

// Session is one client. Each part is the only writer of its own state, and sees
// the session through an interface of its own, which is implemented in parts.go.
type Session struct {
	hub   *Hub
	conn  transport.Conn
	phase phase
	woken bool // it is on the hub's list of sessions to run

	profile      client.Profile
	input        input
	login        login.State
	throttle     throttle.Gate
	guard        guard.Guard
	transaction  transaction.State
	router       route.Router
	pipeline     pipeline.Pipeline
	tasks        task.Runner
	backpressure backpressure
	// blockedCallTimer runs while a call is given time to show whether it blocks.
	blockedCallTimer env.Timer

	// Each of these is nil until the client needs it.
	stream    *stream
	tunnel    *tunnel
	redirects *redirect.Follower
}

// Open starts a session on a new client's socket.
func (h *Hub) Open(conn transport.Conn) *Session {
	id := h.process.lastID.Add(1)
	s := &Session{hub: h, conn: conn, profile: client.NewProfile(id, conn, h.env.Now())}
	s.router.Init(&h.routers, s, id)
	s.pipeline.Init(&h.pipelines, s, &s.router, conn, id)
	s.tasks.Init(&h.tasks, s, &s.router, &s.pipeline, &s.profile)
	s.guard.Init(h.guards, s, &s.router, &s.profile, &s.tasks)
	s.transaction.Init(&h.transactions, s, &s.router, &s.pipeline, &s.profile, &s.tasks, &s.guard)
	s.throttle.Init(&h.throttles, s, &s.router, &s.pipeline, &s.profile, &s.tasks, &s.guard, &s.transaction)
	s.login.Init(h.logins, s, &s.router, &s.pipeline, &s.profile, &s.tasks)
	h.sessions[id] = s
	h.env.Counters.Accepted++
	return s
}

// OnData implements transport.Handler.
func (s *Session) OnData(p []byte) {
	if s.phase != serving || s.input.ended {
		return
	}
	e := &s.hub.env
	now := e.Now()
	e.Counters.RequestBytes += uint64(len(p))
	s.profile.NoteActivity(now)
	s.router.Group().NoteActivity(now)
	s.input.received += uint64(len(p))
	s.input.noteArrival()
	if s.input.len() == 0 {
		p = p[s.process(p):] // the usual case, with no copy
	}
	if len(p) > 0 && s.phase == serving {
		s.input.write(e.Buffers, p)
	}
	// In the usual case all is sent, and the replies will wake the session.
	if len(p) > 0 || s.router.InFlight() == 0 || s.tasks.Busy() || s.backpressure.state != flowing || s.hub.draining {
		s.Wake()
	}
}

// OnEnd implements transport.Handler. The requests that arrived whole still run.
func (s *Session) OnEnd(error) {
	s.input.end()
	s.Wake()
}

// OnDrained implements transport.Handler.
func (s *Session) OnDrained() {
	if s.backpressure.state == repliesBackedUp || s.phase == finishing || s.pipeline.AssemblyIsNext() {
		s.Wake()
	}
}

// OnPanic implements transport.Handler. The links that the client was sending on are in doubt too.
func (s *Session) OnPanic() {
	s.hub.CountClosed(string(env.CausePanic))
	s.pipeline.CloseOpenLink()
	for link := range s.router.Dedicated() {
		link.MarkNoReuse()
	}
	s.Close()
}

// Wake has the session run once the loop has dealt with the present event.
func (s *Session) Wake() {
	if !s.woken && s.phase != closed {
		s.woken = true
		s.hub.woken = append(s.hub.woken, s)
	}
}

// run does whatever has become possible since the session last ran.
func (s *Session) run() {
	defer func() {
		if cause := recover(); cause != nil {
			s.hub.env.LogPanic(cause)
			s.OnPanic()
		}
	}()
	s.woken = false
	if s.phase == closed {
		return
	}
	s.pipeline.WriteAssembled()
	s.regulate()
	s.advance()
	if s.phase != closed {
		s.windDown()
	}
	if s.phase != closed {
		s.regulate()
	}
}

// advance takes the client's requests on as far as they can go: one that was
// redirected first, then the present task, and then the input.
func (s *Session) advance() {
	for s.phase != closed {
		if s.pipeline.HasParked() {
			s.redirects.Follow()
			return
		}
		if s.tasks.Busy() && !s.tasks.Step() {
			return
		}
		if s.phase != serving || !s.input.isReady() {
			return
		}
		s.input.discard(&s.hub.env, s.process(s.input.front()), s)
		if !s.tasks.Busy() {
			return
		}
	}
}

// isIdle reports whether the session has nothing to do until its client sends more.
func (s *Session) isIdle() bool {
	return s.input.needsBytes() && s.pipeline.Empty() && !s.tasks.Busy() && s.stream == nil
}

// enter makes every change of phase. A session never goes back to an earlier one.
func (s *Session) enter(next phase) {
	if next <= s.phase {
		return
	}
	s.phase = next
	if next == finishing {
		s.Wake()
	} else {
		s.release()
	}
}

// Finish closes the client after the replies that it is owed.
func (s *Session) Finish() { s.enter(finishing) }

// Close ends the session at once.
func (s *Session) Close() { s.enter(closed) }

// release gives back everything that a closed session holds.
func (s *Session) release() {
	h := s.hub
	s.conn.Close()
	delete(h.sessions, s.profile.ID())
	s.tasks.Cancel()
	s.throttle.Close()
	s.guard.Drop()
	s.transaction.Forget()
	s.input.reset(h.env.Buffers)
	s.dropStream()
	s.pipeline.Abandon()
	s.backpressure.release(h.env.Buffers)
	s.router.Close()
	h.memory.mayHaveSpare = true
}
