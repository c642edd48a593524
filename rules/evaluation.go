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

// item is one watched command, or one call that a script makes.
type item struct {
	command.Extent
	spec            *command.Spec
	rule            *rule
	caller          *command.Spec // set if it is a call in a script, whose item comes later
	calls           int32         // for a script: how many items before it are its calls
	first, end      int32         // its keys are Evaluation.refs[first:end]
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
	logged []Finding // by the rules that screen applies, where their action is log
	edit   Edit      // how it is rewritten if it is over the limit, where that depends on its arguments
	ranged rangeProbe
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
	var ev *Evaluation
	if n := len(j.idle) - 1; n >= 0 {
		ev, j.idle = j.idle[n], j.idle[:n]
	} else {
		ev = &Evaluation{judge: j}
	}
	ev.policy = j.guard.Policy()
	ev.client, ev.db = *c, c.DB
	ev.now, ev.at = now, j.guard.tick(now)
	if tx != nil {
		ev.db = tx.database(c.DB)
		ev.writes.queued, ev.writes.earlier = true, &tx.writes
	}
	return ev
}

// Policy returns the policy that was in force when the evaluation began.
func (ev *Evaluation) Policy() *Policy { return ev.policy }

// FailedProbes returns how many probes failed, and why the last one did.
func (ev *Evaluation) FailedProbes() (count int, cause string) { return ev.failures, ev.cause }

// Release ends the evaluation. Its probes and verdicts must no longer be used.
func (ev *Evaluation) Release() {
	j := ev.judge
	ev.updatePipeline()
	for i := 0; ev.claims > 0; i++ {
		ev.endMeasurement(&ev.items[i])
	}
	ev.writes.reset()
	ev.dropKeys()
	ev.items, ev.wanted = reuse(ev.items), reuse(ev.wanted)
	ev.round, ev.wide = nil, nil
	ev.client = Client{}
	if cap(ev.encoded) > 32*maxScratch {
		ev.encoded, ev.probes = nil, nil
	}
	ev.runState = runState{}
	if len(j.idle) < maxIdle {
		j.idle = append(j.idle, ev)
	}
}

func (ev *Evaluation) dropKeys() {
	ev.index.reset()
	ev.copies.reset()
	ev.refs, ev.keys = reuse(ev.refs), reuse(ev.keys)
	ev.words, ev.extraBytes = nil, 0
}

// Add takes the next command of the run, watched or not, and copies what it
// keeps. It returns false if the run must end before this command, which is
// never the first one, nor one of an Evaluation begun inside MULTI.
//
// Outside MULTI a run may hold whole transactions, whose commands are judged
// like any others, and a SELECT, which is taken to succeed.
func (ev *Evaluation) Add(spec *command.Spec, args [][]byte) bool {
	if ev.policy.Watches(spec, args) && !ev.addItem(spec, args, len(args)) {
		return false
	}
	switch spec.Role {
	case command.RolePlain, command.RoleWatch, command.RoleUnwatch:
	case command.RoleMulti, command.RoleExec:
		ev.inMulti = spec.Role == command.RoleMulti
	case command.RoleSelect:
		if db, ok := spec.Selects(args); ok {
			ev.db = db
		}
	default:
		ev.runEnded = !ev.writes.queued // it may wait, or change who the client is
	}
	ev.added++
	if spec.Flags.Has(command.Write) {
		ev.judge.changes = ev.writes.record(spec, args, ev.db, ev.judge.changes)
	}
	return true
}

func (ev *Evaluation) keyAccess(it *item) keyAccess {
	return keyAccess{spec: it.spec, caller: it.caller, client: &ev.client, db: ev.db, now: ev.now}
}

// addItem adds a watched command. It returns false if the run must end before it.
func (ev *Evaluation) addItem(spec *command.Spec, args [][]byte, argc int) bool {
	if ev.runEnded || len(ev.refs) >= maxRefs && !ev.writes.queued {
		return false
	}
	items, refs := len(ev.items), len(ev.refs)
	fits := ev.addCalls(spec, args, argc)
	it := ev.appendItem(spec, ev.policy.costRule(spec, args))
	it.calls = int32(len(ev.items) - 1 - items)
	switch {
	case !fits:
	case ev.screen(it, args, argc, ev.policy.denies[spec.ID] && ev.isOnDeniedList(it, args)):
		for i := items; i < len(ev.items)-1; i++ {
			ev.pass(&ev.items[i]) // its calls need no probes
		}
	case it.calls > 0:
	case it.rule == nil || !ev.judge.hasDemand(spec, args, ev.now):
		ev.pass(it)
	default:
		fits = ev.precheck(it, args)
	}
	if !fits {
		ev.items, ev.refs = ev.items[:items], ev.refs[:refs]
	}
	return fits
}

func (ev *Evaluation) appendItem(spec *command.Spec, r *rule) *item {
	refs := int32(len(ev.refs))
	ev.items = append(ev.items, item{spec: spec, rule: r, first: refs, end: refs, inMulti: ev.inMulti})
	return &ev.items[len(ev.items)-1]
}

func (ev *Evaluation) isOnDeniedList(it *item, args [][]byte) bool {
	u := ev.keyAccess(it)
	return ev.judge.isDenied(ev.policy, &u, args)
}

