package hits

import (
	"cmp"
	"hash/maphash"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/redis/keyname"
)

const (
	// Repeats are summed for a second at first, then for twice as long each time.
	firstRepeat   = time.Second
	longestRepeat = time.Minute

	// Each class of hit has this budget for lines that name a key, and again
	// for lines that name a pattern.
	maxOpenLines   = 200
	newLinesAtOnce = 100
	newLineEvery   = time.Second
)

// detail is how much a log line says about its key. A hit goes into the most detailed line that
// the budget allows, so every hit is counted in exactly one line.
type detail uint8

const (
	byKey detail = iota
	byPattern
	byRule // always allowed: there are only a few
)

// source is what hits must share, apart from a name, to be summed in one line.
type source struct {
	Label
	command string
	db      int
	sender  senderID
	host    string
}

// lineID is a keyed hash of a source and a name: much cheaper to look up than
// their strings, and too wide to collide among a few hundred lines.
type lineID uint64

// line stands for a log line that has been written, and its repeats since.
type line struct {
	latest  Hit    // without its Key, and with the longest Duration of those pending
	name    string // the key or its pattern
	kind    Kind
	pending uint64
	due     time.Time
	wait    time.Duration
}

type lineSet struct {
	lines   map[lineID]*line
	limiter *rate.Limiter
	swept   time.Time
}

// hitLog writes the "big key" lines.
type hitLog struct {
	logger  *zap.Logger
	names   namer
	sets    [classes][byRule + 1]lineSet
	pending bool // some line has repeats to write

	seed       maphash.Seed
	source     source // of the latest hit
	sourceHash uint64
}

func newHitLog(logger *zap.Logger, names namer) *hitLog {
	l := &hitLog{logger: logger, names: names, seed: maphash.MakeSeed()}
	for c := range l.sets {
		for d := range l.sets[c] {
			l.sets[c][d] = lineSet{lines: map[lineID]*line{}, limiter: rate.NewLimiter(rate.Every(newLineEvery), newLinesAtOnce)}
		}
	}
	return l
}

// add logs a row's first hit if it is new, and keeps the others for later.
func (l *hitLog) add(r *row, kind Kind, pattern []byte, host string, now time.Time) {
	// Hits come in runs from one client.
	from := source{r.label(), r.Command, r.DB, r.Client.senderID(), host}
	if from != l.source {
		l.source, l.sourceHash = from, maphash.Comparable(l.seed, from)
	}
	for d, name := range [...][]byte{byKey: r.Key, byPattern: pattern} {
		id := lineID(l.sourceHash ^ maphash.Bytes(l.seed, name))
		set := &l.sets[r.label().class()][d]
		ln := set.lines[id]
		if ln == nil && !set.admits(now) {
			continue
		}
		repeats := r.count
		if ln == nil || ln.expired(now) {
			ln = set.open(id, now)
			ln.name, ln.kind = string(name), kind
			l.write(&r.Hit, l.nameField(byKey, string(r.Key), kind), 1)
			repeats--
		}
		ln.setLatest(&r.Hit)
		l.repeat(ln, repeats)
		return
	}
	l.addUnnamed(from.Label, r.count, now)
}

func (ln *line) setLatest(h *Hit) {
	duration := h.Duration
	if ln.pending > 0 {
		duration = max(duration, ln.latest.Duration)
	}
	scriptKey := ln.latest.ScriptKey[:0] // its memory is reused
	scriptKey = append(scriptKey, h.ScriptKey...)
	ln.latest = *h
	ln.latest.Key, ln.latest.ScriptKey, ln.latest.Duration = nil, scriptKey, duration
}

// addUnnamed counts hits of which the log can tell only the rule and action.
func (l *hitLog) addUnnamed(label Label, count uint64, now time.Time) {
	set, id := &l.sets[label.class()][byRule], lineID(maphash.Comparable(l.seed, label))
	ln := set.lines[id]
	if ln == nil || ln.expired(now) {
		ln = set.open(id, now)
		ln.latest = Hit{Action: label.Action, Rule: label.Rule}
	}
	l.repeat(ln, count)
}

