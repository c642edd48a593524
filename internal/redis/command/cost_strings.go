package command

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/resp"
)

// This file holds the costs of commands on strings.

const smallerParts = "GETRANGE to read it in parts"

// wholeString judges a command that returns, or works through, all of one string.
func wholeString(class Class) Cost {
	return Cost{Class: class, OnlyBigStrings: true, Bound: "the string's length", Instead: smallerParts, parse: anyArguments}
}

// alwaysProbed is for work on a string whose reply is short, and so would never show the string to be big.
func alwaysProbed(c Cost) Cost {
	c.OnlyBigStrings = false
	return c
}

var severalStrings = Cost{OnlyBigStrings: true, Bound: "the strings' lengths added", Instead: smallerParts,
	parse: func(d *Demand, args [][]byte) bool {
		d.Measure, d.Last = Sum, len(args)-1
		return true
	},
}

var stringRange = Cost{OnlyBigStrings: true, Bound: "the bytes in the range", Instead: "narrower ranges",
	parse: func(d *Demand, args [][]byte) bool {
		if len(args) == 2 {
			return true
		}
		ok := d.setSpan(args, 2)
		d.Measure = ByteSpan
		if len(args) == 5 && IsOption(args[4], "BIT") {
			d.Start, d.Stop, d.Cap = d.Start>>3, d.Stop>>3, d.Cap/8+1
		}
		return ok
	},
}

// sketchUnion judges the union of HyperLogLogs. Each has at most 12 KiB, so a few hundred need no probe.
func sketchUnion(class Class) Cost {
	const few = 512
	return Cost{Class: class, Bound: "the keys' lengths added, if there are more than 512", Instead: "PFMERGE of a few keys at a time",
		Applies: func(args [][]byte) bool { return len(args)-1 > few }, parse: severalStrings.parse,
	}
}

var bitOperation = Cost{Class: CostlyWrite, Bound: "the sources' lengths added", Instead: "smaller bitmaps",
	parse: func(d *Demand, args [][]byte) bool {
		d.Measure, d.First, d.Last = Sum, 3, len(args)-1
		return true
	},
}

// commonSubsequence judges LCS, and STRALGO, which can also take the strings themselves.
var commonSubsequence = Cost{
	Bound: "the two lengths multiplied, at 100 to an element", Instead: "shorter strings, or compare them in the client",
	parse: func(d *Demand, args [][]byte) bool {
		d.Measure, d.Last, d.IgnoresBytes = Product, 2, true
		if IsOption(args[0], "LCS") {
			return true
		}
		at := findOption(args, 2, "KEYS", "STRINGS")
		if at == 0 || at+2 >= len(args) {
			return false
		}
		d.First, d.Last = at+1, at+2
		if IsOption(args[at], "STRINGS") {
			d.Measure, d.First = Fixed, 0
			d.Cap = int64(len(args[at+1])) * int64(len(args[at+2])) / BytePairsPerElement
		}
		return true
	},
}

// extension judges a write at an offset, given in units of which perByte make a
// byte. Cap is the length that the string will have at least.
func extension(perByte int64) Cost {
	return padding(func(d *Demand, args [][]byte) bool {
		offset, ok := countAt(args, 2)
		d.Cap = offset / perByte
		return ok && len(args[3]) > 0
	})
}

// fieldExtension is extension for BITFIELD, by the highest offset that it writes at.
var fieldExtension = padding(func(d *Demand, args [][]byte) bool {
	d.Cap = 0
	for i := 2; i+3 < len(args); i++ {
		if !isAnyOption(args[i], "SET", "INCRBY") || len(args[i+1]) == 0 {
			continue
		}
		number, inFields := bytes.CutPrefix(args[i+2], []byte("#"))
		offset, _ := resp.ParseInt(number)
		if width, _ := resp.ParseInt(args[i+1][1:]); inFields {
			offset = min(offset, Unbounded/64) * min(width, 64)
		}
		d.Cap = max(d.Cap, offset/8)
	}
	return d.Cap > 0
})

func padding(parse func(d *Demand, args [][]byte) bool) Cost {
	return Cost{Class: Extension, Bound: "the padding between the string's end and the offset", Instead: "a smaller offset", parse: parse}
}
