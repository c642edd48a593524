package mirror

import (
	"sync"
	"time"

	"github.com/respguard/respguard/internal/redis/script"
)

const (
	blockBytes = 64 << 10
	// recordBytes is what a record counts for in the queue, beside its requests.
	recordBytes = 64
)

// block holds some of one tap's copies. The queue is a list of them, so that a
// long one never has to be moved on an event loop.
type block struct {
	data          []byte   // requests
	ids           []uint16 // the Spec.ID of each
	prerequisites []prerequisite
	records       []record
	done          int // records that have been sent or dropped
}

var blockPool = sync.Pool{New: func() any { return &block{data: make([]byte, 0, blockBytes)} }}

// fits reports whether size more bytes fit. An empty block takes any size, and grows if it must.
func (b *block) fits(size int) bool { return len(b.data) == 0 || len(b.data)+size <= cap(b.data) }

// run returns the record at index i with its contents.
func (b *block) run(i int) run {
	var from offsets
	if i > 0 {
		from = b.records[i-1].end
	}
	r := &b.records[i]
	return run{record: r, requests: b.data[from.data:r.end.data], ids: b.ids[from.ids:r.end.ids], prerequisites: b.prerequisites[from.prerequisites:r.end.prerequisites]}
}

// release is called once for each record, and recycles the block after the last.
func (b *block) release() {
	b.done++
	if b.done < len(b.records) {
		return
	}
	*b = block{data: b.data[:0], ids: b.ids[:0], prerequisites: b.prerequisites[:0], records: b.records[:0]}
	blockPool.Put(b)
}

// record is a run of units from one call of Copy, which start in one database.
type record struct {
	sequence uint64
	at       time.Duration // on Mirror.clock: when it was sent to the primary or, for a pop, answered
	db       int
	pop      bool    // it repeats a blocking pop
	end      offsets // it starts where the record before it ends
	selects  bool    // it leaves the link in some other database
	global   bool    // it may flush the mirror's scripts
}

type offsets struct{ data, ids, prerequisites uint32 }

// prerequisite is something that the link must have before a record is sent: a script,
// or else the right to select a database.
type prerequisite struct {
	isScript bool
	script   script.ID
	db       int
}

// run is a record with its contents. It is valid until the merger moves on.
type run struct {
	*record
	requests      []byte
	ids           []uint16
	prerequisites []prerequisite
}

// queuedBytes is what the run counts for in the queue.
func (r *run) queuedBytes() int64 { return int64(len(r.requests)) + recordBytes }

func (m *Mirror) drop(r *run, cause dropCause) {
	m.drops[cause].Add(uint64(len(r.ids)))
	m.queued.Add(-r.queuedBytes())
}
