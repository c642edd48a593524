package mirror

import (
	"github.com/cespare/xxhash/v2"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
)

// filter decides which traffic is copied.
type filter struct {
	kinds command.Flags // Read, Write or both
	share uint64        // of shareScale
	// credit spreads the mirrored share evenly over the requests that have no key to hash.
	credit uint64
}

const shareScale = 1 << 32

func newFilter(settings config.Mirror) filter {
	f := filter{kinds: command.Read | command.Write, share: uint64(settings.Percent / 100 * shareScale)}
	switch settings.Traffic {
	case config.TrafficReads:
		f.kinds = command.Read
	case config.TrafficWrites:
		f.kinds = command.Write
	}
	return f
}

// unit is what is copied whole or not at all: a command, or a transaction.
type unit struct {
	kinds command.Flags // of all its commands
	key   []byte        // the first, if keyed
	keyed bool
	// global is set by a write with no key that bears on every key, such as FLUSHDB
	// or SCRIPT LOAD.
	global bool
	// unsafe is set by a command that might block the link, change its state, or reach beyond the mirror.
	unsafe bool
}

// wantsKind reports whether the unit is of the kind that is mirrored. With one
// write in it, a transaction is a write.
func (f *filter) wantsKind(kinds command.Flags) bool {
	if kinds.Has(command.Write) {
		return f.kinds.Has(command.Write)
	}
	return f.kinds.Has(kinds & command.Read)
}

// picks reports whether the unit falls in the mirrored percentage. The choice
// rests on the key's hash tag alone, so it is the same on every proxy, and
// raising the percentage only adds keys.
func (f *filter) picks(u *unit) bool {
	switch {
	case f.share == shareScale:
		return true
	case u.keyed:
		return xxhash.Sum64(topology.HashTag(u.key))%shareScale < f.share
	case u.global:
		return f.share > 0
	}
	f.credit += f.share
	picked := f.credit >= shareScale
	f.credit %= shareScale
	return picked
}

// include adds a command that is not administration to the unit.
func (t *Tap) include(u *unit, spec *command.Spec, args [][]byte, inTransaction bool) {
	kinds, key := spec.Flags&(command.Read|command.Write), 0
	switch spec.Role {
	case command.RolePlain, command.RoleExclusive:
		key = spec.FirstKey(args)
		u.unsafe = u.unsafe || spec.Spread == command.SpreadUnsupported // MIGRATE would write to a third server
	case command.RoleBlocking:
		key = spec.FirstKey(args)
		u.unsafe = u.unsafe || !inTransaction && spec.Blocks(args)
	default:
		// The table lacks it, so it is copied only if the mirror calls it a plain read or write.
		known := t.mirror.commands.Load()
		access := known.Access(args)
		if access == topology.AccessRead {
			kinds = command.Read
		}
		u.unsafe = u.unsafe || access == topology.AccessOther
		t.keys = known.AppendKeys(t.keys[:0], args)
		if len(t.keys) > 0 {
			key = t.keys[0]
		}
	}
	u.kinds |= kinds
	switch {
	case key > 0 && !u.keyed:
		u.key, u.keyed = args[key], true
	case key == 0 && kinds.Has(command.Write) && !spec.Flags.Has(command.Script):
		t.changes = spec.AppendChanges(t.changes[:0], args) // none for PUBLISH
		u.global = u.global || spec.Spread == command.SpreadAllSame || len(t.changes) > 0
	}
}
