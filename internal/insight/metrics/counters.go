// Package metrics holds the proxy's counters and exports them to Prometheus.
package metrics

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// LinkLabel groups upstream links: their kind and, for dedicated ones, why.
type LinkLabel struct {
	Kind, Reason string
}

// Counters belong to one event loop, which writes them without locks or
// atomics. A scrape copies them on that loop, with Add.
type Counters struct {
	Commands   [command.MaxID]uint64 // by command.Spec.ID
	Errors     [command.MaxID]uint64 // error replies, by command.Spec.ID
	ReplySizes resp.SizeCounts
	Latency    Histogram

	RequestBytes, ReplyBytes uint64
	Probes, FailedProbes     uint64
	MergedReads, MergedBytes uint64 // replies that came from another client's read, and their size
	Accepted                 uint64
	Dials, FailedDials       uint64
	Redirects                uint64

	Clients, BufferedBytes int64

	ThrottleWaiting int64 // clients
	ThrottleWaited  time.Duration

	Links  map[LinkLabel]int64 // filled in the copy only
	Closed map[string]uint64   // clients closed or refused by the proxy, by cause
	Shards map[string]uint64   // commands by node address
}

// Add adds other to c. Afterwards the two share no memory.
func (c *Counters) Add(other *Counters) {
	addEach(c.Commands[:], other.Commands[:])
	addEach(c.Errors[:], other.Errors[:])
	addEach(c.ReplySizes[:], other.ReplySizes[:])
	c.Latency.Add(&other.Latency)

	c.RequestBytes += other.RequestBytes
	c.ReplyBytes += other.ReplyBytes
	c.Probes += other.Probes
	c.FailedProbes += other.FailedProbes
	c.MergedReads += other.MergedReads
	c.MergedBytes += other.MergedBytes
	c.Accepted += other.Accepted
	c.Dials += other.Dials
	c.FailedDials += other.FailedDials
	c.Redirects += other.Redirects
	c.Clients += other.Clients
	c.BufferedBytes += other.BufferedBytes
	c.ThrottleWaiting += other.ThrottleWaiting
	c.ThrottleWaited += other.ThrottleWaited

	c.Links = addByLabel(c.Links, other.Links)
	c.Closed = addByLabel(c.Closed, other.Closed)
	c.Shards = addByLabel(c.Shards, other.Shards)
}

func addEach(sums, counts []uint64) {
	for i, n := range counts {
		sums[i] += n
	}
}

func addByLabel[L comparable, N int64 | uint64](sums, counts map[L]N) map[L]N {
	if sums == nil {
		sums = make(map[L]N, len(counts))
	}
	for label, n := range counts {
		sums[label] += n
	}
	return sums
}
