package purge

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
)

// method is how one type is taken apart.
type method struct {
	// drain removes r.key in batches of r.batch elements.
	drain func(ctx context.Context, r *removal) error
	// testCommands is the commands that drain needs, in forms harmless to a missing $key.
	testCommands []string
}

var methods = map[string]method{
	"hash":      {drainHash, []string{"HSCAN $key 0", "HDEL $key x"}},
	"set":       {drainSet, []string{"SSCAN $key 0", "SREM $key x"}},
	"zset":      {drainSortedSet, []string{"ZREMRANGEBYRANK $key 0 0"}},
	"list":      {drainList, []string{"LTRIM $key 1 -1"}},
	"array":     {drainArray, []string{"ARSCAN $key 0 0", "ARDEL $key 0"}},
	"vectorset": {drainVectorSet, []string{"VRANDMEMBER $key 1", "VREM $key x"}},
	"stream": {drainStream, []string{
		"XTRIM $key MAXLEN 0", "XINFO GROUPS $key", "XPENDING $key x", "XACK $key x 0-1", "UNLINK $key or DEL $key",
	}},
}

func drainHash(ctx context.Context, r *removal) error {
	// Since Redis 7.4 the values need not cross the network.
	if err := r.do(ctx, "HSCAN", r.key, 0, "COUNT", 1, "NOVALUES").Err(); err == nil {
		return r.scanAndRemove(ctx, "HSCAN", "HDEL", 1, "NOVALUES")
	}
	return r.scanAndRemove(ctx, "HSCAN", "HDEL", 2)
}

func drainSet(ctx context.Context, r *removal) error { return r.scanAndRemove(ctx, "SSCAN", "SREM", 1) }

// scanAndRemove needs one pass: a scan yields every element that stays to its
// end. stride is the number of strings in the reply for each element.
func (r *removal) scanAndRemove(ctx context.Context, scan, remove string, stride int, options ...any) error {
	for cursor := uint64(0); ; {
		page := redis.NewScanCmd(ctx, nil, append([]any{scan, r.key, cursor, "COUNT", r.batch}, options...)...)
		r.run(ctx, page)
		if page.Err() != nil {
			return page.Err()
		}
		found, next := page.Val()
		var names []string
		for element := range slices.Chunk(found, stride) {
			names = append(names, element[0])
		}
		if err := r.removeEach(ctx, names, remove, r.key); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// removeEach sends command with the names as its last arguments. COUNT is only
// a hint, so they may be more than a batch; they are then shared out evenly.
func (r *removal) removeEach(ctx context.Context, names []string, command ...any) error {
	calls := len(names)/(r.batch+r.batch/2) + 1
	for batch := range slices.Chunk(names, len(names)/calls+1) {
		args := slices.Grow(slices.Clone(command), len(batch))
		for _, name := range batch {
			args = append(args, name)
		}
		if err := r.pace(ctx, len(batch)); err != nil {
			return err
		}
		if err := r.do(ctx, args...).Err(); err != nil {
			return err
		}
	}
	return nil
}

// repeat paces step, which removes a batch, until it says that none are left.
func (r *removal) repeat(ctx context.Context, step func() (left bool, err error)) error {
	for {
		if err := r.pace(ctx, r.batch); err != nil {
			return err
		}
		if left, err := step(); err != nil || !left {
			return err
		}
	}
}

func drainSortedSet(ctx context.Context, r *removal) error {
	return r.repeat(ctx, func() (bool, error) {
		removed, err := r.do(ctx, "ZREMRANGEBYRANK", r.key, 0, r.batch-1).Int()
		return removed == r.batch, err
	})
}

func drainList(ctx context.Context, r *removal) error {
	return r.repeat(ctx, func() (bool, error) {
		if err := r.do(ctx, "LTRIM", r.key, r.batch, -1).Err(); err != nil {
			return false, err
		}
		length, err := r.do(ctx, "LLEN", r.key).Int64()
		return length > 0, err
	})
}

func drainArray(ctx context.Context, r *removal) error {
	const lastIndex = uint64(math.MaxUint64 - 1)
	return r.repeat(ctx, func() (bool, error) {
		pairs, err := r.do(ctx, "ARSCAN", r.key, 0, lastIndex, "LIMIT", r.batch).Slice()
		if err != nil || len(pairs) == 0 {
			return false, err
		}
		args := []any{"ARDEL", r.key}
		for _, pair := range pairs {
			indexAndValue, ok := pair.([]any)
			if !ok || len(indexAndValue) == 0 {
				return false, errors.New("the reply to ARSCAN is not a list of pairs")
			}
			args = append(args, indexAndValue[0])
		}
		removed, err := r.do(ctx, args...).Int()
		return removed > 0, err
	})
}

// drainVectorSet sends one VREM at a time: each one relinks a graph.
func drainVectorSet(ctx context.Context, r *removal) error {
	return r.repeat(ctx, func() (bool, error) {
		names, err := r.do(ctx, "VRANDMEMBER", r.key, r.batch).StringSlice()
		for _, name := range names {
			if err := r.do(ctx, "VREM", r.key, name).Err(); err != nil {
				return false, err
			}
		}
		return len(names) > 0, err
	})
}

func drainStream(ctx context.Context, r *removal) error {
	err := r.repeat(ctx, func() (bool, error) {
		length, err := r.do(ctx, "XLEN", r.key).Int64()
		if err != nil {
			return false, err
		}
		keep := max(length-int64(r.batch), 0)
		return keep > 0, r.do(ctx, "XTRIM", r.key, "MAXLEN", keep).Err()
	})
	if err != nil {
		return err
	}
	// Pending entries outlive trimming, and can be as many as the entries were.
	groups, err := column(r.do(ctx, "XINFO", "GROUPS", r.key), 1)
	if redis.HasErrorPrefix(err, "no such key") {
		return nil
	}
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := r.drainGroup(ctx, group); err != nil {
			return err
		}
	}
	// An empty stream still exists.
	if err := r.do(ctx, "UNLINK", r.key).Err(); !resp.KindOf(err).Forbidden() {
		return err
	}
	return r.do(ctx, "DEL", r.key).Err()
}

func (r *removal) drainGroup(ctx context.Context, group string) error {
	for {
		ids, err := column(r.do(ctx, "XPENDING", r.key, group, "-", "+", r.limiter.Burst()), 0)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			// If this is refused, the consumers go with the key.
			return r.try(ctx, "XGROUP", "DESTROY", r.key, group)
		}
		if err := r.removeEach(ctx, ids, "XACK", r.key, group); err != nil {
			return err
		}
	}
}

// column returns the string at index in each row of a reply.
func column(cmd *redis.Cmd, index int) ([]string, error) {
	rows, err := cmd.Slice()
	var texts []string
	for _, row := range rows {
		if fields, ok := row.([]any); ok && index < len(fields) {
			if text, ok := fields[index].(string); ok {
				texts = append(texts, text)
			}
		}
	}
	return texts, err
}
