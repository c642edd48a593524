package hits

// evictionChoices is how many values a full table compares to pick a victim.
const evictionChoices = 8

// table is a map of bounded size. When it is full, a new key replaces the lowest-scoring of a few
// others, so one-off keys mostly evict each other and the important ones stay.
type table[K comparable, V any] struct {
	index  map[K]*V
	slots  []slot[K, V]
	cursor int
	limit  int
}

type slot[K comparable, V any] struct {
	key   K
	value *V
}

func newTable[K comparable, V any](limit int) table[K, V] {
	return table[K, V]{index: map[K]*V{}, limit: limit}
}

// insert adds a key that the table lacks, and returns its zero value.
func (t *table[K, V]) insert(key K, score func(*V) float64) *V {
	added := slot[K, V]{key, new(V)}
	if len(t.slots) < t.limit {
		t.slots = append(t.slots, added)
	} else {
		victim := t.victim(score)
		delete(t.index, victim.key)
		*victim = added
	}
	t.index[key] = added.value
	return added.value
}

func (t *table[K, V]) victim(score func(*V) float64) *slot[K, V] {
	var victim *slot[K, V]
	var least float64
	for range evictionChoices {
		t.cursor = (t.cursor + 1) % len(t.slots)
		if w := score(t.slots[t.cursor].value); victim == nil || w < least {
			victim, least = &t.slots[t.cursor], w
		}
	}
	return victim
}

// top is a short list of the most frequent keys, kept by the Space-Saving
// algorithm. The counts in its values are never too high.
type top[K comparable, V any] []ranked[K, V]

type ranked[K comparable, V any] struct {
	key   K
	rank  uint64 // its own count, plus the rank of the key that it replaced
	value V
}

// count adds n to a key's rank and returns its value, valid until the next call.
func (t *top[K, V]) count(key K, n uint64, limit int) *V {
	list, last := *t, 0
	for i := range list {
		if list[i].key == key {
			list[i].rank += n
			return &list[i].value
		}
		if list[i].rank < list[last].rank {
			last = i
		}
	}
	if len(list) < limit {
		*t = append(*t, ranked[K, V]{key: key, rank: n})
		return &(*t)[len(list)].value
	}
	list[last] = ranked[K, V]{key: key, rank: list[last].rank + n}
	return &list[last].value
}
