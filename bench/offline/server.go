package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/test/launch"
)

type server struct {
	*redis.Client
	node *launch.Redis
}

func startServer(ctx context.Context, build launch.Build) (*server, error) {
	node, err := launch.NewRedis(build)
	if err != nil {
		return nil, err
	}
	if err := node.Start(ctx, "--lazyfree-lazy-user-del", "no"); err != nil {
		node.Close()
		return nil, err
	}
	// go-redis does not interrupt a read when its context ends, so the server's end must.
	context.AfterFunc(ctx, node.Kill)
	options := address.Address{Network: "tcp", Addr: node.Addr}.Options(nil)
	options.ReadTimeout = 5 * time.Minute
	return &server{Client: redis.NewClient(options), node: node}, nil
}

func (s *server) stop() {
	_ = s.Close()
	s.node.Close()
}

// cpu returns the time that the server has used so far.
func (s *server) cpu(ctx context.Context) time.Duration {
	info := s.InfoMap(ctx, "cpu")
	user, _ := strconv.ParseFloat(info.Item("CPU", "used_cpu_user"), 64)
	system, _ := strconv.ParseFloat(info.Item("CPU", "used_cpu_sys"), 64)
	return time.Duration((user + system) * float64(time.Second))
}

// fill sends command with the arguments of n items, a thousand at a time.
func (s *server) fill(ctx context.Context, n int, item func(i int) []any, command ...any) error {
	for start := 0; start < n; start += 1000 {
		args := append([]any{}, command...)
		for i := start; i < min(start+1000, n); i++ {
			args = append(args, item(i)...)
		}
		if err := s.Do(ctx, args...).Err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) addStrings(ctx context.Context, n int) error {
	return s.fill(ctx, n, func(i int) []any { return []any{stringKey(i), noise(100)} }, "MSET")
}

func (s *server) addTTLs(ctx context.Context, n int) error {
	pipe := s.Pipeline()
	for i := range n {
		pipe.Expire(ctx, stringKey(i), time.Hour+rand.N(24*time.Hour).Truncate(time.Second))
		if pipe.Len() == 1000 || i == n-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *server) addHash(ctx context.Context, key string, fields int) error {
	return s.fill(ctx, fields, func(i int) []any { return []any{"field:" + strconv.Itoa(i), noise(10)} }, "HSET", key)
}

func stringKey(i int) string {
	return fmt.Sprintf([]string{"user:%d:profile", "session:%x0", "cache:item:%d"}[i%3], i)
}

// noise returns letters that do not compress.
func noise(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = 'a' + byte(rand.N(26))
	}
	return b
}

// awaitFreeing returns how long the work left by UNLINK took.
func (s *server) awaitFreeing(ctx context.Context) time.Duration {
	start := time.Now()
	for {
		if pending := s.InfoMap(ctx, "memory").Item("Memory", "lazyfree_pending_objects"); pending == "0" || pending == "" {
			return time.Since(start)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
