package rules

import (
	"net/netip"
	"slices"
)

// exemptionIndex finds the exemptions that match a use without trying the others.
// The key and the client's name are each matched against all globs at once. What
// is left to compare is then exact, and is looked up in one map.
type exemptionIndex struct {
	count       int
	keys, names globSet
	users       numbering[string]
	networks    numbering[netip.Prefix]
	dbs         numbering[int]
	// fieldSets lists, for each glob of keys, which other fields are given along with it.
	fieldSets [][]fieldSet
	byScope   map[scope][]*exemption
}

// scope is what an exemption matches, in numbers, which are quick to hash. A
// field that the exemption leaves out is 0.
type scope struct {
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

func (x *exemptionIndex) add(e *exemption) {
	x.count++
	if x.count == 1 {
		x.byScope, x.fieldSets = map[scope][]*exemption{}, make([][]fieldSet, 1)
	}
	s := scope{key: x.keys.add(e.Key), name: x.names.add(e.ClientName)}
	given := fieldSet{name: s.name != noGlob, user: e.User != "", db: e.DB != nil, command: e.commands != nil, networkBits: e.CIDR.Bits()}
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
		x.insert(s, e)
	}
	for _, spec := range e.commands {
		s.command = int32(spec.ID) + 1
		x.insert(s, e)
	}
}

// insert adds an exemption under a scope. Of those with the same scope, it keeps only the ones
// that no other makes needless.
func (x *exemptionIndex) insert(s scope, e *exemption) {
	same := x.byScope[s]
	if !slices.ContainsFunc(same, func(other *exemption) bool { return other.allowsAllOf(e) }) {
		x.byScope[s] = append(slices.DeleteFunc(same, e.allowsAllOf), e)
	}
}

// match calls found for each exemption that applies to u.
func (x *exemptionIndex) match(u *keyAccess, found func(*exemption)) {
	if x.count == 0 {
		return
	}
	x.matchClient(noGlob, u, found)
	if u.hasKey {
		matchGlobs(&x.keys, u.key, func(key globID) { x.matchClient(key, u, found) })
	}
}

// matchClient goes on from a glob that the key has matched.
func (x *exemptionIndex) matchClient(key globID, u *keyAccess, found func(*exemption)) {
	for _, given := range x.fieldSets[key] {
		s := scope{key: key}
		lookUp := func(name globID) {
			s.name = name
			for _, e := range x.byScope[s] {
				if !e.hasEnded(u.now) {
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

// fill sets the given fields of s from u, and reports whether each has a value that some exemption names.
func (x *exemptionIndex) fill(s *scope, given fieldSet, u *keyAccess) bool {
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
