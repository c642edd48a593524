package throttle

import (
	"sync/atomic"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

// Limits holds the throttles in force, and how much of each rate is used. All loops share it.
type Limits struct{ current atomic.Pointer[table] }

// table is the throttles of one policy, each with its limiter. It never changes.
type table struct {
	throttles *rules.Throttles
	observe   bool
	byID      map[string]entry
}

type entry struct {
	throttle *rules.Throttle
	limiter  *limiter
}

// Configure puts throttles in force. One that was there before keeps its limiter, unless the mode
// has changed. Only one goroutine may call it at a time.
func (l *Limits) Configure(throttles *rules.Throttles, mode config.Mode) {
	if len(throttles.All()) == 0 {
		l.current.Store(nil)
		return
	}
	next := &table{throttles: throttles, observe: mode == config.Observe, byID: map[string]entry{}}
	var before map[string]entry
	if old := l.current.Load(); old != nil && old.observe == next.observe {
		before = old.byID
	}
	for _, t := range throttles.All() {
		kept := before[t.ID].limiter
		if kept == nil {
			kept = newLimiter(t.Rate, t.CountsBytes)
		}
		next.byID[t.ID] = entry{t, kept}
	}
	l.current.Store(next)
}
