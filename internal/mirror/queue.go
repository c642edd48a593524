package mirror

import (
	"math"
	"slices"
	"sync"
)

const (
	blockBytes = 64 << 10
	// recordBytes is what a record counts for in the queue, beside its requests.
	recordBytes = 32
)

// block holds some of one tap's copies. The queue is a list of them, so that a
// long one never has to be moved on an event loop.
type block struct {
	data    []byte   // requests
	ids     []uint16 // the Spec.ID of each
	needs   []need
	records []record
}

var blockPool = sync.Pool{New: func() any { return &block{data: make([]byte, 0, blockBytes)} }}

// fits is true of an empty block, which grows for a unit larger than itself.
func (b *block) fits(size int) bool { return len(b.data) == 0 || len(b.data)+size <= cap(b.data) }

func (b *block) recycle() {
	*b = block{data: b.data[:0], ids: b.ids[:0], needs: b.needs[:0], records: b.records[:0]}
	blockPool.Put(b)
}

// record is a run of units from one call of Copy, which start in one database.
type record struct {
	sequence uint64
	db       int
	end      offsets // it starts where the record before it ends
	selects  bool    // it leaves the link in some other database
	global   bool    // it may flush the mirror's scripts
}

type offsets struct{ data, ids, needs uint32 }

// need is something that the link must have before a record is sent: a script,
// or else the right to select a database.
type need struct {
	isScript bool
	script   scriptID
	db       int
}

// run is a record with its contents. It is valid until the merger moves on.
type run struct {
	*record
	requests []byte
	ids      []uint16
	needs    []need
}

// charge is what the run counts for in the queue.
func (r *run) charge() int64 { return int64(len(r.requests)) + recordBytes }

// lane is the sender's side of one tap.
type lane struct {
	blocks []*block
	block  int // the next record's
	record int
}

// head is the sequence of the next record, or the largest there is if there is none.
func (l *lane) head() uint64 {
	if l.block == len(l.blocks) {
		return math.MaxUint64
	}
	return l.blocks[l.block].records[l.record].sequence
}

func (l *lane) peek() run {
	b := l.blocks[l.block]
	var from offsets
	if l.record > 0 {
		from = b.records[l.record-1].end
	}
	r := &b.records[l.record]
	return run{record: r, requests: b.data[from.data:r.end.data], ids: b.ids[from.ids:r.end.ids], needs: b.needs[from.needs:r.end.needs]}
}

func (l *lane) advance() {
	if l.record++; l.record == len(l.blocks[l.block].records) {
		l.blocks[l.block].recycle()
		l.block, l.record = l.block+1, 0
	}
}

// merger reads all taps as one queue, in the order of their calls of Copy. It
// belongs to the goroutine of Run.
type merger struct {
	mirror *Mirror
	lanes  []lane
}

// drain passes each record up to sequence last to use, and stops at the first
// that use does not take. A tap numbers a record while it holds its lock, so
// none up to last can still be missing; a later one may be, and those wait.
func (q *merger) drain(last uint64, use func(*run) error) error {
	for i, tap := range q.mirror.allTaps() {
		if i == len(q.lanes) {
			q.lanes = append(q.lanes, lane{})
		}
		l := &q.lanes[i]
		l.blocks, l.block = tap.take(slices.Delete(l.blocks, 0, l.block)), 0
	}
	var r run
	for {
		var earliest *lane
		sequence := last + 1
		for i := range q.lanes {
			if head := q.lanes[i].head(); head < sequence {
				earliest, sequence = &q.lanes[i], head
			}
		}
		if earliest == nil {
			return nil
		}
		r = earliest.peek()
		if err := use(&r); err != nil {
			return err
		}
		earliest.advance()
	}
}

// discard drops every record up to sequence last.
func (q *merger) discard(last uint64, cause dropCause) {
	q.mirror.armed.Store(false)
	_ = q.drain(last, func(r *run) error {
		q.mirror.drop(r, cause)
		return nil
	})
}

func (m *Mirror) drop(r *run, cause dropCause) {
	m.drops[cause].Add(uint64(len(r.ids)))
	m.queued.Add(-r.charge())
}
