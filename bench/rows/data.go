package rows

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

type dataKind string

const (
	stringKind dataKind = "string"
	hashKind   dataKind = "hash"
	listKind   dataKind = "list"
	setKind    dataKind = "set"
	zsetKind   dataKind = "zset"
	// streamKind is entries of entryBytes, with the IDs 1-1, 2-1 and so on.
	streamKind dataKind = "stream"
	// scratchKind is keys that only the load itself makes.
	scratchKind dataKind = "scratch"
)

const (
	elementBytes = 16
	entryBytes   = 3000
	// elementsPerWrite keeps each write of a big collection short.
	elementsPerWrite = 1000
)

// Dataset is a run of keys whose contents follow from their numbers, so that a
// reply which went to the wrong client shows.
type Dataset struct {
	kind dataKind
	keys int
	// size is a string's bytes, or a collection's elements.
	size int
}

// stem is what all keys begin with. Key numbers have seven digits.
func (d Dataset) stem(prefix string) string {
	return fmt.Sprintf("%s%.2s%dx%d:", prefix, d.kind, len(strconv.Itoa(d.keys))-1, d.size)
}

func (d Dataset) key(prefix string, i int) string { return fmt.Sprintf("%s%07d", d.stem(prefix), i) }

// filler is size bytes that begin with n, lowest digit first.
func filler(n, size int) string {
	unit := []byte("." + strconv.Itoa(n))
	slices.Reverse(unit)
	return strings.Repeat(string(unit), size/len(unit)+1)[:size]
}

func (d Dataset) value(i int) string { return filler(i, d.size) }

// elements is what a read of key i's elements from to upTo returns. Small
// collections keep their order: sets hold integers, which Redis sorts.
func (d Dataset) elements(i, from, upTo int) (words []string) {
	for n := from; n < upTo; n++ {
		switch d.kind {
		case hashKind:
			words = append(words, "field"+strconv.Itoa(n), filler(i+n, elementBytes))
		case setKind:
			words = append(words, strconv.Itoa(i+n))
		default:
			words = append(words, filler(i+n, elementBytes))
		}
	}
	return words
}

// Fill yields the commands that create the data.
func (d Dataset) Fill(prefix string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for i := 0; i < d.keys && d.kind != scratchKind; i++ {
			if d.kind == stringKind {
				if !yield([]string{"SET", d.key(prefix, i), d.value(i)}) {
					return
				}
				continue
			}
			for from := 0; from < d.size; from += d.perWrite() {
				if !yield(d.write(prefix, i, from)) {
					return
				}
			}
		}
	}
}

func (d Dataset) perWrite() int {
	if d.kind == streamKind {
		return 1
	}
	return elementsPerWrite
}

func (d Dataset) write(prefix string, i, from int) []string {
	if d.kind == streamKind {
		return []string{"XADD", d.key(prefix, i), strconv.Itoa(from+1) + "-1", "body", filler(i+from, entryBytes)}
	}
	elements := d.elements(i, from, min(from+elementsPerWrite, d.size))
	words := []string{"", d.key(prefix, i)}
	switch d.kind {
	case hashKind:
		words[0] = "HSET"
	case listKind:
		words[0] = "RPUSH"
	case setKind:
		words[0] = "SADD"
	default:
		words[0] = "ZADD"
		for n, member := range elements {
			words = append(words, strconv.Itoa(from+n), member)
		}
		return words
	}
	return append(words, elements...)
}

// Clear yields the commands that remove the data. It names every key, since
// not every proxy has SCAN, and uses UNLINK only where DEL would stall.
func (d Dataset) Clear(prefix string) iter.Seq[[]string] {
	command := "DEL"
	if d.kind != stringKind && d.size > 10_000 {
		command = "UNLINK"
	}
	return func(yield func([]string) bool) {
		for i := range d.keys {
			if !yield([]string{command, d.key(prefix, i)}) {
				return
			}
		}
	}
}
