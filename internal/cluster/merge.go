package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
)

const unmergeable = "ERR the nodes of the Cluster gave replies that cannot be merged"

// Join appends the reply to a request that Split divided, given the whole reply
// to each piece. If a piece failed, that is the first piece's error.
func Join(dst []byte, spec *command.Spec, pieces []Piece, replies [][]byte) []byte {
	if failure := slices.IndexFunc(replies, isError); failure >= 0 {
		return append(dst, replies[failure]...)
	}
	switch spec.Spread {
	case command.SpreadSplitList:
		return appendInKeyOrder(dst, pieces, replies)
	case command.SpreadSplitSum:
		return appendSum(dst, replies)
	default:
		return append(dst, replies[0]...)
	}
}

// Gather appends the reply to a request with a SpreadAll spec, given the whole
// reply of each primary. If one failed, that is the first error, but for
// SpreadAllAny, where one success is enough.
func Gather(dst []byte, spec *command.Spec, replies [][]byte) []byte {
	if spec.Spread == command.SpreadAllAny {
		return append(dst, anyAnswer(replies)...)
	}
	if failure := slices.IndexFunc(replies, isError); failure >= 0 {
		return append(dst, replies[failure]...)
	}
	switch spec.Spread {
	case command.SpreadAllSum:
		return appendSum(dst, replies)
	case command.SpreadAllUnion:
		return appendUnion(dst, replies)
	case command.SpreadAllAnd:
		return appendColumns(dst, replies, func(a, b int64) int64 { return min(a, b) })
	case command.SpreadAllCounts:
		return appendColumns(dst, replies, func(a, b int64) int64 { return a + b })
	default:
		return append(dst, replies[0]...)
	}
}

func isError(reply []byte) bool { return len(reply) > 0 && (reply[0] == '-' || reply[0] == '!') }

// eachItem calls take with the bytes of each child of an array or a set, and
// reports whether the reply is one. Unlike resp.ParseValue it builds no tree.
func eachItem(reply []byte, take func(item []byte)) bool {
	header, rest, _ := bytes.Cut(reply, []byte("\r\n"))
	if len(header) == 0 || header[0] != '*' && header[0] != '~' {
		return false
	}
	count, ok := resp.ParseInt(header[1:])
	for range count {
		item, size := resp.ParseValue(rest)
		if size == 0 {
			return false
		}
		take(item.Raw)
		rest = rest[size:]
	}
	return ok
}

func appendItems(dst []byte, items [][]byte) []byte {
	size := framingRoom
	for _, item := range items {
		size += len(item)
	}
	dst = redcon.AppendArray(slices.Grow(dst, size), len(items))
	for _, item := range items {
		dst = append(dst, item...)
	}
	return dst
}

func appendInKeyOrder(dst []byte, pieces []Piece, replies [][]byte) []byte {
	total := 0
	for i := range pieces {
		total += len(pieces[i].Keys)
	}
	items := make([][]byte, total)
	for i, reply := range replies {
		keys, taken := pieces[i].Keys, 0
		isArray := eachItem(reply, func(item []byte) {
			if taken < len(keys) {
				items[keys[taken]] = item
			}
			taken++
		})
		if !isArray || taken != len(keys) {
			return redcon.AppendError(dst, unmergeable)
		}
	}
	return appendItems(dst, items)
}

func appendSum(dst []byte, replies [][]byte) []byte {
	var sum int64
	for _, reply := range replies {
		value, _ := resp.ParseValue(reply)
		if value.Type != ':' {
			return redcon.AppendError(dst, unmergeable)
		}
		sum += value.Int
	}
	return redcon.AppendInt(dst, sum)
}

// appendUnion lists each item once: a channel can have subscribers on several
// nodes, and a key that is being moved can be seen on two.
func appendUnion(dst []byte, replies [][]byte) []byte {
	var items [][]byte
	for _, reply := range replies {
		if !eachItem(reply, func(item []byte) { items = append(items, item) }) {
			return redcon.AppendError(dst, unmergeable)
		}
	}
	seen := make(map[string]struct{}, len(items))
	return appendItems(dst, slices.DeleteFunc(items, func(item []byte) bool {
		before := len(seen)
		seen[string(item)] = struct{}{}
		return len(seen) == before
	}))
}

// appendColumns merges aggregates of one shape: integers in the same place are
// combined, and everything else is as in the first.
func appendColumns(dst []byte, replies [][]byte, combine func(a, b int64) int64) []byte {
	merged, _ := resp.ParseValue(replies[0])
	for _, reply := range replies[1:] {
		other, _ := resp.ParseValue(reply)
		if other.Type != merged.Type || len(other.Items) != len(merged.Items) {
			return redcon.AppendError(dst, unmergeable)
		}
		for i := range merged.Items {
			merged.Items[i].Int = combine(merged.Items[i].Int, other.Items[i].Int)
		}
	}
	if len(merged.Items) == 0 {
		return append(dst, replies[0]...)
	}
	dst = append(dst, replies[0][:bytes.IndexByte(replies[0], '\n')+1]...)
	for _, item := range merged.Items {
		if item.Type == ':' {
			dst = redcon.AppendInt(dst, item.Int)
		} else {
			dst = append(dst, item.Raw...)
		}
	}
	return dst
}

// anyAnswer returns the most telling reply. Among answers it picks at random, or
// RANDOMKEY would only ever see the first shard.
func anyAnswer(replies [][]byte) []byte {
	var failure []byte
	start := rand.N(len(replies))
	for i := range replies {
		reply := replies[(start+i)%len(replies)]
		if value, _ := resp.ParseValue(reply); !value.IsError() && !value.Null {
			return reply
		}
	}
	for _, reply := range replies {
		// Every node but the one that runs a script answers its KILL with NOTBUSY.
		if isError(reply) && (failure == nil || bytes.HasPrefix(failure, []byte("-NOTBUSY"))) {
			failure = reply
		}
	}
	if failure != nil {
		return failure
	}
	return replies[0]
}
