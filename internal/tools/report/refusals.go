package report

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/draft"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/rules"
)

// Refusals is the hits that their proxies would refuse if they came again. A hit's
// own action does not say so, since the policy may have changed since.
type Refusals struct {
	time     time.Time
	patterns []hits.Entry
	// unlisted counts the refusals that a proxy had no room to list.
	unlisted uint64
	// estimated is set if some hits came without their cost.
	estimated bool
}

// group names the hits of one command on one pattern, under one rule and action.
type group struct {
	pattern, command string
	db               int
	kind             hits.Kind
	hits.Label
}

func groupOf(e *hits.Entry, use *hits.Use) group {
	return group{e.Pattern, use.Command, e.DB, e.Kind, use.Label}
}

func refusalsOf(proxies []*proxy) *Refusals {
	r := &Refusals{}
	var refused []*hits.Snapshot
	for _, p := range proxies {
		whole := &Report{Snapshot: p.hits}
		r.unlisted += whole.unlistedRefusals(whole.rows(View{ByPattern: true}))
		refused = append(refused, &hits.Snapshot{Time: p.hits.Time, Patterns: r.judge(p)})
	}
	merged := hits.Merge(refused...)
	r.time, r.patterns = merged.Time, merged.Patterns
	return r
}

// judge returns an entry for each use that the proxy would refuse. It shares no lists with p.hits.
func (r *Refusals) judge(p *proxy) (refused []hits.Entry) {
	byKey := usesByKey(p.hits)
	for i := range p.hits.Patterns {
		e := &p.hits.Patterns[i]
		for _, whole := range e.Uses {
			if whole.Action == hits.Observed {
				continue // that does not show that a command was over a limit
			}
			if whole.Rule == config.RuleThrottle {
				continue // someone has put that brake on, and no draft should take it off
			}
			r.estimated = r.estimated || whole.Cost == nil
			// Some keys of a pattern may pass where others do not, so go by key if every hit is listed there.
			uses := byKey[groupOf(e, &whole)]
			if totalHits(uses) != whole.Hits {
				uses = []hits.Use{whole}
			}
			for _, use := range uses {
				use = p.refusedPart(e, use)
				if use.Hits > 0 {
					refused = append(refused, hits.Entry{
						Key: e.Key, Pattern: e.Pattern, Kind: e.Kind, DB: e.DB,
						Actions: map[hits.Action]uint64{use.Action: use.Hits}, Uses: []hits.Use{use},
					})
				}
			}
		}
	}
	return refused
}

// usesByKey returns the uses of the keys whose names are known, each with its OnlyKey.
func usesByKey(s *hits.Snapshot) map[group][]hits.Use {
	uses := map[group][]hits.Use{}
	for i := range s.Keys {
		if e := &s.Keys[i]; !s.Redacted && !e.Cut {
			for _, use := range e.Uses {
				use.OnlyKey = &e.Key
				uses[groupOf(e, &use)] = append(uses[groupOf(e, &use)], use)
			}
		}
	}
	return uses
}

func totalHits(uses []hits.Use) (n uint64) {
	for i := range uses {
		n += uses[i].Hits
	}
	return n
}

// refusedPart returns the use with only the clients that the proxy would refuse.
func (p *proxy) refusedPart(e *hits.Entry, use hits.Use) hits.Use {
	past := rules.Past{
		Scope: config.Exemption{Rule: use.Rule, Command: use.Command, Key: globOf(e, &use), DB: &e.DB},
		Cost:  costOf(&use), KeyBytes: use.Bytes,
	}
	if use.Action == hits.Rewritten {
		past.KeyBytes = 0 // paginate has answered it, whatever its memory suggests
	}
	refused := use
	refused.Action, refused.Hits, refused.Clients = hits.WouldBlock, 0, nil
	if p.policy.Refuses(&past, p.hits.Time) {
		refused.Hits = unlistedHits(&use)
	}
	for _, sender := range use.Clients {
		if p.refusesSender(past, &sender) {
			sender.Addresses = slices.Clone(sender.Addresses)
			refused.Hits, refused.Clients = refused.Hits+sender.Hits, append(refused.Clients, sender)
		}
	}
	return refused
}

// refusesSender narrows past to what is certain of the sender, and tries each of its addresses.
func (p *proxy) refusesSender(past rules.Past, sender *hits.Sender) bool {
	if user := keyname.Parse(sender.User); len(user) < hits.MaxNameBytes {
		past.Scope.User = cmp.Or(user, "default")
	}
	name := keyname.Parse(sender.Name)
	past.Scope.ClientName = draft.EscapeGlob(name)
	if len(name) >= hits.MaxNameBytes {
		past.Scope.ClientName += "*"
	}
	fromAnywhere, listed := past, uint64(0)
	for _, address := range sender.Addresses {
		ip, _ := netip.ParseAddr(address.Host) // a Unix socket's client has none
		ip = ip.Unmap()
		past.Scope.CIDR = netip.PrefixFrom(ip, ip.BitLen())
		if p.policy.Refuses(&past, p.hits.Time) {
			return true
		}
		listed += address.Hits
	}
	return listed < sender.Hits && p.policy.Refuses(&fromAnywhere, p.hits.Time)
}

// costOf falls back on the key's size for a proxy of the first release, which records no costs. That
// says nothing of a command with several keys, which is then taken to be over any limit.
func costOf(use *hits.Use) rules.Cost {
	if use.Cost != nil {
		return *use.Cost
	}
	cost := rules.Cost{Bytes: math.MaxInt64}
	if use.Rule == config.RuleKeys || takesOneKey(use.Command) {
		cost = rules.Cost{Elements: use.Elements, Bytes: use.Bytes}
	}
	specs := command.Named(use.Command)
	cost.Unpageable = len(specs) == 0 || specs[0].Paging.By != command.ByCursor // that release has no other steps
	return cost
}

func takesOneKey(name string) bool {
	specs := command.Named(name)
	return len(specs) == 1 && specs[0].Flags.Has(command.SingleKey)
}

// globOf returns a glob for every key of a pattern that a use touched: the key itself if there was only one.
func globOf(e *hits.Entry, use *hits.Use) string {
	if use.OnlyKey != nil {
		return draft.EscapeGlob(keyname.Parse(*use.OnlyKey))
	}
	return keyname.Parse(e.Pattern)
}
