package rules

import (
	"fmt"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// slowRefusedFor is how long the action block refuses a command after it was slow.
const slowRefusedFor = tick(time.Minute)

// InspectSlow takes a command that has run for longer than rules.slow.max_time, and returns the
// finding to log, if any. args may be only its first words. The finding is valid until the next
// call and aliases args.
func (j *Judge) InspectSlow(spec *command.Spec, args [][]byte, c *Client, now time.Time) (f Finding, ok bool) {
	p := j.guard.Policy()
	if !p.logsAsSlow(spec) {
		return f, false
	}
	f, id := j.describeSlow(spec, args, c.DB)
	// EXEC and unknown commands say nothing of what they will do the next time.
	if p.slow.action == config.Block && canRefuseAsSlow(spec) && !p.allowsSlow(spec, &f, c, now) {
		j.guard.addMark(firstKey(spec, args), mark{markID: id, at: j.guard.tick(now)})
	}
	return f, true
}

// DescribeSlow is InspectSlow for a command that no client has sent through this proxy. It leads to no refusal.
func (j *Judge) DescribeSlow(spec *command.Spec, args [][]byte) (f Finding, ok bool) {
	f, _ = j.describeSlow(spec, args, 0)
	return f, j.guard.Policy().logsAsSlow(spec)
}

func (p *Policy) logsAsSlow(spec *command.Spec) bool {
	isAdministration := spec.Flags.Has(command.Admin) && !spec.TakesKeys() // so not WATCH
	return p.slow.isOn() && !isAdministration
}

func canRefuseAsSlow(spec *command.Spec) bool {
	return spec.Flags.Has(command.Read|command.Write) && !spec.Flags.Has(command.Admin) && spec.Role != command.RoleUnknown
}

// describeSlow names a command by its key, by its pattern, or by its script and that script's first key.
func (j *Judge) describeSlow(spec *command.Spec, args [][]byte, db int) (Finding, markID) {
	key := firstKey(spec, args)
	f := Finding{Rule: config.RuleSlow, Key: key, Subject: AnyKey, Type: spec.Type.String()}
	id := markID{name: idOf(key, 0), db: db, slow: spec}
	switch {
	case spec.Flags.Has(command.Script) && len(args) > 1:
		f.Key, f.Subject, f.ScriptKey = j.scriptName(spec, args), Script, key
		id.detail = idOf(f.Key, 0)
	case key == nil && spec.Demand(&j.demand, args) && j.demand.Pattern != 0:
		f.Key, f.Subject = args[j.demand.Pattern], Pattern
		id.detail = idOf(f.Key, 0)
	}
	return f, id
}

// allowsSlow reports whether an exemption matches the finding. For a script it may name the SHA or the first key.
func (p *Policy) allowsSlow(spec *command.Spec, f *Finding, c *Client, now time.Time) bool {
	for _, key := range [...][]byte{f.Key, f.ScriptKey} {
		if a := p.slow.allow(&keyAccess{spec: spec, key: key, hasKey: key != nil, client: c, db: c.DB, now: now}); a.by != nil {
			return true
		}
	}
	return false
}

// judgeSlow refuses a command that was slow a moment ago. It returns nil for any other, or else a
// verdict that is valid until the next call and aliases args.
func (j *Judge) judgeSlow(p *Policy, spec *command.Spec, args [][]byte, c *Client, now time.Time) *Verdict {
	if !p.marks.mayHaveSlow(spec, args) {
		return nil
	}
	f, id := j.describeSlow(spec, args, c.DB)
	m := j.guard.Policy().marks.find(firstKey(spec, args), id)
	switch {
	case m == nil:
		return nil
	case j.guard.tick(now)-m.at >= slowRefusedFor || p.slow.action != config.Block:
		j.guard.removeMark(id)
		return nil
	case p.allowsSlow(spec, &f, c, now):
		return nil
	}
	v := &Verdict{Rule: config.RuleSlow, Findings: []Finding{f}, Cost: Cost{Unpageable: true}}
	p.enforce(v, p.slow, fmt.Sprintf("BIGKEY %s was slow on Redis a moment ago, and is refused for a minute (rule %s)", spec.Name, config.RuleSlow))
	return v
}
