package script

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
)

const (
	// maxUnpacked is the most items that Lua's unpack returns. With more it raises an error.
	maxUnpacked = 7999

	// These bound the work of one Bind, which runs on an event loop.
	maxJoinedBytes = 16 << 10
	maxComparisons = 4096
)

// Call is one redis.call or redis.pcall, with gaps for the items of KEYS and ARGV.
type Call struct {
	Spec *command.Spec

	words  []word
	shrunk []word // the keys that earlier calls may have shrunk or replaced
}

// Bind appends the call's words to dst, given the words of the EVAL or EVALSHA request. They alias
// the request and the script. It allocates only for a word that the script joins with "..".
//
// request may be only the first words, but then Bind cannot tell where unpack(ARGV) ends: see
// NeedsWholeRequest.
//
// ok is false, and dst is returned as it was, if an item of KEYS or ARGV is missing, or if an earlier
// call may have shrunk or replaced one of this call's keys, so that a probe made before the script
// says nothing. It is also false if the joined words pass 16 KiB, or if ruling out such an earlier
// call takes more than 4,096 comparisons.
func (c *Call) Bind(dst, request [][]byte) (args [][]byte, ok bool) {
	in, ok := splitRequest(request)
	if !ok {
		return dst, false
	}
	args, room := dst, maxJoinedBytes
	for _, w := range c.words {
		switch {
		case w.isUnpacked():
			var items [][]byte
			items, ok = in.unpack(&w[0])
			args = append(args, items...)
		case len(w) == 1:
			var text []byte
			text, ok = in.text(&w[0])
			args = append(args, text)
		default:
			var text []byte
			text, ok = in.join(w, room)
			args, room = append(args, text), room-len(text)
		}
		if !ok {
			return dst, false
		}
	}
	if len(c.shrunk) > 0 && c.mayFindKeyShrunk(args[len(dst):], &in) {
		return dst, false
	}
	return args, true
}

// NeedsWholeRequest reports whether the call depends on unpack(ARGV). Given only the first words
// of a request, Bind then yields only the first words of the call, which may mean something else.
func (c *Call) NeedsWholeRequest() bool {
	for _, words := range [...][]word{c.words, c.shrunk} {
		for _, w := range words {
			if w.isUnpacked() && w[0].from == argvTable {
				return true
			}
		}
	}
	return false
}

func (c *Call) mayFindKeyShrunk(args [][]byte, in *inputs) bool {
	comparisons := 0
	for i := range c.Spec.Keys(args) {
		for _, w := range c.shrunk {
			if !w.isUnpacked() {
				comparisons++
				if comparisons > maxComparisons || in.mayEqual(w, args[i]) {
					return true
				}
				continue
			}
			items, ok := in.unpack(&w[0])
			comparisons += 1 + len(items)
			if !ok || comparisons > maxComparisons {
				return true
			}
			for _, item := range items {
				if bytes.Equal(item, args[i]) {
					return true
				}
			}
		}
	}
	return false
}

// inputs are the KEYS and ARGV of one request.
type inputs struct {
	keys, argv [][]byte
	keysCut    bool // the request ends before its last key
}

func splitRequest(request [][]byte) (inputs, bool) {
	const countAt = 2
	if len(request) <= countAt || !isPlainInteger(request[countAt]) || request[countAt][0] == '-' {
		return inputs{}, false
	}
	var count int64
	for _, digit := range request[countAt] {
		count = 10*count + int64(digit-'0')
	}
	rest := request[countAt+1:]
	if count > int64(len(rest)) {
		return inputs{keys: rest, keysCut: true}, true
	}
	return inputs{keys: rest[:count], argv: rest[count:]}, true
}

// itemsFrom returns the item that p names, and those after it.
func (in *inputs) itemsFrom(p *part) [][]byte {
	items := in.keys
	if p.from == argvTable {
		items = in.argv
	}
	return items[min(p.index, len(items)):]
}

func (in *inputs) unpack(p *part) ([][]byte, bool) {
	items := in.itemsFrom(p)
	if in.keysCut || len(items) > maxUnpacked {
		return nil, false
	}
	return items, true
}

func (in *inputs) text(p *part) ([]byte, bool) {
	if p.from == noTable {
		return p.literal, true
	}
	items := in.itemsFrom(p)
	if len(items) == 0 {
		return nil, false
	}
	return items[0], true
}

func (in *inputs) join(w word, room int) ([]byte, bool) {
	size := 0
	for i := range w {
		text, ok := in.text(&w[i])
		size += len(text)
		if !ok || size > room {
			return nil, false
		}
	}
	joined := make([]byte, 0, size)
	for i := range w {
		text, _ := in.text(&w[i])
		joined = append(joined, text...)
	}
	return joined, true
}

// mayEqual reports whether w is key, or is not known well enough to tell.
func (in *inputs) mayEqual(w word, key []byte) bool {
	for i := range w {
		text, ok := in.text(&w[i])
		if !ok {
			return true
		}
		if !bytes.HasPrefix(key, text) {
			return false
		}
		key = key[len(text):]
	}
	return len(key) == 0
}
