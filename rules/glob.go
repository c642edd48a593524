package rules

import "strings"

// globMatches applies a pattern as KEYS does: *, ?, [a-c], [^a] and \ to
// escape, byte by byte. It takes at most len(pattern) × len(text) steps.
func globMatches[T string | []byte](pattern string, text T) bool {
	p, t := 0, 0
	starP, starT := -1, 0 // where to resume if what follows the last * fails
	for t < len(text) {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			starP, starT = p, t
			continue
		}
		if next, ok := matchByte(pattern, p, text[t]); ok {
			p, t = next, t+1
			continue
		}
		if starP < 0 {
			return false
		}
		starT++
		p, t = starP, starT
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// matchByte applies the pattern's item at p to c, and returns where the next item starts.
func matchByte(pattern string, p int, c byte) (next int, ok bool) {
	switch {
	case p == len(pattern):
		return p, false
	case pattern[p] == '?':
		return p + 1, true
	case pattern[p] == '[':
		return matchClass(pattern, p+1, c)
	case pattern[p] == '\\' && p+1 < len(pattern):
		p++
	}
	return p + 1, pattern[p] == c
}

func matchClass(pattern string, p int, c byte) (next int, ok bool) {
	negated := p < len(pattern) && pattern[p] == '^'
	if negated {
		p++
	}
	for ; p < len(pattern) && pattern[p] != ']'; p++ {
		low, high := pattern[p], pattern[p]
		switch {
		case low == '\\' && p+1 < len(pattern):
			p++
			low, high = pattern[p], pattern[p]
		case p+2 < len(pattern) && pattern[p+1] == '-':
			p += 2
			low, high = min(low, pattern[p]), max(low, pattern[p])
		}
		ok = ok || (low <= c && c <= high)
	}
	return min(p+1, len(pattern)), ok != negated
}

// globEnds returns text that every match starts with, and text that it ends with.
func globEnds(pattern string) (start, end string) {
	first := strings.IndexAny(pattern, `*?[\`)
	switch {
	case first < 0:
		return pattern, pattern
	case strings.ContainsAny(pattern, `[\`):
		return pattern[:first], ""
	}
	return pattern[:first], pattern[strings.LastIndexAny(pattern, "*?")+1:]
}
