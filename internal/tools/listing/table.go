package listing

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"io"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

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
func (t Table) WriteText(w io.Writer) error { return writeText(w, t.Columns, slices.Values(t.Rows)) }

// WriteCSV prints a header and the rows, with numbers in full.
func (t Table) WriteCSV(w io.Writer) error { return writeCSV(w, t.Columns, slices.Values(t.Rows)) }

// writeText goes through rows twice, so that it need not hold them.
func writeText(w io.Writer, columns []string, rows iter.Seq[[]any]) error {
	header := make([]any, len(columns))
	for i, name := range columns {
		header[i] = strings.ToUpper(strings.ReplaceAll(strings.TrimSuffix(name, "_ms"), "_", " "))
	}
	widths, numeric := make([]int, len(columns)), make([]bool, len(columns))
	measure := func(row []any) bool {
		for i, cell := range row {
			text, number := textCell(cell)
			numeric[i] = numeric[i] || number
			widths[i] = max(widths[i], min(displayWidth(text), maxPadding))
		}
		return true
	}
	measure(header)
	rows(measure)

	out := bufio.NewWriter(w)
	var line []byte
	write := func(row []any) bool {
		line = line[:0]
		for i, cell := range row {
			text, _ := textCell(cell)
			padding := strings.Repeat(" ", max(widths[i]-displayWidth(text), 0))
			if numeric[i] {
				line = append(append(line, padding...), text...)
			} else {
				line = append(append(line, text...), padding...)
			}
			line = append(line, "  "...)
		}
		_, err := out.Write(append(bytes.TrimRight(line, " "), '\n'))
		return err == nil // Flush reports it
	}
	write(header)
	rows(write)
	return out.Flush()
}

func displayWidth(text string) int {
	if utf8.RuneCountInString(text) == len(text) {
		return len(text)
	}
	return uniseg.StringWidth(text)
}

func writeCSV(w io.Writer, columns []string, rows iter.Seq[[]any]) error {
	out := csv.NewWriter(w)
	if err := out.Write(columns); err != nil {
		return err
	}
	record := make([]string, 0, len(columns))
	for row := range rows {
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
