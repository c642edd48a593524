package command

import (
	"bytes"
	"encoding/binary"
	"strings"
)

// The index is an open-addressed hash table over a name's first and last
// machine words, which between them cover all but the longest names.
const (
	indexBits   = 12
	indexMask   = 1<<indexBits - 1
	coveredName = 16
	caseBits    = 0x2020202020202020
)

type indexEntry struct {
	head, tail         uint64 // in lower case
	headCase, tailCase uint64 // the case bit of each letter
	name               string
	parent             *Spec
	spec               *Spec
}

var (
	unknown = &Spec{Name: "UNKNOWN", Arity: -1, Flags: Write | Grows, Role: RoleUnknown, effect: changesAnything}
	nulName = &Spec{Name: "INVALID", Arity: -1, Flags: Admin, Role: RoleNulName}

	index [1 << indexBits]*indexEntry
	specs = indexed(join(rows{unknown, nulName}, dataCommands(), serverCommands(), moduleCommands()))
)

// indexed numbers the rows and enters them in the index.
func indexed(all rows) rows {
	for id, s := range all {
		s.ID = id
		if s.keys.isSingle() {
			s.Flags |= SingleKey
		}
		if s != unknown && s != nulName {
			addToIndex(s)
		}
	}
	return all
}

// addToIndex needs a container to be indexed before its subcommands.
func addToIndex(s *Spec) {
	e := &indexEntry{name: s.Name, spec: s}
	if container, sub, ok := strings.Cut(s.Name, " "); ok {
		e.name, e.parent = sub, find([]byte(container), nil)
		e.parent.hasSubs = true
	}
	upperHead, upperTail := nameWords([]byte(e.name))
	e.head, e.tail = nameWords([]byte(strings.ToLower(e.name)))
	e.headCase, e.tailCase = e.head^upperHead, e.tail^upperTail
	slot := nameSlot(e.head, e.tail)
	for index[slot] != nil {
		slot = (slot + 1) & indexMask
	}
	index[slot] = e
}

// All returns every row, in order of ID.
func All() []*Spec { return specs }

// Lookup returns the row for a request, in any case and with subcommands
// resolved. It is never nil: what the table lacks has RoleUnknown.
func Lookup(args [][]byte) *Spec {
	if len(args) == 0 {
		return unknown
	}
	s := find(args[0], nil)
	if s.hasSubs && len(args) > 1 {
		return find(args[1], s)
	}
	return s
}

// Named returns the rows that a name in a config file stands for, or nil. A
// container such as "config" stands for its subcommands too, and a subcommand
// may be written "config set" or "config|set".
func Named(name string) []*Spec {
	words := bytes.Fields([]byte(strings.ReplaceAll(name, "|", " ")))
	s := Lookup(words)
	if s == unknown || s == nulName || len(words) != 1+strings.Count(s.Name, " ") {
		return nil
	}
	rows := []*Spec{s}
	for _, sub := range specs {
		if s.hasSubs && strings.HasPrefix(sub.Name, s.Name+" ") {
			rows = append(rows, sub)
		}
	}
	return rows
}

func find(name []byte, parent *Spec) *Spec {
	head, tail := nameWords(name)
	for slot := nameSlot(head, tail); ; slot++ {
		e := index[slot&indexMask]
		if e == nil {
			return notFound(name)
		}
		if head|e.headCase == e.head && tail|e.tailCase == e.tail && len(name) == len(e.name) &&
			e.parent == parent && (len(name) <= coveredName || IsOption(name, e.name)) {
			return e.spec
		}
	}
}

func notFound(name []byte) *Spec {
	if bytes.IndexByte(name, 0) >= 0 {
		return nulName
	}
	return unknown
}

func nameWords(name []byte) (head, tail uint64) {
	switch n := len(name); {
	case n >= 8:
		return binary.LittleEndian.Uint64(name), binary.LittleEndian.Uint64(name[n-8:])
	case n >= 4:
		return uint64(binary.LittleEndian.Uint32(name)), uint64(binary.LittleEndian.Uint32(name[n-4:]))
	case n >= 2:
		return uint64(binary.LittleEndian.Uint16(name)), uint64(name[n-1])
	}
	return 0, 0 // no name is this short
}

func nameSlot(head, tail uint64) uint64 {
	return ((head|caseBits)*0x9e3779b97f4a7c15 + (tail|caseBits)*0xc2b2ae3d27d4eb4f) >> (64 - indexBits)
}
