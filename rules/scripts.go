package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/script"
)

// This file judges a script by the calls that it is certain to make. Each costly call is an item of
// its own, as if the client had sent it, and the script's item follows them and sums up their verdicts.

// Scripts holds the scripts that clients have sent. The caller parses them and adds them, since that
// takes too long for an event loop.
func (g *Guard) Scripts() *script.Store { return &g.scripts }

func (p *Policy) judgesScripts() bool { return p.keys.isOn() || p.bigRead.isOn() || p.bigWrite.isOn() }

// UnparsedScript returns the text of a script that the request carries, if the rules need it in
// Guard.Scripts and it is not there. Until it is, the script passes.
func (j *Judge) UnparsedScript(spec *command.Spec, args [][]byte) []byte {
	text, form := spec.ScriptIn(args)
	if form != command.ScriptText || len(text) > script.MaxBytes || !j.guard.Policy().judgesScripts() || j.scripts.ByText(text) != nil {
		return nil
	}
	return text
}

// scriptOf returns the script that the request runs, or nil if it runs none or one that is not known.
func (j *Judge) scriptOf(spec *command.Spec, args [][]byte) *script.Script {
	switch word, form := spec.ScriptIn(args); {
	case form == command.NoScript || !spec.Flags.Has(command.Script):
		return nil
	case form == command.ScriptSHA:
		return j.scripts.ByID(word)
	default:
		return j.scripts.ByText(word)
	}
}

// IsHarmlessScript reports whether a request of argc words runs a script that no rule has anything
// against, whoever sends it. args may be only its first words.
func (j *Judge) IsHarmlessScript(spec *command.Spec, args [][]byte, argc int, now time.Time) bool {
	p := j.guard.Policy()
	if !spec.Flags.Has(command.Script) || p.denies[spec.ID] || p.marks.mayHaveSlow(spec, args) {
		return false
	}
	switch s := j.scriptOf(spec, args); {
	case s == nil:
		return j.UnparsedScript(spec, args) == nil
	case len(s.Calls) == 0:
		return true
	default:
		return argc == len(args) && j.eachCostlyCall(p, s, spec, args, argc, now, func(*command.Spec, [][]byte, *rule) bool { return false })
	}
}

// eachCostlyCall visits the calls of s, which may be nil, that a rule judges for this request, until visit returns
// false, and reports whether it has visited all. j.demand is the call's during the visit.
func (j *Judge) eachCostlyCall(p *Policy, s *script.Script, spec *command.Spec, args [][]byte, argc int, now time.Time,
	visit func(call *command.Spec, words [][]byte, r *rule) bool,
) bool {
	if s == nil {
		return true
	}
	for i := range s.Calls {
		call := &s.Calls[i]
		r := p.ruleForCall(call.Spec, s.ReadOnly || spec.Flags.Has(command.Read))
		if r == nil || call.NeedsWholeRequest() && argc > len(args) {
			continue
		}
		words, isBound := call.Bind(j.callWords[:0], args)
		j.callWords = reuse(words)
		isCostly := isBound && len(words) <= WideArgs && p.mayCost(call.Spec, words) && j.hasDemand(call.Spec, words, now)
		if isCostly && !visit(call.Spec, words, r) {
			return false
		}
	}
	return true
}

// ruleForCall returns the rule that judges a call in a script, or nil. A script that may write is a write.
func (p *Policy) ruleForCall(call *command.Spec, onlyReads bool) *rule {
	switch {
	case call.Cost == nil || call.Cost.Class == command.StreamTail || call.Cost.Class == command.Extension:
		return nil // no probe tells what the first returns, and the second belongs to big_value
	case call.Cost.OnlyBigStrings && len(p.marks.entries) == 0:
		return nil
	case onlyReads && call.Flags.Has(command.Read):
		return p.judges[call.ID]
	case !onlyReads && p.bigWrite.isOn():
		return p.bigWrite
	}
	return nil
}

// addCalls adds an item for each costly call of a script. It returns false if the run must end before the script.
func (ev *Evaluation) addCalls(spec *command.Spec, args [][]byte, argc int) bool {
	return ev.judge.eachCostlyCall(ev.policy, ev.judge.scriptOf(spec, args), spec, args, argc, ev.now, func(call *command.Spec, words [][]byte, r *rule) bool {
		it := ev.appendItem(call, r)
		it.caller = spec
		return ev.precheck(it, words)
	})
}

// evaluateScript decides a script once all its calls, which are the items before it, are decided.
func (ev *Evaluation) evaluateScript(i int) {
	it, v := &ev.items[i], passed
	for n := i - int(it.calls); n < i; n++ {
		call := &ev.items[n]
		if call.verdict == nil {
			return
		}
		if len(call.verdict.Findings) == 0 || v.Action == Refuse {
			continue
		}
		v = &Verdict{Rule: call.rule.name, Findings: call.verdict.Findings, Cost: call.verdict.Cost}
		v.Cost.Unpageable = true // a script is never changed
		if call.rule.action != config.Log && call.class() != command.Search {
			ev.policy.enforce(v, call.rule, refusalText(call, it.spec.Name+" calls "+call.spec.Name+", which"))
		}
	}
	ev.decide(it, v)
}
