package rules

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

// tick is a time in nanoseconds, on a scale where 0 is long ago.
type tick int64

const (
	// smallFor is how long a probed size may clear commands.
	smallFor = tick(100 * time.Millisecond)
	// seenFor is how long it may say which probe to send first.
	seenFor = tick(10 * time.Second)
	// writeFlight is how long before a probe a write may have been sent, on
	// another link, and still run after it.
	writeFlight = tick(time.Second)
	stampSlots  = 8192
)

// Guard is the state that all event loops share. It is safe for concurrent use.
type Guard struct {
	policy    atomic.Pointer[Policy]
	epoch     time.Time
	oversized oversizedReads

	// When a write was last sent to a key of each hash, in any database, and
	// when one was sent that may have touched any key.
	stamps   [stampSlots]atomic.Int64
	stampAll atomic.Int64
}

// NewGuard returns a Guard with p in force.
func NewGuard(p *Policy) *Guard {
	g := &Guard{epoch: time.Now()}
	g.policy.Store(p)
	return g
}

// SetPolicy puts p in force. Evaluations under way finish under their own policy.
func (g *Guard) SetPolicy(p *Policy) { g.policy.Store(p) }

// Policy returns the policy in force.
func (g *Guard) Policy() *Policy { return g.policy.Load() }

func (g *Guard) tick(now time.Time) tick { return tick(now.Sub(g.epoch)) + 1<<62 }

// keyID stands for a key in one database. Its low half does not depend on the
// database, so that one write stamp covers MOVE and COPY to another.
type keyID uint64

// keySeed is random, so that no client can choose keys that collide.
var keySeed = maphash.MakeSeed()

func idOf(key []byte, db int) keyID { return keyID(maphash.Bytes(keySeed, key)).shifted(db) }

// shifted returns the same key, that many databases on.
func (id keyID) shifted(databases int) keyID { return id + keyID(databases)<<32 }

func (g *Guard) stampOf(id keyID) *atomic.Int64 { return &g.stamps[id%stampSlots] }

// stamp leaves a recent stamp alone, so that loops do not fight over its cache
// line: that stamp already rules out every size probed so far.
func stamp(slot *atomic.Int64, now tick) {
	if now-tick(slot.Load()) > writeFlight/16 {
		slot.Store(int64(now))
	}
}

// unwrittenSince reports whether no write can have reached the key after a probe made at the given time.
func (g *Guard) unwrittenSince(id keyID, probed tick) bool {
	return tick(max(g.stampOf(id).Load(), g.stampAll.Load())) < probed-writeFlight
}
