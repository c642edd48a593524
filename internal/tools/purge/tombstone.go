package purge

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"sync"

	"github.com/respguard/respguard/internal/topology"
)

const tombstonePrefix = "respguard:tombstone:"

// tombstoneForm is strict, since whatever matches it is removed.
var tombstoneForm = regexp.MustCompile(`^` + tombstonePrefix + `\{[0-9]{1,6}\}:[0-9a-f]{32}$`)

// Tombstone returns the name under which key is taken apart. It is in the same
// Cluster slot, and depends on the key alone, so that a later run for the same
// key finds it without a search.
func Tombstone(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s{%d}:%x", tombstonePrefix, slotTags()[topology.Slot([]byte(key))], sum[:16])
}

// slotTags holds, for each slot, the lowest number that hashes to it. A key
// cannot serve as its own tag: it may be empty or hold a brace.
var slotTags = sync.OnceValue(func() *[topology.SlotCount]int32 {
	var tags [topology.SlotCount]int32
	var digits []byte
	for n, missing := int32(1), len(tags); missing > 0; n++ {
		digits = strconv.AppendInt(digits[:0], int64(n), 10)
		if slot := topology.Slot(digits); tags[slot] == 0 {
			tags[slot], missing = n, missing-1
		}
	}
	return &tags
})
