package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
)

const unmergeable = "ERR the nodes of the Cluster gave replies that cannot be merged"

// Gather returns the reply to a request with a SpreadAll spec, given the whole
// reply of each primary. If one failed, that is the first error, but for
// SpreadAllAny, where one success is enough.
func Gather(spec *command.Spec, replies [][]byte) []byte {
	if spec.Spread == command.SpreadAllAny {
		return anyAnswer(replies)
	}
	if failure := slices.IndexFunc(replies, isError); failure >= 0 {
		return replies[failure]
	}
	switch spec.Spread {
	case command.SpreadAllSum:
		return sum(replies)
	case command.SpreadAllUnion:
		return union(replies)
	case command.SpreadAllAnd:
		return mergeColumns(replies, func(a, b int64) int64 { return min(a, b) })
	case command.SpreadAllCounts:
		return mergeColumns(replies, func(a, b int64) int64 { return a + b })
	default:
		return replies[0]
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

func sum(replies [][]byte) []byte {
	var total int64
	for _, reply := range replies {
		value, _ := resp.ParseValue(reply)
		if value.Type != ':' {
			return redcon.AppendError(nil, unmergeable)
		}
		total += value.Int
	}
	return redcon.AppendInt(nil, total)
}

// union lists each item once: a channel can have subscribers on several
// nodes, and a key that is being moved can be seen on two.
func union(replies [][]byte) []byte {
	const headerRoom = len("*1234567890\r\n")
	size := headerRoom
	for _, reply := range replies {
		size += len(reply)
	}
	merged, seen := make([]byte, headerRoom, size), keyname.Set{}
	for _, reply := range replies {
		isList := eachItem(reply, func(item []byte) {
			if seen.Add(item) {
				merged = append(merged, item...)
			}
		})
		if !isList {
			return redcon.AppendError(nil, unmergeable)
		}
	}
	header := redcon.AppendArray(nil, len(seen))
	merged = merged[headerRoom-len(header):]
	copy(merged, header)
	return merged
}

// mergeColumns merges aggregates of one shape: integers in the same place are
// combined, and everything else is as in the first.
func mergeColumns(replies [][]byte, combine func(a, b int64) int64) []byte {
	merged, _ := resp.ParseValue(replies[0])
	for _, reply := range replies[1:] {
		other, _ := resp.ParseValue(reply)
		if other.Type != merged.Type || len(other.Items) != len(merged.Items) {
			return redcon.AppendError(nil, unmergeable)
		}
		for i := range merged.Items {
			merged.Items[i].Int = combine(merged.Items[i].Int, other.Items[i].Int)
		}
	}
	if len(merged.Items) == 0 {
		return replies[0]
	}
	dst := bytes.Clone(replies[0][:bytes.IndexByte(replies[0], '\n')+1])
	for _, item := range merged.Items {
		if item.Type == ':' {
			dst = redcon.AppendInt(dst, item.Int)
		} else {
			dst = append(dst, item.Raw...)
		}
	}
	return dst
}

// anyAnswer prefers a value to an error, and an error to a null. Among values it picks at random,
// or RANDOMKEY would only ever see the first shard.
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
