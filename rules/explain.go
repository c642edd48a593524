package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// Sender asks Redis one probe and waits for the answer.
type Sender func(Probe) Answer

// AnswerTo turns the raw reply to p into its Answer.
func AnswerTo(p Probe, reply []byte) Answer {
	if v, _ := resp.ParseValue(reply); p.CountOnly && !v.IsError() {
		return Answer{Elements: int64(len(v.Items)), Bytes: int64(len(reply))}
	}
	return Answer{Reply: reply}
}

// Run sends every round of probes through send, and returns how many rounds there were.
func (ev *Evaluation) Run(send Sender) (rounds int) {
	for probes := ev.Probes(); len(probes) > 0; probes = ev.Probes() {
		rounds++
		for i, p := range probes {
			ev.Answer(i, send(p))
		}
	}
	return rounds
}

// Explanation says what would happen to a command, and why.
type Explanation struct {
	Command string
	Verdict Verdict
	// Outcome is one line, such as "refused: BIGKEY ...".
	Outcome string
	// Reasons are lines that name the rule, its limits, any exemption and what was measured.
	// They hold no key name.
	Reasons []string
}

// Explain judges one command as the proxy would, without running it. It sends only probes.
// It parses scripts and marks strings in the Guard, so that must not be a serving proxy's.
func (j *Judge) Explain(args [][]byte, c *Client, now time.Time, send Sender) Explanation {
	spec, p := command.Lookup(args), j.guard.Policy()
	e := Explanation{Command: spec.Name}
	switch {
	case spec.Role == command.RoleUnknown:
		e.because("respguard does not know this command, so no rule on its cost applies")
	case !spec.Accepts(len(args)):
		e.because("it has the wrong number of arguments, which Redis will report")
	case spec.Flags.Has(command.Script):
		j.explainScript(&e, spec, args)
	}
	if spec.Cost != nil && spec.Cost.OnlyBigStrings && p.judges[spec.ID] != nil {
		e.because("a string is probed only after a reply or a write through the proxy has shown it to be big; this assumes that one has")
		for _, i := range j.keysOf(spec, args) {
			j.noteString(args[i], unbounded, c.DB, now)
		}
	}
	if j.guard.Policy().Watches(spec, args) {
		r := j.Begin(c, nil, now)
		r.Add(spec, args)
		r.Run(send)
		e.Verdict = *r.items[len(r.items)-1].verdict
		for i := range r.items {
			e.describe(r, &r.items[i], args)
		}
		e.describeProbes(r)
		// r is not released: the verdict points into it.
	}
	if e.Verdict.Action == Pass {
		j.explainSize(&e, spec, args, c, now)
	}
	if r, count := p.operandRule(spec), int64(spec.Operands(args, len(args)).Count); r.isOn() && count > r.limits.elements {
		e.because("it names %d keys, members or elements", count)
		e.describeRule(r, r.allowAll(&keyAccess{spec: spec, client: c, db: c.DB, now: now}, args, j.keysOf(spec, args)))
	}
	canWait := e.explainThrottles(p, spec, args, c, now)
	if len(e.Reasons) == 0 {
		e.because("no rule that is on judges %s before it runs", spec.Name)
	}
	e.Outcome = outcomeText(&e.Verdict)
	switch {
	case canWait && p.observe:
		e.because("above that rate it is logged in observe mode; otherwise it would wait its turn")
	case canWait:
		e.Outcome = "held until its turn, and then " + e.Outcome
		e.because("it is refused if that takes longer than timeouts.hold")
	}
	return e
}

func (e *Explanation) because(format string, args ...any) {
	e.Reasons = append(e.Reasons, fmt.Sprintf(format, args...))
}

// explainThrottles adds the throttles that a command matches. They come before every other rule, so
// the refusal of one replaces the verdict.
func (e *Explanation) explainThrottles(p *Policy, spec *command.Spec, args [][]byte, c *Client, now time.Time) (canWait bool) {
	if !spec.Accepts(len(args)) {
		return false
	}
	var matcher Matcher
	matched := slices.Clone(matcher.Match(p.throttles, spec, args, c, now))
	unlifted := *p.throttles
	unlifted.rule.exemptions = scopeIndex[*exemption]{}
	for _, m := range matcher.Match(&unlifted, spec, args, c, now) {
		if !slices.ContainsFunc(matched, func(other Throttled) bool { return other.Throttle == m.Throttle }) {
			e.because("throttle %d matches, and an exemption with the rule %s lifts it", m.Position, config.RuleThrottle)
			continue
		}
		e.because("throttle %d allows %v, for all that it matches together: %s", m.Position, m.Throttle, m.Reason)
		if m.Rate == 0 {
			e.Verdict = *m.Refusal(spec.Name)
			e.Verdict.Observe = p.observe
		}
	}
	return len(matched) > 0 && e.Verdict.Rule != p.throttles.rule.name
}

func (j *Judge) explainScript(e *Explanation, spec *command.Spec, args [][]byte) {
	if text := j.UnparsedScript(spec, args); text != nil {
		j.guard.scripts.Parse(text)
	}
	_, form := spec.ScriptIn(args)
	switch s := j.scriptOf(spec, args); {
	case !spec.TakesScript():
		e.because("the commands inside a function are not judged")
	case s == nil && form == command.ScriptSHA:
		e.because("the proxy judges a SHA by the script's text, if it has seen that: explain the EVAL to see how")
	case s == nil:
	case s.ReadOnly:
		e.because("the script only reads, so it falls under big_read and keys")
	default:
		e.because("the script may write, so it falls under big_write")
	}
	e.because("only calls that are certain to run are judged; the rule slow reports the rest afterwards")
}

