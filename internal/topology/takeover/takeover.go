// Package takeover lets a new respguard listen where a running one does. Until
// the old one stops, clients reach either, so both must lead to the same Redis.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
)

// Plan holds the addresses that this process may share with the one that listens there now.
type Plan map[string]bool

// owner is what could be found out about the process that listens on an address.
type owner struct {
	isRespguard  bool
	upstream     *address.Address // nil unless it has said
	sameUpstream bool
}

// Decide looks at every address in cfg before any of them is opened, so a process
// that may not start never takes a client from the running one.
func Decide(ctx context.Context, cfg *config.Config) (Plan, error) {
	var admin *adminStatus
	adminInUse := false
	if cfg.Admin != config.AdminOff {
		var err error
		if adminInUse, err = portInUse(cfg.Admin); err != nil {
			return nil, fmt.Errorf("admin server on %s: %w", cfg.Admin, err)
		}
		if adminInUse {
			admin = askAdmin(ctx, cfg)
		}
	}

	plan := Plan{}
	for _, at := range cfg.Listen {
		taken, err := inUse(ctx, at)
		if taken {
			refusal := identify(ctx, cfg, at, admin).checkTakeover(cfg, at.Network)
			// An owner that has left meanwhile gave no answer, and is in nobody's way.
			if taken, err = inUse(ctx, at); taken {
				plan[at.Addr], err = true, refusal
			}
		}
		if err != nil {
			return nil, fmt.Errorf("listen on %s: %w", at.Addr, err)
		}
	}

	if adminInUse {
		refusal := plan.adminOwner(cfg, admin).checkTakeover(cfg, "tcp")
		if refusal != nil && !adminIsLeaving(ctx, cfg) {
			return nil, fmt.Errorf("admin server on %s: %w", cfg.Admin, refusal)
		}
		plan[cfg.Admin] = true
	}
	return plan, nil
}

// adminOwner describes the process on the admin address. One that does not identify itself is
// assumed to be the process whose listeners this one takes over.
func (p Plan) adminOwner(cfg *config.Config, admin *adminStatus) owner {
	if admin == nil {
		return owner{sameUpstream: len(p) > 0}
	}
	replaced := slices.ContainsFunc(cfg.Listen, func(at address.Address) bool { return p[at.Addr] && admin.listensOn(at) })
	return owner{isRespguard: true, upstream: &admin.upstream, sameUpstream: replaced || sameLocation(admin.upstream, cfg.Upstream)}
}

// identify asks the listener itself. Versions that do not answer the Question are
// known by their admin server, if there is one, or by the Redis that they lead to.
func identify(ctx context.Context, cfg *config.Config, at address.Address, admin *adminStatus) owner {
	o := askListener(ctx, at)
	if o.upstream == nil && admin != nil && admin.listensOn(at) {
		o = owner{isRespguard: true, upstream: &admin.upstream}
	}
	switch {
	case o.upstream != nil:
		// Two addresses can name one Redis. The login stays out of it, since they may not.
		o.sameUpstream = sameLocation(*o.upstream, cfg.Upstream) || leadsToUpstream(ctx, cfg, at)
	case o.isRespguard:
		at.Username, at.Password = cfg.Upstream.Username, cfg.Upstream.Password
		o.sameUpstream = leadsToUpstream(ctx, cfg, at)
	}
	return o
}

// checkTakeover returns the reason why the address must be left to its owner, or nil.
func (o owner) checkTakeover(cfg *config.Config, network string) error {
	switch {
	case network == "unix" && !o.isRespguard:
		// Its owner would lose the socket for good, so no flag allows that.
		return errors.New("the socket is in use by a process that does not answer as respguard: stop it, or choose another path")
	case o.sameUpstream || cfg.Takeover:
		return nil
	case o.upstream != nil:
		return fmt.Errorf("a respguard with another upstream is running there (%v, not %v): "+
			"choose another address, or give --takeover to replace it", o.upstream, cfg.Upstream)
	case o.isRespguard:
		return fmt.Errorf("a respguard is running there, and could not be shown to have the upstream %v: "+
			"choose another address, or give --takeover to replace it", cfg.Upstream)
	}
	return errors.New("address already in use: choose another, or give --takeover if it is a respguard that this one replaces")
}

// sameLocation ignores the login, the database and TLS, which do not change where clients' commands go.
func sameLocation(a, b address.Address) bool {
	if len(a.Sentinels) > 0 {
		return a.MasterName == b.MasterName && slices.ContainsFunc(a.Sentinels, func(s string) bool { return slices.Contains(b.Sentinels, s) })
	}
	return a.Network == b.Network && a.Addr == b.Addr
}
