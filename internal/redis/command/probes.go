package command

import (
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
)

// This file knows the reads that measure part of a key, and their replies.

// CanOutgrowContent reports whether a key of this type can take far more memory
// than its elements: in a table that has not shrunk, or in a stream's groups.
func (t Type) CanOutgrowContent() bool { return t == Hash || t == Set || t == SortedSet || t == Stream }

// sampleCommands names the read with which AppendSample takes some of a key's elements.
var sampleCommands = map[Type]string{Hash: "HSCAN", Set: "SSCAN", SortedSet: "ZRANGE", Stream: "XRANGE"}

// OptionalProbes names the commands that can refine the verdict on this one.
// The rules work without them, by a key's length and memory alone.
func (s *Spec) OptionalProbes() []string {
	switch {
	case s.Cost == nil:
		return nil
	case s.Cost.Class == Deletion:
		return []string{"XINFO GROUPS"}
	case s.Cost.Class != CostlyRead || !s.Type.CanOutgrowContent():
		return nil
	}
	probes := []string{sampleCommands[s.Type]}
	switch {
	case s.Type == Hash:
		probes = append(probes, "HKEYS", "HSTRLEN")
	case s.Type == Stream:
		probes = append(probes, "XINFO GROUPS")
	case s.keys.fixed.last < 0 || s.keys.movable != nil: // it takes any number of keys
		probes = append(probes, "EXISTS")
	}
	return probes
}

// AppendSample appends a request for about n elements of a key that has length
// of them, and whose type CanOutgrowContent. The commands for random members
// will not do, since they hunt for a long time in a table that is nearly empty.
func (t Type) AppendSample(dst, key []byte, n, length int64) []byte {
	name := []byte(sampleCommands[t])
	switch t {
	case SortedSet:
		start := (length - n) / 2
		return resp.AppendCommand(dst, name, key, number(start), number(start+n-1))
	case Stream:
		return resp.AppendCommand(dst, name, key, []byte("-"), []byte("+"), wordCount, number(n))
	default:
		return resp.AppendCommand(dst, name, key, number(0), wordCount, number(n))
	}
}

// AppendTableProbe appends a request that tells whether a hash has a large
// table, and returns no element. A cursor counts buckets with its bits reversed,
// so this one is near the end of any table, and at the last bucket of a small
// one. That matters because Redis 7.0 copies the values that it passes.
func AppendTableProbe(dst, key []byte) []byte {
	return resp.AppendCommand(dst, []byte("HSCAN"), key, number(1<<10-1), wordCount, number(1), []byte("MATCH"), []byte{})
}

// ShowsLargeTable reports whether the reply to AppendTableProbe's request shows
// a table of more than 16,384 buckets. A cursor is always below their number.
func ShowsLargeTable(reply []byte) bool {
	_, step := redcon.ReadNextRESP(reply)
	return child(step, 0).Int() >= 1<<14
}

func number(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

// CountPending adds up the pending entries and consumers in a reply to XINFO GROUPS.
func CountPending(groups resp.Value) (n int64) {
	for _, group := range groups.Items {
		for i := 0; i+1 < len(group.Items); i += 2 {
			if isAnyOption(group.Items[i].Text, "PENDING", "CONSUMERS") {
				n = AddCounts(n, max(group.Items[i+1].Int, 0))
			}
		}
	}
	return n
}

// ReadStep reads the reply to one step of a Stepped range. It returns how many
// items it has, how many of them the command would return, and the position of
// the last: an ID, an index or a member.
func (e *Extent) ReadStep(reply []byte) (items, matches int64, last []byte) {
	const idleField = 2 // of a pending entry
	_, list := redcon.ReadNextRESP(reply)
	var lastItem redcon.RESP
	list.ForEach(func(item redcon.RESP) bool {
		items, lastItem = items+1, item
		if e.MinIdle <= 0 || child(item, idleField).Int() >= e.MinIdle {
			matches++
		}
		return true
	})
	if lastItem.Type == redcon.Array {
		lastItem = child(lastItem, 0)
	}
	return items, matches, lastItem.Data
}

func child(list redcon.RESP, index int) (item redcon.RESP) {
	for rest := list.Data; index >= 0; index-- {
		var size int
		size, item = redcon.ReadNextRESP(rest)
		rest = rest[size:]
	}
	return item
}

// StartAfter returns the start of what is left of a Stepped range that has been
// read up to last, or nil if nothing is.
func (e *Extent) StartAfter(last, end []byte) []byte {
	if e.Type != Array {
		return append([]byte("("), last...)
	}
	at, err := strconv.ParseUint(string(last), 10, 64)
	stop, _ := strconv.ParseUint(string(end), 10, 64)
	switch {
	case err != nil || at == stop:
		return nil
	case at < stop:
		return strconv.AppendUint(nil, at+1, 10)
	}
	return strconv.AppendUint(nil, at-1, 10)
}
