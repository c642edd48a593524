package mirror

import (
	"sync"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// flushBytes is how much a tap gathers before it stops waiting for batchDelay.
const flushBytes = 4 * blockBytes

// Tap is one event loop's way into the mirror. Only that loop may call its methods.
type Tap struct {
	mirror *Mirror
	filter filter

	// Scratch space, so that nothing is allocated per command.
	args          [][]byte
	keys          []int
	changes       []command.Change
	ids           []uint16       // of the unit being read
	prerequisites []prerequisite // of the unit being read

	mu       sync.Mutex // the sender holds it only to take blocks, and Stats to add up
	blocks   []*block
	gathered int64 // bytes in blocks
	primary  [command.MaxID]Outcomes
}

// NewTap returns a tap for one event loop.
func (m *Mirror) NewTap() *Tap {
	t := &Tap{mirror: m, filter: newFilter(m.settings)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.taps = append(m.taps, t)
	return t
}

// copying is the state of one call of Copy.
type copying struct {
	db       int
	at       time.Duration
	pop      bool
	latency  time.Duration
	sequence uint64 // 0 until something is queued
	room     int64  // left in the queue
	used     int64
	open     *record // the record that the next unit may extend
}

// Copy queues whole multibulk requests that the primary has accepted, starting
// in database db, and were sent to it at sent. A transaction comes whole, from
// MULTI to EXEC. Copy keeps no reference to requests and never waits for the mirror.
//
// Calls on all taps reach the mirror in the order in which they are made, so
// call it before the replies go to the client.
func (t *Tap) Copy(db int, requests []byte, sent time.Time, primaryLatency time.Duration) {
	t.copy(copying{db: db, at: t.mirror.clock(sent), latency: primaryLatency}, requests)
}

// CopyPop is Copy for the non-blocking form of a blocking pop. The pop reaches the mirror after
// every request that was sent before it was answered, since one of those pushed the element. To
// keep its client's order, that client must have sent nothing after it until then.
func (t *Tap) CopyPop(db int, request []byte, answered time.Time) {
	t.copy(copying{db: db, at: t.mirror.clock(answered), pop: true}, request)
}

func (t *Tap) copy(c copying, requests []byte) {
	m := t.mirror
	c.room = int64(m.settings.QueueBytes) - m.queued.Load()
	t.mu.Lock()
	for len(requests) > 0 {
		requests = requests[t.copyUnit(&c, requests):]
	}
	if c.used == 0 {
		t.mu.Unlock()
		return
	}
	m.queued.Add(c.used)
	threshold := min(flushBytes, int64(m.settings.QueueBytes)/4)
	flushNow := t.gathered < threshold && t.gathered+c.used >= threshold
	t.gathered += c.used
	t.mu.Unlock()

	m.schedule()
	if flushNow {
		m.due.Reset(0)
	}
}

// Rejected counts a command that the primary answered with an error.
func (t *Tap) Rejected(spec *command.Spec, primaryLatency time.Duration) {
	if spec.Flags.Has(command.Admin) || spec.Role != command.RoleExec && !t.filter.wantsKind(spec.Flags) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.primary[spec.ID].add(Outcomes{Calls: 1, Errors: 1, Latency: primaryLatency})
}

// Drop counts a request above MaxRequestBytes, which went to the primary in pieces.
func (t *Tap) Drop() {
	if t.filter.wantsKind(command.Write) {
		t.mirror.drops[dropTooBig].Add(1)
	}
}

// next reads the first of requests into t.args. If that is cut short, which is
// the caller's mistake, its spec is nil and its size is all that is left.
func (t *Tap) next(requests []byte) (spec *command.Spec, size int) {
	t.args, size = resp.SplitRequest(requests, t.args)
	if size == 0 || len(t.args) == 0 {
		return nil, len(requests)
	}
	return command.Lookup(t.args), size
}

// copyUnit deals with the first command or transaction, and returns its size.
func (t *Tap) copyUnit(c *copying, requests []byte) int {
	spec, size := t.next(requests)
	t.ids, t.prerequisites = t.ids[:0], t.prerequisites[:0]
	switch {
	case spec == nil:
	case spec.Role == command.RoleMulti:
		return t.copyTransaction(c, spec, requests, size)
	case spec.Flags.Has(command.Admin) || spec.Role == command.RoleExec || spec.Role == command.RoleDiscard:
		if db, ok := spec.Selects(t.args); ok {
			c.db, c.open = db, nil
		}
	default:
		var u unit
		t.include(&u, spec, t.args, false)
		t.noteScript(spec, t.args)
		t.ids = append(t.ids, uint16(spec.ID))
		t.offer(c, &u, requests[:size], false)
	}
	return size
}

// copyTransaction is copyUnit for requests that start with a MULTI of size end.
func (t *Tap) copyTransaction(c *copying, multi *command.Spec, requests []byte, end int) int {
	var u unit
	db, selects := c.db, false
	t.ids = append(t.ids, uint16(multi.ID))
	var trimmed []byte // requests[:kept] without its administration commands, which are rare
	kept := 0
	for {
		spec, size := t.next(requests[end:])
		switch {
		case spec == nil || spec.Role == command.RoleDiscard:
			return end + size
		case spec.Role == command.RoleExec:
			end += size
			t.ids = append(t.ids, uint16(spec.ID))
			whole := requests[:end]
			if kept > 0 {
				trimmed = append(trimmed, requests[kept:end]...)
				whole = trimmed
			}
			t.offer(c, &u, whole, selects)
			if selects {
				c.db, c.open = db, nil
			}
			return end
		}
		switch selected, isSelect := spec.Selects(t.args); {
		case isSelect:
			db, selects = selected, true
			t.ids, t.prerequisites = append(t.ids, uint16(spec.ID)), append(t.prerequisites, prerequisite{db: db})
		case spec.Flags.Has(command.Admin) || spec.Role == command.RoleMulti:
			trimmed, kept = append(trimmed, requests[kept:end]...), end+size
		default:
			t.include(&u, spec, t.args, true)
			t.noteScript(spec, t.args)
			t.ids = append(t.ids, uint16(spec.ID))
		}
		end += size
	}
}

// offer counts a unit for the primary, and queues it if it is to be mirrored.
// Its commands are t.ids. selects says that it changes the link's database.
func (t *Tap) offer(c *copying, u *unit, requests []byte, selects bool) {
	if !t.filter.wantsKind(u.kinds) {
		return
	}
	for _, id := range t.ids {
		t.primary[id].add(Outcomes{Calls: 1, Latency: c.latency})
	}
	switch {
	case !t.filter.picks(u):
	case u.unsafe:
		t.mirror.drops[dropUnsupported].Add(uint64(len(t.ids)))
	case c.used+int64(len(requests)) > c.room:
		t.mirror.drops[dropQueueFull].Add(uint64(len(t.ids)))
	default:
		if selects {
			c.open = nil // if its database is refused, it is dropped alone
		}
		r := t.enqueue(c, requests)
		r.selects, r.global = selects, u.global
		if selects || u.global {
			c.open = nil
		}
	}
}

// enqueue appends a unit to the last block, and returns the record that holds it.
func (t *Tap) enqueue(c *copying, requests []byte) *record {
	if c.sequence == 0 {
		c.sequence = t.mirror.sequence.Add(1)
	}
	if n := len(t.blocks); n == 0 || !t.blocks[n-1].fits(len(requests)) {
		t.blocks, c.open = append(t.blocks, blockPool.Get().(*block)), nil
	}
	b := t.blocks[len(t.blocks)-1]
	if c.open == nil {
		b.records = append(b.records, record{sequence: c.sequence, at: c.at, db: c.db, pop: c.pop})
		c.open = &b.records[len(b.records)-1]
		c.used += recordBytes
	}
	c.used += int64(len(requests))
	b.data = append(b.data, requests...)
	b.ids = append(b.ids, t.ids...)
	if len(t.prerequisites) > 0 {
		b.prerequisites = append(b.prerequisites, t.prerequisites...)
	}
	c.open.end = offsets{data: uint32(len(b.data)), ids: uint32(len(b.ids)), prerequisites: uint32(len(b.prerequisites))}
	return c.open
}

// take appends the tap's blocks to dst, and leaves it empty.
func (t *Tap) take(dst []*block) []*block {
	t.mu.Lock()
	defer t.mu.Unlock()
	dst = append(dst, t.blocks...)
	clear(t.blocks)
	t.blocks, t.gathered = t.blocks[:0], 0
	return dst
}
