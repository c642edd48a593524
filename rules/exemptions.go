package rules

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/config"
)

type exemption struct {
	config.Exemption
	position int             // in the config, from 1
	commands []*command.Spec // nil for all
	limits   limits
}

// use is one key of one command, for matching against exemptions.
type use struct {
	spec   *command.Spec
	key    []byte
	hasKey bool
	client *Client
	db     int
	now    time.Time
}

func (e *exemption) matches(u *use) bool {
	return (e.DB == nil || *e.DB == u.db) &&
		(e.User == "" || e.User == u.client.user()) &&
		(e.commands == nil || slices.Contains(e.commands, u.spec)) &&
		(!e.CIDR.IsValid() || e.CIDR.Contains(u.client.address())) &&
		(e.ClientName == "" || globMatches(e.ClientName, u.client.Name)) &&
		(e.Key == "" || (u.hasKey && globMatches(e.Key, u.key))) &&
		(e.Until.IsZero() || u.now.Before(e.Until))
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
		if cfg.Command != "" {
			if e.commands = command.Named(cfg.Command); e.commands == nil {
				return fmt.Errorf("exemption %d: %q is not a command that respguard knows", e.position, cfg.Command)
			}
		}
		used := false
		for _, r := range []*rule{&p.keys, &p.bigRead, &p.bigDel, &p.bigValue, &p.denied} {
			if cfg.Rule == "" || cfg.Rule == r.name {
				r.exemptions.add(e)
				used = true
			}
		}
		if !used {
			return fmt.Errorf("exemption %d: there is no rule %q", e.position, cfg.Rule)
		}
	}
	return nil
}

// allowance is a rule's limits after exemptions, which never lower them.
type allowance struct {
	limits
	by *exemption // the last that raised them
}

func (a *allowance) isTotal() bool { return a.by != nil && a.limits == noLimits }

func (a *allowance) consider(candidates []*exemption, u *use) {
	for _, e := range candidates {
		raised := limits{max(a.elements, e.limits.elements), max(a.bytes, e.limits.bytes)}
		if raised != a.limits && e.matches(u) {
			*a = allowance{raised, e}
		}
	}
}

// exemptionIndex files each exemption under its most telling field, so that a
// look-up meets only the few that may match.
type exemptionIndex struct {
	count                    int
	keyStart, keyEnd, byName trie
	byUser                   map[string][]*exemption
	byNetwork                map[netip.Prefix][]*exemption
	networkBits              []int
	others                   []*exemption
}

func (x *exemptionIndex) add(e *exemption) {
	if x.count++; x.count == 1 {
		x.byUser, x.byNetwork = map[string][]*exemption{}, map[netip.Prefix][]*exemption{}
	}
	start, end := globEnds(e.Key)
	name, _ := globEnds(e.ClientName)
	switch {
	case start != "" && len(start) >= len(end):
		x.keyStart.add([]byte(start), e)
	case end != "":
		backwards := []byte(end)
		slices.Reverse(backwards)
		x.keyEnd.add(backwards, e)
	case name != "":
		x.byName.add([]byte(name), e)
	case e.CIDR.IsValid():
		x.byNetwork[e.CIDR.Masked()] = append(x.byNetwork[e.CIDR.Masked()], e)
		if !slices.Contains(x.networkBits, e.CIDR.Bits()) {
			x.networkBits = append(x.networkBits, e.CIDR.Bits())
		}
	case e.User != "":
		x.byUser[e.User] = append(x.byUser[e.User], e)
	default:
		x.others = append(x.others, e)
	}
}

// allow returns the limits that apply to u.
func (r *rule) allow(u *use) allowance {
	a, x := allowance{limits: r.limits}, &r.exemptions
	if x.count == 0 {
		return a
	}
	for i, t := 0, &x.keyStart; t != nil && i < len(u.key); i++ {
		t = t.step(u.key[i], &a, u)
	}
	for i, t := len(u.key)-1, &x.keyEnd; t != nil && i >= 0; i-- {
		t = t.step(u.key[i], &a, u)
	}
	for i, t := 0, &x.byName; t != nil && i < len(u.client.Name); i++ {
		t = t.step(u.client.Name[i], &a, u)
	}
	for _, bits := range x.networkBits {
		if network, err := u.client.address().Prefix(bits); err == nil {
			a.consider(x.byNetwork[network], u)
		}
	}
	a.consider(x.byUser[u.client.user()], u)
	a.consider(x.others, u)
	return a
}

// allowAll returns the lowest limits among the keys at the given indexes, or
// those for no key if there are none.
func (r *rule) allowAll(u *use, args [][]byte, keys []int) allowance {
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

type trie struct {
	edges    []byte
	children []*trie
	here     []*exemption
}

func (t *trie) add(path []byte, e *exemption) {
	for _, c := range path {
		i := bytes.IndexByte(t.edges, c)
		if i < 0 {
			i = len(t.edges)
			t.edges, t.children = append(t.edges, c), append(t.children, &trie{})
		}
		t = t.children[i]
	}
	t.here = append(t.here, e)
}

// step follows the edge c, if there is one, and considers what is filed there.
func (t *trie) step(c byte, a *allowance, u *use) *trie {
	for i, edge := range t.edges {
		if edge == c {
			if t = t.children[i]; len(t.here) > 0 {
				a.consider(t.here, u)
			}
			return t
		}
	}
	return nil
}
