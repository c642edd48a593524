package rules

import (
	"fmt"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

const unbounded = command.Unbounded

const (
	// smallRange is the most elements that pass on their arguments alone, with
	// no look at their size.
	smallRange = 1000
	// The least that an argument, and a stream entry, take on the wire.
	minArgumentBytes = len("$0\r\n\r\n")
	minEntryBytes    = len("*2\r\n$3\r\n1-1\r\n*2\r\n$0\r\n\r\n$0\r\n\r\n")
)

// limits are inclusive.
type limits struct{ elements, bytes int64 }

var noLimits = limits{unbounded, unbounded}

// rule is one rule as configured.
type rule struct {
	name       string
	action     config.Action
	limits     limits
	exemptions exemptionIndex
}

func (r *rule) isOn() bool { return r.action != config.Off }

// Policy is a compiled configuration. It never changes.
type Policy struct {
	watched [command.MaxID]bool
	denies  [command.MaxID]bool
	judges  [command.MaxID]*rule // the rule that judges its cost, if that is on

	keys, bigRead, bigDel, bigValue, bigWrite, slow, denied rule
	exemptions                                              []*exemption

	observe         bool
	big             limits // bytes is for a string
	bigRequestBytes int
	pageBytes       int64
	unlinkDenied    bool
}

// Compile checks the commands that cfg names against the table, and prepares its rules.
func Compile(cfg *config.Config) (*Policy, error) {
	r := &cfg.Rules
	p := &Policy{
		observe:   cfg.Mode == config.Observe,
		big:       limitsOr(cfg.Big.Elements, cfg.Big.StringBytes, noLimits),
		pageBytes: int64(r.PaginateMaxBytes),
		keys:      newRule(config.RuleKeys, r.Keys, limits{}),
		bigRead:   newRule(config.RuleBigRead, r.BigRead, noLimits),
		bigValue:  newRule(config.RuleBigValue, r.BigValue, noLimits),
		bigWrite:  newRule(config.RuleBigWrite, r.BigWrite, noLimits),
		slow:      rule{name: config.RuleSlow, action: r.Slow.Action},
		denied:    rule{name: config.RuleDenied, action: r.Denied.Action},
	}
	p.bigDel = newRule(config.RuleBigDel, r.BigDel, p.big)
	p.bigRequestBytes = int(min(p.big.bytes, p.bigValue.limits.bytes, multiply(p.big.elements, int64(minArgumentBytes))))
	if err := p.deny(r.Denied.Commands); err != nil {
		return nil, err
	}
	if err := p.exempt(cfg.Exemptions); err != nil {
		return nil, err
	}
	for _, spec := range command.All() {
		p.judges[spec.ID] = p.ruleFor(spec.Cost)
		p.watched[spec.ID] = p.denies[spec.ID] || p.judges[spec.ID] != nil
	}
	return p, nil
}

func newRule(name string, cfg config.Rule, fallback limits) rule {
	return rule{name: name, action: cfg.Action, limits: limitsOr(cfg.MaxElements, cfg.MaxBytes, fallback)}
}

func limitsOr(elements int64, bytes config.Size, l limits) limits {
	if elements > 0 {
		l.elements = elements
	}
	if bytes > 0 {
		l.bytes = int64(bytes)
	}
	return l
}

func (p *Policy) deny(names []string) error {
	for _, name := range names {
		specs := command.Named(name)
		if specs == nil {
			return fmt.Errorf("rules.denied.commands: %q is not a command that respguard knows", name)
		}
		for _, spec := range specs {
			p.denies[spec.ID] = p.denied.isOn()
		}
	}
	p.unlinkDenied = p.denied.action == config.Block && p.denies[unlink.ID]
	return nil
}

var unlink = command.Named(command.LazyDelete)[0]

func (p *Policy) ruleFor(cost *command.Cost) *rule {
	if cost == nil {
		return nil
	}
	r, on := &p.bigRead, true
	switch cost.Class {
	case command.Keyspace:
		r = &p.keys
	case command.Deletion:
		r = &p.bigDel
	case command.Extension:
		r, on = &p.bigValue, p.bigValue.action == config.Block
	case command.CostlyWrite:
		r = &p.bigWrite
	case command.StreamTail:
		on = r.action == config.Paginate
	case command.CostlyRead, command.CostlyWork, command.CursorStep:
	}
	if !on || !r.isOn() {
		return nil
	}
	return r
}

// Watches reports whether a rule may act on the command before it runs.
func (p *Policy) Watches(spec *command.Spec) bool { return p.watched[uint(spec.ID)%command.MaxID] }

// BigRequestBytes is the size above which a request goes to Judge.InspectRequest.
func (p *Policy) BigRequestBytes() int { return p.bigRequestBytes }

// BigReply returns the sizes above which a reply, or a direct child of one,
// goes to Judge.InspectReply.
func (p *Policy) BigReply() (stringBytes, elements, totalBytes int64) {
	if !p.bigRead.isOn() {
		return unbounded, unbounded, unbounded
	}
	return p.big.bytes, p.big.elements, min(p.bigRead.limits.bytes, p.bigTailBytes())
}

// bigTailBytes is the least that a big run of stream entries can take. In RESP2
// XREAD's entries lie too deep in the reply to be counted.
func (p *Policy) bigTailBytes() int64 { return multiply(p.big.elements, int64(minEntryBytes)) }

// multiply is for counts that are not negative, and stops at unbounded.
func multiply(a, b int64) int64 {
	if b > 1 && a > unbounded/b {
		return unbounded
	}
	return a * b
}

func add(a, b int64) int64 { return command.AddCounts(a, b) }
