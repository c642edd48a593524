package slow

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SLOWLOG has a transaction's commands one by one, and never its EXEC. So one that stalls Redis
// with many short commands is found in two other ways: by the sum of those that are in the log,
// and, if it is long, by what Redis's counters show of EXEC.

const (
	// longTransaction is the number of requests from which the counters are read for a late transaction.
	longTransaction = 32
	// maxOtherExecs is how many other transactions the counters may include where there is no histogram.
	maxOtherExecs = 16
	// longestDelay is how long the verdict waits for long transactions that are still under way.
	longestDelay = 300 * time.Millisecond
	// maxRecent bounds the entries that are remembered, which are those of at least shortestRecent.
	maxRecent, shortestRecent = 256, time.Millisecond
	// histogramEnd is where LATENCY HISTOGRAM stops telling durations apart.
	histogramEnd = time.Second
)

// execCounters are Redis's running totals for EXEC.
type execCounters struct {
	calls int64
	time  time.Duration
	// buckets counts the calls by an upper bound of their duration. It is nil before Redis 7.0, or if denied.
	buckets map[time.Duration]int64
}

// execCounters returns nil if Redis does not tell them.
func (r *reader) execCounters(ctx context.Context) *execCounters {
	info, ok := r.optional(ctx, "INFO", "commandstats").(string)
	if !ok {
		return nil
	}
	_, line, _ := strings.Cut(info, "cmdstat_exec:")
	line, _, _ = strings.Cut(line, "\n")
	fields, c := fieldsOf(line, ","), &execCounters{}
	c.calls, _ = strconv.ParseInt(fields["calls"], 10, 64)
	microseconds, _ := strconv.ParseInt(fields["usec"], 10, 64)
	c.time = time.Duration(microseconds) * time.Microsecond
	if c.calls > 0 {
		c.buckets = parseHistogram(r.optional(ctx, "LATENCY", "HISTOGRAM", "exec"))
	}
	return c
}

// parseHistogram reads ["exec", ["calls", n, "histogram_usec", [bound, calls up to it, ...]]].
func parseHistogram(reply any) (buckets map[time.Duration]int64) {
	last := func(list any) any {
		if items, _ := list.([]any); len(items) > 0 {
			return items[len(items)-1]
		}
		return nil
	}
	pairs, ok := last(last(reply)).([]any)
	if !ok {
		return nil
	}
	buckets = map[time.Duration]int64{}
	var below int64
	for pair := range slices.Chunk(pairs, 2) {
		bound, _ := pair[0].(int64)
		upTo, _ := pair[len(pair)-1].(int64)
		buckets[time.Duration(bound)*time.Microsecond], below = upTo-below, upTo
	}
	return buckets
}

// since returns what has been counted after an earlier reading, which may be nil.
func (c *execCounters) since(earlier *execCounters) execCounters {
	added := execCounters{c.calls, c.time, maps.Clone(c.buckets)}
	if earlier == nil || earlier.calls > c.calls || earlier.time > c.time { // a restart, or CONFIG RESETSTAT
		return added
	}
	added.calls, added.time = c.calls-earlier.calls, c.time-earlier.time
	for bound := range added.buckets {
		added.buckets[bound] -= earlier.buckets[bound]
	}
	return added
}

// takeLongest removes the longest call from the histogram, and returns the most that it can have taken.
func (c *execCounters) takeLongest() (longest time.Duration) {
	for bound, calls := range c.buckets {
		if calls > 0 {
			longest = max(longest, bound)
		}
	}
	c.buckets[longest]--
	if longest >= histogramEnd {
		return math.MaxInt64
	}
	return longest
}

// recentEntry is an entry that a transaction may have had inside it, or waited behind.
type recentEntry struct {
	*entry
	read time.Time
	// owner is the call that it is known to belong to, or the zero value.
	owner callID
}

// transactions finds those of one node that were slow only as a whole.
type transactions struct {
	waiting   []*call   // for their verdict
	delayedAt time.Time // when that was first put off, or zero
	recent    []recentEntry
	counters  *execCounters // as last read
}

func isLongTransaction(c *call) bool { return c.transaction && c.count >= longTransaction }

// await takes the transactions among calls that have been answered.
func (t *transactions) await(calls []*call) {
	for _, c := range calls {
		if c.transaction && c.outcome == answered {
			t.waiting = append(t.waiting, c)
		}
	}
}

func (t *transactions) needCounters() bool { return slices.ContainsFunc(t.waiting, isLongTransaction) }

