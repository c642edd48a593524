package hits

import (
	"cmp"
	"context"
	"crypto/rand"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/topology"
)

const (
	// Records for each class of hit.
	maxKeys     = 500
	maxPatterns = 250

	// A full table takes in new keys at this rate. The rest count under their
	// pattern alone, which is much cheaper.
	newKeysPerSecond = 200

	// collectEvery is the least time between two collections, and so the longest
	// that a new hit waits for its log line.
	collectEvery = 25 * time.Millisecond
)

// Options configure a Recorder.
type Options struct {
	Logger  *zap.Logger
	Config  func() *config.Config // the settings in force
	Tracker *topology.Tracker     // to look up types and TTLs; nil for no look-ups
}

// Recorder collects hits from its taps into bounded tables and the log. While
// there are none, it does nothing at all.
type Recorder struct {
	options  Options
	names    namer
	instance string
	since    time.Time
	now      func() time.Time
	wake     chan struct{} // a tap has something
	wanted   chan struct{} // a key needs a look-up
	probes   atomic.Uint64

	mu       sync.Mutex
	taps     []*Tap
	totals   tally
	dropped  uint64
	keys     [classes]table[subject, record]
	patterns [classes]table[subject, record]
	newKeys  [classes]*rate.Limiter
	log      *hitLog
	traffic  traffic
	pattern  []byte // scratch
}

// NewRecorder returns a recorder, which needs Run to log anything.
func NewRecorder(options Options) *Recorder {
	names := namer{redact: options.Config().RedactKeys}
	r := &Recorder{
		options: options, names: names, instance: rand.Text(), since: time.Now(), now: time.Now,
		wake: make(chan struct{}, 1), wanted: make(chan struct{}, 1), log: newHitLog(options.Logger, names),
		traffic: traffic{seed: maphash.MakeSeed()},
	}
	for c := range classes {
		r.keys[c] = newTable[subject, record](maxKeys)
		r.patterns[c] = newTable[subject, record](maxPatterns)
		r.newKeys[c] = rate.NewLimiter(newKeysPerSecond, maxKeys)
	}
	return r
}

// NewTap returns a tap for one event loop.
func (r *Recorder) NewTap() *Tap {
	t := &Tap{batch: newBatch(), spare: newBatch(), seed: maphash.MakeSeed(), wake: r.wake}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taps = append(r.taps, t)
	return t
}

// Run works until ctx ends, and then logs every hit that is still unwritten.
// End it after the event loops and before the logger.
func (r *Recorder) Run(ctx context.Context) {
	var lookups sync.WaitGroup
	if r.options.Tracker != nil {
		lookups.Go(func() { r.lookUp(ctx) })
	}
	defer lookups.Wait()
	defer r.finish()

	var repeats <-chan time.Time // set only while repeats wait to be logged
	for {
		select {
		case <-ctx.Done():
			return
		case <-repeats:
			repeats = nil
			r.locked(func(now time.Time) { r.log.flush(now, false) })
		case <-r.wake:
		}
		r.locked(func(now time.Time) {
			r.collect(now)
			if r.log.pending && repeats == nil {
				repeats = time.After(firstRepeat)
			}
		})
		time.Sleep(collectEvery)
	}
}

func (r *Recorder) finish() {
	r.locked(func(now time.Time) {
		r.collect(now)
		r.log.flush(now, true)
	})
}

// Totals returns the exact number of hits so far, by rule and action, and how
// many of them came too fast to be named in the tables and the log.
func (r *Recorder) Totals() (totals []Total, dropped uint64) {
	r.locked(func(now time.Time) {
		r.collect(now)
		totals, dropped = r.sortedTotals(), r.dropped
	})
	return totals, dropped
}

func (r *Recorder) sortedTotals() []Total {
	totals := append([]Total{}, r.totals...)
	slices.SortFunc(totals, compareTotals)
	return totals
}

func (r *Recorder) locked(f func(now time.Time)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.now())
}

// collect empties every tap.
func (r *Recorder) collect(now time.Time) {
	for _, tap := range r.taps {
		b := tap.take()
		for c := range b.lanes {
			for i := range b.lanes[c].rows {
				r.add(&b.lanes[c].rows[i], now)
			}
		}
		for _, t := range b.counted {
			r.totals.add(t.Label, t.Hits)
		}
		for _, t := range b.overflow {
			r.totals.add(t.Label, t.Hits)
			r.dropped += t.Hits
			r.log.addUnnamed(t.Label, t.Hits, now)
		}
		r.traffic.add(b, now)
	}
}

func (r *Recorder) add(row *row, now time.Time) {
	r.totals.add(row.label(), row.count)
	row.Client.shorten()
	c, host := row.label().class(), hostOf(row.Client.Addr)
	score := func(rec *record) float64 { return rec.score(now) }

	kind := kindOf[row.Subject]
	rec := r.keys[c].index[subject{string(row.Key), row.DB, kind}]
	if rec != nil {
		r.pattern = append(r.pattern[:0], rec.pattern...)
	} else {
		r.pattern = appendPattern(r.pattern[:0], row.Key, kind)
	}

	group := r.patterns[c].index[subject{string(r.pattern), row.DB, kind}]
	if group == nil {
		pattern := subject{string(r.pattern), row.DB, kind}
		group = r.patterns[c].insert(pattern, score)
		group.subject, group.pattern = pattern, pattern.name
	}
	// A key that stands out in its pattern, as the first one does, never waits its turn.
	standsOut := group.hits == 0 || row.Elements/2 > group.elements || row.Bytes/2 > group.bytes
	group.add(row, host, now)
	group.addPatternHit(&row.Hit)

	if rec == nil && (standsOut || r.newKeys[c].AllowN(now, 1)) {
		key := subject{string(row.Key), row.DB, kind}
		rec = r.keys[c].insert(key, score)
		rec.subject, rec.pattern = key, group.name
	}
	if rec != nil {
		rec.add(row, host, now)
		rec.addHit(&row.Hit, now)
		row.Type = cmp.Or(row.Type, rec.keyType)
		r.wantLookup(rec)
	}
	r.log.add(row, kind, r.pattern, host, now)
}
