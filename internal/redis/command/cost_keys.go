package command

import "strconv"

// This file holds the costs that are not tied to one type.

const anySet TypeSet = 1<<Set | 1<<SortedSet

var keyspace = Cost{
	Class: Keyspace, Bound: "every key in the database", Instead: "SCAN",
	parse: func(d *Demand, _ [][]byte) bool {
		d.First, d.Measure, d.Pattern = 0, Fixed, 1
		return true
	},
}

func anyArguments(*Demand, [][]byte) bool { return true }

func whole(instead string, take Take) Cost {
	return Cost{Bound: "the key's length", Instead: instead, parse: func(d *Demand, _ [][]byte) bool {
		d.Paired, d.IgnoresBytes = take == TakePairs, take == TakeFields
		return true
	}}
}

const inPieces = "a cursor or ranges to move it in pieces"

var wholeValue = Cost{Bound: "the whole value", Instead: inPieces, parse: func(d *Demand, _ [][]byte) bool {
	d.Pending = true
	return true
}}

var copying = Cost{Bound: "the whole source", Instead: inPieces, parse: func(d *Demand, args [][]byte) bool {
	_, _, ok := parseCopy(args)
	d.Pending = true
	return ok
}}

var migration = Cost{Class: CostlyWrite, Bound: "the keys' lengths added", Instead: inPieces, parse: func(d *Demand, args [][]byte) bool {
	keys := migrateKeys(args, len(args)).within(len(args))
	d.Measure, d.First, d.Last, d.Pending = Sum, keys.first, keys.last, true
	return keys.first != 0
}}

var memoryUsage = Cost{Bound: "SAMPLES, or the key's length if that is 0", Instead: "fewer SAMPLES",
	parse: func(d *Demand, args [][]byte) bool {
		d.setKey(2)
		d.IgnoresBytes = true
		samples, ok := countAt(args, len(args)-1)
		if samples > 0 {
			d.Cap = samples
		}
		return ok && len(args) > 4 && IsOption(args[len(args)-2], "SAMPLES")
	},
}

// scanStep judges a member of the SCAN family whose cursor is at the given index.
func scanStep(cursor int) Cost {
	return Cost{Class: CursorStep, Bound: "COUNT", Instead: "a smaller COUNT", parse: func(d *Demand, args [][]byte) bool {
		if cursor == 1 {
			d.First, d.Measure = 0, Fixed
		}
		d.IgnoresBytes = true
		for i := cursor + 1; i < len(args); i++ {
			switch {
			case isAnyOption(args[i], "NOVALUES", "NOSCORES"):
				continue
			case i+1 == len(args):
				return false
			case IsOption(args[i], "COUNT"):
				d.CountAt, d.HasCount = i+1, true
				d.Cap, _ = intAt(args, i+1)
				if d.Cap < 1 {
					return false
				}
			case IsOption(args[i], "MATCH"):
				d.Pattern = i + 1
			case !isAnyOption(args[i], "TYPE", "SLOT"):
				return false
			}
			i++
		}
		return d.HasCount
	}}
}

// random judges SRANDMEMBER and its kin; option is the word that doubles the reply.
func random(option string) Cost {
	return Cost{
		Bound: "the count, up to the key's length; a negative count in full", Instead: "a smaller count",
		parse: func(d *Demand, args [][]byte) bool {
			count, ok := intAt(args, 2)
			d.Paired = len(args) == 4 && option != "" && IsOption(args[3], option)
			d.IgnoresBytes = d.Type == VectorSet || (d.Type == Hash && !d.Paired)
			d.Cap = count
			if count < 0 {
				d.Measure, d.Cap = Repeated, magnitude(count)
			}
			return ok && (len(args) == 3 || d.Paired)
		},
	}
}

var pop = Cost{Bound: "the count, up to the key's length", Instead: "a smaller count",
	parse: func(d *Demand, args [][]byte) (ok bool) {
		d.Cap, ok = countAt(args, 2)
		d.Paired = d.Type == SortedSet
		return ok && len(args) == 3
	},
}

// multiPop judges a pop from the first filled key of those counted at the given index.
func multiPop(at int, ends ...string) Cost {
	return Cost{Bound: "COUNT, up to the length of the first key that is not empty", Instead: "a smaller COUNT",
		parse: func(d *Demand, args [][]byte) (ok bool) {
			if !d.setCountedKeys(args, at) || len(args) != d.Last+4 {
				return false
			}
			d.Measure = FirstFilled
			d.Cap, ok = countAt(args, d.Last+3)
			return ok && isAnyOption(args[d.Last+1], ends...) && IsOption(args[d.Last+2], "COUNT")
		},
	}
}

