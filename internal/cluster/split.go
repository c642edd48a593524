// Package cluster makes a Redis Cluster look like one server. It splits requests,
// merges replies and reads redirects, as functions on bytes with no I/O.
package cluster

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/topology"
)

// Piece is the part of a request whose keys are in one slot.
type Piece struct {
	Slot    int
	Request []byte
	// Keys says which of the request's keys the piece has: 0 is the first key.
	Keys []int
}

// Split divides a request with a SpreadSplit spec into one piece for each slot,
// in the order of each slot's first key. The pieces do not alias args. A request
// with the wrong number of arguments is cut to its name, which Redis rejects for
// that; whole, it could get CROSSSLOT.
func Split(spec *command.Spec, args [][]byte) []Piece {
	width := 1
	if spec.Spread == command.SpreadSplitPairs {
		width = 2
	}
	name, rest := args[0], args[1:]
	if len(rest) == 0 || len(rest)%width != 0 {
		return []Piece{{Request: appendHeader(nil, name, 0)}}
	}

	groups, groupOf := groupBySlot(rest, width)
	// All pieces share two allocations, cut so that no append can reach the next piece.
	headerRoom, total := 2*framingRoom+len(name), 0
	for _, g := range groups {
		total += headerRoom + g.bytes
	}
	requests, keys := make([]byte, total), make([]int, len(groupOf))
	pieces := make([]Piece, len(groups))
	for i, g := range groups {
		room := headerRoom + g.bytes
		pieces[i] = Piece{Slot: g.slot, Request: appendHeader(requests[:0:room], name, g.keys*width), Keys: keys[:0:g.keys]}
		requests, keys = requests[room:], keys[g.keys:]
	}
	for key, group := range groupOf {
		piece := &pieces[group]
		piece.Keys = append(piece.Keys, key)
		piece.Request = appendBulks(piece.Request, rest[key*width:][:width])
	}
	return pieces
}

// framingRoom holds what RESP adds to a string of under 10 GB.
const framingRoom = len("$1234567890\r\n\r\n")

type slotGroup struct{ slot, keys, bytes int }

// groupBySlot returns the slots of the keys, which are every width-th of args,
// and for each key the index of its slot.
func groupBySlot(args [][]byte, width int) (groups []slotGroup, groupOf []uint16) {
	// A search beats a table of every slot until there are enough keys to pay for clearing it.
	const searchUpTo = 64
	groupOf = make([]uint16, len(args)/width)
	groups = make([]slotGroup, 0, min(len(groupOf), topology.SlotCount))
	var positions *[topology.SlotCount]uint16 // a slot's index in groups, plus 1
	if len(groupOf) > searchUpTo {
		positions = new([topology.SlotCount]uint16)
	}
	for key := range groupOf {
		words := args[key*width:][:width]
		slot := topology.Slot(words[0])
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
		groupOf[key] = uint16(index)
		groups[index].keys++
		for _, word := range words {
			groups[index].bytes += len(word) + framingRoom
		}
	}
	return groups, groupOf
}

func appendHeader(dst, name []byte, args int) []byte {
	return redcon.AppendBulk(redcon.AppendArray(dst, 1+args), name)
}

func appendBulks(dst []byte, words [][]byte) []byte {
	for _, word := range words {
		dst = redcon.AppendBulk(dst, word)
	}
	return dst
}
