package results

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Heading says what was measured on, and how.
func (r *Report) Heading() string { return r.conditions() + "\n" }

// Text is the row's figures and targets, for a terminal.
func (row *Row) Text() string {
	text := fmt.Sprintf("\n%s: %s\n%s", row.Name, row.Load, row.figures().text())
	for _, line := range row.verdicts(Met, Missed, Unjudged) {
		text += "  > " + line + "\n"
	}
	return text
}

// Summary ranks the rows and lists those that fall short, for a terminal.
func (r *Report) Summary() string {
	var text string
	if ranking := r.rankingTable(); len(ranking) > 1 {
		text += "\nCost as a multiple of the best peer's, worst first (below 1 is better):\n" + ranking.text()
	}
	if r.count(Met)+r.count(Missed)+r.count(Unjudged) > 0 {
		text += "\n" + r.tally() + "\n"
	}
	if short := r.shortfalls(); len(short) > 1 {
		text += "\n" + short.text()
	}
	return text
}

func (t table) text() string {
	var aligned, text strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, line := range t {
		_, _ = fmt.Fprintln(columns, strings.Join(line, "\t")) // to memory
	}
	_ = columns.Flush()
	for line := range strings.Lines(aligned.String()) {
		text.WriteString("  " + strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}
