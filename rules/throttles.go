package rules

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// Throttle is one of the config's throttles. The rules say which commands it
// matches, and the proxy keeps its rate.
type Throttle struct {
	config.Throttle
	Position int // in the config, from 1
	// Rate is for a second: commands, or with CountsBytes the bytes of their replies.
	Rate        float64
	CountsBytes bool
	// ID is the same in two policies if the throttle matches the same commands at the same rate.
	ID string

	commands []*command.Spec // nil for all that work on data
}

func (t *Throttle) scope() (*config.Scope, []*command.Spec) { return &t.Scope, t.commands }

// supersedes is false, since every throttle that matches applies.
func (*Throttle) supersedes(*Throttle) bool { return false }

func (t *Throttle) reaches(spec *command.Spec) bool {
	if t.commands == nil {
		return worksOnData(spec)
	}
	return canThrottle(spec) && slices.Contains(t.commands, spec)
}

// String gives the rate, as in "100 commands a second".
func (t *Throttle) String() string {
	switch {
	case t.CountsBytes:
		return fmt.Sprintf("%v of replies a second", *t.BytesPerSecond)
	case t.Rate == 1:
		return "1 command a second"
	}
	return strconv.FormatFloat(t.Rate, 'f', -1, 64) + " commands a second"
}

// canThrottle is false for the commands that set up or end a connection's state. Were one of them
// refused, those pipelined behind it would run as another user, in another database, or unwatched.
func canThrottle(spec *command.Spec) bool {
	switch spec.Role {
	case command.RolePlain, command.RoleBlocking, command.RoleExclusive, command.RoleUnknown, command.RoleSubscribe, command.RoleClientList:
		return true
	}
	return false
}

// worksOnData reports whether a throttle that names no command applies to this one. PING and INFO
// are left out, so that a throttled client stays connected and passes its health checks.
func worksOnData(spec *command.Spec) bool {
	onData := spec.Flags.Has(command.Read|command.Write) && !spec.Flags.Has(command.Admin)
	return canThrottle(spec) && (onData || spec.Role == command.RoleUnknown)
}

// Throttles is all the throttles of a Policy. It never changes.
type Throttles struct {
	list    []*Throttle
	index   scopeIndex[*Throttle]
	reaches [command.MaxID]bool // some throttle can match the command
	// These two are for the throttles that name no key.
	reachesAnyKey [command.MaxID]bool
	clients       scopeIndex[clientScope]
	rule          rule // holds the exemptions that lift them
}

// clientScope is the part of a throttle's scope that says nothing of the command.
type clientScope struct{ *config.Scope }

func (s clientScope) scope() (*config.Scope, []*command.Spec) { return s.Scope, nil }

func (s clientScope) supersedes(other clientScope) bool { return outlasts(s.Scope, other.Scope) }

func compileThrottles(list []config.Throttle) (*Throttles, error) {
	ts := &Throttles{rule: rule{name: config.RuleThrottle, action: config.Block}}
	copies := map[string]int{}
	for i, cfg := range list {
		t, err := compileThrottle(cfg, i+1)
		if err != nil {
			return nil, fmt.Errorf("throttle %d: %w", i+1, err)
		}
		copies[t.ID]++
		t.ID += " " + strconv.Itoa(copies[t.ID])
		ts.list = append(ts.list, t)
		ts.index.add(t)
		if t.Key == "" {
			ts.clients.add(clientScope{&t.Scope})
		}
		for _, spec := range command.All() {
			if t.reaches(spec) {
				ts.reaches[spec.ID] = true
				ts.reachesAnyKey[spec.ID] = ts.reachesAnyKey[spec.ID] || t.Key == ""
			}
		}
	}
	return ts, nil
}

func compileThrottle(cfg config.Throttle, position int) (t *Throttle, err error) {
	t = &Throttle{Throttle: cfg, Position: position, CountsBytes: cfg.BytesPerSecond != nil}
	if t.CountsBytes {
		t.Rate = float64(*cfg.BytesPerSecond)
	} else if cfg.PerSecond != nil {
		t.Rate = *cfg.PerSecond
	}
	db := -1
	if cfg.DB != nil {
		db = *cfg.DB
	}
	t.ID = fmt.Sprintf("%q %q %q %q %v %d %v %v", cfg.Command, cfg.Key, cfg.User, cfg.ClientName, cfg.CIDR, db, t.Rate, t.CountsBytes)
	if t.commands, err = commandsOf(&cfg.Scope); err != nil {
		return nil, err
	}
	if t.commands != nil && !slices.ContainsFunc(t.commands, canThrottle) {
		return nil, fmt.Errorf("%s cannot be throttled, since it is part of how a connection or a transaction works", cfg.Command)
	}
	return t, nil
}

