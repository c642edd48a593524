package merge

import (
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Reply is the outcome of a flight.
type Reply struct {
	// Body belongs to whoever has the Reply. The other fields are shared, and must not be changed.
	Body  buffer.Queue
	Shape resp.Shape
	Err   error
}

// Method tells apart the ways to produce a reply, which may fail for different reasons.
type Method uint8

// The methods.
const (
	plain Method = iota
	Paginated
)

// flightKey is what the readers of one flight have in common.
type flightKey struct {
	identity upstream.Identity
	// node is there because another loop may still route to a primary that has been replaced, and
	// that has not seen this client's last write.
	node    topology.Node
	request string
	method  Method
}

// flights is the readers of one key. The first is the leader, whose task runs the flight.
type flights struct {
	readers []*reader
	// boarded is how many of them had come when that flight was sent. The others share the next.
	boarded int
}

type readerState uint8

const (
	waiting readerState = iota
	leading
	answered // its copy of the reply waits for it
	gone
)

// reader is one task's place among the flights. Reads.mu guards its state and its result.
type reader struct {
	wake   func() // may be called on any loop
	state  readerState
	result *result
}

type result struct {
	body  buffer.Copies
	shape resp.Shape
	err   error
}

// Share returns the reply to r that produce gives. Either this task calls it, or another that has the
// same request does, after this call has begun. produce fills in the Reply, and may wait.
func (m *Reads) Share(t *task.Task, r *request.Request, method Method, produce func(*Reply)) Reply {
	t.Drain()
	t.FollowMap()
	router, pool := t.Router(), t.Env().Buffers
	var own Reply
	defer own.Body.Reset(pool) // if the task is abandoned
	if !mayShare(t.Env().Config, router, r) {
		produce(&own)
		return own.take()
	}

	key := flightKey{router.Identity(), nodeOf(t, r)(), string(r.Raw), method}
	id, mine := readID(r.Raw, key.identity.DB), newReader(t)
	isFirst := m.join(key, id, mine)
	defer m.leave(key, id, mine, pool)
	t.Until(func() bool { return m.stateOf(mine) != waiting })
	if shared := m.takeResult(mine); shared != nil {
		reply := Reply{Body: shared.body.Take(), Shape: shared.shape, Err: shared.err}
		if reply.Err == nil {
			t.Env().Counters.MergedReads++
			t.Env().Counters.MergedBytes += uint64(reply.Body.Len())
		}
		return reply
	}

	if !isFirst {
		gather(t)
	}
	m.board(key)
	produce(&own)
	if own.Err == nil || !t.InputEnded() { // otherwise it may have given up only because its client has
		m.answerBoarded(key, &own)
	}
	return own.take()
}

// gather puts off a flight that follows another while the loop is still sending bulk data. Its reply
// would only wait behind that, and meanwhile more readers come to share it.
func gather(t *task.Task) {
	const longest = 10 * time.Millisecond
	e := t.Env()
	for began := e.Now(); e.HasBulkToSend() && e.Now().Sub(began) < longest; {
		t.Sleep(0)
	}
}

func (r *Reply) take() Reply {
	taken := *r
	r.Body = buffer.Queue{}
	return taken
}

func nodeOf(t *task.Task, r *request.Request) task.NodeChoice {
	if key := r.Spec.FirstKey(r.Args); key != 0 {
		return t.NodeOfKey(r.Args[key])
	}
	return t.AnyNode()
}

func newReader(t *task.Task) *reader {
	loop, session := t.Env().Loop, t.Waker()
	return &reader{wake: func() { loop.Post(session.Wake) }}
}

// join reports whether the reader has found no flight under way.
func (m *Reads) join(key flightKey, id uint64, mine *reader) (isFirst bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.flights == nil {
		m.flights, m.candidates.shared = map[flightKey]*flights{}, map[uint64]int{}
	}
	f := m.flights[key]
	if f == nil {
		f, mine.state = &flights{}, leading
		m.flights[key] = f
		m.candidates.shared[id]++
	}
	f.readers = append(f.readers, mine)
	return mine.state == leading
}

func (m *Reads) stateOf(mine *reader) readerState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return mine.state
}

// takeResult returns nil unless another task has answered this one, which then has to take its copy.
func (m *Reads) takeResult(mine *reader) *result {
	m.mu.Lock()
	defer m.mu.Unlock()
	shared := mine.result
	mine.result = nil
	return shared
}

// board closes the flight that is about to be sent.
func (m *Reads) board(key flightKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.flights[key]
	f.boarded = len(f.readers)
}

// answerBoarded gives each other reader of the leader's flight a copy of its reply.
func (m *Reads) answerBoarded(key flightKey, reply *Reply) {
	m.mu.Lock()
	f := m.flights[key]
	others := slices.DeleteFunc(slices.Clone(f.readers[1:f.boarded]), func(r *reader) bool { return r.state == gone })
	f.readers = slices.Delete(f.readers, 1, f.boarded)
	shared := &result{reply.Body.Copies(len(others)), reply.Shape, reply.Err}
	for _, r := range others {
		r.state, r.result = answered, shared
	}
	m.mu.Unlock()
	for _, r := range others {
		r.wake()
	}
}

// leave ends a reader's part, however far it has come. A leader passes the lead on, also to a reader
// that it has not answered.
func (m *Reads) leave(key flightKey, id uint64, mine *reader, pool *buffer.Pool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if mine.result != nil {
		unread := mine.result.body.Take()
		unread.Reset(pool)
	}
	wasLeading := mine.state == leading
	mine.state, mine.result = gone, nil
	if !wasLeading {
		return
	}
	f := m.flights[key]
	f.readers = slices.DeleteFunc(f.readers, func(r *reader) bool { return r.state == gone })
	if len(f.readers) > 0 {
		f.readers[0].state = leading
		f.readers[0].wake()
		return
	}
	delete(m.flights, key)
	m.candidates.shared[id]--
	if m.candidates.shared[id] == 0 {
		delete(m.candidates.shared, id)
	}
}
