package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/redis/resp"
)

// facts is what one server says about itself. Managed services withhold CONFIG, and ACLs may withhold INFO.
type facts struct {
	hello    fields
	info     fields
	settings fields

	slowlogErr error // the server's refusal of SLOWLOG GET
}

type fields map[string]string

// number is 0 for a field that is missing.
func (f fields) number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// settingPatterns covers what the checks read. "*" would fetch the server's passwords as well.
var settingPatterns = []string{
	lazyfree.Pattern, "maxmemory*", "append*", "save", "*-incremental-fsync",
	"list-compress-depth", "proto-max-bulk-len", "client-output-buffer-limit", slowlogThreshold, slowlogLength,
}

func gather(ctx context.Context, client *redis.Client) (*facts, error) {
	f := &facts{hello: fields{}, info: fields{}, settings: fields{}}
	hello, err := client.Do(ctx, "HELLO", 2).Slice()
	if noReply(err) {
		return nil, err
	}
	for i := 1; i < len(hello); i += 2 {
		f.hello[fmt.Sprint(hello[i-1])] = fmt.Sprint(hello[i])
	}
	info, err := client.InfoMap(ctx).Result()
	if noReply(err) {
		return nil, err
	}
	for _, section := range info {
		maps.Copy(f.info, section)
	}
	for _, pattern := range settingPatterns {
		settings, err := client.ConfigGet(ctx, pattern).Result()
		if noReply(err) {
			return nil, err
		} else if err != nil {
			break
		}
		maps.Copy(f.settings, settings)
	}
	f.slowlogErr = client.Do(ctx, "SLOWLOG", "GET", 0).Err()
	if noReply(f.slowlogErr) {
		return nil, f.slowlogErr
	}
	return f, nil
}

func (f *facts) role() string { return cmp.Or(f.hello["role"], f.info["role"]) }

// noReply reports whether err is a failure to get an answer. An error reply is an answer.
func noReply(err error) bool { return err != nil && !resp.IsReply(err) }
