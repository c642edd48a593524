package admin

import (
	"net/netip"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/keyname"
)

// policy is the part of the settings that decides about commands. It is copied
// field by field, so that no secret can slip in.
type policy struct {
	Mode           config.Mode `json:"mode"`
	BigStringBytes int64       `json:"big_string_bytes"`
	BigElements    int64       `json:"big_elements"`
	Rules          []rule      `json:"rules"`
	Exemptions     []exemption `json:"exemptions"`
}

type rule struct {
	Name        string        `json:"name"`
	Action      config.Action `json:"action"`
	MaxElements int64         `json:"max_elements,omitzero"`
	MaxBytes    int64         `json:"max_bytes,omitzero"`
	Commands    []string      `json:"commands,omitempty"`
}

type exemption struct {
	Rule        string       `json:"rule,omitzero"`
	Command     string       `json:"command,omitzero"`
	Key         string       `json:"key,omitzero"`
	User        string       `json:"user,omitzero"`
	ClientName  string       `json:"client_name,omitzero"`
	CIDR        netip.Prefix `json:"cidr,omitzero"`
	DB          *int         `json:"db,omitzero"`
	MaxElements int64        `json:"max_elements,omitzero"`
	MaxBytes    int64        `json:"max_bytes,omitzero"`
	Until       time.Time    `json:"until,omitzero"`
	Expired     bool         `json:"expired,omitzero"`
	Reason      string       `json:"reason,omitzero"`
}

func describePolicy(cfg *config.Config, now time.Time) *policy {
	sized := func(name string, r config.Rule) rule {
		return rule{Name: name, Action: r.Action, MaxElements: r.MaxElements, MaxBytes: int64(r.MaxBytes)}
	}
	p := &policy{
		Mode: cfg.Mode, BigStringBytes: int64(cfg.Big.StringBytes), BigElements: cfg.Big.Elements, Exemptions: []exemption{},
		Rules: []rule{
			sized(config.RuleKeys, cfg.Rules.Keys), sized(config.RuleBigRead, cfg.Rules.BigRead),
			sized(config.RuleBigDel, cfg.Rules.BigDel), sized(config.RuleBigValue, cfg.Rules.BigValue),
		},
	}
	if denied := cfg.Rules.Denied; len(denied.Commands) > 0 {
		p.Rules = append(p.Rules, rule{Name: config.RuleDenied, Action: denied.Action, Commands: denied.Commands})
	}
	for _, e := range cfg.Exemptions {
		if cfg.RedactKeys {
			e.Key = keyname.Pattern(e.Key)
		}
		p.Exemptions = append(p.Exemptions, exemption{
			Rule: e.Rule, Command: e.Command, Key: keyname.Text(e.Key), User: keyname.Text(e.User), ClientName: keyname.Text(e.ClientName),
			CIDR: e.CIDR, DB: e.DB, MaxElements: e.MaxElements, MaxBytes: int64(e.MaxBytes),
			Until: e.Until, Expired: !e.Until.IsZero() && !now.Before(e.Until), Reason: e.Reason,
		})
	}
	return p
}
