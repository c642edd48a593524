package cluster

import (
	"bytes"
	"fmt"
	"math/bits"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
)

// With several primaries, a client's cursor holds, from the top: the low 48 bits of the
// node's own cursor, the number of primaries modulo 16, and 12 bits for the node's index.
// What the index leaves of those 12 holds the rest of the node's cursor. Nothing is kept in
// the proxy. With the proxy's part at the bottom the number stays small, for clients that
// hold it in a double or a signed integer.
//
// With one primary there is nothing to add, so its cursors pass through, all 64 bits.
const (
	indexBits = 12
	countBits = 4
	proxyBits = indexBits + countBits
	lowBits   = 64 - proxyBits
	indexMask = 1<<indexBits - 1
	countMask = 1<<countBits - 1
)

// indexWidth is how many bits the index of one of so many nodes needs.
func indexWidth(nodes int) int { return bits.Len(uint(nodes - 1)) }

func packCursor(nodeCursor uint64, node, nodes int) (cursor uint64, fits bool) {
	indexField := nodeCursor>>lowBits<<indexWidth(nodes) | uint64(node)
	return nodeCursor<<proxyBits | uint64(nodes&countMask)<<indexBits | indexField, indexField <= indexMask
}

// unpackCursor returns the start of a walk for a cursor that was made for another number of nodes.
func unpackCursor(cursor uint64, nodes int) (nodeCursor uint64, node int) {
	indexField, width := cursor&indexMask, indexWidth(nodes)
	node = int(indexField & (1<<width - 1))
	if node >= nodes || int(cursor>>indexBits&countMask) != nodes&countMask {
		return 0, 0
	}
	return indexField>>width<<lowBits | cursor>>proxyBits, node
}

// ScanRequest rewrites a client's SCAN for one primary, and returns that primary's index, or else
// an error reply. If a primary has joined or left since the cursor was made, the scan starts
// again. That repeats keys, which SCAN allows, where going on would miss some.
func ScanRequest(args [][]byte, nodes int) (node int, request, errorReply []byte) {
	if nodes == 1 || len(args) < 2 { // Redis rejects the latter
		return 0, resp.AppendCommand(nil, args...), nil
	}
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		return 0, nil, redcon.AppendError(nil, "ERR invalid cursor")
	}
	cursor, node = unpackCursor(cursor, nodes)
	args = slices.Clone(args)
	args[1] = strconv.AppendUint(nil, cursor, 10)
	return node, resp.AppendCommand(nil, args...), nil
}

// ScanReply appends a node's reply to ScanRequest, with the client's next cursor.
func ScanReply(dst, reply []byte, node, nodes int) []byte {
	const header = "*2\r\n"
	rest, isStep := bytes.CutPrefix(reply, []byte(header))
	if !isStep || nodes == 1 {
		return append(dst, reply...)
	}
	text, size := resp.ParseValue(rest)
	cursor, err := strconv.ParseUint(string(text.Text), 10, 64)
	if cursor == 0 {
		node++
	}
	fits := true
	if node < nodes {
		cursor, fits = packCursor(cursor, node, nodes)
	}
	if err != nil || !fits {
		return redcon.AppendError(dst, fmt.Sprintf("ERR a node's SCAN cursor is wider than the %d bits that a Cluster of %d primaries "+
			"leaves it behind respguard: scan each primary directly", lowBits+indexBits-indexWidth(nodes), nodes))
	}
	return append(redcon.AppendBulkUint(append(dst, header...), cursor), rest[size:]...)
}
