package command

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/resp"
)

// pagedRange is the range that a request with a ByRange method names. It aliases the arguments.
type pagedRange struct {
	Demand
	args [][]byte
}

// Key is the key that the request names.
func (r *pagedRange) Key() []byte { return r.args[1] }

// encode makes a request of a command, the key, and words.
func (r *pagedRange) encode(name []byte, words ...[]byte) []byte {
	return resp.AppendCommand(nil, append([][]byte{name, r.Key()}, words...)...)
}

func (r *pagedRange) original() []byte { return resp.AppendCommand(nil, r.args...) }

var (
	wordZRange     = []byte("ZRANGE")
	wordRev        = []byte("REV")
	wordWithScores = []byte("WITHSCORES")
)

// bounds returns the command that counts a range of scores or names, and the ends of the whole order.
func (k rangeKind) bounds() (counter, lowest, highest []byte) {
	if k == byLex {
		return wordZLexCount, []byte("-"), []byte("+")
	}
	return wordZCount, []byte("-inf"), []byte("+inf")
}

// needsEqualScores reports whether the range is one of names, and not all of them. Redis does not
// define what that holds if the scores differ, so no steps can give the same.
func (r *pagedRange) needsEqualScores() bool { return r.sorted.by == byLex && r.Measure == Counted }

// Probes returns the requests, each O(log N) at most, whose replies tell which ranks the range has.
// Steps go by rank, since that costs the same at any offset and among any number of equal scores.
func (r *pagedRange) Probes() [][]byte {
	probes := [][]byte{r.encode([]byte(r.Type.LengthCommand()))}
	if r.Measure != Counted {
		return probes
	}
	counter, lowest, highest := r.sorted.by.bounds()
	low, high := r.Probe[2], r.Probe[3]
	toEnd := r.encode(counter, low, highest)
	if r.sorted.reverse {
		toEnd = r.encode(counter, lowest, high)
	}
	probes = append(probes, r.encode(counter, low, high), toEnd)
	if r.needsEqualScores() {
		for _, rank := range [][]byte{number(0), number(-1)} {
			probes = append(probes, r.encode(wordZRange, rank, rank, wordWithScores))
		}
	}
	return probes
}

// ranks reads the replies to Probes. first counts from the end at which the request starts.
func (r *pagedRange) ranks(replies []resp.Value) (first, count int64, ok bool) {
	length := replies[0].Int
	switch r.Measure {
	case Span:
		return rankIn(r.Start, length), r.SpanOf(length), true
	case Counted:
		first, count = length-replies[2].Int, replies[1].Int
	default:
		count = length
	}
	skipped := min(r.Offset, count)
	ok = !r.needsEqualScores() || bytes.Equal(lastLeaf(replies[3]), lastLeaf(replies[4]))
	return first + skipped, min(count-skipped, r.Cap), ok
}

// rankIn turns a rank that may count from the end into one from the start.
func rankIn(rank, length int64) int64 {
	if rank < 0 {
		return max(rank+length, 0)
	}
	return rank
}

// lastLeaf finds the score in a reply with one member, which RESP3 nests and RESP2 does not.
func lastLeaf(v resp.Value) []byte {
	for len(v.Items) > 0 {
		v = v.Items[len(v.Items)-1]
	}
	return v.Text
}
