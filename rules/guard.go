package rules

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/script"
)

// tick is a time in nanoseconds, on a scale where 0 is long ago.
type tick int64

const (
	// cacheTTL is how long a probed size may be used to pass commands.
	cacheTTL = tick(100 * time.Millisecond)
	// hintTTL is how long a probed size may be used to choose which probe to send first.
	hintTTL = tick(10 * time.Second)
	// maxWriteDelay is how long a write on another link may take to reach Redis. A write sent that
	// long before a probe may still run after it.
	maxWriteDelay = tick(time.Second)
	writeSlots    = 8192
)

// Guard is the state that all event loops share. It is safe for concurrent use.
type Guard struct {
	policy    atomic.Pointer[Policy]
	replacing sync.Mutex // held by whoever replaces policy
	epoch     time.Time
	oversized oversizedReads
	scripts   script.Store

	// When a write was last sent to a key of each hash, in any database, and
	// when one was sent that may have touched any key.
	lastWrites     [writeSlots]atomic.Int64
	lastWriteToAny atomic.Int64
}

// NewGuard returns a Guard with p in force.
func NewGuard(p *Policy) *Guard {
	g := &Guard{epoch: time.Now()}
	g.policy.Store(p)
	return g
}

// SetPolicy puts p in force. Evaluations under way finish under their own policy.
func (g *Guard) SetPolicy(p *Policy) {
	g.replacing.Lock()
	defer g.replacing.Unlock()
	g.policy.Store(p.with(g.Policy().learned))
}

// SetLazyExpire says whether Redis frees expired keys in the background. EXPIRE is then left as it is.
func (g *Guard) SetLazyExpire(on bool) { g.learn(func(l *learned) { l.lazyExpire = on }) }

// learn replaces the policy by one that knows more.
func (g *Guard) learn(change func(*learned)) {
	g.replacing.Lock()
	defer g.replacing.Unlock()
	p := g.Policy()
	l := p.learned
	change(&l)
	g.policy.Store(p.with(l))
}

// Policy returns the policy in force.
func (g *Guard) Policy() *Policy { return g.policy.Load() }

func (g *Guard) tick(now time.Time) tick { return tick(now.Sub(g.epoch)) + 1<<62 }

// keyID is a hash of a key and its database. Its low half does not depend on the database, so one
// entry in Guard.lastWrites covers a MOVE or COPY to another.
type keyID uint64

// keySeed is random, so that no client can choose keys that collide.
var keySeed = maphash.MakeSeed()

func idOf(key []byte, db int) keyID { return keyID(maphash.Bytes(keySeed, key)).shifted(db) }

// shifted returns the same key, that many databases on.
func (id keyID) shifted(databases int) keyID { return id + keyID(databases)<<32 }

func (g *Guard) lastWriteOf(id keyID) *atomic.Int64 { return &g.lastWrites[id%writeSlots] }

// noteWrite records the time of a write. It leaves a recent time as it is, so that loops do not
// contend for the cache line. That time already invalidates every size probed so far.
func noteWrite(slot *atomic.Int64, now tick) {
	if now-tick(slot.Load()) > maxWriteDelay/16 {
		slot.Store(int64(now))
	}
}

// unwrittenSince reports whether no write can have reached the key after a probe made at the given time.
func (g *Guard) unwrittenSince(id keyID, probed tick) bool {
	return tick(max(g.lastWriteOf(id).Load(), g.lastWriteToAny.Load())) < probed-maxWriteDelay
}
