package rules

import (
	"slices"
	"strings"
)

// globID names a glob in its set. Two spellings of one glob have the same.
type globID int32

// noGlob stands for a field that a scope leaves out.
const noGlob globID = 0

// globSet matches a text against many globs at once. It is a radix tree of their
// parts, so globs share the work on what they begin with, stars and classes
// included. A match visits only the nodes that fit the text so far, however many
// other globs there are.
type globSet struct {
	root globNode
	last globID
}

type globNode struct {
	ends     globID // the glob that ends here, if any
	star     *globNode
	literals []literalEdge
	// firstBytes holds the first byte of each literal, in their order. No two are alike.
	firstBytes string
	classes    []classEdge
	// next is every byte that a literal or a class can begin with.
	next byteSet
}

type literalEdge struct {
	text string
	to   *globNode
}

type classEdge struct {
	class byteSet
	to    *globNode
}

// add returns the pattern's ID, which is noGlob for an empty one.
func (s *globSet) add(pattern string) globID {
	if pattern == "" {
		return noGlob
	}
	n := &s.root
	for _, part := range parseGlob(pattern) {
		switch {
		case part.star:
			if n.star == nil {
				n.star = &globNode{}
			}
			n = n.star
		case part.literal != "":
			n = n.addLiteral(part.literal)
		default:
			n = n.addClass(part.class)
		}
	}
	if n.ends == noGlob {
		s.last++
		n.ends = s.last
	}
	return n.ends
}

func (n *globNode) addLiteral(text string) *globNode {
	for text != "" {
		i := strings.IndexByte(n.firstBytes, text[0])
		if i < 0 {
			i = len(n.literals)
			n.literals, n.firstBytes = append(n.literals, literalEdge{text, &globNode{}}), n.firstBytes+text[:1]
			n.next.add(text[0])
		}
		edge, shared := &n.literals[i], 1
		for shared < min(len(text), len(edge.text)) && text[shared] == edge.text[shared] {
			shared++
		}
		if rest := edge.text[shared:]; rest != "" {
			fork := &globNode{literals: []literalEdge{{rest, edge.to}}, firstBytes: rest[:1]}
			fork.next.add(rest[0])
			*edge = literalEdge{edge.text[:shared], fork}
		}
		n, text = edge.to, text[shared:]
	}
	return n
}

func (n *globNode) addClass(class byteSet) *globNode {
	for _, edge := range n.classes {
		if edge.class == class {
			return edge.to
		}
	}
	to := &globNode{}
	n.classes, n.next = append(n.classes, classEdge{class, to}), n.next.union(class)
	return to
}

// matchesAny reports whether some glob matches text. Most texts are ruled out by their first byte.
func (s *globSet) matchesAny(text []byte) (matches bool) {
	if s.root.star != nil || len(text) > 0 && s.root.next.has(text[0]) {
		matchGlobs(s, text, func(globID) { matches = true })
	}
	return matches
}

// matchGlobs calls found once for each glob of the set that matches text.
func matchGlobs[T string | []byte](s *globSet, text T, found func(globID)) {
	if s.last != noGlob {
		matchFrom(&s.root, text, &triedStars{}, found)
	}
}

// triedStars is a set that needs no map for the few stars which most matches reach.
type triedStars struct {
	count int
	first [4]*globNode
	more  map[*globNode]bool
}

func (t *triedStars) has(star *globNode) bool {
	return slices.Contains(t.first[:t.count], star) || t.more != nil && t.more[star]
}

func (t *triedStars) add(star *globNode) {
	switch {
	case t.count < len(t.first):
		t.first[t.count] = star
		t.count++
	case t.more == nil:
		t.more = map[*globNode]bool{star: true}
	default:
		t.more[star] = true
	}
}

// matchFrom matches the rest of a text from n on. Each star is tried once only, from
// the first place where it is reached, since it can swallow the way to any later one.
// That keeps the work within the text's length for each node.
func matchFrom[T string | []byte](n *globNode, text T, tried *triedStars, found func(globID)) {
	if star := n.star; star != nil && !tried.has(star) {
		tried.add(star)
		if star.ends != noGlob {
			found(star.ends)
		}
		if star.next != (byteSet{}) { // or else it only ends a glob, and the text need not be read
			for i := range len(text) {
				if star.next.has(text[i]) {
					followEdges(star, text[i:], tried, found)
				}
			}
		}
	}
	switch {
	case len(text) == 0 && n.ends != noGlob:
		found(n.ends)
	case len(text) > 0 && n.next.has(text[0]):
		followEdges(n, text, tried, found)
	}
}

func followEdges[T string | []byte](n *globNode, text T, tried *triedStars, found func(globID)) {
	if i := strings.IndexByte(n.firstBytes, text[0]); i >= 0 {
		if edge := &n.literals[i]; len(text) >= len(edge.text) && string(text[:len(edge.text)]) == edge.text {
			matchFrom(edge.to, text[len(edge.text):], tried, found)
		}
	}
	for i := range n.classes {
		if edge := &n.classes[i]; edge.class.has(text[0]) {
			matchFrom(edge.to, text[1:], tried, found)
		}
	}
}
