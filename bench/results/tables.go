package results

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// table is cells of text, headings first. Both renderers draw the same ones.
type table [][]string

const absent = "-"

var columns = []Metric{Throughput, P50, P99, ProxyCPU, RedisCPU, RedisOutput, RedisCommands, Walks, IdleCPU, PeakMemory, WarmPeakMemory, ClientBytes}

func (m Metric) label() string {
	return map[Metric]string{
		Throughput: "throughput", P50: "p50", P99: "p99", ProxyCPU: "proxy CPU", RedisCPU: "Redis CPU",
		RedisCommands: "Redis commands", IdleCPU: "idle CPU", PeakMemory: "peak memory", ClientBytes: "memory a client",
		RedisOutput: "Redis output", Walks: "walks", WarmPeakMemory: "peak when warm",
	}[m]
}

func (m Metric) format(value float64) string {
	switch m {
	case Throughput:
		return humanize.Comma(int64(math.Round(value))) + "/s"
	case PeakMemory, WarmPeakMemory, ClientBytes, RedisOutput:
		return humanize.IBytes(uint64(max(value, 0)))
	case RedisCommands, Walks:
		return threeDigits(value)
	case IdleCPU:
		return fmt.Sprintf("%.3f%%", value)
	default:
		if value >= 1000 {
			return threeDigits(value/1000) + " ms"
		}
		return threeDigits(value) + " µs"
	}
}

func threeDigits(value float64) string {
	decimals := 0
	if value > 0 {
		decimals = max(0, 2-int(math.Floor(math.Log10(value))))
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func times(ratio float64) string {
	if ratio >= 0.1 && ratio < 10 {
		return fmt.Sprintf("%.2f×", ratio)
	}
	return threeDigits(ratio) + "×"
}

func (e *Entry) cell(metric Metric) string {
	if value, measured := e.Median[metric]; measured {
		return metric.format(value)
	}
	return absent
}

// spread is half the range of the rounds, as a share of their median.
func (e *Entry) spread(metric Metric) string {
	values := e.values(metric)
	if len(values) < 2 || e.Median[metric] <= 0 {
		return absent
	}
	return fmt.Sprintf("±%.0f%%", 50*(values[len(values)-1]-values[0])/e.Median[metric])
}

func (e *Entry) remark() string {
	switch {
	case e.Failure == "":
		return e.Note
	case e.failed():
		return "FAILED: " + e.Failure
	}
	return "cannot run: " + e.Failure
}

// figures has a line for each entry, and a column for each metric that one of them has.
func (row *Row) figures() table {
	shown := slices.DeleteFunc(slices.Clone(columns), func(metric Metric) bool {
		return !slices.ContainsFunc(row.Entries, func(e *Entry) bool { return e.cell(metric) != absent })
	})
	heading := []string{"via"}
	for _, metric := range shown {
		heading = append(heading, metric.label())
	}
	t := table{append(heading, "spread", "")}
	for _, entry := range row.Entries {
		line := []string{entry.Name}
		for _, metric := range shown {
			line = append(line, entry.cell(metric))
		}
		t = append(t, append(line, entry.spread(row.headlineFor(entry)), entry.remark()))
	}
	return t
}

// describe reads like "proxy CPU 0.48× predixy (at most 0.5×): met".
func (v Verdict) describe(nameSubject bool) string {
	bound, limit, value := "at most", fmt.Sprintf("%g×", v.Limit), times(v.Value)+" "+v.Rival
	if v.Metric == Throughput {
		bound = "at least"
	}
	switch {
	case v.Against == Absolute:
		limit, value = v.Metric.format(v.Limit), v.Metric.format(v.Value)
	case v.Against != v.Rival && v.Against != OwnBaseline:
		limit += " " + v.Against
	}
	text := fmt.Sprintf("%s %s (%s %s): %s", v.Metric.label(), value, bound, limit, v.Status)
	if v.Status == Unjudged {
		if v.Against == OwnBaseline {
			limit += " " + v.Against
		}
		text = fmt.Sprintf("%s (%s %s): %s", v.Metric.label(), bound, limit, v.Status)
	}
	if nameSubject {
		return v.Subject + ": " + text
	}
	return text
}

func (row *Row) verdicts(statuses ...Status) (lines []string) {
	for _, verdict := range row.Verdicts {
		if slices.Contains(statuses, verdict.Status) {
			lines = append(lines, verdict.describe(len(row.subjects()) > 1))
		}
	}
	return lines
}

func (s standing) name() string {
	if len(s.row.subjects()) > 1 {
		return s.row.Name + " (" + s.subject.Name + ")"
	}
	return s.row.Name
}

func (r *Report) rankingTable() table {
	t := table{{"row", "by", "respguard", "to best peer", "to best RESP proxy"}}
	ratio := func(v Verdict) string {
		if v.Rival == "" {
			return absent
		}
		return times(v.Value) + " " + v.Rival
	}
	for _, s := range r.ranking() {
		t = append(t, []string{s.name(), s.metric.label(), s.subject.cell(s.metric), ratio(s.peer), ratio(s.parsing)})
	}
	return t
}

// shortfalls lists the targets missed and the rows that failed.
func (r *Report) shortfalls() table {
	t := table{{"row", "falls short"}}
	for _, row := range r.Rows {
		for _, line := range row.verdicts(Missed) {
			t = append(t, []string{row.Name, line})
		}
		for _, entry := range row.Entries {
			if entry.failed() {
				t = append(t, []string{row.Name, entry.Name + " " + entry.remark()})
			}
		}
	}
	return t
}

func (r *Report) tally() string {
	return fmt.Sprintf("Targets: %d met, %d missed, %d not judged for want of a figure or a peer.",
		r.count(Met), r.count(Missed), r.count(Unjudged))
}

func (r *Report) conditions() string {
	sentences := []string{r.Machine + "."}
	if len(r.Software) > 0 {
		sentences = append(sentences, strings.Join(r.Software, ", ")+".")
	}
	return strings.Join(append(sentences, r.Notes...), " ")
}
