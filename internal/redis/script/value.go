package script

import (
	"slices"
	"unsafe"
)

// maxParts is how many literals and items one word may be joined from.
const maxParts = 16

// inputTable is one of the two tables in which a script gets its arguments.
type inputTable uint8

const (
	noTable inputTable = iota
	keysTable
	argvTable
)

// part is a literal, or an item of KEYS or ARGV.
type part struct {
	literal  []byte
	index    int // from 0
	from     inputTable
	unpacked bool // it stands for the item and all after it, each a word of its own
}

// word is one argument of a call: its parts, joined. It is nil if it is not known.
type word []part

func (w word) isUnpacked() bool { return len(w) == 1 && w[0].unpacked }
func (w word) isLiteral() bool  { return len(w) == 1 && w[0].from == noTable }

func sizeOf(words []word) int {
	size := int(unsafe.Sizeof(Call{}))
	for _, w := range words {
		size += int(unsafe.Sizeof(w)) + len(w)*int(unsafe.Sizeof(part{}))
	}
	return size
}

// kind says what is known of a Lua value.
type kind uint8

const (
	unknownValue  kind = iota
	textValue          // a string, or a number made from an item: value.word
	numberValue        // a constant: value.number, and value.word if its text is certain
	inputValue         // KEYS or ARGV itself: value.table
	libraryValue       // a table such as redis or math: value.name
	builtinValue       // a function or constant that Redis provides: value.name
	functionValue      // one of the script's own: value.effects
	iteratorValue      // the results of ipairs or its kin, over value.table if that is set
)

// value is what the analysis knows of an expression.
type value struct {
	kind    kind
	table   inputTable
	word    word
	number  float64
	name    string
	effects *effects
}

func literal(text string) value {
	return value{kind: textValue, word: word{{literal: slices.Clip([]byte(text))}}}
}

func number(n float64) value {
	v := value{kind: numberValue, number: n}
	if text, ok := formatNumber(n); ok {
		v.word = literal(text).word
	}
	return v
}

func item(p part) value { return value{kind: textValue, word: word{p}} }

// index returns the position, from 0, that v names in KEYS or ARGV.
func (v value) index() (int, bool) {
	const maxIndex = 1 << 30
	if v.kind != numberValue || v.number < 1 || v.number > maxIndex || v.number != float64(int(v.number)) {
		return 0, false
	}
	return int(v.number) - 1, true
}

// result returns the nth, from 0, of the values that an expression yields.
func (v value) result(n int) value {
	switch {
	case v.word.isUnpacked():
		return item(part{from: v.word[0].from, index: v.word[0].index + n})
	case n > 0:
		return value{}
	}
	return v
}

func concatenate(left, right value) value {
	if left.word == nil || right.word == nil || len(left.word)+len(right.word) > maxParts {
		return value{}
	}
	return value{kind: textValue, word: slices.Concat(left.word, right.word)}
}

func toString(v value) value {
	if v.word == nil || v.word.isUnpacked() {
		return value{}
	}
	return value{kind: textValue, word: v.word}
}
