package rules

import (
	"bytes"

	"github.com/respguard/respguard/internal/config"
)

// screen applies the rules that need no probe: the denied list, slow, and the limit on operands. It
// reports whether one of them has decided the item. args may be only the first of argc words.
func (ev *Evaluation) screen(it *item, args [][]byte, argc int, isDenied bool) bool {
	j, p := ev.judge, ev.policy
	if isDenied && ev.apply(it, p.deniedVerdict(it, args)) {
		return true
	}
	c := ev.client
	c.DB, c.InMulti = ev.db, it.inMulti || ev.writes.queued
	if ev.apply(it, j.judgeSlow(p, it.spec, args, &c, ev.now)) {
		return true
	}
	// The operands of other commands are left to InspectRequest, since most of their requests never come here.
	return p.watching[it.spec.ID] == always && ev.apply(it, j.judgeOperands(p, it.spec, args, argc, &c, ev.now))
}

// apply makes v the item's verdict if it stops the command, and reports whether it has. Otherwise
// its findings are added to whatever the verdict will be. v may be nil.
func (ev *Evaluation) apply(it *item, v *Verdict) bool {
	if v == nil {
		return false
	}
	for i := range v.Findings {
		f := &v.Findings[i]
		f.Key, f.ScriptKey, f.OnlyLogged = bytes.Clone(f.Key), bytes.Clone(f.ScriptKey), v.Action == Pass
	}
	if v.Action == Pass {
		it.ensureExtras().logged = append(it.ensureExtras().logged, v.Findings...)
		return false
	}
	ev.decide(it, v)
	return true
}

func (p *Policy) deniedVerdict(it *item, args [][]byte) *Verdict {
	v := &Verdict{Rule: config.RuleDenied, Findings: []Finding{{Rule: config.RuleDenied, Key: firstKey(it.spec, args), Subject: AnyKey}}}
	p.enforce(v, p.denied, deniedText(it.spec))
	return v
}
