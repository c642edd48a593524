package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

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
	keep                 count
	trim                 purge.Trim
}

func newPurgeCommand() *cobra.Command {
	p := &purgeCommand{rate: purge.DefaultRate, trim: purge.Trim{End: purge.Tail}}
	cmd := &cobra.Command{
		Use:   "purge ADDR [KEY...]",
		Short: "Remove or trim big keys without a stall",
		Long: `Shows the keys, asks, and removes them with UNLINK. With --gradual, or where UNLINK is not
allowed, it renames each to a tombstone and empties that in small paced batches. It is safe
to interrupt: the next run finishes the tombstones, and so does one with no keys.

With --keep or --older-than it trims the keys instead, in place and in the same small batches.
--keep keeps the tail: a list's right end, where RPUSH adds, a sorted set's highest scores and
a stream's newest entries. For a list that LPUSH fills, or the lowest scores, add --keep-end head.
A stream is trimmed no further than the first entry that a consumer group still needs.

A KEY is an exact name as reports print it, where \xHH is a byte; it is never a pattern.
ADDR is as for scan.`,
		Example: `  respguard purge redis.internal:6379 cart:42 cart:97
  respguard purge redis.internal:6379 --from big.csv --gradual --yes
  respguard purge redis.internal:6379 feed:7 --keep 1000 --keep-end head
  respguard purge redis.internal:6379 events --older-than 7d
  respguard purge redis.internal:6379    # only finish an interrupted purge`,
		Args: cobra.MinimumNArgs(1),
		RunE: p.run,
	}
	addConfigFlag(cmd)
	p.server.add(cmd, "the database of each KEY; with --from, take only that database's keys")
	flags := cmd.Flags()
	flags.StringVar(&p.from, "from", "", "take keys from a JSON or CSV report in this `file`, or - for standard input")
	flags.BoolVar(&p.gradual, "gradual", false, "remove elements in small batches instead of using UNLINK")
	flags.Var(&p.keep, "keep", "trim each list, sorted set or stream to this many elements")
	flags.Var(&p.trim.End, "keep-end", "the end that --keep keeps: tail (RPUSH's end, the highest scores) or head (LPUSH's end, the lowest)")
	flags.Var((*age)(&p.trim.OlderThan), "older-than", "trim each stream's entries that are older than this by Redis's clock, as in 90m, 12h or 7d")
	flags.BoolVar(&p.trim.DropUnacked, "drop-unacked", false, "also trim stream entries that a consumer group has yet to read or acknowledge")
	flags.Var(&p.rate, "rate", "elements a second, when in batches; 0 for no limit")
	flags.BoolVarP(&p.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&p.dryRun, "dry-run", false, "only show what would be removed")
	return cmd
}

func (p *purgeCommand) run(cmd *cobra.Command, args []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	if err := p.validate(cmd, args[1:]); err != nil {
		return listing.ExitError{Code: exitUsage, Err: err}
	}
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

	var plan *purge.Plan
	if trims(cmd) {
		p.trim.Keep = int64(p.keep)
		plan, err = purge.NewTrimPlan(ctx, servers, targets, p.trim)
	} else {
		plan, err = purge.NewPlan(ctx, servers, targets, p.from == "" && len(targets) == 0)
	}
	if err != nil {
		return asInterrupt(ctx, err)
	}
	var refused error
	if len(plan.Refused) > 0 {
		refused = fmt.Errorf("%s cannot be trimmed", listing.Count(int64(len(plan.Refused)), "key"))
	}
	if err := plan.Write(out, servers.Layout); err != nil || p.dryRun || len(plan.Items) == 0 {
		return cmp.Or(err, refused)
	}
	if !p.yes {
		keys := listing.Count(int64(len(plan.Items)), "key")
		question := fmt.Sprintf("Remove %s from %v for good?", keys, cfg.Upstream)
		if trims(cmd) {
			question = fmt.Sprintf("Trim %s on %v, and lose the other elements for good?", keys, cfg.Upstream)
		}
		if err := confirm(cmd, question); err != nil {
			return asInterrupt(ctx, err)
		}
	}

	_, err = plan.Run(ctx, servers, purge.Options{Gradual: p.gradual, Rate: int(p.rate), Log: out, Progress: cmd.ErrOrStderr()})
	if errors.Is(err, context.Canceled) {
		return listing.ExitError{Code: listing.ExitInterrupted, Err: errors.New("interrupted: run the same command again to finish")}
	}
	return cmp.Or(err, refused)
}

func trims(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("keep") || cmd.Flags().Changed("older-than")
}

// validate keeps a trim with a flag missing from removing whole keys.
func (p *purgeCommand) validate(cmd *cobra.Command, keys []string) error {
	given := cmd.Flags().Changed
	switch {
	case given("keep") && given("older-than"):
		return errors.New("give --keep or --older-than, not both")
	case given("keep-end") && !given("keep"):
		return errors.New("--keep-end goes with --keep")
	case given("drop-unacked") && !trims(cmd):
		return errors.New("--drop-unacked goes with --keep or --older-than")
	case trims(cmd) && len(keys) == 0 && p.from == "":
		return errors.New("name the keys to trim, or give --from")
	}
	return nil
}

// age is the value of a flag that takes a duration above zero, or a number of days.
type age time.Duration

func (a *age) Set(text string) error {
	const day = 24 * time.Hour
	duration, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 64)
		duration = time.Duration(min(days, uint64(math.MaxInt64/day))) * day
	}
	if err != nil || duration <= 0 {
		return errors.New("want a duration above zero, such as 90m, 12h or 7d")
	}
	*a = age(duration)
	return nil
}

func (a *age) String() string {
	if *a == 0 {
		return "" // no default to show
	}
	return time.Duration(*a).String()
}

func (*age) Type() string { return "duration" }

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
