package command

import (
	"iter"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
)

// MaxRemovalStep is the most that a step removes, beside what other clients have added since the last.
const MaxRemovalStep = 1000

// Removal divides the removal of a range into steps. Whatever the key holds when a step runs, it
// removes nothing that the request would leave if it ran in the step's place.
//
// A request either removes a number of elements, or all but a number. The first kind would remove
// more each time that it ran, so its steps add up to that number. The steps of the second kind leave
// less and less, by a plan that other clients' writes cannot prolong, and the last is the request itself.
type Removal struct {
	pagedRange
	// Removed is the sum of the replies to the steps so far, which the caller keeps.
	Removed int64

	trim streamTrimForm
	size int64 // of a step
}

// RemovalStep is one request of a Removal.
type RemovalStep struct {
	Request []byte
	// Scripted says that Request is a script, for which WatchedStep with Spared can stand in.
	Scripted bool
	Spared   int64
}

type removalSteps = iter.Seq[RemovalStep]

// Removal parses a write whose method is ByRange. It returns false if steps cannot stand for it.
func (s *Spec) Removal(args [][]byte) (r *Removal, ok bool) {
	r = &Removal{args: args}
	if s.Type == Stream {
		r.Type = Stream
		r.trim, ok = parseStreamTrim(args)
		return r, ok
	}
	return r, s.Demand(&r.Demand, args)
}

// Steps plans steps of size elements from the replies to Probes. It returns nil if none can stand for the request.
func (r *Removal) Steps(replies []resp.Value, size int64) iter.Seq[RemovalStep] {
	r.size = size
	length := replies[0].Int
	switch {
	case r.Type == List:
		return r.listSteps(length)
	case r.Type == Stream:
		return r.streamSteps(length)
	case r.sorted.by == byRank:
		return r.rankSteps(length)
	}
	_, count, ok := r.ranks(replies)
	if !ok {
		return nil
	}
	return r.allBut(count, func(spared int64) RemovalStep {
		if spared == 0 {
			return r.whole()
		}
		return r.scriptStep(spared)
	})
}

// upTo returns steps that remove total elements between them.
func (r *Removal) upTo(total int64, step func(count int64) RemovalStep) removalSteps {
	return func(yield func(RemovalStep) bool) {
		for left := total; left > 0; left -= r.size {
			if !yield(step(min(left, r.size))) {
				return
			}
		}
	}
}

// allBut returns steps that spare fewer and fewer of the count elements that are to go, and at last none.
func (r *Removal) allBut(count int64, step func(spared int64) RemovalStep) removalSteps {
	return func(yield func(RemovalStep) bool) {
		for spared := max(count, 0) - r.size; spared > 0; spared -= r.size {
			if !yield(step(spared)) {
				return
			}
		}
		yield(step(0))
	}
}

func inTurn(first, second removalSteps) removalSteps {
	return func(yield func(RemovalStep) bool) {
		for step := range first {
			if !yield(step) {
				return
			}
		}
		second(yield)
	}
}

func (r *Removal) whole() RemovalStep { return RemovalStep{Request: r.original()} }

func (r *Removal) onlyWhole(yield func(RemovalStep) bool) { yield(r.whole()) }

// withRanks is the request with other ranks.
func (r *Removal) withRanks(start, stop int64) RemovalStep {
	return RemovalStep{Request: r.encode(r.args[0], number(start), number(stop))}
}

// listSteps trims one end and then the other. An end whose rank counts from the other end goes first.
func (r *Removal) listSteps(length int64) removalSteps {
	// Each of these ranks stays as it is given, since the list may grow.
	start, stop := r.Start, r.Stop
	keepFirst := func(last int64) removalSteps {
		return r.allBut(length-1-last, func(spared int64) RemovalStep { return r.withRanks(0, last+spared) })
	}
	keepLast := r.allBut(rankIn(start, length), func(spared int64) RemovalStep { return r.withRanks(start-spared, -1) })
	dropFirst := func(count int64) removalSteps {
		return r.upTo(count, func(count int64) RemovalStep { return r.withRanks(count, -1) })
	}
	dropLast := func(count int64) removalSteps {
		return r.upTo(count, func(count int64) RemovalStep { return r.withRanks(0, -count-1) })
	}
	switch {
	case start >= 0 && stop >= 0:
		return inTurn(keepFirst(stop), dropFirst(min(start, length, AddCounts(stop, 1))))
	case start >= 0:
		head := min(start, length)
		return inTurn(dropFirst(head), dropLast(min(-(stop+1), length-head)))
	case stop < 0:
		return inTurn(keepLast, dropLast(min(-(stop+1), length, magnitude(start))))
	case stop >= length-1:
		return keepLast
	case start <= -length:
		return keepFirst(stop)
	}
	// Now both ranks count from the far end, so trimming either end changes what goes from the other.
	// That does no harm while the ranks are crossed, as in LTRIM k -1 0, and so all of the list goes.
	if lastCrossed := stop - start; lastCrossed < min(length, MaxRemovalStep) {
		return inTurn(keepFirst(lastCrossed), r.onlyWhole)
	}
	return nil
}

