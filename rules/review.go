package rules

import (
	"cmp"
	"iter"
	"time"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/config"
)

const (
	minPatience = 4
	maxPatience = 1024
	maxIdle     = 256
)

// Review judges a run of one client's pipelined commands, none of which has
// been sent, so that their probes travel together. Add the commands, answer
// each round of Probes until there is none, then take the verdicts with Next.
type Review struct {
	judge  *Judge
	policy *Policy
	client Client
	now    time.Time
	at     tick
	db     int // of the next command
	ledger ledger

	items    []item
	refs     []ref
	subjects []subject
	index    keyIndex
	copies   arena

	wanted  []question
	round   []question // the part of wanted that is out
	asked   int        // how much of wanted has gone out
	probes  []Probe
	encoded []byte

	inMulti    bool // the next command is between a pipelined MULTI and its EXEC
	sealed     bool // a command was added after which probes made now say nothing
	dependents int
	undecided  int // every item before it has its verdict
	next       int
	failures   int
	cause      string
}

// item is one watched command.
type item struct {
	command.Extent
	spec       *command.Spec
	rule       *rule
	first, end int32 // its refs
	limit      allowance
	verdict    *Verdict // nil until decided
	cost       size     // as last worked out
	inMulti    bool
	*rare      // nil for most
}

// rare is the part of an item that few commands need.
type rare struct {
	denial    *Finding // it is on a denied list whose action is log
	lie       *lie
	setCount  Edit // lowers its count to the limit
	ranged    rangeProbe
	dependent int // its number among the commands that follow a write to their keys
}

func (it *item) extras() *rare {
	if it.rare == nil {
		it.rare = &rare{}
	}
	return it.rare
}

// ref is one key of one item.
type ref struct {
	key     []byte
	drift   *drift // nil if no write before it in the run names the key
	limit   limits // for a deletion, which judges each key alone
	subject int32  // exempt if the key is
}

const exempt = -1

// Begin starts a Review. tx is nil outside MULTI.
func (j *Judge) Begin(c *Client, tx *Transaction, now time.Time) *Review {
	var r *Review
	if n := len(j.idle) - 1; n >= 0 {
		r, j.idle = j.idle[n], j.idle[:n]
	} else {
		r = &Review{judge: j}
	}
	r.policy, r.client, r.now, r.at, r.db = j.guard.Policy(), *c, now, j.guard.tick(now), c.DB
	if tx != nil {
		r.db = tx.database(c.DB)
		r.ledger.queued, r.ledger.below = true, &tx.ledger
	}
	return r
}

// Policy returns the policy that was in force when the review began.
func (r *Review) Policy() *Policy { return r.policy }

// FailedProbes returns how many probes failed, and why the last one did.
func (r *Review) FailedProbes() (count int, cause string) { return r.failures, r.cause }

// Release ends the review. Its probes and verdicts must no longer be used.
func (r *Review) Release() {
	j := r.judge
	if r.dependents >= j.patience {
		j.patience = min(2*j.patience, maxPatience)
	}
	r.ledger.reset()
	r.index.reset()
	r.copies.reset()
	r.items, r.refs, r.subjects = reuse(r.items), reuse(r.refs), reuse(r.subjects)
	r.wanted, r.round, r.client = reuse(r.wanted), nil, Client{}
	if cap(r.encoded) > 32*maxScratch {
		r.encoded, r.probes = nil, nil
	}
	r.inMulti = false
	r.sealed, r.dependents, r.asked, r.undecided, r.next, r.failures, r.cause = false, 0, 0, 0, 0, 0, ""
	if len(j.idle) < maxIdle {
		j.idle = append(j.idle, r)
	}
}

// Add takes the next command of the run, watched or not, and copies what it
// keeps. It returns false if the run must end before this command, which is
// never the first one, nor one of a Review begun inside MULTI.
//
// Outside MULTI a run may hold whole transactions, whose commands are judged
// like any others, and a SELECT, which is taken to succeed.
func (r *Review) Add(spec *command.Spec, args [][]byte) bool {
	if r.policy.Watches(spec) && !r.watch(spec, args) {
		return false
	}
	switch spec.Role {
	case command.RolePlain, command.RoleWatch, command.RoleUnwatch:
	case command.RoleMulti, command.RoleExec:
		r.inMulti = spec.Role == command.RoleMulti
	case command.RoleSelect:
		if db, ok := spec.Selects(args); ok {
			r.db = db
		}
	default:
		r.sealed = !r.ledger.queued // it may wait, or change who the client is
	}
	if spec.Flags.Has(command.Write) {
		j := r.judge
		j.changes = spec.AppendChanges(reuse(j.changes), args)
		r.ledger.record(j.changes, args, r.db)
	}
	return true
}

func (r *Review) use(spec *command.Spec) use {
	return use{spec: spec, client: &r.client, db: r.db, now: r.now}
}

// watch adds an item, unless the run must end here.
func (r *Review) watch(spec *command.Spec, args [][]byte) bool {
	if r.sealed {
		return false
	}
	refs := int32(len(r.refs))
	r.items = append(r.items, item{spec: spec, rule: r.policy.judges[spec.ID], first: refs, end: refs, inMulti: r.inMulti})
	it := &r.items[len(r.items)-1]
	switch {
	case r.policy.denies[spec.ID] && r.deny(it, args):
	case it.rule == nil || !demandOf(spec, &r.judge.demand, args):
		r.pass(it)
	case !r.screen(it, args):
		r.items, r.refs = r.items[:len(r.items)-1], r.refs[:refs]
		return false
	}
	return true
}

