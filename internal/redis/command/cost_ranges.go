package command

import "strconv"

// This file holds the costs of ranges, trims and searches within one type.

var listRange = Cost{Bound: "the elements in the range", Instead: "narrower ranges",
	parse: func(d *Demand, args [][]byte) bool { return d.setSpan(args, 2) },
}

const smallerTrims = "several smaller trims"

var listTrim = Cost{Class: CostlyWrite, Bound: "the elements removed", Instead: smallerTrims, parse: func(d *Demand, args [][]byte) bool {
	ok := d.setSpan(args, 2)
	d.Measure, d.Cap = Outside, Unbounded
	return ok
}}

var listSearch = Cost{Class: CostlyWrite, Bound: "the list's length", Instead: "a sorted set or shorter lists", parse: anyArguments}

var listPosition = Cost{Class: Search, Bound: "the list's length, up to MAXLEN", parse: func(d *Demand, args [][]byte) bool {
	for i := 3; i+1 < len(args); i += 2 {
		if n, _ := countAt(args, i+1); IsOption(args[i], "MAXLEN") {
			d.Cap = positiveOrUnbounded(n)
		}
	}
	return true
}}

func positiveOrUnbounded(n int64) int64 {
	if n > 0 {
		return n
	}
	return Unbounded
}

type rangeKind uint8

const (
	byRank rangeKind = iota
	byScore
	byLex
)

// rangeForm is the syntax of one member of the ZRANGE family.
type rangeForm struct {
	key     int
	by      rangeKind
	reverse bool
	open    bool // BYSCORE, BYLEX and REV are options
}

func sortedRange(form rangeForm) Cost {
	return Cost{Bound: "the members in the range, after LIMIT", Instead: "narrower ranges, LIMIT or ZSCAN", parse: form.parse}
}

func sortedTrim(by rangeKind) Cost {
	return Cost{Class: CostlyWrite, Bound: "the members removed", Instead: smallerTrims, parse: rangeForm{key: 1, by: by}.parse}
}

func (f rangeForm) parse(d *Demand, args [][]byte) bool {
	d.setKey(f.key)
	limited := false
	for i := f.key + 3; i < len(args); i++ {
		switch word := args[i]; {
		case IsOption(word, "WITHSCORES") && f.key == 1:
			d.Paired = true
		case IsOption(word, "LIMIT"):
			var ok bool
			d.Offset, d.Cap, ok = parseLimit(args, i+1)
			if !ok {
				return false
			}
			limited = string(args[i+2]) != "-1" // by rank, LIMIT x -1 is accepted and ignored
			i += 2
		case IsOption(word, "REV") && f.open && !f.reverse:
			f.reverse = true
		case IsOption(word, "BYSCORE") && f.open && f.by == byRank:
			f.by = byScore
		case IsOption(word, "BYLEX") && f.open && f.by == byRank:
			f.by = byLex
		default:
			return false
		}
	}
	d.sorted, d.givenOffset = f, d.Offset
	if f.by == byRank {
		d.Offset = 0
		return !limited && d.setSpan(args, f.key+1)
	}
	if d.Offset < 0 { // Redis returns nothing; Valkey may count back from the end
		d.Offset, d.Cap = 0, min(d.Cap, magnitude(d.Offset))
	}
	counter, low, high := wordZCount, args[f.key+1], args[f.key+2]
	if f.by == byLex {
		counter = wordZLexCount
	}
	if f.reverse {
		low, high = high, low
	}
	if !coversAll(f.by, low, high) {
		d.setProbe(Counted, counter, args[f.key], low, high)
	}
	return f.by == byScore || !d.Paired
}

func coversAll(by rangeKind, low, high []byte) bool {
	if by == byScore {
		return IsOption(low, "-INF") && isAnyOption(high, "+INF", "INF")
	}
	return string(low) == "-" && string(high) == "+"
}

// setCountOptions reads a tail of "word number" pairs, of which the last wins.
func (d *Demand) setCountOptions(args [][]byte, from int, word string) bool {
	for i := from; i < len(args); i += 2 {
		n, ok := intAt(args, i+1)
		if !ok || !IsOption(args[i], word) {
			return false
		}
		d.Cap = max(n, 0)
	}
	return true
}

// streamRange judges a range whose ends are args[low] and args[high].
func streamRange(low, high int) Cost {
	return Cost{Bound: "the entries in the range, up to COUNT", Instead: "COUNT to read it in pages",
		parse: func(d *Demand, args [][]byte) bool {
			if !coversAll(byLex, args[low], args[high]) {
				d.setProbe(Stepped, args[0], args[1], args[2], args[3], wordCount)
			}
			ok := d.setCountOptions(args, 4, "COUNT")
			if string(args[2]) == string(args[3]) && isFullID(args[2]) {
				d.Cap = min(d.Cap, 1)
			}
			return ok
		},
	}
}

// isFullID tells "5-1" from "5", which stands for every entry of that millisecond.
func isFullID(id []byte) bool {
	for i := 1; i < len(id); i++ {
		if id[i] == '-' {
			return true
		}
	}
	return false
}

