package cluster

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/resp"
)

// A client's cursor holds, from the top: the node's own cursor, the number of
// primaries modulo 16, and the node's index. Nothing is kept in the proxy. With
// the proxy's part at the bottom the number stays small, for clients that hold
// it in a double or a signed integer.
const (
	indexBits = 12
	countBits = 4
	proxyBits = indexBits + countBits
	indexMask = 1<<indexBits - 1
	countMask = 1<<countBits - 1
)

// ScanRequest turns a client's SCAN into one for the primary with the index
// that it returns, or else gives the error reply. If a primary has joined or left
// since the cursor was made, the walk starts again, which repeats keys as SCAN
// may, where going on would miss some.
func ScanRequest(args [][]byte, nodes int) (node int, request, errorReply []byte) {
	if len(args) < 2 {
		return 0, resp.AppendCommand(nil, args...), nil // for Redis to reject
	}
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		return 0, nil, redcon.AppendError(nil, "ERR invalid cursor")
	}
	node = int(cursor & indexMask)
	if node >= nodes || int(cursor>>indexBits&countMask) != nodes&countMask {
		node, cursor = 0, 0
	}
	args = slices.Clone(args)
	args[1] = strconv.AppendUint(nil, cursor>>proxyBits, 10)
	return node, resp.AppendCommand(nil, args...), nil
}

// ScanReply appends a node's reply to ScanRequest, with the client's next cursor.
func ScanReply(dst, reply []byte, node, nodes int) []byte {
	const header = "*2\r\n"
	rest, isStep := bytes.CutPrefix(reply, []byte(header))
	if !isStep {
		return append(dst, reply...)
	}
	text, size := resp.ParseValue(rest)
	cursor, err := strconv.ParseUint(string(text.Text), 10, 64)
	if cursor == 0 {
		node++
	}
	if err != nil || cursor > math.MaxUint64>>proxyBits || node > indexMask {
		return redcon.AppendError(dst, "ERR a node's SCAN cursor does not fit in a cursor for the whole Cluster")
	}
	if node < nodes {
		cursor = cursor<<proxyBits | uint64(nodes&countMask)<<indexBits | uint64(node)
	}
	return append(redcon.AppendBulkUint(append(dst, header...), cursor), rest[size:]...)
}
