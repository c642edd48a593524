package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

// report gathers what the summary under the table says.
type report struct {
	targets []string
	tried   int
	// These hold names of ways: by target, by target, and by reason.
	stalled, missed, unforeseen map[string][]string
	tooNew                      []string
	// failures are the errors of Redis and respguard, which mean that a row shows nothing.
	failures error
}

func newReport(targets []string) *report {
	return &report{targets: targets, stalled: map[string][]string{}, missed: map[string][]string{}, unforeseen: map[string][]string{}}
}

func (r *report) header() string {
	return results.MarkdownHeader(slices.Concat([]string{"way"}, r.targets, []string{"aims"}))
}

// add counts a way's trials, and returns its row.
func (r *report) add(w *way, trials []*trial) string {
	r.tried++
	cells := []string{w.name}
	if w.unforeseen != "" {
		cells[0] += " †"
		r.unforeseen[w.unforeseen] = append(r.unforeseen[w.unforeseen], w.name)
	}
	var verdicts []string
	for _, t := range trials {
		var lines []string
		for _, a := range t.attempts {
			lines = append(lines, a.describe())
			if a.outcome() == failed && t.product != rig.Predixy {
				r.failures = errors.Join(r.failures, fmt.Errorf("%s failed on %s: %q", a.client, t.name, a.errorText))
			}
		}
		cells = append(cells, strings.Join(lines, "\n"))
		if slices.ContainsFunc(t.attempts, attempt.tooLong) {
			r.stalled[t.name] = append(r.stalled[t.name], w.name)
		}
		if t.missed(w) {
			r.missed[t.name] = append(r.missed[t.name], w.name)
			verdicts = append(verdicts, t.name+": MISSED")
		} else if t.product == rig.Respguard {
			verdicts = append(verdicts, t.name+": met")
		}
	}
	return results.MarkdownRow(append(cells, strings.Join(verdicts, "\n")))
}

// describe is a line such as "31 / 33 ms, passed, hit: slow".
func (a attempt) describe() string {
	slowlog := "-"
	if a.slowlog > 0 {
		slowlog = fmt.Sprint(a.slowlog.Milliseconds())
	}
	text := fmt.Sprintf("%s / %d ms, %s", slowlog, a.ping/time.Millisecond, a.outcome())
	var rules []string
	for _, h := range a.hits {
		rules = append(rules, cmp.Or(h.Rule, "big key"))
	}
	if len(rules) > 0 {
		slices.Sort(rules)
		text += ", hit: " + strings.Join(slices.Compact(rules), ", ")
	}
	return text
}

func (r *report) summary() string {
	var b strings.Builder
	b.WriteString("\n" + results.MarkdownHeader([]string{"target", fmt.Sprintf("ways with a stall of %v or more", maxStall), "aim missed by"}))
	for _, name := range r.targets {
		var missed string
		if products[name] == rig.Respguard {
			missed = cmp.Or(strings.Join(r.missed[name], ", "), "none")
		}
		b.WriteString(results.MarkdownRow([]string{name, fmt.Sprintf("%d of %d", len(r.stalled[name]), r.tried), missed}))
	}
	for _, reason := range slices.Sorted(maps.Keys(r.unforeseen)) {
		fmt.Fprintf(&b, "\n† Cannot be foreseen: %s. %s\n", strings.Join(r.unforeseen[reason], ", "), reason)
	}
	if len(r.tooNew) > 0 {
		fmt.Fprintf(&b, "\nLeft out, since this server is too old for them: %s.\n", strings.Join(r.tooNew, ", "))
	}
	return b.String()
}
