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
	// maxIdle is how many released Evaluations a Judge keeps for reuse.
	maxIdle = 256
	// maxRefs is the most keys that one evaluation takes outside MULTI.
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

	items      []item      // one for each watched command
	refs       []ref       // the items' keys, one item after another
	keys       []probedKey // each distinct key once
	index      keyIndex    // finds a key's position in keys
	copies     arena
	words      [][]byte // hash fields that probes name
	extraBytes int      // held by the parts of items and refs that are allocated one by one

	wanted      []plannedProbe // probes to send
	round       []plannedProbe // the part of wanted that has been sent and awaits answers
	rounds      int            // counts rounds, and is not reset on reuse
	costlyBytes int64          // what the costly probes among wanted may return
	claims      int            // how many items hold a claim in Guard.oversized
	probes      []Probe        // storage for the result of Probes
	encoded     []byte         // storage for their requests

	runState
}

// runState is the part of an Evaluation that starts from zero for each run.
type runState struct {
	inMulti         bool   // the next command is between a pipelined MULTI and its EXEC
	runEnded        bool   // the run takes no more watched commands, since probes sent now could not judge them
	needsSecondLook bool   // an item needs a second look
	added           int    // commands, watched or not
	dependents      int    // items that follow a write to their keys
	asked           int    // how much of wanted has been sent
	undecided       int    // index of the first item without a verdict
	next            int    // index of the item whose verdict Next returns
	failures        int    // failed probes
	cause           string // why the last of them failed
}

// item is one watched command.
type item struct {
	command.Extent
	spec            *command.Spec
	rule            *rule
	first, end      int32 // its keys are Evaluation.refs[first:end]
	limit           allowance
	verdict         *Verdict // nil until decided
	cost            size     // as last worked out
	inMulti         bool
	dependent       bool // it follows a write to its keys, outside MULTI
	skipsSecondLook bool // it is dependent, but is judged by probes made before that write
	*extras              // nil for most
}

// extras is the part of an item that few commands need. It is allocated on first use.
type extras struct {
	denial   *Finding // set if the command is on the denied list, and that rule's action is log
	setCount Edit     // lowers its count to the limit
	ranged   rangeProbe
	retry
}

func (it *item) class() command.Class { return it.spec.Cost.Class }

// wasOversized reports whether the same read was found too large a moment ago.
func (it *item) wasOversized() bool { return it.extras != nil && it.oversized != nil }

func (it *item) ensureExtras() *extras {
	if it.extras == nil {
		it.extras = &extras{}
	}
	return it.extras
}

// ref is one key of one item.
type ref struct {
	key         []byte
	writeEffect *writeEffect // nil if no write before it in the run names the key
	limit       limits       // for a deletion, which judges each key alone
	keyPos      int32        // index in Evaluation.keys, or exempt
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
	r.policy = j.guard.Policy()
	r.client, r.db = *c, c.DB
	r.now, r.at = now, j.guard.tick(now)
	if tx != nil {
		r.db = tx.database(c.DB)
		r.writes.queued, r.writes.earlier = true, &tx.writes
	}
	return r
}

// Policy returns the policy that was in force when the evaluation began.
func (r *Evaluation) Policy() *Policy { return r.policy }

// FailedProbes returns how many probes failed, and why the last one did.
func (r *Evaluation) FailedProbes() (count int, cause string) { return r.failures, r.cause }

// Release ends the evaluation. Its probes and verdicts must no longer be used.
func (r *Evaluation) Release() {
	j := r.judge
	r.updatePipeline()
	for i := 0; r.claims > 0; i++ {
		r.endMeasurement(&r.items[i])
	}
	r.writes.reset()
	r.dropKeys()
	r.items, r.wanted = reuse(r.items), reuse(r.wanted)
	r.round, r.wide = nil, nil
	r.client = Client{}
	if cap(r.encoded) > 32*maxScratch {
		r.encoded, r.probes = nil, nil
	}
	r.runState = runState{}
	if len(j.idle) < maxIdle {
		j.idle = append(j.idle, r)
	}
}

func (r *Evaluation) dropKeys() {
	r.index.reset()
	r.copies.reset()
	r.refs, r.keys = reuse(r.refs), reuse(r.keys)
	r.words, r.extraBytes = nil, 0
}

// Add takes the next command of the run, watched or not, and copies what it
// keeps. It returns false if the run must end before this command, which is
// never the first one, nor one of an Evaluation begun inside MULTI.
//
// Outside MULTI a run may hold whole transactions, whose commands are judged
// like any others, and a SELECT, which is taken to succeed.
func (r *Evaluation) Add(spec *command.Spec, args [][]byte) bool {
	if r.policy.Watches(spec) && !r.addItem(spec, args) {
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
		r.runEnded = !r.writes.queued // it may wait, or change who the client is
	}
	r.added++
	if spec.Flags.Has(command.Write) {
		r.judge.changes = r.writes.record(spec, args, r.db, r.judge.changes)
	}
	return true
}

func (r *Evaluation) keyAccess(spec *command.Spec) keyAccess {
	return keyAccess{spec: spec, client: &r.client, db: r.db, now: r.now}
}

