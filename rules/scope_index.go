package rules

import (
	"net/netip"
	"slices"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// scoped is an exemption or a throttle.
type scoped[T any] interface {
	// scope returns what it matches, with the rows that its Command stands for.
	scope() (*config.Scope, []*command.Spec)
	// supersedes reports whether it makes another with the same scope needless.
	supersedes(other T) bool
}

// scopeIndex finds the exemptions or throttles that match a use without trying the others.
// The key and the client's name are each matched against all globs at once. What
// is left to compare is then exact, and is looked up in one map.
type scopeIndex[T scoped[T]] struct {
	count       int
	keys, names globSet
	users       numbering[string]
	networks    numbering[netip.Prefix]
	dbs         numbering[int]
	// fieldSets lists, for each glob of keys, which other fields are given along with it.
	fieldSets [][]fieldSet
	byScope   map[scopeID][]T
}

// scopeID is a scope in numbers, which are quick to hash. A
// field that the scope leaves out is 0.
type scopeID struct {
	key, name                  globID
	user, network, db, command int32
}

// fieldSet says which fields of a scope are given, besides the key.
type fieldSet struct {
	name, user, db, command bool
	networkBits             int // -1 if no network is
}

// numbering gives each value a number from 1.
type numbering[T comparable] map[T]int32

func (n *numbering[T]) add(value T) int32 {
	if *n == nil {
		*n = numbering[T]{}
	}
	if (*n)[value] == 0 {
		(*n)[value] = int32(len(*n)) + 1
	}
	return (*n)[value]
}

func (x *scopeIndex[T]) add(entry T) {
	e, commands := entry.scope()
	x.count++
	if x.count == 1 {
		x.byScope, x.fieldSets = map[scopeID][]T{}, make([][]fieldSet, 1)
	}
	s := scopeID{key: x.keys.add(e.Key), name: x.names.add(e.ClientName)}
	given := fieldSet{name: s.name != noGlob, user: e.User != "", db: e.DB != nil, command: commands != nil, networkBits: e.CIDR.Bits()}
	if given.user {
		s.user = x.users.add(e.User)
	}
	if given.db {
		s.db = x.dbs.add(*e.DB)
	}
	if given.networkBits >= 0 {
		s.network = x.networks.add(e.CIDR.Masked())
	}
	if int(s.key) == len(x.fieldSets) {
		x.fieldSets = append(x.fieldSets, nil)
	}
	if !slices.Contains(x.fieldSets[s.key], given) {
		x.fieldSets[s.key] = append(x.fieldSets[s.key], given)
	}
	if !given.command {
		x.insert(s, entry)
	}
	for _, spec := range commands {
		s.command = int32(spec.ID) + 1
		x.insert(s, entry)
	}
}

// insert adds an entry under a scope. Of those with the same scope, it keeps only the ones
// that no other makes needless.
func (x *scopeIndex[T]) insert(s scopeID, e T) {
	same := x.byScope[s]
	if !slices.ContainsFunc(same, func(other T) bool { return other.supersedes(e) }) {
		x.byScope[s] = append(slices.DeleteFunc(same, e.supersedes), e)
	}
}

// match calls found for each entry that applies to u.
func (x *scopeIndex[T]) match(u *keyAccess, found func(T)) {
	if x.count == 0 {
		return
	}
	x.matchClient(noGlob, u, found)
	if u.hasKey {
		matchGlobs(&x.keys, u.key, func(key globID) { x.matchClient(key, u, found) })
	}
}

// matchClient goes on from a glob that the key has matched.
func (x *scopeIndex[T]) matchClient(key globID, u *keyAccess, found func(T)) {
	for _, given := range x.fieldSets[key] {
		s := scopeID{key: key}
		lookUp := func(name globID) {
			s.name = name
			for _, e := range x.byScope[s] {
				if matched, _ := e.scope(); !matched.HasEnded(u.now) {
					found(e)
				}
			}
		}
		switch known := x.fill(&s, given, u); {
		case known && given.name:
			matchGlobs(&x.names, u.client.Name, lookUp)
		case known:
			lookUp(noGlob)
		}
	}
}

// fill sets the given fields of s from u, and reports whether each has a value that some entry names.
func (x *scopeIndex[T]) fill(s *scopeID, given fieldSet, u *keyAccess) bool {
	if given.user {
		s.user = x.users[u.client.user()]
	}
	if given.db {
		s.db = x.dbs[u.db]
	}
	if given.command {
		s.command = int32(u.spec.ID) + 1
	}
	if given.networkBits >= 0 {
		network, _ := u.client.address().Prefix(given.networkBits) // on failure it is invalid, and so has no number
		s.network = x.networks[network]
	}
	return given.user == (s.user != 0) && given.db == (s.db != 0) && (given.networkBits >= 0) == (s.network != 0)
}
