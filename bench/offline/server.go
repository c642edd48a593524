package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/address"
)

type server struct {
	*redis.Client
	addr, port string
	process    *exec.Cmd
}

func startServer(ctx context.Context, path, dir string) (*server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &server{addr: listener.Addr().String(), port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}
	if err := listener.Close(); err != nil {
		return nil, err
	}
	s.process = exec.CommandContext(ctx, path, "--bind", "127.0.0.1", "--port", s.port, "--dir", dir,
		"--save", "", "--dbfilename", s.port+".rdb", "--lazyfree-lazy-user-del", "no")
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	for range 500 {
		if conn, err := net.Dial("tcp", s.addr); err == nil {
			options := address.Address{Network: "tcp", Addr: s.addr}.Options(nil)
			options.ReadTimeout = 5 * time.Minute
			s.Client = redis.NewClient(options)
			return s, conn.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil, errors.Join(errors.New("the server did not start"), s.process.Process.Kill())
}

func (s *server) stop() {
	_ = s.Close()
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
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
