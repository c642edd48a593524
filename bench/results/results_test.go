package results

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func entry(name string, role Role, cpu ...float64) *Entry {
	e := &Entry{Name: name, Role: role}
	for _, value := range cpu {
		e.Samples = append(e.Samples, Sample{ProxyCPU: value, Throughput: 1000 / value})
	}
	return e
}

func example() *Report {
	failed := entry("twemproxy", RESPPeer, 0.1)
	failed.Failure = `answered "<b>|"`
	report := &Report{}
	report.Add(&Row{Name: "cheap", Headline: ProxyCPU, Entries: []*Entry{entry("respguard", Subject, 1), entry("predixy", RESPPeer, 4)}})
	report.Add(&Row{
		Name: "dear", Headline: ProxyCPU,
		Entries: []*Entry{entry("respguard", Subject, 9, 1, 2), entry("haproxy", TCPPeer, 1), entry("predixy", RESPPeer, 3, 5), failed},
		Targets: []Target{
			{ProxyCPU, BestRESPPeer, 0.5}, {ProxyCPU, BestPeer, 1}, {Throughput, "haproxy", 0.8},
			{ProxyCPU, "twemproxy", 1}, {ProxyCPU, Absolute, 3},
		},
	})
	return report
}

func TestJudgesMediansAndIgnoresAFailedPeer(t *testing.T) {
	report := example()
	want := []string{
		"proxy CPU 0.50× predixy (at most 0.5× best RESP proxy): met",
		"proxy CPU 2.00× haproxy (at most 1× best peer): MISSED",
		"throughput 0.50× haproxy (at least 0.8×): MISSED",
		"proxy CPU (at most 1× twemproxy): not judged",
		"proxy CPU 2.00 µs (at most 3.00 µs): met",
	}
	if got := report.Rows[1].verdicts(Met, Missed, Unjudged); !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	if ranking := report.ranking(); len(ranking) != 2 || ranking[0].row.Name != "dear" {
		t.Errorf("the worst row is not first: %+v", ranking)
	}
}

func TestMarkdownKeepsTheRestOfThePage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	if err := save(path, "# Before\n"+beginMark+"\nstale\n"+endMark+"\nAfter\n"); err != nil {
		t.Fatal(err)
	}
	if err := example().SaveMarkdown(path); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(path)
	page := string(data)
	if !strings.HasPrefix(page, "# Before\n") || !strings.HasSuffix(page, endMark+"\nAfter\n") ||
		strings.Contains(page, "stale") || !strings.Contains(page, "(page.svg)") || !strings.Contains(page, `&lt;b>\|`) {
		t.Errorf("the page is\n%s", page)
	}
}
