package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/tools/check"
	"github.com/respguard/respguard/internal/tools/listing"
)

type checkFlags struct {
	format          listing.Format
	offline, strict bool
	fix             bool
	explain         string
	asker           check.Asker
	clientIP        net.IP
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test the config and the server, or explain what would happen to a command",
		Long: `Check takes the settings that serve takes. It validates them, then reports on the server: version,
role, topology, whether probes, UNLINK and SLOWLOG are permitted, and the settings that make big
keys worse, each with its fix. Without --fix it changes nothing.

--fix first turns the lazyfree settings on, on every primary and replica, and has each server
that it changed save its running configuration with CONFIG REWRITE.

It exits with 1 on a failure, and with --strict with 3 on a warning.`,
		Example: `  respguard check --upstream redis.internal:6379
  respguard check --upstream redis.internal:6379 --fix # turn the lazyfree settings on
  respguard check --config respguard.yml --offline     # the file alone, as in CI
  respguard check --explain 'HGETALL cart:1'           # probes the key; does not run the command
  respguard check --explain 'KEYS *' --user reports    # with that user's exemptions`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("check takes no arguments: name the server with --upstream and a file with --config, and put --explain's command in quotes")
			}
			return nil
		},
		RunE: f.run,
	}
	flags := cmd.Flags()
	config.AddFlags(flags)
	flags.Var(&f.format, "format", "table or json")
	flags.BoolVar(&f.offline, "offline", false, "check the config alone, and connect to nothing")
	flags.BoolVar(&f.fix, "fix", false, "turn the lazyfree settings on, on every primary and replica")
	flags.BoolVar(&f.strict, "strict", false, "exit with 3 if there is a warning")
	flags.StringVar(&f.explain, "explain", "", "say what would happen to this `command`, and why, without running it")
	flags.StringVar(&f.asker.User, "user", "", "for --explain: the client's ACL `user` (default: the upstream's login)")
	flags.StringVar(&f.asker.Name, "client-name", "", "for --explain: the client's `name`")
	flags.IPVar(&f.clientIP, "client-ip", net.IPv4(127, 0, 0, 1), "for --explain: the client's `address`")
	flags.IntVar(&f.asker.DB, "db", 0, "for --explain: the client's database `number`")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, _ []string) error {
	if err := f.validate(cmd); err != nil {
		return listing.ExitError{Code: exitUsage, Err: err}
	}
	source := config.NewSource(cmd.Flags())
	cfg, err := source.Load()
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("explain") {
		return f.runExplain(cmd, cfg)
	}

	var found check.Report
	found.Config(cfg, source, time.Now())
	if f.fix {
		found.Fix(cmd.Context(), cfg)
	}
	if !f.offline {
		found.Servers(cmd.Context(), cfg)
	}
	switch err := f.print(cmd, &found); {
	case err != nil:
		return err
	case cmd.Context().Err() != nil:
		return listing.ExitError{Code: listing.ExitInterrupted}
	case found.Count(check.Fail) > 0:
		return listing.ExitError{Code: exitFailure}
	case found.Count(check.Warn) > 0 && f.strict:
		return listing.ExitError{Code: listing.ExitFound}
	}
	return nil
}

func (f *checkFlags) validate(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	switch {
	case f.format == listing.FormatCSV:
		return errors.New("--format: check prints table or json")
	case given("explain") && (f.offline || f.strict):
		return errors.New("--explain goes with neither --offline nor --strict")
	case f.fix && (f.offline || given("explain")):
		return errors.New("--fix goes with neither --offline nor --explain")
	case !given("explain") && (given("user") || given("client-name") || given("client-ip") || given("db")):
		return errors.New("--user, --client-name, --client-ip and --db go with --explain")
	case f.asker.DB < 0:
		return errors.New("--db cannot be negative")
	}
	return nil
}

func (f *checkFlags) runExplain(cmd *cobra.Command, cfg *config.Config) error {
	args, err := check.SplitCommand(f.explain)
	if err != nil {
		return listing.ExitError{Code: exitUsage, Err: fmt.Errorf("--explain: %w", err)}
	}
	f.asker.IP, _ = netip.AddrFromSlice(f.clientIP)
	explanation, err := check.Explain(cmd.Context(), cfg, args, f.asker)
	if err != nil {
		return fmt.Errorf("cannot ask Redis what the command would cost: %w", err)
	}
	return f.print(cmd, explanation)
}

func (f *checkFlags) print(cmd *cobra.Command, result interface{ WriteText(io.Writer) error }) error {
	if f.format == listing.FormatJSON {
		return listing.WriteJSON(cmd.OutOrStdout(), result)
	}
	return result.WriteText(cmd.OutOrStdout())
}
