package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// Ineffective is an exemption or a throttle that can change no verdict.
type Ineffective struct {
	Position int // in the config, from 1
	// Why continues a sentence about it, and Fix says what to do.
	Why, Fix string
}

// IneffectiveExemptions lists the exemptions that could all be removed with no change from now on.
func (p *Policy) IneffectiveExemptions(now time.Time) (list []Ineffective) {
	for _, e := range p.exemptions {
		list = appendIneffective(list, e.position, &e.Scope, now, p.whyIneffective(e, now))
	}
	return list
}

// appendIneffective adds an entry to list if its scope can match nothing, or if why is not "".
func appendIneffective(list []Ineffective, position int, s *config.Scope, now time.Time, why string) []Ineffective {
	switch {
	case s.HasEnded(now):
		return append(list, Ineffective{position, "ended at " + s.Until.Format(time.RFC3339), "remove it, or move its until"})
	case strings.Contains(exampleOf(s.ClientName), " "):
		why = "Redis allows no space in a client's name"
	case why == "":
		return list
	}
	return append(list, Ineffective{position, "changes nothing: " + why, "correct it, or remove it"})
}

// whyIneffective returns "" if e can change what some rule does.
func (p *Policy) whyIneffective(e *exemption, now time.Time) string {
	var reasons, unconcerned []string
	for _, r := range p.rulesNamed(e.Rule) {
		specs, why := p.commandsReached(r, e)
		if why != "" {
			unconcerned = append(unconcerned, why)
			continue
		}
		why = r.whyNoHigher(e, specs)
		if why == "" {
			why = r.whyRedundant(e, now)
		}
		if why == "" {
			return ""
		}
		reasons = append(reasons, why)
	}
	// Of an exemption for every rule, say only what holds for those that it concerns.
	if len(reasons) == 0 && e.Rule == "" && e.Command != "" && e.Key == "" {
		return "no rule that is on judges " + e.Command
	}
	if len(reasons) == 0 {
		reasons = unconcerned
	}
	return strings.Join(slices.Compact(reasons), "; ")
}

// commandsReached returns the commands that r judges and e can match, or why there are none.
func (p *Policy) commandsReached(r *rule, e *exemption) (specs []*command.Spec, why string) {
	if r == &p.throttles.rule && len(p.throttles.list) == 0 {
		return nil, "there is no throttle"
	}
	if !r.isOn() {
		return nil, fmt.Sprintf("rule %s is off", r.name)
	}
	if r == p.slow && r.action == config.Log {
		return nil, "rule slow only logs, which no exemption changes"
	}
	specs = e.commands
	if specs == nil {
		specs = command.All()
	}
	hasKey := hasKeyOrPattern
	if r == p.denied { // the one rule in which a pattern does not stand for a key
		hasKey = (*command.Spec).TakesKeys
	}
	specs = slices.DeleteFunc(slices.Clone(specs), func(spec *command.Spec) bool { return !p.appliesTo(r, spec) })
	switch {
	case len(specs) == 0 && e.Command == "":
		return nil, fmt.Sprintf("rule %s lists no command", r.name)
	case len(specs) == 0:
		return nil, fmt.Sprintf("rule %s does not judge %s", r.name, e.Command)
	case e.Key != "" && !slices.ContainsFunc(specs, hasKey):
		return nil, fmt.Sprintf("it names a key, and rule %s would apply it only to commands that take none", r.name)
	}
	return specs, ""
}

func hasKeyOrPattern(spec *command.Spec) bool {
	return spec.TakesKeys() || spec.Flags.Has(command.Read) && spec.Cost != nil
}

// appliesTo reports whether r consults its exemptions about the command.
func (p *Policy) appliesTo(r *rule, spec *command.Spec) bool {
	switch {
	case r == &p.throttles.rule:
		return p.throttles.reaches[spec.ID]
	case p.judges[spec.ID] == r, r == p.bigWrite && spec.Cost != nil: // a script that writes may call it
		return true
	case r == p.denied:
		return p.denies[spec.ID]
	case r == p.bigValue:
		return spec.StoresValues()
	case spec.TakesScript() && spec.Flags.Has(command.Script) && r != p.slow:
		return r == p.keys || r == p.bigRead || r == p.bigWrite
	case r == p.slow:
		return canRefuseAsSlow(spec)
	}
	return r == p.operandRule(spec) && spec.TakesOperands()
}

// whyNoHigher returns "" if e lifts r, or raises a limit that one of the commands is held to.
func (r *rule) whyNoHigher(e *exemption, specs []*command.Spec) string {
	hasByteLimit := func(spec *command.Spec) bool {
		return r.name == config.RuleBigValue || spec.TakesScript() || spec.Cost != nil && !isJudgedByElements(spec) && spec.Cost.Class != command.StreamTail
	}
	hasBoundedCost := func(spec *command.Spec) bool {
		return spec.Cost == nil || spec.Cost.Class != command.Keyspace && spec.Cost.Class != command.Flush
	}
	switch {
	case e.limits == noLimits:
		return ""
	case r.limits == (limits{}) || r.action == config.Always:
		return fmt.Sprintf("rule %s has no limit to raise under the action %s", r.name, r.action)
	case !slices.ContainsFunc(specs, hasBoundedCost):
		return fmt.Sprintf("%s is above any limit of rule %s", e.Command, r.name)
	case e.limits.elements > r.limits.elements:
		return ""
	case e.limits.bytes > r.limits.bytes && slices.ContainsFunc(specs, hasByteLimit):
		return ""
	case e.limits.bytes > r.limits.bytes:
		return fmt.Sprintf("rule %s judges %s by its elements alone", r.name, e.Command)
	case r.limits.elements == unbounded:
		return fmt.Sprintf("rule %s already allows %v, and any number of elements", r.name, config.Size(r.limits.bytes))
	}
	return fmt.Sprintf("rule %s already allows %d elements and %v", r.name, r.limits.elements, config.Size(r.limits.bytes))
}

// whyRedundant returns "" unless another exemption allows all that e does.
func (r *rule) whyRedundant(e *exemption, now time.Time) (why string) {
	r.exemptions.eachCovering(e, now, func(other *exemption) {
		// Two that cover each other must not both be called needless, so only the later one is.
		if other.supersedes(e) && other != e && (other.position < e.position || !r.isCoveredBy(other, e, now)) {
			why = fmt.Sprintf("exemption %d already allows as much", other.position)
		}
	})
	return why
}

func (r *rule) isCoveredBy(narrow, wide *exemption, now time.Time) (covered bool) {
	r.exemptions.eachCovering(narrow, now, func(e *exemption) { covered = covered || (e == wide && e.supersedes(narrow)) })
	return covered
}
