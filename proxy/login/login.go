// Package login decides who a client is to Redis. It admits new clients, and runs
// the commands that change a client's identity: AUTH, HELLO, SELECT, CLIENT NO-TOUCH
// and RESET. Redis answers each of them, and the identity changes only if it agrees.
package login

import (
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// maxVerifiers is how many passwords one loop has Redis check at a time.
const maxVerifiers = 8

// Session is what a State needs of its client's session.
type Session interface {
	// NoLink deals with a request for which the Router gave no link, and reports whether it has taken the request.
	NoLink(r *request.Request) (taken bool)
	// SelectFailed says that the client stays in its old database.
	SelectFailed()
}

// Changes is when a client of any loop last changed users or passwords on Redis.
type Changes struct{ last atomic.Pointer[time.Time] }

// Note records such a change.
func (c *Changes) Note(now time.Time) { c.last.Store(&now) }

func (c *Changes) latest() time.Time {
	if last := c.last.Load(); last != nil {
		return *last
	}
	return time.Time{}
}

// Shared is what the logins of one loop share.
type Shared struct {
	env         *env.Env
	changes     *Changes
	permissions *permission.Checker
	verifiers   task.Semaphore
	server      serverAccess
}

// NewShared makes the logins' state for one loop.
func NewShared(e *env.Env, changes *Changes, permissions *permission.Checker) *Shared {
	return &Shared{env: e, changes: changes, permissions: permissions, verifiers: task.Semaphore{Limit: maxVerifiers}}
}

// Busy reports whether a password is being checked.
func (s *Shared) Busy() bool { return s.verifiers.Held() > 0 }

// State is one client's login. The identity that Redis has confirmed is the Router's.
type State struct {
	shared   *Shared
	session  Session
	router   *route.Router
	pipeline *pipeline.Pipeline
	profile  *client.Profile
	tasks    *task.Runner

	admission admission
	// loggedOutAt is when the client connected, or sent RESET.
	loggedOutAt time.Time
	// rechecked is set once Recheck has been used since then.
	rechecked bool
	// dbSwitches counts the changes of database in the present pipeline.
	dbSwitches int
}

// Init prepares a State, and gives the client the identity of a new connection.
func (s *State) Init(shared *Shared, session Session, router *route.Router, p *pipeline.Pipeline, profile *client.Profile, tasks *task.Runner) {
	*s = State{shared: shared, session: session, router: router, pipeline: p, profile: profile, tasks: tasks}
	s.LogOut()
}
