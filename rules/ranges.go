package rules

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
)

// rangeProbe counts the elements in a range: with a command that counts, or by
// trying the read itself with a count just above the limit.
type rangeProbe struct {
	head, tail []byte // the request, before and after the count
	count      int64  // of the last trial; 0 if it is no trial
	elements   int64
	bytes      int64
	state      rangeState
}

type rangeState uint8

const (
	rangeUnasked rangeState = iota
	rangePending
	rangeKnown
	rangeFailed
)

func (p *rangeProbe) prepare(d *command.Demand, key []byte, copies *arena) {
	d.Probe[1] = key
	words, start := len(d.Probe)+len(d.ProbeTail), len(*copies)
	if d.Measure == command.Tried {
		words++
	}
	buf := redcon.AppendArray(*copies, words)
	for _, word := range d.Probe {
		buf = redcon.AppendBulk(buf, word)
	}
	middle := len(buf)
	for _, word := range d.ProbeTail {
		buf = redcon.AppendBulk(buf, word)
	}
	*copies, p.head, p.tail = buf, buf[start:middle], buf[middle:]
}

func (p *rangeProbe) appendTo(dst []byte) []byte {
	if dst = append(dst, p.head...); p.count > 0 {
		dst = redcon.AppendBulkInt(dst, p.count)
	}
	return append(dst, p.tail...)
}

// wantRange asks for the count of an item's range, and reports whether an
// answer is to come. average is the size of an element, or 0 if not known.
func (r *Review) wantRange(i int, average int64) bool {
	it := &r.items[i]
	p := &it.ranged
	switch {
	case p.state == rangePending:
		return true
	case p.state == rangeFailed || (p.state == rangeKnown && !it.trialFellShort()):
		return false
	case r.subjects[r.refs[it.first].subject].gaveUp() || r.isDenied(askRange, it.Type):
		p.state = rangeFailed
		return false
	}
	if it.Measure == command.Tried {
		count := it.longestTrial()
		if p.state == rangeKnown {
			average = p.bytes / p.elements
		}
		if average > 0 && !it.Weightless {
			count = min(count, max(add(it.limit.bytes/average, 1), 2*p.count))
		}
		p.count = count
	}
	p.state = rangePending
	r.wanted = append(r.wanted, question{int32(i), askRange})
	return true
}

func (it *item) longestTrial() int64 { return min(it.Cap, add(it.limit.elements, 1)) }

// trialFellShort reports whether a trial, kept short for fear of large
// elements, was filled without reaching either limit.
func (it *item) trialFellShort() bool {
	p := &it.ranged
	return p.count > 0 && p.elements >= p.count && p.count < it.longestTrial() && p.bytes <= it.limit.bytes
}

func (r *Review) answerRange(it *item, a *Answer) {
	p := &it.ranged
	kind, line := firstLine(a)
	n, isNumber := resp.ParseInt(line)
	switch {
	case it.Measure == command.Tried && !a.Lost && kind != '-':
		p.state, p.elements, p.bytes = rangeKnown, a.Elements, a.Bytes
	case kind == ':' && isNumber:
		p.state, p.elements = rangeKnown, n
	default:
		p.state = rangeFailed
		r.probeFailed(&r.subjects[r.refs[it.first].subject], askRange, it.Type, a)
	}
}

// rangeCost bounds an item's cost by the count of its range, given the size of its key.
func (r *Review) rangeCost(it *item, key size) size {
	p, d := &it.ranged, r.refs[it.first].drift
	in := size{low: p.elements, high: p.elements}
	if d != nil {
		// Writes can move elements into the range, and out of it.
		if in.low = max(in.low-d.removed-d.added, 0); d.replaced || (d.expires && !r.ledger.queued) {
			in.low = 0
		}
		if in.high = add(in.high, d.everAdded); r.ledger.queued {
			in.high = in.low
		}
	}
	c := size{low: taken(&it.Extent, it.Type, in.low), high: taken(&it.Extent, it.Type, in.high)}
	switch {
	case it.Weightless:
	case it.Measure == command.Counted:
		if c.high > smallRange || key.low <= it.limit.elements && key.highBytes != unbounded {
			c.weigh(&it.Extent, key)
		}
	case d == nil:
		c.lowBytes, c.highBytes = p.bytes, p.bytes
	default:
		c.highBytes = add(p.bytes, d.everBytes)
	}
	if it.trialFellShort() {
		c.high = it.Cap
	}
	return c
}

func (s *subject) gaveUp() bool { return s.asked&askRange != 0 }
