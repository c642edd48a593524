package admin

import (
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
)

// stats is what the dashboard polls. Counts run from the start of the process;
// the page turns them into rates.
type stats struct {
	Version  string   `json:"version"`
	Uptime   float64  `json:"uptime"` // seconds
	Mode     string   `json:"mode"`
	Listen   []string `json:"listen"`
	Upstream string   `json:"upstream"`

	Commands      []commandStats `json:"commands"`
	Hits          []hits.Total   `json:"hits"`
	Latency       []uint64       `json:"latency"`
	LatencyBounds []float64      `json:"latency_bounds"`
	ReplySizes    []uint64       `json:"reply_sizes"` // by the size's length in bits
	RequestBytes  uint64         `json:"request_bytes"`
	ReplyBytes    uint64         `json:"reply_bytes"`
	Probes        uint64         `json:"probes"`
	FailedProbes  uint64         `json:"failed_probes"`
	MergedReads   uint64         `json:"merged_reads"`
	MergedBytes   uint64         `json:"merged_bytes"`

	Clients       int64             `json:"clients"`
	BufferedBytes int64             `json:"buffered_bytes"`
	Links         []linkStats       `json:"links"`
	Closed        map[string]uint64 `json:"closed"`
	Shards        map[string]uint64 `json:"shards"`
	LogDrops      uint64            `json:"log_drops"`
	Mirror        *mirrorStats      `json:"mirror"`
	Lazyfree      *lazyfree.Status  `json:"lazyfree"` // null unless a setting is known to be off
}

type commandStats struct {
	Name   string `json:"name"`
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
}

type linkStats struct {
	Kind   string `json:"kind"`
	Reason string `json:"reason"`
	Count  int64  `json:"count"`
}

type mirrorStats struct {
	Address     string            `json:"address"`
	Percent     float64           `json:"percent"`
	Traffic     string            `json:"traffic"`
	Connected   bool              `json:"connected"`
	Problem     string            `json:"problem,omitempty"`
	QueuedBytes int64             `json:"queued_bytes"`
	Sent        uint64            `json:"sent"`
	Drops       map[string]uint64 `json:"drops"`
	Commands    []mirroredCommand `json:"commands"`
}

type mirroredCommand struct {
	Name    string   `json:"name"`
	Primary outcomes `json:"primary"`
	Mirror  outcomes `json:"mirror"`
}

type outcomes struct {
	Calls       uint64  `json:"calls"`
	Errors      uint64  `json:"errors"`
	MeanLatency float64 `json:"mean_latency"` // seconds
}

func readStats(o Options, started time.Time) *stats {
	cfg := o.Config()
	s := &stats{Version: o.Version, Mode: string(cfg.Mode), Upstream: cfg.Upstream.String(), LogDrops: o.LogDrops(), Lazyfree: o.Lazyfree()}
	for _, listen := range cfg.Listen {
		s.Listen = append(s.Listen, listen.String())
	}
	s.Hits, _ = o.Hits.Totals()
	s.setCounters(o.Counters())
	s.Uptime = time.Since(started).Seconds()
	if o.Mirror != nil {
		s.Mirror = describeMirror(o.Mirror())
	}
	return s
}

func (s *stats) setCounters(c *metrics.Counters) {
	s.Commands, s.Links = []commandStats{}, []linkStats{}
	for _, spec := range command.All() {
		if c.Commands[spec.ID] > 0 {
			s.Commands = append(s.Commands, commandStats{spec.Name, c.Commands[spec.ID], c.Errors[spec.ID]})
		}
	}
	for label, count := range c.Links {
		if count > 0 {
			s.Links = append(s.Links, linkStats{label.Kind, label.Reason, count})
		}
	}
	s.Latency, s.LatencyBounds, s.ReplySizes = c.Latency.Counts[:], metrics.LatencyBounds(), c.ReplySizes[:]
	s.RequestBytes, s.ReplyBytes, s.Probes, s.FailedProbes = c.RequestBytes, c.ReplyBytes, c.Probes, c.FailedProbes
	s.MergedReads, s.MergedBytes = c.MergedReads, c.MergedBytes
	s.Clients, s.BufferedBytes, s.Closed, s.Shards = c.Clients, c.BufferedBytes, c.Closed, c.Shards
}

func describeMirror(m mirror.Stats) *mirrorStats {
	shown := &mirrorStats{
		Address: m.Address, Percent: m.Percent, Traffic: m.Traffic, Connected: m.Connected, Problem: m.Problem,
		QueuedBytes: m.QueuedBytes, Sent: m.Sent, Drops: m.Drops, Commands: []mirroredCommand{},
	}
	side := func(o mirror.Outcomes) outcomes { return outcomes{o.Calls, o.Errors, o.MeanLatency().Seconds()} }
	for _, c := range m.Commands {
		shown.Commands = append(shown.Commands, mirroredCommand{c.Name, side(c.Primary), side(c.Mirror)})
	}
	return shown
}
