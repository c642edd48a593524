package topology

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
)

// maxCommandName is far above the longest name in Redis or a known module.
const maxCommandName = 128

// Commands is what a server says about its own commands. It is immutable, and
// a nil *Commands knows none.
type Commands struct {
	byName map[string]*commandInfo // lower case
}

type commandInfo struct {
	keys        []keySpec
	subcommands map[string]*commandInfo
	access      Access
}

// Access says what a command does with its keys.
type Access uint8

// The kinds of Access.
const (
	// AccessOther is a command that is unknown, may block, administers the
	// server, or is flagged neither as a read nor as a write.
	AccessOther Access = iota
	AccessRead
	AccessWrite
)

// keySpec is one of Redis's key specifications: where to begin, and how to
// find the keys from there.
type keySpec struct {
	index   int    // the first argument; with keyword, where the search starts (negative: backwards from the end)
	keyword string // begin after this word

	counted  bool // the number of keys is itself an argument
	countAt  int  // counted: the offset of that argument
	firstKey int  // counted: the offset of the first key
	lastKey  int  // otherwise: the offset of the last key (negative: from the end)
	limit    int  // with a negative lastKey: the keys take 1/limit of what is left
	step     int
}

// LoadCommands reads a server's COMMAND output. The client must speak RESP2.
func LoadCommands(ctx context.Context, client *redis.Client) (*Commands, error) {
	entries, err := client.Do(ctx, "COMMAND").Slice()
	if err != nil {
		return nil, fmt.Errorf("COMMAND: %w", err)
	}
	return &Commands{byName: parseCommands(entries)}, nil
}

// AppendKeys appends the indexes in args of the command's keys. It is safe on
// any args.
func (c *Commands) AppendKeys(dst []int, args [][]byte) []int {
	if info := c.find(args); info != nil {
		for i := range info.keys {
			dst = info.keys[i].appendKeys(dst, args)
		}
	}
	return dst
}

// Access classifies a command by the server's flags.
func (c *Commands) Access(args [][]byte) Access {
	if info := c.find(args); info != nil {
		return info.access
	}
	return AccessOther
}

func (c *Commands) find(args [][]byte) *commandInfo {
	if c == nil || len(args) == 0 {
		return nil
	}
	info := findName(c.byName, args[0])
	if info != nil && len(info.subcommands) > 0 && len(args) > 1 {
		return findName(info.subcommands, args[1])
	}
	return info
}

func findName(byName map[string]*commandInfo, name []byte) *commandInfo {
	var lower [maxCommandName]byte
	if len(name) > len(lower) {
		return nil
	}
	for i, b := range name {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		lower[i] = b
	}
	return byName[string(lower[:len(name)])]
}

func (s *keySpec) appendKeys(dst []int, args [][]byte) []int {
	first := s.begin(args)
	if first <= 0 || first >= len(args) {
		return dst
	}
	var last int
	switch {
	case s.counted:
		if first+s.countAt >= len(args) {
			return dst
		}
		count, ok := resp.ParseInt(args[first+s.countAt])
		if !ok || count <= 0 || count > int64(len(args)) {
			return dst
		}
		first += s.firstKey
		last = first + (int(count)-1)*s.step
	case s.lastKey >= 0:
		last = first + s.lastKey
	default:
		last = first + (len(args)-first)/max(s.limit, 1) + s.lastKey
	}
	for i := first; i <= last && i < len(args); i += s.step {
		dst = append(dst, i)
	}
	return dst
}

// begin returns the index from which the keys are found, or 0.
func (s *keySpec) begin(args [][]byte) int {
	if s.keyword == "" {
		return s.index
	}
	at, step := s.index, 1
	if at < 0 {
		at, step = len(args)+at, -1
	}
	for ; at >= 0 && at < len(args); at += step {
		if at > 0 && bytes.EqualFold(args[at], []byte(s.keyword)) {
			return at + 1
		}
	}
	return 0
}

// parseCommands reads entries of the form: name, arity, flags, first key, last
// key, step, categories and, from Redis 7: tips, key specs, subcommands.
func parseCommands(entries []any) map[string]*commandInfo {
	byName := make(map[string]*commandInfo, len(entries))
	for _, entry := range entries {
		info := &commandInfo{access: parseAccess(slices.Concat(item[[]any](entry, 2), item[[]any](entry, 6)))}
		for _, spec := range item[[]any](entry, 8) {
			if parsed, ok := parseKeySpec(spec); ok {
				info.keys = append(info.keys, parsed)
			}
		}
		first, last, step := int(item[int64](entry, 3)), int(item[int64](entry, 4)), int(item[int64](entry, 5))
		if len(info.keys) == 0 && first > 0 {
			if last >= 0 {
				last = max(last-first, 0)
			}
			info.keys = []keySpec{{index: first, lastKey: last, step: max(step, 1)}}
		}
		if subcommands := item[[]any](entry, 9); len(subcommands) > 0 {
			info.subcommands = parseCommands(subcommands)
		}
		name := strings.ToLower(item[string](entry, 0))
		byName[name[strings.IndexByte(name, '|')+1:]] = info
	}
	return byName
}

// parseAccess reads flags and ACL categories. Before Redis 7, only a category marks blocking.
func parseAccess(flags []any) Access {
	access := AccessOther
	for _, flag := range flags {
		switch flag {
		case "admin", "blocking", "@blocking", "pubsub", "no_auth", "no_multi":
			return AccessOther
		case "write":
			access = AccessWrite
		case "readonly":
			access = max(access, AccessRead)
		}
	}
	return access
}

func parseKeySpec(spec any) (keySpec, bool) {
	begin := field[[]any](field[[]any](spec, "begin_search"), "spec")
	find := field[[]any](spec, "find_keys")
	number := func(name string) int { return int(field[int64](field[[]any](find, "spec"), name)) }
	parsed := keySpec{
		// A search has either an index or a keyword with a starting point.
		index:    int(field[int64](begin, "index") + field[int64](begin, "startfrom")),
		keyword:  field[string](begin, "keyword"),
		counted:  field[string](find, "type") == "keynum",
		countAt:  number("keynumidx"),
		firstKey: number("firstkey"),
		lastKey:  number("lastkey"),
		limit:    number("limit"),
		step:     number("keystep"),
	}
	usable := (parsed.index > 0 || parsed.keyword != "") && parsed.step > 0 && parsed.countAt >= 0 && parsed.firstKey >= 0
	return parsed, usable
}
