package script

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/test/redistest"
)

// grammar makes scripts: each <name> is replaced by one of its choices. A choice that is listed
// twice is twice as likely. Every key is a list or absent, so that few calls fail.
var grammar = map[string][]string{
	"script": {"<prelude> <block> <read> <block> <read>", "<prelude> <read> <block> <statement> <read>"},
	"prelude": {
		"local rcall, k, n, name, keys, f = redis.call, KEYS[1], 2, 'lrange', KEYS, function() end",
		"local rcall, name, keys, n, f = redis.pcall, 'lrange', KEYS, -1, type local _, k = unpack(KEYS)",
	},
	"block":     {"<statement>", "<statement> <statement>", ""},
	"statement": {"<read>", "<write>", "<local>", "<local>", "<nested>", "<nested>", "<change>", "<exit>"},
	"call":      {"redis.call", "redis.pcall", "rcall", "redis['call']"},
	"read": {
		"<call>('lrange', <key>, <number>, <number>)", "<call>(name, <key>, 0, <number>)", "<call>('KEYS', <text>)",
		"<call>('sort', <key>, 'by', 'nosort')", "<call>('exists', <key>, unpack(<table>))", "<call>('lrange', <key>, 0, -1)",
		"redis.pcall('zrangebyscore', 'absent', <score>, <score>)",
	},
	"write": {
		"<call>('del', <key>)", "<call>('del', unpack(<table>))", "<call>('ltrim', <key>, 1, 0)", "<call>('rpush', <key>, <text>)",
		"redis.pcall('rename', <key>, <key>)", "pcall(redis.call, 'del', <key>)", "<call>('select', 1)", "<call>('flushdb')",
	},
	"table": {"KEYS", "ARGV", "keys", "KEYS, 2"},
	"key":   {"KEYS[1]", "KEYS[2]", "keys[2]", "k", "k", "'a'", "ARGV[1]", "(unpack(KEYS))", "tostring(k)", "'' .. KEYS[1]", "(KEYS[3] or 'b')"},
	"text": {
		"<key>", "k .. <score> .. '*'", `'\97\0\x41\q\\\"\2550'`, "'a\\\r\nb'", "[[\r\na\n\rb\\n]]", "[==[]=]]]==]", "\"\xff\\t\"",
	},
	"number": {"0", "-1", "n", "010", "0xfF", "1e2", "3.", "2 * -n", "ARGV[2]", "tonumber(ARGV[2])", "tonumber(ARGV[3])", "#KEYS", "(tonumber(ARGV[1]) or 4)"},
	"score": {
		"<number>", "0.1", ".5", "-1 / 64", "1e8", "1e13", "1e14", "99999999999999", "123456.015625", "1e-7", "tostring(1 / 3)", "1 / 0",
	},
	"local": {
		"local k = <key>", "local n = <number>", "local name = 'ltrim'", "local keys = ARGV", "local KEYS = {'b', 'a'}",
		"local rcall = function(...) return 1 end", "local rcall = redis.pcall", "local unpack = function() return 'b' end",
		"local function f() <block> end", "local f = function() f(1) <block> end", "local k, n = <key>, 1, <read>",
		"local tostring = function() return 'c' end", "local redis = {call = type, pcall = type}",
	},
	"nested": {
		"do <block> end", "if <condition> then <block> end", "if <condition> then <block> elseif <read> then else <block> end",
		"for n = 1, <number> % 3 do <block> end", "for _, k in ipairs(KEYS) do <block> end", "repeat <block> until true",
		"while <condition> do <block> break end", "local _ = <condition> and <read>", "local _ = <read> or <write>",
		"pcall(function() <block> end)", "f(1)", "f(1)", "for _, g in pairs({f}) do g(1) end",
	},
	"condition": {"true", "false", "ARGV[1] == 'a'", "KEYS[1] == KEYS[2]"},
	"change": {
		"k = 'c'", "n = 1", "name = 'ltrim'", "rcall = type", "KEYS[1] = 'c'", "keys[2] = 'c'", "keys = {'c', 'c'}",
		"table.insert(ARGV, 1, '1')", "table.sort(keys)", "_G.KEYS[1] = 'c'", "loadstring('KEYS[2] = [[c]]')()",
		"local _, t = pairs(KEYS) t[1] = 'c'",
	},
	"exit": {"if <condition> then return end", "if <condition> then error('on purpose') end", "assert(<condition>, 'on purpose')"},
}

