package hits

import (
	"cmp"
	"slices"
)

// Merge adds up the snapshots of several proxies. It reuses their memory, so they must not be used
// afterwards. Hot keys and miss patterns are left out: their shares do not add up.
func Merge(snapshots ...*Snapshot) *Snapshot {
	merged := &Snapshot{}
	var keys, patterns merger
	totals := tally{}
	for _, s := range snapshots {
		if merged.Since.IsZero() || s.Since.Before(merged.Since) {
			merged.Since = s.Since
		}
		if s.Time.After(merged.Time) {
			merged.Time = s.Time
		}
		merged.Redacted = merged.Redacted || s.Redacted
		for _, t := range s.Totals {
			totals.add(t.Label, t.Hits)
		}
		for _, e := range s.Keys {
			keys.add(subject{e.Key, e.DB, e.Kind}, e)
		}
		for _, e := range s.Patterns {
			patterns.add(subject{e.Key, e.DB, e.Kind}, e)
		}
	}
	slices.SortFunc(totals, compareTotals)
	merged.Totals, merged.Keys, merged.Patterns = totals, keys.sorted(), patterns.sorted()
	return merged
}

// merger sums the entries that are about the same thing.
type merger struct {
	index   map[subject]int
	entries []Entry
}

func (m *merger) add(id subject, e Entry) {
	if i, ok := m.index[id]; ok {
		m.entries[i].merge(&e)
		return
	}
	if m.index == nil {
		m.index = map[subject]int{}
	}
	m.index[id] = len(m.entries)
	m.entries = append(m.entries, e)
}

// sorted returns the entries, and every list in them, with the gravest and
// most frequent first.
func (m *merger) sorted() []Entry {
	for i := range m.entries {
		m.entries[i].sort()
	}
	slices.SortFunc(m.entries, func(a, b Entry) int {
		for _, action := range Actions() {
			if order := cmp.Compare(b.Actions[action], a.Actions[action]); order != 0 {
				return order
			}
		}
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.DB, b.DB))
	})
	if m.entries == nil {
		return []Entry{}
	}
	return m.entries
}

func (e *Entry) sort() {
	slices.SortFunc(e.Uses, func(a, b Use) int {
		return cmp.Or(a.Action.Compare(b.Action), cmp.Compare(b.Hits, a.Hits), cmp.Compare(a.Command, b.Command))
	})
	for _, u := range e.Uses {
		slices.SortStableFunc(u.Clients, func(a, b Sender) int { return cmp.Compare(b.Hits, a.Hits) })
		for _, s := range u.Clients {
			slices.SortStableFunc(s.Addresses, func(a, b Address) int { return cmp.Compare(b.Hits, a.Hits) })
		}
	}
}

func compareTotals(a, b Total) int {
	return cmp.Or(a.Action.Compare(b.Action), cmp.Compare(a.Rule, b.Rule))
}

func (e *Entry) merge(other *Entry) {
	if other.LastSeen.After(e.LastSeen) {
		*e, *other = *other, *e
	}
	// e is now the newer, and other fills its gaps.
	e.Type, e.Shard = cmp.Or(e.Type, other.Type), cmp.Or(e.Shard, other.Shard)
	if e.Key == e.Pattern {
		e.Elements, e.Bytes = max(e.Elements, other.Elements), max(e.Bytes, other.Bytes)
	}
	if e.TTLMillis == nil && other.TTLMillis != nil && !e.Gone {
		e.TTLMillis, e.Elements, e.Bytes = other.TTLMillis, other.Elements, other.Bytes // a look-up beats a hit
	}
	e.Elements, e.Bytes = cmp.Or(e.Elements, other.Elements), cmp.Or(e.Bytes, other.Bytes)
	if other.Growth != nil && !e.Gone && (e.Growth == nil || other.Growth.Seconds > e.Growth.Seconds) {
		e.Growth = other.Growth
	}
	if other.FirstSeen.Before(e.FirstSeen) {
		e.FirstSeen = other.FirstSeen
	}
	if len(other.Advice) > len(e.Advice) {
		e.Advice = other.Advice
	}
	e.JSON, e.Cut = e.JSON || other.JSON, e.Cut || other.Cut
	e.Hits += other.Hits
	e.Served += other.Served
	if e.Actions == nil {
		e.Actions = map[Action]uint64{}
	}
	for action, hits := range other.Actions {
		e.Actions[action] += hits
	}
	e.Uses = mergeLists(e.Uses, other.Uses, func(u *Use) useID { return useID{u.Label, u.Command} }, (*Use).merge)
}

func (u *Use) merge(other *Use) {
	u.Hits += other.Hits
	u.Served += other.Served
	u.Elements, u.Bytes = max(u.Elements, other.Elements), max(u.Bytes, other.Bytes)
	u.DurationMillis, u.ScriptKey = max(u.DurationMillis, other.DurationMillis), cmp.Or(u.ScriptKey, other.ScriptKey)
	if u.Cost != nil && other.Cost != nil {
		u.Cost = new(u.Cost.Max(*other.Cost))
	} else {
		u.Cost = nil
	}
	if u.OnlyKey != nil && (other.OnlyKey == nil || *other.OnlyKey != *u.OnlyKey) {
		u.OnlyKey = nil
	}
	u.Clients = mergeLists(u.Clients, other.Clients, func(s *Sender) senderID { return senderID{s.Name, s.Library, s.User, s.Origin} }, (*Sender).merge)
}

func (s *Sender) merge(other *Sender) {
	s.Hits += other.Hits
	s.Addresses = mergeLists(s.Addresses, other.Addresses,
		func(a *Address) string { return a.Host },
		func(a, other *Address) { a.Hits += other.Hits })
}

func mergeLists[T any, K comparable](list, more []T, id func(*T) K, merge func(into, from *T)) []T {
	index := make(map[K]int, len(list))
	for i := range list {
		index[id(&list[i])] = i
	}
	for i := range more {
		if at, ok := index[id(&more[i])]; ok {
			merge(&list[at], &more[i])
		} else {
			list = append(list, more[i])
		}
	}
	return list
}
