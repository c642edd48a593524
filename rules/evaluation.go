package rules

import (
	"cmp"
	"iter"
	"time"
	"unsafe"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

const (
	maxIdle = 256
	// maxRefs is the most keys that a review outside MULTI takes on.
	maxRefs = 4096
)

// Evaluation judges a run of one client's pipelined commands, none of which has
// been sent, so that their probes travel together. Add the commands, answer
// each round of Probes until there is none, then take the verdicts with Next.
type Evaluation struct {
	judge  *Judge
	policy *Policy
	client Client
	now    time.Time
	at     tick
	db     int // of the next command
	writes pendingWrites
	wide   *wideRequest // nil unless AddWide made one

	items    []item
	refs     []ref
	subjects []subject
	index    keyIndex
	copies   arena
	words    [][]byte // that questions name

	wanted      []question
	round       []question // the part of wanted that is out
	asked       int        // how much of wanted has gone out
	rounds      int        // of questions, since the Evaluation was made
	costlyBytes int64      // what the costly probes among wanted may return
	claims      int        // of its items, in Guard.oversized
	probes      []Probe
	encoded     []byte

	inMulti    bool // the next command is between a pipelined MULTI and its EXEC
	sealed     bool // a command was added after which probes made now say nothing
	added      int  // commands
	dependents int  // items that follow a write to their keys
	putOff     bool // an item needs a second look
	extraBytes int  // in the parts of items and refs that are allocated one by one
	undecided  int  // every item before it has its verdict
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
	dependent  bool // it follows a write to its keys, outside MULTI
	guessing   bool // it goes by probes made before that write
	*rare           // nil for most
}

// rare is the part of an item that few commands need.
type rare struct {
	denial   *Finding // it is on a denied list whose action is log
	setCount Edit     // lowers its count to the limit
	ranged   rangeProbe
	retry
}

func (it *item) class() command.Class { return it.spec.Cost.Class }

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

// Begin starts an Evaluation. tx is nil outside MULTI.
func (j *Judge) Begin(c *Client, tx *Transaction, now time.Time) *Evaluation {
	var r *Evaluation
	if n := len(j.idle) - 1; n >= 0 {
		r, j.idle = j.idle[n], j.idle[:n]
	} else {
		r = &Evaluation{judge: j}
	}
	r.policy, r.client, r.now, r.at, r.db = j.guard.Policy(), *c, now, j.guard.tick(now), c.DB
	if tx != nil {
		r.db = tx.database(c.DB)
		r.writes.queued, r.writes.earlier = true, &tx.writes
	}
	return r
}

// Policy returns the policy that was in force when the review began.
func (r *Evaluation) Policy() *Policy { return r.policy }

// FailedProbes returns how many probes failed, and why the last one did.
func (r *Evaluation) FailedProbes() (count int, cause string) { return r.failures, r.cause }

// Release ends the review. Its probes and verdicts must no longer be used.
func (r *Evaluation) Release() {
	j := r.judge
	r.endPipelineReview()
	for i := 0; r.claims > 0; i++ {
		r.endMeasurement(&r.items[i])
	}
	r.writes.reset()
	r.dropKeys()
	r.items, r.wanted, r.round, r.wide, r.client = reuse(r.items), reuse(r.wanted), nil, nil, Client{}
	if cap(r.encoded) > 32*maxScratch {
		r.encoded, r.probes = nil, nil
	}
	r.inMulti, r.sealed, r.putOff, r.cause = false, false, false, ""
	r.added, r.dependents, r.asked, r.undecided, r.next, r.failures = 0, 0, 0, 0, 0, 0
	if len(j.idle) < maxIdle {
		j.idle = append(j.idle, r)
	}
}

func (r *Evaluation) dropKeys() {
	r.index.reset()
	r.copies.reset()
	r.refs, r.subjects, r.words, r.extraBytes = reuse(r.refs), reuse(r.subjects), nil, 0
}

// Add takes the next command of the run, watched or not, and copies what it
// keeps. It returns false if the run must end before this command, which is
// never the first one, nor one of an Evaluation begun inside MULTI.
//
// Outside MULTI a run may hold whole transactions, whose commands are judged
// like any others, and a SELECT, which is taken to succeed.
func (r *Evaluation) Add(spec *command.Spec, args [][]byte) bool {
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
		r.sealed = !r.writes.queued // it may wait, or change who the client is
	}
	if r.added++; spec.Flags.Has(command.Write) {
		r.judge.changes = r.writes.record(spec, args, r.db, r.judge.changes)
	}
	return true
}

func (r *Evaluation) use(spec *command.Spec) use {
	return use{spec: spec, client: &r.client, db: r.db, now: r.now}
}

