package hits

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/keyname"
)

const (
	trafficWindow = 30 * time.Second // estimates cover the last one or two
	maxSampled    = 1024             // keys, and patterns, in a window
	minSamples    = 3                // fewer are chance
	maxListed     = 20
	seenOnceSlots = 4096
)

// HotKey is a key that takes many commands. Its figures are estimates.
type HotKey struct {
	Key       string  `json:"key"`
	DB        int     `json:"db"`
	Command   string  `json:"command"` // the latest sampled
	PerSecond float64 `json:"per_second"`
	Share     float64 `json:"share"`      // of all keyed commands
	ReadShare float64 `json:"read_share"` // of its own commands
}

// MissPattern is a pattern of keys that reads often fail to find. Its figures
// are estimates.
type MissPattern struct {
	Pattern   string  `json:"pattern"`
	DB        int     `json:"db"`
	PerSecond float64 `json:"per_second"` // misses
	MissShare float64 `json:"miss_share"` // of its reads
}

// traffic estimates hot keys and miss patterns from samples.
type traffic struct {
	current, previous *window
	seed              maphash.Seed
	// seenOnce has fingerprints of keys that were sampled once. A key enters the table only at its
	// second sample, which most never get.
	seenOnce [seenOnceSlots]uint16
	pattern  []byte // scratch
}

type window struct {
	start    time.Time
	commands float64
	keys     table[subject, sampled] // part: reads
	patterns table[subject, sampled] // of reads; part: misses
}

// sampled is an estimated number of commands (whole), and how many of them were reads or misses
// (part).
type sampled struct {
	command     string
	whole, part float64
	samples     int // that count as evidence
}

func newWindow(start time.Time) *window {
	return &window{start: start, keys: newTable[subject, sampled](maxSampled), patterns: newTable[subject, sampled](maxSampled)}
}

// advance starts a new window when it is time. It needs no timer.
func (t *traffic) advance(now time.Time) {
	switch {
	case t.current == nil || now.Sub(t.current.start) >= 2*trafficWindow:
		t.current, t.previous = newWindow(now), newWindow(now)
	case now.Sub(t.current.start) >= trafficWindow:
		t.current, t.previous = newWindow(now), t.current
	}
}

func (t *traffic) add(b *batch, now time.Time) {
	if len(b.samples) == 0 {
		return
	}
	t.advance(now)
	w := t.current
	weight := SampleEvery * float64(b.offered) / float64(len(b.samples))
	for i := range b.samples {
		s := &b.samples[i]
		w.commands += weight
		t.addKey(s, weight)
		if s.read {
			t.addRead(s, weight)
		}
	}
}

func (t *traffic) addKey(s *sample, weight float64) {
	key := t.current.keys.index[subject{string(s.key), s.db, KindKey}]
	if key == nil {
		hash := maphash.Bytes(t.seed, s.key)
		if seen, fingerprint := &t.seenOnce[hash%seenOnceSlots], uint16(hash>>48); *seen != fingerprint {
			*seen = fingerprint
			return
		}
		key = t.current.keys.insert(subject{string(s.key), s.db, KindKey}, (*sampled).score)
	}
	key.add(weight, s.read)
	key.command = s.command
	key.samples++
}

func (t *traffic) addRead(s *sample, weight float64) {
	t.pattern = keyname.AppendPattern(t.pattern[:0], s.key)
	pattern := t.current.patterns.index[subject{string(t.pattern), s.db, KindKey}]
	if pattern == nil {
		pattern = t.current.patterns.insert(subject{string(t.pattern), s.db, KindKey}, (*sampled).score)
	}
	pattern.add(weight, s.miss)
	if s.miss {
		pattern.samples++
	}
}

func (s *sampled) add(weight float64, inPart bool) {
	s.whole += weight
	if inPart {
		s.part += weight
	}
}

func (s *sampled) score() float64 { return s.whole }

func (t *traffic) estimates(names namer, now time.Time) ([]HotKey, []MissPattern) {
	hot, misses := []HotKey{}, []MissPattern{}
	if t.current == nil {
		return hot, misses
	}
	t.advance(now)
	seconds := max(now.Sub(t.previous.start).Seconds(), 1)
	commands := t.previous.commands + t.current.commands
	for id, s := range sum(&t.previous.keys, &t.current.keys) {
		hot = append(hot, HotKey{names.key(id.name, id.kind), id.db, s.command, s.whole / seconds, s.whole / commands, s.part / s.whole})
	}
	for id, s := range sum(&t.previous.patterns, &t.current.patterns) {
		misses = append(misses, MissPattern{keyname.Text(id.name), id.db, s.part / seconds, s.part / s.whole})
	}
	slices.SortFunc(hot, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Key, b.Key)) })
	slices.SortFunc(misses, func(a, b MissPattern) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Pattern, b.Pattern))
	})
	return hot[:min(len(hot), maxListed)], misses[:min(len(misses), maxListed)]
}

// sum adds up the windows, and keeps what was sampled often enough.
func sum(older, newer *table[subject, sampled]) map[subject]sampled {
	sums := map[subject]sampled{}
	for _, slot := range slices.Concat(older.slots, newer.slots) {
		s := sums[slot.key]
		sums[slot.key] = sampled{slot.value.command, s.whole + slot.value.whole, s.part + slot.value.part, s.samples + slot.value.samples}
	}
	for id, s := range sums {
		if s.samples < minSamples {
			delete(sums, id)
		}
	}
	return sums
}
