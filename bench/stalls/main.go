// Command stalls tries every known way to stall Redis: directly, through
// predixy, and through respguard under two policies. See docs/stalls.md.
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

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe too ends in cleaning up
	context.AfterFunc(ctx, stop)   // a second signal ends the process at once
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "stalls:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parseOptions(args, out)
	if err != nil {
		return err
	}
	if o.list {
		return listWays(o.ways, out)
	}
	b := &benchmark{options: o}
	defer b.close()
	if err := b.start(ctx); err != nil {
		return err
	}

	var page strings.Builder
	out = io.MultiWriter(out, &page)
	r := newReport(o.targetNames)
	if _, err := io.WriteString(out, b.conditions()+r.header()); err != nil {
		return err
	}
	for _, w := range o.ways {
		if !b.build.AtLeast(w.since.major, w.since.minor) {
			r.tooNew = append(r.tooNew, w.name)
			continue
		}
		trials, err := b.try(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		if _, err := io.WriteString(out, r.add(w, trials)); err != nil {
			return err
		}
	}
	_, err = io.WriteString(out, r.summary())
	if o.markdownPath != "" {
		err = errors.Join(err, results.SaveInPage(o.markdownPath, page.String()))
	}
	return errors.Join(err, r.failures)
}

func (b *benchmark) conditions() string {
	server := "Redis"
	if b.build.IsValkey {
		server = "Valkey"
	}
	return fmt.Sprintf("Measured on %s with %s %s and keys of %s elements, on %s.\n\n",
		time.Now().UTC().Format(time.DateOnly), server, b.build.Version, humanize.Comma(int64(b.elements)), rig.Machine())
}

func listWays(ways []*way, out io.Writer) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, w := range ways {
		_, _ = fmt.Fprintf(columns, "%s\t%s\n", w.name, w.send) // Flush reports a failure
	}
	return columns.Flush()
}
