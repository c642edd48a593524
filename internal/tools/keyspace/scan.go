package keyspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/listing"
)

const (
	// DefaultRate is in keys a second for each server.
	DefaultRate = 10000
	// maxPage keeps each SCAN, and each batch of questions, well under a millisecond or two.
	maxPage = 250
	// measurers overlap one batch's time in Redis with another's in this process.
	measurers = 2
	// maxShardsAtOnce bounds connections and memory on a large Cluster.
	maxShardsAtOnce = 32

	// BytesMeasure says what a scan's figures in bytes are.
	BytesMeasure = "MEMORY USAGE (an estimate), and the exact length for a big string"
)

// ScanOptions say what to scan, and how fast.
type ScanOptions struct {
	Limits   listing.Limits
	Match    string // a glob; "" for every key
	DBs      []int  // nil for every database
	Replicas bool   // read a replica of each shard in place of its primary
	Rate     int    // keys a second for each server; 0 for no limit
	Progress io.Writer
}

type scan struct {
	ScanOptions
	measurer Measurer
	progress *listing.Progress

	mu        sync.Mutex
	collector *listing.Collector
	bigSeen   map[bigKey]struct{} // SCAN may repeat a key
	refused   int64
	refusal   error
}

type bigKey struct {
	db   int
	name string
}

// Scan adds every key to the collector, and returns notes for the report.
// After an error the collector holds all that could be read: one server's
// failure does not stop the others. If ctx ends, so do the connections.
func (s *Servers) Scan(ctx context.Context, options ScanOptions, collector *listing.Collector) (notes []string, err error) {
	defer context.AfterFunc(ctx, s.Close)()
	sc := &scan{ScanOptions: options, collector: collector, bigSeen: map[bigKey]struct{}{}}
	sc.measurer.ExactAbove = options.Limits

	databases := make([][]Database, len(s.Layout.Shards))
	failures := make([]error, len(databases))
	eachShard := func(do func(shard int) error) {
		var group errgroup.Group
		group.SetLimit(maxShardsAtOnce)
		for shard := range databases {
			group.Go(func() error {
				failures[shard] = cmp.Or(failures[shard], do(shard))
				return nil
			})
		}
		_ = group.Wait() // failures has them
	}

	eachShard(func(shard int) (err error) {
		databases[shard], err = s.Databases(ctx, shard, options.Replicas)
		databases[shard] = slices.DeleteFunc(databases[shard], func(d Database) bool {
			return options.DBs != nil && !slices.Contains(options.DBs, d.db)
		})
		return err
	})
	var total int64
	rows := make([]int, len(databases))
	for shard, list := range databases {
		name := s.Layout.Shards[shard].Primary.Addr
		for _, d := range list {
			name, total = d.addr, total+max(d.Keys, 0)
		}
		rows[shard] = collector.AddShard(name)
	}

	sc.progress = listing.NewProgress(options.Progress, "scanning", "keys", total)
	eachShard(func(shard int) error {
		limiter := Pace(options.Rate, maxPage)
		for _, d := range databases[shard] {
			if err := sc.database(ctx, &d, limiter, rows[shard]); err != nil {
				return err
			}
		}
		return nil
	})
	sc.progress.Close()

	if sc.measurer.MemoryForbidden() {
		notes = append(notes, "The server forbids MEMORY USAGE: bytes are known only for strings, and collections are judged by their elements alone.")
	}
	err = errors.Join(failures...)
	if sc.refused > 0 {
		err = errors.Join(err, fmt.Errorf("%s could not be measured: %w", listing.Count(sc.refused, "key"), sc.refusal))
	}
	if unserved := s.Layout.UnservedSlots; unserved > 0 {
		err = errors.Join(err, fmt.Errorf("the Cluster has no primary for %s", listing.Count(int64(unserved), "slot")))
	}
	return notes, cmp.Or(ctx.Err(), err)
}

func (sc *scan) database(ctx context.Context, d *Database, limiter *rate.Limiter, row int) error {
	defer d.servers.release(d.place)
	send := senderTo(d.servers.client(d.place))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(measurers)
	err := d.Walk(ctx, sc.Match, limiter, func(keys []string) error {
		looked := len(keys)
		if sc.Match != "" {
			looked = limiter.Burst()
		}
		sc.progress.Add(int64(looked))
		if len(keys) == 0 {
			return nil
		}
		group.Go(func() error {
			results, err := sc.measurer.Measure(ctx, send, keys, d.Expiring == 0)
			if err != nil {
				return err
			}
			return sc.record(d, row, results)
		})
		return nil
	})
	return cmp.Or(group.Wait(), err)
}

func (sc *scan) record(d *Database, row int, results []Measurement) error {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	for i := range results {
		r := &results[i]
		switch {
		case r.Err == nil:
		case errors.Is(r.Err, keysize.ErrGone):
			continue
		case resp.KindOf(r.Err).Forbidden():
			sc.refused, sc.refusal = sc.refused+1, cmp.Or(sc.refusal, r.Err)
			continue
		default:
			return fmt.Errorf("%s: %w", d.addr, r.Err)
		}
		r.DB = d.db
		if sc.Limits.Exceeded(&r.Sample) {
			key := bigKey{d.db, string(r.Key)}
			if _, seen := sc.bigSeen[key]; seen {
				continue
			}
			sc.bigSeen[key] = struct{}{}
		}
		sc.collector.Add(row, &r.Sample)
	}
	return nil
}
