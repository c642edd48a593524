package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

type exemption struct {
	config.Exemption
	position int             // in the config, from 1
	commands []*command.Spec // nil for all
	limits   limits
}

// keyAccess is one key of one command, for matching against exemptions and throttles.
type keyAccess struct {
	spec   *command.Spec
	caller *command.Spec // the command that runs the script which calls spec, if there is one
	key    []byte
	hasKey bool
	client *Client
	db     int
	now    time.Time
}

func (e *exemption) scope() (*config.Scope, []*command.Spec) { return &e.Scope, e.commands }

// outlasts reports whether s ends no sooner than other.
func outlasts(s, other *config.Scope) bool {
	return s.Until.IsZero() || (!other.Until.IsZero() && !s.Until.Before(other.Until))
}

// commandsOf returns the rows that a scope's Command stands for, or nil if it names none.
func commandsOf(s *config.Scope) ([]*command.Spec, error) {
	specs := command.Named(s.Command)
	if specs == nil && s.Command != "" {
		return nil, fmt.Errorf("%q is not a command that respguard knows", s.Command)
	}
	return specs, nil
}

// supersedes reports whether e allows at least as much as other, for at least as long.
func (e *exemption) supersedes(other *exemption) bool {
	return outlasts(&e.Scope, &other.Scope) && e.limits.elements >= other.limits.elements && e.limits.bytes >= other.limits.bytes
}

// raises reports whether the exemption allows more than the rule does. A rule without limits, such
// as keys, is affected only by an exemption without limits.
func (e *exemption) raises(r *rule) bool {
	if r.limits == (limits{}) {
		return e.limits == noLimits
	}
	return e.limits.elements > r.limits.elements || e.limits.bytes > r.limits.bytes
}

func (c *Client) user() string {
	if c.User == "" {
		return "default"
	}
	return c.User
}

// address is the form that a prefix can contain: plain IPv4 where it is that, and no zone.
func (c *Client) address() netip.Addr { return c.Addr.Unmap().WithZone("") }

func (p *Policy) exempt(list []config.Exemption) error {
	for i, cfg := range list {
		e := &exemption{Exemption: cfg, position: i + 1, limits: limits{cfg.MaxElements, int64(cfg.MaxBytes)}}
		if e.limits == (limits{}) {
			e.limits = noLimits
		}
		var err error
		if e.commands, err = commandsOf(&cfg.Scope); err != nil {
			return fmt.Errorf("exemption %d: %w", e.position, err)
		}
		named := p.rulesNamed(cfg.Rule)
		if len(named) == 0 {
			return fmt.Errorf("exemption %d: there is no rule %q", e.position, cfg.Rule)
		}
		p.exemptions = append(p.exemptions, e)
		for _, r := range named {
			if e.raises(r) {
				r.exemptions.add(e)
			}
		}
	}
	return nil
}

// rulesNamed returns the rule with that name, or every rule if it is empty. A throttle is a brake
// that an operator has put on, so only an exemption that names its rule can lift it.
func (p *Policy) rulesNamed(name string) []*rule {
	if name == config.RuleThrottle {
		return []*rule{&p.throttles.rule}
	}
	all := []*rule{p.keys, p.bigRead, p.bigDel, p.bigValue, p.bigWrite, p.slow, p.denied}
	return slices.DeleteFunc(all, func(r *rule) bool { return name != "" && r.name != name })
}

// allowance is a rule's limits after exemptions, which never lower them.
type allowance struct {
	limits
	by *exemption // the last that raised them
}

func (a *allowance) isUnlimited() bool { return a.by != nil && a.limits == noLimits }

func (a *allowance) raise(e *exemption) {
	if raised := (limits{max(a.elements, e.limits.elements), max(a.bytes, e.limits.bytes)}); raised != a.limits {
		*a = allowance{raised, e}
	}
}

// allow returns the limits that apply to u.
func (r *rule) allow(u *keyAccess) allowance {
	a := allowance{limits: r.limits}
	if r.exemptions.count == 0 {
		return a
	}
	r.exemptions.match(u, a.raise)
	if u.caller != nil { // an exemption may name either command
		asScript := *u
		asScript.spec = u.caller
		r.exemptions.match(&asScript, a.raise)
	}
	return a
}

// allowAll returns the lowest limits among the keys at the given indexes, or
// those for no key if there are none.
func (r *rule) allowAll(u *keyAccess, args [][]byte, keys []int) allowance {
	if len(keys) == 0 || r.exemptions.count == 0 {
		u.key, u.hasKey = nil, false
		return r.allow(u)
	}
	lowest := allowance{limits: noLimits}
	for _, i := range keys {
		u.key, u.hasKey = args[i], true
		lowest.lower(r.allow(u))
	}
	return lowest
}

func (a *allowance) lower(other allowance) {
	if other.elements <= a.elements && other.bytes <= a.bytes {
		a.by = other.by
	}
	a.limits = limits{min(a.elements, other.elements), min(a.bytes, other.bytes)}
}
