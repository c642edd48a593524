package main

import (
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/tools/rdb"
)

// rdbHeapLimit makes the collector hurry when the report's tables are all
// full, which keeps the whole process under 64 MiB.
const rdbHeapLimit = 40 << 20

func newRDBCommand() *cobra.Command {
	var output bigKeyFlags
	cmd := &cobra.Command{
		Use:   "rdb FILE...",
		Short: "Find big keys in a snapshot",
		Long: `Reads a Redis or Valkey snapshot of any size in under 64 MiB, and verifies its checksum.
FILE is - for standard input. Several files, such as a Cluster's, make one report.`,
		Example: `  respguard rdb dump.rdb
  respguard rdb shard-*.rdb --top 20
  gunzip -c backup.rdb.gz | respguard rdb - --format csv > big.csv`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			cfg, err := loadOfflineConfig(cmd)
			if err != nil {
				return err
			}
			defer debug.SetMemoryLimit(debug.SetMemoryLimit(rdbHeapLimit))
			collector := listing.NewCollector(output.options(cmd, cfg))
			defer collector.Close()

			var notes []string
			for i := 0; i < len(paths) && err == nil; i++ {
				var note string
				if note, err = collectSnapshot(cmd, paths[i], collector); note != "" {
					notes = append(notes, note)
				}
			}
			r := collector.Report()
			r.Source, r.BytesMeasure = inputName(strings.Join(paths, ", ")), rdb.BytesMeasure
			r.Notes = append(r.Notes, notes...)
			return output.finish(cmd, r, err)
		},
	}
	output.add(cmd)
	return cmd
}

func collectSnapshot(cmd *cobra.Command, path string, collector *listing.Collector) (note string, err error) {
	input, err := openInput(cmd, path)
	if err != nil {
		return "", err
	}
	defer input.Close()
	var size int64
	if stat, err := os.Stat(path); err == nil {
		size = stat.Size()
	}
	progress := listing.NewProgress(cmd.ErrOrStderr(), "reading", "bytes", size)
	defer progress.Close()
	return rdb.Collect(cmd.Context(), inputName(path), input, collector, progress)
}

func openInput(cmd *cobra.Command, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

func inputName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}
