package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/bench/rows"
	"github.com/respguard/respguard/test/launch"
)

// local runs rows on servers that it starts. Redis lasts from row to row while
// its data is of use; a proxy is new for each run.
type local struct {
	*options
	rig         *rig.Rig
	redisBuild  launch.Build
	programs    []program
	missing     []string
	certificate *rig.Certificate

	redis *rig.Redis
	data  []rows.Dataset
}

// contender is one line of a row's table, and how to run it.
type contender struct {
	program
	entry    *results.Entry
	workload load.Workload
	setup    rig.Setup
}

func newLocal(ctx context.Context, o *options) (venue, error) {
	r, err := rig.New()
	if err != nil {
		return nil, err
	}
	l := &local{options: o, rig: r}
	if err := l.prepare(ctx); err != nil {
		r.Close()
		return nil, err
	}
	if !o.noPin {
		r.Pin()
	}
	return l, nil
}

func (l *local) prepare(ctx context.Context) (err error) {
	path, err := rig.FindBinary(l.redisServer)
	if err != nil {
		return fmt.Errorf("%w; install Redis, or give its path with --redis-server", err)
	}
	l.redisBuild, err = launch.Find(path)
	if err != nil {
		return err
	}
	peers, missing, err := findPeers(l.options)
	if err != nil {
		return err
	}
	builds, err := findBuilds(ctx, l.builds, l.rig.Dir)
	if err != nil {
		return err
	}
	l.programs, l.missing = slices.Concat(builds, peers), missing
	if len(l.programs) == 0 {
		return errors.New("there is nothing to measure: both --respguard and --peers are none")
	}
	if l.profileDir != "" {
		if err := os.MkdirAll(l.profileDir, 0o750); err != nil {
			return err
		}
	}
	l.certificate, err = l.rig.NewCertificate()
	return err
}

func (l *local) describe(ctx context.Context, report *results.Report) {
	report.Software = []string{filepath.Base(l.redisBuild.Path) + " " + l.redisBuild.Version}
	versionFlags := map[rig.Product]string{rig.HAProxy: "-v", rig.Twemproxy: "-V", rig.Predixy: "--version"}
	for _, p := range l.programs {
		if flag, isPeer := versionFlags[p.product]; isPeer {
			report.Software = append(report.Software, strings.TrimSpace(p.name+" "+rig.Version(ctx, p.binary, flag)))
		}
	}
	report.Software = append(report.Software, runtime.Version())
	report.Notes = append(report.Notes, l.rig.Pinning)
	if !l.stockPeers {
		report.Notes = append(report.Notes, "The peers' buffer sizes were fitted to each row.")
	}
	if rig.Unmeasured != "" {
		report.Notes = append(report.Notes, rig.Unmeasured)
	}
	if len(l.missing) > 0 {
		report.Notes = append(report.Notes, "Not installed, and left out: "+strings.Join(l.missing, ", ")+".")
	}
}

func (l *local) close() error {
	if l.redis != nil {
		l.redis.Stop()
	}
	l.rig.Close()
	return nil
}

func (l *local) measure(ctx context.Context, row *rows.Row) ([]*results.Entry, error) {
	if err := l.provide(ctx, row); err != nil {
		return nil, err
	}
	var mirror *rig.Redis
	if row.Feature.Mirror {
		var err error
		mirror, err = rig.StartRedis(ctx, l.redisBuild, rig.Standalone, 0)
		if err != nil {
			return nil, err
		}
		defer mirror.Stop()
		if err := fill(ctx, mirror, row.Datasets()); err != nil {
			return nil, err
		}
	}
	contenders := l.contenders(row, mirror)
	for round := range l.rounds {
		// Each round starts one further on, so that no one always follows the same rival.
		for i := range contenders {
			if c := contenders[(round+i)%len(contenders)]; c.entry.Failure == "" {
				sample, note, err := l.runOnce(ctx, c, windowFor(l.options, row))
				if ctx.Err() != nil {
					return nil, context.Cause(ctx)
				}
				// On most rows it is the same through every proxy, and not worth a column.
				if !slices.ContainsFunc(row.Targets, func(t results.Target) bool { return t.Metric == results.RedisOutput }) {
					delete(sample, results.RedisOutput)
				}
				record(c.entry, sample, note, err)
			}
		}
	}
	var entries []*results.Entry
	for _, c := range contenders {
		if l.profileDir != "" && c.entry.Role == results.Subject && c.entry.Failure == "" {
			if err := l.profile(ctx, c, row); err != nil {
				return nil, fmt.Errorf("profiling %s: %w", c.name, err)
			}
		}
		entries = append(entries, c.entry)
	}
	return entries, nil
}

// provide leaves l.redis running with the row's data and no other.
func (l *local) provide(ctx context.Context, row *rows.Row) (err error) {
	wanted := row.Datasets()
	if l.redis != nil && l.redis.Backend == row.Backend && l.redis.RoundTrip == row.RoundTrip && slices.Equal(l.data, wanted) {
		return nil
	}
	if l.redis != nil {
		l.redis.Stop()
	}
	l.redis, err = rig.StartRedis(ctx, l.redisBuild, row.Backend, row.RoundTrip)
	if err != nil {
		return err
	}
	l.data = wanted
	return fill(ctx, l.redis, wanted)
}

func fill(ctx context.Context, redis *rig.Redis, data []rows.Dataset) error {
	for _, node := range redis.Nodes {
		for _, d := range data {
			if err := load.Bulk(ctx, redis.Endpoint(node.Addr), redis.Backend == rig.Cluster, d.Fill("")); err != nil {
				return fmt.Errorf("filling Redis: %w", err)
			}
		}
	}
	return nil
}

func (l *local) contenders(row *rows.Row, mirror *rig.Redis) (all []*contender) {
	setup := func(feature rows.Feature) rig.Setup {
		s := rig.Setup{
			Redis: l.redis, Clients: row.Conns, PayloadBytes: row.PayloadBytes, StockBuffers: l.stockPeers,
			YAML: feature.YAML, NoAdmin: feature.NoAdmin,
		}
		if row.TLS {
			s.TLS = l.certificate
		}
		if feature.Mirror {
			s.Mirror = mirror
		}
		return s
	}
	workload := row.Build("")
	baselineWorkload := workload
	if row.Baseline != nil && row.Baseline.Traffic != nil {
		baselineWorkload = row.Baseline.Traffic.Build("")
	}
	for _, p := range l.programs {
		entry := &results.Entry{Name: p.name, Role: p.role(), Failure: p.product.Lacks(row.Routed(), row.TLS)}
		if row.Baseline == nil || p.product == rig.Respguard {
			all = append(all, &contender{p, entry, workload, setup(row.Feature)})
		}
		if row.Baseline != nil && p.product == rig.Respguard {
			entry := &results.Entry{Name: p.name + ", " + row.Baseline.Label, Role: results.Baseline, Of: p.name}
			all = append(all, &contender{p, entry, baselineWorkload, setup(row.Baseline.Feature)})
		}
	}
	return all
}
