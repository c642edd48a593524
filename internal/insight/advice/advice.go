// Package advice says what to do about a big key, from what is known of it.
package advice

import (
	"fmt"
	"math/bits"
	"slices"
)

const (
	defaultElementLimit = 10000
	// largeElement is the mean element size above which the elements, rather
	// than their number, are the trouble.
	largeElement = 10 << 10
)

// Facts is what was seen of one key or pattern. Zero values mean "not known".
type Facts struct {
	Type            string // as TYPE reports it
	Elements, Bytes int64
	NoTTL           bool
	JSON            bool     // a string that holds a JSON document
	OnlyGrows       bool     // never seen to shrink
	Commands        []string // upper case
	CostlyCommands  []string // those of Commands that the rule big_write or slow has reported
	ElementLimit    int64    // big.elements
}

// For returns short sentences, the most useful first. They hold no key name.
func For(f Facts) []string {
	var lines []string
	for _, command := range slices.Compact(slices.Sorted(slices.Values(f.Commands))) {
		line := instead[command]
		if line == "" && slices.Contains(f.CostlyCommands, command) {
			line = insteadIfCostly[command]
		}
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if f.OnlyGrows && (f.Type == "list" || f.Type == "stream") {
		lines = append(lines, "It only grows: its consumers lag or have stopped.")
	}
	if line := byType(f); line != "" {
		lines = append(lines, line)
	}
	if f.Type != "string" && f.Elements > 0 && f.Bytes/f.Elements > largeElement {
		lines = append(lines, "Its elements are large: compress them, or keep them outside Redis.")
	}
	if f.NoTTL {
		lines = append(lines, "It has no TTL: remove it with respguard purge if it is unused, or set one once respguard check --fix has made expiry lazy.")
	}
	return lines
}

func byType(f Facts) string {
	switch f.Type {
	case "":
		return ""
	case "string":
		if f.JSON {
			return "It is JSON: store it as a hash and read only the fields needed, or compress it."
		}
		return "Compress the value, split it, or keep it outside Redis."
	case "hash":
		return "Read it with HSCAN or HMGET" + orSplit(f, "field")
	case "set":
		return "Read it with SSCAN or SISMEMBER" + orSplit(f, "member")
	case "zset":
		return "Read it in pages, or split it by time or score. To cap it, run respguard purge --keep first, and then ZREMRANGEBYRANK after each write."
	case "list":
		return "Read it in pages. To cap it, run respguard purge --keep first, and then LTRIM after each push."
	case "stream":
		return "Read it with COUNT. To cap it, run respguard purge --keep or --older-than first, and then use XADD MAXLEN ~."
	default:
		return "Read only the parts needed, or split it into smaller keys."
	}
}

// orSplit suggests a power of two that leaves each bucket about half full.
func orSplit(f Facts, element string) string {
	limit := f.ElementLimit
	if limit <= 0 {
		limit = defaultElementLimit
	}
	if f.Elements <= limit {
		return "."
	}
	buckets := uint64(1) << bits.Len64(uint64((f.Elements-1)/max(limit/2, 1)))
	return fmt.Sprintf(", or split it into %d buckets by a hash of the %s.", buckets, element)
}
