package mirror

import (
	"math"
	"slices"
	"time"
)

// popDelay is how long a blocking pop is held back, so that the write which fed it reaches the
// mirror first. Redis answers both at once, on different connections, and usually the pop first.
const popDelay = 100 * time.Millisecond

// merger reads all taps as one queue. It belongs to the goroutine of Run.
//
// The order is that of the primary's replies. While a pop is waiting, it is the
// order in which requests were sent, with each pop at the time of its reply.
// Either way, what was answered before something else was sent comes first.
type merger struct {
	mirror *Mirror
	lanes  []lane
	ready  []entry
	pops   int // in ready
}

type entry struct {
	block *block
	index int
	at    time.Duration
}

// lane is the sender's side of one tap.
type lane struct {
	blocks []*block
	block  int // of the next record
	record int
}

// head is the sequence of the next record, or the largest there is if there is none.
func (l *lane) head() uint64 {
	if l.block == len(l.blocks) {
		return math.MaxUint64
	}
	return l.blocks[l.block].records[l.record].sequence
}

// collect moves each record up to sequence last into q.ready. A tap numbers a
// record while it holds its lock, so none up to last can still be missing. A
// later one may be, so those stay in their lanes.
func (q *merger) collect(last uint64) {
	for i, tap := range q.mirror.allTaps() {
		if i == len(q.lanes) {
			q.lanes = append(q.lanes, lane{})
		}
		l := &q.lanes[i]
		l.blocks, l.block = tap.take(slices.Delete(l.blocks, 0, l.block)), 0
	}
	for {
		var earliest *lane
		sequence := last + 1
		for i := range q.lanes {
			if head := q.lanes[i].head(); head < sequence {
				earliest, sequence = &q.lanes[i], head
			}
		}
		if earliest == nil {
			return
		}
		b := earliest.blocks[earliest.block]
		q.insert(b, earliest.record)
		earliest.record++
		if earliest.record == len(b.records) {
			earliest.block, earliest.record = earliest.block+1, 0
		}
	}
}

func (q *merger) insert(b *block, index int) {
	e, place := entry{block: b, index: index, at: b.records[index].at}, len(q.ready)
	for q.pops > 0 && place > 0 && q.ready[place-1].at > e.at {
		place--
	}
	q.ready = slices.Insert(q.ready, place, e)
	if b.records[index].pop {
		q.pops++
	}
}

// drain passes the records up to sequence last to use, and stops at the first error. With
// waitForPops it also stops at a pop that is younger than popDelay.
func (q *merger) drain(last uint64, waitForPops bool, use func(*run) error) error {
	q.collect(last)
	m, taken := q.mirror, 0
	defer func() { q.ready = slices.Delete(q.ready, 0, taken) }()
	waitForPops = waitForPops && m.queued.Load() < int64(m.settings.QueueBytes)/2
	settled := m.clock(time.Now()) - popDelay
	var r run // outside the loop, so that passing its address allocates only once
	for _, e := range q.ready {
		r = e.block.run(e.index)
		if r.pop && waitForPops && e.at > settled {
			m.schedule()
			break
		}
		if err := use(&r); err != nil {
			return err
		}
		taken++
		if r.pop {
			q.pops--
		}
		e.block.release()
	}
	return nil
}

// discard drops every record up to sequence last.
func (q *merger) discard(last uint64, cause dropCause) {
	q.mirror.timerSet.Store(false)
	_ = q.drain(last, false, func(r *run) error {
		q.mirror.drop(r, cause)
		return nil
	})
}
