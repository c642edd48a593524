package command

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/resp"
)

// This file holds the costs of commands that free whole keys, which Redis can also do in the background.

var deletion = Cost{
	Class: Deletion, Bound: "the size of each key", Instead: LazyDelete,
	parse: func(d *Demand, args [][]byte) bool {
		d.Last, d.Pending = len(args)-1, true
		return true
	},
}

// plainDeletion is for DELEX, whose conditions work only on strings.
var plainDeletion = Cost{
	Class: Deletion, Bound: "the key's size, if there is no condition", Instead: LazyDelete,
	Applies: func(args [][]byte) bool { return len(args) == 2 }, parse: deletion.parse,
}

// maxTime is above any real time, and far below those that Redis rejects because they overflow.
const maxTime = 1 << 50

const expiryBound = "the key's size, if the time has passed and there is no condition"

// expiryNow is for EXPIRE and PEXPIRE, which delete the key if their time is not above 0.
var expiryNow = Cost{
	Class: Deletion, ByExpiry: true, Bound: expiryBound, Instead: LazyDelete,
	Applies: func(args [][]byte) bool { return len(args) == 3 && len(args[2]) > 0 && args[2][0] <= '0' },
	parse: func(d *Demand, args [][]byte) bool {
		when, ok := intAt(args, 2)
		d.Pending = true
		return ok && when > -maxTime
	},
}

// expiryAt is for a Unix time in units of so many milliseconds. Only Redis's own clock can say that
// it has passed.
func expiryAt(unit int64) Cost {
	return Cost{Class: Deletion, ByExpiry: true, Bound: expiryBound, Instead: LazyDelete, parse: func(d *Demand, args [][]byte) bool {
		when, ok := intAt(args, 2)
		if !ok || len(args) != 3 || when <= -maxTime || when >= maxTime {
			return false
		}
		d.Pending = true
		if when > 0 {
			d.Deadline, d.Probe, d.ReadProbe = when*unit, append(d.Probe, wordTime), unixMilliseconds
		}
		return true
	}}
}

var wordTime = []byte("TIME")

// unixMilliseconds reads the reply to TIME, rounded down to a second.
func unixMilliseconds(reply resp.Value, _ [][]byte) int64 {
	if len(reply.Items) == 0 {
		return 0
	}
	seconds, _ := resp.ParseInt(reply.Items[0].Text)
	return seconds * 1000
}

var flush = Cost{
	Class: Flush, Bound: "every key in the database, if no mode is given", Instead: "ASYNC",
	Applies: func(args [][]byte) bool { return len(args) == 1 },
	parse: func(d *Demand, _ [][]byte) bool {
		d.First, d.Measure = 0, Fixed
		return true
	},
}

// LazyForm says how to make a Deletion or a Flush free its memory in the background, with the same
// reply: drop so many arguments at index at, and insert others. The result does not alias args.
func (s *Spec) LazyForm(args [][]byte) (at, drop int, insert [][]byte) {
	switch {
	case s.Cost.Class == Flush:
		return 1, 0, wordsAsync
	case s.Cost.ByExpiry:
		return 0, len(args), [][]byte{wordsLazyDelete[0], bytes.Clone(args[1])}
	}
	return 0, 1, wordsLazyDelete
}

var wordsAsync, wordsLazyDelete = [][]byte{[]byte("ASYNC")}, [][]byte{[]byte(LazyDelete)}