// Throttles returns the policy's throttles.
func (p *Policy) Throttles() *Throttles { return p.throttles }

// All lists them in the config's order.
func (ts *Throttles) All() []*Throttle { return ts.list }

// MatchesClient reports whether a throttle that names no key can match some command of c. A caller
// may keep the answer for as long as c stays the same.
func (ts *Throttles) MatchesClient(c *Client, now time.Time) (matches bool) {
	ts.clients.match(&keyAccess{client: c, db: c.DB, now: now}, func(clientScope) { matches = true })
	return matches
}

// ReachesAnyKey reports whether a throttle that names no key can match the command.
func (ts *Throttles) ReachesAnyKey(spec *command.Spec) bool {
	return ts.reachesAnyKey[uint(spec.ID)%command.MaxID]
}

// MayMatchByKey is a quick test for the other throttles. Matcher.Match finds nothing unless this
// holds, or both ReachesAnyKey and MatchesClient do.
func (ts *Throttles) MayMatchByKey(spec *command.Spec, args [][]byte) bool {
	return ts.reaches[uint(spec.ID)%command.MaxID] && (!spec.Flags.Has(command.SingleKey) || len(args) > 1 && ts.index.keys.matchesAny(args[1]))
}

// Throttled is a throttle that a command matches.
type Throttled struct {
	*Throttle
	// Key is the first of the command's keys that matched, or nil. It aliases the arguments.
	Key []byte
}

// Finding is what to log if the command waits or is refused.
func (m Throttled) Finding() Finding {
	return Finding{Rule: config.RuleThrottle, Key: m.Key, Subject: AnyKey}
}

// Refusal is the verdict on a command that the throttle has not let through in time. what is the
// command's name, or "transaction".
func (m Throttled) Refusal(what string) *Verdict {
	text := fmt.Sprintf("BIGKEY %s is above the rate that the proxy allows (rule %s); send it less often", what, config.RuleThrottle)
	if m.Rate == 0 {
		text = fmt.Sprintf("BIGKEY %s is stopped by the proxy for now (rule %s)", what, config.RuleThrottle)
	}
	return &Verdict{Action: Refuse, Rule: config.RuleThrottle, Refusal: text, Findings: []Finding{m.Finding()}}
}

// Matcher finds the throttles that a command matches. The zero value is ready for one goroutine's use.
type Matcher struct {
	found  []Throttled
	demand command.Demand
}

// Match returns each throttle that the command or any of its keys matches, once. args may be only
// the first of its words. The result is valid until the next call.
func (m *Matcher) Match(ts *Throttles, spec *command.Spec, args [][]byte, c *Client, now time.Time) []Throttled {
	m.found = m.found[:0]
	if !ts.reaches[spec.ID] {
		return nil
	}
	u := keyAccess{spec: spec, client: c, db: c.DB, now: now}
	for i := range spec.Keys(args) {
		u.key, u.hasKey = args[i], true
		m.matchKey(ts, &u)
	}
	if u.hasKey {
		return m.found
	}
	m.demand.Pattern = 0
	spec.Demand(&m.demand, args) // which finds a pattern also where there is no cost to judge
	if m.demand.Pattern != 0 {
		u.key, u.hasKey = args[m.demand.Pattern], true
	}
	m.matchKey(ts, &u)
	return m.found
}

func (m *Matcher) matchKey(ts *Throttles, u *keyAccess) {
	before := len(m.found)
	ts.index.match(u, func(t *Throttle) {
		isFound := func(other Throttled) bool { return other.Throttle == t }
		if t.reaches(u.spec) && !slices.ContainsFunc(m.found[:before], isFound) {
			m.found = append(m.found, Throttled{t, u.key})
		}
	})
	if len(m.found) > before && ts.rule.allow(u).by != nil {
		m.found = m.found[:before]
	}
}
