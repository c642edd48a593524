package rules

import (
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

// unnamed stands for any text at all. It is not UTF-8, so no config can spell it,
// and a glob can match it only with a wildcard.
const unnamed = "\xff"

// eachCovering calls found for the entries that apply to every command that
// entry matches. It may miss one where either glob has a ? or a class.
func (x *scopeIndex[T]) eachCovering(entry T, now time.Time, found func(T)) {
	narrow, commands := entry.scope()
	key, name := exampleOf(narrow.Key), exampleOf(narrow.ClientName)
	u := keyAccess{key: []byte(key), hasKey: narrow.Key != "", db: -1, now: now, client: &Client{User: unnamed, Name: name, Addr: narrow.CIDR.Addr()}}
	if narrow.User != "" {
		u.client.User = narrow.User
	}
	if narrow.DB != nil {
		u.db = *narrow.DB
	}
	u.spec = &command.Spec{ID: command.MaxID} // one that no entry names
	if commands != nil {
		u.spec = commands[0]
	}
	// Any entry that covers narrow must match this example of it, so those are the candidates.
	x.match(&u, func(candidate T) {
		e, covered := candidate.scope()
		if globCovers(e.Key, narrow.Key) && globCovers(e.ClientName, narrow.ClientName) &&
			e.CIDR.Bits() <= narrow.CIDR.Bits() && (covered == nil || len(covered) >= len(commands)) {
			found(candidate)
		}
	})
}

// exampleOf returns a text that the pattern matches, with unnamed for each
// wildcard that takes it.
func exampleOf(pattern string) string {
	if pattern == "" {
		return unnamed
	}
	var example []byte
	for _, part := range parseGlob(pattern) {
		switch {
		case part.literal != "":
			example = append(example, part.literal...)
		case part.star:
			example = append(example, unnamed...)
		default:
			example = append(example, part.class.highest())
		}
	}
	return string(example)
}

// globCovers reports whether wide matches every text that narrow does, given that it matches
// narrow's example. That holds if only stars were involved. It may not if either has a ? or a
// class, so those count only when the globs are equal, narrow has no wildcard, or wide is only a
// star.
func globCovers(wide, narrow string) bool {
	wideParts, narrowParts := parseGlob(wide), parseGlob(narrow)
	isWildcard := func(part globPart) bool { return part.literal == "" }
	isClass := func(part globPart) bool { return isWildcard(part) && !part.star }
	isNarrowClass := func(part globPart) bool { return isClass(part) && !part.class.has(unnamed[0]) }
	switch {
	case !slices.ContainsFunc(wideParts, func(part globPart) bool { return !part.star }), slices.Equal(wideParts, narrowParts):
		return true
	case narrow != "" && !slices.ContainsFunc(narrowParts, isWildcard):
		return true
	}
	return !slices.ContainsFunc(wideParts, isClass) && !slices.ContainsFunc(narrowParts, isNarrowClass)
}
