package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/script"
)

const (
	cacheSlots = 2048
	// maxProbedKeys is the most keys of one command that are probed together. Beyond
	// it the probes would cost Redis more than a DEL, which is sent as UNLINK.
	maxProbedKeys = 1024
	// maxScratch bounds what a Judge and its Evaluations keep between uses.
	maxScratch = 8192
)

// Judge makes one event loop's decisions. It is not safe for concurrent use.
type Judge struct {
	guard    *Guard
	cache    [cacheSlots]cacheEntry
	reported reportedReads
	scripts  *script.Cache
	idle     []*Evaluation
	pipeline Pipeline // for clients that bring none

	// Scratch space, and the results of the Inspect methods.
	demand    command.Demand
	keys      []int
	callWords [][]byte
	changes   []command.Change
	payloads  []command.Payload
	verdict   Verdict
	findings  []Finding
	sha       [40]byte
}

// cacheEntry is the result of recent probes of one key. It may pass a command, and never refuses
// one.
type cacheEntry struct {
	id keyID
	at tick
	facts
	// The last memory and length that were probed together. A retry probes only the
	// length, and its memory is then estimated from these, for the log and to size a step.
	earlierMemory, earlierLength int64
}

func (j *Judge) cacheFacts(s *probedKey, now tick) {
	m := j.slot(s.id)
	if m.id != s.id {
		m.id, m.earlierLength = s.id, 0
	}
	m.at, m.facts = now, s.facts
	if s.memory >= 0 && s.length > 0 {
		m.earlierMemory, m.earlierLength = s.memory, s.length
	}
}

// NewJudge returns a Judge for one event loop.
func (g *Guard) NewJudge() *Judge { return &Judge{guard: g, scripts: script.NewCache(&g.scripts)} }

func (j *Judge) slot(id keyID) *cacheEntry { return &j.cache[(id>>32)%cacheSlots] }

// cachedFacts returns a key's cached facts if they are recent and the key has not been written
// since, or else nil.
func (j *Judge) cachedFacts(id keyID, now tick) *facts {
	if m := j.slot(id); m.id == id && now-m.at < cacheTTL && j.guard.unwrittenSince(id, m.at) {
		return &m.facts
	}
	return nil
}

// Wrote notes a write as it is sent. It must be called for each that has
// command.Grows or is longer than BigRequestBytes. A transaction's writes are
// sent with its EXEC.
func (j *Judge) Wrote(spec *command.Spec, args [][]byte, db int, now time.Time) {
	at := j.guard.tick(now)
	if spec.Cost != nil && spec.Cost.Class == command.Extension {
		j.noteExtension(spec, args, db, now)
	}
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
func (j *Judge) WroteAny(now time.Time) { noteWrite(&j.guard.lastWriteToAny, j.guard.tick(now)) }

func (j *Judge) wroteKey(id keyID, now tick) {
	noteWrite(j.guard.lastWriteOf(id), now)
	if t := &j.guard.oversized; t.mayHaveReplies() && t.hasReplyOf(id, now) {
		t.forgetIf(id, (*oversizedRead).isByReply)
	}
}

// keysOf returns the indexes of a request's keys, up to as many as Add can be given.
func (j *Judge) keysOf(spec *command.Spec, args [][]byte) []int {
	j.keys = j.keys[:0]
	for i := range spec.Keys(args) {
		j.keys = append(j.keys, i)
		if len(j.keys) == maxProbedKeys {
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

// Passes reports whether a command passes with no probe and nothing to log: by
// its arguments, a size probed a moment ago, or an exemption. It is not for
// commands inside MULTI.
func (j *Judge) Passes(spec *command.Spec, args [][]byte, c *Client, now time.Time) bool {
	p := j.guard.Policy()
	if len(args) > WideArgs || int64(len(args)) > p.maxOperands {
		return !p.Watches(spec, args)
	}
	if j.judgeSlow(p, spec, args, c, now) != nil {
		return false
	}
	if p.denies[spec.ID] && j.isDenied(p, &keyAccess{spec: spec, client: c, db: c.DB, now: now}, args) {
		return false
	}
	if spec.Flags.Has(command.Script) {
		return j.eachCostlyCall(p, j.scriptOf(spec, args), spec, args, len(args), now, func(call *command.Spec, words [][]byte, r *rule) bool {
			return j.demandPasses(r, &keyAccess{spec: call, caller: spec, client: c, db: c.DB, now: now}, words)
		})
	}
	r := p.costRule(spec, args)
	return r == nil || !j.hasDemand(spec, args, now) || j.demandPasses(r, &keyAccess{spec: spec, client: c, db: c.DB, now: now}, args)
}

// demandPasses is Passes for j.demand.
func (j *Judge) demandPasses(r *rule, u *keyAccess, args [][]byte) bool {
	spec, d, c, now := u.spec, &j.demand, u.client, u.now
	if !j.guard.oversized.mayHaveReplies() || j.oversizedReply(spec, args, c.DB, j.guard.tick(now)) == nil {
		if argumentsClear(spec.Cost.Class, &d.Extent, r.limits) || j.cacheClears(r, spec.Cost.Class, args, c.DB, now) {
			return true
		}
	}
	if r.exemptions.count == 0 {
		return false
	}
	a := j.allowDemand(r, u, args)
	return a.isUnlimited()
}

// hasDemand fills j.demand, and reports whether there is anything to judge now.
func (j *Judge) hasDemand(spec *command.Spec, args [][]byte, now time.Time) bool {
	return demandOf(spec, &j.demand, args) && (j.demand.Deadline == 0 || j.demand.Deadline+clockMargin <= now.UnixMilli())
}

// demandOf is Spec.Demand, except that a trim or a search of a collection is judged by its elements alone.
func demandOf(spec *command.Spec, d *command.Demand, args [][]byte) bool {
	if !spec.Demand(d, args) {
		return false
	}
	d.IgnoresBytes = d.IgnoresBytes || isJudgedByElements(spec)
	return true
}

func isJudgedByElements(spec *command.Spec) bool {
	return spec.Type != command.String && (spec.Cost.Class == command.Search || spec.Cost.Class == command.CostlyWrite)
}

func (j *Judge) isDenied(p *Policy, u *keyAccess, args [][]byte) bool {
	return u.spec.Accepts(len(args)) && p.denied.allowAll(u, args, j.keysOf(u.spec, args)).by == nil
}

// allowDemand returns the lowest limits that the exemptions give to any key of j.demand, or to its
// pattern.
func (j *Judge) allowDemand(r *rule, u *keyAccess, args [][]byte) allowance {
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
	case class == command.Extension || e.Measure == command.ByteSpan:
		return e.Cap <= l.bytes
	case e.Cap > l.elements || e.Sorts || e.LoadsSets:
		return false
	}
	return e.Cap <= smallRange || e.IgnoresBytes || e.Measure == command.Fixed
}

// cacheClears reports whether the keys of j.demand were small a moment ago.
func (j *Judge) cacheClears(r *rule, class command.Class, args [][]byte, db int, now time.Time) bool {
	d := &j.demand
	if d.First == 0 || d.Measure == command.Fixed || d.Measure == command.Product || class == command.Extension || r.action == config.Always {
		return false
	}
	var total size
	for _, key := range args[d.First : d.Last+1] {
		id := idOf(key, db)
		if j.slot(id).id != id { // not cached: return before the time is computed
			return false
		}
		f := j.cachedFacts(id, j.guard.tick(now))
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
