package rules

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// The sizes of the steps in which a range is read. The first is small, since every such range gets it.
const (
	firstStepElements = 256
	firstStepBytes    = 32 << 10
	maxStepElements   = 2048
	maxStepBytes      = 512 << 10
	stepGrowth        = 8
)

// rangeProbe counts the elements in a range. It uses a command such as ZCOUNT if there is one, and
// otherwise reads the range in steps, until that ends or passes a limit.
type rangeProbe struct {
	head, tail [][]byte                         // the request, before and after a step's count
	keyAt      int                              // where head has the key, or 0 if it has none
	readReply  func(resp.Value, [][]byte) int64 // see Demand.ReadProbe
	start      int                              // where head has the start of what is left to read
	hash       uint64                           // of the request as it first was
	state      rangeState

	elements, bytes int64 // so far
	step            int64 // the count of the last step
	average         int64 // the bytes of an element in it
	read            int64 // elements read, whether or not the command would return them
	// measureOnly is set when the step's reply may be too large to keep. Only its size is then
	// known, and not where the next step would start.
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

func (it *item) hasRange() bool { return it.extras != nil && it.ranged.head != nil }

func (p *rangeProbe) prepare(d *command.Demand, copies *arena) {
	words := slices.Concat(d.Probe, d.ProbeTail)
	if d.ProbeKey != 0 {
		words[d.ProbeKey] = nil // appendTo fills it in
	}
	p.hash, p.keyAt, p.readReply = hashWords(0, words), d.ProbeKey, d.ReadProbe
	for i, word := range words {
		words[i] = copies.copy(word)
	}
	p.head, p.tail, p.start = words[:len(d.Probe)], words[len(d.Probe):], d.ProbeStart
}

func (p *rangeProbe) appendTo(dst, key []byte) []byte {
	if p.keyAt != 0 {
		p.head[p.keyAt] = key
	}
	if p.step == 0 {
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
// stepped read, and reports whether an answer is to come.
func (ev *Evaluation) wantRange(i int) bool {
	it := &ev.items[i]
	p, keyPos := &it.ranged, ev.refs[it.first].keyPos
	switch {
	case p.state == rangePending:
		return true
	case p.state == rangeFailed || p.ended:
		return false
	case ev.keys[keyPos].gaveUp() || ev.isDenied(probeRange, it.Type):
		p.state = rangeFailed
		return false
	}
	if it.Measure == command.Stepped && !ev.planStep(it, keyPos) {
		return true
	}
	p.state = rangePending
	ev.wanted = append(ev.wanted, plannedProbe{target: int32(i), kind: probeRange})
	return true
}

// planStep chooses the size of the next step. It returns false if the step has to wait for a later
// round.
func (ev *Evaluation) planStep(it *item, keyPos int32) bool {
	p, isFirst := &it.ranged, it.ranged.state == rangeUnasked
	elements, bytes := min(stepGrowth*p.step, maxStepElements), int64(maxStepBytes)
	if isFirst {
		elements, bytes = firstStepElements, firstStepBytes
		if last := ev.lastSeen(keyPos); last.length > 0 && !it.IgnoresBytes {
			p.average = last.memory / last.length
		}
	}
	step := min(elements, max(bytes/max(p.average, 1), 1), it.maxSteppedElements()-p.elements)
	if it.Restarts && !isFirst {
		step = min(stepGrowth*p.step, it.maxSteppedElements())
	}
	expected := multiply(step, max(p.average, 1))
	isCostly := !isFirst || expected > maxStepBytes
	if isCostly && !ev.maySendCostly(it, max(expected, maxStepBytes/2)) {
		return false
	}
	p.step, p.measureOnly = step, isFirst && p.average > it.limit.bytes
	return true
}

func (it *item) maxSteppedElements() int64 { return min(it.Cap, add(it.limit.elements, 1)) }

func (ev *Evaluation) answerRange(it *item, a *Answer) {
	p := &it.ranged
	kind, line := firstLine(a)
	switch {
	case it.Measure == command.Stepped && !a.Lost && kind != '-':
		p.state = rangeKnown
		it.answerStep(a)
	case kind == ':':
		p.elements, _ = resp.ParseInt(line)
		p.state, p.ended = rangeKnown, true
	case kind == '*' && p.readReply != nil:
		reply, _ := resp.ParseValue(a.Reply)
		p.elements = p.readReply(reply, p.tail)
		p.state, p.ended = rangeKnown, true
	default:
		p.state = rangeFailed
		ev.probeFailed(&ev.keys[ev.refs[it.first].keyPos], probeRange, it.Type, a)
	}
}

func (it *item) answerStep(a *Answer) {
	p := &it.ranged
	if p.measureOnly {
		p.average = a.Bytes
		if a.Elements == 0 || a.Bytes > it.limit.bytes {
			p.elements, p.bytes, p.ended = a.Elements, a.Bytes, true
		}
		return
	}
	items, matches, last := it.ReadStep(a.Reply)
	if it.Restarts {
		p.elements, p.ended = items, items < p.step || items >= it.maxSteppedElements()
		return
	}
	p.read += items
	p.elements += matches
	p.bytes += int64(len(a.Reply))
	p.average = int64(len(a.Reply)) / max(items, 1)
	// With an IDLE filter the steps could go on through any number of entries. The
	// matches are the oldest ones, so stop once fewer than half of those read match.
	p.ended = items < p.step || p.elements >= it.maxSteppedElements() || p.elements < p.read/2
	if !p.ended {
		p.head[p.start] = it.StartAfter(last, p.head[p.start+1])
		p.ended = p.head[p.start] == nil
	}
}

// rangeCost bounds an item's cost by the count of its range, given the size of its key.
func (ev *Evaluation) rangeCost(it *item, key size) size {
	p, k := &it.ranged, &ev.refs[it.first]
	in := size{p.elements, p.elements, p.bytes, p.bytes}
	if !p.ended {
		in.high, in.highBytes = unbounded, unbounded
	}
	if k.writeEffect != nil {
		in = ev.rangeAfterWrites(it, k.writeEffect, in)
	}
	c := size{low: taken(&it.Extent, it.Type, in.low), high: taken(&it.Extent, it.Type, in.high)}
	switch {
	case it.IgnoresBytes:
	case it.Measure == command.Stepped:
		c.lowBytes, c.highBytes = in.lowBytes, in.highBytes
	case c.high > smallRange || key.low <= it.limit.elements && key.highBytes != unbounded:
		c.addBytes(&it.Extent, key)
	}
	return c
}

// rangeAfterWrites allows for writes that move elements into a range, and out of it.
func (ev *Evaluation) rangeAfterWrites(it *item, d *writeEffect, in size) size {
	moved := int64(0)
	if it.Measure == command.Counted { // a member's score can change
		moved = d.bounds.added
	}
	if !ev.writes.queued && !it.skipsSecondLook {
		if d.bounds.unknown {
			return size{high: unbounded, highBytes: unbounded}
		}
		after := d.bounds.apply(in, ev.copiedIn(it, d))
		after.low = max(after.low-moved, 0)
		if d.onlyGrows() {
			after.lowBytes = in.lowBytes
		}
		return after
	}
	if d.likely.replaced || d.likely.unknown && ev.writes.queued {
		return size{}
	}
	in.low = max(in.low-add(d.likely.removed, min(moved, d.likely.added)), 0)
	if d.likely.removed > 0 {
		in.lowBytes = 0
	}
	return in
}

// gaveUp reports whether no more probes are sent for the key, because it is missing or one has
// failed. probeRange belongs to items, so a key has it only as part of allProbes.
func (s *probedKey) gaveUp() bool { return s.asked&probeRange != 0 }
