package session

// turnstile lets a limited number of errands through at a time, in order of arrival.
type turnstile struct {
	free    int
	waiting []*turn
}

type turn struct {
	session *Session // nil once it has stopped waiting
	granted bool
}

// enter waits for a turn. The caller defers leave.
func (e *errand) enter(t *turnstile) {
	if t.free > 0 {
		t.free--
		return
	}
	mine := &turn{session: e.Session}
	t.waiting = append(t.waiting, mine)
	entered := false
	defer func() {
		if mine.session = nil; mine.granted && !entered {
			t.leave()
		}
	}()
	for !mine.granted {
		e.pause()
	}
	entered = true
}

func (t *turnstile) leave() {
	for len(t.waiting) > 0 {
		next := t.waiting[0]
		t.waiting[0], t.waiting = nil, t.waiting[1:]
		if next.session != nil {
			next.granted = true
			next.session.wake()
			return
		}
	}
	t.free++
}
