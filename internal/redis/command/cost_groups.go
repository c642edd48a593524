package command

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/resp"
)

// This file holds the costs of commands that work through a consumer group's pending entries.

var (
	wordXInfo, wordGroups, wordXPending = []byte("XINFO"), []byte("GROUPS"), []byte("XPENDING")
	wordLowest, wordHighest             = []byte("-"), []byte("+")
)

// setGroup makes the cost the pending entries of the group that follows the key. XINFO GROUPS gives
// their number without reading them.
func (d *Demand) setGroup(args [][]byte, key int) {
	d.setKey(key)
	d.setProbe(Counted, wordXInfo, wordGroups, args[key])
	d.ProbeKey, d.ProbeTail, d.ReadProbe = 2, args[key+1:key+2], pendingOfGroup
	d.IgnoresBytes, d.MayExceedLength = true, true // deleted entries stay pending
}

func pendingOfGroup(groups resp.Value, name [][]byte) int64 {
	for _, group := range groups.Items {
		if bytes.Equal(group.Field("name").Text, name[0]) {
			return group.Field("pending").Int
		}
	}
	return 0
}

// setPendingSteps makes the cost the entries that XPENDING finds in a range, for one consumer if that is given.
func (d *Demand) setPendingSteps(key, group, start, end []byte, consumer [][]byte) {
	d.setProbe(Stepped, wordXPending, key, group, start, end)
	d.ProbeStart, d.ProbeTail = 3, consumer
	d.IgnoresBytes, d.MayExceedLength = true, true
}

var pendingRange = Cost{Bound: "the pending entries in the range, up to the count", Instead: "a smaller count",
	parse: func(d *Demand, args [][]byte) (ok bool) {
		start := 3
		if len(args) > 3 && IsOption(args[3], "IDLE") {
			start = 5
		}
		d.Cap, ok = countAt(args, start+2)
		if !ok || len(args) > start+4 {
			return false
		}
		if consumer := args[start+3:]; len(consumer) == 0 && coversAll(byLex, args[start], args[start+1]) {
			d.setGroup(args, 1)
		} else { // without IDLE, since with it no count bounds how much of the list Redis walks
			d.setPendingSteps(args[1], args[2], args[start], args[start+1], consumer)
		}
		if start == 5 {
			d.MinIdle, ok = intAt(args, 4)
		}
		return ok
	},
}

var claimStep = Cost{Class: CursorStep, Bound: "COUNT, up to the group's pending entries", Instead: "a smaller COUNT",
	parse: func(d *Demand, args [][]byte) bool {
		const highestCount = Unbounded / 16 // that Redis accepts
		for i := 6; i < len(args); i++ {
			switch {
			case IsOption(args[i], "COUNT"):
				i++
				d.CountAt, d.HasCount = i, true
				d.Cap, _ = intAt(args, i)
			case !IsOption(args[i], "JUSTID"):
				return false
			}
		}
		d.setGroup(args, 1)
		d.Times = 10 // Redis looks at that many entries for each, and a claim costs about as much
		return d.HasCount && d.Cap > 0 && d.Cap <= highestCount
	},
}

const acknowledgeFirst = "XACK in batches first"

var groupRemoval = Cost{Class: CostlyWrite, Bound: "the group's pending entries", Instead: acknowledgeFirst,
	parse: func(d *Demand, args [][]byte) bool {
		d.setGroup(args, 2)
		return true
	},
}

var consumerRemoval = Cost{Class: CostlyWrite, Bound: "the consumer's pending entries", Instead: acknowledgeFirst,
	parse: func(d *Demand, args [][]byte) bool {
		d.setKey(2)
		d.setPendingSteps(args[2], args[3], wordLowest, wordHighest, args[4:])
		return true
	},
}
