package hits

import (
	"cmp"
	"time"
)

// risesToGrow is how often a key must have grown, and never shrunk, to count
// as one that only grows.
const risesToGrow = 3

// facts describe a key's value. They come from hits until a look-up succeeds,
// and from look-ups after that: a hit may show only a part of the key.
type facts struct {
	keyType         string
	elements, bytes int64
	json            bool

	measured bool      // by a look-up
	gone     bool      // the last look-up found no key
	expires  time.Time // zero for a measured key that has no TTL

	start  sizeAt // the first size known
	latest sizeAt
	rises  int
	shrank bool
}

// sizeAt is a size: bytes for a string, elements otherwise.
type sizeAt struct {
	size int64
	at   time.Time
}

// measurement is the result of a look-up.
type measurement struct {
	keyType string // "none" if there is no key
	ttl     int64  // as PTTL gives it
	length  int64  // bytes for a string, elements otherwise; -1 if not known
	memory  int64  // Redis's estimate; 0 if not known
	json    bool
}

func (m *measurement) missing() bool { return m.keyType == "none" || m.ttl == -2 }

func (f *facts) isString() bool { return f.keyType == "string" }

// see takes in what a hit shows of its key.
func (f *facts) see(h *Hit, now time.Time) {
	f.json = f.json || h.JSON
	if f.measured {
		if !f.isString() {
			f.bytes = max(f.bytes, h.Bytes)
		}
		return
	}
	f.keyType = cmp.Or(h.Type, f.keyType)
	f.elements, f.bytes = cmp.Or(h.Elements, f.elements), cmp.Or(h.Bytes, f.bytes)
	f.track(now)
}

// seeLargest takes in a hit on one of a pattern's keys.
func (f *facts) seeLargest(h *Hit) {
	f.json = f.json || h.JSON
	f.keyType = cmp.Or(h.Type, f.keyType)
	f.elements, f.bytes = max(h.Elements, f.elements), max(h.Bytes, f.bytes)
}

func (f *facts) measure(m *measurement, now time.Time) {
	if m.missing() {
		// The last size stays: it is why the key is listed.
		f.gone, f.measured, f.shrank = true, false, true
		return
	}
	if !f.measured || m.keyType != f.keyType {
		f.start, f.rises = sizeAt{}, 0
		f.shrank = f.gone
	}
	f.keyType, f.measured, f.gone, f.json = m.keyType, true, false, m.json
	f.expires = time.Time{}
	if m.ttl >= 0 {
		f.expires = time.UnixMilli(now.UnixMilli() + m.ttl) // a Duration ends at 292 years
	}
	switch {
	case m.length < 0:
		f.bytes = max(f.bytes, m.memory)
		return
	case f.isString():
		f.elements, f.bytes = 0, m.length
	case m.length < f.elements && m.memory > 0:
		f.elements, f.bytes = m.length, m.memory
	default:
		// The estimate can be far too low; a reply that was seen cannot.
		f.elements, f.bytes = m.length, max(f.bytes, m.memory)
	}
	f.track(now)
}

func (f *facts) track(now time.Time) {
	size := f.elements
	if f.isString() {
		size = f.bytes
	}
	switch {
	case f.start.size == 0:
		f.start = sizeAt{size, now}
	case size > f.latest.size:
		f.rises++
	case size < f.latest.size:
		f.shrank = true
	}
	f.latest = sizeAt{size, now}
}

// growth returns nil until there are two sizes to compare.
func (f *facts) growth() *Growth {
	if f.gone || f.start.size == 0 || !f.latest.at.After(f.start.at) {
		return nil
	}
	g := &Growth{Seconds: f.latest.at.Sub(f.start.at).Seconds(), OnlyGrows: f.rises >= risesToGrow && !f.shrank}
	if change := f.latest.size - f.start.size; f.isString() {
		g.Bytes = change
	} else {
		g.Elements = change
	}
	return g
}

// ttlMillis is as in PTTL: -1 for a key that never expires. It is nil if not known.
func (f *facts) ttlMillis(now time.Time) *int64 {
	switch {
	case !f.measured:
		return nil
	case f.expires.IsZero():
		return new(int64(-1))
	default:
		return new(max(f.expires.UnixMilli()-now.UnixMilli(), 0))
	}
}
