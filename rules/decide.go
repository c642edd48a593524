package rules

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

func (ev *Evaluation) pass(it *item) { ev.decide(it, passed) }

// decide gives an item its verdict, adding a finding from the denied list and the observe flag
// where they apply.
func (ev *Evaluation) decide(it *item, v *Verdict) {
	if it.extras != nil && it.denial != nil {
		logged := *v
		logged.Findings = append([]Finding{*it.denial}, v.Findings...)
		if v == passed {
			logged.Rule = config.RuleDenied
		}
		v = &logged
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
	f := Finding{Rule: it.rule.name, Key: []byte("*")}
	switch {
	case it.class() == command.StreamTail:
		ev.decide(it, ev.overLimit(it))
		return
	case d.First != 0:
		f.Key, f.Type = ev.copies.copy(args[d.First]), it.Type.String()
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
	v := &Verdict{Rule: it.rule.name, Findings: findings}
	if it.cost.low != unbounded {
		v.Cost = Cost{Elements: it.cost.low, Bytes: it.cost.lowBytes}
	}
	v.Cost.Unpageable = ev.writes.queued || it.inMulti
	cost := it.spec.Cost
	switch {
	case it.rule.action == config.Log || cost.Class == command.CostlyWork:
	case cost.Class == command.CursorStep || cost.Class == command.StreamTail:
		v.Action, v.Edit = Rewrite, it.setCount
	case it.spec.Paging.By != command.NotPaged && !v.Cost.Unpageable && it.rule.action != config.Block:
		v.Action, v.Refusal, v.MaxPagedBytes = Paginate, refusalText(it), ev.policy.pageBytes
		if it.rule.action == config.Gradual {
			v.Action = Gradual
		}
	default:
		v.Action, v.Refusal = Refuse, refusalText(it)
	}
	return v
}

// unlinked is the verdict on a DEL that names a big key, or may.
func (ev *Evaluation) unlinked(it *item, findings []Finding) *Verdict {
	v := &Verdict{Rule: it.rule.name, Findings: findings}
	if it.rule.action != config.Log && !ev.policy.unlinkDenied {
		v.Action, v.Edit, v.Renamed = Rewrite, toUnlink, true
	}
	return v
}

var toUnlink = Edit{At: 0, Drop: 1, Insert: [][]byte{[]byte(unlink.Name)}}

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

func refusalText(it *item) string {
	var excess string
	switch class := it.class(); {
	case class == command.Keyspace:
		excess = "would walk the whole keyspace"
	case class == command.Extension:
		excess = fmt.Sprintf("would pad a string by more than %d bytes", it.limit.bytes)
	case it.cost.low > it.limit.elements:
		excess = fmt.Sprintf("would take more than %d elements", it.limit.elements)
	default:
		excess = fmt.Sprintf("would take more than %d bytes", it.limit.bytes)
	}
	return fmt.Sprintf("BIGKEY %s %s (rule %s); use %s", it.spec.Name, excess, it.rule.name, it.spec.Cost.Instead)
}

func oversizedText(spec *command.Spec, limit int64) string {
	return fmt.Sprintf("BIGKEY %s would write more than %d bytes (rule %s); use smaller values or batches",
		spec.Name, limit, config.RuleBigValue)
}

func deniedText(spec *command.Spec) string {
	name := strings.ReplaceAll(spec.Name, "READONLY", "readonly") // one of those words
	return fmt.Sprintf("BIGKEY %s is on the proxy's list of denied commands (rule %s)", name, config.RuleDenied)
}
