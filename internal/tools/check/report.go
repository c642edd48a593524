package check

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/tools/listing"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK   Level = "ok"
	Note Level = "note" // worth knowing; nothing needs to change
	Warn Level = "warn" // the proxy runs, but big keys hurt more than they must
	Fail Level = "fail" // the proxy cannot run, or the check could not
)

// Finding is one line of a report.
type Finding struct {
	Level Level    `json:"level"`
	Topic string   `json:"topic"`
	Text  string   `json:"text"`
	Fix   string   `json:"fix,omitempty"`
	Nodes []string `json:"nodes,omitempty"` // set when it holds for only some of the servers
}

// Report is what a check found, in the order of reading.
type Report struct {
	Findings []Finding `json:"findings"`
}

func (r *Report) add(level Level, topic, format string, args ...any) *Finding {
	r.Findings = append(r.Findings, Finding{Level: level, Topic: topic, Text: fmt.Sprintf(format, args...)})
	return &r.Findings[len(r.Findings)-1]
}

// Count returns the number of findings at a level.
func (r *Report) Count(level Level) int {
	count := 0
	for _, finding := range r.Findings {
		if finding.Level == level {
			count++
		}
	}
	return count
}

// merge adds the reports of several servers. What they share is said once.
func (r *Report) merge(nodes []string, reports []Report) {
	var merged []Finding
	var topics []string
	for i, nodeReport := range reports {
		for _, finding := range nodeReport.Findings {
			at := slices.IndexFunc(merged, func(f Finding) bool { return f.Topic == finding.Topic && f.Text == finding.Text })
			if at < 0 {
				at, merged = len(merged), append(merged, finding)
			}
			merged[at].Nodes = append(merged[at].Nodes, nodes[i])
			if !slices.Contains(topics, finding.Topic) {
				topics = append(topics, finding.Topic)
			}
		}
	}
	slices.SortStableFunc(merged, func(a, b Finding) int { return slices.Index(topics, a.Topic) - slices.Index(topics, b.Topic) })
	for _, finding := range merged {
		if len(finding.Nodes) == len(nodes) {
			finding.Nodes = nil
		}
		r.Findings = append(r.Findings, finding)
	}
}

// WriteText prints the report for people. A server's words are untrusted, so they are made printable.
func (r *Report) WriteText(w io.Writer) error {
	const maxNodes = 6
	var text strings.Builder
	line := func(level Level, topic, words string) {
		fmt.Fprintf(&text, "%-4s  %-11s  %s\n", level, topic, keyname.Printable(words))
	}
	for _, finding := range r.Findings {
		line(finding.Level, finding.Topic, finding.Text)
		if extra := len(finding.Nodes) - maxNodes; extra > 0 {
			line("", "", fmt.Sprintf("on %s and %d more", strings.Join(finding.Nodes[:maxNodes], ", "), extra))
		} else if len(finding.Nodes) > 0 {
			line("", "", "on "+strings.Join(finding.Nodes, ", "))
		}
		if finding.Fix != "" {
			line("", "", "fix: "+finding.Fix)
		}
	}
	fmt.Fprintf(&text, "\n%s, %s\n", listing.Count(int64(r.Count(Fail)), "failure"), listing.Count(int64(r.Count(Warn)), "warning"))
	_, err := io.WriteString(w, text.String())
	return err
}
