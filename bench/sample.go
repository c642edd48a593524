package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/bench/rows"
)

// minMirrored is the share of commands that must reach the mirror: dropping them is cheap.
const minMirrored = 0.95

func windowFor(o *options, row *rows.Row) load.Window {
	d := o.duration * time.Duration(row.Stretch)
	return load.Window{Warmup: d / 4, Duration: d, Begin: func() {}, End: func() {}}
}

func record(entry *results.Entry, sample results.Sample, note string, err error) {
	if err != nil {
		entry.Failure = err.Error()
		return
	}
	entry.Samples, entry.Note = append(entry.Samples, sample), note
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// clientSample is what can be seen from the client's side.
func clientSample(outcome load.Outcome) results.Sample {
	if outcome.Operations == 0 {
		return results.Sample{}
	}
	return results.Sample{
		results.Throughput: float64(outcome.Operations) / outcome.Elapsed.Seconds(),
		results.P50:        microseconds(outcome.P50),
		results.P99:        microseconds(outcome.P99),
	}
}

// reading is the servers' counters at one moment.
type reading struct {
	proxyCPU, redisCPU time.Duration
	resident, peak     int64
	mirrored           int64
	redis              rig.Counters
	// err is errors.ErrUnsupported where the system has no such counters.
	err error
}

func read(ctx context.Context, proxy *rig.Process, setup rig.Setup) (r reading) {
	if setup.Mirror != nil {
		// First, so that the work on what was still queued is counted.
		r.mirrored, r.err = setup.Mirror.Settle(ctx)
		if r.err != nil {
			return r
		}
	}
	r.redis, r.err = setup.Redis.Counters(ctx)
	if r.err != nil {
		return r
	}
	r.redisCPU, r.err = setup.Redis.CPU()
	if r.err != nil || proxy == nil {
		return r
	}
	r.proxyCPU, r.err = proxy.CPU()
	if r.err == nil {
		r.resident, r.peak, r.err = proxy.Memory()
	}
	return r
}

// runOnce starts the contender's proxy, runs its load through it, and stops it.
func (l *local) runOnce(ctx context.Context, c *contender, window load.Window) (sample results.Sample, note string, err error) {
	var proxy *rig.Process
	addr := c.setup.Redis.Addrs[0]
	if c.product != rig.Direct {
		proxy, err = l.rig.StartProxy(ctx, c.product, c.binary, c.setup)
		if err != nil {
			return nil, "", err
		}
		defer proxy.Stop()
		addr = proxy.Addr
	}
	fresh := read(ctx, proxy, c.setup)
	var begin, end reading
	window.Begin = func() { begin = read(ctx, proxy, c.setup) }
	window.End = func() { end = read(ctx, proxy, c.setup) }
	outcome, err := c.workload.Run(ctx, c.setup.Endpoint(addr), window)
	if err != nil {
		if proxy != nil {
			err = proxy.Explain(err)
		}
		return nil, "", err
	}
	sample, note = clientSample(outcome), outcome.Note
	err = errors.Join(fresh.err, begin.err, end.err)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, "", err
	}
	operations := float64(outcome.Operations)
	if c.setup.Mirror != nil {
		share := min(float64(end.mirrored-begin.mirrored)/operations, 1)
		note = fmt.Sprintf("%.1f%% of commands reached the mirror", 100*share)
		if share < minMirrored {
			return nil, "", errors.New("only " + note)
		}
	}
	costlyCalls := float64(outcome.CostlyCalls)
	if costlyCalls > 0 {
		// Less the bystander's own, and the INFO that took the first reading.
		sample[results.RedisCommands] = float64(end.redis.Commands-begin.redis.Commands-outcome.Operations-1) / costlyCalls
	}
	if err != nil {
		return sample, note, nil // the report says what this system cannot measure
	}

	proxyCPU := end.proxyCPU - begin.proxyCPU
	if proxy != nil {
		sample[results.PeakMemory] = float64(end.peak)
	}
	// again runs one more load through the same proxy, and leaves its readings in begin and end.
	again := func(w load.Workload) error {
		_, err := w.Run(ctx, c.setup.Endpoint(addr), window)
		return errors.Join(err, begin.err, end.err)
	}
	switch w := c.workload.(type) {
	case *load.Bystander:
		sample[results.RedisCPU] = microseconds(end.redisCPU-begin.redisCPU) / costlyCalls
	case *load.Closed:
		sample[results.RedisCPU] = microseconds(end.redisCPU-begin.redisCPU) / operations
		sample[results.RedisOutput] = float64(end.redis.OutputBytes-begin.redis.OutputBytes) / operations
		if proxy != nil {
			sample[results.ProxyCPU] = microseconds(proxyCPU) / operations
		}
	case *load.Burst:
		if proxy != nil {
			if err := errors.Join(proxy.ResetPeak(), again(w)); err != nil {
				return nil, "", proxy.Explain(err)
			}
			sample[results.WarmPeakMemory] = float64(end.peak)
		}
	case *load.Walks:
		together := end.redis.HSCANs - begin.redis.HSCANs
		if err := again(&load.Burst{Clients: 1, Exchange: w.Exchange}); err != nil {
			return nil, "", err
		}
		alone := end.redis.HSCANs - begin.redis.HSCANs
		if alone == 0 {
			return nil, "", errors.New("answered without HSCAN")
		}
		sample[results.Walks] = float64(together) / float64(alone)
		note = fmt.Sprintf("%d HSCANs, and %d for a lone client", together, alone)
	case *load.Idle:
		if proxy != nil {
			sample[results.IdleCPU] = 100 * proxyCPU.Seconds() / outcome.Elapsed.Seconds()
			sample[results.ClientBytes] = float64(end.resident-fresh.resident) / float64(c.setup.Clients)
		}
	}
	return sample, note, nil
}
