// Package purge removes or trims keys without stalling the server.
package purge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/topology"
)

const (
	// lookupBatch is how many keys are measured in one pipeline.
	lookupBatch = 100
	// The search for tombstones is a SCAN of everything. It is made unasked
	// only where it takes a second or two.
	quickSearchKeys = 1_000_000
	searchRate      = 500_000
	searchPage      = 500
)

// Target is a key that the user has named.
type Target struct {
	DB   int
	Key  string
	Type string // what a report says it is; "" if not known
}

// Item is a key that exists and is to be removed or trimmed.
type Item struct {
	listing.Sample
	// Leftover marks the tombstone of an earlier run.
	Leftover bool

	// For a stream that is to be trimmed.
	cutoff time.Time // by its server's clock; the entries before it are too old
	note   string    // what a consumer group will keep from being removed
}

// Plan is what a purge would do. Making one changes nothing.
type Plan struct {
	Items   []Item   // leftovers first: one may hold the name that a key will need
	Skipped []string // why, for each target that needs nothing done
	Refused []string // why, for each target that cannot be trimmed

	trim *Trim // nil to remove the keys
}

// NewPlan looks up the targets and their tombstones. It searches for other
// tombstones if that is quick, or with searchAll however long it takes.
func NewPlan(ctx context.Context, servers *keyspace.Servers, targets []Target, searchAll bool) (*Plan, error) {
	var all []Target
	for _, t := range targets {
		all = append(all, t, Target{DB: t.DB, Key: Tombstone(t.Key)})
	}
	if err := searchTombstones(ctx, servers, searchAll, func(t Target) { all = append(all, t) }); err != nil {
		return nil, err
	}
	plan := &Plan{}
	if err := plan.lookUp(ctx, servers, all); err != nil {
		return nil, err
	}
	isKey := func(item Item) bool { return !item.Leftover }
	isLeftover := func(item Item) bool { return item.Leftover }
	plan.Items = append(slices.DeleteFunc(slices.Clone(plan.Items), isKey), slices.DeleteFunc(plan.Items, isLeftover)...)
	return plan, nil
}

// lookUp measures each target once, and adds it to Items or Skipped.
func (p *Plan) lookUp(ctx context.Context, servers *keyspace.Servers, targets []Target) error {
	byDB := map[int][]Target{}
	named := map[Target]bool{}
	for _, t := range targets {
		if id := (Target{DB: t.DB, Key: t.Key}); !named[id] {
			named[id] = true
			byDB[t.DB] = append(byDB[t.DB], t)
		}
	}
	var measurer keyspace.Measurer
	for _, db := range slices.Sorted(maps.Keys(byDB)) {
		for batch := range slices.Chunk(byDB[db], lookupBatch) {
			keys := make([]string, len(batch))
			for i, t := range batch {
				keys[i] = t.Key
			}
			results, err := measurer.Measure(ctx, servers.Primaries(db), keys, false)
			if err != nil {
				return err
			}
			for i, t := range batch {
				if err := p.add(t, results[i]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (p *Plan) add(t Target, m keyspace.Measurement) error {
	leftover := tombstoneForm.MatchString(t.Key)
	switch {
	case leftover && (errors.Is(m.Err, keysize.ErrGone) || resp.KindOf(m.Err).Forbidden()):
		// Not an error: a tombstone is looked up for every target, and most have none.
		// A user whose ACL forbids the name cannot have made one.
	case errors.Is(m.Err, keysize.ErrGone):
		p.Skipped = append(p.Skipped, describe(t.DB, t.Key)+" does not exist")
	case m.Err != nil:
		return fmt.Errorf("%s: %w", describe(t.DB, t.Key), m.Err)
	case t.Type != "" && !strings.EqualFold(t.Type, m.Type):
		p.Skipped = append(p.Skipped, fmt.Sprintf("%s is now a %v, not the %v of the report",
			describe(t.DB, t.Key), listing.Key(m.Type), listing.Key(t.Type)))
	default:
		m.DB = t.DB
		p.Items = append(p.Items, Item{Sample: m.Sample, Leftover: leftover})
	}
	return nil
}

func describe(db int, key string) string { return fmt.Sprintf("%v (db %d)", listing.Key(key), db) }

// searchTombstones is best effort unless it is the whole job: a user who may
// remove a key need not be allowed to list the others.
func searchTombstones(ctx context.Context, servers *keyspace.Servers, required bool, found func(Target)) error {
	var databases []keyspace.Database
	var keys int64
	for shard := range servers.Layout.Shards {
		list, err := servers.Databases(ctx, shard, false)
		if err != nil && required {
			return err
		}
		for _, d := range list {
			keys += d.Keys
			if !required && (d.Keys < 0 || keys > quickSearchKeys) {
				return nil
			}
		}
		databases = append(databases, list...)
	}
	limiter := keyspace.Pace(searchRate, searchPage)
	for _, d := range databases {
		err := d.Walk(ctx, tombstonePrefix+"*", limiter, func(keys []string) error {
			for _, key := range keys {
				if tombstoneForm.MatchString(key) {
					found(Target{DB: d.Number(), Key: key})
				}
			}
			return nil
		})
		if err != nil && required {
			return err
		}
	}
	return ctx.Err()
}

// Write shows the plan.
func (p *Plan) Write(w io.Writer, layout *topology.Layout) error {
	for _, reason := range p.Skipped {
		fmt.Fprintf(w, "Skipped: %s.\n", reason)
	}
	for _, reason := range p.Refused {
		fmt.Fprintf(w, "Refused: %s.\n", reason)
	}
	if len(p.Items) == 0 {
		_, err := fmt.Fprintf(w, "There is nothing to %s.\n", p.Verb())
		return err
	}
	table := listing.Table{Columns: []string{"key", "db", "type", "elements", "bytes", "ttl_ms", "server"}}
	if p.trim != nil {
		table.Columns = append(table.Columns, "keeps")
	}
	var leftovers int64
	for _, item := range p.Items {
		row := []any{
			listing.Key(item.Key), item.DB, item.Type, listing.Known(item.Elements), listing.Known(listing.Bytes(item.Bytes)),
			item.TTL, layout.Shards[layout.ShardOf(item.Key)].Primary.Addr,
		}
		if p.trim != nil {
			row = append(row, p.trim.kept(&item))
		}
		table.Rows = append(table.Rows, row)
		if item.Leftover {
			leftovers++
		}
	}
	err := table.WriteText(w)
	if p.trim != nil {
		p.writeTrimNotes(w)
	} else if err == nil && leftovers > 0 {
		_, err = fmt.Fprintf(w, "The list starts with %s that an earlier purge did not finish.\n", listing.Count(leftovers, "tombstone"))
	}
	return err
}

// Verb says what the plan does to its keys: "remove" or "trim".
func (p *Plan) Verb() string {
	if p.trim != nil {
		return "trim"
	}
	return "remove"
}