// note remembers new entries, and the stalls that have been found among them.
func (t *transactions) note(entries []*entry, stalls []stall) {
	now := time.Now()
	for i, e := range entries {
		if e.duration < shortestRecent || !e.hasClient() || e.mayBeOld {
			continue
		}
		recent := recentEntry{entry: e, read: now}
		if at := slices.IndexFunc(stalls, func(s stall) bool { return s.entry == e }); at >= 0 && stalls[at].call != nil {
			recent.owner = stalls[at].call.callID
		} else if enclosingScript(entries[i:]) != nil {
			continue
		}
		t.recent = append(t.recent, recent)
	}
	t.recent = slices.Delete(t.recent, 0, max(len(t.recent)-maxRecent, 0))
}

// judge returns the stalls among the waiting transactions. counters may be nil. later holds
// the calls that had not been answered when those were read.
func (t *transactions) judge(m *matcher, counters *execCounters, later []*call, maxTime time.Duration) (stalls []stall) {
	if len(t.waiting) == 0 {
		return nil
	}
	// The counters may already include one of those, whose time the others must not get.
	if counters != nil && slices.ContainsFunc(later, isLongTransaction) {
		if t.delayedAt.IsZero() {
			t.delayedAt = time.Now()
		}
		if time.Since(t.delayedAt) < longestDelay {
			return nil
		}
	}
	waiting := t.waiting
	t.waiting, t.delayedAt = nil, time.Time{}
	shares := t.shareOut(counters, slices.Concat(waiting, later))
	for _, c := range waiting {
		inside, behind, reported := t.loggedDuring(m, c, maxTime)
		duration := max(inside, min(shares[c], c.waited()-behind))
		if duration > maxTime && !reported {
			stalls = append(stalls, stallOfTransaction(c, duration))
		}
	}
	return stalls
}

// shareOut returns the most that the counters allow each long transaction among calls to have taken.
// All are taken to have cost the same for each command.
func (t *transactions) shareOut(counters *execCounters, calls []*call) map[*call]time.Duration {
	if counters == nil {
		return nil
	}
	added := counters.since(t.counters)
	t.counters = counters
	long := slices.DeleteFunc(calls, func(c *call) bool { return !isLongTransaction(c) })
	slices.SortStableFunc(long, func(a, b *call) int { return cmp.Compare(b.count, a.count) })
	if added.buckets == nil && added.calls > int64(len(long)+maxOtherExecs) {
		return nil
	}
	shares := map[*call]time.Duration{}
	var commands float64
	for _, c := range long {
		commands += float64(c.count)
	}
	for _, c := range long {
		share := time.Duration(float64(added.time) * float64(c.count) / commands)
		if added.buckets != nil {
			share = min(share, added.takeLongest())
		}
		shares[c] = share
	}
	return shares
}

// loggedDuring sums the entries from a transaction's wait: those of its own commands, and the others.
// reported says that one of its own was a stall by itself.
func (t *transactions) loggedDuring(m *matcher, c *call, maxTime time.Duration) (inside, behind time.Duration, reported bool) {
	var open []*recentEntry // those that may be its own
	for i := range t.recent {
		switch e := &t.recent[i]; {
		case e.owner == c.callID:
			reported = true
		case e.read.Before(c.sent):
		case e.owner == callID{} && e.duration <= maxTime && m.mayCarry(c, e.entry):
			open = append(open, e)
		case e.unixTime >= c.sent.Unix():
			behind += e.duration
		}
	}
	if len(open) == 0 {
		return 0, behind, reported
	}
	for r := range c.requests() {
		if at := slices.IndexFunc(open, func(e *recentEntry) bool { return e.shows(c, r) }); at >= 0 {
			inside += open[at].duration
			open[at].owner = c.callID
			open = slices.Delete(open, at, at+1)
		}
	}
	for _, e := range open {
		if e.unixTime >= c.sent.Unix() {
			behind += e.duration
		}
	}
	return min(inside, c.waited()), behind, reported
}

// stallOfTransaction names a transaction by its EXEC and its first key.
func stallOfTransaction(c *call, duration time.Duration) stall {
	s := stall{duration: duration, call: c, db: c.db}
	for r := range c.requests() {
		if i := r.spec.FirstKey(r.Args); i != 0 && s.firstKey == nil {
			s.firstKey, s.db = r.Args[i], r.db
		}
		s.spec = r.spec
	}
	return s
}
