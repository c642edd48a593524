package command

import (
	"bytes"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// stringUnit is how many bytes of a string count as one element of a step.
	stringUnit = 1 << 10
	// shortString is the most of a string that is read by the request itself.
	shortString = 256 << 10
	// leastItemBytes is the size of an empty string in a reply.
	leastItemBytes = int64(len("$0\r\n\r\n"))

	lastStreamID = "18446744073709551615-18446744073709551615"
)

// RangeRead divides a read of a range into steps. If the key does not change from the Probes to
// the last step, then the steps' items, or for a string their bytes, are those of the read.
type RangeRead struct {
	pagedRange
	next, left int64  // the rank at which the next step starts, and how much remains at most
	asked      int64  // how much the last step has asked for
	from       []byte // for a stream, in place of next
	backward   bool   // for a stream
}

// RangeRead parses a read whose method is ByRange. It returns false if steps cannot stand for it.
func (s *Spec) RangeRead(args [][]byte) (*RangeRead, bool) {
	r := &RangeRead{args: args, backward: s.Paging.backward}
	if s.Type == String {
		r.Demand = Demand{Type: String, Measure: Span, Stop: -1}
		return r, len(args) == 2 || r.setSpan(args, 2)
	}
	// Servers differ on what a negative offset means.
	return r, s.Demand(&r.Demand, args) && (r.givenOffset >= 0 || r.sorted.by == byRank)
}

// Begin takes the replies to Probes, and starts from the beginning of the range. It returns false
// if steps cannot stand for the read.
func (r *RangeRead) Begin(replies []resp.Value) (ok bool) {
	if r.Type == Stream {
		r.from, r.left = r.args[2], r.Cap
		return true
	}
	r.next, r.left, ok = r.ranks(replies)
	return ok
}

// Undivided returns the request itself if it should take the place of steps. Only Redis knows how
// it answers for a string that is missing, or for a range that lies outside it.
func (r *RangeRead) Undivided() []byte {
	if r.Type == String && r.left <= shortString {
		return r.original()
	}
	return nil
}

// LeastBytesLeft is a lower bound on what the steps to come add to the reply.
func (r *RangeRead) LeastBytesLeft() int64 {
	switch r.Type {
	case String:
		return r.left
	case Stream:
		return 0
	}
	return r.left * leastItemBytes
}

// Done reports whether the range has been read.
func (r *RangeRead) Done() bool { return r.left == 0 }

// Step returns the request for the next elements, up to count of them.
func (r *RangeRead) Step(count int) []byte {
	r.asked = min(int64(count), r.left)
	name, options := r.args[0], [][]byte(nil)
	switch r.Type {
	case Stream:
		return r.encode(name, r.from, r.args[3], wordCount, number(r.asked))
	case String:
		name, r.asked = []byte("GETRANGE"), min(int64(count)*stringUnit, r.left)
	case SortedSet:
		name = wordZRange
		if r.sorted.reverse {
			options = append(options, wordRev)
		}
		if r.Paired {
			options = append(options, wordWithScores)
		}
	}
	return r.encode(name, append([][]byte{number(r.next), number(r.next + r.asked - 1)}, options...)...)
}

// Advance takes the reply to Step, and returns what it adds to the body of the whole reply.
func (r *RangeRead) Advance(reply resp.Value) (body []byte) {
	r.next, r.left = r.next+r.asked, r.left-r.asked
	switch r.Type {
	case String:
		return reply.Text
	case Stream:
		r.advanceInStream(reply.Items)
	}
	_, body, _ = bytes.Cut(reply.Raw, []byte("\n"))
	return body
}

func (r *RangeRead) advanceInStream(entries []resp.Value) {
	if int64(len(entries)) < r.asked {
		r.left = 0
		return
	}
	last := entries[len(entries)-1].Items[0].Text
	r.from = r.StartAfter(last, nil)
	if !r.backward && string(last) == lastStreamID { // Redis rejects a range that starts after it
		r.left = 0
	}
}

// Frame returns what goes before and after a body of so many items and bytes.
func (r *RangeRead) Frame(items, size int) (header, trailer []byte) {
	if r.Type == String {
		return append(append([]byte("$"), number(int64(size))...), "\r\n"...), []byte("\r\n")
	}
	return redcon.AppendArray(nil, items), nil
}
