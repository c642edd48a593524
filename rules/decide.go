package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

func (ev *Evaluation) pass(it *item) { ev.decide(it, passed) }

// decide gives an item its verdict, adding the findings of screen and the observe flag where they apply.
func (ev *Evaluation) decide(it *item, v *Verdict) {
	if it.extras != nil && it.logged != nil {
		all := *v
		all.Findings, all.Rule = slices.Concat(it.logged, v.Findings), cmp.Or(v.Rule, it.logged[0].Rule)
		v = &all
	}
	if ev.policy.observe && v.Action != Pass {
		v.Observe = true
	}
	it.verdict = v
	ev.endMeasurement(it)
}

// finding describes one of an item's keys.
func (ev *Evaluation) finding(it *item, k *ref) Finding {
	s, t := ev.sizeOf(it, k)
	f := Finding{Rule: it.rule.name, Key: k.key, Elements: s.low, Bytes: s.lowBytes}
	if t == command.AnyType {
		t = it.Type
	}
	if k.keyPos != exempt && k.writeEffect == nil && t != command.String {
		last := ev.lastSeen(k.keyPos)
		f.Elements, f.Bytes = cmp.Or(f.Elements, max(last.length, 0)), max(last.memory, 0)
	}
	f.Type = t.String()
	switch {
	case it.class() == command.Extension:
		f.Elements, f.Bytes = 0, it.Cap
	case it.Measure == command.Product: // two short strings are enough
		f.Subject, f.Elements = AnyKey, 0
	case t == command.String || t == command.ModuleType:
		f.Elements = 0
	case it.Measure == command.Repeated || f.Elements == 0:
		f.Elements = it.cost.low
	}
	return f
}

// judgeByArguments decides a command that is over its limit whatever the keys hold.
func (ev *Evaluation) judgeByArguments(it *item, args [][]byte) {
	d := &ev.judge.demand
	it.cost = size{low: it.Cap, high: it.Cap}
	f := Finding{Rule: it.rule.name, Key: []byte("*"), Subject: Pattern}
	switch {
	case it.class() == command.StreamTail:
		ev.decide(it, ev.overLimit(it))
		return
	case d.First != 0:
		f.Key, f.Subject, f.Type = ev.copies.copy(args[d.First]), AnyKey, it.Type.String()
	case d.Pattern != 0:
		f.Key = ev.copies.copy(args[d.Pattern])
	}
	if it.Cap != unbounded {
		f.Elements = it.Cap
	}
	ev.decide(it, ev.overLimit(it, f))
}

// overLimit applies a rule's action to a command other than a deletion.
func (ev *Evaluation) overLimit(it *item, findings ...Finding) *Verdict {
	v := &Verdict{Rule: it.rule.name, Findings: findings, Cost: it.knownCost()}
	// Fewer operands at a time are no help against a big key.
	v.Cost.Unpageable = ev.writes.queued || it.inMulti || it.spec.Paging.By == command.NotPaged || it.spec.Paging.By == command.ByOperands
	switch class := it.class(); {
	case it.rule.action == config.Log || class == command.Search:
	case class == command.CursorStep || class == command.StreamTail:
		v.Action, v.Edit = Rewrite, it.edit
	default:
		ev.policy.enforce(v, it.rule, refusalText(it, it.spec.Name))
	}
	return v
}

func (it *item) knownCost() Cost {
	if it.cost.low == unbounded {
		return Cost{}
	}
	return Cost{Elements: it.cost.low, Bytes: it.cost.lowBytes}
}

// enforce sets what a rule's action does to a command that is over its limit and cannot be rewritten.
func (p *Policy) enforce(v *Verdict, r *rule, refusal string) {
	switch {
	case r.action == config.Log:
		return
	case r.action == config.Block || v.Cost.Unpageable:
		v.Action = Refuse
	case r.action == config.Gradual:
		v.Action = Gradual
	default:
		v.Action, v.MaxPagedBytes = Paginate, p.pageBytes
	}
	v.Refusal, v.Observe = refusal, p.observe
}

// madeLazy is the verdict on a flush, or on a deletion that names a big key or may.
func (ev *Evaluation) madeLazy(it *item, findings []Finding) *Verdict {
	v := &Verdict{Rule: it.rule.name, Findings: findings, Cost: it.knownCost()}
	renames := it.class() == command.Deletion
	if it.rule.action == config.Log || renames && ev.policy.unlinkDenied {
		return v
	}
	v.Action, v.Renamed = Rewrite, renames
	if it.extras != nil && it.edit.Insert != nil {
		v.Edit = it.edit
	} else {
		v.Edit = lazyEdit(it.spec, nil)
	}
	return v
}

func lazyEdit(spec *command.Spec, args [][]byte) Edit {
	at, drop, insert := spec.LazyForm(args)
	return Edit{at, drop, insert}
}

// withCount returns the edit that sets a request's count, or adds one.
func withCount(d *command.Demand, count int64) Edit {
	number := strconv.AppendInt(nil, count, 10)
	if d.HasCount {
		return Edit{At: d.CountAt, Drop: 1, Insert: [][]byte{number}}
	}
	return Edit{At: d.CountAt, Insert: [][]byte{[]byte("COUNT"), number}}
}

// A refusal names neither the key nor its size: the client may have no right
// to know, and some libraries retry on certain words anywhere in an error.

// refusalText says why an item is refused. subject is what the sentence starts with.
func refusalText(it *item, subject string) string {
	var excess string
	switch class := it.class(); {
	case class == command.Keyspace || class == command.Flush:
		excess = "would walk the whole keyspace"
	case class == command.Extension:
		excess = fmt.Sprintf("would pad a string by more than %d bytes", it.limit.bytes)
	case it.Measure == command.Product || it.Type == command.String && it.Measure == command.Fixed:
		excess = fmt.Sprintf("would compare more than %d pairs of bytes", multiply(it.limit.elements, command.BytePairsPerElement))
	case it.cost.low > it.limit.elements:
		excess = fmt.Sprintf("would take more than %d elements", it.limit.elements)
	default:
		excess = fmt.Sprintf("would take more than %d bytes", it.limit.bytes)
	}
	return fmt.Sprintf("BIGKEY %s %s (rule %s); use %s", subject, excess, it.rule.name, it.spec.Cost.Instead)
}

func oversizedText(spec *command.Spec, limit int64) string {
	return fmt.Sprintf("BIGKEY %s would write more than %d bytes (rule %s); use smaller values or batches",
		spec.Name, limit, config.RuleBigValue)
}

func deniedText(spec *command.Spec) string {
	name := strings.ReplaceAll(spec.Name, "READONLY", "readonly") // one of those words
	return fmt.Sprintf("BIGKEY %s is on the proxy's list of denied commands (rule %s)", name, config.RuleDenied)
}
