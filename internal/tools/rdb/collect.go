package rdb

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/tools/listing"
)

// BytesMeasure says what Entry.Bytes is, for a report.
const BytesMeasure = "the uncompressed content, without Redis's overhead in memory"

// Collect adds a snapshot's keys to a report as one shard, and returns a note
// that describes the file. After an error, the keys before it have been added.
func Collect(ctx context.Context, name string, r io.Reader, collector *listing.Collector, progress *listing.Progress) (note string, err error) {
	shard := collector.AddShard(name)
	now := time.Now().UnixMilli()
	var read int64
	var sample listing.Sample
	info, err := Read(ctx, r, Visitor{
		Key: func(info *Info, e *Entry) {
			sample = listing.Sample{
				Key: e.Key, DB: e.DB, Type: e.Type, Elements: e.Elements, Bytes: e.Bytes, JSON: e.JSON,
				TTL: listing.NoTTL, ExpiresAt: e.ExpiresAt,
			}
			if e.ExpiresAt != 0 {
				sample.TTL = listing.TTL(max(e.ExpiresAt-info.ttlOrigin(now), 0))
			}
			collector.Add(shard, &sample)
		},
		Progress: func(offset int64) {
			progress.Add(offset - read)
			read = offset
		},
	})
	if err != nil {
		return fmt.Sprintf("%s could not be read to its end, so its checksum was not verified.", name), fmt.Errorf("%s: %w", name, err)
	}
	return info.describe(name), nil
}

// ttlOrigin is when TTLs count from: the end of the second in which the
// snapshot was taken, so that none is overstated.
func (info *Info) ttlOrigin(nowMillis int64) int64 {
	if info.Created.IsZero() {
		return nowMillis
	}
	return info.Created.UnixMilli() + 999
}

func (info *Info) describe(name string) string {
	facts := []string{fmt.Sprintf("RDB version %d", info.Version)}
	if info.ServerVersion != "" {
		facts = append(facts, "written by "+info.ServerVersion)
	}
	if !info.Created.IsZero() {
		facts = append(facts, "TTLs as of "+info.Created.UTC().Format(time.RFC3339))
	}
	if info.Verified {
		facts = append(facts, "checksum verified")
	} else {
		facts = append(facts, "no checksum to verify")
	}
	return fmt.Sprintf("%s: %s.", name, strings.Join(facts, ", "))
}
