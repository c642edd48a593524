// Package load drives a RESP endpoint and checks every reply. It shares a core
// with Redis, so requests and their expected replies are encoded beforehand.
package load

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"
)

// replyTimeout is how long a reply may be overdue before the run fails.
const replyTimeout = 30 * time.Second

// Endpoint says where and how to connect.
type Endpoint struct {
	Network, Addr      string
	TLS                *tls.Config
	Username, Password string
	DB                 int
}

// Window is the measured part of a run. Begin and End are called with every
// client connected and no request in flight, so that the CPU time between them
// belongs to exactly the operations counted.
type Window struct {
	Warmup, Duration time.Duration
	Begin, End       func()
}

// Outcome is what one run measured.
type Outcome struct {
	Operations int64
	// CostlyCalls is how many were served or refused beside the operations.
	CostlyCalls int64
	Elapsed     time.Duration
	P50, P99    time.Duration
	Note        string
}

// Workload is one shape of traffic. Any reply but the expected one is an error.
type Workload interface {
	Run(ctx context.Context, to Endpoint, window Window) (Outcome, error)
}

// latencies is one histogram for all clients: 5,000 of their own would not stay in cache.
type latencies struct {
	mu        sync.Mutex
	histogram *hdrhistogram.Histogram
}

func newLatencies() *latencies {
	return &latencies{histogram: hdrhistogram.New(1, int64(time.Hour), 3)}
}

func (l *latencies) record(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.histogram.RecordValue(int64(min(max(d, 0), time.Hour))) // in range
}

func (l *latencies) outcome(operationsPerSample int, elapsed time.Duration) Outcome {
	return Outcome{
		Operations: l.histogram.TotalCount() * int64(operationsPerSample),
		Elapsed:    elapsed,
		P50:        time.Duration(l.histogram.ValueAtPercentile(50)),
		P99:        time.Duration(l.histogram.ValueAtPercentile(99)),
	}
}

// fleet owns the connections of one run. The first failure, or the end of the
// caller's context, closes them all, which wakes whoever waits on one.
type fleet struct {
	to     Endpoint
	ctx    context.Context
	cancel context.CancelCauseFunc
	mu     sync.Mutex
	open   map[*Conn]struct{}
}

func newFleet(ctx context.Context, to Endpoint) *fleet {
	f := &fleet{to: to, open: map[*Conn]struct{}{}}
	f.ctx, f.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(f.ctx, f.close)
	return f
}

func (f *fleet) dial() (*Conn, error) {
	conn, err := Dial(f.ctx, f.to)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		conn.Close()
		return nil, context.Cause(f.ctx)
	}
	f.open[conn] = struct{}{}
	return conn, nil
}

func (f *fleet) hangUp(conn *Conn) {
	conn.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open, conn)
}

func (f *fleet) close() {
	f.cancel(nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	for conn := range f.open {
		conn.Close()
	}
	clear(f.open)
}

// each runs job(0) to job(n-1), at most limit at a time, and returns the first failure.
func (f *fleet) each(n, limit int, job func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := 0; i < n && f.ctx.Err() == nil; i++ {
		group.Go(func() error {
			if err := job(i); err != nil {
				f.cancel(err)
			}
			return nil
		})
	}
	_ = group.Wait() // failures are the context's cause
	return context.Cause(f.ctx)
}
