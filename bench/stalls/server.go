package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/test/launch"
)

const (
	pollInterval = 5 * time.Millisecond
	// slowlogLength is Redis's default. SLOWLOG keeps its stock settings, and
	// is never reset, since the proxy reads it too.
	slowlogLength = 128
)

// server is a Redis that the benchmark fills and watches directly. The caller must stop it.
type server struct {
	*rig.Redis
	client *redis.Client

	// holds is the data that was put there last, and changes the count of writes just after that.
	holds   *dataset
	changes string
}

func startServer(ctx context.Context, build launch.Build) (*server, error) {
	r, err := rig.StartRedis(ctx, build, rig.Standalone, 0)
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(&redis.Options{Addr: r.Addrs[0], Protocol: 2, ReadTimeout: launch.Timeout, MaxRetries: -1})
	return &server{Redis: r, client: client}, nil
}

func (s *server) stop() {
	_ = s.client.Close() // the server goes too
	s.Stop()
}

func (s *server) direct() load.Endpoint { return s.Endpoint(s.Addrs[0]) }

func (s *server) run(ctx context.Context, c commands, elements int) error {
	return load.Bulk(ctx, s.direct(), false, c.expand(elements, nil))
}

func (s *server) info(ctx context.Context, section, field string) (string, error) {
	reply := s.client.InfoMap(ctx, section)
	if reply.Err() != nil {
		return "", reply.Err()
	}
	if value := reply.Item(section, field); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("INFO has no %s", field)
}

func (s *server) countChanges(ctx context.Context) (string, error) {
	return s.info(ctx, "Persistence", "rdb_changes_since_last_save")
}

// dump builds the one key of data, and returns it as DUMP does.
func (s *server) dump(ctx context.Context, data *dataset, elements int) (string, error) {
	if err := s.run(ctx, "FLUSHALL ASYNC;"+data.fill, elements); err != nil {
		return "", err
	}
	dump, err := s.client.Dump(ctx, data.key).Result()
	if err != nil {
		return "", err
	}
	return dump, s.client.FlushAll(ctx).Err()
}

// restore leaves the server with data and nothing else. dump is that of data.key, if it has one.
func (s *server) restore(ctx context.Context, data *dataset, dump string, elements int) error {
	changes, err := s.countChanges(ctx)
	if err != nil || s.holds == data && s.changes == changes {
		return err
	}
	fill := data.fill
	if data.key != "" {
		fill = `RESTORE $key 0 $dump`
	}
	all := ("FLUSHALL ASYNC;" + fill + ";" + data.plus).expand(elements, map[string]string{"key": data.key, "dump": dump})
	if err := load.Bulk(ctx, s.direct(), false, all); err != nil {
		return err
	}
	s.holds = data
	s.changes, err = s.countChanges(ctx)
	if err != nil {
		return err
	}
	return s.awaitFreed(ctx)
}

// awaitFreed waits for the server's background freeing, which would take a core from the next measurement.
func (s *server) awaitFreed(ctx context.Context) error {
	for {
		objects, err := s.info(ctx, "Memory", "lazyfree_pending_objects")
		if err != nil || objects == "0" {
			return err
		}
		time.Sleep(pollInterval)
	}
}

// stall is how long Redis served nobody else, by two measures.
type stall struct {
	// slowlog is the longest entry of SLOWLOG, or 0 if there was none.
	slowlog time.Duration
	// ping is the longest wait of a PING sent directly to Redis.
	ping time.Duration
}

func (s stall) tooLong() bool { return max(s.slowlog, s.ping) >= maxStall }

// watch measures the stall that work causes.
func (s *server) watch(ctx context.Context, work func() error) (stall, error) {
	before, err := s.client.SlowLogGet(ctx, 1).Result()
	if err != nil {
		return stall{}, err
	}
	var worst stall
	worst.ping, err = load.WorstPing(ctx, s.direct(), func() error {
		if err := work(); err != nil {
			return err
		}
		return s.awaitFreed(ctx)
	})
	if err != nil {
		return stall{}, err
	}
	entries, err := s.client.SlowLogGet(ctx, slowlogLength).Result()
	for _, entry := range entries {
		if len(before) == 0 || entry.ID > before[0].ID {
			worst.slowlog = max(worst.slowlog, entry.Duration)
		}
	}
	return worst, err
}
