package results

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The generated part of a Markdown page lies between these lines.
const (
	beginMark = "<!-- bench:begin -->"
	endMark   = "<!-- bench:end -->"
)

// SaveMarkdown writes the report into the page at path, and its chart beside
// it as an SVG file of the same name.
func (r *Report) SaveMarkdown(path string) error {
	var image string
	if ranking := r.ranking(); len(ranking) > 0 {
		chartPath := strings.TrimSuffix(path, filepath.Ext(path)) + ".svg"
		if err := save(chartPath, chart(ranking)); err != nil {
			return err
		}
		image = fmt.Sprintf("![%s](%s)\n\n", chartTitle, url.PathEscape(filepath.Base(chartPath)))
	}
	return SaveInPage(path, r.markdown(image))
}

// SaveInPage replaces the generated part of the Markdown page at path, or adds
// one at the end, and keeps the rest.
func SaveInPage(path, generated string) error {
	page, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	before, rest, begun := strings.Cut(string(page), beginMark)
	_, after, ended := strings.Cut(rest, endMark)
	switch {
	case begun && !ended:
		return fmt.Errorf("%s has %s with no %s after it", path, beginMark, endMark)
	case !begun && before != "":
		before, after = strings.TrimRight(before, "\r\n")+"\n\n", "\n"
	case !begun:
		after = "\n"
	}
	return save(path, before+beginMark+"\n"+generated+endMark+after)
}

func (r *Report) markdown(image string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\n```sh\n%s\n```\n\n%s", escape(r.conditions()), r.Command, image)
	b.WriteString("Each line shows the metric that ranks the row. CPU is per operation; latency is per round trip, " +
		"which is a whole pipeline. \"cannot\" marks a peer that cannot run the row.\n\n")
	b.WriteString(r.overview().markdown())
	fmt.Fprintf(&b, "\n%s\n\n", r.tally())
	if short := r.shortfalls(); len(short) > 1 {
		b.WriteString(short.markdown() + "\n")
	}
	b.WriteString("<details><summary>Every figure</summary>\n\n")
	for _, row := range r.Rows {
		fmt.Fprintf(&b, "**%s**\n\n%s\n", escape(row.Name), row.figures().markdown())
	}
	b.WriteString("</details>\n")
	return b.String()
}

// overview has a line for each row, and a column for each proxy.
func (r *Report) overview() table {
	var names []string
	for _, row := range r.Rows {
		for _, entry := range row.Entries {
			if entry.Role != Baseline && !slices.Contains(names, entry.Name) {
				names = append(names, entry.Name)
			}
		}
	}
	t := table{slices.Concat([]string{"row", "load", "metric"}, names, []string{"targets"})}
	for _, row := range r.Rows {
		metric := row.Headline
		if subjects := row.subjects(); len(subjects) > 0 {
			metric = row.headlineFor(subjects[0])
		}
		cells := slices.Repeat([]string{absent}, len(names))
		for _, entry := range row.Entries {
			if i := slices.Index(names, entry.Name); i >= 0 {
				switch {
				case entry.failed():
					cells[i] = "FAILED"
				case entry.Failure != "":
					cells[i] = "cannot"
				default:
					cells[i] = entry.cell(metric)
				}
			}
		}
		targets := strings.Join(row.verdicts(Met, Missed, Unjudged), "\n")
		t = append(t, slices.Concat([]string{row.Name, row.Load, metric.label()}, cells, []string{targets}))
	}
	return t
}

// escape keeps text as text: a failure quotes what a server said.
var escape = strings.NewReplacer(
	`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "[", `\[`, "$", `\$`, "<", "&lt;", "&", "&amp;", "\n", "<br>",
).Replace

func (t table) markdown() string {
	var b strings.Builder
	b.WriteString(MarkdownHeader(t[0]))
	for _, line := range t[1:] {
		b.WriteString(MarkdownRow(line))
	}
	return b.String()
}

// MarkdownHeader begins a table.
func MarkdownHeader(headings []string) string {
	return MarkdownRow(headings) + strings.Repeat("|---", len(headings)) + "|\n"
}

// MarkdownRow is one line of a table, whose cells stay text.
func MarkdownRow(cells []string) string {
	var b strings.Builder
	for _, cell := range cells {
		b.WriteString("| " + escape(cell) + " ")
	}
	return b.String() + "|\n"
}
