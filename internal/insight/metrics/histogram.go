package metrics

import (
	"math"
	"time"
)

const (
	stepBits = 2             // each doubling of time is cut into four buckets
	steps    = 1 << stepBits // buckets per doubling
	octaves  = 26            // from 1 µs to 67 s

	// A float32's exponent and first mantissa bits are a logarithmic index.
	indexShift = 23 - stepBits
	indexOfOne = 127 << stepBits
)

// Histogram counts durations in buckets that are at most 25% wide.
// The zero value is empty.
type Histogram struct {
	Counts [octaves*steps + 1]uint64 // the last one has no upper bound
	Micros uint64                    // the sum; nanoseconds would overflow within months
}

// Observe counts a duration count times.
func (h *Histogram) Observe(d time.Duration, count int) {
	micros := max(d/time.Microsecond, 1)
	index := math.Float32bits(float32(micros))>>indexShift - indexOfOne
	h.Counts[min(index, octaves*steps)] += uint64(count)
	h.Micros += uint64(micros) * uint64(count)
}

// Add adds other's observations to h.
func (h *Histogram) Add(other *Histogram) {
	addEach(h.Counts[:], other.Counts[:])
	h.Micros += other.Micros
}

// LatencyBounds returns the upper bound, in seconds, of each of a Histogram's
// buckets but the last.
func LatencyBounds() []float64 {
	bounds := make([]float64, octaves*steps)
	for i := range bounds {
		bounds[i] = float64(math.Float32frombits(uint32(i+1+indexOfOne)<<indexShift)) / 1e6
	}
	return bounds
}
