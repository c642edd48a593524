// Package cluster makes a Redis Cluster look like one server. It splits requests
// and merges replies, as functions on bytes with no I/O.
package cluster

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// Parts is a request divided by slot, in the order of each slot's first key. It
// aliases the request, and encodes a part only when that is asked for.
type Parts struct {
	request []byte
	name    []byte // the command's name, encoded
	width   int    // words for each key
	groups  []slotGroup
	// offsets holds where each key starts in the request, one group after another.
	offsets []uint32
}

// MaxSplitBytes is the longest request that Split takes. Redis takes far less.
const MaxSplitBytes = math.MaxUint32

// Split divides an encoded request with a SpreadSplit spec. The Joiner puts the parts' replies together.
//
// A request with the wrong number of arguments is cut to its name, which Redis
// rejects for that; whole, it could get CROSSSLOT.
func Split(spec *command.Spec, request []byte) (*Parts, *Joiner) {
	p := &Parts{request: request, width: 1}
	if spec.Spread == command.SpreadSplitPairs {
		p.width = 2
	}
	words := resp.WordsOf(request)
	_, p.name = words.Next()
	if words.Left == 0 || words.Left%p.width != 0 {
		p.groups = []slotGroup{{}}
		return p, &Joiner{replies: make([]partReply, 1)}
	}

	joiner := &Joiner{spread: spec.Spread}
	p.groups, joiner.partOf = groupBySlot(words, p.width)
	p.offsets, joiner.replies = make([]uint32, len(joiner.partOf)), make([]partReply, len(p.groups))
	start := 0
	for i := range p.groups {
		g := &p.groups[i]
		g.end, joiner.replies[i].keys = start, g.keys
		start += g.keys
	}
	for _, group := range joiner.partOf {
		g := &p.groups[group]
		p.offsets[g.end] = uint32(len(request) - len(words.Rest))
		g.end++
		for range p.width {
			words.Next()
		}
	}
	return p, joiner
}

// Len is the number of parts.
func (p *Parts) Len() int { return len(p.groups) }

// Slot is the slot of part i.
func (p *Parts) Slot(i int) int { return p.groups[i].slot }

// Size is about how long part i is.
func (p *Parts) Size(i int) int { return len("*1234567890\r\n") + len(p.name) + p.groups[i].bytes }

// Bytes is the memory that the parts take beside the request.
func (p *Parts) Bytes() int { return 4*len(p.offsets) + len(p.groups)*int(unsafe.Sizeof(slotGroup{})) }

// Append appends part i as a request.
func (p *Parts) Append(dst []byte, i int) []byte {
	g := p.groups[i]
	dst = append(redcon.AppendArray(slices.Grow(dst, p.Size(i)), 1+g.keys*p.width), p.name...)
	for _, offset := range p.offsets[g.end-g.keys : g.end] {
		words := resp.Words{Left: p.width, Rest: p.request[offset:]}
		for words.Left > 0 {
			_, encoded := words.Next()
			dst = append(dst, encoded...)
		}
	}
	return dst
}

type slotGroup struct {
	slot, keys, bytes int
	end               int // of its keys in Parts.offsets
}

// groupBySlot returns the slots of the keys, which are every width-th of words,
// and for each key the index of its slot.
func groupBySlot(words resp.Words, width int) (groups []slotGroup, groupOf []uint16) {
	// A search beats a table of every slot until there are enough keys to pay for clearing it.
	const searchUpTo = 64
	groupOf = make([]uint16, words.Left/width)
	groups = make([]slotGroup, 0, min(len(groupOf), topology.SlotCount))
	var positions *[topology.SlotCount]uint16 // a slot's index in groups, plus 1
	if len(groupOf) > searchUpTo {
		positions = new([topology.SlotCount]uint16)
	}
	for i := range groupOf {
		key, encoded := words.Next()
		slot, size := topology.Slot(key), len(encoded)
		for range width - 1 {
			_, encoded = words.Next()
			size += len(encoded)
		}
		var index int
		if positions != nil {
			index = int(positions[slot]) - 1
		} else {
			index = slices.IndexFunc(groups, func(g slotGroup) bool { return g.slot == slot })
		}
		if index < 0 {
			index, groups = len(groups), append(groups, slotGroup{slot: slot})
			if positions != nil {
				positions[slot] = uint16(index + 1)
			}
		}
		groupOf[i] = uint16(index)
		groups[index].keys++
		groups[index].bytes += size
	}
	return groups, groupOf
}
