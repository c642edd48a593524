package transaction

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/login"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/rules"
)

// queued is the commands of a transaction that the client sends one by one. They
// are kept to make sense of EXEC's reply, to be mirrored, and on a Cluster to be sent.
type queued struct {
	requests buffer.Queue // from MULTI on
	// sharedBytes is the part of requests that is huge ones, and not in the pool's buffers.
	sharedBytes int
	// whole replaces requests just before the EXEC of a long transaction.
	whole []byte
	count int
	flags command.Flags
	// incomplete is set if a streamed request is there without its data.
	incomplete bool

	writes  rules.Transaction
	db      int // of the next command
	changes []change

	// These two are for a held transaction.
	slot           int
	needsDedicated bool
}

// change is what a queued command will do to the connection, if it succeeds.
type change struct {
	index int // in EXEC's reply
	apply func(*route.Router, *client.Profile)
}

var multiRequest = resp.Command("MULTI")

func newQueued(pool *buffer.Pool, db int) *queued {
	q := &queued{db: db, slot: route.NoSlot}
	q.addRaw(pool, multiRequest)
	return q
}

func (q *queued) addRaw(pool *buffer.Pool, raw []byte) {
	q.requests.Write(pool, raw)
	q.count++
}

func (q *queued) add(pool *buffer.Pool, r *request.Request) {
	if r.Spec.Role != command.RolePlain {
		q.noteChange(r)
	}
	q.flags |= r.Spec.Flags
	if r.IsTruncated() {
		q.writes.QueuedWide(r.Spec, r.Args)
	} else {
		q.writes.Queued(r.Spec, r.Args)
	}
	if !r.Huge {
		q.addRaw(pool, r.Raw)
		return
	}
	q.requests.Share(pool, r.Raw)
	q.sharedBytes += len(r.Raw)
	q.count++
}

func (q *queued) noteChange(r *request.Request) {
	c := change{index: q.count - 1}
	if db, ok := r.Spec.Selects(r.Args); ok {
		q.db = db
		c.apply = func(router *route.Router, _ *client.Profile) { router.UseDB(db) }
	} else if on, ok := login.ParseNoTouch(r); ok {
		c.apply = func(router *route.Router, _ *client.Profile) { router.UseNoTouch(on) }
	} else if r.Spec.Role == command.RoleSetName && r.HasValidArity() {
		name := string(r.Args[2])
		c.apply = func(_ *route.Router, profile *client.Profile) { profile.SetName(name) }
	}
	if c.apply != nil {
		q.changes = append(q.changes, c)
	}
}

// concat puts a long transaction in one piece, off the loop, with room for its EXEC.
func (q *queued) concat(t *task.Task, spare int) {
	q.sharedBytes = 0
	q.whole = t.Concat(&q.requests, spare)
}

// take gives up the requests, with exec as the last.
func (q *queued) take(pool *buffer.Pool, exec []byte) pipeline.Queued {
	all := pipeline.Queued{Count: q.count + 1, Flags: q.flags, Incomplete: q.incomplete}
	if q.whole != nil {
		all.Requests = pool.Adopt(append(q.whole, exec...))
	} else {
		q.requests.Write(pool, exec)
		all.Requests = q.requests.Take(pool)
	}
	return all
}
