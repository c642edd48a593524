package rules

import (
	"math/bits"

	"github.com/respguard/respguard/internal/redis/command"
)

const notKnown = -1

const (
	// largeElement has an allocation to itself in every type.
	largeElement = 8 << 10
	// minPendingBytes is the least memory that a pending entry or a consumer takes.
	minPendingBytes = 24
)

// facts is what probes have told about a key. Any number may be notKnown.
type facts struct {
	memory  int64 // by MEMORY USAGE
	length  int64 // in elements, or a string's bytes
	pending int64 // a stream's pending entries and consumers
	content int64 // bytes in its elements, from reading some of them; unbounded if memory must be used instead

	typ       command.Type
	noMemory  bool // MEMORY USAGE cannot be had, so bytes are not judged
	confirmed bool // memory was sampled from every element, or from as many as the limit
	exact     bool // content was measured from every element
}

var (
	noFacts    = facts{memory: notKnown, length: notKnown, pending: notKnown, content: notKnown}
	missingKey = facts{confirmed: true, exact: true}
)

// size is a lower and an upper bound on a key, or on what a command takes from it.
type size struct {
	low, high           int64 // elements
	lowBytes, highBytes int64
}

func (s *size) within(l limits) bool  { return s.high <= l.elements && s.highBytes <= l.bytes }
func (s *size) exceeds(l limits) bool { return s.low > l.elements || s.lowBytes > l.bytes }

func (s size) plus(t size) size {
	return size{add(s.low, t.low), add(s.high, t.high), add(s.lowBytes, t.lowBytes), add(s.highBytes, t.highBytes)}
}

// mayBeList says whether memory can understate the length, as a compressed
// list's does. Deleting costs by memory, so there it does not matter.
func (f *facts) mayBeList(e *command.Extent, class command.Class) bool {
	return f.typ == command.List || (f.typ == command.AnyType && class != command.Deletion && e.Takes(command.List))
}

// size bounds the key as a command sees it: a key of the wrong type costs nothing.
func (f *facts) size(e *command.Extent, class command.Class) size {
	s := size{high: unbounded, highBytes: unbounded}
	switch {
	case f.typ != command.AnyType && !e.Takes(f.typ):
		return size{}
	case f.typ == command.Stream && e.Pending && f.length >= 0:
		s.low = add(f.length, max(f.pending, 0))
		if f.pending >= 0 {
			s.high = s.low
		} else if f.memory >= 0 {
			s.high = add(f.length, f.memory/minPendingBytes)
		}
	case f.length == 0:
		return size{}
	case f.typ == command.String && f.length > 0:
		return size{1, 1, f.length, f.length}
	case f.length > 0:
		s.low, s.high = f.length, f.length
	case f.typ == command.ModuleType:
		s.low, s.high = 1, 1
	case f.memory >= 0 && !f.mayBeList(e, class):
		s.high = f.memory / 2 // no other encoding takes less than two bytes an element
	}
	// Deleting costs by memory, and reading by content.
	switch byMemory := class == command.Deletion || !f.typ.CanOutgrowContent(); {
	case f.exact && !byMemory:
		s.lowBytes, s.highBytes = f.content, f.content
	case f.memory >= 0:
		s.highBytes = f.stored()
		if !byMemory && f.content >= 0 {
			s.highBytes = min(s.highBytes, f.content)
		}
		if f.confirmed && (byMemory || f.content >= 0) {
			s.lowBytes = s.highBytes
		}
	case f.noMemory && f.typ != command.AnyType && f.typ != command.ModuleType:
		s.highBytes = 0
	}
	return s
}

// stored estimates the bytes in a key's elements from its memory, erring low. It takes off the
// overhead of each element, and the allocator's rounding: that has four sizes in each doubling, so
// it adds up to a quarter.
func (f *facts) stored() int64 {
	const (
		elementOverhead = 32      // in a hash table
		nodeOverhead    = 1 << 10 // at most, in a list or a stream
	)
	if f.length <= 0 {
		return f.memory
	}
	stored := f.memory - f.memory/5
	if average := f.memory/f.length - nodeOverhead; average > largeElement {
		step := int64(1) << (bits.Len64(uint64(average)) - 3)
		return average / step * step * f.length
	}
	if f.typ == command.List || f.typ == command.Stream {
		return stored - stored/16
	}
	return max(stored-multiply(f.length, elementOverhead), stored/2)
}

// cost bounds what a command takes from a key of size s and type t.
func cost(e *command.Extent, t command.Type, s size) size {
	switch {
	case e.Measure == command.ByteSpan && s.lowBytes == s.highBytes:
		return size{lowBytes: e.SpanOf(s.lowBytes), highBytes: e.SpanOf(s.lowBytes)}
	case e.Measure == command.ByteSpan:
		return size{highBytes: min(s.highBytes, e.Cap)}
	}
	if e.MayExceedLength {
		s.low, s.high = 0, unbounded
	}
	c := size{high: taken(e, t, s.high)}
	switch {
	case e.Measure == command.Counted || e.Measure == command.Stepped: // the range may hold nothing
	case s.low == s.high:
		c.low = c.high
	case e.Measure == command.Span && e.Start < 0 && e.Stop >= 0: // it shrinks again as the key grows
		c.low, c.high = min(taken(e, t, s.low), c.high), min(s.high, e.Cap)
	default:
		c.low = taken(e, t, s.low)
	}
	c.addBytes(e, s)
	return c
}

// addBytes gives a cost in elements its share of the key's bytes.
func (s *size) addBytes(e *command.Extent, key size) {
	switch {
	case e.IgnoresBytes || s.high == 0:
	case key.low == key.high && key.high > 0:
		s.lowBytes = share(key.lowBytes, s.low/e.Times, key.high)
		s.highBytes = share(key.highBytes, (s.high-1)/e.Times+1, key.high)
	case e.Measure == command.Repeated:
		s.highBytes = share(key.highBytes, s.high, max(key.low, 1))
	case s.high < key.low:
		s.highBytes = share(key.highBytes, s.high, key.low)
	default:
		s.highBytes = key.highBytes
	}
}

// taken returns how many elements a command works through in a key, or a range, that holds n.
func taken(e *command.Extent, t command.Type, n int64) int64 {
	c := n
	switch {
	case n == unbounded:
	case e.Measure == command.Span:
		c = e.SpanOf(n)
	case e.Measure == command.Outside:
		c = n - e.SpanOf(n)
	case e.Measure == command.Repeated && n > 0:
		c = e.Cap
	}
	c = multiply(min(max(c-e.Offset, 0), e.Cap), e.Times)
	if e.Sorts || (e.LoadsSets && t != command.List && t != command.SortedSet) {
		return max(c, n)
	}
	return c
}

// share returns total × part / whole without overflow.
func share(total, part, whole int64) int64 {
	if total == unbounded || part == whole {
		return total
	}
	high, low := bits.Mul64(uint64(total), uint64(part))
	if high >= uint64(whole) {
		return unbounded
	}
	quotient, _ := bits.Div64(high, low, uint64(whole))
	return int64(min(quotient, unbounded))
}
