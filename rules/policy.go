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
	exemptions scopeIndex[*exemption]
}

func (r *rule) isOn() bool { return r.action != config.Off }

// Policy is a compiled configuration, with what the Guard has learned about keys and the server. It
// never changes: the Guard replaces it. So whoever holds one gets the same answer from Watches each time.
type Policy struct {
	watching [command.MaxID]watching
	denies   [command.MaxID]bool
	judges   [command.MaxID]*rule // the rule that judges its cost, if that is on

	keys, bigRead, bigDel, bigValue, bigWrite, slow, denied *rule
	exemptions                                              []*exemption
	throttles                                               *Throttles

	observe         bool
	big             limits // bytes is for a string
	bigRequestBytes int
	// No rule objects to a request with fewer operands, or to a shorter string.
	maxOperands, maxStringBytes int64
	pageBytes                   int64
	unlinkDenied                bool

	learned
}

// learned is the part of a Policy that outlasts a reload.
type learned struct {
	marks markList
	// lazyExpire means that Redis frees expired keys in the background.
	lazyExpire bool
}

// watching says which requests of a command are judged before they run.
type watching uint8

const (
	never watching = iota
	// sometimes depends on the arguments, or on a mark on the key.
	sometimes
	always
)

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
		slow:      &rule{name: config.RuleSlow, action: r.Slow.Action},
		denied:    &rule{name: config.RuleDenied, action: r.Denied.Action},
	}
	p.bigDel = newRule(config.RuleBigDel, r.BigDel, p.big)
	p.maxOperands, p.maxStringBytes = unbounded, unbounded
	for _, r := range []*rule{p.bigRead, p.bigWrite} {
		if r.isOn() {
			p.maxOperands, p.maxStringBytes = min(p.maxOperands, r.limits.elements), min(p.maxStringBytes, r.limits.bytes)
		}
	}
	p.bigRequestBytes = int(min(p.big.bytes, p.bigValue.limits.bytes, p.maxStringBytes,
		multiply(min(p.big.elements, p.maxOperands), int64(minArgumentBytes))))
	if err := p.deny(r.Denied.Commands); err != nil {
		return nil, err
	}
	var err error
	if p.throttles, err = compileThrottles(cfg.Throttles); err != nil {
		return nil, err
	}
	if err := p.exempt(cfg.Exemptions); err != nil {
		return nil, err
	}
	for _, spec := range command.All() {
		p.judges[spec.ID] = p.ruleFor(spec.Cost)
	}
	return p.with(learned{}), nil
}

// with returns a copy of the policy that knows l.
func (p *Policy) with(l learned) *Policy {
	next := *p
	next.learned = l
	for _, spec := range command.All() {
		next.watching[spec.ID] = next.watchingOf(spec)
	}
	for _, m := range l.marks.entries {
		if m.slow != nil {
			next.watching[m.slow.ID] = max(next.watching[m.slow.ID], sometimes)
		}
	}
	return &next
}

func (p *Policy) watchingOf(spec *command.Spec) watching {
	switch cost := spec.Cost; {
	case p.denies[spec.ID], spec.TakesScript() && p.judgesScripts():
		return always
	case p.judges[spec.ID] == nil, cost.ByExpiry && p.lazyExpire, cost.OnlyBigStrings && len(p.marks.entries) == 0:
		return never
	case cost.OnlyBigStrings || cost.Applies != nil:
		return sometimes
	}
	return always
}

func newRule(name string, cfg config.Rule, fallback limits) *rule {
	return &rule{name: name, action: cfg.Action, limits: limitsOr(cfg.MaxElements, cfg.MaxBytes, fallback)}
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
	r, on := p.bigRead, true
	switch cost.Class {
	case command.Keyspace:
		r = p.keys
	case command.Deletion, command.Flush:
		r = p.bigDel
	case command.Extension:
		r, on = p.bigValue, p.bigValue.action == config.Block
	case command.CostlyWrite:
		r = p.bigWrite
	case command.StreamTail:
		on = r.action == config.Paginate
	case command.CostlyRead, command.Search, command.CursorStep:
	}
	if !on || !r.isOn() {
		return nil
	}
	return r
}

// Watches reports whether a rule may act on the request before it runs. args may be only its first words.
func (p *Policy) Watches(spec *command.Spec, args [][]byte) bool {
	return p.watching[uint(spec.ID)%command.MaxID] != never && p.watchesRequest(spec, args)
}

func (p *Policy) watchesRequest(spec *command.Spec, args [][]byte) bool {
	switch onlyByMark := spec.Cost == nil || spec.Cost.OnlyBigStrings; {
	case p.watching[spec.ID] == always:
		return true
	case onlyByMark && spec.Flags.Has(command.SingleKey) && len(args) > 1 && !p.marks.mayHave(args[1]):
		return false // the quick way for GET
	}
	return p.costRule(spec, args) != nil || p.marks.mayHaveSlow(spec, args)
}

// costRule returns the rule that judges the request's cost, or nil if none does.
func (p *Policy) costRule(spec *command.Spec, args [][]byte) *rule {
	if r := p.judges[spec.ID]; r != nil && p.mayCost(spec, args) {
		return r
	}
	return nil
}

// mayCost reports whether a request of a command that has a Cost is one of those that are judged by it.
func (p *Policy) mayCost(spec *command.Spec, args [][]byte) bool {
	switch cost := spec.Cost; {
	case cost.OnlyBigStrings:
		return p.marks.hasBigString(spec, args)
	case cost.ByExpiry && p.lazyExpire:
		return false
	default:
		return cost.Applies == nil || cost.Applies(args)
	}
}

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