// watch adds an item, unless the run must end here.
func (r *Evaluation) watch(spec *command.Spec, args [][]byte) bool {
	if r.sealed || len(r.refs) >= maxRefs && !r.writes.queued {
		return false
	}
	refs := int32(len(r.refs))
	r.items = append(r.items, item{spec: spec, rule: r.policy.judges[spec.ID], first: refs, end: refs, inMulti: r.inMulti})
	it := &r.items[len(r.items)-1]
	switch {
	case r.policy.denies[spec.ID] && r.isOnDeniedList(spec, args) && r.deny(it, args):
	case it.rule == nil || !demandOf(spec, &r.judge.demand, args):
		r.pass(it)
	case !r.screen(it, args):
		r.items, r.refs = r.items[:len(r.items)-1], r.refs[:refs]
		return false
	}
	return true
}

func (r *Evaluation) isOnDeniedList(spec *command.Spec, args [][]byte) bool {
	u := r.use(spec)
	return r.judge.isDenied(r.policy, &u, args)
}

// deny applies the denied list's action, and reports whether that decides the item.
func (r *Evaluation) deny(it *item, args [][]byte) bool {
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
func (r *Evaluation) screen(it *item, args [][]byte) bool {
	j, d := r.judge, &r.judge.demand
	it.Extent, it.limit = d.Extent, allowance{limits: it.rule.limits}
	if it.rule.exemptions.count > 0 {
		u := r.use(it.spec)
		it.limit = j.allowDemand(it.rule, &u, args)
	}
	if j.guard.oversized.mayHaveReplies() {
		if read := j.oversizedReply(it.spec, args, r.db, r.at); read != nil && read.cost.lowBytes > it.limit.bytes {
			it.extras().oversized = read
		}
	}
	return r.decideByArguments(it, args, d.Last-d.First+1) || r.refer(it, args)
}

// decideByArguments reports whether the Judge's demand, for that many keys, is decided with no probe.
func (r *Evaluation) decideByArguments(it *item, args [][]byte, keys int) bool {
	class := it.class()
	if it.limit.isTotal() || (it.rare == nil || it.oversized == nil) && argumentsClear(class, &it.Extent, it.limit.limits) {
		r.pass(it)
		return true
	}
	if class == command.CursorStep || class == command.StreamTail {
		it.extras().setCount = withCount(&r.judge.demand, it.limit.elements)
	}
	switch {
	case it.Measure == command.Fixed:
		r.judgeByArguments(it, args)
	case class == command.Deletion && (it.rule.action == config.Always || keys > maxProbedKeys):
		r.decide(it, r.unlinked(it, nil))
	default:
		return false
	}
	return true
}

// refer ties the item to the keys that it will need probed.
func (r *Evaluation) refer(it *item, args [][]byte) bool {
	d := &r.judge.demand
	if r.writes.anyKey && !r.writes.queued {
		return false
	}
	for _, key := range args[d.First : d.Last+1] {
		r.addRef(it, key, d.First != d.Last)
	}
	it.end = int32(len(r.refs))
	if len(d.Probe) > 0 {
		it.extras().ranged.prepare(d, &r.copies)
	}
	if it.rare != nil {
		r.extraBytes += int(unsafe.Sizeof(rare{}))
	}
	return !it.dependent || r.hasRoomForDependent()
}

func (r *Evaluation) addRef(it *item, key []byte, isOneOfSeveral bool) {
	k, at := ref{limit: it.limit.limits}, place{key, idOf(key, r.db), r.db}
	if d := r.writes.driftOf(at.id); d != nil {
		k.drift = new(*d)
		r.extraBytes += int(unsafe.Sizeof(*d))
		if !r.goesByOutcome(it) {
			it.dependent = true
			for _, origin := range d.bounds.origins {
				r.subjectFor(origin)
			}
		} else if d.likely.source.isSet() {
			at, k.key = d.likely.source, r.copies.copy(key)
		}
	}
	if k.subject = r.subjectFor(at); k.key == nil {
		k.key = r.subjects[k.subject].key
	}
	if isOneOfSeveral && it.rule.exemptions.count > 0 {
		r.exemptKey(it, &k)
	}
	r.refs = append(r.refs, k)
}

// exemptKey applies the exemptions to one key among several.
func (r *Evaluation) exemptKey(it *item, k *ref) {
	u := r.use(it.spec)
	u.key, u.hasKey = k.key, true
	a := it.rule.allow(&u)
	if k.limit = a.limits; a.isTotal() {
		k.subject = exempt
	}
}

// Verdicts yields, in order, the verdicts that Next has yet to return.
func (r *Evaluation) Verdicts() iter.Seq[*Verdict] {
	return func(yield func(*Verdict) bool) {
		for i := r.next; i < len(r.items); i++ {
			if !yield(cmp.Or(r.items[i].verdict, passed)) {
				return
			}
		}
	}
}

// Bytes returns the memory that the review holds.
func (r *Evaluation) Bytes() int {
	return r.wide.bytes() + bytesOf(r.items) + bytesOf(r.refs) + bytesOf(r.subjects) + bytesOf(r.index.slots) + bytesOf(r.copies) +
		bytesOf(r.wanted) + bytesOf(r.probes) + bytesOf(r.encoded) + bytesOf(r.words) + r.writes.bytes() + r.extraBytes
}

// Next returns the verdict on the next added command that the policy watches,
// or nil after the last.
func (r *Evaluation) Next() *Verdict {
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
