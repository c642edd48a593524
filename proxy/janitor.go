package proxy

import (
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

// janitorSlack is the unused memory that is not worth a collection.
const janitorSlack = 8 << 20

// janitor gives memory back to the system after a burst. Left alone, an idle Go
// process collects every two minutes and releases more slowly still.
type janitor struct {
	busy atomic.Bool
	// floor is what the heap held, buffers aside, after the last collection.
	floor int64
}

func (j *janitor) returnMemory(bufferedBytes int64) {
	if !j.busy.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer j.busy.Store(false)
		if heldBytes()-bufferedBytes > j.floor+janitorSlack || j.floor > janitorSlack {
			debug.FreeOSMemory()
			j.floor = heldBytes() - bufferedBytes
		}
	}()
}

func heldBytes() int64 {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	var sum uint64
	for _, sample := range samples {
		sum += sample.Value.Uint64()
	}
	return int64(sum) //nolint:gosec // it is far below 2^63
}
