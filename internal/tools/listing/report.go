package listing

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/respguard/respguard/internal/insight/advice"
	"github.com/respguard/respguard/internal/redis/keyname"
)

// Report is what scan and rdb found. Its JSON also has "keys", a list of BigKey.
type Report struct {
	Source string `json:"source"`
	// Complete is false after an interrupt or an error.
	Complete bool   `json:"complete"`
	Redacted bool   `json:"redacted"`
	Limits   Limits `json:"limits"`
	// BytesMeasure says in words what the figures in bytes are.
	BytesMeasure string      `json:"bytes_measure"`
	Notes        []string    `json:"notes"`
	Examined     Amount      `json:"examined"`
	Big          Amount      `json:"big"`
	NoTTL        Amount      `json:"big_without_ttl"`
	Types        []Total     `json:"types"`
	Patterns     []Total     `json:"patterns"`
	Shards       []Total     `json:"shards"`
	Avalanches   []Avalanche `json:"avalanches"`

	big *ranking
}

// Amount is a number of keys and their size.
type Amount struct {
	Keys  int64 `json:"keys"`
	Bytes Bytes `json:"bytes"`
}

// BigKey is one line of a report.
type BigKey struct {
	Key      Key      `json:"key"`
	DB       int      `json:"db"`
	Type     string   `json:"type"`
	Elements int64    `json:"elements"`
	Bytes    Bytes    `json:"bytes"`
	TTL      TTL      `json:"ttl_ms"`
	Pattern  Key      `json:"pattern"`
	Shard    Key      `json:"shard"`
	Advice   []string `json:"advice"`
}

// Keys yields the big keys, largest first.
func (r *Report) Keys(yield func(BigKey) bool) {
	for k := range r.big.all {
		pattern := k.Name
		if !r.Redacted {
			pattern = keyname.Pattern(k.Name)
		}
		if !yield(BigKey{
			Key: Key(k.Name), DB: k.DB, Type: k.Type, Elements: k.Elements, Bytes: Bytes(k.Bytes), TTL: k.TTL,
			Pattern: Key(pattern), Shard: r.Shards[k.Shard].Name,
			Advice: advice.For(advice.Facts{
				Type: k.Type, Elements: k.Elements, Bytes: k.Bytes, NoTTL: k.TTL == NoTTL, JSON: k.JSON,
				ElementLimit: r.Limits.Elements,
			}),
		}) {
			return
		}
	}
}

// Section is the value of a --section flag: one table of a report. The zero
// value means all that the format can hold.
type Section string

// The sections.
const (
	SectionKeys       Section = "keys"
	SectionTypes      Section = "types"
	SectionPatterns   Section = "patterns"
	SectionShards     Section = "shards"
	SectionAvalanches Section = "avalanches"
)

// Set implements pflag.Value.
func (s *Section) Set(name string) error {
	section := Section(strings.ToLower(name))
	if !slices.Contains([]Section{SectionKeys, SectionTypes, SectionPatterns, SectionShards, SectionAvalanches}, section) {
		return errors.New("want keys, types, patterns, shards or avalanches")
	}
	*s = section
	return nil
}

func (s *Section) String() string { return string(*s) }

// Type implements pflag.Value.
func (*Section) Type() string { return "name" }

// Write prints the report. JSON is always whole, and a CSV file holds one
// section: by default the keys.
func (r *Report) Write(w io.Writer, format Format, section Section) error {
	if err := r.big.failure(); err != nil {
		return err
	}
	var err error
	switch {
	case format == FormatJSON:
		err = r.writeJSON(w)
	case format == FormatCSV:
		columns, rows := r.table(cmp.Or(section, SectionKeys), FormatCSV)
		err = writeCSV(w, columns, rows)
	case section != "":
		columns, rows := r.table(section, FormatTable)
		err = writeText(w, columns, rows)
	default:
		err = r.writeOverview(w)
	}
	return cmp.Or(err, r.big.failure())
}

// writeJSON streams the keys, one a line, after everything else.
func (r *Report) writeJSON(w io.Writer) error {
	head, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // keeps its first error for Flush
	_, _ = out.Write(bytes.TrimSuffix(head, []byte("\n}")))
	_, _ = out.WriteString(",\n  \"keys\": [")
	separator := "\n    "
	for key := range r.Keys {
		line, err := json.Marshal(key)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator)
		_, _ = out.Write(line)
		separator = ",\n    "
	}
	_, _ = out.WriteString("\n  ]\n}\n")
	return out.Flush()
}

func (r *Report) table(section Section, format Format) (columns []string, rows iter.Seq[[]any]) {
	switch section {
	case SectionTypes:
		return totalsTable("type", r.Types)
	case SectionPatterns:
		return totalsTable("pattern", r.Patterns)
	case SectionShards:
		return totalsTable("shard", r.Shards)
	case SectionAvalanches:
		return []string{"at", "seconds", "keys", "pattern"}, rowsOf(slices.Values(r.Avalanches), func(a Avalanche) []any {
			return []any{a.At, a.Seconds, a.Keys, a.Pattern}
		})
	}
	columns = []string{"key", "db", "type", "elements", "bytes", "ttl_ms"}
	if r.Redacted {
		columns[0] = "redacted_key" // so that purge cannot take a pattern for a name
	}
	if format == FormatCSV {
		return append(columns, "pattern", "shard", "advice"), rowsOf(r.Keys, func(k BigKey) []any {
			return []any{k.Key, k.DB, k.Type, k.Elements, k.Bytes, k.TTL, k.Pattern, k.Shard.String(), strings.Join(k.Advice, " ")}
		})
	}
	if len(r.Shards) > 1 {
		columns = append(columns, "shard")
	}
	return columns, rowsOf(r.big.all, func(k *ranked) []any {
		row := []any{Key(k.Name), k.DB, k.Type, Known(k.Elements), Known(Bytes(k.Bytes)), k.TTL, r.Shards[k.Shard].Name}
		return row[:len(columns)]
	})
}

// Known returns the cell for a value whose zero means "not known".
func Known[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

func totalsTable(name string, totals []Total) ([]string, iter.Seq[[]any]) {
	return []string{name, "keys", "bytes", "big_keys"}, rowsOf(slices.Values(totals), func(t Total) []any {
		return []any{t.Name.String(), t.Keys, t.Bytes, t.BigKeys}
	})
}

func rowsOf[T any](items iter.Seq[T], row func(T) []any) iter.Seq[[]any] {
	return func(yield func([]any) bool) {
		items(func(item T) bool { return yield(row(item)) })
	}
}
