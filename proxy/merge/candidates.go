package merge

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
)

// The candidates are kept in two generations. The older is dropped when the newer is full or old
// enough, so one that is in use stays, and no read pays for a search for the least recently used.
const (
	maxGeneration  = 512
	generationLife = 30 * time.Second
)

var seed = maphash.MakeSeed()

// readID stands for a read in a database. A collision only sends a small read the way of large ones.
func readID(request []byte, db int) uint64 { return maphash.Bytes(seed, request) + uint64(db)<<32 }

// candidate is a read whose last reply was large.
type candidate struct {
	command, requestBytes int // for the filter
	replyBytes            int
	// aloneBy is the client that has the read in flight by itself, or 0.
	aloneBy uint64
}

type candidates struct {
	newer, older map[uint64]*candidate
	// aging is set while a timer runs that will start the next generation.
	aging bool
	// shared counts the entries in Reads.flights, by read.
	shared map[uint64]int
}

// filter clears nearly all reads that are no candidates, without a lock. Most fail the first test, which needs no hash.
type filter struct {
	lengths [command.MaxID]atomic.Uint64 // a bit for each length of request, by command
	hashes  [256]atomic.Uint64
}

func (f *filter) add(id uint64, c *candidate) {
	f.lengths[c.command].Or(1 << (c.requestBytes % 64))
	f.hashes[uint8(id>>6)].Or(1 << (id % 64))
}

// MayBeLarge is true of every candidate, and of few other requests.
func (m *Reads) MayBeLarge(r *request.Request) bool {
	f := m.filter.Load()
	return f != nil && f.has(r)
}

func (f *filter) has(r *request.Request) bool {
	if f.lengths[r.Spec.ID].Load()&(1<<(len(r.Raw)%64)) == 0 {
		return false
	}
	id := readID(r.Raw, 0) // the database is in bits that the filter leaves out
	return f.hashes[uint8(id>>6)].Load()&(1<<(id%64)) != 0
}

// NoteLargeReply makes a read a candidate, or keeps it one.
func (m *Reads) NoteLargeReply(e *env.Env, spec *command.Spec, read []byte, db int, replyBytes int64) {
	if !spec.IsDeterministicRead() || len(read) > request.LargeBytes {
		return
	}
	id, all := readID(read, db), &m.candidates
	m.mu.Lock()
	defer m.mu.Unlock()
	c := all.newer[id]
	if c == nil {
		c = all.older[id]
		if c == nil {
			c = &candidate{command: spec.ID, requestBytes: len(read)}
		}
		m.add(id, c)
	}
	c.replyBytes = int(replyBytes)
	if !all.aging {
		all.aging = true
		m.ageLater(e)
	}
}

func (m *Reads) add(id uint64, c *candidate) {
	all := &m.candidates
	if len(all.newer) == maxGeneration {
		m.startGeneration()
	}
	if all.newer == nil {
		all.newer = map[uint64]*candidate{}
	}
	if m.filter.Load() == nil {
		m.filter.Store(&filter{})
	}
	all.newer[id] = c
	m.filter.Load().add(id, c)
}

func (m *Reads) startGeneration() {
	all := &m.candidates
	all.newer, all.older = nil, all.newer
	var f *filter
	if len(all.older) > 0 {
		f = &filter{}
	}
	for id, c := range all.older {
		f.add(id, c)
	}
	m.filter.Store(f)
}

func (m *Reads) ageLater(e *env.Env) {
	e.After(generationLife, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.startGeneration()
		m.candidates.aging = len(m.candidates.older) > 0
		if m.candidates.aging {
			m.ageLater(e)
		}
	})
}

func (all *candidates) find(id uint64) *candidate {
	if c := all.newer[id]; c != nil {
		return c
	}
	return all.older[id]
}

func (all *candidates) remove(id uint64) {
	delete(all.newer, id)
	delete(all.older, id)
}

// lookUp returns the size of a read's last reply, or 0 if it is no candidate, and whether a client
// other than this one has it in flight.
func (m *Reads) lookUp(id, client uint64) (replyBytes int, isContended bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.candidates.find(id)
	if c == nil {
		return 0, false
	}
	return c.replyBytes, c.aloneBy != 0 && c.aloneBy != client || m.candidates.shared[id] > 0
}

func (m *Reads) noteSentAlone(id, client uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.candidates.find(id); c != nil {
		c.aloneBy = client
	}
}

// noteAnswered follows the reply to a client's own read, or with anyClient to a flight. The latter
// also clears what a client has left behind that went before its reply came.
func (m *Reads) noteAnswered(id, client uint64, mayStillBeLarge bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch c := m.candidates.find(id); {
	case !mayStillBeLarge:
		m.candidates.remove(id)
	case c != nil && (c.aloneBy == client || client == anyClient):
		c.aloneBy = 0
	}
}

const anyClient = 0
