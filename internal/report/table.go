package report

import (
	"bufio"
	"encoding/csv"
	"io"
	"strings"

	"github.com/rivo/uniseg"
)

// maxPadding keeps one very long name from widening every row.
const maxPadding = 60

// Table is rows of cells under named columns.
//
// A cell is a Key, Bytes, TTL, int, int64, uint64, float64, time.Time, nil (not
// known), or anything else that fmt can print. Text is never trusted: nothing
// in a cell can move a terminal's cursor or run as a spreadsheet's formula.
type Table struct {
	Columns []string // snake_case, as in JSON
	Rows    [][]any  // each as long as Columns
}

// WriteText prints aligned columns, with numbers to the right.
func (t Table) WriteText(w io.Writer) error {
	header := make([]string, len(t.Columns))
	widths := make([]int, len(t.Columns))
	numeric := make([]bool, len(t.Columns))
	for i, name := range t.Columns {
		header[i] = strings.ToUpper(strings.ReplaceAll(strings.TrimSuffix(name, "_ms"), "_", " "))
		widths[i] = len(header[i])
	}
	lines := append(make([][]string, 0, len(t.Rows)+1), header)
	for _, row := range t.Rows {
		line := make([]string, len(row))
		for i, cell := range row {
			text, number := textCell(cell)
			line[i] = text
			numeric[i] = numeric[i] || number
			widths[i] = max(widths[i], min(uniseg.StringWidth(text), maxPadding))
		}
		lines = append(lines, line)
	}

	out := bufio.NewWriter(w)
	for _, line := range lines {
		for i, text := range line {
			padding := strings.Repeat(" ", max(widths[i]-uniseg.StringWidth(text), 0))
			if numeric[i] {
				line[i] = padding + text
			} else {
				line[i] = text + padding
			}
		}
		_, _ = out.WriteString(strings.TrimRight(strings.Join(line, "  "), " ") + "\n") // Flush reports it
	}
	return out.Flush()
}

// WriteCSV prints a header and the rows, with numbers in full.
func (t Table) WriteCSV(w io.Writer) error {
	out := csv.NewWriter(w)
	if err := out.Write(t.Columns); err != nil {
		return err
	}
	record := make([]string, 0, len(t.Columns))
	for _, row := range t.Rows {
		record = record[:0]
		for _, cell := range row {
			record = append(record, csvCell(cell))
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}
