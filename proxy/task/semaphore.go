package task

import "github.com/respguard/respguard/proxy/env"

// Semaphore lets a limited number of one loop's tasks do something at a time, in order of arrival.
type Semaphore struct {
	Limit int

	held    int
	waiting []*waiter
}

type waiter struct {
	session env.Waker // nil once it has stopped waiting
	granted bool
}

// Held is the number of tasks that have acquired it.
func (s *Semaphore) Held() int { return s.held }

// Acquire waits for a place. The caller defers Release.
func (s *Semaphore) Acquire(t *Task) {
	if s.held < s.Limit {
		s.held++
		return
	}
	mine := &waiter{session: t.Waker()}
	s.waiting = append(s.waiting, mine)
	acquired := false
	defer func() {
		mine.session = nil
		if mine.granted && !acquired { // the task was abandoned just as its turn came
			s.Release()
		}
	}()
	t.Until(func() bool { return mine.granted })
	acquired = true
}

// Release passes the place on to the next task that waits.
func (s *Semaphore) Release() {
	for len(s.waiting) > 0 {
		next := s.waiting[0]
		s.waiting[0], s.waiting = nil, s.waiting[1:]
		if next.session != nil {
			next.granted = true
			next.session.Wake()
			return
		}
	}
	s.held--
}
