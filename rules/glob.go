package rules

// byteSet has a bit for each value of a byte.
type byteSet [4]uint64

var anyByte = byteSet{}.inverse()

func (s *byteSet) has(c byte) bool { return s[c/64]&(1<<(c%64)) != 0 }

func (s *byteSet) add(c byte) { s[c/64] |= 1 << (c % 64) }

// highest returns 0 for an empty set.
func (s *byteSet) highest() byte {
	c := byte(0xff)
	for c > 0 && !s.has(c) {
		c--
	}
	return c
}

func (s byteSet) inverse() byteSet { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

func (s byteSet) union(t byteSet) byteSet {
	return byteSet{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]}
}

// globPart is a run of stars, a run of plain bytes, or else one byte of a class.
type globPart struct {
	star    bool
	literal string
	class   byteSet
}

// parseGlob reads a pattern as KEYS does: *, ?, [a-c], [^a] and \ to escape, byte by byte.
func parseGlob(pattern string) (parts []globPart) {
	for p := 0; p < len(pattern); {
		var part globPart
		switch pattern[p] {
		case '*':
			part.star = true
			for p < len(pattern) && pattern[p] == '*' {
				p++
			}
		case '?':
			part.class, p = anyByte, p+1
		case '[':
			part.class, p = parseClass(pattern, p+1)
		default:
			part.literal, p = parseLiteral(pattern, p)
		}
		parts = append(parts, part)
	}
	return parts
}

func parseLiteral(pattern string, p int) (literal string, next int) {
	var text []byte
	for ; p < len(pattern) && pattern[p] != '*' && pattern[p] != '?' && pattern[p] != '['; p++ {
		if pattern[p] == '\\' && p+1 < len(pattern) {
			p++
		}
		text = append(text, pattern[p])
	}
	return string(text), p
}

// parseClass starts after the [. As in Redis, the pattern's end closes a class too.
func parseClass(pattern string, p int) (class byteSet, next int) {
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
		for c := int(low); c <= int(high); c++ {
			class.add(byte(c))
		}
	}
	if negated {
		class = class.inverse()
	}
	return class, min(p+1, len(pattern))
}