var streamTail = Cost{Class: StreamTail, Bound: "COUNT", parse: func(d *Demand, args [][]byte) (ok bool) {
	o := parseStreamRead(args)
	keys := streamKeys(args, len(args))
	d.Measure, d.First, d.Last, d.CountAt = Fixed, keys.first, keys.last, o.streams
	if o.streams == 0 || (len(args)-o.streams)%2 == 0 {
		return false
	}
	if o.count == 0 {
		return true
	}
	count, ok := intAt(args, o.count+1)
	d.Cap, d.CountAt, d.HasCount = positiveOrUnbounded(count), o.count+1, true
	return ok
}}

var streamTrim = Cost{Class: CostlyWrite, Bound: "the entries that MAXLEN removes, unless it has ~ and no LIMIT", Instead: "MAXLEN ~ without LIMIT",
	parse: func(d *Demand, args [][]byte) bool {
		at := 3
		if string(args[at]) == "=" || string(args[at]) == "~" && len(args) == 7 && IsOption(args[5], "LIMIT") {
			at++
			limit, _ := countAt(args, 6)
			d.Cap = positiveOrUnbounded(limit)
		}
		keep, ok := countAt(args, at) // fails on ~ without LIMIT, which bounds its own work
		d.Measure, d.Stop = Outside, keep-1
		if keep == 0 {
			d.Measure = Whole
		}
		return ok && IsOption(args[2], "MAXLEN")
	},
}

var streamInfo = Cost{Bound: "with FULL, COUNT up to the stream's entries and pending entries; COUNT 0 is all of them", Instead: "a smaller COUNT",
	parse: func(d *Demand, args [][]byte) bool {
		d.setKey(2)
		count, ok := countAt(args, 5)
		d.Cap, d.Pending = positiveOrUnbounded(count), true
		return ok && len(args) == 6 && IsOption(args[3], "FULL") && IsOption(args[4], "COUNT")
	},
}

// indexDistance returns how many array indexes lie from args[2] to args[3], in either direction.
func indexDistance(args [][]byte) (int64, bool) {
	a, errA := strconv.ParseUint(string(args[2]), 10, 64)
	b, errB := strconv.ParseUint(string(args[3]), 10, 64)
	return int64(min(max(a, b)-min(a, b), Unbounded-1)) + 1, errA == nil && errB == nil
}

var arrayRange = Cost{Bound: "the indexes in the range, even on a missing key", Instead: "narrower ranges or ARSCAN with LIMIT",
	parse: func(d *Demand, args [][]byte) (ok bool) {
		d.Measure = Fixed
		d.Cap, ok = indexDistance(args)
		return ok
	},
}

var arrayScan = Cost{Bound: "the elements in the range, up to LIMIT", Instead: "LIMIT to read it in pages",
	parse: func(d *Demand, args [][]byte) bool {
		d.setProbe(Stepped, wordArScan, args[1], args[2], args[3], wordLimit)
		distance, ok := indexDistance(args)
		ok = ok && len(args) <= 6 && d.setCountOptions(args, 4, "LIMIT")
		d.Cap = min(d.Cap, distance)
		return ok
	},
}

var arraySearch = Cost{Bound: "the elements in the range", Instead: "narrower ranges",
	parse: func(d *Demand, args [][]byte) bool {
		d.setProbe(Stepped, wordArScan, args[1], arrayBound(args[2]), arrayBound(args[3]), wordLimit)
		var ok bool
		d.Cap, ok = indexDistance(d.Probe)
		return ok
	},
}

var firstIndex, lastIndex = []byte("0"), []byte("18446744073709551614")

// arrayBound spells out the ends that ARGREP may write as - and +.
func arrayBound(bound []byte) []byte {
	switch string(bound) {
	case "-":
		return firstIndex
	case "+":
		return lastIndex
	}
	return bound
}

var arrayTail = Cost{Bound: "the count, up to the number of elements", Instead: "a smaller count",
	parse: func(d *Demand, args [][]byte) (ok bool) {
		d.Cap, ok = countAt(args, 2)
		return ok && (len(args) == 3 || (len(args) == 4 && IsOption(args[3], "REV")))
	},
}

var vectorRange = Cost{Bound: "the members in the range, up to the count", Instead: "a count to read it in pages",
	parse: func(d *Demand, args [][]byte) bool {
		d.setProbe(Stepped, args[:4]...)
		d.IgnoresBytes = true
		count, ok := intAt(args, 4)
		if ok && count >= 0 {
			d.Cap = count
		}
		return len(args) == 4 || (ok && len(args) == 5)
	},
}

var similarity = Cost{Bound: "COUNT, up to the key's length", Instead: "a smaller COUNT",
	parse: func(d *Demand, args [][]byte) (ok bool) {
		d.IgnoresBytes = true
		for i := 4; i+1 < len(args); i++ {
			if IsOption(args[i], "COUNT") {
				d.Cap, ok = countAt(args, i+1)
			}
		}
		return ok
	},
}
