package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/test/launch"
)

const million = 1_000_000

func (b *bench) compareScan(ctx context.Context, s *server) error {
	keys := b.scaled(million)
	if err := s.addStrings(ctx, keys); err != nil {
		return err
	}
	scan := command(ctx, b.respguard, "scan", s.node.Addr, "--rate", "0")
	trials, err := s.compare(ctx, "Scanning "+listing.Count(int64(keys), "string"),
		job{name: "redis-cli --bigkeys", run: command(ctx, b.tool("redis-cli"), "-h", launch.Host, "-p", strconv.Itoa(s.node.Port), "--bigkeys")},
		job{name: "respguard scan --rate 0", run: scan},
		job{name: "the same, with a TTL on every key", run: scan, prepare: func() error { return s.addTTLs(ctx, keys) }},
	)
	if err == nil {
		showRatio(trials[0].usage, trials[1].usage)
	}
	return err
}

func (b *bench) snapshot(ctx context.Context, s *server) (path string, err error) {
	return filepath.Join(s.node.Dir, "dump.rdb"), s.Save(ctx).Err()
}

func (b *bench) compareRDB(ctx context.Context, s *server) error {
	n := b.scaled(million)
	if err := errors.Join(s.addStrings(ctx, n), s.addHash(ctx, "hash", n)); err != nil {
		return err
	}
	path, err := b.snapshot(ctx, s)
	if err != nil {
		return err
	}
	theirs, err := b.median(ctx, b.tool("redis-check-rdb"), path)
	if err != nil {
		return err
	}
	ours, err := b.median(ctx, b.respguard, "rdb", path)
	if err != nil {
		return err
	}
	defer showRatio(theirs, ours)
	title := fmt.Sprintf("Reading a snapshot of %s and a hash of as many fields", listing.Count(int64(n), "string"))
	return show(title, listing.Table{Columns: readerColumns, Rows: [][]any{theirs.row("redis-check-rdb"), ours.row("respguard rdb")}})
}

var readerColumns = []string{"job", "time", "cpu", "peak_rss"}

func (u usage) row(name string) []any { return []any{name, brief(u.wall), brief(u.cpu), u.peakRSS} }

// measureMemory reads the snapshots that would make a reader grow.
func (b *bench) measureMemory(ctx context.Context, s *server) error {
	n := b.scaled(million)
	table := listing.Table{Columns: readerColumns}
	for _, c := range []struct {
		name  string
		fill  func() error
		flags []string
	}{
		{name: "a list of " + listing.Bytes(n*1000).String(), fill: func() error {
			return s.fill(ctx, n, func(int) []any { return []any{noise(1000)} }, "RPUSH", "list")
		}},
		{name: "a compressed string of " + listing.Bytes(n*500).String(), fill: func() error {
			return s.SetRange(ctx, "string", int64(min(n, million))*500, "x").Err()
		}},
		{name: listing.Count(int64(n), "big key") + " with TTLs, and as many patterns, as JSON", fill: func() error {
			return errors.Join(s.addStrings(ctx, n), s.addTTLs(ctx, n),
				s.fill(ctx, n, func(i int) []any { return []any{"x" + string(noise(9)), strconv.Itoa(i)} }, "MSET"))
		}, flags: []string{"--string-bytes", "50", "--format", "json"}},
	} {
		if err := errors.Join(s.FlushAll(ctx).Err(), c.fill()); err != nil {
			return err
		}
		path, err := b.snapshot(ctx, s)
		if err != nil {
			return err
		}
		used, err := execute(ctx, b.respguard, append([]string{"rdb", path}, c.flags...)...)
		if err != nil {
			return err
		}
		table.Rows = append(table.Rows, used.row(c.name))
	}
	return show("The memory of respguard rdb", table)
}

func (b *bench) comparePurge(ctx context.Context, s *server) error {
	fields := b.scaled(5 * million)
	prepare := func() error { return s.addHash(ctx, "hash", fields) }
	purge := []string{"purge", s.node.Addr, "hash", "--yes"}
	_, err := s.compare(ctx, "Removing a hash of "+listing.Count(int64(fields), "field"),
		job{"DEL", prepare, command(ctx, b.tool("redis-cli"), "-h", launch.Host, "-p", strconv.Itoa(s.node.Port), "DEL", "hash")},
		job{"respguard purge --gradual", prepare, command(ctx, b.respguard, append(purge, "--gradual")...)},
		job{"respguard purge, until Redis has freed it", prepare, func() (usage, error) {
			used, err := execute(ctx, b.respguard, purge...)
			used.wall += s.awaitFreeing(ctx)
			return used, err
		}},
	)
	return err
}
