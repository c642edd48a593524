package hits

import (
	"cmp"
	"errors"
	"regexp"
	"time"

	"github.com/respguard/respguard/internal/redis/keysize"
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

// jsonStart matches the first two bytes of a JSON object or array.
var jsonStart = regexp.MustCompile(`^(\{["\s]|\[[-{\["\d\s])`)

func (f *facts) isString() bool { return f.keyType == "string" }

// addHit takes in what a hit shows of its key.
func (f *facts) addHit(h *Hit, now time.Time) {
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

// addPatternHit takes in a hit on one of a pattern's keys.
func (f *facts) addPatternHit(h *Hit) {
	f.json = f.json || h.JSON
	f.keyType = cmp.Or(h.Type, f.keyType)
	f.elements, f.bytes = max(h.Elements, f.elements), max(h.Bytes, f.bytes)
}

// measure takes in the result of a look-up.
func (f *facts) measure(m *keysize.Key, now time.Time) {
	if errors.Is(m.Err, keysize.ErrGone) {
		// The last size stays: it is why the key is listed.
		f.gone, f.measured, f.shrank = true, false, true
		return
	}
	if !f.measured || m.Type != f.keyType {
		f.start, f.rises = sizeAt{}, 0
		f.shrank = f.gone
	}
	f.keyType, f.json = m.Type, jsonStart.MatchString(m.Prefix)
	f.measured, f.gone = true, false
	f.expires = time.Time{}
	if m.TTLMillis >= 0 {
		f.expires = time.UnixMilli(now.UnixMilli() + m.TTLMillis) // a Duration ends at 292 years
	}
	switch {
	case m.Length == keysize.Unknown, m.Length == 0 && f.isString(): // a string that has just gone has length 0 too
		f.bytes = max(f.bytes, m.Memory)
		return
	case f.isString():
		f.elements, f.bytes = 0, m.Length
	case m.Length < f.elements && m.Memory > 0:
		f.elements, f.bytes = m.Length, m.Memory
	default:
		// The estimate can be far too low; a reply that was seen cannot.
		f.elements, f.bytes = m.Length, max(f.bytes, m.Memory)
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