func (l *hitLog) repeat(ln *line, count uint64) {
	ln.pending += count
	l.pending = l.pending || count > 0
}

// flush writes the repeats that are due, or all of them.
func (l *hitLog) flush(now time.Time, all bool) {
	l.pending = false
	for c := range l.sets {
		for d := range l.sets[c] {
			for _, ln := range l.sets[c][d].lines {
				if ln.pending > 0 && (all || !now.Before(ln.due)) {
					l.write(&ln.latest, l.nameField(detail(d), ln.name, ln.kind), ln.pending)
					ln.wait = min(2*ln.wait, longestRepeat)
					ln.pending, ln.due = 0, now.Add(ln.wait)
				}
				l.pending = l.pending || ln.pending > 0
			}
		}
	}
}

func (l *hitLog) nameField(d detail, name string, kind Kind) zap.Field {
	switch d {
	case byKey:
		return zap.String("key", l.names.key(name, kind))
	case byPattern:
		return zap.String("pattern", keyname.Text(name))
	default:
		return zap.Skip()
	}
}

func (l *hitLog) write(h *Hit, name zap.Field, count uint64) {
	level := zapcore.InfoLevel
	if h.Action.Refuses() || h.label().class() == stalls {
		level = zapcore.WarnLevel
	}
	db := zap.Int("db", h.DB)
	if h.Command == "" || h.Client.Origin == External {
		db = zap.Skip()
	}
	ended := zap.Skip()
	if !h.Ended.IsZero() {
		ended = zap.String("ended", h.Ended.UTC().Format(time.RFC3339))
	}
	if name.String == "" {
		name = zap.Skip()
	}
	l.logger.Log(level, "big key",
		zap.String("action", h.Action.String()),
		optional(zap.String, "rule", h.Rule),
		optional(zap.String, "command", h.Command),
		name,
		optional(zap.String, "script_key", l.names.scriptKey(string(h.ScriptKey))),
		db,
		optional(zap.Float64, "duration_ms", milliseconds(h.Duration)),
		ended,
		optional(zap.String, "type", h.Type),
		optional(zap.Int64, "elements", h.Elements),
		optional(zap.Int64, "bytes", h.Bytes),
		optional(zap.String, "shard", h.Shard),
		optional(zap.String, "origin", string(h.Client.Origin)),
		optional(zap.String, "client", keyname.Text(h.Client.Addr)),
		optional(zap.String, "client_name", keyname.Text(h.Client.Name)),
		optional(zap.String, "library", keyname.Text(h.Client.Library)),
		optional(zap.String, "user", keyname.Text(h.Client.User)),
		zap.Uint64("count", count),
	)
}

// optional leaves out a field that does not apply.
func optional[T cmp.Ordered](field func(string, T) zap.Field, name string, value T) zap.Field {
	var zero T
	if value == zero {
		return zap.Skip()
	}
	return field(name, value)
}

// admits reports whether the budget allows one more line, and spends it.
func (s *lineSet) admits(now time.Time) bool {
	if len(s.lines) >= maxOpenLines && now.Sub(s.swept) >= firstRepeat {
		s.swept = now
		for id, ln := range s.lines {
			if ln.pending == 0 && !now.Before(ln.due) {
				delete(s.lines, id)
			}
		}
	}
	return len(s.lines) < maxOpenLines && s.limiter.AllowN(now, 1)
}

func (s *lineSet) open(id lineID, now time.Time) *line {
	ln := &line{wait: firstRepeat, due: now.Add(firstRepeat)}
	s.lines[id] = ln
	return ln
}

// expired reports whether a line has had no repeat for so long that the next hit is logged at
// once, like a first one.
func (ln *line) expired(now time.Time) bool {
	return ln.pending == 0 && now.Sub(ln.due) > longestRepeat
}
