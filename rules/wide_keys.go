package rules

import (
	"bytes"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// This file adds up the keys of a wide request. One EXISTS clears a group of
// missing keys, and the others are probed in batches, of which only the total is kept.

const (
	groupKeys      = 32
	maxGroups      = 256       // in one round
	maxGroupsBytes = 128 << 10 // of their keys, in one round
	maxBatchKeys   = 1024
	// A key's content is checked only if its memory is more than 1/checkedShare of the limit.
	// Smaller keys count at their sampled memory, since over many keys the errors of sampling
	// cancel out.
	checkedShare = 64
)

type keyBatches struct {
	groups   []keyGroup
	taken    int  // how many of groups have gone into batches
	batches  int  // how many have been added to total
	total    size // of the keys so far
	main     Finding
	mainSize size
}

type keyGroup struct {
	encoded []byte
	count   int
	missing bool // none of its keys exists
}

// measureKeys does one round's work, and reports whether the item is decided.
func (ev *Evaluation) measureKeys(it *item) bool {
	w := ev.wide
	for hasRead := false; ; {
		switch {
		case it.end > 0 && ev.wantBatch(it):
			return false
		case it.end > 0 && ev.addBatch(it):
			return true
		case w.taken < len(w.groups):
			ev.takeBatch(it)
		case w.at.index > w.list.Last:
			ev.decideWide(it)
			return true
		case hasRead || ev.wantGroups(it):
			return false
		default:
			hasRead = true
		}
	}
}

// wantGroups reads the next groups of keys, and reports whether it has asked which of them exist.
func (ev *Evaluation) wantGroups(it *item) (waiting bool) {
	w := ev.wide
	w.at.seek(w.first)
	w.groups, w.taken = w.groups[:0], 0
	// An intersection is settled by its first small key, so it starts with few, and needs no EXISTS.
	groups := maxGroups
	if it.Measure == command.Smallest {
		groups = min(1+w.batches*w.batches, maxBatchKeys/groupKeys)
	} else {
		waiting = !ev.isDenied(probeExists, command.AnyType)
	}
	for end := len(w.at.rest) - maxGroupsBytes; len(w.groups) < groups && len(w.at.rest) > end && w.at.index <= w.list.Last; {
		from := w.at
		for w.at.index < from.index+groupKeys && len(w.at.rest) > end && w.at.index <= w.list.Last {
			w.at.next()
		}
		if waiting {
			ev.wanted = append(ev.wanted, plannedProbe{target: int32(len(w.groups)), kind: probeExists})
		}
		w.groups = append(w.groups, keyGroup{encoded: from.rest[:len(from.rest)-len(w.at.rest)], count: w.at.index - from.index})
	}
	return waiting
}

func (g *keyGroup) appendExists(dst []byte) (request, firstKey []byte) {
	dst = append(redcon.AppendArray(dst, 1+g.count), "$6\r\nEXISTS\r\n"...)
	return append(dst, g.encoded...), (&cursor{rest: g.encoded}).next()
}

func (ev *Evaluation) answerExists(g *keyGroup, a *Answer) {
	kind, line := firstLine(a)
	code, _, _ := bytes.Cut(line, []byte(" "))
	g.missing = kind == ':' && string(line) == "0"
	switch {
	case kind != '-':
	case string(code) == "CROSSSLOT": // which the command will get too
		ev.pass(&ev.items[0])
	case resp.KindOfError(line).Unavailable():
		ev.noteDenial(probeExists, command.AnyType)
	}
}

// takeBatch adds the next batch of keys to the item's refs, leaving out those known to be missing.
func (ev *Evaluation) takeBatch(it *item) {
	w := ev.wide
	for ; w.taken < len(w.groups) && len(ev.refs)+groupKeys <= maxBatchKeys; w.taken++ {
		g := &w.groups[w.taken]
		if g.missing && !ev.writes.queued {
			continue
		}
		for keys := (cursor{rest: g.encoded}); len(keys.rest) > 0; {
			if key := keys.next(); !g.missing || ev.writes.effectOn(idOf(key, ev.db)) != nil {
				ev.addRef(it, key, true)
			}
		}
	}
	for i := range ev.keys {
		ev.keys[i].dropCached()
	}
	it.end = int32(len(ev.refs))
}

// wantBatch asks for the sizes of the item's refs, as exactly as they will ever be known.
func (ev *Evaluation) wantBatch(it *item) (waiting bool) {
	it.cost.high = unbounded
	for i := range ev.refs {
		if k := &ev.refs[i]; ev.needsProbes(it, k) && ev.wantElementCount(it, k.keyPos) {
			waiting = true
		}
	}
	if waiting || it.IgnoresBytes {
		return waiting
	}
	if total, _ := ev.totalWithBatch(it); cost(&it.Extent, it.Type, total).low > it.limit.elements && it.Measure == command.Sum {
		return false
	}
	for i := range ev.refs {
		k := &ev.refs[i]
		if !ev.needsProbes(it, k) || ev.keys[k.keyPos].length <= 0 {
			continue
		}
		s := &ev.keys[k.keyPos]
		switch {
		case ev.want(k.keyPos, probeMemory):
			waiting = true
		case s.memory > it.limit.bytes/checkedShare:
			waiting = ev.wantContent(it, k.keyPos) || waiting
		case s.memory >= 0:
			s.content, s.confirmed = unbounded, true
		}
	}
	return waiting
}

func (ev *Evaluation) totalWithBatch(it *item) (size, *ref) {
	if w := ev.wide; w.batches > 0 {
		return ev.combine(it, ev.refs, w.total, nil)
	}
	first, _ := ev.sizeOf(it, &ev.refs[0])
	return ev.combine(it, ev.refs[1:], first, &ev.refs[0])
}

// addBatch adds the item's refs to the total and drops them. It reports whether that decides the item.
func (ev *Evaluation) addBatch(it *item) bool {
	w := ev.wide
	if ev.namesWrongType(it, ev.refs) {
		ev.pass(it)
		return true
	}
	total, main := ev.totalWithBatch(it)
	if it.Measure == command.Sum {
		_, main = ev.combine(it, ev.refs, size{}, nil)
	}
	if main != nil {
		if s, _ := ev.sizeOf(it, main); it.Measure != command.Sum || s.low > w.mainSize.low {
			w.main, w.mainSize = ev.finding(it, main), s
			w.main.Key = bytes.Clone(w.main.Key)
		}
	}
	w.total, w.batches = total, w.batches+1
	ev.dropKeys()
	it.end = 0

	c := cost(&it.Extent, it.Type, total)
	certain := c.exceeds(it.limit.limits)
	switch it.Measure {
	case command.Smallest:
		certain = !certain // later keys can only lower it
	case command.FirstFilled:
		certain = total.high > 0
	}
	// After a failed probe the rest would most likely fail too, one by one.
	certain = certain || ev.failures > 0 && total.high == unbounded
	if certain {
		ev.decideWide(it)
	}
	return certain
}

func (ev *Evaluation) decideWide(it *item) {
	it.cost = cost(&it.Extent, it.Type, ev.wide.total)
	if it.cost.exceeds(it.limit.limits) {
		ev.decide(it, ev.overLimit(it, ev.wide.main))
	} else {
		ev.pass(it)
	}
}
