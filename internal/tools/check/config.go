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
	}
	r.certificates(cfg, now)
}

func (r *Report) policy(cfg *config.Config) {
	set := cfg.Rules
	denied := "none"
	if len(set.Denied.Commands) > 0 {
		denied = fmt.Sprintf("%s %s", set.Denied.Action, strings.Join(set.Denied.Commands, ", "))
	}
	r.add(OK, "policy", "mode %s, %s", cfg.Mode, listing.Count(int64(len(cfg.Exemptions)), "exemption"))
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
	warn := func(position int, why, fix string) {
		r.add(Warn, "policy", "exemption %d (%s) %s", position, cfg.Exemptions[position-1].Reason, why).Fix = fix
	}
	for _, e := range policy.IneffectiveExemptions(now) {
		warn(e.Position, e.Why, e.Fix)
	}
	hasTCP := slices.ContainsFunc(cfg.Listen, func(a address.Address) bool { return a.Network != "unix" })
	for i, e := range cfg.Exemptions {
		if e.CIDR.IsValid() && !hasTCP {
			warn(i+1, "changes nothing: it names a network, and the proxy listens only on Unix sockets", "match on user or client_name")
		}
	}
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
