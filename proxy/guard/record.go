package guard

import (
	"slices"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// InspectReply logs the big keys that a reply shows.
func (g *Guard) InspectReply(spec *command.Spec, args [][]byte, shape *resp.Shape, db int) {
	who := g.DescribeClient()
	who.DB = db
	findings := g.shared.judge.InspectReply(spec, args, shape, who, g.shared.env.Now())
	for i := range findings {
		hit := g.Hit(hits.Observed, spec, &findings[i])
		hit.DB, hit.Served = db, shape.Bytes
		if shape.Type == ':' {
			hit.Served = 0
		} else if len(findings) > 1 || len(shape.Parts) > 0 && spec.Flags.Has(command.ReplyPerKey) {
			hit.Served = findings[i].Bytes
		}
		g.shared.env.Hits.Record(&hit)
	}
}

// record logs what a guard has done, or in observe mode would have.
func (g *Guard) record(action hits.Action, spec *command.Spec, verdict *rules.Verdict) {
	if !slices.ContainsFunc(verdict.Findings, func(f rules.Finding) bool { return !f.OnlyLogged }) {
		g.shared.env.Hits.Count(verdict.Rule, action)
	}
	cost := verdict.Cost
	cost.Unpageable = cost.Unpageable || g.router.Pins.Has(pinsAgainstPagination)
	if action.Refuses() && verdict.Action == rules.Paginate {
		cost.PaginateFailedAt = verdict.MaxPagedBytes
	}
	for i := range verdict.Findings {
		hit := g.Hit(action, spec, &verdict.Findings[i])
		hit.Cost = cost
		g.shared.env.Hits.Record(&hit)
	}
}

func (g *Guard) recordObserved(spec *command.Spec, findings []rules.Finding) {
	for i := range findings {
		hit := g.Hit(hits.Observed, spec, &findings[i])
		g.shared.env.Hits.Record(&hit)
	}
}

// Hit describes a finding about one of the client's commands.
func (g *Guard) Hit(action hits.Action, spec *command.Spec, f *rules.Finding) hits.Hit {
	if f.OnlyLogged {
		action = hits.Observed
	}
	library, _ := g.profile.Library()
	hit := hits.Hit{
		Action: action, Rule: f.Rule, Command: spec.Name, Key: f.Key, Subject: f.Subject, ScriptKey: f.ScriptKey, DB: g.session.CurrentDB(),
		Type: f.Type, Elements: f.Elements, Bytes: f.Bytes, JSON: f.JSON,
		Client: hits.Client{Addr: g.profile.Addr(), Name: g.profile.ShortName(), Library: library, User: g.router.Group().User},
	}
	if routes := g.shared.env.Links.Routes(); routes.Cluster && (f.Subject == rules.BigKey || f.Subject == rules.AnyKey && f.Key != nil) {
		if node := routes.NodeOf(topology.Slot(f.Key)); node >= 0 {
			hit.Shard = routes.Nodes[node].Addr
		}
	}
	return hit
}
