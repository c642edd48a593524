package rules

import (
	"math/bits"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file measures a key's content before a read is refused for its bytes. MEMORY USAGE alone
// can be far too high: it extrapolates from five elements, and it counts hash tables that
// never shrank and a stream's pending entries, none of which would be in the reply.

const (
	// maxSamples keeps MEMORY USAGE under about 2 ms, whatever the limit is.
	maxSamples = 10_000
	// A sample of the content has at most this many elements, and about this many bytes.
	maxSampleElements = 64
	sampleBytes       = 1 << 20
	// A hash of a few large fields is measured field by field, since a sample
	// would either miss its one huge value or fetch it.
	maxMeasuredFields = 1024
	largeField        = 32 << 10
)

// wantContent takes the next step towards a key's size in bytes: a look at its elements, and then
// MEMORY USAGE with more samples.
func (ev *Evaluation) wantContent(it *item, i int32) bool {
	s := &ev.keys[i]
	switch {
	case s.waiting&costlyProbes != 0:
		return true
	case s.memory < 0 || s.length < 0 || s.exact || s.typ == command.String:
		return false
	case s.content == notKnown && s.typ.CanOutgrowContent() && ev.wantElements(it, i):
		return true
	case s.confirmed || s.asked&probeConfirm != 0:
		return false
	}
	return !ev.maySendCostly(it, min(s.memory, sampleBytes)) || ev.wantAllSamples(i, it.limit.elements)
}

// wantElements measures some or all of a key's elements. Where that is impossible or needless, it
// sets content to unbounded, so that memory is used instead.
func (ev *Evaluation) wantElements(it *item, i int32) bool {
	s := &ev.keys[i]
	if s.length == 0 {
		s.content = 0
		return false
	}
	average, a := s.memory/s.length, probeSample
	switch {
	case s.typ == command.Hash && s.length <= maxMeasuredFields && average > largeField:
		if mayBeMostlyTable(s.memory) && ev.want(i, probeSparse) {
			return true
		}
		if !s.sparse { // HKEYS would walk every empty bucket
			a = probeFields
		}
	case s.typ == command.Stream && average > largeElement && ev.wantPending(i):
		return true
	case s.typ == command.Stream && average > largeElement && s.pending == 0:
		a = 0 // no sample is needed: all of its memory is entries
	}
	if s.asked&a != a && (!ev.maySendCostly(it, min(s.memory, sampleBytes)) || ev.want(i, a)) {
		return true
	}
	s.content = unbounded
	return false
}

// mayBeMostlyTable reports whether a key's memory could be mostly an empty hash table. A table's
// size is a power of two, and while it shrinks there is a second one of at most an eighth of that.
func mayBeMostlyTable(memory int64) bool {
	table := int64(1) << (bits.Len64(uint64(memory)) - 1)
	return memory-table < table/4
}

// wantAllSamples asks for a key's memory without sampling, or with as many
// samples as the limit allows where that would cost more.
func (ev *Evaluation) wantAllSamples(i int32, limit int64) bool {
	s := &ev.keys[i]
	if s.confirmed || s.memory < 0 || s.length < 0 || s.typ == command.String {
		return false
	}
	limit = min(limit, maxSamples)
	if s.asked&probeConfirm == 0 && s.length > limit {
		s.samples = int32(limit)
	}
	return ev.want(i, probeConfirm)
}

func (s *probedKey) sampleSize() int64 {
	length := max(s.length, 1)
	return min(max(sampleBytes/max(s.memory/length, 1), 1), maxSampleElements, length)
}

// answerSample scales the size of a sample's reply up to the whole key.
func (s *probedKey) answerSample(replyBytes int64) {
	const header = int64(len("*128\r\n")) // a whole read has only one, so it must not be scaled
	s.content = share(max(replyBytes-header, 0), max(s.length, 0), s.sampleSize())
}

// answerFields asks for the length of each value, given the reply to HKEYS.
func (ev *Evaluation) answerFields(i int32, reply []byte) {
	s := &ev.keys[i]
	_, fields := redcon.ReadNextRESP(reply)
	if fields.Count > 2*maxMeasuredFields { // it has grown meanwhile
		return
	}
	s.valuesLeft, s.valueBytes = int32(fields.Count), 0
	fields.ForEach(func(field redcon.RESP) bool {
		s.valueBytes += int64(len(field.Data))
		s.waiting |= probeValue
		ev.wanted = append(ev.wanted, plannedProbe{target: i, kind: probeValue, word: int32(len(ev.words))})
		ev.words = append(ev.words, ev.copies.copy(field.Data))
		return true
	})
}

func (s *probedKey) answerValue(length int64) {
	s.valueBytes = add(s.valueBytes, length)
	s.valuesLeft--
	if s.valuesLeft == 0 {
		s.content, s.exact = s.valueBytes, true
	}
}