// addItem adds a watched command. It returns false if the run must end before it.
func (r *Evaluation) addItem(spec *command.Spec, args [][]byte) bool {
	if r.runEnded || len(r.refs) >= maxRefs && !r.writes.queued {
		return false
	}
	refs := int32(len(r.refs))
	r.items = append(r.items, item{spec: spec, rule: r.policy.judges[spec.ID], first: refs, end: refs, inMulti: r.inMulti})
	it := &r.items[len(r.items)-1]
	switch {
	case r.policy.denies[spec.ID] && r.isOnDeniedList(spec, args) && r.deny(it, args): // deny has decided it
	case it.rule == nil || !demandOf(spec, &r.judge.demand, args):
		r.pass(it)
	case !r.precheck(it, args):
		r.items, r.refs = r.items[:len(r.items)-1], r.refs[:refs]
		return false
	}
	return true
}

func (r *Evaluation) isOnDeniedList(spec *command.Spec, args [][]byte) bool {
	u := r.keyAccess(spec)
	return r.judge.isDenied(r.policy, &u, args)
}

// deny applies the denied list's action, and reports whether that decides the item.
func (r *Evaluation) deny(it *item, args [][]byte) bool {
	f := Finding{Rule: config.RuleDenied}
	if i := it.spec.FirstKey(args); i != 0 {
		f.Key = r.copies.copy(args[i])
	}
	if r.policy.denied.action == config.Log {
		it.ensureExtras().denial = &f
		return false
	}
	r.decide(it, &Verdict{Action: Refuse, Rule: f.Rule, Refusal: deniedText(it.spec), Findings: []Finding{f}})
	return true
}

// precheck decides the item if its arguments and the exemptions are enough, and otherwise adds its
// keys for probing. It returns false if probes made now could not judge the command.
func (r *Evaluation) precheck(it *item, args [][]byte) bool {
	j, d := r.judge, &r.judge.demand
	it.Extent, it.limit = d.Extent, allowance{limits: it.rule.limits}
	if it.rule.exemptions.count > 0 {
		u := r.keyAccess(it.spec)
		it.limit = j.allowDemand(it.rule, &u, args)
	}
	if j.guard.oversized.mayHaveReplies() {
		if read := j.oversizedReply(it.spec, args, r.db, r.at); read != nil && read.cost.lowBytes > it.limit.bytes {
			it.ensureExtras().oversized = read
		}
	}
	return r.decideByArguments(it, args, d.Last-d.First+1) || r.addRefs(it, args)
}

// decideByArguments decides an item that needs no probe, and reports whether it has. It reads the
// Judge's demand; keys is how many the command names.
func (r *Evaluation) decideByArguments(it *item, args [][]byte, keys int) bool {
	class := it.class()
	if it.limit.isUnlimited() || !it.wasOversized() && argumentsClear(class, &it.Extent, it.limit.limits) {
		r.pass(it)
		return true
	}
	if class == command.CursorStep || class == command.StreamTail {
		it.ensureExtras().setCount = withCount(&r.judge.demand, it.limit.elements)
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

// addRefs adds the item's keys. It returns false if the run must end before the item.
func (r *Evaluation) addRefs(it *item, args [][]byte) bool {
	d := &r.judge.demand
	if r.writes.anyKey && !r.writes.queued {
		return false
	}
	for _, key := range args[d.First : d.Last+1] {
		r.addRef(it, key, d.First != d.Last)
	}
	it.end = int32(len(r.refs))
	if len(d.Probe) > 0 {
		it.ensureExtras().ranged.prepare(d, &r.copies)
	}
	if it.extras != nil {
		r.extraBytes += int(unsafe.Sizeof(extras{}))
	}
	return !it.dependent || r.hasRoomForDependent()
}

func (r *Evaluation) addRef(it *item, key []byte, isOneOfSeveral bool) {
	k, at := ref{limit: it.limit.limits}, dbKey{key, idOf(key, r.db), r.db}
	if d := r.writes.effectOn(at.id); d != nil {
		k.writeEffect = new(*d)
		r.extraBytes += int(unsafe.Sizeof(*d))
		if !r.assumesWritesSucceed(it) {
			it.dependent = true
			for _, origin := range d.bounds.origins {
				r.addKey(origin)
			}
		} else if d.likely.source.isSet() {
			at, k.key = d.likely.source, r.copies.copy(key)
		}
	}
	k.keyPos = r.addKey(at)
	if k.key == nil {
		k.key = r.keys[k.keyPos].key
	}
	if isOneOfSeveral && it.rule.exemptions.count > 0 {
		r.exemptKey(it, &k)
	}
	r.refs = append(r.refs, k)
}

// exemptKey applies the exemptions to one key among several.
func (r *Evaluation) exemptKey(it *item, k *ref) {
	u := r.keyAccess(it.spec)
	u.key, u.hasKey = k.key, true
	a := it.rule.allow(&u)
	k.limit = a.limits
	if a.isUnlimited() {
		k.keyPos = exempt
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

// Bytes returns the memory that the evaluation holds.
func (r *Evaluation) Bytes() int {
	return r.wide.bytes() + bytesOf(r.items) + bytesOf(r.refs) + bytesOf(r.keys) + bytesOf(r.index.slots) + bytesOf(r.copies) +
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
