package command

import (
	"slices"
	"strconv"
)

// KeptKeys is how many keys of a long list an abridged request keeps: enough
// for a destination and two sources.
const KeptKeys = 3

// KeyList is where a request lists its keys: from First to Last, Step apart.
// One destination may stand before the list. First is 0 if there is none.
type KeyList struct{ First, Last, Step int }

// KeyList finds the list in a request of argc words. head may be only the first of them.
func (s *Spec) KeyList(head [][]byte, argc int) KeyList {
	r := s.keys.last(head, argc)
	return KeyList{r.first, r.last, r.step}
}

// Surplus returns how many words an abridged request leaves out next, given
// those that it has kept since the list. Some options take a word for each key.
func (s *Spec) Surplus(list KeyList, tail [][]byte) int {
	ids := len(tail) == 0 && s.Cost.Class == StreamTail
	if ids || len(tail) > 0 && IsOption(tail[len(tail)-1], "WEIGHTS") {
		return list.Last - list.First + 1 - KeptKeys
	}
	return 0
}

// Abridge returns a request with the same options as a very long one, and only
// the first KeptKeys of its list, so that Demand can parse it. head ends with
// those keys, and tail is what follows the list, less its Surplus.
func (s *Spec) Abridge(list KeyList, head, tail [][]byte) [][]byte {
	args := slices.Concat(head, tail)
	if n, ok := intAt(args, list.First-1); ok && n == int64(list.Last-list.First+1) {
		args[list.First-1] = strconv.AppendInt(nil, KeptKeys, 10)
	}
	return args
}