var sorting = Cost{
	Bound:   "the key's length even with LIMIT (unless BY nosort), or the reply if GET makes that longer",
	Instead: "a sorted set, read in ranges",
	parse: func(d *Demand, args [][]byte) bool {
		o := parseSort(args)
		d.Offset, d.Cap, d.Times = o.offset, o.count, max(o.gets, 1)
		d.Sorts, d.LoadsSets, d.Only = !o.unsorted, true, 1<<List|anySet
		return !o.invalid
	},
}

type sortOptions struct {
	offset, count, gets int64
	store               int // index of the destination
	unsorted, invalid   bool
}

func parseSort(args [][]byte) sortOptions {
	o := sortOptions{count: Unbounded}
	for i := 2; i < len(args); i++ {
		switch word, left := args[i], len(args)-i-1; {
		case isAnyOption(word, "ASC", "DESC", "ALPHA"):
		case IsOption(word, "LIMIT") && left >= 2:
			offset, count, ok := parseLimit(args, i+1)
			o.offset, o.count, o.invalid = max(offset, 0), count, o.invalid || !ok
			i += 2
		case IsOption(word, "STORE") && left >= 1:
			i++
			o.store = i
		case IsOption(word, "BY") && left >= 1:
			i++
			o.unsorted = o.unsorted || !hasWildcard(args[i])
		case IsOption(word, "GET") && left >= 1:
			i++
			o.gets++
		default:
			o.invalid = true
		}
	}
	return o
}

func hasWildcard(pattern []byte) bool {
	for _, c := range pattern {
		if c == '*' || c == 0 {
			return c == '*'
		}
	}
	return false
}

// parseLimit reads LIMIT's offset and count. A negative count is no limit.
func parseLimit(args [][]byte, at int) (offset, count int64, ok bool) {
	offset, offsetOK := intAt(args, at)
	count, countOK := intAt(args, at+1)
	if count < 0 {
		count = Unbounded
	}
	return offset, count, offsetOK && countOK
}

var algebraBounds = map[Measure]string{
	Sum: "the sources' lengths added", Smallest: "the shortest source's length", Whole: "the first source's length",
}

// setAlgebra judges a union (Sum), intersection (Smallest) or difference (Whole) of the keys from first on.
func setAlgebra(m Measure, first int) Cost {
	return Cost{Bound: algebraBounds[m], Instead: "SSCAN with SMISMEMBER or SADD", parse: func(d *Demand, args [][]byte) bool {
		d.Measure, d.First, d.Last = m, first, len(args)-1
		if m == Whole {
			d.Last = first
		}
		return true
	}}
}

// sortedAlgebra is setAlgebra for the keys counted at the given index, which may be sets or sorted sets.
func sortedAlgebra(m Measure, at int) Cost {
	return Cost{Bound: algebraBounds[m], Instead: "ZSCAN with ZMSCORE or ZADD", parse: func(d *Demand, args [][]byte) bool {
		if !d.setCountedKeys(args, at) {
			return false
		}
		for i, n := d.Last+1, d.Last-d.First+1; i < len(args); i++ {
			switch left := len(args) - i - 1; {
			case IsOption(args[i], "WITHSCORES") && at == 1:
				d.Paired = true
			case IsOption(args[i], "WEIGHTS") && m != Whole && left >= n && areNumbers(args[i+1:i+1+n]):
				i += n
			case IsOption(args[i], "AGGREGATE") && m != Whole && left >= 1 && isAnyOption(args[i+1], "SUM", "MIN", "MAX", "COUNT"):
				i++
			default:
				return false
			}
		}
		d.Measure, d.Type, d.Only = m, AnyType, anySet
		if m == Whole {
			d.Last = d.First
		}
		return true
	}}
}

func areNumbers(args [][]byte) bool {
	for _, arg := range args {
		if _, err := strconv.ParseFloat(string(arg), 64); err != nil {
			return false
		}
	}
	return true
}

var intersectionSize = Cost{
	Bound: algebraBounds[Smallest] + ", even with LIMIT", Instead: "a cursor over the shortest key",
	parse: func(d *Demand, args [][]byte) bool {
		d.Measure, d.IgnoresBytes = Smallest, true
		if d.Type == SortedSet {
			d.Type, d.Only = AnyType, anySet
		}
		if !d.setCountedKeys(args, 1) {
			return false
		}
		for i := d.Last + 1; i < len(args); i += 2 {
			if _, ok := countAt(args, i+1); !ok || !IsOption(args[i], "LIMIT") {
				return false
			}
		}
		return true
	},
}
