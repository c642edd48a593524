package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/tools/listing"
)

// What scan, rdb and purge share.

// passwordVariable keeps a password out of the process list.
const passwordVariable = "RESPGUARD_PASSWORD"

func addConfigFlag(cmd *cobra.Command) {
	cmd.Flags().String("config", "", "the proxy's YAML `file`, for its thresholds and TLS settings")
}

func loadOfflineConfig(cmd *cobra.Command) (*config.Config, error) {
	source := config.NewSource(cmd.Flags())
	signal.Reset(syscall.SIGHUP) // there is nothing to reload, and a closed terminal should end the run
	return source.Load()
}

// count is the value of a flag that cannot be negative.
type count int

func (c *count) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("want a whole number, 0 or more")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "number" }

// serverFlags say how to reach a live server.
type serverFlags struct {
	db  count
	tls config.ClientTLS
}

func (f *serverFlags) add(cmd *cobra.Command, dbUsage string) {
	flags := cmd.Flags()
	flags.Var(&f.db, "db", dbUsage)
	flags.StringVar(&f.tls.CA, "tls-ca", "", "PEM `file` of the CA that signed the server's certificate")
	flags.StringVar(&f.tls.Cert, "tls-cert", "", "PEM `file` of a client certificate")
	flags.StringVar(&f.tls.Key, "tls-key", "", "PEM `file` of that certificate's key")
	flags.StringVar(&f.tls.ServerName, "tls-server-name", "", "`name` to expect in the server's certificate")
}

// setUpstream makes addr the upstream of cfg.
func (f *serverFlags) setUpstream(cmd *cobra.Command, cfg *config.Config, addr string) (err error) {
	if cfg.Upstream, err = address.Parse(addr); err != nil {
		return listing.ExitError{Code: exitUsage, Err: fmt.Errorf("ADDR: %w", err)}
	}
	cfg.Upstream.Password = cmp.Or(cfg.Upstream.Password, os.Getenv(passwordVariable))
	if cmd.Flags().Changed("db") {
		cfg.Upstream.DB = int(f.db)
	}
	cfg.UpstreamTLS = config.ClientTLS{
		CA:         cmp.Or(f.tls.CA, cfg.UpstreamTLS.CA),
		Cert:       cmp.Or(f.tls.Cert, cfg.UpstreamTLS.Cert),
		Key:        cmp.Or(f.tls.Key, cfg.UpstreamTLS.Key),
		ServerName: cmp.Or(f.tls.ServerName, cfg.UpstreamTLS.ServerName),
	}
	return nil
}

func connect(ctx context.Context, cfg *config.Config) (*keyspace.Servers, error) {
	servers, err := keyspace.Connect(ctx, cfg)
	return servers, asInterrupt(ctx, err)
}

// asInterrupt gives the exit code of an interrupt to an error that one caused.
func asInterrupt(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	return listing.ExitError{Code: listing.ExitInterrupted, Err: errors.New("interrupted")}
}

// bigKeyFlags shape the report of scan and rdb.
type bigKeyFlags struct {
	format      listing.Format
	section     listing.Section
	top         count
	stringBytes config.Size
	elements    count
	failOnBig   bool
}

func (f *bigKeyFlags) add(cmd *cobra.Command) {
	addConfigFlag(cmd)
	big := config.Default().Big
	f.stringBytes, f.elements = big.StringBytes, count(big.Elements)
	flags := cmd.Flags()
	flags.Var(&f.format, "format", "how to print the report")
	flags.Var(&f.section, "section", "print one table: keys (the default for csv), types, patterns, shards or avalanches")
	flags.Var(&f.top, "top", "list only this many of the largest keys (default: all)")
	flags.Var(&f.stringBytes, "string-bytes", "a longer string is big")
	flags.Var(&f.elements, "elements", "a collection with more elements is big")
	flags.BoolVar(&f.failOnBig, "fail-on-big", false, fmt.Sprintf("exit with %d if any key is big", listing.ExitFound))
}

func (f *bigKeyFlags) options(cmd *cobra.Command, cfg *config.Config) listing.Options {
	limits := listing.Limits{
		StringBytes: int64(cfg.Big.StringBytes), Elements: cfg.Big.Elements, CollectionBytes: int64(cfg.Rules.BigRead.MaxBytes),
	}
	if cmd.Flags().Changed("string-bytes") {
		limits.StringBytes = int64(f.stringBytes)
	}
	if cmd.Flags().Changed("elements") {
		limits.Elements = int64(f.elements)
	}
	return listing.Options{Limits: limits, Top: int(f.top), Redact: cfg.RedactKeys}
}

// finish prints what was found, even if failure ended the search early.
func (f *bigKeyFlags) finish(cmd *cobra.Command, r *listing.Report, failure error) error {
	if failure != nil && r.Examined.Keys == 0 && cmd.Context().Err() == nil {
		return failure
	}
	r.Complete = failure == nil
	if err := r.Write(cmd.OutOrStdout(), f.format, f.section); err != nil {
		return errors.Join(failure, err)
	}
	if failure == nil && f.failOnBig && r.Big.Keys > 0 {
		return listing.ExitError{Code: listing.ExitFound, Err: fmt.Errorf("found %s", listing.Count(r.Big.Keys, "big key"))}
	}
	return asInterrupt(cmd.Context(), failure)
}
