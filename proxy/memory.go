package proxy

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

const (
	// releaseThreshold is the unused memory that is not worth a collection.
	releaseThreshold = 8 << 20
	// runtimeBytes is room for what Go counts against its memory limit beside the heap.
	runtimeBytes = 32 << 20
)

// memoryReleaser gives memory back to the system after a burst. Left alone, an idle Go process
// collects every two minutes and releases more slowly still.
type memoryReleaser struct {
	busy atomic.Bool
	// floor is the heap's size after the last collection, not counting the buffers in use.
	floor int64
}

func (m *memoryReleaser) release(bufferedBytes int64) {
	if !m.busy.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer m.busy.Store(false)
		if heldBytes()-bufferedBytes > m.floor+releaseThreshold || m.floor > releaseThreshold {
			debug.FreeOSMemory()
			m.floor = heldBytes() - bufferedBytes
		}
	}()
}

// paceCollector sets Go's soft memory limit, so that the heap stays near limits.total_buffer. Left
// alone, Go lets the heap double between collections.
//
// It runs again after each collection, until the server stops. The limit always leaves room above
// what is in use, so it cannot make the collector run without pause.
func (s *Server) paceCollector() {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	select {
	case <-s.done:
		debug.SetMemoryLimit(math.MaxInt64)
	default:
		inUse := sumOf("/gc/heap/live:bytes", "/memory/classes/heap/unused:bytes", "/memory/classes/heap/stacks:bytes")
		debug.SetMemoryLimit(max(int64(s.Config().Limits.TotalBuffer), inUse+inUse/4) + runtimeBytes)
		runtime.AddCleanup(new(*Server), (*Server).paceCollector, s)
	}
}

func heldBytes() int64 {
	return sumOf("/memory/classes/heap/objects:bytes", "/memory/classes/heap/free:bytes",
		"/memory/classes/heap/unused:bytes", "/memory/classes/heap/stacks:bytes")
}

func sumOf(names ...string) int64 {
	samples := make([]metrics.Sample, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	var sum uint64
	for _, sample := range samples {
		sum += sample.Value.Uint64()
	}
	return int64(sum) //nolint:gosec // it is far below 2^63
}
