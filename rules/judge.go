package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

const (
	memorySlots = 2048
	// maxProbedKeys is the most keys of one command that are probed together. Beyond
	// it the probes would cost Redis more than a DEL, which is sent as UNLINK.
	maxProbedKeys = 1024
	// maxScratch bounds what a Judge and its Evaluations keep between uses.
	maxScratch = 8192
)

// Judge makes one event loop's decisions. It is not safe for concurrent use.
type Judge struct {
	guard    *Guard
	sizes    [memorySlots]remembered
	reported reportedReads
	idle     []*Evaluation
	pipeline Pipeline // for clients that bring none

	// Scratch space, and the results of the Inspect methods.
	demand   command.Demand
	keys     []int
	changes  []command.Change
	payloads []command.Payload
	verdict  Verdict
	findings []Finding
	sha      [40]byte
}

// remembered is a recent probe's result. It may clear a command, and never refuses one.
type remembered struct {
	id keyID
	at tick
	facts
	// A retry asks for the length alone. For the log, and to size a trial, its
	// memory is then taken to have grown with its length since these were probed.
	earlierMemory, earlierLength int64
}

func (j *Judge) remember(s *subject, now tick) {
	m := j.slot(s.id)
	if m.id != s.id {
		m.id, m.earlierLength = s.id, 0
	}
	if m.at, m.facts = now, s.facts; s.memory >= 0 && s.length > 0 {
		m.earlierMemory, m.earlierLength = s.memory, s.length
	}
}

// NewJudge returns a Judge for one event loop.
func (g *Guard) NewJudge() *Judge { return &Judge{guard: g} }

func (j *Judge) slot(id keyID) *remembered { return &j.sizes[(id>>32)%memorySlots] }

// recall returns what is still trusted about a key, or nil.
func (j *Judge) recall(id keyID, now tick) *facts {
	if m := j.slot(id); m.id == id && now-m.at < smallFor && j.guard.unwrittenSince(id, m.at) {
		return &m.facts
	}
	return nil
}

// Wrote notes a write as it is sent. It must be called for each that has
// command.Grows or is longer than BigRequestBytes. A transaction's writes are
// sent with its EXEC.
func (j *Judge) Wrote(spec *command.Spec, args [][]byte, db int, now time.Time) {
	at := j.guard.tick(now)
	switch {
	case spec.Flags.Has(command.SingleKey|command.Stores) && len(args) > 1:
		j.wroteKey(idOf(args[1], db), at)
	case spec.ChangesAnyKey() || spec.KeyCount(args, len(args)) > maxProbedKeys:
		j.WroteAny(now)
	default:
		for i := range spec.Keys(args) {
			j.wroteKey(idOf(args[i], db), at)
		}
	}
}

// WroteAny notes a write whose keys are too many to note, or were not seen.
func (j *Judge) WroteAny(now time.Time) { stamp(&j.guard.stampAll, j.guard.tick(now)) }

func (j *Judge) wroteKey(id keyID, now tick) {
	stamp(j.guard.stampOf(id), now)
	if t := &j.guard.oversized; t.mayHaveReplies() && t.hasReplyOf(id, now) {
		t.forgetIf(id, (*oversizedRead).isByReply)
	}
}

// keysOf returns the indexes of a request's keys, up to as many as Add can be given.
func (j *Judge) keysOf(spec *command.Spec, args [][]byte) []int {
	j.keys = j.keys[:0]
	for i := range spec.Keys(args) {
		if j.keys = append(j.keys, i); len(j.keys) == maxProbedKeys {
			break
		}
	}
	return j.keys
}

// reuse empties a scratch slice, or drops it if one huge request has inflated it.
func reuse[T any](s []T) []T {
	if cap(s) > maxScratch {
		return nil
	}
	return s[:0]
}

// Clears reports whether a command passes with no probe and nothing to log: by
// its arguments, a size probed a moment ago, or an exemption. It is not for
// commands inside MULTI.
func (j *Judge) Clears(spec *command.Spec, args [][]byte, c *Client, now time.Time) bool {
	p := j.guard.Policy()
	if len(args) > WideArgs {
		return !p.Watches(spec)
	}
	if p.denies[spec.ID] && j.isDenied(p, &use{spec: spec, client: c, db: c.DB, now: now}, args) {
		return false
	}
	r, d := p.judges[spec.ID], &j.demand
	if r == nil || !demandOf(spec, d, args) {
		return true
	}
	if !j.guard.oversized.mayHaveReplies() || j.oversizedReply(spec, args, c.DB, j.guard.tick(now)) == nil {
		if argumentsClear(spec.Cost.Class, &d.Extent, r.limits) || j.memoryClears(r, spec.Cost.Class, args, c.DB, now) {
			return true
		}
	}
	if r.exemptions.count == 0 {
		return false
	}
	a := j.allowDemand(r, &use{spec: spec, client: c, db: c.DB, now: now}, args)
	return a.isTotal()
}

// demandOf is Spec.Demand, but for the bytes of a command that is only reported.
func demandOf(spec *command.Spec, d *command.Demand, args [][]byte) bool {
	ok := spec.Demand(d, args)
	d.Weightless = d.Weightless || (ok && spec.Cost.Class == command.CostlyWork)
	return ok
}

func (j *Judge) isDenied(p *Policy, u *use, args [][]byte) bool {
	return u.spec.Accepts(len(args)) && p.denied.allowAll(u, args, j.keysOf(u.spec, args)).by == nil
}

// allowDemand returns the lowest limits among the keys of j.demand, or those for its pattern.
func (j *Judge) allowDemand(r *rule, u *use, args [][]byte) allowance {
	d := &j.demand
	j.keys = reuse(j.keys)
	for i := d.First; i != 0 && i <= d.Last; i++ {
		j.keys = append(j.keys, i)
	}
	if d.First == 0 && d.Pattern != 0 {
		j.keys = append(j.keys, d.Pattern)
	}
	return r.allowAll(u, args, j.keys)
}

// argumentsClear reports whether a command is within l whatever its keys hold.
func argumentsClear(class command.Class, e *command.Extent, l limits) bool {
	switch {
	case class == command.Extension:
		return e.Cap <= l.bytes
	case e.Cap > l.elements || e.Sorts || e.LoadsSets:
		return false
	}
	return e.Cap <= smallRange || e.Weightless || e.Measure == command.Fixed
}

// memoryClears reports whether the keys of j.demand were small a moment ago.
func (j *Judge) memoryClears(r *rule, class command.Class, args [][]byte, db int, now time.Time) bool {
	d := &j.demand
	if d.First == 0 || d.Measure == command.Fixed || class == command.Extension || r.action == config.Always {
		return false
	}
	var total size
	for _, key := range args[d.First : d.Last+1] {
		id := idOf(key, db)
		if j.slot(id).id != id { // spares a cold key the clock
			return false
		}
		f := j.recall(id, j.guard.tick(now))
		if f == nil {
			return false
		}
		s := f.size(&d.Extent, class)
		if class == command.Deletion {
			if !s.within(j.guard.Policy().deleteLimits(r.limits, f.typ)) {
				return false
			}
			continue
		}
		c := cost(&d.Extent, f.typ, s)
		total.high, total.highBytes = add(total.high, c.high), add(total.highBytes, c.highBytes)
	}
	return total.within(r.limits)
}
