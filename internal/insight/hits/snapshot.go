package hits

import (
	"cmp"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/advice"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/rules"
)

// Snapshot is what a recorder knows, as /api/v1/keys gives it. Names are in
// the form of keyname.Text.
type Snapshot struct {
	Instance string        `json:"instance,omitzero"` // differs between processes
	Since    time.Time     `json:"since"`
	Time     time.Time     `json:"time"`
	Redacted bool          `json:"redacted"` // keys are shown as their patterns
	Totals   []Total       `json:"totals"`
	Keys     []Entry       `json:"keys"`
	Patterns []Entry       `json:"patterns"`
	Hot      []HotKey      `json:"hot_keys,omitzero"`
	Misses   []MissPattern `json:"miss_patterns,omitzero"`
}

// Entry describes one key, or one pattern of keys. A pattern's size is that of
// its largest key.
type Entry struct {
	Key       string            `json:"key"`
	Pattern   string            `json:"pattern"`
	Kind      Kind              `json:"kind"`
	Cut       bool              `json:"cut,omitempty"` // Key is the start of a longer name
	DB        int               `json:"db"`
	Shard     string            `json:"shard,omitempty"`
	Type      string            `json:"type"`
	Elements  int64             `json:"elements"`
	Bytes     int64             `json:"bytes"`
	JSON      bool              `json:"json,omitempty"`
	TTLMillis *int64            `json:"ttl_ms"`         // -1: never expires; null: not known
	Gone      bool              `json:"gone,omitempty"` // it no longer exists
	Growth    *Growth           `json:"growth,omitempty"`
	Hits      uint64            `json:"hits"`
	Served    int64             `json:"bytes_served"`
	Actions   map[Action]uint64 `json:"actions"`
	FirstSeen time.Time         `json:"first_seen"`
	LastSeen  time.Time         `json:"last_seen"`
	Uses      []Use             `json:"commands"`
	Advice    []string          `json:"advice"`
}

// Growth is the change in a size over some time.
type Growth struct {
	Elements  int64   `json:"elements"`
	Bytes     int64   `json:"bytes"`
	Seconds   float64 `json:"seconds"`
	OnlyGrows bool    `json:"only_grows"`
}

// Use is the hits of one command under one rule and action.
type Use struct {
	Label
	Command  string `json:"command"`
	Hits     uint64 `json:"hits"`
	Served   int64  `json:"bytes_served"`
	Elements int64  `json:"elements"` // the most in any hit
	Bytes    int64  `json:"bytes"`
	// DurationMillis is the longest run of a slow command, and ScriptKey a script's latest first key.
	DurationMillis float64  `json:"duration_ms,omitzero"`
	ScriptKey      string   `json:"script_key,omitzero"`
	OnlyKey        *string  `json:"only_key,omitempty"` // in a pattern, if all the hits were on one key
	Clients        []Sender `json:"clients"`
	// Cost is the worst of any hit. Observed hits have none, nor have those of the first release.
	Cost *rules.Cost `json:"cost,omitempty"`
}

// Sender is an application: the clients that share a name, library and user.
type Sender struct {
	Name      string    `json:"name"`
	Library   string    `json:"library"`
	User      string    `json:"user"`
	Origin    Origin    `json:"origin,omitzero"`
	Hits      uint64    `json:"hits"`
	Addresses []Address `json:"addresses"`
}

// Address is a host that a Sender connected from.
type Address struct {
	Host string `json:"host"`
	Hits uint64 `json:"hits"`
}

// Snapshot returns every hit recorded before the call, the gravest first.
func (r *Recorder) Snapshot() *Snapshot {
	s := &Snapshot{Instance: r.instance, Since: r.since, Redacted: r.names.redact}
	var keys, patterns merger
	r.locked(func(now time.Time) {
		r.collect(now)
		s.Time, s.Totals = now, r.sortedTotals()
		s.Hot, s.Misses = r.traffic.estimates(r.names, now)
		for c := range classes {
			for _, slot := range r.keys[c].slots {
				keys.add(slot.key, r.entry(slot.value, false, now))
			}
			for _, slot := range r.patterns[c].slots {
				patterns.add(slot.key, r.entry(slot.value, true, now))
			}
		}
	})
	s.Keys, s.Patterns = keys.sorted(), patterns.sorted()
	describePatterns(s.Patterns, s.Keys)
	limit := r.options.Config().Big.Elements
	for _, entries := range [][]Entry{s.Keys, s.Patterns} {
		for i := range entries {
			entries[i].Advice = adviceFor(&entries[i], limit)
		}
	}
	return s
}

