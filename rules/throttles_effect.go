package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

// IneffectiveThrottles lists the throttles that could all be removed with no change from now on.
func (p *Policy) IneffectiveThrottles(now time.Time) (list []Ineffective) {
	for _, t := range p.throttles.list {
		list = appendIneffective(list, t.Position, &t.Scope, now, p.throttles.whyIneffective(t, now))
	}
	return list
}

// whyIneffective returns "" if t can hold back a command that nothing else does.
func (ts *Throttles) whyIneffective(t *Throttle, now time.Time) (why string) {
	if t.Key != "" && t.commands != nil && !slices.ContainsFunc(t.commands, hasKeyOrPattern) {
		return fmt.Sprintf("it names a key, and %s takes none", t.Command)
	}
	ts.eachAsStrict(t, now, func(other *Throttle) {
		// Two that cover each other must not both be called needless, so only the later one is.
		isMutual := false
		ts.eachAsStrict(other, now, func(back *Throttle) { isMutual = isMutual || back == t })
		if other.Position < t.Position || !isMutual {
			why = fmt.Sprintf("throttle %d already holds its commands to %v", other.Position, other)
		}
	})
	ts.rule.exemptions.eachCovering(&exemption{Scope: t.Scope, commands: t.commands}, now, func(e *exemption) {
		if outlasts(&e.Scope, &t.Scope) {
			why = fmt.Sprintf("exemption %d lifts it from every command", e.position)
		}
	})
	return why
}

// eachAsStrict calls found for the other throttles that match all that t does, for as long, at no higher a rate.
func (ts *Throttles) eachAsStrict(t *Throttle, now time.Time, found func(*Throttle)) {
	ts.index.eachCovering(t, now, func(other *Throttle) {
		isSlower := other.Rate == 0 || other.CountsBytes == t.CountsBytes && other.Rate <= t.Rate
		misses := func(spec *command.Spec) bool { return t.reaches(spec) && !other.reaches(spec) }
		if other != t && isSlower && outlasts(&other.Scope, &t.Scope) && !slices.ContainsFunc(t.commands, misses) {
			found(other)
		}
	})
}
