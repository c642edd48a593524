package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/rules"
)

// renewalMargin is how long before a certificate's end a check starts to warn.
const renewalMargin = 14 * 24 * time.Hour

// Config reports on what loading cfg has left untested: its rules and the files that it names.
// It uses no network. source is where cfg came from.
func (r *Report) Config(cfg *config.Config, source *config.Source, now time.Time) {
	policy, err := rules.Compile(cfg)
	if err != nil {
		r.add(Fail, "config", "%v", err)
	} else if path := source.Path(); path != "" {
		r.add(OK, "config", "%s is valid", path)
	} else {
		r.add(OK, "config", "valid, with no file")
	}
	for _, note := range source.Notes() {
		r.add(Warn, "config", "%s", note)
	}
	r.policy(cfg)
	if policy != nil {
		r.exemptions(cfg, policy, now)
		r.throttles(cfg, policy, now)
	}
	r.certificates(cfg, now)
}

func (r *Report) policy(cfg *config.Config) {
	set := cfg.Rules
	denied := "none"
	if len(set.Denied.Commands) > 0 {
		denied = fmt.Sprintf("%s %s", set.Denied.Action, strings.Join(set.Denied.Commands, ", "))
	}
	r.add(OK, "policy", "mode %s, %s, %s", cfg.Mode, listing.Count(int64(len(cfg.Exemptions)), "exemption"), listing.Count(int64(len(cfg.Throttles)), "throttle"))
	sized := func(name string, rule config.Rule) {
		r.add(OK, "policy", "%s: %s above %s or %v", name, rule.Action, listing.Count(rule.MaxElements, "element"), rule.MaxBytes)
	}
	sized(config.RuleBigRead, set.BigRead)
	sized(config.RuleBigWrite, set.BigWrite)
	r.add(OK, "policy", "slow: %s above %v", set.Slow.Action, set.Slow.MaxTime)
	r.add(OK, "policy", "keys: %s; big_del: %s; big_value: %s above %v; denied: %s",
		set.Keys.Action, set.BigDel.Action, set.BigValue.Action, set.BigValue.MaxBytes, denied)
}

func (r *Report) exemptions(cfg *config.Config, policy *rules.Policy, now time.Time) {
	ineffective := policy.IneffectiveExemptions(now)
	for i, e := range cfg.Exemptions {
		ineffective = appendIfUnreachable(ineffective, cfg, i+1, &e.Scope)
	}
	for _, e := range ineffective {
		r.add(Warn, "policy", "exemption %d (%s) %s", e.Position, cfg.Exemptions[e.Position-1].Reason, e.Why).Fix = e.Fix
	}
}

func (r *Report) throttles(cfg *config.Config, policy *rules.Policy, now time.Time) {
	const maxListed = 20
	ineffective, all := policy.IneffectiveThrottles(now), policy.Throttles().All()
	for i, t := range all {
		if i < maxListed && !t.HasEnded(now) {
			r.add(OK, "policy", "throttle %d (%s) allows %v", t.Position, t.Reason, t)
		}
		ineffective = appendIfUnreachable(ineffective, cfg, t.Position, &t.Scope)
	}
	for _, t := range ineffective {
		r.add(Warn, "policy", "throttle %d (%s) %s", t.Position, all[t.Position-1].Reason, t.Why).Fix = t.Fix
	}
}

// appendIfUnreachable adds an exemption or a throttle that no client of the proxy's listeners can match.
func appendIfUnreachable(list []rules.Ineffective, cfg *config.Config, position int, s *config.Scope) []rules.Ineffective {
	if !s.CIDR.IsValid() || slices.ContainsFunc(cfg.Listen, func(a address.Address) bool { return a.Network != "unix" }) {
		return list
	}
	return append(list, rules.Ineffective{
		Position: position, Why: "changes nothing: it names a network, and the proxy listens only on Unix sockets", Fix: "match on user or client_name",
	})
}

func (r *Report) certificates(cfg *config.Config, now time.Time) {
	for _, use := range []struct {
		section string
		files   config.ClientTLS
	}{
		{"tls", config.ClientTLS{CA: cfg.TLS.ClientCA, Cert: cfg.TLS.Cert, Key: cfg.TLS.Key}},
		{"upstream_tls", cfg.UpstreamTLS},
		{"sentinel", cfg.Sentinel.ClientTLS},
		{"mirror.tls", cfg.Mirror.TLS},
	} {
		_, err := certs.Client(use.files) // a listener reads the same files in the same way
		if err == nil && use.files.Cert == "" {
			continue
		}
		end, endErr := certs.Expiry(use.files.Cert, use.files.Key)
		if err = cmp.Or(err, endErr); err != nil {
			r.add(Fail, "tls", "%s: %v", use.section, err)
			continue
		}
		finding := r.add(OK, "tls", "%s: the certificate's last day is %s", use.section, end.UTC().Format(time.DateOnly))
		if left := end.Sub(now); left < renewalMargin {
			finding.Level, finding.Fix = Warn, "replace the files; a running proxy picks them up"
			if left < 0 {
				finding.Level = Fail
			}
		}
	}
}