func (r *Recorder) entry(rec *record, isPattern bool, now time.Time) Entry {
	e := Entry{
		Pattern: keyname.Text(rec.pattern), Kind: rec.kind, DB: rec.db, Type: rec.keyType, Elements: rec.elements, Bytes: rec.bytes,
		JSON: rec.json, TTLMillis: rec.ttlMillis(now), Gone: rec.gone, Growth: rec.growth(),
		Hits: rec.hits, Served: rec.served, Actions: map[Action]uint64{}, FirstSeen: rec.first, LastSeen: rec.last,
	}
	e.Key = e.Pattern
	if !isPattern {
		e.Key, e.Cut, e.Shard = r.names.key(rec.name, rec.kind), rec.truncated, rec.shard
	}
	for action, hits := range rec.actions {
		if hits > 0 {
			e.Actions[Action(action)] = hits
		}
	}
	for i := range rec.uses {
		id, u := &rec.uses[i].key, &rec.uses[i].value
		shown := Use{Label: id.Label, Command: id.command, Hits: u.hits, Served: u.served, Elements: u.elements, Bytes: u.bytes, Clients: u.clients()}
		shown.DurationMillis, shown.ScriptKey = milliseconds(u.duration), r.names.scriptKey(u.scriptKey)
		if isPattern && !u.manyKeys && !r.names.redact {
			shown.OnlyKey = new(keyname.Text(u.key))
		}
		if id.Action != Observed {
			shown.Cost = new(u.cost)
		}
		e.Uses = append(e.Uses, shown)
	}
	return e
}

func (u *use) clients() []Sender {
	senders := make([]Sender, len(u.senders))
	for i, s := range u.senders {
		senders[i] = Sender{Name: keyname.Text(s.key.name), Library: keyname.Text(s.key.library), User: keyname.Text(s.key.user), Origin: s.key.origin, Hits: s.value.hits}
		for _, host := range s.value.hosts {
			senders[i].Addresses = append(senders[i].Addresses, Address{host.key, host.value})
		}
	}
	return senders
}

// describePatterns gives each pattern what look-ups found out about its keys:
// the longest TTL and the fastest growth.
func describePatterns(patterns, keys []Entry) {
	index := make(map[subject]*Entry, len(patterns))
	for i := range patterns {
		p := &patterns[i]
		index[subject{p.Pattern, p.DB, p.Kind}] = p
	}
	for i := range keys {
		k := &keys[i]
		p := index[subject{k.Pattern, k.DB, k.Kind}]
		if p == nil {
			continue
		}
		p.Type, p.JSON = cmp.Or(p.Type, k.Type), p.JSON || k.JSON
		p.Elements, p.Bytes = max(p.Elements, k.Elements), max(p.Bytes, k.Bytes)
		// As unsigned, -1 is the longest.
		if k.TTLMillis != nil && (p.TTLMillis == nil || uint64(*k.TTLMillis) > uint64(*p.TTLMillis)) {
			p.TTLMillis = k.TTLMillis
		}
		if k.Growth != nil && (p.Growth == nil || k.Growth.perSecond() > p.Growth.perSecond()) {
			p.Growth = k.Growth
		}
	}
}

func (g *Growth) perSecond() float64 { return float64(g.Elements+g.Bytes) / g.Seconds }

func adviceFor(e *Entry, elementLimit int64) []string {
	facts := advice.Facts{
		Type: e.Type, Elements: e.Elements, Bytes: e.Bytes, JSON: e.JSON, ElementLimit: elementLimit,
		NoTTL: e.TTLMillis != nil && *e.TTLMillis < 0, OnlyGrows: e.Growth != nil && e.Growth.OnlyGrows,
	}
	if e.Gone || e.Kind == KindCommand || e.Kind == KindScript {
		facts = advice.Facts{} // only its commands can still be improved
	}
	for _, u := range e.Uses {
		if !slices.Contains(facts.Commands, u.Command) {
			facts.Commands = append(facts.Commands, u.Command)
		}
		if u.Rule == config.RuleBigWrite || u.Rule == config.RuleSlow {
			facts.CostlyCommands = append(facts.CostlyCommands, u.Command)
		}
	}
	return append([]string{}, advice.For(facts)...)
}