func (j *Judge) explainSize(e *Explanation, spec *command.Spec, args [][]byte, c *Client, now time.Time) {
	p := j.guard.Policy()
	size := int64(len(resp.AppendCommand(nil, args...)))
	if v := j.InspectRequest(spec, args, size, int64(len(args)), c, now); len(v.Findings) > 0 {
		e.Verdict = *v
		e.Verdict.Findings = append([]Finding(nil), v.Findings...)
	}
	if spec.StoresValues() {
		e.describeRule(p.bigValue, j.valueAllowance(p, spec, args, c, now))
	}
}

func (e *Explanation) describe(ev *Evaluation, it *item, args [][]byte) {
	p := ev.policy
	if it.caller != nil {
		e.because("the script calls %s", it.spec.Name)
	} else if p.denies[it.spec.ID] {
		u := ev.keyAccess(it)
		e.describeRule(p.denied, p.denied.allowAll(&u, args, ev.judge.keysOf(it.spec, args)))
	}
	if it.rule == nil || it.Times == 0 && (it.verdict.Action != Pass || !it.spec.Accepts(len(args))) {
		return
	}
	if it.Times == 0 { // it was never prechecked
		e.because("this form of %s is cheap, or one that Redis will reject", it.spec.Name)
		return
	}
	e.describeRule(it.rule, it.limit)
	e.because("its cost is %s", it.spec.Cost.Bound)
	if it.class() == command.Search {
		e.because("this search may end early, so it is logged and never refused")
	}
	if len(ev.keys) == 0 && it.verdict.Action == Pass && len(it.verdict.Findings) == 0 && !it.limit.isUnlimited() {
		e.because("its arguments keep it within the limit, so no probe is needed")
	}
	switch {
	case it.extras == nil || it.ranged.state != rangeKnown:
	case it.Deadline != 0:
		e.because("Redis's clock was asked whether the time has passed")
	default:
		e.because("%d elements were counted in the range", it.ranged.elements)
	}
}

func (e *Explanation) describeProbes(ev *Evaluation) {
	for i := range ev.keys {
		e.because("key %d: %s", i+1, ev.keys[i].describe())
	}
	if count, cause := ev.FailedProbes(); count > 0 {
		e.because("a probe failed: %s", cause)
	}
}

func (e *Explanation) describeRule(r *rule, a allowance) {
	line := fmt.Sprintf("rule %s has the action %s", r.name, r.action)
	if text := r.limits.String(); text != "" {
		line += " above " + text
	}
	e.because("%s", line)
	switch {
	case a.isUnlimited():
		e.because("exemption %d allows it: %s", a.by.position, a.by.Reason)
	case a.by != nil:
		e.because("exemption %d raises the limit to %s: %s", a.by.position, a.limits, a.by.Reason)
	}
}

func (l limits) String() string {
	hasElements, hasBytes := l.elements > 0 && l.elements != unbounded, l.bytes > 0 && l.bytes != unbounded
	switch {
	case hasElements && hasBytes:
		return fmt.Sprintf("%d elements or %d bytes", l.elements, l.bytes)
	case hasElements:
		return fmt.Sprintf("%d elements", l.elements)
	case hasBytes:
		return fmt.Sprintf("%d bytes", l.bytes)
	}
	return ""
}

func (s *probedKey) describe() string {
	var text string
	switch {
	case s.length == 0 && s.pending <= 0:
		return "missing or empty"
	case s.notTypes != 0 && s.length < 0:
		return "of another type, which Redis will report"
	case s.length > 0 && s.typ == command.String:
		return fmt.Sprintf("a string of %d bytes", s.length)
	case s.pending > 0:
		text = fmt.Sprintf("%s of %d elements, with %d pending entries and consumers", s.typ, s.length, s.pending)
	case s.length > 0:
		text = fmt.Sprintf("%s of %d elements", s.typ, s.length)
	case s.memory >= 0:
		text = "length not needed or not known"
	default:
		return "size not known"
	}
	switch {
	case s.memory >= 0 && s.confirmed:
		text += fmt.Sprintf(", %d bytes in memory", s.memory)
	case s.memory >= 0:
		text += fmt.Sprintf(", about %d bytes in memory", s.memory)
	}
	if s.content >= 0 && s.content != unbounded {
		text += fmt.Sprintf(", about %d bytes in its elements", s.content)
	}
	return text
}

func outcomeText(v *Verdict) string {
	var text string
	switch {
	case v.Action == Refuse:
		text = "refused: " + v.Refusal
	case v.Action == Paginate:
		text = "answered from small steps"
	case v.Action == Gradual:
		text = "run in small steps"
	case v.Action == Rewrite && v.Renamed:
		text = "sent as " + unlink.Name
	case v.Action == Rewrite && v.Rule == config.RuleBigDel:
		text = "sent with ASYNC"
	case v.Action == Rewrite:
		text = "sent with a COUNT within the limit"
	case len(v.Findings) > 0:
		return "passed, and logged"
	default:
		return "passed"
	}
	if v.Observe {
		return "passed and logged in observe mode; otherwise it would be " + text
	}
	return text
}
