package command

import "github.com/respguard/respguard/internal/redis/resp"

// Class says which rule judges a command, and how far it may go.
type Class uint8

// The classes of cost.
const (
	CostlyRead  Class = iota // may be refused
	Search                   // may end early, so it is only reported
	CostlyWrite              // a write whose work grows with its keys
	CursorStep               // its COUNT may be lowered
	StreamTail               // it may be given a COUNT
	Keyspace                 // walks the whole database
	Deletion                 // frees its keys at once, where UNLINK would not
	Flush                    // frees a database at once, where ASYNC would not
	Extension                // pads a string up to an offset
)

// Cost is how a command is judged before it runs.
type Cost struct {
	Class   Class
	Bound   string // what its cost is, for people
	Instead string // what to use instead, for refusals
	// OnlyBigStrings is set for the plain reads of strings, which are too common to probe. They are
	// judged only on keys that a reply or a write has shown to be big.
	OnlyBigStrings bool
	// ByExpiry is set for a Deletion that works by setting a time to live.
	ByExpiry bool
	// Applies, if set, picks out the rare forms of a common command that have the cost. Demand is
	// only for those.
	Applies func(args [][]byte) bool

	// parse completes a Demand, or returns false if the request is free or one
	// that Redis rejects.
	parse func(d *Demand, args [][]byte) bool
}

// Measure says how the lengths of a request's keys give its cost in elements.
type Measure uint8

// The measures. Each is then cut by Demand.Offset and Demand.Cap.
const (
	Whole       Measure = iota // the key's length
	Span                       // the ranks from Start to Stop
	Outside                    // what lies outside those ranks
	Counted                    // what Demand.Probe, an O(log N) command, counts
	Stepped                    // what Demand.Probe returns when it is read in steps, each with a count appended
	Repeated                   // Cap, unless the key is empty: elements may be returned many times
	Fixed                      // Cap, whatever the key holds
	Sum                        // the keys' lengths added
	Smallest                   // the shortest key's length
	FirstFilled                // the length of the first key that is not empty
	ByteSpan                   // a string's bytes from Start to Stop; Cap is in bytes
	Product                    // the lengths of two strings multiplied, at BytePairsPerElement
)

// BytePairsPerElement is how many pairs of bytes LCS compares in the time that a read takes for one element.
const BytePairsPerElement = 100

// Extent says how much of its keys a request works through. It is the part of a Demand that does
// not point into the arguments, and so can be kept.
type Extent struct {
	Start, Stop     int64
	Offset, Cap     int64
	MinIdle         int64 // a Stepped range counts only the pending entries that are idle this long
	Deadline        int64 // a Deletion deletes only if this Unix time, in milliseconds, has passed
	Times           int64 // reply items, or the like in work, for each element
	Measure         Measure
	Type            Type
	Only            TypeSet // with AnyType: the types that it takes, or 0 for all
	IgnoresBytes    bool    // its cost does not grow with the size of the elements
	Sorts           bool    // it works through the whole key, whatever Cap says
	LoadsSets       bool    // the same, but only if the key is a set
	MayExceedLength bool    // the key's length is no bound on the cost, as for XPENDING
	Pending         bool    // it also works through a stream's pending entries and consumers
	Restarts        bool    // each step of a Stepped range reads from its start again, with a higher count
	Paired          bool    // a RESP2 reply has two items for each element
}

// Demand is what one request asks Redis to do, in terms that are the same for every command.
type Demand struct {
	Extent
	First, Last int      // the keys that it reads; First is 0 if none
	Probe       [][]byte // for Counted and Stepped, and for a Deadline
	ProbeKey    int      // where Probe has the key, or 0 if it has none
	ProbeTail   [][]byte // what follows the count in a Stepped probe; for any other, what ReadProbe needs
	ProbeStart  int      // where a Stepped probe has the start of its range, which its end follows
	// ReadProbe finds the number in a probe's reply, if that is an array and not a step.
	ReadProbe func(reply resp.Value, tail [][]byte) int64
	// CountAt is where a CursorStep's or StreamTail's count is. If HasCount is
	// false, it is where COUNT and a number may be inserted.
	CountAt  int
	HasCount bool
	Pattern  int // index of the glob that a walk of the keyspace matches, or 0

	// For a range of a sorted set: its form once the options are read, and LIMIT's offset as given.
	sorted      rangeForm
	givenOffset int64
}

// Demand fills d with what the request asks for. It returns false if there is
// nothing to judge: the command has no Cost, this form of it is free, or Redis
// will reject it. d aliases args.
func (s *Spec) Demand(d *Demand, args [][]byte) bool {
	if s.Cost == nil || !s.Accepts(len(args)) {
		return false
	}
	*d = Demand{Cap: Unbounded, Times: 1, Type: s.Type, First: 1, Last: 1, Probe: d.Probe[:0]}
	return s.Cost.parse(d, args)
}

// Takes reports whether the command works on a key of type t.
func (e *Extent) Takes(t Type) bool {
	if e.Type != AnyType {
		return e.Type == t
	}
	return e.Only == 0 || e.Only&(1<<t) != 0
}

// SpanOf returns how many of n elements the ranks Start to Stop cover.
func (e *Extent) SpanOf(n int64) int64 {
	start, stop := e.Start, e.Stop
	if start < 0 {
		start = max(start+n, 0)
	}
	if stop < 0 {
		stop += n
	}
	stop = min(stop, n-1)
	if start > stop {
		return 0
	}
	return stop - start + 1
}

// setSpan reads two ranks, and caps the demand by what they can cover at any length.
func (d *Demand) setSpan(args [][]byte, at int) bool {
	start, startOK := intAt(args, at)
	stop, stopOK := intAt(args, at+1)
	d.Measure, d.Start, d.Stop = Span, start, stop
	switch {
	case (start < 0) == (stop < 0) && start > stop:
		d.Cap = 0
	case (start < 0) == (stop < 0):
		d.Cap = AddCounts(stop-start, 1)
	case start < 0:
		d.Cap = AddCounts(min(stop, -(start+1)), 1)
	}
	return startOK && stopOK
}

func (d *Demand) setKey(i int) { d.First, d.Last = i, i }

// setCountedKeys takes the keys that follow their number at args[at].
func (d *Demand) setCountedKeys(args [][]byte, at int) bool {
	n, ok := countAt(args, at)
	if !ok || n == 0 || n >= int64(len(args)-at) {
		return false
	}
	d.First, d.Last = at+1, at+int(n)
	return true
}

func (d *Demand) setProbe(m Measure, words ...[]byte) {
	d.Measure, d.Probe, d.ProbeKey, d.ProbeStart = m, append(d.Probe, words...), 1, 2
}

var (
	wordCount     = []byte("COUNT")
	wordLimit     = []byte("LIMIT")
	wordZCount    = []byte("ZCOUNT")
	wordZLexCount = []byte("ZLEXCOUNT")
	wordArScan    = []byte("ARSCAN")
)
