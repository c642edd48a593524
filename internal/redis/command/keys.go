package command

import "iter"

// keySpec says where a command's keys are: a fixed range as COMMAND gives it,
// then whatever moves with the arguments.
type keySpec struct {
	fixed   keyRange // a negative last counts from the end
	movable keyFinder
}

// keyFinder finds keys in a request of argc words. args may be only the first of them.
type keyFinder func(args [][]byte, argc int) keyRange

// keyRange is the arguments from first to last, step apart. first is 0 if there are none.
type keyRange struct{ first, last, step int }

var (
	noKeys    = keySpec{}
	oneKey    = keysAt(1, 1, 1)
	twoKeys   = keysAt(1, 2, 1)
	secondKey = keysAt(2, 2, 1)
	allKeys   = keysAt(1, -1, 1)
)

func keysAt(first, last, step int) keySpec { return keySpec{fixed: keyRange{first, last, step}} }

func (k keySpec) then(movable keyFinder) keySpec {
	k.movable = movable
	return k
}

func (k keySpec) isSingle() bool { return k.fixed == oneKey.fixed && k.movable == nil }

// TakesKeys reports whether some form of the command names a key.
func (s *Spec) TakesKeys() bool { return s.keys.fixed.first != 0 || s.keys.movable != nil }

// FirstKey returns the index in args of the first key, or 0 if there is none.
// Shard channels count as keys.
func (s *Spec) FirstKey(args [][]byte) int {
	if s.Flags&SingleKey != 0 && len(args) > 1 {
		return 1
	}
	return s.keys.first(args)
}

func (k *keySpec) first(args [][]byte) int {
	if r := k.fixed.within(len(args)); r.first != 0 || k.movable == nil {
		return r.first
	}
	return k.last(args, len(args)).first
}

// AppendKeys appends the index of each key in args, which may be malformed or cut off.
func (s *Spec) AppendKeys(dst []int, args [][]byte) []int {
	dst = s.keys.fixed.within(len(args)).appendTo(dst)
	if s.keys.movable != nil {
		dst = s.keys.last(args, len(args)).appendTo(dst)
	}
	return dst
}

// Keys yields what AppendKeys would append.
func (s *Spec) Keys(args [][]byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, r := range s.keys.ranges(args, len(args)) {
			for i := r.first; i != 0 && i <= r.last; i += r.step {
				if !yield(i) {
					return
				}
			}
		}
	}
}

// KeyCount returns how many keys a request of argc words has. args may be only the first of them.
func (s *Spec) KeyCount(args [][]byte, argc int) int {
	r := s.keys.ranges(args, argc)
	return r[0].count() + r[1].count()
}

func (k *keySpec) ranges(args [][]byte, argc int) (r [2]keyRange) {
	r[0] = k.fixed.within(argc)
	if k.movable != nil {
		r[1] = k.last(args, argc)
	}
	return r
}

func (r keyRange) count() int {
	if r.first == 0 {
		return 0
	}
	return (r.last-r.first)/r.step + 1
}

// within cuts the range to the arguments that are there.
func (r keyRange) within(argc int) keyRange {
	if r.last < 0 {
		r.last += argc
	}
	r.last = min(r.last, argc-1)
	if r.first == 0 || r.first > r.last {
		return keyRange{}
	}
	return r
}

func (r keyRange) appendTo(dst []int) []int {
	for i := r.first; i != 0 && i <= r.last; i += r.step {
		dst = append(dst, i)
	}
	return dst
}

func keyAt(i int) keyRange { return keyRange{i, i, 1} }

// counted finds the keys that follow their number at args[at].
func counted(at, step int) keyFinder {
	return func(args [][]byte, argc int) keyRange {
		n, ok := countAt(args, at)
		if !ok {
			return keyRange{}
		}
		return keyRange{at + 1, at + int(min(n, int64(argc)))*step, step}
	}
}

func streamKeys(args [][]byte, argc int) keyRange {
	at := parseStreamRead(args).streams
	if at == 0 {
		return keyRange{}
	}
	return keyRange{at + 1, at + (argc-at)/2, 1}
}

func sortDestination(args [][]byte, _ int) keyRange { return keyAt(parseSort(args).store) }

// geoDestination finds the last STORE or STOREDIST among the options that start at from.
func geoDestination(from int) keyFinder {
	return func(args [][]byte, _ int) keyRange {
		store := 0
		for i := from; i+1 < len(args); i++ {
			if isAnyOption(args[i], "STORE", "STOREDIST") {
				i++
				store = i
			}
		}
		return keyAt(store)
	}
}

func migrateKeys(args [][]byte, argc int) keyRange {
	for i := 6; i < len(args); i++ {
		switch {
		case IsOption(args[i], "AUTH"):
			i++
		case IsOption(args[i], "AUTH2"):
			i += 2
		case IsOption(args[i], "KEYS") && len(args[3]) == 0:
			return keyRange{i + 1, argc - 1, 1}
		}
	}
	return keyAt(3)
}

func stralgoKeys(args [][]byte, _ int) keyRange {
	at := findOption(args, 2, "KEYS", "STRINGS")
	if at == 0 || !IsOption(args[at], "KEYS") {
		return keyRange{}
	}
	return keyRange{at + 1, at + 2, 1}
}

// last returns the movable keys of a command that has them, else the fixed ones.
func (k *keySpec) last(args [][]byte, argc int) keyRange {
	if k.movable != nil {
		return k.movable(args, argc).within(argc)
	}
	return k.fixed.within(argc)
}
