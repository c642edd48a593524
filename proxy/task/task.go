// Package task runs work that takes several exchanges with Redis, such as a login
// or a paginated read, as straight-line code. A feature is a function that gets a
// Task, with which it can ask Redis, wait, and answer the client.
//
// A Task is a coroutine that runs only when its session steps it, on the session's
// loop, so it needs no locks. The client's later requests wait until it returns.
// If the client goes, the Task unwinds by a panic the next time that it waits, so
// it must give back what it holds in deferred calls.
package task

import (
	"errors"
	"iter"

	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxIdleTasks bounds the coroutines that a loop keeps for reuse.
const maxIdleTasks = 1024

var errAbandoned = errors.New("task abandoned")

// Job is a feature's work for one request, which is nil if the work is for none.
type Job func(t *Task, r *request.Request)

// Session is what tasks may ask of their client's session.
type Session interface {
	env.Waker
	// Serving reports whether the client's requests are still taken.
	Serving() bool
	// InputEnded reports whether the client has closed its side.
	InputEnded() bool
	// NoteWrite reports a write as it is sent.
	NoteWrite(r *request.Request)
	// Submit sends a request as the client's own, past the guards. It returns false if it has to wait.
	Submit(r *request.Request, checked bool) bool
	// Refuse answers a request with an error, and leaves the connection as if Redis had rejected it.
	Refuse(t *Task, r *request.Request, errorReply []byte)
	// Finish closes the client after the replies that it is owed.
	Finish()
	// Disconnect is Finish for a client that cannot be served truthfully. It is logged and counted.
	Disconnect(cause env.Cause, err error)
	// CannotServe is Disconnect for want of a link.
	CannotServe(err error)
	// LinkLost is Disconnect for a reply that will never come.
	LinkLost(link *upstream.Link)
	OnPanic()
}

// Pool keeps one loop's idle coroutines.
type Pool struct {
	Env  *env.Env
	idle []*Task
}

// Trim ends the idle coroutines.
func (p *Pool) Trim() {
	for _, t := range p.idle {
		t.stop()
	}
	p.idle = nil
}

func (p *Pool) get() *Task {
	if last := len(p.idle) - 1; last >= 0 {
		t := p.idle[last]
		p.idle = p.idle[:last]
		return t
	}
	t := &Task{}
	t.resume, t.stop = iter.Pull(t.serve)
	return t
}

func (p *Pool) put(t *Task) {
	if len(p.idle) < maxIdleTasks {
		p.idle = append(p.idle, t)
	} else {
		t.stop()
	}
}

// Runner runs one client's tasks, one at a time.
type Runner struct {
	pool     *Pool
	session  Session
	router   *route.Router
	pipeline *pipeline.Pipeline
	profile  *client.Profile
	current  *Task
}

// Init prepares a Runner.
func (r *Runner) Init(pool *Pool, session Session, router *route.Router, pipeline *pipeline.Pipeline, profile *client.Profile) {
	*r = Runner{pool: pool, session: session, router: router, pipeline: pipeline, profile: profile}
}

// Busy reports whether a task has been started and has not finished.
func (r *Runner) Busy() bool { return r.current != nil }

// Bytes returns the memory that the present task holds: in the pool's buffers, and beside them.
func (r *Runner) Bytes() (pooled, other int) {
	if r.current == nil {
		return 0, 0
	}
	return r.current.pooledBytes, r.current.request.Memory() + r.current.heldBytes
}

// Run is Start for a job that reads the client's identity. It returns false if it
// has to wait, which is while a SELECT is in flight.
func (r *Runner) Run(req *request.Request, job Job) bool {
	if r.router.Selecting() {
		return false
	}
	r.Start(req, job)
	return true
}

// Start begins a job on a copy of req, which may be nil. Called from a task, it runs the job to its end.
func (r *Runner) Start(req *request.Request, job Job) {
	r.pipeline.Flush()
	if req != nil {
		req = req.Clone()
	}
	r.session.Wake()
	if t := r.current; t != nil {
		t.request = req
		job(t, req)
		return
	}
	t := r.pool.get()
	t.runner, t.job, t.request, t.state = r, job, req, waiting
	r.current = t
}

// Step runs the present task until it waits, and reports whether it has finished.
func (r *Runner) Step() bool {
	t := r.current
	t.state = running
	finished, _ := t.resume()
	if !finished {
		t.state = waiting
		return false
	}
	r.current = nil
	r.router.StopWaiting()
	t.runner, t.job, t.request = nil, nil, nil
	t.heldBytes, t.pooledBytes = 0, 0
	t.generation++
	r.pool.put(t)
	return true
}

// Cancel unwinds the present task, if there is one, of a session that has stopped serving.
// A task that has itself closed the session unwinds when it next waits.
func (r *Runner) Cancel() {
	if r.current != nil && r.current.state == waiting {
		r.Step()
	}
}

type state uint8

const (
	waiting state = iota
	running
)

// Task is a job under way.
type Task struct {
	runner                 *Runner
	job                    Job
	request                *request.Request
	state                  state
	heldBytes, pooledBytes int
	// generation tells this job's queries from those that an earlier one has left in flight.
	generation uint64

	resume func() (finished, alive bool)
	stop   func()
	yield  func(finished bool) bool
}

// serve is the coroutine. It runs one job after another.
func (t *Task) serve(yield func(bool) bool) {
	t.yield = yield
	for alive := true; alive; alive = yield(true) {
		t.runJob()
	}
}

func (t *Task) runJob() {
	r := t.runner
	defer func() {
		if cause := recover(); cause != nil && cause != errAbandoned { //nolint:errorlint // it is never wrapped
			r.pool.Env.LogPanic(cause)
			r.session.OnPanic()
		}
	}()
	if r.session.Serving() {
		t.job(t, t.request)
		r.pipeline.Flush()
	}
}

// Env is what the client's loop shares.
func (t *Task) Env() *env.Env { return t.runner.pool.Env }

// Router is the client's identity and choice of links.
func (t *Task) Router() *route.Router { return t.runner.router }

// Profile is the client's id, address and names.
func (t *Task) Profile() *client.Profile { return t.runner.profile }

// Hold counts n more bytes against the client's limits until the task ends. n may be negative.
func (t *Task) Hold(n int) { t.heldBytes += n }

// HoldPooled is Hold for bytes in the pool's buffers, which total_buffer counts already.
func (t *Task) HoldPooled(n int) { t.pooledBytes += n }
