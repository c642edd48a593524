package topology

import (
	"math/rand/v2"
	"time"
)

const (
	firstBackoff = 25 * time.Millisecond
	maxBackoff   = time.Second
)

// Backoff spaces out attempts to reach a server. The zero value is ready.
type Backoff struct{ ceiling time.Duration }

// Next returns how long to wait after one more failure.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, firstBackoff), maxBackoff)
	return jitter(b.ceiling)
}

// Reset is called after a success.
func (b *Backoff) Reset() { b.ceiling = 0 }

// jitter keeps proxies that started together from asking in step.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }
