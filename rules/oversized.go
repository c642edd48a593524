package rules

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

const (
	// How long a read is remembered as too large: by its reply, which cost Redis
	// the whole read, and by probes, which can be repeated.
	replyRememberedFor  = tick(time.Minute)
	probesRememberedFor = tick(5 * time.Second)

	oversizedSlots  = 1024
	maxReadsPerSlot = 16
)

// evidence says how a read is known to be too large.
type evidence uint8

const (
	byProbes evidence = iota
	byReply
	// byReplyAlone is byReply where the key's length at the time of the reply is not known.
	byReplyAlone
	// inProgress is a claim: one evaluation is measuring the read, and others may wait for its result.
	inProgress
)

// oversizedRead is a note that a read is too large, kept because finding that out was costly. The
// read is not measured again while O(1) probes show that its keys have not shrunk.
type oversizedRead struct {
	key      keyID // the read's first key
	request  uint64
	evidence evidence
	until    tick
	cost     size
	keys     sizeSnapshot // the sizes of its keys at that time

	// For byProbes.
	mainKey int32        // which of its keys the finding is about
	finding Finding      // without Key
	checked atomic.Int64 // when all of the snapshot was last compared
}

func (o *oversizedRead) isByReply() bool { return o.evidence == byReply || o.evidence == byReplyAlone }

// oversizedReads is shared by the loops. It is read often and changed rarely,
// so each change replaces a slot's list.
type oversizedReads struct {
	slots [oversizedSlots]atomic.Pointer[[]*oversizedRead]
	// repliesUntil is when the last note of kind byReply or byReplyAlone expires, or 0 if there is
	// none. While it is 0, cheap reads and writes skip the look-up.
	repliesUntil atomic.Int64
	changing     sync.Mutex
}

func (t *oversizedReads) mayHaveReplies() bool { return t.repliesUntil.Load() != 0 }

// near returns the notes in a key's slot, which may include those of other keys.
func (t *oversizedReads) near(key keyID) []*oversizedRead {
	if reads := t.slots[key%oversizedSlots].Load(); reads != nil {
		return *reads
	}
	return nil
}

// hasReplyOf reports whether any read of the key is known by its reply.
func (t *oversizedReads) hasReplyOf(key keyID, now tick) bool {
	if until := t.repliesUntil.Load(); now >= tick(until) {
		t.repliesUntil.CompareAndSwap(until, 0)
		return false
	}
	return slices.ContainsFunc(t.near(key), func(o *oversizedRead) bool { return o.key == key && o.isByReply() })
}

func (t *oversizedReads) find(key keyID, request uint64, now tick) *oversizedRead {
	for _, o := range t.near(key) {
		if o.key == key && o.request == request && now < o.until {
			return o
		}
	}
	return nil
}

// note adds a read, in place of any earlier note on it.
func (t *oversizedReads) note(read *oversizedRead) {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.put(read)
}

// claim adds a note unless the read has one already, and reports whether it has added it.
func (t *oversizedReads) claim(read *oversizedRead, now tick) bool {
	t.changing.Lock()
	defer t.changing.Unlock()
	if t.find(read.key, read.request, now) != nil {
		return false
	}
	t.put(read)
	return true
}

func (t *oversizedReads) put(read *oversizedRead) {
	others := t.without(read.key, func(o *oversizedRead) bool { return o.request == read.request })
	reads := slices.Concat(others[max(0, len(others)+1-maxReadsPerSlot):], []*oversizedRead{read})
	t.slots[read.key%oversizedSlots].Store(&reads)
	if read.isByReply() {
		t.repliesUntil.Store(max(t.repliesUntil.Load(), int64(read.until)))
	}
}

func (t *oversizedReads) without(key keyID, drop func(*oversizedRead) bool) []*oversizedRead {
	return slices.DeleteFunc(slices.Clone(t.near(key)), func(o *oversizedRead) bool { return o.key == key && drop(o) })
}

func (t *oversizedReads) forgetIf(key keyID, drop func(*oversizedRead) bool) {
	t.changing.Lock()
	defer t.changing.Unlock()
	reads := t.without(key, drop)
	t.slots[key%oversizedSlots].Store(&reads)
}

func (t *oversizedReads) forget(read *oversizedRead) {
	t.forgetIf(read.key, func(o *oversizedRead) bool { return o == read })
}

func hashWords(sum uint64, words [][]byte) uint64 {
	for _, word := range words {
		sum = mix(sum, maphash.Bytes(keySeed, word))
	}
	return sum
}

func mix(sum, next uint64) uint64 { return sum*0x9e3779b97f4a7c15 + next }

// isRepeatable reports whether the same request would give the same reply again.
func isRepeatable(spec *command.Spec, d *command.Demand) bool {
	return spec.Cost.Class == command.CostlyRead && spec.Flags.Has(command.Read) && spec.Type != command.String &&
		d.First != 0 && d.First == d.Last
}

// oversizedReply returns the note on the last reply to j.demand, if there is one.
func (j *Judge) oversizedReply(spec *command.Spec, args [][]byte, db int, now tick) *oversizedRead {
	if !isRepeatable(spec, &j.demand) {
		return nil
	}
	t, key := &j.guard.oversized, idOf(args[j.demand.First], db)
	if !t.hasReplyOf(key, now) {
		return nil
	}
	return t.find(key, hashWords(uint64(spec.ID), args[1:]), now)
}
