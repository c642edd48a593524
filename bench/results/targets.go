package results

import (
	"cmp"
	"slices"
)

// What a Target compares with, besides an entry's name.
const (
	// Absolute compares with the limit itself, in the metric's unit.
	Absolute = ""
	// BestOther is the best of Redis itself and all peers.
	BestOther    = "best of direct and peers"
	BestPeer     = "best peer"
	BestRESPPeer = "best RESP proxy"
	OwnBaseline  = "baseline"
)

// Target bounds the ratio of a Subject's median to another's: from below for
// Throughput, and from above for every other metric.
type Target struct {
	Metric  Metric  `json:"metric"`
	Against string  `json:"against,omitempty"`
	Limit   float64 `json:"limit"`
}

// Status is how a target fared.
type Status string

// The statuses. Unjudged means that the figure, or one to compare it with, is missing.
const (
	Met      Status = "met"
	Missed   Status = "MISSED"
	Unjudged Status = "not judged"
)

// Verdict is one Target applied to one Subject.
type Verdict struct {
	Target
	Subject string `json:"subject"`
	// Rival is the entry that Against came to mean.
	Rival string `json:"rival,omitempty"`
	// Value is the ratio, or the figure itself for an Absolute target.
	Value  float64 `json:"value,omitempty"`
	Status Status  `json:"status"`
}

func (row *Row) judge() {
	for _, entry := range row.Entries {
		entry.summarize()
	}
	row.Verdicts = nil
	for _, subject := range row.subjects() {
		for _, target := range row.Targets {
			row.Verdicts = append(row.Verdicts, row.compare(subject, target))
		}
	}
}

func (row *Row) subjects() []*Entry {
	return slices.DeleteFunc(slices.Clone(row.Entries), func(e *Entry) bool { return e.Role != Subject })
}

func (row *Row) compare(subject *Entry, target Target) Verdict {
	verdict := Verdict{Target: target, Subject: subject.Name, Status: Unjudged}
	value, measured := subject.Median[target.Metric]
	if !measured {
		return verdict
	}
	if target.Against != Absolute {
		rival := row.best(subject, target.Against, target.Metric)
		if rival == nil || rival.Median[target.Metric] <= 0 {
			return verdict
		}
		verdict.Rival, value = rival.Name, value/rival.Median[target.Metric]
	}
	verdict.Value, verdict.Status = value, Met
	if target.Metric.worse(value, target.Limit) {
		verdict.Status = Missed
	}
	return verdict
}

func (m Metric) worse(a, b float64) bool {
	if m == Throughput {
		return a < b
	}
	return a > b
}

func (row *Row) best(subject *Entry, against string, metric Metric) (best *Entry) {
	for _, entry := range row.Entries {
		value, measured := entry.Median[metric]
		if measured && entry.answersTo(against, subject) && (best == nil || metric.worse(best.Median[metric], value)) {
			best = entry
		}
	}
	return best
}

func (e *Entry) answersTo(against string, subject *Entry) bool {
	switch against {
	case BestOther:
		return e.Role == NoProxy || e.Role == TCPPeer || e.Role == RESPPeer
	case BestPeer:
		return e.Role == TCPPeer || e.Role == RESPPeer
	case BestRESPPeer:
		return e.Role == RESPPeer
	case OwnBaseline:
		return e.Role == Baseline && e.Of == subject.Name
	}
	return e.Name == against
}

// standing is a Subject's cost on one row as a multiple of its rivals': below 1 is better, for any metric.
type standing struct {
	row           *Row
	subject       *Entry
	metric        Metric
	peer, parsing Verdict
}

// ranking lists each row that a peer ran too, worst first.
func (r *Report) ranking() (ranking []standing) {
	for _, row := range r.Rows {
		for _, subject := range row.subjects() {
			s := standing{row: row, subject: subject, metric: row.headlineFor(subject)}
			cost := func(against string) Verdict {
				verdict := row.compare(subject, Target{Metric: s.metric, Against: against})
				if s.metric == Throughput && verdict.Value > 0 {
					verdict.Value = 1 / verdict.Value
				}
				return verdict
			}
			s.peer, s.parsing = cost(BestPeer), cost(BestRESPPeer)
			if s.peer.Rival != "" {
				ranking = append(ranking, s)
			}
		}
	}
	slices.SortStableFunc(ranking, func(a, b standing) int { return cmp.Compare(b.peer.Value, a.peer.Value) })
	return ranking
}

// headlineFor falls back to throughput where CPU time cannot be measured.
func (row *Row) headlineFor(subject *Entry) Metric {
	if _, measured := subject.Median[row.Headline]; !measured && subject.Median != nil {
		return Throughput
	}
	return row.Headline
}

func (r *Report) count(status Status) (n int) {
	for _, row := range r.Rows {
		for _, verdict := range row.Verdicts {
			if verdict.Status == status {
				n++
			}
		}
	}
	return n
}
