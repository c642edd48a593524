package listing

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
)

const (
	// maxPatterns bounds the patterns that are tracked at once.
	maxPatterns = 1 << 14
	// maxTypes is reached only by a damaged file, in the names of modules.
	maxTypes = 256
	// shownPatterns is how many a report lists; the rest are summed under otherName.
	shownPatterns = 20
	otherName     = "(other)"
)

// Limits are the sizes above which a key is big.
type Limits struct {
	// StringBytes applies to a value without elements: a string, or a module's.
	StringBytes int64 `json:"string_bytes"`
	Elements    int64 `json:"elements"`
	// CollectionBytes catches a few huge elements; 0 turns it off.
	CollectionBytes int64 `json:"collection_bytes"`
}

// Exceeded reports whether a key of this size is big.
func (l Limits) Exceeded(s *Sample) bool {
	if s.Elements == 0 && (s.Type == "string" || command.ParseType([]byte(s.Type)) == command.ModuleType) {
		return s.Bytes > l.StringBytes
	}
	return s.Elements > l.Elements || l.CollectionBytes > 0 && s.Bytes > l.CollectionBytes
}

// Sample is one key, big or not.
type Sample struct {
	Key             []byte // not kept
	DB              int
	Type            string
	Elements, Bytes int64 // 0: not known
	TTL             TTL
	ExpiresAt       int64 // Unix milliseconds, unless TTL is NoTTL
	JSON            bool
}

// Total sums the keys that share a type, a pattern or a shard.
type Total struct {
	Name    Key   `json:"name"`
	Keys    int64 `json:"keys"`
	Bytes   Bytes `json:"bytes"`
	BigKeys int64 `json:"big_keys"`
}

func (t *Total) add(other *Total) {
	t.Keys += other.Keys
	t.Bytes += other.Bytes
	t.BigKeys += other.BigKeys
}

func heaviestFirst(a, b Total) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Keys, a.Keys), cmp.Compare(a.Name, b.Name))
}

// Options say what goes in a report.
type Options struct {
	Limits Limits
	Top    int  // list only this many big keys; 0 for all
	Redact bool // show each key as its pattern
}

// Collector builds a Report from any number of keys in bounded memory. It is
// not safe for concurrent use.
type Collector struct {
	options  Options
	big      ranking
	noTTL    Total
	types    []Total
	shards   []Total
	patterns map[string]*patternTotal
	evicted  Total
	expiries expiries

	seed    maphash.Seed
	scratch []byte
	last    *patternTotal // most keys share the pattern of the one before
}

type patternTotal struct {
	Total
	id uint32 // a hash of the name
}

// NewCollector returns an empty Collector, which the caller closes.
func NewCollector(options Options) *Collector {
	return &Collector{
		options:  options,
		big:      ranking{top: options.Top, budget: rankingBudget},
		patterns: map[string]*patternTotal{},
		expiries: expiries{seconds: map[int64]second{}},
		seed:     maphash.MakeSeed(),
	}
}

// Close releases the temporary file of a very long list, and so ends the Report's life.
func (c *Collector) Close() { c.big.close() }

// AddShard registers a server or a file, and returns its number for Add.
func (c *Collector) AddShard(name string) int {
	c.shards = append(c.shards, Total{Name: Key(name)})
	return len(c.shards) - 1
}

// Add counts one key.
func (c *Collector) Add(shard int, s *Sample) {
	one := Total{Keys: 1, Bytes: Bytes(s.Bytes)}
	pattern := c.patternOf(s.Key)
	if c.options.Limits.Exceeded(s) {
		one.BigKeys = 1
		name := pattern.Name
		if !c.options.Redact {
			name = Key(s.Key)
		}
		c.big.add(ranked{
			Name: string(name), DB: s.DB, Type: s.Type, Shard: shard,
			Elements: s.Elements, Bytes: s.Bytes, TTL: s.TTL, JSON: s.JSON,
		})
		if s.TTL == NoTTL {
			c.noTTL.add(&one)
		}
	}
	pattern.add(&one)
	c.typeOf(s.Type).add(&one)
	c.shards[shard].add(&one)
	if s.TTL > 0 {
		c.expiries.add(s.ExpiresAt, s.TTL, pattern.id)
	}
}

func (c *Collector) typeOf(name string) *Total {
	for i := range c.types {
		if string(c.types[i].Name) == name {
			return &c.types[i]
		}
	}
	if len(c.types) >= maxTypes && name != otherName {
		return c.typeOf(otherName)
	}
	c.types = append(c.types, Total{Name: Key(name)})
	return &c.types[len(c.types)-1]
}

func (c *Collector) patternOf(key []byte) *patternTotal {
	c.scratch = keyname.AppendPattern(c.scratch[:0], key)
	if c.last != nil && string(c.last.Name) == string(c.scratch) {
		return c.last
	}
	c.last = c.patterns[string(c.scratch)]
	if c.last != nil {
		return c.last
	}
	if len(c.patterns) == maxPatterns {
		evictLighterHalf(c.patterns, func(p *patternTotal) int64 { return int64(p.Bytes) + p.Keys },
			func(p *patternTotal) { c.evicted.add(&p.Total) })
	}
	name := string(c.scratch)
	c.last = &patternTotal{Name: Key(name), id: uint32(maphash.String(c.seed, name))}
	c.patterns[name] = c.last
	return c.last
}

// evictLighterHalf makes room in a table that need keep only its heavy entries.
func evictLighterHalf[K comparable, V any](table map[K]V, weight func(V) int64, evicted func(V)) {
	weights := make([]int64, 0, len(table))
	for _, v := range table {
		weights = append(weights, weight(v))
	}
	slices.Sort(weights)
	median := weights[len(weights)/2]
	maps.DeleteFunc(table, func(_ K, v V) bool {
		light := weight(v) <= median
		if light {
			evicted(v)
		}
		return light
	})
}

// Report returns what has been added. The caller fills in where it came from.
func (c *Collector) Report() *Report {
	r := &Report{
		Limits:   c.options.Limits,
		Redacted: c.options.Redact,
		NoTTL:    Amount{Keys: c.noTTL.Keys, Bytes: c.noTTL.Bytes},
		Types:    append([]Total{}, slices.SortedFunc(slices.Values(c.types), heaviestFirst)...),
		Shards:   append([]Total{}, c.shards...),
		Patterns: make([]Total, 0, len(c.patterns)),
		Notes:    []string{},
		big:      &c.big,
	}
	for _, shard := range c.shards {
		r.Examined.Keys += shard.Keys
		r.Examined.Bytes += shard.Bytes
		r.Big.Keys += shard.BigKeys
	}
	r.Big.Bytes = Bytes(c.big.bytes)

	names := make(map[uint32]Key, len(c.patterns))
	for _, p := range c.patterns {
		r.Patterns = append(r.Patterns, p.Total)
		names[p.id] = p.Name
	}
	slices.SortFunc(r.Patterns, heaviestFirst)
	shown, other := min(len(r.Patterns), shownPatterns), c.evicted
	for _, p := range r.Patterns[shown:] {
		other.add(&p)
	}
	r.Patterns, other.Name = r.Patterns[:shown], otherName
	if other.Keys > 0 {
		r.Patterns = append(r.Patterns, other)
	}
	r.Avalanches = c.expiries.avalanches(r.Examined.Keys, names)
	return r
}
