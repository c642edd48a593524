// Command bench compares respguard with direct access to Redis and with other
// proxies, or loads an endpoint of the user's. See README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/pflag"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/bench/rows"
)

func main() {

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe too ends in cleaning up
	context.AfterFunc(ctx, stop)   // a second signal ends the process at once
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// venue is where rows run: on servers that the benchmark starts, or on the user's endpoint.
type venue interface {
	// describe adds the software and the conditions.
	describe(ctx context.Context, report *results.Report)
	measure(ctx context.Context, row *rows.Row) ([]*results.Entry, error)
	close() error
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	o, err := parseOptions(args, out)
	switch {
	case err != nil:
		return err
	case o.list:
		return list(o.rows, out)
	case len(o.render) > 0:
		return render(o, out)
	}
	var place venue
	if o.target != "" {
		place, err = newRemote(ctx, o)
	} else {
		place, err = newLocal(ctx, o)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, place.close()) }()

	report := &results.Report{Started: time.Now().UTC().Truncate(time.Second), Command: o.command, Machine: rig.Machine()}
	report.Notes = []string{fmt.Sprintf("Medians of %s of %v.", english.Plural(o.rounds, "run", ""), o.duration)}
	place.describe(ctx, report)
	err = measureRows(ctx, o, place, report, out)
	if len(report.Rows) > 0 {
		err = errors.Join(err, conclude(o, report, out))
	}
	if failed := report.Failures(); len(failed) > 0 {
		err = errors.Join(err, fmt.Errorf("these rows failed: %s", strings.Join(failed, ", ")))
	}
	return err
}

func measureRows(ctx context.Context, o *options, place venue, report *results.Report, out io.Writer) error {
	if _, err := io.WriteString(out, report.Heading()); err != nil {
		return err
	}
	for _, row := range o.rows {
		entries, err := place.measure(ctx, row)
		if err != nil {
			return fmt.Errorf("%s: %w", row.Name, err)
		}
		result := &results.Row{Name: row.Name, Load: row.Describe, Headline: row.Headline, Entries: entries}
		if o.target == "" {
			result.Targets = row.Targets
		}
		report.Add(result)
		if _, err := io.WriteString(out, result.Text()); err != nil {
			return err
		}
	}
	return nil
}

func render(o *options, out io.Writer) error {
	report, err := results.Read(o.render)
	if err != nil {
		return err
	}
	text := report.Heading()
	for _, row := range report.Rows {
		text += row.Text()
	}
	_, err = io.WriteString(out, text)
	return errors.Join(err, conclude(o, report, out))
}

func conclude(o *options, report *results.Report, out io.Writer) error {
	_, err := io.WriteString(out, report.Summary())
	if o.jsonPath != "" {
		err = errors.Join(err, report.SaveJSON(o.jsonPath))
	}
	if o.markdownPath != "" {
		err = errors.Join(err, report.SaveMarkdown(o.markdownPath))
	}
	return err
}

func list(selected []*rows.Row, out io.Writer) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(columns, "GROUP\tROW\tLOAD") // Flush reports a failure
	for _, row := range selected {
		_, _ = fmt.Fprintf(columns, "%s\t%s\t%s\n", row.Group, row.Name, row.Describe)
	}
	return columns.Flush()
}
