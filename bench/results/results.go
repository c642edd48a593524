// Package results holds a benchmark's samples, judges them against their
// targets, and renders them. Everything shown derives from the saved samples.
package results

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"
)

// Metric names one figure, with its unit.
type Metric string

// The metrics. One that could not be measured is absent from a Sample.
const (
	Throughput    Metric = "per_second"
	P50           Metric = "p50_us"
	P99           Metric = "p99_us"
	ProxyCPU      Metric = "proxy_cpu_us"
	RedisCPU      Metric = "redis_cpu_us"
	RedisCommands Metric = "redis_commands"
	PeakMemory    Metric = "peak_memory_bytes"
	// WarmPeakMemory is the peak when the same proxy gets the load again.
	WarmPeakMemory Metric = "warm_peak_memory_bytes"
	RedisOutput    Metric = "redis_output_bytes"
	// Walks is Redis's HSCAN calls, as a multiple of those that a lone client causes.
	Walks       Metric = "walks"
	IdleCPU     Metric = "idle_cpu_percent"
	ClientBytes Metric = "bytes_per_client"
)

// Sample is the figures of one run.
type Sample map[Metric]float64

// Role is an entry's part in a comparison.
type Role string

// The roles. Only a Subject is judged.
const (
	// Subject is a build of respguard, or the endpoint under test.
	Subject Role = "subject"
	// Baseline is the same build without what the row is about.
	Baseline Role = "baseline"
	// NoProxy is Redis itself.
	NoProxy Role = "no proxy"
	// TCPPeer forwards bytes, and RESPPeer parses them.
	TCPPeer  Role = "tcp proxy"
	RESPPeer Role = "resp proxy"
)

// Entry is one endpoint's runs of one row.
type Entry struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Of names the Subject that a Baseline belongs to.
	Of string `json:"of,omitempty"`
	// Failure says why the entry has no figures.
	Failure string   `json:"failure,omitempty"`
	Note    string   `json:"note,omitempty"`
	Median  Sample   `json:"median,omitempty"`
	Samples []Sample `json:"samples,omitempty"`
}

// Row is one load, run through every endpoint.
type Row struct {
	Name string `json:"name"`
	Load string `json:"load"`
	// Headline is the metric that ranks the row.
	Headline Metric    `json:"headline"`
	Targets  []Target  `json:"targets,omitempty"`
	Entries  []*Entry  `json:"entries"`
	Verdicts []Verdict `json:"verdicts,omitempty"`
}

// Report is a whole benchmark.
type Report struct {
	Started  time.Time `json:"started"`
	Command  string    `json:"command"`
	Machine  string    `json:"machine"`
	Software []string  `json:"software,omitempty"`
	// Notes are sentences on how it was measured.
	Notes []string `json:"notes"`
	Rows  []*Row   `json:"rows"`
}

// Read loads saved reports as one. The first gives the heading, and a later
// row replaces an earlier one of the same name.
func Read(paths []string) (*Report, error) {
	var merged *Report
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var report Report
		if err := json.Unmarshal(data, &report); err != nil {
			return nil, fmt.Errorf("%s is not a saved benchmark: %w", path, err)
		}
		if len(report.Rows) == 0 {
			return nil, fmt.Errorf("%s holds no benchmark rows", path)
		}
		rows := report.Rows
		if merged == nil {
			merged, report.Rows = &report, nil
		}
		for _, row := range rows {
			if row == nil || slices.Contains(row.Entries, nil) {
				return nil, fmt.Errorf("%s holds a null row or entry", path)
			}
			merged.Add(row)
		}
	}
	return merged, nil
}

// Add judges a row and adds it, in place of any of the same name.
func (r *Report) Add(row *Row) {
	row.judge()
	if i := slices.IndexFunc(r.Rows, func(old *Row) bool { return old.Name == row.Name }); i >= 0 {
		r.Rows[i] = row
		return
	}
	r.Rows = append(r.Rows, row)
}

// SaveJSON writes the report, with every sample.
func (r *Report) SaveJSON(path string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return save(path, string(data)+"\n")
}

func save(path, text string) error {
	return os.WriteFile(path, []byte(text), 0o644)
}

// Failures lists the rows that a Subject or its Baseline could not run.
func (r *Report) Failures() (names []string) {
	for _, row := range r.Rows {
		if slices.ContainsFunc(row.Entries, (*Entry).failed) {
			names = append(names, row.Name)
		}
	}
	return names
}

// failed tells a fault of what is under test from a peer's limitation.
func (e *Entry) failed() bool { return e.Failure != "" && (e.Role == Subject || e.Role == Baseline) }

func (e *Entry) values(metric Metric) (sorted []float64) {
	for _, sample := range e.Samples {
		if value, ok := sample[metric]; ok {
			sorted = append(sorted, value)
		}
	}
	slices.Sort(sorted)
	return sorted
}

// summarize takes medians. An entry that failed once gets none: its good runs prove nothing.
func (e *Entry) summarize() {
	e.Median = nil
	if e.Failure != "" || len(e.Samples) == 0 {
		return
	}
	e.Median = Sample{}
	for metric := range e.Samples[0] {
		values := e.values(metric)
		e.Median[metric] = (values[len(values)/2] + values[(len(values)-1)/2]) / 2
	}
}