// rankSteps removes from an end of the range that its steps do not move.
func (r *Removal) rankSteps(length int64) removalSteps {
	start, stop, total := r.Start, r.Stop, r.SpanOf(length)
	switch {
	case start >= 0 && stop < 0:
		return r.allBut(total, func(spared int64) RemovalStep { return r.withRanks(start, stop-spared) })
	case stop >= 0 && (start >= 0 || start <= -length):
		return r.upTo(total, func(count int64) RemovalStep { return r.withRanks(start, max(start, 0)+count-1) })
	case stop < 0 || stop >= length-1:
		return r.upTo(total, func(count int64) RemovalStep { return r.withRanks(min(stop, -1)-count+1, stop) })
	}
	return nil // both ends move
}

// removalScript finds the ranks of a range of scores or names and removes some of them, with nothing in
// between. No command can remove only a part of the members that share a score.
const removalScript = `local key, counter = KEYS[1], ARGV[1]
local function score(rank) return redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2] end
if ARGV[6] and score(0) ~= score(-1) then return redis.error_reply('ERR the scores differ') end
local count = redis.call(counter, key, ARGV[2], ARGV[3]) - ARGV[5]
if count <= 0 then return 0 end
local first = redis.call('ZCARD', key) - redis.call(counter, key, ARGV[2], ARGV[4])
return redis.call('ZREMRANGEBYRANK', key, first, first + count - 1)`

func (r *Removal) scriptStep(spared int64) RemovalStep {
	counter, _, highest := r.sorted.by.bounds()
	args := [][]byte{[]byte("EVAL"), []byte(removalScript), number(1), r.Key(), counter, r.args[2], r.args[3], highest, number(spared)}
	if r.needsEqualScores() {
		args = append(args, []byte("equal"))
	}
	return RemovalStep{Request: resp.AppendCommand(nil, args...), Scripted: true, Spared: spared}
}

// WatchedStep does what a scripted step does, provided that the key has not changed since these
// replies to Probes. The request is nil if there is nothing to remove.
func (r *Removal) WatchedStep(replies []resp.Value, spared int64) (request []byte, ok bool) {
	first, count, ok := r.ranks(replies)
	if !ok || count <= spared {
		return nil, ok
	}
	return r.encode([]byte("ZREMRANGEBYRANK"), number(first), number(first+count-spared-1)), true
}

// streamTrimForm is where the parts of a stream's trim are in its arguments.
type streamTrimForm struct {
	thresholdAt int
	byID        bool
	keep        int64    // unless byID
	limit       int64    // the most that it removes
	limitAt     int      // 0 if it is not given
	policy      [][]byte // what becomes of the groups' references, if that is given
}

func parseStreamTrim(args [][]byte) (f streamTrimForm, ok bool) {
	f = streamTrimForm{thresholdAt: 3, byID: IsOption(args[2], "MINID"), limit: Unbounded}
	approximate := string(args[3]) == "~"
	if approximate || string(args[3]) == "=" {
		f.thresholdAt++
	}
	f.keep, ok = countAt(args, f.thresholdAt)
	ok = ok && IsOption(args[2], "MAXLEN") || f.byID && f.thresholdAt < len(args)
	for i := f.thresholdAt + 1; ok && i < len(args); i++ {
		switch {
		case IsOption(args[i], "LIMIT") && approximate:
			i++
			f.limit, ok = countAt(args, i)
			f.limit, f.limitAt = positiveOrUnbounded(f.limit), i
		case f.policy == nil && (IsOption(args[i], "KEEPREF") || IsOption(args[i], "DELREF") && !approximate):
			f.policy = args[i : i+1]
		default: // with ACKED, each step would go through all that the earlier ones have had to leave
			ok = false
		}
	}
	// Without LIMIT, an approximate trim stops where the server's settings say.
	return f, ok && approximate == (f.limitAt != 0)
}

func (r *Removal) streamSteps(length int64) removalSteps {
	f := &r.trim
	return func(yield func(RemovalStep) bool) {
		// take sends the request with another threshold, and what is left of its LIMIT.
		take := func(threshold []byte) bool {
			args := slices.Clone(r.args)
			args[f.thresholdAt] = threshold
			if f.limit != Unbounded {
				args[f.limitAt] = number(f.limit - r.Removed)
			}
			return r.Removed < f.limit && yield(RemovalStep{Request: resp.AppendCommand(nil, args...)})
		}
		threshold := r.args[f.thresholdAt]
		if !f.byID {
			for spared := max(length-f.keep, 0) - r.size; spared > 0; spared -= r.size {
				if !take(number(f.keep + spared)) {
					return
				}
			}
		}
		// Nothing counts the entries below an ID, so whole nodes of them go until none is left.
		for before := int64(-1); f.byID && before < r.Removed && r.Removed < min(length, f.limit); {
			before = r.Removed
			words := [][]byte{r.args[2], []byte("~"), threshold, wordLimit, number(min(MaxRemovalStep, f.limit-r.Removed))}
			if !yield(RemovalStep{Request: r.encode(r.args[0], append(words, f.policy...)...)}) {
				return
			}
		}
		take(threshold)
	}
}

// Reply is the reply to the request once its steps have been taken.
func (r *Removal) Reply() []byte {
	if r.Type == List {
		return resp.OK
	}
	return redcon.AppendInt(nil, r.Removed)
}
