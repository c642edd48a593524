package hits

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"sync"
)

const (
	// SampleEvery is how many keyed commands one call of Tap.Sample stands for.
	SampleEvery = 64

	// MaxKeyBytes is how much of a key's name is kept.
	MaxKeyBytes = 1024

	// What one tap holds between two collections.
	maxBatchRows     = 4096      // per class
	maxBatchKeyBytes = 512 << 10 // per class
	maxBatchSamples  = 16
	recentSlots      = 1024
)

// Tap takes the hits of one event loop. Its methods copy into reused memory,
// and wake the recorder only for the first entry of a batch.
type Tap struct {
	mu    sync.Mutex // the recorder holds it only to swap batch
	batch *batch

	spare *batch // the batch that the recorder is reading
	seed  maphash.Seed
	wake  chan<- struct{}
}

// batch is what a tap has taken since the last collection.
type batch struct {
	announced bool
	lanes     [classes]lane
	counted   tally // by Count
	overflow  tally // hits that found their lane full
	samples   []sample
	offered   int // samples, kept or not
}

// lane holds the hits of one class, with repeats summed.
type lane struct {
	rows   []row
	keys   []byte              // backs each row's Key and ScriptKey
	recent [recentSlots]uint16 // by hash, the row that a repeat may join; a stale slot fails the comparison
}

// row is a hit and its repeats: the largest sizes, and the sum of Served.
type row struct {
	Hit
	count     uint64
	truncated bool // Key is only the start of the name
}

type sample struct {
	command    string
	key        []byte
	db         int
	read, miss bool
}

// Record counts a hit, and passes it on to the log and the tables.
func (t *Tap) Record(h *Hit) {
	key := h.Key[:min(len(h.Key), MaxKeyBytes)]
	slot := (maphash.Bytes(t.seed, key) ^ maphash.String(t.seed, h.Client.Addr) + uint64(len(h.Command))) % recentSlots

	t.mu.Lock()
	if !t.batch.lanes[h.label().class()].add(h, key, slot) {
		t.batch.overflow.add(h.label(), 1)
	}
	t.announce()
	t.mu.Unlock()
}

// Count counts a hit that is not worth a log line or a place in the tables.
func (t *Tap) Count(rule string, a Action) {
	t.mu.Lock()
	t.batch.counted.add(Label{rule, a}, 1)
	t.mu.Unlock()
}

// Sample offers one of about SampleEvery keyed commands, for hot keys and miss
// patterns. A miss is a read that found nothing.
func (t *Tap) Sample(command string, key []byte, db int, read, miss bool) {
	t.mu.Lock()
	if s := t.batch.nextSample(); s != nil {
		*s = sample{command, append(s.key[:0], key[:min(len(key), MaxKeyBytes)]...), db, read, miss}
		t.announce()
	}
	t.mu.Unlock()
}

func (t *Tap) announce() {
	if !t.batch.announced {
		t.batch.announced = true
		signal(t.wake)
	}
}

// take returns the current batch, which is valid until the next call.
func (t *Tap) take() *batch {
	t.spare.reset()
	t.mu.Lock()
	t.batch, t.spare = t.spare, t.batch
	t.mu.Unlock()
	return t.spare
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func newBatch() *batch {
	return &batch{samples: make([]sample, 0, maxBatchSamples)}
}

func (b *batch) reset() {
	for i := range b.lanes {
		l := &b.lanes[i]
		clear(l.rows) // lets go of the clients' strings
		l.rows, l.keys = l.rows[:0], l.keys[:0]
	}
	b.counted, b.overflow, b.samples = b.counted[:0], b.overflow[:0], b.samples[:0]
	b.announced, b.offered = false, 0
}

// nextSample returns the place for one more sample, or nil to skip it. It
// keeps a fair selection, so that the recorder's work has a ceiling.
func (b *batch) nextSample() *sample {
	b.offered++
	if b.offered <= maxBatchSamples {
		b.samples = b.samples[:b.offered]
		return &b.samples[b.offered-1]
	}
	if i := rand.IntN(b.offered); i < maxBatchSamples {
		return &b.samples[i]
	}
	return nil
}

// add reports whether there was room for the hit.
func (l *lane) add(h *Hit, key []byte, slot uint64) bool {
	if i := int(l.recent[slot]); i < len(l.rows) && l.rows[i].repeatedBy(h, key) {
		r := &l.rows[i]
		r.count++
		r.Served += h.Served
		r.Elements, r.Bytes = max(r.Elements, h.Elements), max(r.Bytes, h.Bytes)
		r.Cost, r.Duration = r.Cost.Max(h.Cost), max(r.Duration, h.Duration)
		return true
	}
	scriptKey := h.ScriptKey[:min(len(h.ScriptKey), MaxKeyBytes)]
	if len(l.rows) == maxBatchRows || len(l.keys)+len(key)+len(scriptKey) > maxBatchKeyBytes {
		return false
	}
	l.recent[slot] = uint16(len(l.rows))
	l.rows = append(l.rows, row{Hit: *h, count: 1, truncated: len(key) < len(h.Key)})
	added := &l.rows[len(l.rows)-1]
	added.Key, added.ScriptKey = l.keep(key), l.keep(scriptKey)
	return true
}

func (l *lane) keep(key []byte) []byte {
	l.keys = append(l.keys, key...)
	return l.keys[len(l.keys)-len(key):]
}

func (r *row) repeatedBy(h *Hit, key []byte) bool {
	return bytes.Equal(r.Key, key) && r.Action == h.Action && r.DB == h.DB && r.Subject == h.Subject &&
		r.Command == h.Command && r.Rule == h.Rule && r.Client == h.Client && bytes.Equal(r.ScriptKey, h.ScriptKey)
}
