package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/respguard/respguard/internal/tools/listing"
)

// usage is what one run of a program cost.
type usage struct {
	wall, cpu time.Duration
	peakRSS   listing.Bytes
}

func execute(ctx context.Context, name string, args ...string) (usage, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return usage{}, fmt.Errorf("%s: %w: %s", name, err, stderr.Bytes())
	}
	state := cmd.ProcessState
	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	return usage{wall: time.Since(start), cpu: state.UserTime() + state.SystemTime(), peakRSS: listing.Bytes(peak)}, nil
}

func (b *bench) median(ctx context.Context, name string, args ...string) (usage, error) {
	runs := make([]usage, b.runs)
	for i := range runs {
		var err error
		runs[i], err = execute(ctx, name, args...)
		if err != nil {
			return usage{}, err
		}
	}
	slices.SortFunc(runs, func(a, b usage) int { return int(a.wall - b.wall) })
	return runs[len(runs)/2], nil
}

// trial is a job's cost to itself, to the server and to a bystander.
type trial struct {
	usage
	serverCPU  time.Duration
	p99, worst time.Duration
}

// watch runs job while a bystander sends a read each millisecond. A stall counts
// once for every read that it held up, not just for the one in flight.
func (s *server) watch(ctx context.Context, job func() (usage, error)) (trial, error) {
	const interval = time.Millisecond
	latencies := hdrhistogram.New(1, int64(time.Minute), 3)
	stop, stopped := make(chan struct{}), make(chan error)
	go func() {
		for {
			start := time.Now()
			if err := s.StrLen(ctx, "bystander").Err(); err != nil {
				<-stop
				stopped <- err
				return
			}
			_ = latencies.RecordCorrectedValue(int64(time.Since(start)), int64(interval))
			select {
			case <-stop:
				stopped <- nil
				return
			case <-time.After(interval):
			}
		}
	}()
	before := s.cpu(ctx)
	used, err := job()
	close(stop)
	if bystanderErr := <-stopped; err == nil {
		err = bystanderErr
	}
	return trial{used, s.cpu(ctx) - before, time.Duration(latencies.ValueAtQuantile(99)), time.Duration(latencies.Max())}, err
}

// job is one row of a comparison on a live server.
type job struct {
	name    string
	prepare func() error // may be nil
	run     func() (usage, error)
}

func command(ctx context.Context, name string, args ...string) func() (usage, error) {
	return func() (usage, error) { return execute(ctx, name, args...) }
}

// compare prints the jobs under a row for an undisturbed server.
func (s *server) compare(ctx context.Context, title string, jobs ...job) ([]trial, error) {
	idle := job{name: "(nothing)", run: func() (usage, error) {
		time.Sleep(2 * time.Second)
		return usage{wall: 2 * time.Second}, nil
	}}
	table := listing.Table{Columns: []string{"job", "time", "its_cpu", "redis_cpu", "bystander_p99", "bystander_max"}}
	var trials []trial
	for _, j := range append([]job{idle}, jobs...) {
		if j.prepare != nil {
			if err := j.prepare(); err != nil {
				return nil, err
			}
		}
		t, err := s.watch(ctx, j.run)
		if err != nil {
			return nil, err
		}
		trials = append(trials, t)
		table.Rows = append(table.Rows, []any{j.name, brief(t.wall), brief(t.cpu), brief(t.serverCPU), brief(t.p99), brief(t.worst)})
	}
	return trials[1:], show(title, table)
}

func show(title string, table listing.Table) error {
	fmt.Printf("\n%s\n", title)
	return table.WriteText(os.Stdout)
}

func showRatio(theirs, ours usage) {
	fmt.Printf("respguard is %.1f times as fast, and %.1f times as sparing of its own CPU.\n",
		theirs.wall.Seconds()/ours.wall.Seconds(), theirs.cpu.Seconds()/ours.cpu.Seconds())
}

// brief keeps three digits.
func brief(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
