package env

import "time"

// Waker is a client's session, which runs again soon after Wake. A needless Wake does no harm.
type Waker interface{ Wake() }

// Timer wakes a session after a short delay. The zero value is not running.
type Timer struct{ running bool }

// Start does nothing while the timer is running. With no delay, it lets the
// loop serve its other sockets before the session goes on.
func (t *Timer) Start(e *Env, delay time.Duration, session Waker) {
	if t.running {
		return
	}
	t.running = true
	e.After(delay, func() {
		t.running = false
		session.Wake()
	})
}

// Running reports whether the delay has yet to pass.
func (t *Timer) Running() bool { return t.running }