// precheck decides the item if its arguments and the exemptions are enough, and otherwise adds its
// keys for probing. It returns false if probes made now could not judge the command.
func (ev *Evaluation) precheck(it *item, args [][]byte) bool {
	j, d := ev.judge, &ev.judge.demand
	it.Extent, it.limit = d.Extent, allowance{limits: it.rule.limits}
	if it.rule.exemptions.count > 0 {
		u := ev.keyAccess(it)
		it.limit = j.allowDemand(it.rule, &u, args)
	}
	if j.guard.oversized.mayHaveReplies() {
		if read := j.oversizedReply(it.spec, args, ev.db, ev.at); read != nil && read.cost.lowBytes > it.limit.bytes {
			it.ensureExtras().oversized = read
		}
	}
	return ev.decideByArguments(it, args, d.Last-d.First+1) || ev.addRefs(it, args)
}

// decideByArguments decides an item that needs no probe, and reports whether it has. It reads the
// Judge's demand; keys is how many the command names.
func (ev *Evaluation) decideByArguments(it *item, args [][]byte, keys int) bool {
	class := it.class()
	if it.limit.isUnlimited() || !it.wasOversized() && argumentsClear(class, &it.Extent, it.limit.limits) {
		ev.pass(it)
		return true
	}
	switch {
	case class == command.CursorStep || class == command.StreamTail:
		it.ensureExtras().edit = withCount(&ev.judge.demand, max(it.limit.elements/it.Times, 1))
	case class == command.Flush || it.spec.Cost.ByExpiry:
		it.ensureExtras().edit = lazyEdit(it.spec, args)
	}
	switch {
	case class == command.Flush && it.caller == nil, class == command.Deletion && (it.rule.action == config.Always && it.Deadline == 0 || keys > maxProbedKeys):
		ev.decide(it, ev.madeLazy(it, nil))
	case it.Measure == command.Fixed:
		ev.judgeByArguments(it, args)
	default:
		return false
	}
	return true
}

// addRefs adds the item's keys. It returns false if the run must end before the item.
func (ev *Evaluation) addRefs(it *item, args [][]byte) bool {
	d := &ev.judge.demand
	if ev.writes.anyKey && !ev.writes.queued {
		return false
	}
	for _, key := range args[d.First : d.Last+1] {
		if !it.spec.Cost.OnlyBigStrings || ev.policy.marks.has(key, nil) {
			ev.addRef(it, key, d.First != d.Last)
		}
	}
	it.end = int32(len(ev.refs))
	if len(d.Probe) > 0 {
		it.ensureExtras().ranged.prepare(d, &ev.copies)
	}
	if it.extras != nil {
		ev.extraBytes += int(unsafe.Sizeof(extras{}))
	}
	return !it.dependent || ev.hasRoomForDependent()
}

func (ev *Evaluation) addRef(it *item, key []byte, isOneOfSeveral bool) {
	k, at := ref{limit: it.limit.limits}, dbKey{key, idOf(key, ev.db), ev.db}
	if d := ev.writes.effectOn(at.id); d != nil {
		k.writeEffect = new(*d)
		ev.extraBytes += int(unsafe.Sizeof(*d))
		if !ev.assumesWritesSucceed(it) {
			it.dependent = true
			for _, origin := range d.bounds.origins {
				ev.addKey(origin)
			}
		} else if d.likely.source.isSet() {
			at, k.key = d.likely.source, ev.copies.copy(key)
		}
	}
	k.keyPos = ev.addKey(at)
	if k.key == nil {
		k.key = ev.keys[k.keyPos].key
	}
	if isOneOfSeveral && it.rule.exemptions.count > 0 {
		ev.exemptKey(it, &k)
	}
	ev.refs = append(ev.refs, k)
}

// exemptKey applies the exemptions to one key among several.
func (ev *Evaluation) exemptKey(it *item, k *ref) {
	u := ev.keyAccess(it)
	u.key, u.hasKey = k.key, true
	a := it.rule.allow(&u)
	k.limit = a.limits
	if a.isUnlimited() {
		k.keyPos = exempt
	}
}

// Verdicts yields, in order, the verdicts that Next has yet to return.
func (ev *Evaluation) Verdicts() iter.Seq[*Verdict] {
	return func(yield func(*Verdict) bool) {
		for i := ev.next; i < len(ev.items); i++ {
			if ev.items[i].caller == nil && !yield(cmp.Or(ev.items[i].verdict, passed)) {
				return
			}
		}
	}
}

// Bytes returns the memory that the evaluation holds.
func (ev *Evaluation) Bytes() int {
	return ev.wide.bytes() + bytesOf(ev.items) + bytesOf(ev.refs) + bytesOf(ev.keys) + bytesOf(ev.index.slots) + bytesOf(ev.copies) +
		bytesOf(ev.wanted) + bytesOf(ev.probes) + bytesOf(ev.encoded) + bytesOf(ev.words) + ev.writes.bytes() + ev.extraBytes
}

// Next returns the verdict on the next added command that the policy watches,
// or nil after the last.
func (ev *Evaluation) Next() *Verdict {
	if ev.next == len(ev.items) {
		return nil
	}
	for ev.items[ev.next].caller != nil {
		ev.next++
	}
	it := &ev.items[ev.next]
	ev.next++
	if it.verdict == nil {
		ev.pass(it)
	}
	if v := it.verdict; len(v.Findings) > 0 && (v.Action == Pass || v.Observe) {
		ev.judge.reported.add(it.spec, &v.Findings[len(v.Findings)-1])
	}
	return it.verdict
}
