// Package listing prints what the commands find: tables that are safe in a
// terminal or a spreadsheet, and the big-key report that scan and rdb share.
package listing

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Format is the value of a --format flag. The zero value means FormatTable.
type Format string

// The output formats.
const (
	FormatTable Format = "table"
	FormatJSON  Format = "json"
	FormatCSV   Format = "csv"
)

// Set implements pflag.Value.
func (f *Format) Set(name string) error {
	switch format := Format(strings.ToLower(name)); format {
	case FormatTable, FormatJSON, FormatCSV:
		*f = format
		return nil
	default:
		return errors.New("want table, json or csv")
	}
}

func (f *Format) String() string {
	if *f == "" {
		return string(FormatTable)
	}
	return string(*f)
}

// Type implements pflag.Value.
func (*Format) Type() string { return "table|json|csv" }

// WriteJSON prints v as every --format json does.
func WriteJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// Exit codes other than 0 and the 1 of a plain error.
const (
	ExitFound       = 3   // a --fail-on condition was met
	ExitInterrupted = 130 // the output covers only what was done before the signal
)

// ExitError ends the program with Code. Err, if not nil, is the message.
type ExitError struct {
	Code int
	Err  error
}

func (e ExitError) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return e.Err.Error()
}

func (e ExitError) Unwrap() error { return e.Err }

// ExitCode returns Code, under the name that os/exec gives it.
func (e ExitError) ExitCode() int { return e.Code }
