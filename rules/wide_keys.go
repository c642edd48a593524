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
func (r *Evaluation) measureKeys(it *item) bool {
	w := r.wide
	for hasRead := false; ; {
		switch {
		case it.end > 0 && r.wantBatch(it):
			return false
		case it.end > 0 && r.addBatch(it):
			return true
		case w.taken < len(w.groups):
			r.takeBatch(it)
		case w.at.index > w.list.Last:
			r.decideWide(it)
			return true
		case hasRead || r.wantGroups(it):
			return false
		default:
			hasRead = true
		}
	}
}

// wantGroups reads the next groups of keys, and reports whether it has asked which of them exist.
func (r *Evaluation) wantGroups(it *item) (waiting bool) {
	w := r.wide
	w.at.seek(w.first)
	w.groups, w.taken = w.groups[:0], 0
	// An intersection is settled by its first small key, so it starts with few, and needs no EXISTS.
	groups := maxGroups
	if it.Measure == command.Smallest {
		groups = min(1+w.batches*w.batches, maxBatchKeys/groupKeys)
	} else {
		waiting = !r.isDenied(probeExists, command.AnyType)
	}
	for end := len(w.at.rest) - maxGroupsBytes; len(w.groups) < groups && len(w.at.rest) > end && w.at.index <= w.list.Last; {
		from := w.at
		for w.at.index < from.index+groupKeys && len(w.at.rest) > end && w.at.index <= w.list.Last {
			w.at.next()
		}
		if waiting {
			r.wanted = append(r.wanted, plannedProbe{target: int32(len(w.groups)), kind: probeExists})
		}
		w.groups = append(w.groups, keyGroup{encoded: from.rest[:len(from.rest)-len(w.at.rest)], count: w.at.index - from.index})
	}
	return waiting
}

func (g *keyGroup) appendExists(dst []byte) (request, firstKey []byte) {
	dst = append(redcon.AppendArray(dst, 1+g.count), "$6\r\nEXISTS\r\n"...)
	return append(dst, g.encoded...), (&cursor{rest: g.encoded}).next()
}

func (r *Evaluation) answerExists(g *keyGroup, a *Answer) {
	kind, line := firstLine(a)
	code, _, _ := bytes.Cut(line, []byte(" "))
	g.missing = kind == ':' && string(line) == "0"
	switch {
	case kind != '-':
	case string(code) == "CROSSSLOT": // which the command will get too
		r.pass(&r.items[0])
	case resp.KindOfError(line).Unavailable():
		r.noteDenial(probeExists, command.AnyType)
	}
}

// takeBatch adds the next batch of keys to the item's refs, leaving out those known to be missing.
func (r *Evaluation) takeBatch(it *item) {
	w := r.wide
	for ; w.taken < len(w.groups) && len(r.refs)+groupKeys <= maxBatchKeys; w.taken++ {
		g := &w.groups[w.taken]
		if g.missing && !r.writes.queued {
			continue
		}
		for keys := (cursor{rest: g.encoded}); len(keys.rest) > 0; {
			if key := keys.next(); !g.missing || r.writes.effectOn(idOf(key, r.db)) != nil {
				r.addRef(it, key, true)
			}
		}
	}
	for i := range r.keys {
		r.keys[i].dropCached()
	}
	it.end = int32(len(r.refs))
}

// wantBatch asks for the sizes of the item's refs, as exactly as they will ever be known.
func (r *Evaluation) wantBatch(it *item) (waiting bool) {
	it.cost.high = unbounded
	for i := range r.refs {
		if k := &r.refs[i]; r.needsProbes(it, k) && r.wantElementCount(it, k.keyPos) {
			waiting = true
		}
	}
	if waiting || it.IgnoresBytes {
		return waiting
	}
	if total, _ := r.totalWithBatch(it); cost(&it.Extent, it.Type, total).low > it.limit.elements && it.Measure == command.Sum {
		return false
	}
	for i := range r.refs {
		k := &r.refs[i]
		if !r.needsProbes(it, k) || r.keys[k.keyPos].length <= 0 {
			continue
		}
		s := &r.keys[k.keyPos]
		switch {
		case r.want(k.keyPos, probeMemory):
			waiting = true
		case s.memory > it.limit.bytes/checkedShare:
			waiting = r.wantContent(it, k.keyPos) || waiting
		case s.memory >= 0:
			s.content, s.confirmed = unbounded, true
		}
	}
	return waiting
}

func (r *Evaluation) totalWithBatch(it *item) (size, *ref) {
	if w := r.wide; w.batches > 0 {
		return r.combine(it, r.refs, w.total, nil)
	}
	first, _ := r.sizeOf(it, &r.refs[0])
	return r.combine(it, r.refs[1:], first, &r.refs[0])
}

// addBatch adds the item's refs to the total and drops them. It reports whether that decides the item.
func (r *Evaluation) addBatch(it *item) bool {
	w := r.wide
	if r.namesWrongType(it, r.refs) {
		r.pass(it)
		return true
	}
	total, main := r.totalWithBatch(it)
	if it.Measure == command.Sum {
		_, main = r.combine(it, r.refs, size{}, nil)
	}
	if main != nil {
		if s, _ := r.sizeOf(it, main); it.Measure != command.Sum || s.low > w.mainSize.low {
			w.main, w.mainSize = r.finding(it, main), s
			w.main.Key = bytes.Clone(w.main.Key)
		}
	}
	w.total, w.batches = total, w.batches+1
	r.dropKeys()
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
	certain = certain || r.failures > 0 && total.high == unbounded
	if certain {
		r.decideWide(it)
	}
	return certain
}

func (r *Evaluation) decideWide(it *item) {
	it.cost = cost(&it.Extent, it.Type, r.wide.total)
	if it.cost.exceeds(it.limit.limits) {
		r.decide(it, r.overLimit(it, r.wide.main))
	} else {
		r.pass(it)
	}
}
