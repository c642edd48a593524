package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/tools/report"
)

type reportFlags struct {
	format     listing.Format
	by         string
	limit      int
	failOn     []string
	exemptions bool
	throttles  bool
	token      string
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [ADMIN_URL...]",
		Short: "Show what running proxies blocked or would block, and who sent it",
		Long: `Report merges the hits of one or more running proxies, counted from their start.
Without an address it reads $RESPGUARD_ADMIN, or else ` + config.Default().Admin + `.

It exits with 3 if --fail-on is met, and with 1 if any proxy could not be read.`,
		Example: `  respguard report
  respguard report proxy-a:9380 proxy-b:9380 --by pattern
  respguard report --fail-on would_block   # gate a staging pipeline
  respguard report --exemptions            # YAML that lets today's traffic through
  respguard report --throttles             # YAML that slows the heaviest keys and clients`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.Var(&f.format, "format", "table, json or csv")
	flags.StringVar(&f.by, "by", "key", "a row for each key or pattern")
	flags.IntVar(&f.limit, "limit", 50, "rows of the table; 0 for all")
	flags.StringSliceVar(&f.failOn, "fail-on", nil, "exit with 3 if any hit has this `action`: blocked, would_block, rewritten, would_rewrite, delayed, would_delay or observed; or this rule, such as slow")
	flags.BoolVar(&f.exemptions, "exemptions", false, "print the exemptions that would let through what the policy in force would refuse")
	flags.BoolVar(&f.throttles, "throttles", false, "print a throttle for each of the heaviest keys and clients")
	flags.StringVar(&f.token, "token", "", "the proxies' admin token (default $RESPGUARD_ADMIN_TOKEN)")
	return cmd
}

func (f *reportFlags) run(cmd *cobra.Command, addresses []string) error {
	failOn, err := f.check(cmd)
	if err != nil {
		return listing.ExitError{Code: exitUsage, Err: err}
	}
	if len(addresses) == 0 {
		addresses = []string{cmp.Or(os.Getenv("RESPGUARD_ADMIN"), config.Default().Admin)}
	}
	merged, err := f.fetchAndPrint(cmd, addresses)
	if merged == nil {
		return err
	}
	for _, condition := range failOn {
		if n := merged.Matching(condition); n > 0 {
			return listing.ExitError{Code: listing.ExitFound, Err: errors.Join(fmt.Errorf("hits with %s: %d", condition, n), err)}
		}
	}
	return err
}

func (f *reportFlags) check(cmd *cobra.Command) (failOn []report.Condition, err error) {
	switch {
	case f.by != "key" && f.by != "pattern":
		return nil, fmt.Errorf("--by %q: use key or pattern", f.by)
	case f.limit < 0:
		return nil, errors.New("--limit cannot be negative")
	case f.exemptions && cmd.Flags().Changed("format"):
		return nil, errors.New("--exemptions prints YAML: leave out --format")
	case f.throttles && (f.exemptions || cmd.Flags().Changed("format")):
		return nil, errors.New("--throttles prints YAML of its own: leave out --format and --exemptions")
	case len(f.failOn) == 0 && cmd.Flags().Changed("fail-on"):
		return nil, errors.New("--fail-on is empty: name an action, such as would_block")
	}
	failOn = make([]report.Condition, len(f.failOn))
	for i, name := range f.failOn {
		failOn[i], err = report.ParseCondition(strings.TrimSpace(name))
		if err != nil {
			return nil, fmt.Errorf("--fail-on: %w", err)
		}
	}
	return failOn, nil
}

// fetchAndPrint returns no report if no proxy could be read.
func (f *reportFlags) fetchAndPrint(cmd *cobra.Command, addresses []string) (*report.Report, error) {
	token := cmp.Or(f.token, os.Getenv("RESPGUARD_ADMIN_TOKEN"))
	if f.exemptions {
		merged, refusals, err := report.FetchRefusals(cmd.Context(), addresses, token)
		if merged != nil {
			err = errors.Join(err, refusals.WriteExemptions(cmd.OutOrStdout()))
		}
		return merged, err
	}
	merged, err := report.Fetch(cmd.Context(), addresses, token)
	if merged != nil {
		err = errors.Join(err, f.print(cmd, merged))
	}
	return merged, err
}

func (f *reportFlags) print(cmd *cobra.Command, merged *report.Report) error {
	out, view := cmd.OutOrStdout(), report.View{ByPattern: f.by == "pattern", Limit: f.limit}
	if f.throttles {
		return merged.WriteThrottles(out)
	}
	switch f.format {
	case listing.FormatJSON:
		return listing.WriteJSON(out, merged)
	case listing.FormatCSV:
		return merged.WriteCSV(out, view)
	default:
		return merged.WriteText(out, view)
	}
}
