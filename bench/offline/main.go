// Command offline measures scan, rdb and purge beside the tools that they
// replace. It starts its own Redis on loopback and makes its own data.
//
//	go run ./bench/offline [-only scan,rdb,memory,purge] [-scale 0.1]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/respguard/respguard/test/launch"
)

// bench is the settings of a run.
type bench struct {
	respguard string
	server    string // redis-cli and redis-check-rdb are beside it
	dir       string
	scale     float64
	runs      int
}

func main() {
	b := &bench{}
	only := flag.String("only", "scan,rdb,memory,purge", "the comparisons to run")
	flag.StringVar(&b.respguard, "respguard", "", "the binary to measure (default: build this tree)")
	flag.StringVar(&b.server, "server", cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "the Redis server")
	flag.Float64Var(&b.scale, "scale", 1, "multiplies every data size")
	flag.IntVar(&b.runs, "runs", 5, "runs of each snapshot reader; the median is shown")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, strings.Split(*only, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "offline:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, names []string) (err error) {
	comparisons := map[string]func(context.Context, *server) error{
		"scan": b.compareScan, "rdb": b.compareRDB, "memory": b.measureMemory, "purge": b.comparePurge,
	}
	if slices.ContainsFunc(names, func(name string) bool { return comparisons[name] == nil }) || b.runs < 1 || b.scale <= 0 {
		return errors.New("-only takes scan, rdb, memory and purge; -runs and -scale must be positive")
	}
	build, err := launch.Find(b.server)
	if err != nil {
		return err
	}
	b.server = build.Path
	b.dir, err = os.MkdirTemp("", "respguard-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.respguard == "" {
		b.respguard = filepath.Join(b.dir, "respguard")
		if _, err := execute(ctx, "go", "build", "-o", b.respguard, "github.com/respguard/respguard/cmd/respguard"); err != nil {
			return err
		}
	}
	version, err := exec.CommandContext(ctx, b.server, "--version").Output()
	if err != nil {
		return err
	}
	fmt.Print(string(version))

	for _, name := range names {
		s, err := startServer(ctx, build)
		if err != nil {
			return err
		}
		err = comparisons[name](ctx, s)
		s.stop()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *bench) scaled(n int) int { return max(int(float64(n)*b.scale), 1) }

func (b *bench) tool(name string) string { return filepath.Join(filepath.Dir(b.server), name) }
