package purge

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
)

const (
	// maxReportBytes is room for some millions of keys.
	maxReportBytes = 1 << 30
	// maxTitleLines is how far down a CSV file its header may be.
	maxTitleLines = 50
)

var errRedacted = errors.New("its names are reduced to patterns: make it again without redact_keys")

// ReadReport returns the keys in the JSON or CSV output of scan, rdb or report.
// One that names no database is in defaultDB. A row that is not understood is
// an error: a guess could remove the wrong key.
func ReadReport(r io.Reader, defaultDB int) ([]Target, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxReportBytes+1))
	switch start := bytes.TrimSpace(text); {
	case err != nil:
		return nil, err
	case len(text) > maxReportBytes:
		return nil, errors.New("it is larger than 1 GiB: make it again with --top")
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case start[0] == '{' || start[0] == '[':
		return readJSON(text, defaultDB)
	}
	return readCSV(string(text), defaultDB)
}

// row is one key of a report, still as text.
type row struct {
	Key  *string     `json:"key"`
	DB   json.Number `json:"db"`
	Type string      `json:"type"`
	// The proxy's report also lists KEYS patterns, scripts and the start of very long names.
	Kind string `json:"kind"`
	Cut  bool   `json:"cut"`
}

func (r row) appendTo(targets []Target, defaultDB int) ([]Target, error) {
	switch {
	case r.Kind != "" && r.Kind != "key":
		return targets, nil
	case r.Key == nil:
		return nil, errors.New(`it has no "key"`)
	case r.Cut:
		return nil, errors.New("the key's name is cut short: take it from respguard scan")
	case strings.ContainsRune(*r.Key, utf8.RuneError):
		return nil, fmt.Errorf("the key %s is not in UTF-8: save the file as UTF-8", keyname.Printable(*r.Key))
	}
	t := Target{DB: defaultDB, Key: keyname.Parse(*r.Key), Type: strings.TrimSpace(r.Type)}
	if r.DB != "" {
		// A spreadsheet may give a whole number decimals.
		db, err := strconv.ParseFloat(strings.Replace(string(r.DB), ",", ".", 1), 64)
		if err != nil || db < 0 || db > math.MaxInt32 || db != math.Trunc(db) {
			return nil, fmt.Errorf("db is %q, not the number of a database", r.DB)
		}
		t.DB = int(db)
	}
	return append(targets, t), nil
}

// readJSON also takes what jq makes of a report: a list of its keys, or a series of them.
func readJSON(text []byte, defaultDB int) (targets []Target, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for entry := 1; len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0; {
		var value struct {
			row
			Keys     []row `json:"keys"`
			Redacted bool  `json:"redacted"`
		}
		var into any = &value
		if bytes.TrimSpace(text[decoder.InputOffset():])[0] == '[' {
			into = &value.Keys
		}
		if err := decoder.Decode(into); err != nil {
			return nil, jsonError(text, err)
		}
		switch {
		case value.Redacted:
			return nil, errRedacted
		case value.Keys == nil && value.Key == nil:
			return nil, errors.New(`it has no list named "keys"`)
		case value.Keys == nil:
			value.Keys = []row{value.row}
		}
		for _, r := range value.Keys {
			if targets, err = r.appendTo(targets, defaultDB); err != nil {
				return nil, fmt.Errorf("entry %d: %w", entry, err)
			}
			entry++
		}
	}
	return targets, nil
}

func jsonError(text []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(text[:min(syntax.Offset, int64(len(text)))], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf(`it holds a JSON %s where a report has none (at "%s")`, wrong.Value, strings.ReplaceAll(wrong.Field, "row.", ""))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("its JSON is cut short")
	}
	return err
}

func newCSVReader(text string, separator rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

// trimmed removes the spaces around each cell. That cannot change a key, since a report escapes a
// space at either end of one.
func trimmed(record []string) []string {
	for i := range record {
		record[i] = strings.TrimSpace(record[i])
	}
	return record
}

// findHeader skips any title lines, and returns the first row with a cell named "key" and the text
// after it. The separator with which that row parses is the file's.
func findHeader(text string) (header []string, separator rune, rest string, line int, err error) {
	rest = text
	for rest != "" && line < maxTitleLines {
		var first string
		first, rest, _ = strings.Cut(rest, "\n")
		line++
		for _, separator := range ",;\t|" {
			header, _ := newCSVReader(strings.ToLower(first), separator).Read() // a title need not parse
			if slices.Contains(trimmed(header), "redacted_key") {
				return nil, 0, "", 0, errRedacted
			}
			if slices.Contains(header, "key") {
				return header, separator, rest, line, nil
			}
		}
	}
	return nil, 0, "", 0, errors.New(`it is not JSON, nor CSV with a column named "key": make it with --format json or --format csv`)
}

func readCSV(text string, defaultDB int) (targets []Target, err error) {
	header, separator, rest, headerLine, err := findHeader(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text))
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"key", "db", "type"} {
		if slices.Contains(header[slices.Index(header, name)+1:], name) {
			return nil, fmt.Errorf("line %d: two columns are named %q", headerLine, name)
		}
	}
	// Blank lines keep the reader's line numbers those of the file.
	reader := newCSVReader(strings.Repeat("\n", headerLine)+rest, separator)
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return targets, nil
		}
		if err != nil {
			return nil, err
		}
		if targets, err = appendRecord(targets, header, trimmed(record), defaultDB); err != nil {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func appendRecord(targets []Target, header, record []string, defaultDB int) ([]Target, error) {
	cell := func(name string) string {
		if i := slices.Index(header, name); i >= 0 && i < len(record) {
			return record[i]
		}
		return ""
	}
	key := cell("key")
	r := row{Key: &key, DB: json.Number(cell("db")), Type: keyname.Parse(cell("type")), Kind: cell("kind"), Cut: strings.EqualFold(cell("cut"), "true")}
	switch {
	case !hitIsOnKey(cell("rule"), cell("command")):
		return targets, nil
	case key == "" && r.Type == "": // a blank row; the empty key has a type
		return targets, nil
	case r.Type == "" && slices.Contains(header, "type") && strings.EqualFold(key, "total"): // a spreadsheet's sums
		return targets, nil
	case slices.EqualFunc(header, record, strings.EqualFold): // two reports, one after the other
		return targets, nil
	case len(record) > len(header) && strings.Join(record[len(header):], "") != "":
		return nil, fmt.Errorf("it has %d cells under %d columns: put a key that holds the separator in quotes", len(record), len(header))
	case r.DB == "" && slices.Contains(header, "db"):
		return nil, fmt.Errorf("%s has no db: fill it in, or remove the row", keyname.Printable(key))
	}
	return r.appendTo(targets, defaultDB)
}

// hitIsOnKey reports whether a row of the proxy's CSV names a key, not a pattern or a script. The
// CSV has no "kind" column to say so.
func hitIsOnKey(rule, commandName string) bool {
	isScript := commandName != "" && command.Lookup([][]byte{[]byte(commandName)}).Flags.Has(command.Script)
	return !slices.Contains([]string{config.RuleKeys, config.RuleDenied, config.RuleSlow, config.RuleThrottle}, rule) && !isScript
}
