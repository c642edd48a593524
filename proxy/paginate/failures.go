package paginate

import (
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/watch"
)

const (
	// A failed walk is not tried again for restFactor times as long as it took, within these bounds.
	// A client that retries thus keeps Redis busy for a small share of the time.
	restFactor       = 10
	minRest, maxRest = 250 * time.Millisecond, 30 * time.Second

	maxFailures = 4096
	// hashedBytes is how much of a request tells it from others, beside its length.
	hashedBytes = 1 << 20
)

var hashSeed = maphash.MakeSeed()

// subject is what a failure is remembered under. Only its key or its request is set.
type subject struct {
	db           int
	key, request uint64

	size, maxBytes int
	user           string
}

// subjects are those of one walk. A key that changes defeats every snapshot of it. Any other
// failure is of one user's request.
type subjects struct{ key, request subject }

func subjectsOf(w *walk) subjects {
	r, who := w.request, w.task.Router().Identity()
	hash := func(data []byte) uint64 { return maphash.Bytes(hashSeed, data[:min(len(data), hashedBytes)]) }
	request := subject{db: who.DB, request: hash(r.Raw), size: len(r.Raw), maxBytes: w.maxBytes, user: who.User}
	if !r.Is(command.SingleKey) || r.Spec.Paging.By == command.ByCursor {
		return subjects{request, request}
	}
	return subjects{subject{db: who.DB, key: hash(r.Args[1])}, request}
}

// failures is the walks that have just failed, and would again.
type failures struct {
	mu    sync.Mutex
	until map[subject]time.Time
}

func (f *failures) has(about subjects, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Before(f.until[about.key]) || now.Before(f.until[about.request])
}

// note takes the outcome of a walk.
func (f *failures) note(about subjects, err error, began, now time.Time) {
	s := about.request
	reply, fromRedis := errors.AsType[*task.ReplyError](err)
	switch {
	case errors.Is(err, errChanged):
		s = about.key
	case errors.Is(err, task.ErrTooLarge), errors.Is(err, errIndivisible), errors.Is(err, watch.ErrNoLink):
	case fromRedis && !reply.SuitsClient():
	default:
		return
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.until == nil || len(f.until) == maxFailures {
		f.until = map[subject]time.Time{}
	}
	f.until[s] = now.Add(min(max(restFactor*now.Sub(began), minRest), maxRest))
}
