package paginate

import (
	"slices"
	"sync"
	"time"

	"github.com/respguard/respguard/proxy/merge"
	"github.com/respguard/respguard/proxy/task"
)

const (
	// maxWalks is how many walks run at once. Redis takes one step at a time, so more would only hold more memory.
	maxWalks = 4
	// maxWait is how long a walk waits for its turn, and later for memory.
	maxWait = 10 * time.Second
)

// Walks is the walks of the whole process, on every loop.
type Walks struct {
	Merges *merge.Reads

	failures failures

	mu sync.Mutex
	// turns is in order of arrival. The first maxWalks run.
	turns []*turn
}

// turn is one walk's place in Walks.
type turn struct {
	all  *Walks
	task *task.Task
	// wake may be called on any loop.
	wake func()
	// bytes is guarded by all.mu.
	bytes int
}

// join puts a walk in the queue. The caller defers leave.
func (all *Walks) join(t *task.Task) *turn {
	loop, session := t.Env().Loop, t.Waker()
	mine := &turn{all: all, task: t, wake: func() { loop.Post(session.Wake) }}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.turns = append(all.turns, mine)
	return mine
}

func (all *Walks) running() []*turn { return all.turns[:min(len(all.turns), maxWalks)] }

func (all *Walks) wakeRunning() {
	for _, other := range all.running() {
		other.wake()
	}
}

func (mine *turn) leave() {
	all := mine.all
	all.mu.Lock()
	defer all.mu.Unlock()
	i := slices.Index(all.turns, mine)
	all.turns = slices.Delete(all.turns, i, i+1)
	if i < maxWalks {
		all.wakeRunning()
	}
}

// begin waits until the walk is one of those that run, and reports whether it is.
func (mine *turn) begin() bool {
	return mine.await(func() bool { return slices.Contains(mine.all.running(), mine) })
}

// hold records the walk's size, and reports whether it may go on. The largest walk always may, so
// that one ends. The others wait while they exceed maxBytes between them.
func (mine *turn) hold(bytes, maxBytes int) bool {
	return mine.await(func() bool {
		if bytes < mine.bytes { // it has started again
			mine.all.wakeRunning()
		}
		mine.bytes = bytes
		total, largest := 0, 0
		for _, other := range mine.all.running() {
			total, largest = total+other.bytes, max(largest, other.bytes)
		}
		return bytes == largest || total-largest <= maxBytes
	})
}

// await waits for up to maxWait until ready, which it calls under the lock. It does not wait for a
// client that has closed its side, which has most likely given up and will send the read again.
func (mine *turn) await(ready func() bool) bool {
	t := mine.task
	isReady := func() bool {
		mine.all.mu.Lock()
		defer mine.all.mu.Unlock()
		return ready()
	}
	if isReady() {
		return true
	}
	session, overdue := t.Waker(), false
	t.Env().After(maxWait, func() {
		overdue = true
		session.Wake()
	})
	for !overdue && !t.InputEnded() {
		t.Pause()
		if isReady() {
			return true
		}
	}
	return false
}
