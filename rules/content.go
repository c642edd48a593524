package rules

import (
	"math/bits"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
)

// This file checks a key's memory before a read is refused for it. Redis samples
// five elements, and counts tables that never shrank and a stream's pending entries.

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

// wantContent takes the next step towards a key's size in bytes, and reports whether an answer is to come.
func (r *Evaluation) wantContent(it *item, i int32) bool {
	s := &r.subjects[i]
	switch {
	case s.waiting&costlyAsks != 0:
		return true
	case s.memory < 0 || s.length < 0 || s.exact || s.typ == command.String:
		return false
	case s.content == notKnown && s.typ.CanOutgrowContent() && r.wantElements(it, i):
		return true
	case s.confirmed || s.asked&askConfirm != 0:
		return false
	}
	return !r.mayMeasure(it, min(s.memory, sampleBytes)) || r.wantAllSamples(i, it.limit.elements)
}

// wantElements measures some or all of a key's elements. Where it cannot, or need not, memory stands.
func (r *Evaluation) wantElements(it *item, i int32) bool {
	s := &r.subjects[i]
	if s.length == 0 {
		s.content = 0
		return false
	}
	average, a := s.memory/s.length, askSample
	switch {
	case s.typ == command.Hash && s.length <= maxMeasuredFields && average > largeField:
		if mayBeMostlyTable(s.memory) && r.want(i, askSparse) {
			return true
		}
		if !s.sparse { // HKEYS would walk every empty bucket
			a = askFields
		}
	case s.typ == command.Stream && average > largeElement && r.wantPending(i):
		return true
	case s.typ == command.Stream && average > largeElement && s.pending == 0:
		a = 0 // there is nothing but entries to take the memory
	}
	if s.asked&a != a && (!r.mayMeasure(it, min(s.memory, sampleBytes)) || r.want(i, a)) {
		return true
	}
	s.content = unbounded
	return false
}

// mayBeMostlyTable reports whether memory is little more than a power of two, as
// a table's size is. One that is being shrunk has another beside it, of an eighth at most.
func mayBeMostlyTable(memory int64) bool {
	table := int64(1) << (bits.Len64(uint64(memory)) - 1)
	return memory-table < table/4
}

// wantAllSamples asks for a key's memory without sampling, or with as many
// samples as the limit allows where that would cost more.
func (r *Evaluation) wantAllSamples(i int32, limit int64) bool {
	s := &r.subjects[i]
	if s.confirmed || s.memory < 0 || s.length < 0 || s.typ == command.String {
		return false
	}
	if limit = min(limit, maxSamples); s.asked&askConfirm == 0 && s.length > limit {
		s.samples = int32(limit)
	}
	return r.want(i, askConfirm)
}

func (s *subject) sampleSize() int64 {
	length := max(s.length, 1)
	return min(max(sampleBytes/max(s.memory/length, 1), 1), maxSampleElements, length)
}

// answerFields asks for the length of each value, given the reply to HKEYS.
func (r *Evaluation) answerFields(i int32, reply []byte) {
	s := &r.subjects[i]
	_, fields := redcon.ReadNextRESP(reply)
	if fields.Count > 2*maxMeasuredFields { // it has grown meanwhile
		return
	}
	s.valuesLeft, s.valueBytes = int32(fields.Count), 0
	fields.ForEach(func(field redcon.RESP) bool {
		s.valueBytes += int64(len(field.Data))
		s.waiting |= askValue
		r.wanted = append(r.wanted, question{target: i, ask: askValue, word: int32(len(r.words))})
		r.words = append(r.words, r.copies.copy(field.Data))
		return true
	})
}

func (s *subject) answerValue(length int64) {
	s.valueBytes = add(s.valueBytes, length)
	if s.valuesLeft--; s.valuesLeft == 0 {
		s.content, s.exact = s.valueBytes, true
	}
}
