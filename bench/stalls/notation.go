package main

import (
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fullSize is the number of elements for which the catalogue's figures are written.
const fullSize = 1_000_000

// commands is the catalogue's notation for what is sent:
//
//	A b; C "d e"   two commands; quotes keep a word whole
//	3*(m# v)       m1 v m2 v m3 v; the brackets may hold whole commands, but no brackets
//	{3}            the number 3
//	{3B}           a value of 3 bytes
//	$name          a value that is known only during the run
//
// Numbers before * and in braces shrink or grow with the size of the run.
type commands string

var (
	token  = regexp.MustCompile(`"[^"]*"|\d+\*\(|[);]|[^\s);]+`)
	braces = regexp.MustCompile(`\{(\d+)(B?)\}`)
)

// expand yields the words of each command, for keys of that many elements.
func (c commands) expand(elements int, values map[string]string) iter.Seq[[]string] {
	scale := func(digits string) int {
		n, _ := strconv.Atoi(digits) // the patterns match only digits
		return max(n*elements/fullSize, 1)
	}
	tokens := token.FindAllString(string(c)+";", -1)
	for i, t := range tokens {
		tokens[i] = braces.ReplaceAllStringFunc(t, func(match string) string {
			parts := braces.FindStringSubmatch(match)
			if parts[2] == "B" {
				return strings.Repeat("x", scale(parts[1]))
			}
			return strconv.Itoa(scale(parts[1]))
		})
	}
	return func(yield func([]string) bool) {
		var words []string
		for rest := tokens; len(rest) > 0; {
			group, times := rest[:1], 1
			if digits, repeats := strings.CutSuffix(rest[0], "*("); repeats {
				end := slices.Index(rest, ")")
				group, times, rest = rest[1:end], scale(digits), rest[end:]
			}
			rest = rest[1:]
			for n := 1; n <= times; n++ {
				for _, t := range group {
					if t != ";" {
						words = append(words, word(t, n, values))
					} else if len(words) > 0 {
						if !yield(words) {
							return
						}
						words = nil
					}
				}
			}
		}
	}
}

func word(token string, n int, values map[string]string) string {
	switch token[0] {
	case '"':
		return strings.Trim(token, `"`)
	case '$':
		return values[token[1:]]
	}
	return strings.ReplaceAll(token, "#", strconv.Itoa(n))
}
