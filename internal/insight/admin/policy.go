package admin

import (
	"cmp"
	"math"
	"net/netip"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/keyname"
)

// Policy is the part of the settings that decides about commands. It is copied
// field by field, so that no secret can slip in.
type Policy struct {
	Mode             config.Mode `json:"mode"`
	BigStringBytes   int64       `json:"big_string_bytes"`
	BigElements      int64       `json:"big_elements"`
	PaginateMaxBytes int64       `json:"paginate_max_bytes"`
	Rules            []rule      `json:"rules"`
	Exemptions       []exemption `json:"exemptions"`
	Throttles        []throttle  `json:"throttles"`
}

type rule struct {
	Name          string        `json:"name"`
	Action        config.Action `json:"action"`
	MaxElements   int64         `json:"max_elements,omitzero"`
	MaxBytes      int64         `json:"max_bytes,omitzero"`
	MaxTimeMillis float64       `json:"max_time_ms,omitzero"`
	Commands      []string      `json:"commands,omitempty"`
}

// scope is what an exemption or a throttle matches.
type scope struct {
	Command string `json:"command,omitzero"`
	Key     string `json:"key,omitzero"`
	// KeyIntact says, under redact_keys, that Key is as the config has it.
	KeyIntact  bool         `json:"key_intact,omitzero"`
	User       string       `json:"user,omitzero"`
	ClientName string       `json:"client_name,omitzero"`
	CIDR       netip.Prefix `json:"cidr,omitzero"`
	DB         *int         `json:"db,omitzero"`
	Until      time.Time    `json:"until,omitzero"`
	Expired    bool         `json:"expired,omitzero"`
}

func describeScope(s *config.Scope, redact bool, now time.Time) scope {
	key := s.Key
	if redact {
		key = keyname.Pattern(key)
	}
	return scope{
		Command: s.Command, Key: keyname.Text(key), KeyIntact: redact && key != "" && key == s.Key,
		User: keyname.Text(s.User), ClientName: keyname.Text(s.ClientName), CIDR: s.CIDR, DB: s.DB, Until: s.Until, Expired: s.HasEnded(now),
	}
}

type exemption struct {
	Rule string `json:"rule,omitzero"`
	scope
	MaxElements int64  `json:"max_elements,omitzero"`
	MaxBytes    int64  `json:"max_bytes,omitzero"`
	Reason      string `json:"reason,omitzero"`
}

type throttle struct {
	scope
	PerSecond      *float64 `json:"per_second,omitzero"`
	BytesPerSecond *int64   `json:"bytes_per_second,omitzero"`
	Reason         string   `json:"reason,omitzero"`
}

// DescribePolicy returns what /api/v1/policy gives.
func DescribePolicy(cfg *config.Config, now time.Time) *Policy {
	sized := func(name string, r config.Rule) rule {
		return rule{Name: name, Action: r.Action, MaxElements: r.MaxElements, MaxBytes: int64(r.MaxBytes)}
	}
	p := &Policy{
		Mode: cfg.Mode, BigStringBytes: int64(cfg.Big.StringBytes), BigElements: cfg.Big.Elements, Exemptions: []exemption{}, Throttles: []throttle{},
		PaginateMaxBytes: int64(cfg.Rules.PaginateMaxBytes),
		Rules: []rule{
			sized(config.RuleKeys, cfg.Rules.Keys), sized(config.RuleBigRead, cfg.Rules.BigRead),
			sized(config.RuleBigDel, cfg.Rules.BigDel), sized(config.RuleBigValue, cfg.Rules.BigValue),
			sized(config.RuleBigWrite, cfg.Rules.BigWrite),
			{Name: config.RuleSlow, Action: cfg.Rules.Slow.Action, MaxTimeMillis: float64(cfg.Rules.Slow.MaxTime) / float64(time.Millisecond)},
		},
	}
	if denied := cfg.Rules.Denied; len(denied.Commands) > 0 {
		p.Rules = append(p.Rules, rule{Name: config.RuleDenied, Action: denied.Action, Commands: denied.Commands})
	}
	for _, e := range cfg.Exemptions {
		p.Exemptions = append(p.Exemptions, exemption{
			Rule: e.Rule, scope: describeScope(&e.Scope, cfg.RedactKeys, now), MaxElements: e.MaxElements, MaxBytes: int64(e.MaxBytes), Reason: e.Reason,
		})
	}
	for _, t := range cfg.Throttles {
		p.Throttles = append(p.Throttles, throttle{describeScope(&t.Scope, cfg.RedactKeys, now), t.PerSecond, (*int64)(t.BytesPerSecond), t.Reason})
	}
	return p
}

// Config turns the policy back into settings, without its throttles. If it came from a proxy that redacts
// keys, exemptions whose keys that has widened are left out.
func (p *Policy) Config(redacted bool) *config.Config {
	cfg := config.Default()
	cfg.Mode, cfg.Big.StringBytes, cfg.Big.Elements = p.Mode, config.Size(p.BigStringBytes), p.BigElements
	set := &cfg.Rules
	set.PaginateMaxBytes = cmp.Or(config.Size(p.PaginateMaxBytes), set.PaginateMaxBytes) // the first release does not give it
	sized := map[string]*config.Rule{
		config.RuleKeys: &set.Keys, config.RuleBigRead: &set.BigRead, config.RuleBigDel: &set.BigDel, config.RuleBigValue: &set.BigValue,
		config.RuleBigWrite: &set.BigWrite,
	}
	set.BigWrite.Action, set.Slow.Action = config.Off, config.Off // the first release has neither
	for _, r := range p.Rules {
		if r.Name == config.RuleDenied {
			set.Denied.Action, set.Denied.Commands = r.Action, r.Commands
		} else if r.Name == config.RuleSlow {
			set.Slow = config.Slow{Action: r.Action, MaxTime: time.Duration(math.Round(r.MaxTimeMillis * float64(time.Millisecond)))}
		} else if target := sized[r.Name]; target != nil {
			*target = config.Rule{Action: r.Action, MaxElements: r.MaxElements, MaxBytes: config.Size(r.MaxBytes)}
		}
	}
	for _, e := range p.Exemptions {
		if !redacted || e.Key == "" || e.KeyIntact {
			cfg.Exemptions = append(cfg.Exemptions, config.Exemption{
				Rule: e.Rule, Command: e.Command, Key: keyname.Parse(e.Key), User: keyname.Parse(e.User), ClientName: keyname.Parse(e.ClientName),
				CIDR: e.CIDR, DB: e.DB, MaxElements: e.MaxElements, MaxBytes: config.Size(e.MaxBytes), Until: e.Until, Reason: e.Reason,
			})
		}
	}
	return cfg
}
