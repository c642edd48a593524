package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/address"
)

// conflict is a setting that is wrong in the light of another.
type conflict struct {
	setting, problem string
}

// validate checks what no setting can check alone, and returns the first conflict.
func (c *Config) validate() *conflict {
	for _, pair := range []struct{ section, cert, key string }{
		{"tls", c.TLS.Cert, c.TLS.Key},
		{"upstream_tls", c.UpstreamTLS.Cert, c.UpstreamTLS.Key},
		{"sentinel", c.Sentinel.Cert, c.Sentinel.Key},
		{"mirror.tls", c.Mirror.TLS.Cert, c.Mirror.TLS.Key},
	} {
		if pair.cert != "" && pair.key == "" {
			return &conflict{pair.section + ".cert", "needs " + pair.section + ".key as well"}
		}
		if pair.cert == "" && pair.key != "" {
			return &conflict{pair.section + ".key", "needs " + pair.section + ".cert as well"}
		}
	}
	if c.TLS.ClientCA != "" && c.TLS.Cert == "" {
		return &conflict{"tls.client_ca", "needs tls.cert and tls.key as well"}
	}
	if c.Mirror.Address != nil && sameServer(*c.Mirror.Address, c.Upstream) {
		return &conflict{"mirror.address", "is the upstream itself, so every write would run twice"}
	}
	return c.validateListeners()
}

func (c *Config) validateListeners() *conflict {
	if len(c.Listen) == 0 {
		return &conflict{"listen", "needs at least one address"}
	}
	for i, listener := range c.Listen {
		sameAsListener := func(other address.Address) bool { return reaches(other, listener) }
		switch {
		case listener.TLS && c.TLS.Cert == "":
			return &conflict{"listen", "rediss:// needs tls.cert and tls.key"}
		case slices.ContainsFunc(c.Listen[:i], sameAsListener):
			return &conflict{"listen", fmt.Sprintf("holds %v twice", listener)}
		case sameAsListener(c.Upstream):
			return &conflict{"upstream", fmt.Sprintf("%v is the proxy's own listen address: it must be Redis's", c.Upstream)}
		case c.Mirror.Address != nil && sameAsListener(*c.Mirror.Address):
			return &conflict{"mirror.address", "is the proxy's own listen address, so every write would repeat for ever"}
		case sameAsListener(address.Address{Network: "tcp", Addr: c.Admin}):
			return &conflict{"admin", "is also the listen address: each needs a port of its own"}
		}
	}
	return nil
}

func (s *Scope) matchesEverything() bool { return *s == Scope{Until: s.Until} }

func (t *Throttle) validate() error {
	switch {
	case t.matchesEverything():
		return errors.New("this throttle would match everything: give it a command, key, user, client_name, cidr or db")
	case t.PerSecond == nil && t.BytesPerSecond == nil:
		return errors.New("this throttle needs per_second or bytes_per_second")
	case t.PerSecond != nil && t.BytesPerSecond != nil:
		return errors.New("a throttle takes per_second or bytes_per_second: for both, write two throttles")
	case t.Reason == "":
		return errors.New("this throttle needs a reason")
	}
	return nil
}

func (e *Exemption) validate() error {
	switch {
	case e.Rule == "" && e.matchesEverything():
		return errors.New("this exemption would match everything: give it a rule, command, key, user, client_name, cidr or db")
	case e.Reason == "":
		return errors.New("this exemption needs a reason")
	case (e.Rule == RuleKeys || e.Rule == RuleSlow || e.Rule == RuleDenied || e.Rule == RuleThrottle) && (e.MaxElements != 0 || e.MaxBytes != 0):
		return fmt.Errorf("rule %s has no limit to raise: leave out max_elements and max_bytes", e.Rule)
	case e.Rule == RuleBigValue && e.MaxElements != 0:
		return errors.New("rule big_value limits bytes alone: leave out max_elements")
	}
	return nil
}

func sameServer(a, b address.Address) bool {
	if a.MasterName != "" {
		return a.MasterName == b.MasterName && slices.ContainsFunc(a.Sentinels, func(s string) bool { return slices.Contains(b.Sentinels, s) })
	}
	return reaches(a, b)
}

// reaches reports whether dialling target can arrive at listener.
func reaches(target, listener address.Address) bool {
	if target.Network == "unix" || listener.Network == "unix" {
		return target.Network == listener.Network && filepath.Clean(target.Addr) == filepath.Clean(listener.Addr)
	}
	targetHost, targetPort, _ := net.SplitHostPort(target.Addr)
	listenHost, listenPort, err := net.SplitHostPort(listener.Addr)
	if err != nil || targetPort != listenPort || listenPort == "0" {
		return false
	}
	if targetHost == listenHost {
		return true
	}
	bound := lookUp(listenHost)
	return slices.ContainsFunc(lookUp(targetHost), func(ip netip.Addr) bool {
		if ip.IsUnspecified() {
			ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		return slices.ContainsFunc(bound, func(b netip.Addr) bool {
			return b == ip || b.IsUnspecified() && isLocal(ip)
		})
	})
}

// lookUp gives up quickly and quietly: the proxy must start while a name does not resolve.
func lookUp(host string) []netip.Addr {
	if host == "" {
		return []netip.Addr{netip.IPv6Unspecified()}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips
}

func isLocal(ip netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, loopback is still recognised
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
}