// deny applies the denied list, and reports whether that decides the item.
func (r *Review) deny(it *item, args [][]byte) bool {
	if u := r.use(it.spec); !r.judge.isDenied(r.policy, &u, args) {
		return false
	}
	f := Finding{Rule: config.RuleDenied}
	if i := it.spec.FirstKey(args); i != 0 {
		f.Key = r.copies.copy(args[i])
	}
	if r.policy.denied.action == config.Log {
		it.extras().denial = &f
		return false
	}
	r.decide(it, &Verdict{Action: Refuse, Rule: f.Rule, Refusal: deniedText(it.spec), Findings: []Finding{f}})
	return true
}

// screen decides what the arguments and exemptions can, and readies the rest
// for probing. It returns false if probes made now could not judge the command.
func (r *Review) screen(it *item, args [][]byte) bool {
	j, d, class := r.judge, &r.judge.demand, it.spec.Cost.Class
	it.Extent, it.limit = d.Extent, allowance{limits: it.rule.limits}
	if it.rule.exemptions.count > 0 {
		u := r.use(it.spec)
		it.limit = j.allowDemand(it.rule, &u, args)
	}
	if j.guard.Belied() {
		if lie := j.lieAbout(it.spec, args, r.db, r.at); lie != nil && lie.bytes > it.limit.bytes {
			it.extras().lie = lie
		}
	}
	if it.limit.isTotal() || (it.rare == nil || it.lie == nil) && argumentsClear(class, &it.Extent, it.limit.limits) {
		r.pass(it)
		return true
	}
	if class == command.CursorStep || class == command.StreamTail {
		it.extras().setCount = withCount(d, it.limit.elements)
	}
	switch {
	case it.Measure == command.Fixed:
		r.judgeByArguments(it, args)
	case class == command.Deletion && (it.rule.action == config.Always || len(args)-1 > maxProbedDeletes):
		r.decide(it, r.unlinked(it, nil))
	default:
		return r.refer(it, args)
	}
	return true
}

// refer ties the item to the keys that it will need probed.
func (r *Review) refer(it *item, args [][]byte) bool {
	d, l := &r.judge.demand, &r.ledger
	obscured, dependent := l.obscuresAll(), false
	if obscured && !l.queued {
		return false
	}
	for _, key := range args[d.First : d.Last+1] {
		k, at, id := ref{limit: it.limit.limits}, place{key, r.db}, idOf(key, r.db)
		if e := l.find(id); e != nil || obscured {
			k.drift, dependent = &drift{unknown: true}, true
			if !obscured {
				*k.drift = e.drift
			}
			if k.drift.unknown && !l.queued {
				return false
			}
			if !obscured && e.source.key != nil {
				at, k.key = e.source, r.copies.copy(key)
				id = idOf(at.key, at.db)
			}
		}
		k.subject = r.subjectFor(at, id)
		if k.key == nil {
			k.key = r.subjects[k.subject].key
		}
		if d.First != d.Last && it.rule.exemptions.count > 0 {
			r.exemptKey(it, &k)
		}
		r.refs = append(r.refs, k)
	}
	it.end = int32(len(r.refs))
	if len(d.Probe) > 0 {
		it.extras().ranged.prepare(d, r.subjects[r.refs[it.first].subject].key, &r.copies)
	}
	if dependent && !l.queued {
		r.dependents++
		it.extras().dependent = r.dependents
	}
	return r.dependents <= r.judge.patience
}

// exemptKey applies the exemptions to one key among several.
func (r *Review) exemptKey(it *item, k *ref) {
	u := r.use(it.spec)
	u.key, u.hasKey = k.key, true
	a := it.rule.allow(&u)
	if k.limit = a.limits; a.isTotal() {
		k.subject = exempt
	}
}

// Verdicts yields, in order, the verdicts that Next has yet to return.
func (r *Review) Verdicts() iter.Seq[*Verdict] {
	return func(yield func(*Verdict) bool) {
		for i := r.next; i < len(r.items); i++ {
			if !yield(cmp.Or(r.items[i].verdict, passed)) {
				return
			}
		}
	}
}

// Bytes returns the memory that the review holds.
func (r *Review) Bytes() int {
	return bytesOf(r.items) + bytesOf(r.refs) + bytesOf(r.subjects) + bytesOf(r.index.slots) + bytesOf(r.copies) +
		bytesOf(r.wanted) + bytesOf(r.probes) + bytesOf(r.encoded) + r.ledger.bytes()
}

// Next returns the verdict on the next added command that the policy watches,
// or nil after the last.
func (r *Review) Next() *Verdict {
	if r.next == len(r.items) {
		return nil
	}
	it := &r.items[r.next]
	r.next++
	if it.verdict == nil {
		r.pass(it)
	}
	if v := it.verdict; len(v.Findings) > 0 && (v.Action == Pass || v.Observe) {
		r.judge.reported.add(it.spec, &v.Findings[len(v.Findings)-1])
	}
	return it.verdict
}
