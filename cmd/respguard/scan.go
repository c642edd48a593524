package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/tools/listing"
)

func newScanCommand() *cobra.Command {
	var (
		output  bigKeyFlags
		server  serverFlags
		options keyspace.ScanOptions
		rate    = count(keyspace.DefaultRate)
	)
	cmd := &cobra.Command{
		Use:   "scan ADDR",
		Short: "Find big keys on a live server",
		Long: `Walks every database of a server, of Sentinel's primary or of each Cluster primary with
SCAN and cheap size commands, slowly enough for production. Ctrl-C prints what was found so far.

ADDR is host:port, redis://, rediss://, unix:// or redis+sentinel://. A password that is
not in it is taken from ` + passwordVariable + `.`,
		Example: `  respguard scan redis.internal:6379
  respguard scan redis.internal:6379 --replicas --rate 0 --match 'cart:*' --top 20
  respguard scan redis.internal:6379 --format json --fail-on-big > big.json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := loadOfflineConfig(cmd)
			if err != nil {
				return err
			}
			if err := server.setUpstream(cmd, cfg, args[0]); err != nil {
				return err
			}
			servers, err := connect(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			defer servers.Close()

			// The heap is a few megabytes of short-lived commands.
			defer debug.SetGCPercent(debug.SetGCPercent(400))
			shape := output.options(cmd, cfg)
			collector := listing.NewCollector(shape)
			defer collector.Close()
			options.Limits, options.Rate, options.Progress = shape.Limits, int(rate), cmd.ErrOrStderr()
			options.Match = keyname.Parse(options.Match)
			if cfg.Upstream.DB != 0 || cmd.Flags().Changed("db") {
				options.DBs = []int{cfg.Upstream.DB}
			}
			notes, err := servers.Scan(cmd.Context(), options, collector)

			r := collector.Report()
			r.Source, r.BytesMeasure = cfg.Upstream.String(), keyspace.BytesMeasure
			r.Notes = append(r.Notes, notes...)
			return output.finish(cmd, r, err)
		},
	}
	output.add(cmd)
	server.add(cmd, "scan only this database (default: all)")
	cmd.Flags().StringVar(&options.Match, "match", "", "only keys that match this `glob`")
	cmd.Flags().BoolVar(&options.Replicas, "replicas", false, "read a replica of each primary instead")
	cmd.Flags().Var(&rate, "rate", "keys a second on each server; 0 for no limit")
	return cmd
}
