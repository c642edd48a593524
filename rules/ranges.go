package rules

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// The steps of a trial. The first is small, since every range gets one.
const (
	firstStepElements = 256
	firstStepBytes    = 32 << 10
	maxStepElements   = 2048
	maxStepBytes      = 512 << 10
	stepGrowth        = 8
)

// rangeProbe counts the elements in a range: with a command that counts, or by a
// trial, which reads the range in steps until it ends or passes a limit.
type rangeProbe struct {
	head, tail [][]byte // the request, before and after a step's count
	start      int      // where head has the start of what is left to read
	hash       uint64   // of the request as it first was
	state      rangeState

	elements, bytes int64 // so far
	step            int64 // the count of the last step
	average         int64 // the bytes of an element in it
	read            int64 // elements read, whether or not the command would return them
	// measureOnly: the step's reply may be too large to keep, and so it cannot say where the next would start.
	measureOnly bool
	ended       bool // there is nothing more to count
}

type rangeState uint8

const (
	rangeUnasked rangeState = iota
	rangePending
	rangeKnown
	rangeFailed
)

func (it *item) hasRange() bool { return it.rare != nil && it.ranged.head != nil }

func (p *rangeProbe) prepare(d *command.Demand, copies *arena) {
	words := slices.Concat(d.Probe, d.ProbeTail)
	p.hash, words[1] = hashWords(0, words[2:]), nil
	for i, word := range words {
		words[i] = copies.copy(word)
	}
	p.head, p.tail, p.start = words[:len(d.Probe)], words[len(d.Probe):], d.ProbeStart
}

func (p *rangeProbe) appendTo(dst, key []byte) []byte {
	if p.head[1] = key; p.step == 0 {
		return resp.AppendCommand(dst, p.head...)
	}
	dst = redcon.AppendArray(dst, len(p.head)+1+len(p.tail))
	for _, word := range p.head {
		dst = redcon.AppendBulk(dst, word)
	}
	dst = redcon.AppendBulkInt(dst, p.step)
	for _, word := range p.tail {
		dst = redcon.AppendBulk(dst, word)
	}
	return dst
}

// wantRange asks for the count of an item's range, or the next step of its
// trial, and reports whether an answer is to come.
func (r *Evaluation) wantRange(i int) bool {
	it := &r.items[i]
	p, subject := &it.ranged, r.refs[it.first].subject
	switch {
	case p.state == rangePending:
		return true
	case p.state == rangeFailed || p.ended:
		return false
	case r.subjects[subject].gaveUp() || r.isDenied(askRange, it.Type):
		p.state = rangeFailed
		return false
	}
	if it.Measure == command.Tried && !r.planStep(it, subject) {
		return true
	}
	p.state = rangePending
	r.wanted = append(r.wanted, question{target: int32(i), ask: askRange})
	return true
}

// planStep sizes the next step of a trial. It returns false if that has to wait.
func (r *Evaluation) planStep(it *item, subject int32) bool {
	p, isFirst := &it.ranged, it.ranged.state == rangeUnasked
	elements, bytes := min(stepGrowth*p.step, maxStepElements), int64(maxStepBytes)
	if isFirst {
		elements, bytes = firstStepElements, firstStepBytes
		if last := r.lastSeen(subject); last.length > 0 && !it.Weightless {
			p.average = last.memory / last.length
		}
	}
	step := min(elements, max(bytes/max(p.average, 1), 1), it.longestTrial()-p.elements)
	if expected := multiply(step, max(p.average, 1)); (!isFirst || expected > maxStepBytes) && !r.mayMeasure(it, max(expected, maxStepBytes/2)) {
		return false
	}
	p.step, p.measureOnly = step, isFirst && p.average > it.limit.bytes
	return true
}

func (it *item) longestTrial() int64 { return min(it.Cap, add(it.limit.elements, 1)) }

func (r *Evaluation) answerRange(it *item, a *Answer) {
	p := &it.ranged
	kind, line := firstLine(a)
	switch {
	case it.Measure == command.Tried && !a.Lost && kind != '-':
		p.state = rangeKnown
		it.answerStep(a)
	case kind == ':':
		p.elements, _ = resp.ParseInt(line)
		p.state, p.ended = rangeKnown, true
	default:
		p.state = rangeFailed
		r.probeFailed(&r.subjects[r.refs[it.first].subject], askRange, it.Type, a)
	}
}

func (it *item) answerStep(a *Answer) {
	p := &it.ranged
	if p.measureOnly {
		if p.average = a.Bytes; a.Elements == 0 || a.Bytes > it.limit.bytes {
			p.elements, p.bytes, p.ended = a.Elements, a.Bytes, true
		}
		return
	}
	items, matches, last := it.ReadStep(a.Reply)
	p.read, p.elements, p.bytes = p.read+items, p.elements+matches, p.bytes+int64(len(a.Reply))
	p.average = int64(len(a.Reply)) / max(items, 1)
	// A filter could make a trial walk any length. Its matches are the oldest
	// entries, so the trial stops once they have thinned out.
	if p.ended = items < p.step || p.elements >= it.longestTrial() || p.elements < p.read/2; !p.ended {
		p.head[p.start] = it.StartAfter(last, p.head[p.start+1])
		p.ended = p.head[p.start] == nil
	}
}

// rangeCost bounds an item's cost by the count of its range, given the size of its key.
func (r *Evaluation) rangeCost(it *item, key size) size {
	p, k := &it.ranged, &r.refs[it.first]
	in := size{p.elements, p.elements, p.bytes, p.bytes}
	if !p.ended {
		in.high, in.highBytes = unbounded, unbounded
	}
	if k.drift != nil {
		in = r.rangeAfterWrites(it, k.drift, in)
	}
	c := size{low: taken(&it.Extent, it.Type, in.low), high: taken(&it.Extent, it.Type, in.high)}
	switch {
	case it.Weightless:
	case it.Measure == command.Tried:
		c.lowBytes, c.highBytes = in.lowBytes, in.highBytes
	case c.high > smallRange || key.low <= it.limit.elements && key.highBytes != unbounded:
		c.addBytes(&it.Extent, key)
	}
	return c
}

// rangeAfterWrites allows for writes that move elements into a range, and out of it.
func (r *Evaluation) rangeAfterWrites(it *item, d *drift, in size) size {
	moved := int64(0)
	if it.Measure == command.Counted { // a member's score can change
		moved = d.bounds.added
	}
	if !r.writes.queued && !it.guessing {
		if d.bounds.unknown {
			return size{high: unbounded, highBytes: unbounded}
		}
		after := d.bounds.apply(in, r.inflow(it, d))
		if after.low = max(after.low-moved, 0); d.onlyGrows() {
			after.lowBytes = in.lowBytes
		}
		return after
	}
	if d.likely.replaced || d.likely.unknown && r.writes.queued {
		return size{}
	}
	if in.low = max(in.low-add(d.likely.removed, min(moved, d.likely.added)), 0); d.likely.removed > 0 {
		in.lowBytes = 0
	}
	return in
}

func (s *subject) gaveUp() bool { return s.asked&askRange != 0 }
