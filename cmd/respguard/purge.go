package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/tools/purge"
)

type purgeCommand struct {
	server               serverFlags
	from                 string
	rate                 count
	gradual, yes, dryRun bool
}

func newPurgeCommand() *cobra.Command {
	p := &purgeCommand{rate: purge.DefaultRate}
	cmd := &cobra.Command{
		Use:   "purge ADDR [KEY...]",
		Short: "Remove big keys without a stall",
		Long: `Shows the keys, asks, and removes them with UNLINK. With --gradual, or where UNLINK is not
allowed, it renames each to a tombstone and empties that in small paced batches. It is safe
to interrupt: the next run finishes the tombstones, and so does one with no keys.

A KEY is an exact name as reports print it, where \xHH is a byte; it is never a pattern.
ADDR is as for scan.`,
		Example: `  respguard purge redis.internal:6379 cart:42 cart:97
  respguard purge redis.internal:6379 --from big.csv --gradual --yes
  respguard purge redis.internal:6379    # only finish an interrupted purge`,
		Args: cobra.MinimumNArgs(1),
		RunE: p.run,
	}
	addConfigFlag(cmd)
	p.server.add(cmd, "the database of each KEY; with --from, take only that database's keys")
	flags := cmd.Flags()
	flags.StringVar(&p.from, "from", "", "take keys from a JSON or CSV report in this `file`, or - for standard input")
	flags.BoolVar(&p.gradual, "gradual", false, "remove elements in small batches instead of using UNLINK")
	flags.Var(&p.rate, "rate", "elements a second, when in batches; 0 for no limit")
	flags.BoolVarP(&p.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&p.dryRun, "dry-run", false, "only show what would be removed")
	return cmd
}

func (p *purgeCommand) run(cmd *cobra.Command, args []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	cfg, err := loadOfflineConfig(cmd)
	if err != nil {
		return err
	}
	if err := p.server.setUpstream(cmd, cfg, args[0]); err != nil {
		return err
	}
	targets, err := p.targets(cmd, cfg.Upstream.DB, args[1:])
	if err != nil {
		return err
	}
	servers, err := connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer servers.Close()

	plan, err := purge.NewPlan(ctx, servers, targets, p.from == "" && len(targets) == 0)
	if err != nil {
		return asInterrupt(ctx, err)
	}
	if err := plan.Write(out, servers.Layout); err != nil || p.dryRun || len(plan.Items) == 0 {
		return err
	}
	if !p.yes {
		question := fmt.Sprintf("Remove %s from %v for good?", listing.Count(int64(len(plan.Items)), "key"), cfg.Upstream)
		if err := confirm(cmd, question); err != nil {
			return asInterrupt(ctx, err)
		}
	}

	removed, err := plan.Run(ctx, servers, purge.Options{Gradual: p.gradual, Rate: int(p.rate), Log: out, Progress: cmd.ErrOrStderr()})
	fmt.Fprintf(out, "Removed %d of %s.\n", removed, listing.Count(int64(len(plan.Items)), "key"))
	if errors.Is(err, context.Canceled) {
		return listing.ExitError{Code: listing.ExitInterrupted, Err: errors.New("interrupted: run the same command again to finish")}
	}
	return err
}

func (p *purgeCommand) targets(cmd *cobra.Command, db int, names []string) (targets []purge.Target, err error) {
	if p.from != "" {
		input, err := openInput(cmd, p.from)
		if err != nil {
			return nil, err
		}
		defer input.Close()
		if targets, err = purge.ReadReport(input, db); err != nil {
			return nil, fmt.Errorf("%s: %w", inputName(p.from), err)
		}
		if db != 0 || cmd.Flags().Changed("db") {
			targets = slices.DeleteFunc(targets, func(t purge.Target) bool { return t.DB != db })
		}
	}
	for _, name := range names {
		targets = append(targets, purge.Target{DB: db, Key: keyname.Parse(name)})
	}
	return targets, nil
}

// confirm returns nil only if the answer is yes.
func confirm(cmd *cobra.Command, question string) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		lines := bufio.NewScanner(cmd.InOrStdin())
		lines.Scan()
		answers <- strings.ToLower(strings.TrimSpace(lines.Text()))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return errors.New("nothing was removed: answer y, or give --yes")
}
