package rules

import (
	"cmp"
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
	lengthBit uint64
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
	// lengths and names have a bit for each entry. They clear most other keys without a search, and
	// those of another length without a hash.
	lengths uint64
	names   *[nameWords]uint64
}

const nameWords = 256

func lengthBit(key []byte) uint64 { return 1 << (len(key) % 64) }

func nameBit(name keyID) (word int, bit uint64) { return int(name / 64 % nameWords), 1 << (name % 64) }

func byName(m mark, name keyID) int { return cmp.Compare(m.name, name) }

// named returns the marks on a key, in any database.
func (l *markList) named(key []byte) []mark {
	if l.lengths&lengthBit(key) == 0 {
		return nil
	}
	name := idOf(key, 0)
	if word, bit := nameBit(name); l.names[word]&bit == 0 {
		return nil
	}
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
	return l.lengths != 0 && l.has(firstKey(spec, args), spec)
}

func firstKey(spec *command.Spec, args [][]byte) []byte {
	if i := spec.FirstKey(args); i != 0 {
		return args[i]
	}
	return nil
}

// addMark marks a key, or renews its mark.
func (g *Guard) addMark(key []byte, m mark) {
	m.lengthBit = lengthBit(key)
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
	l := markList{entries: entries, names: new([nameWords]uint64)}
	for _, m := range entries {
		word, bit := nameBit(m.name)
		l.names[word] |= bit
		l.lengths |= m.lengthBit
	}
	return l
}
