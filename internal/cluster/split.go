// Package cluster makes a Redis Cluster look like one server. It splits requests,
// merges replies and reads redirects, as functions on bytes with no I/O.
package cluster

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
	"github.com/respguard/respguard/internal/topology"
)

// Piece is the part of a request whose keys are in one slot.
type Piece struct {
	Slot    int
	Request []byte
}

// Split divides an encoded request with a SpreadSplit spec into one piece for
// each slot, in the order of each slot's first key. The pieces do not alias the
// request. The Joiner puts their replies together.
//
// A request with the wrong number of arguments is cut to its name, which Redis
// rejects for that; whole, it could get CROSSSLOT.
func Split(spec *command.Spec, request []byte) ([]Piece, *Joiner) {
	width := 1
	if spec.Spread == command.SpreadSplitPairs {
		width = 2
	}
	words := resp.WordsOf(request)
	_, name := words.Next()
	if words.Left == 0 || words.Left%width != 0 {
		return []Piece{{Request: append(redcon.AppendArray(nil, 1), name...)}}, &Joiner{replies: make([]pieceReply, 1)}
	}

	groups, groupOf := groupBySlot(words, width)
	// All pieces share one allocation, cut so that no append can reach the next piece.
	headerRoom := len("*1234567890\r\n") + len(name)
	requests := make([]byte, len(request)+len(groups)*headerRoom)
	pieces := make([]Piece, len(groups))
	joiner := &Joiner{spread: spec.Spread, pieceOf: groupOf, replies: make([]pieceReply, len(groups))}
	for i, g := range groups {
		room := headerRoom + g.bytes
		pieces[i] = Piece{Slot: g.slot, Request: append(redcon.AppendArray(requests[:0:room], 1+g.keys*width), name...)}
		requests, joiner.replies[i].keys = requests[room:], g.keys
	}
	for _, group := range groupOf {
		piece := &pieces[group]
		for range width {
			_, encoded := words.Next()
			piece.Request = append(piece.Request, encoded...)
		}
	}
	return pieces, joiner
}

type slotGroup struct{ slot, keys, bytes int }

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
