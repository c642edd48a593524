package task

import (
	"time"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
)

// Pause lets the loop run until the session is next woken, for whatever reason.
func (t *Task) Pause() {
	r := t.runner
	if r.session.Serving() {
		r.pipeline.Flush()
		t.yield(false)
	}
	if !r.session.Serving() {
		t.abandon()
	}
}

func (*Task) abandon() { panic(errAbandoned) }

// Until pauses until done is true. Whatever makes it so must wake the session.
func (t *Task) Until(done func() bool) {
	for !done() {
		t.Pause()
	}
}

// Waker wakes the task's session. It stays valid after the task has ended.
func (t *Task) Waker() env.Waker { return t.runner.session }

// Await calls start, and waits until the function that start is given has been called on the loop.
func (t *Task) Await(start func(done func())) {
	session, over := t.runner.session, false
	start(func() {
		over = true
		session.Wake()
	})
	for !over {
		t.Pause()
	}
}

// Sleep waits for d.
func (t *Task) Sleep(d time.Duration) { t.Await(func(done func()) { t.Env().After(d, done) }) }

// Drain waits until Redis has answered the client's earlier requests.
func (t *Task) Drain() { t.Until(t.runner.pipeline.Drained) }

// FollowMap waits until the client routes by the loop's present map of nodes.
func (t *Task) FollowMap() { t.Until(t.runner.router.FollowMap) }

// InputEnded reports whether the client has closed its side.
func (t *Task) InputEnded() bool { return t.runner.session.InputEnded() }

// Compute runs work, on another goroutine if it is long enough to hold up the loop.
// It may touch only what nothing else changes, even if the task is abandoned meanwhile.
func (t *Task) Compute(long bool, work func()) {
	if long {
		t.offLoop(work, func() {})
	} else {
		work()
	}
}

// offLoop calls release on the loop after work, also if the task has been abandoned.
func (t *Task) offLoop(work, release func()) {
	var panicked any
	t.Await(func(done func()) {
		t.Env().Go(func() {
			defer func() { panicked = recover() }()
			work()
		}, func() {
			release()
			done()
		})
	})
	if panicked != nil {
		panic(panicked)
	}
}

// Concat empties a long queue into one slice, with room for spare more bytes.
func (t *Task) Concat(q *buffer.Queue, spare int) []byte {
	taken, pool := *q, t.Env().Buffers
	*q = buffer.Queue{}
	size := taken.Len()
	pool.Charge(size)
	var all []byte
	t.offLoop(func() { all = taken.Concat(spare) }, func() {
		taken.Reset(pool)
		pool.Charge(-size)
	})
	return all
}
