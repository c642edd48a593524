package rules

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/command"
)

const (
	beliedFor      = tick(time.Minute)
	maxBeliedKeys  = 1024
	maxBeliedReads = 16 // for one key
)

// lie is a read whose reply was larger than the estimate that let it through.
type lie struct {
	request         uint64
	elements, bytes int64 // of the reply
	until           tick
	// length is the key's length, or notKnown. It is firm if it held at the time
	// of the reply; otherwise the first probe to see it sets it.
	length atomic.Int64
	firm   bool
}

type liesByKey map[keyID][]*lie

// lies is read on every write while it is not empty, and changed rarely, so
// each change makes a new map.
type lies struct {
	byKey      atomic.Pointer[liesByKey] // nil if empty
	nextExpiry atomic.Int64
	changing   sync.Mutex
}

func requestHash(spec *command.Spec, args [][]byte) uint64 {
	sum := uint64(spec.ID)
	for _, arg := range args[1:] {
		sum = sum*0x9e3779b97f4a7c15 + maphash.Bytes(keySeed, arg)
	}
	return sum
}

func (l *lies) about(id keyID, now tick) []*lie {
	if l.byKey.Load() != nil && now >= tick(l.nextExpiry.Load()) {
		l.change(now, func(liesByKey) {})
	}
	if m := l.byKey.Load(); m != nil {
		return (*m)[id]
	}
	return nil
}

func (l *lies) find(id keyID, spec *command.Spec, args [][]byte, now tick) *lie {
	if reads := l.about(id, now); len(reads) > 0 {
		request := requestHash(spec, args)
		for _, read := range reads {
			if read.request == request {
				return read
			}
		}
	}
	return nil
}

func (l *lies) note(id keyID, read *lie, now tick) {
	l.change(now, func(m liesByKey) {
		others := slices.DeleteFunc(slices.Clone(m[id]), func(old *lie) bool { return old.request == read.request })
		if len(others) > 0 || len(m) < maxBeliedKeys || m[id] != nil {
			m[id] = append(others[max(0, len(others)+1-maxBeliedReads):], read)
		}
	})
}

func (l *lies) forget(id keyID, now tick) {
	if len(l.about(id, now)) > 0 {
		l.change(now, func(m liesByKey) { delete(m, id) })
	}
}

// change edits a copy of the map, drops what has expired, and publishes it.
func (l *lies) change(now tick, edit func(liesByKey)) {
	l.changing.Lock()
	defer l.changing.Unlock()
	m := liesByKey{}
	if old := l.byKey.Load(); old != nil {
		m = maps.Clone(*old)
	}
	edit(m)
	next := tick(unbounded)
	for id, reads := range m {
		for len(reads) > 0 && reads[0].until <= now { // oldest first
			reads = reads[1:]
		}
		if m[id] = reads; len(reads) == 0 {
			delete(m, id)
			continue
		}
		next = min(next, reads[0].until)
	}
	l.nextExpiry.Store(int64(next))
	if len(m) == 0 {
		l.byKey.Store(nil)
		return
	}
	l.byKey.Store(&m)
}

// canBelie reports whether the same request would give the same reply again.
func canBelie(spec *command.Spec, d *command.Demand) bool {
	return spec.Cost.Class == command.CostlyRead && spec.Flags.Has(command.Read) && d.First != 0 && d.First == d.Last
}
