package hits

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/topology"
)

const (
	// At most 20 keys a second are looked up.
	lookupsPerRound = 10
	lookupRound     = 500 * time.Millisecond

	// A key that goes on being hit is looked up again after a second, then after
	// twice as long each time.
	firstLookupDelay   = time.Second
	longestLookupDelay = 30 * time.Second

	// After this long without a hit, a key is no longer looked up.
	lookupExpiry = time.Minute
)

type lookupState struct {
	wanted bool
	next   time.Time // the earliest time for it
	wait   time.Duration
}

// Probes returns how many commands the look-ups have sent to Redis, handshakes aside.
func (r *Recorder) Probes() uint64 { return r.probes.Load() }

// wantLookup notes that a key was hit since it was last looked up.
func (r *Recorder) wantLookup(rec *record) {
	if rec.kind == KindKey && !rec.truncated && !rec.lookup.wanted {
		rec.lookup.wanted = true
		signal(r.wanted)
	}
}

// lookUp measures the keys that are hit, until ctx ends.
func (r *Recorder) lookUp(ctx context.Context) {
	in, err := newInspector(r.options, &r.probes)
	if err != nil {
		r.options.Logger.Warn("cannot look up the type and TTL of big keys", zap.Error(err))
		return
	}
	for {
		keys, more := r.dueLookups()
		if len(keys) == 0 && !more {
			select {
			case <-r.wanted:
				continue
			case <-ctx.Done():
				return
			}
		}
		found, pause := in.inspect(ctx, keys)
		r.applyLookups(found)
		if !topology.Sleep(ctx, max(lookupRound, pause), nil) {
			return
		}
	}
}

// dueLookups picks the keys for a round, refused ones first, and reports
// whether others wait for a later one.
func (r *Recorder) dueLookups() (keys []subject, more bool) {
	r.locked(func(now time.Time) {
		for len(keys) < lookupsPerRound {
			var best *record
			best, more = r.mostWanted(now)
			if best == nil {
				return
			}
			keys = append(keys, best.subject)
			r.eachRecord(best.subject, func(rec *record) {
				wait := min(max(2*rec.lookup.wait, firstLookupDelay), longestLookupDelay)
				rec.lookup = lookupState{next: now.Add(wait), wait: wait}
			})
		}
	})
	return keys, more
}

// mostWanted returns the best key that is due, and whether any is wanted at all.
func (r *Recorder) mostWanted(now time.Time) (best *record, wanted bool) {
	for c := 0; c < len(r.keys) && best == nil; c++ {
		for _, slot := range r.keys[c].slots {
			rec := slot.value
			rec.lookup.wanted = rec.lookup.wanted && now.Sub(rec.last) < lookupExpiry
			wanted = wanted || rec.lookup.wanted
			if rec.lookup.wanted && !now.Before(rec.lookup.next) && (best == nil || rec.score(now) > best.score(now)) {
				best = rec
			}
		}
	}
	return best, wanted
}

func (r *Recorder) applyLookups(found map[subject]*keysize.Key) {
	r.locked(func(now time.Time) {
		for key, m := range found {
			r.eachRecord(key, func(rec *record) { rec.measure(m, now) })
		}
	})
}

// eachRecord visits a key's record in each class that has one.
func (r *Recorder) eachRecord(key subject, visit func(*record)) {
	for c := range r.keys {
		if rec := r.keys[c].index[key]; rec != nil {
			visit(rec)
		}
	}
}
