package load

import (
	"bytes"
	"context"
	"iter"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	bulkCommands = 1000
	bulkBytes    = 1 << 20
)

// Bulk runs commands in pipelines, to fill or clear a server, and stops at the
// first error reply. If to is one shard of a Cluster, commands for the other
// shards are passed over.
func Bulk(ctx context.Context, to Endpoint, isShard bool, commands iter.Seq[[]string]) error {
	conn, err := Dial(ctx, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	var (
		scanner  resp.ReplyScanner
		pipeline []byte
		count    int
	)
	flush := func() error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		conn.Allow(0)
		err := conn.skim(pipeline, count, &scanner, func() error {
			if isShard && bytes.HasPrefix(scanner.ErrorText, []byte("MOVED ")) {
				return nil
			}
			return answered(&scanner)
		})
		pipeline, count = pipeline[:0], 0
		return err
	}
	for words := range commands {
		pipeline = append(pipeline, resp.Command(words...)...)
		count++
		if count == bulkCommands || len(pipeline) >= bulkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
