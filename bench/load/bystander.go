package load

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
)

// Bystander measures one client's paced requests while others repeat a
// costly command. Requests go out on schedule, answered or not, and are timed
// from when they were due, so a stall counts for all that it delayed.
type Bystander struct {
	Request, Reply []byte
	PerSecond      int
	// Offenders is how many clients send Costly, each again as soon as it is answered.
	Offenders int
	// Costly must be answered with an array of Elements, or refused if MayRefuse.
	Costly    []byte
	Elements  int64
	MayRefuse bool
	// Served, if set, is the costly call and its reply, in place of those three.
	Served *Exchange
	// Warm lets the offenders run for the window's warm-up first.
	Warm bool
}

// Run implements Workload. It lasts until the last costly call has ended.
func (w *Bystander) Run(ctx context.Context, to Endpoint, window Window) (Outcome, error) {
	// On one thread, framing the huge reply would itself delay the bystander.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2)))
	f := newFleet(ctx, to)
	defer f.close()
	bystander, err := f.dial()
	if err != nil {
		return Outcome{}, err
	}
	offenders := make([]*Conn, w.Offenders)
	for i := range offenders {
		offenders[i], err = f.dial()
		if err != nil {
			return Outcome{}, err
		}
	}
	if err := bystander.Exchange(w.Request, w.Reply); err != nil {
		return Outcome{}, err
	}
	offendFor := func(d time.Duration, calls *costlyCalls) error {
		until := time.Now().Add(d)
		return f.each(len(offenders), len(offenders), func(i int) error { return w.offend(offenders[i], until, calls) })
	}
	if w.Warm {
		if err := offendFor(window.Warmup, new(costlyCalls)); err != nil {
			return Outcome{}, err
		}
	}

	runtime.GC()
	window.Begin()
	var (
		start    = time.Now()
		samples  = newLatencies()
		offended = make(chan struct{})
		due      = make(chan time.Time, w.PerSecond*int(replyTimeout/time.Second))
		calls    costlyCalls
	)
	jobs := []func() error{
		func() error {
			defer close(offended)
			return offendFor(window.Duration, &calls)
		},
		func() error { return w.pace(f.ctx, bystander, start, due, offended) },
		func() error { return w.collect(bystander, due, samples) },
	}
	if err := f.each(len(jobs), len(jobs), func(i int) error { return jobs[i]() }); err != nil {
		return Outcome{}, err
	}
	outcome := samples.outcome(1, time.Since(start))
	outcome.CostlyCalls, outcome.Note = calls.served.Load()+calls.refused.Load(), calls.describe(outcome.Elapsed*time.Duration(w.Offenders))
	window.End()
	return outcome, nil
}

type costlyCalls struct{ served, refused atomic.Int64 }

// describe is given the time that the offenders waited, all added up.
func (c *costlyCalls) describe(waited time.Duration) string {
	served, refused := c.served.Load(), c.refused.Load()
	switch {
	case served == 0:
		return "refused every costly call"
	case refused > 0:
		return fmt.Sprintf("served %d costly calls and refused %d", served, refused)
	}
	return fmt.Sprintf("served the costly call in %v", (waited / time.Duration(served)).Round(time.Millisecond))
}

func (w *Bystander) offend(conn *Conn, until time.Time, calls *costlyCalls) error {
	scanner := &resp.ReplyScanner{NoteAll: true}
	for {
		conn.Allow(0)
		if err := w.call(conn, scanner, calls); err != nil || time.Now().After(until) {
			return err
		}
	}
}

func (w *Bystander) call(conn *Conn, scanner *resp.ReplyScanner, calls *costlyCalls) error {
	if w.Served != nil {
		calls.served.Add(1) // or the run fails
		return conn.exchange(*w.Served)
	}
	return conn.skim(w.Costly, 1, scanner, func() error {
		switch shape := scanner.Shape; {
		case shape.Type == '*' && shape.Elements == w.Elements:
			calls.served.Add(1)
		case shape.Type != '-':
			return fmt.Errorf("answered with %d elements in place of %d", shape.Elements, w.Elements)
		case w.MayRefuse && bytes.HasPrefix(scanner.ErrorText, []byte("BIGKEY")):
			calls.refused.Add(1)
		default:
			return answered(scanner)
		}
		return nil
	})
}

func (w *Bystander) pace(ctx context.Context, conn *Conn, start time.Time, due chan<- time.Time, stop <-chan struct{}) error {
	defer close(due)
	for next := start; ; next = next.Add(time.Second / time.Duration(w.PerSecond)) {
		time.Sleep(time.Until(next))
		if err := conn.send(w.Request); err != nil {
			return err
		}
		select {
		case due <- next:
		case <-ctx.Done():
			return nil
		}
		select {
		case <-stop:
			return nil
		default:
		}
	}
}

// collect reads replies, which after a stall arrive many at a time.
func (w *Bystander) collect(conn *Conn, due <-chan time.Time, samples *latencies) error {
	var unread []byte
	for sent := range due {
		conn.Allow(0)
		for want := w.Reply; len(want) > 0; {
			if len(unread) == 0 {
				var err error
				unread, err = conn.read(maxReadBytes)
				if err != nil {
					return err
				}
			}
			n := min(len(unread), len(want))
			if !bytes.Equal(unread[:n], want[:n]) {
				return mismatch(unread, want)
			}
			unread, want = unread[n:], want[n:]
		}
		samples.record(time.Since(sent))
	}
	return nil
}

func answered(scanner *resp.ReplyScanner) error {
	return fmt.Errorf("answered %.*q", quoteBytes, "-"+string(scanner.ErrorText))
}