var (
	placeholders = regexp.MustCompile(`<[a-z]+>`)
	quoted       = regexp.MustCompile(`"(\\.|[^"\\])*"`)
)

func generate(t *rapid.T, name string, depth int) string {
	if name == "block" && depth > 6 {
		return ""
	}
	// Rapid favours small numbers, which would leave the later choices rare.
	choice := rapid.Uint64().Draw(t, name) * 0x9e3779b97f4a7c15 >> 32 % uint64(len(grammar[name]))
	return placeholders.ReplaceAllStringFunc(grammar[name][choice], func(inner string) string {
		return generate(t, strings.Trim(inner, "<>"), depth+1)
	})
}

// monitored reads the commands that a script has run, up to the ECHO that follows it. Of those in
// database 0, it returns the words.
func monitored(t *rapid.T, monitor *redistest.Conn) (calls [][][]byte, wrote bool) {
	for line := monitor.ReadRaw(); !strings.Contains(line, `] "ECHO"`); line = monitor.ReadRaw() {
		origin, rest, _ := strings.Cut(line, "] ")
		if !strings.HasSuffix(origin, " lua") {
			continue
		}
		var args [][]byte
		for _, text := range quoted.FindAllString(rest, -1) {
			arg, err := strconv.Unquote(text)
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			args = append(args, []byte(arg))
		}
		wrote = wrote || command.Lookup(args).Flags.Has(command.Write)
		if strings.HasSuffix(origin, "[0 lua") {
			calls = append(calls, args)
		}
	}
	return calls, wrote
}

// shrinks reports whether one of the grammar's writes may have shrunk a key of a later call.
func shrinks(write, later [][]byte) bool {
	spec := command.Lookup(write)
	if !spec.Flags.Has(command.Write) || spec.Name == "RPUSH" {
		return false
	}
	for i := range command.Lookup(later).Keys(later) {
		for j := range spec.Keys(write) {
			if bytes.Equal(write[j], later[i]) {
				return true
			}
		}
	}
	return spec.Name == "FLUSHDB"
}

func TestAnalysisAgreesWithRedis(t *testing.T) {
	server := redistest.Start(t)
	conn, monitor := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
	monitor.Do("MONITOR")
	var verified, readOnly int
	check := func(t *rapid.T) {
		text, key := generate(t, "script", 0), rapid.SampledFrom([]string{"a", "b", "1"})
		number := rapid.SampledFrom([]string{"1", "-2", "007", "1e1", "0x2", "3.0"})
		request := []string{"EVAL", text, "2", key.Draw(t, "key"), key.Draw(t, "key"), key.Draw(t, "arg"), "5", number.Draw(t, "arg")}
		conn.Send(request...)
		conn.Send("ECHO", "done")
		reply, _ := conn.ReadRaw(), conn.ReadRaw()
		ran, wrote := monitored(t, monitor)
		s := Parse([]byte(text))
		if strings.Contains(reply, "Error compiling") || s.ReadOnly && wrote {
			t.Fatalf("%s\nReadOnly is %v; it ran %q and gave %q", text, s.ReadOnly, ran, reply)
		}
		if s.ReadOnly {
			readOnly++
		}
		if reply[0] == '-' && !strings.Contains(reply, "on purpose") {
			return // the analysis does not foresee such errors
		}
		next := 0
		for _, c := range s.Calls {
			args, ok := c.Bind(nil, words("EVAL text "+strings.Join(request[2:], " ")))
			if !ok {
				continue
			}
			at := slices.IndexFunc(ran[next:], func(r [][]byte) bool { return slices.EqualFunc(r, args, bytes.Equal) })
			if at < 0 || slices.ContainsFunc(ran[:next+at], func(r [][]byte) bool { return shrinks(r, args) }) {
				t.Fatalf("%s\nwith %q yields %q, but ran %q", text, request[2:], args, ran)
			}
			next += at + 1
			verified++
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			check(t)
		}
	})
	t.Logf("%d calls and %d read-only scripts were verified", verified, readOnly)
	if verified < 100 || readOnly < 100 {
		t.Error("too few to prove anything")
	}
}
