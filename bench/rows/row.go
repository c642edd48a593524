// Package rows is the benchmark's catalogue: each load, its data and its targets.
package rows

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

// Row is one load and its targets.
type Row struct {
	Name, Group string
	Traffic
	Targets []results.Target
	// Headline ranks the row, if not proxy CPU.
	Headline results.Metric
	Backend  rig.Backend
	// FirstShardOnly marks a load that needs no routing on a Cluster, so that every peer can run it.
	FirstShardOnly bool
	// RoundTrip is added between Redis and whatever connects to it.
	RoundTrip time.Duration
	TLS       bool
	Feature   Feature
	// Baseline, if set, is run beside each build, and no peer is.
	Baseline *Baseline
	// Stretch multiplies the duration of a row that needs longer to mean anything.
	Stretch int
	// Stalls marks a load that stops an unguarded Redis.
	Stalls bool
}

// Traffic is a load and the data that it needs.
type Traffic struct {
	Describe string
	Data     []Dataset
	// Conns is the most connections held, and PayloadBytes the size of a typical request or reply.
	Conns, PayloadBytes int
	// Build encodes the load, with every key under prefix.
	Build func(prefix string) load.Workload
}

// Feature is how respguard's settings differ from its defaults.
type Feature struct {
	YAML            string
	Mirror, NoAdmin bool
}

// Baseline is the same build, with other settings or a smaller load.
type Baseline struct {
	Label   string
	Feature Feature
	// Traffic is the row's own, unless set.
	Traffic *Traffic
}

// Datasets lists the data that the row and its baseline need.
func (r *Row) Datasets() []Dataset {
	data := slices.Clone(r.Data)
	if r.Baseline != nil && r.Baseline.Traffic != nil {
		for _, d := range r.Baseline.Traffic.Data {
			if !slices.Contains(data, d) {
				data = append(data, d)
			}
		}
	}
	return data
}

// Routed reports whether a proxy must find each key's shard to run the row.
func (r *Row) Routed() bool { return r.Backend == rig.Cluster && !r.FirstShardOnly }

// Portable reports whether the row can run on an endpoint that the benchmark did not set up.
func (r *Row) Portable() bool {
	return r.Backend != rig.Cluster && r.RoundTrip == 0 && !r.TLS && r.Baseline == nil && r.Group != "idle"
}

// Select returns the rows that any pattern names, in the catalogue's order. A
// pattern is "all", a group, or a row's name, which may hold wildcards.
func Select(patterns []string) ([]*Row, error) {
	all := All()
	chosen := map[*Row]bool{}
	for _, pattern := range patterns {
		found := false
		for _, row := range all {
			named, err := path.Match(pattern, row.Name)
			if err != nil {
				return nil, fmt.Errorf("row %q: %w", pattern, err)
			}
			if named || pattern == row.Group || pattern == "all" {
				chosen[row], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no row or group is named %q; --list shows them", pattern)
		}
	}
	return slices.DeleteFunc(all, func(row *Row) bool { return !chosen[row] }), nil
}
