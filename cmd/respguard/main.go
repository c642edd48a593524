// Command respguard is a transparent Redis proxy with big-key guardrails.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	redislog "github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/tools/listing"
)

// Exit codes. A subcommand picks another by returning a listing.ExitError.
const (
	exitFailure = 1
	exitUsage   = 2
)

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		newServeCommand(),
		newScanCommand(),
		newRDBCommand(),
		newPurgeCommand(),
		newDemoCommand(),
		newCheckCommand(),
		newReportCommand(),
		newVersionCommand(),
	}
}

func main() {
	redislog.Disable() // its errors reach us as values; it would print them as well

	// The first signal asks the subcommand to finish; a second one ends the process at once.
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)

	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run carries out one command line and returns its exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	// Cobra reads the flags and arguments before this hook, so any earlier error is one of usage.
	started := false
	root := newRootCommand()
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		fmt.Fprintf(stderr, "respguard: %v\nRun '%s --help' for usage.\n", withoutLogins(err.Error()), cmd.CommandPath())
		return exitUsage
	}
	code := exitFailure
	if exit, ok := errors.AsType[listing.ExitError](err); ok {
		code = exit.Code
		if exit.Err == nil {
			return code
		}
	}
	fmt.Fprintf(stderr, "respguard: %v\n", err)
	return code
}

// withoutLogins is for cobra's errors, which quote a misplaced argument whole.
func withoutLogins(message string) string {
	return regexp.MustCompile(`://.*@`).ReplaceAllString(message, "://...@")
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "respguard",
		Short: "A transparent Redis proxy with big-key guardrails",
		Long: `respguard sits between applications and Redis. It stops commands that would stall
Redis, or makes them safe, before they run, and tells you which client touched which big key.`,
		Example: `  respguard demo                                  # try it, with no set-up
  respguard check --upstream redis.internal:6379  # see what the server needs
  respguard serve --upstream redis.internal:6379 --mode observe`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(versionLine())
	modes := cobra.FixedCompletions([]string{string(config.Enforce), string(config.Observe)}, cobra.ShellCompDirectiveNoFileComp)
	for _, cmd := range subcommands() {
		root.AddCommand(cmd)
		_ = cmd.RegisterFlagCompletionFunc("mode", modes) // fails only where there is no such flag
	}
	return root
}
