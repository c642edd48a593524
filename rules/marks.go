package rules

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
)

// maxMarks is how many marks are kept. One more replaces the oldest.
const maxMarks = 1024

// mark singles out a key whose commands would otherwise pass unseen: a string that has shown itself
// to be big, or a key on which a command was slow.
type mark struct {
	markID
	at        tick
	filterBit uint16
}

type markID struct {
	name keyID // the key's hash, as in database 0
	db   int
	// slow is the command that was slow, or nil for a big string. detail is the hash of its script or pattern.
	slow   *command.Spec
	detail keyID
}

// markList never changes, so that every loop can read it without a lock.
type markList struct {
	entries []mark // in order of name
	// filter has a bit for each entry, which clears most other keys without a search. It is nil without entries.
	filter *[1 << filterBits / 64]uint64
}

const filterBits = 16

// filterBit is a hash that costs GET next to nothing: of a key's length and its last eight bytes.
func filterBit(key []byte) uint16 {
	var tail uint64
	if len(key) >= 8 {
		tail = binary.LittleEndian.Uint64(key[len(key)-8:])
	} else {
		for _, c := range key {
			tail = tail<<8 | uint64(c)
		}
	}
	return uint16((tail + uint64(len(key))) * 0x9e3779b97f4a7c15 >> (64 - filterBits))
}

// mayHave is false for most keys that have no mark.
func (l *markList) mayHave(key []byte) bool {
	if l.filter == nil {
		return false
	}
	bit := filterBit(key)
	return l.filter[bit/64]&(1<<(bit%64)) != 0
}

func byName(m mark, name keyID) int { return cmp.Compare(m.name, name) }

// named returns the marks on a key, in any database.
func (l *markList) named(key []byte) []mark {
	if !l.mayHave(key) {
		return nil
	}
	name := idOf(key, 0)
	first, _ := slices.BinarySearchFunc(l.entries, name, byName)
	end := first
	for end < len(l.entries) && l.entries[end].name == name {
		end++
	}
	return l.entries[first:end]
}

func (l *markList) find(key []byte, id markID) *mark {
	marks := l.named(key)
	if i := slices.IndexFunc(marks, func(m mark) bool { return m.markID == id }); i >= 0 {
		return &marks[i]
	}
	return nil
}

// has reports whether a key has a mark for that slow command, or with nil as a big string.
func (l *markList) has(key []byte, slow *command.Spec) bool {
	return slices.ContainsFunc(l.named(key), func(m mark) bool { return m.slow == slow })
}

// hasBigString reports whether any of a request's keys is marked as a big string.
func (l *markList) hasBigString(spec *command.Spec, args [][]byte) bool {
	if spec.Flags.Has(command.SingleKey) {
		return len(args) > 1 && l.has(args[1], nil)
	}
	for i := range spec.Keys(args) {
		if l.has(args[i], nil) {
			return true
		}
	}
	return false
}

// mayHaveSlow reports whether the command was slow on a key of that name.
func (l *markList) mayHaveSlow(spec *command.Spec, args [][]byte) bool {
	return l.filter != nil && l.has(firstKey(spec, args), spec)
}

func firstKey(spec *command.Spec, args [][]byte) []byte {
	if i := spec.FirstKey(args); i != 0 {
		return args[i]
	}
	return nil
}

// addMark marks a key, or renews its mark.
func (g *Guard) addMark(key []byte, m mark) {
	m.filterBit = filterBit(key)
	g.learn(func(l *learned) {
		entries := l.marks.without(m.markID)
		if len(entries) == maxMarks {
			oldest := slices.MinFunc(entries, func(a, b mark) int { return cmp.Compare(a.at, b.at) })
			entries = slices.DeleteFunc(entries, func(m mark) bool { return m == oldest })
		}
		at, _ := slices.BinarySearchFunc(entries, m.name, byName)
		l.marks = newMarkList(slices.Insert(entries, at, m))
	})
}

func (g *Guard) removeMark(id markID) {
	g.learn(func(l *learned) { l.marks = newMarkList(l.marks.without(id)) })
}

func (l *markList) without(id markID) []mark {
	return slices.DeleteFunc(slices.Clone(l.entries), func(m mark) bool { return m.markID == id })
}

func newMarkList(entries []mark) markList {
	l := markList{entries: entries}
	if len(entries) > 0 {
		l.filter = new([1 << filterBits / 64]uint64)
	}
	for _, m := range entries {
		l.filter[m.filterBit/64] |= 1 << (m.filterBit % 64)
	}
	return l
}
