package listing

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxSeconds bounds the distinct expiry times that are tracked at once.
	maxSeconds = 1 << 17

	// A second is crowded if manyKeys expire in it, or a tenth of all keys and
	// at least someKeys.
	manyKeys = 1000
	someKeys = 100
	// It is an avalanche if it has surge times the mean of the seconds within
	// reach of it: a busy cache expires many keys every second, and is fine.
	surge      = 5
	reach      = 300
	minSpan    = 30
	maxMoments = 10
)

// Avalanche is a moment at which many keys expire together.
type Avalanche struct {
	At      time.Time `json:"at"`
	Seconds int64     `json:"seconds"`
	Keys    int64     `json:"keys"`
	Pattern Key       `json:"pattern"` // that of most of the keys, if they share one
}

type expiries struct {
	seconds map[int64]second // by Unix time
	now     int64            // the earliest moment at which a key was seen alive
}

// second counts keys, and elects their pattern by Boyer and Moore's majority vote.
type second struct{ keys, pattern, votes uint32 }

func (x *expiries) add(atMillis int64, ttl TTL, pattern uint32) {
	if seen := (atMillis - int64(ttl)) / 1000; x.now == 0 || seen < x.now {
		x.now = seen
	}
	if len(x.seconds) == maxSeconds {
		evictLighterHalf(x.seconds, func(s second) int64 { return int64(s.keys) }, func(second) {})
	}
	s := x.seconds[atMillis/1000]
	s.keys++
	switch {
	case s.votes == 0:
		s.pattern, s.votes = pattern, 1
	case s.pattern == pattern:
		s.votes++
	default:
		s.votes--
	}
	x.seconds[atMillis/1000] = s
}

// avalanches returns the largest moments, with consecutive seconds joined.
func (x *expiries) avalanches(allKeys int64, patterns map[uint32]Key) []Avalanche {
	const lastPrintable = 253402300799 // the end of the year 9999
	times := slices.Sorted(maps.Keys(x.seconds))
	crowded := min(manyKeys, max(someKeys, allKeys/10))
	found := []Avalanche{}
	var nearby int64 // keys in times[low:high]
	low, high, previous := 0, 0, int64(math.MinInt64)
	for _, at := range times {
		for ; high < len(times) && times[high] <= at+reach; high++ {
			nearby += int64(x.seconds[times[high]].keys)
		}
		for ; times[low] < at-reach; low++ {
			nearby -= int64(x.seconds[times[low]].keys)
		}
		s := x.seconds[at]
		keys := int64(s.keys)
		span := max(min(at+reach, times[len(times)-1])-max(at-reach, x.now), minSpan)
		if keys < crowded || keys*span < surge*nearby || at > lastPrintable {
			continue
		}
		if at != previous+1 {
			found = append(found, Avalanche{At: time.Unix(at, 0).UTC()})
		}
		moment := &found[len(found)-1]
		if keys > moment.Keys && s.votes > s.keys/4 {
			moment.Pattern = patterns[s.pattern]
		}
		moment.Seconds++
		moment.Keys += keys
		previous = at
	}
	slices.SortStableFunc(found, func(a, b Avalanche) int { return cmp.Compare(b.Keys, a.Keys) })
	return found[:min(len(found), maxMoments)]
}
