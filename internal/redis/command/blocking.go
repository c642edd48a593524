package command

import (
	"slices"
	"strconv"

	"github.com/respguard/respguard/internal/redis/resp"
)

// repeater builds the form of a blocking call that does the same without waiting.
type repeater func(args [][]byte, reply resp.Value) [][]byte

// Blocks reports whether this request may wait for data.
func (s *Spec) Blocks(args [][]byte) bool {
	return s.Role == RoleBlocking && (s.Type != Stream || parseStreamRead(args).block != 0)
}

// NonBlocking returns the request that repeats what a blocking call did, given
// its reply, or nil if it did nothing. The result aliases args and reply.
func (s *Spec) NonBlocking(args [][]byte, reply resp.Value) [][]byte {
	if s.repeat == nil || !s.Accepts(len(args)) || reply.Null || reply.Type == '-' || reply.Type == '!' {
		return nil
	}
	return s.repeat(args, reply)
}

// popServedKey repeats a pop of one element from the key that the reply names.
func popServedKey(name string) repeater {
	return func(_ [][]byte, reply resp.Value) [][]byte {
		if len(reply.Items) == 0 {
			return nil
		}
		return [][]byte{[]byte(name), reply.Items[0].Text}
	}
}

// popServedBatch repeats a pop of as many elements as the reply holds.
func popServedBatch(name string) repeater {
	return func(args [][]byte, reply resp.Value) [][]byte {
		side := counted(2, 1)(args, len(args)).last + 1
		if len(reply.Items) != 2 || side >= len(args) {
			return nil
		}
		count := strconv.AppendInt(nil, int64(len(reply.Items[1].Items)), 10)
		return [][]byte{[]byte(name), []byte("1"), reply.Items[0].Text, args[side], wordCount, count}
	}
}

func withoutTimeout(name string) repeater {
	return func(args [][]byte, _ resp.Value) [][]byte {
		return append([][]byte{[]byte(name)}, args[1:len(args)-1]...)
	}
}

func withoutBlock(args [][]byte, _ resp.Value) [][]byte {
	args = slices.Clone(args)
	for at := parseStreamRead(args).block; at != 0; at = parseStreamRead(args).block {
		args = slices.Delete(args, at, at+2)
	}
	return args
}

// streamRead holds the positions of XREAD's and XREADGROUP's option words, 0 where absent.
type streamRead struct{ count, block, streams int }

// parseStreamRead steps over each option's values, since a group, consumer or
// key may be called "block" or "streams".
func parseStreamRead(args [][]byte) (o streamRead) {
	for i := 1; i+1 < len(args); i++ {
		switch word := args[i]; {
		case IsOption(word, "STREAMS"):
			o.streams = i
			return o
		case IsOption(word, "COUNT"):
			o.count = i
			i++
		case IsOption(word, "BLOCK"):
			o.block = i
			i++
		case IsOption(word, "GROUP"):
			i += 2
		}
	}
	return o
}
