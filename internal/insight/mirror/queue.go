package mirror

import (
	"sync"
	"time"
)

const (
	blockBytes = 64 << 10
	// recordBytes is what a record counts for in the queue, beside its requests.
	recordBytes = 64
)

// block holds some of one tap's copies. The queue is a list of them, so that a
// long one never has to be moved on an event loop.
type block struct {
	data    []byte   // requests
	ids     []uint16 // the Spec.ID of each
	needs   []need
	records []record
	done    int // records that have been sent or dropped
}

var blockPool = sync.Pool{New: func() any { return &block{data: make([]byte, 0, blockBytes)} }}

// fits is true of an empty block, which grows for a unit larger than itself.
func (b *block) fits(size int) bool { return len(b.data) == 0 || len(b.data)+size <= cap(b.data) }

// run returns the record at index i with its contents.
func (b *block) run(i int) run {
	var from offsets
	if i > 0 {
		from = b.records[i-1].end
	}
	r := &b.records[i]
	return run{record: r, requests: b.data[from.data:r.end.data], ids: b.ids[from.ids:r.end.ids], needs: b.needs[from.needs:r.end.needs]}
}

// release is called once for each record, and recycles the block after the last.
func (b *block) release() {
	if b.done++; b.done < len(b.records) {
		return
	}
	*b = block{data: b.data[:0], ids: b.ids[:0], needs: b.needs[:0], records: b.records[:0]}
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

func (m *Mirror) drop(r *run, cause dropCause) {
	m.drops[cause].Add(uint64(len(r.ids)))
	m.queued.Add(-r.charge())
}
