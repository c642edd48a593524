package script

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/command"
)

// request gives KEYS = {a, b, a} and ARGV = {x, 7, 07}.
const request = "EVAL text 3 a b a x 7 07"

// costly is a call that is yielded as "HGETALL a" wherever it is certain.
const costly = " redis.call('HGETALL', KEYS[1]) "

func words(line string) [][]byte { return bytes.Fields([]byte(line)) }

// bound returns the calls that Bind yields for a request, as one line.
func bound(s *Script, request string) string {
	var lines []string
	for _, c := range s.Calls {
		if args, ok := c.Bind(nil, words(request)); ok {
			lines = append(lines, string(bytes.Join(args, []byte(" "))))
		}
	}
	return strings.Join(lines, "; ")
}

var callCases = []struct{ text, want string }{
	{`return #redis.call('HGETALL', KEYS[1])`, "HGETALL a"},
	{`local rcall, k = redis.call, KEYS[2] rcall('lrange', k, 0, -1)`, "lrange b 0 -1"},
	{`local r, keys, name = server, KEYS, 'hvals' r['pcall'](name, keys[1 + 1])`, "hvals b"},
	{`local first, second = unpack(KEYS) redis.call('hvals', second)`, "hvals b"},
	{`redis.call('del', unpack(KEYS))`, "del a b a"},
	{`redis.call('del', (unpack(KEYS)))`, "del a"},
	{`redis.call('del', unpack(KEYS), 'z')`, "del a z"},
	{`redis.call('hmget', KEYS[1], unpack(ARGV, 2))`, "hmget a 7 07"},
	{`redis.call('hmget', KEYS[1], unpack(ARGV, 1, 2))`, ""},
	{`redis.call('xinfo', 'stream', KEYS[1], 'full')`, "xinfo stream a full"},
	{`redis.call('xinfo', ARGV[1], KEYS[1], 'full')`, ""},
	{`redis.call(ARGV[1], KEYS[1])`, ""},
	{`redis.call(unpack(ARGV))`, ""},
	{`redis.call()`, ""},
	{`redis:call('hvals', KEYS[1])`, ""},
	{`redis.call('hlen', KEYS[1])`, ""},
	{`redis.call('hvals', KEYS[4])`, ""},
	{`redis.call('hvals', KEYS['1']) redis.call('hvals', KEYS[0]) redis.call('hvals', KEYS[1.5])`, ""},
	{`redis.call('keys', ARGV[1] or '*') redis.call('keys', ARGV[4] or '*') redis.call('keys', ARGV[1] and '*')`, "keys x"},
	{`redis.call('keys', ARGV[1] .. ':' .. 5 .. '*')`, "keys x:5*"},
	{`redis.call('lrange', tostring(KEYS[1]), 3, ARGV[2])`, "lrange a 3 7"},
	{`redis.call('lrange', KEYS[1], 0, tonumber(ARGV[3]))`, ""},
	{`redis.call('lrange', KEYS[1], 0, tonumber(ARGV[2]))`, ""},
	{`redis.call('zrangebyscore', KEYS[1], -.5, 0x10 * 1e3)`, "zrangebyscore a -0.5 16000"},
	{`redis.call('zrangebyscore', KEYS[1], 0, 0.1) redis.call('lrange', KEYS[1], 0, 1e15)`, ""},
	{`redis.call('lrange', KEYS[1], -0, 1)`, ""},
	{`redis.call('hvals', '\65\x41\'') redis.call('hvals', [=[]]]=])`, "hvals Ax41'; hvals ]]"},
	{"#!lua flags=no-writes\nredis.pcall('del', KEYS[2])" + costly, "HGETALL a"},

	// The shapes of cache libraries, queues, locks and rate limiters.
	{`return redis.call('del', unpack(redis.call('keys', ARGV[1])))`, "keys x"},
	{`for _, name in ipairs(redis.call('keys', ARGV[1])) do redis.call('del', name) end`, "keys x"},
	{`local found = redis.call('keys', ARGV[1])
	  for at = 1, #found, 500 do redis.call('del', unpack(found, at, math.min(at + 499, #found))) end`, "keys x"},
	{`if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end return redis.call('del', KEYS[1])`, "get a"},
	{`local hits = redis.call('incr', KEYS[1]) if hits == 1 then redis.call('pexpire', KEYS[1], ARGV[2]) end`, ""},
	{`local rcall = redis.call
	  local function drop(id) rcall('del', ARGV[1] .. id) end
	  for _, id in ipairs(rcall('zrangebyscore', KEYS[1], 0, ARGV[2])) do drop(id) end
	  rcall('zremrangebyscore', KEYS[1], 0, ARGV[2])`, "zrangebyscore a 0 7"},

	// What earlier writes do to later calls.
	{`redis.call('del', KEYS[2])` + costly, "del b; HGETALL a"},
	{`redis.call('del', KEYS[3])` + costly, "del a"},
	{`redis.call('unlink', unpack(KEYS, 2))` + costly, "unlink b a"},
	{`redis.call('unlink', 'other') redis.call('keys', '*')`, "keys *"},
}

func TestCalls(t *testing.T) {
	for _, c := range callCases {
		if got := bound(Parse([]byte(c.text)), request); got != c.want {
			t.Errorf("%s\n got %q\nwant %q", c.text, got, c.want)
		}
	}
}

// Each has a % where the costly call goes.
var (
	certain = []string{
		`do % end`, `if % then end`, `local x = % or 1`, `for i = 1, #% do end`, `while % do end`, `return {%}`,
		`% error('late')`, `% KEYS[1] = 'z'`, `% loadstring('')()`,
		`if ARGV[1] then local x = 1 end %`,
		`for i = 1, 3 do if i == 2 then break end end %`,
		`for _, k in ipairs(KEYS) do redis.call('type', k) end %`,
		`local function unused() error('no') redis.call('del', KEYS[1]) end %`,
		`local function one() return 1 end one() %`,
		`do local KEYS, redis = {}, {} end %`,
		`local n = #KEYS .. table.concat(KEYS) .. cjson.encode(KEYS) %`,
		`table.remove(ARGV, 1) %`,
		`redis.replicate_commands() redis.log(redis.LOG_DEBUG, ARGV[1]:upper()) %`,
		`redis.call('hset', KEYS[1], 'f', math.random()) %`,
		`redis.call('publish', KEYS[1], 1) %`,
		`redis.call('set', KEYS[1] .. ':seen', math.random()) %`,
		"#!lua\n%", "-- redis.call('flushall')\n--[[ return ]] %",
	}
	uncertain = []string{
		`if ARGV[1] then % end`, `if ARGV[1] then else % end`, `if ARGV[1] then elseif % then end`,
		`local x = ARGV[1] and %`, `local x = ARGV[1] or %`, `for i = 1, #ARGV do % end`, `local function f() % end`,
		`if ARGV[1] then return end %`, `do return end %`, `assert(ARGV[1]) %`, `if ARGV[1] then error('no') end %`,
		`local fail = error fail() %`, `local t = {error} t[1]() %`,
		`local function f() error('no') end local function g() f() end g() %`,
		`local t = {} function t:f() error('no') end t:f() %`,
		`table.sort({1, 2}, function() error('no') end) %`,
		`local function f() return f() end f() %`, `local function f(g) return g(g) end f(f) %`,
		`while ARGV[1] do end %`, `repeat until not ARGV[1] %`, `for i = 1, math.huge do end %`, `for i = 1, 1, 0 do end %`,
		`for x in function() return 1 end do end %`,
		`local KEYS = {'z'} %`, `local redis = {call = type} %`, `KEYS = {'z'} %`, `KEYS[1] = 'z' %`,
		`local keys = KEYS keys[1] = 'z' %`, `table.remove(KEYS, 1) %`, `local t = {KEYS} t[1][1] = 'z' %`,
		`local _, keys = ipairs(KEYS) keys[1] = 'z' %`, `local function f() KEYS[1] = 'z' end f() %`,
		`local KEYS = KEYS local function f() KEYS = {'z'} end f() %`,
		`redis.call = type %`, `function redis.call() end %`, `function redis:call() end %`, `rawset(redis, 'call', type) %`,
		`_G.KEYS[1] = 'z' %`, `setfenv(1, {}) %`, `loadstring(ARGV[1])() %`, `getfenv().KEYS[1] = 'z' %`,
		`redis.call('select', 1) %`, `redis.call('flushdb') %`, `redis.call('swapdb', 0, 1) %`, `redis.call('mod.ule') %`,
		`redis.call(ARGV[1], 'z') %`, `pcall(redis.call, 'del', 'a') %`,
		`if ARGV[1] then redis.call('hdel', KEYS[3], 'f') end %`, `redis.call('rename', 'z', 'a') %`,
		`redis.call('set', 'a', 1) %`, `redis.call('expire', KEYS[1], ARGV[2]) %`, `redis.call('unlink', KEYS[9]) %`,
		`redis.call('xadd', KEYS[1], ARGV[1], 0, '*', 'f', 'v') %`,
		`for _, k in ipairs(KEYS) do redis.call('unlink', k) end %`,
		`local function f() redis.call('unlink', ARGV[1]) end ARGV[1] = 'a' f() %`,
		// Redis would not compile these.
		`% if`, `% goto done ::done::`, `% break`, `% local s = '\256'`, `% local n = 0x1p4()`, `% local n = 1e`,
		"#!lua flags=unheard-of\n%", "#!js\n%",
	}
)

func TestCertainty(t *testing.T) {
	for _, shape := range slices.Concat(certain, uncertain) {
		got := bound(Parse([]byte(strings.Replace(shape, "%", costly, 1))), request)
		if strings.HasSuffix(got, "HGETALL a") != slices.Contains(certain, shape) {
			t.Errorf("%s yields %q", shape, got)
		}
	}
}

func TestReadOnly(t *testing.T) {
	for text, want := range map[string]bool{
		`return 1`: true,
		`local rcall = redis.call local function get(k) return rcall('get', k) end return get(KEYS[1])`: true,
		`while true do redis.pcall('scan', table.remove(ARGV)) end`:                                     true,
		`redis.call('select', 1) return {redis.call('time'), redis.call('object', 'freq', KEYS[1])}`:    true,
		`local call = redis.call local function call(x) if x then call(nil) end end call('del', 'k')`:   true,
		"#!lua flags=allow-stale,no-writes\nreturn redis.call(unpack(ARGV))":                            true,

		"#!lua flags=allow-stale\nreturn redis.call(unpack(ARGV))":                            false,
		`local call = redis.call local call = function() call('del', 'k') end call()`:         false,
		`local name = 'get' local function f() redis.call(name, 'k') end name = 'del' f()`:    false,
		`local call = type for i = 1, 2 do call('del', 'k') call = redis.call end`:            false,
		`local name = 'get' repeat local name = 'del' until redis.call(name, 'k')`:            false,
		`local name = 'get' for _, name in ipairs(ARGV) do redis.call(name, 'k') end`:         false,
		`local self = 'get' local t = {} function t:f() redis.call(self, 'k') end t.f('del')`: false,
		`local function f() return redis end f().call('del', 'k')`:                            false,
		`if false then redis.call('del', 'k') end`:                                            false,
		`for _, f in pairs(redis) do pcall(f, 'del', 'k') end`:                                false,
		`redis[ARGV[1]]('del', 'k')`:                                                          false,
		`redis['ca' .. 'll']('del', 'k')`:                                                     false,
		`redis.call('get' .. ARGV[1], 'k')`:                                                   false,
		`(ARGV[1] and redis.call or redis.pcall)('del', 'k')`:                                 false,
		`loadstring(ARGV[1])()`:                                                               false,
		`redis.call('publish', 'c', 1)`:                                                       false,
		`redis.call('slowlog', 'reset')`:                                                      false,
		`return (`:                                                                            false,
	} {
		if got := Parse([]byte(text)).ReadOnly; got != want {
			t.Errorf("%s: ReadOnly is %v", text, got)
		}
	}
}

func TestBindOnOddRequests(t *testing.T) {
	s := Parse([]byte(costly + `redis.call('sunion', unpack(KEYS)) redis.call('hvals', ARGV[1])`))
	for request, want := range map[string]string{
		"EVAL text 2 a b x": "HGETALL a; sunion a b; hvals x",
		"EVAL text 2 a b":   "HGETALL a; sunion a b",
		"EVAL text 2 a":     "HGETALL a",
		"EVAL text -1 a":    "",
		"EVAL text 01 a":    "",
		"EVAL text":         "",

		"EVAL text 99999999999999999999 a":             "",
		"EVAL text 8000 " + strings.Repeat("a ", 8000): "HGETALL a",
	} {
		if got := bound(s, request); got != want {
			t.Errorf("%.40s yields %.40q, want %q", request, got, want)
		}
	}
	if wide := Parse([]byte(`redis.call('del', unpack(ARGV))`)); !wide.Calls[0].NeedsWholeRequest() || s.Calls[1].NeedsWholeRequest() {
		t.Error("only unpack(ARGV) needs the whole request")
	}
}

func TestBindAppendsWithoutAllocating(t *testing.T) {
	s := Parse([]byte(`redis.call('set', KEYS[2] .. ':x', 1) redis.call('sort', KEYS[1], 'limit', 0, ARGV[2], unpack(ARGV, 4))`))
	dst, request := append(make([][]byte, 0, 16), []byte("kept")), words(request)
	var args [][]byte
	allocations := testing.AllocsPerRun(10, func() { args, _ = s.Calls[len(s.Calls)-1].Bind(dst, request) })
	if got := string(bytes.Join(args, []byte(" "))); allocations != 0 || got != "kept sort a limit 0 7" {
		t.Errorf("got %q with %v allocations", got, allocations)
	}
}

func TestLimits(t *testing.T) {
	repeat := strings.Repeat
	for name, c := range map[string]struct {
		tail   string
		within bool
	}{
		"ten times a long script": {repeat("do local x = {n = ARGV[1] .. 'a', 2} end --"+repeat(" ", 90)+"\n", 3000), true},
		"as deep as Lua goes":     {"return " + repeat("(", 190) + "1" + repeat(")", 190), true},
		"a string that doubles":   {"local s = 'ab'" + repeat(" local s = s .. s", 150), true},
		"functions that fan out":  {"local function f() end" + repeat(" local f = function() f() f() end", 150) + " f()", true},
		"the most calls":          {repeat(costly, MaxCalls-1), true},

		"too many calls":     {repeat(costly, MaxCalls), false},
		"too many arguments": {"redis.call('del'" + repeat(", 1", 1000) + ")", false},
		"too long":           {repeat(" ", MaxBytes), false},
		"too many tokens":    {"return {" + repeat("1,", MaxTokens) + "}", false},
		"brackets":           {"return " + repeat("(", 40_000) + "1" + repeat(")", 40_000), false},
		"open tables":        {"return " + repeat("{", 90_000), false},
		"blocks":             {repeat("do ", 40_000) + repeat("end ", 40_000), false},
		"negations":          {"return " + repeat("not ", 90_000) + "1", false},
		"joins":              {"return " + repeat("'a' .. ", 40_000) + "1", false},
		"sums":               {"return " + repeat("1 + ", 40_000) + "1", false},
		"fields":             {"return KEYS" + repeat(".a", 40_000), false},
		"branches":           {"if 1 then " + repeat("elseif 1 then ", 30_000) + "end", false},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s := Parse([]byte(costly + c.tail))
		runtime.ReadMemStats(&after)
		if len(s.Calls) > 0 != c.within || s.ReadOnly != c.within {
			t.Errorf("%s: %d calls, ReadOnly %v", name, len(s.Calls), s.ReadOnly)
		}
		allocated := after.TotalAlloc - before.TotalAlloc
		if allocated > 64<<20 {
			t.Errorf("%s: allocated %d MiB", name, allocated>>20)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range callCases {
		f.Add(c.text, request)
	}
	for _, shape := range slices.Concat(certain, uncertain) {
		f.Add(strings.Replace(shape, "%", costly, 1), request)
	}
	f.Fuzz(func(t *testing.T, text, request string) {
		s := Parse([]byte(text))
		if string(s.Text) != text || len(s.Calls) > MaxCalls {
			t.Fatalf("got %q with %d calls", s.Text, len(s.Calls))
		}
		for _, c := range s.Calls {
			args, ok := c.Bind(nil, words(request))
			if ok && command.Lookup(args) != c.Spec || s.ReadOnly && c.Spec.Flags.Has(command.Write) {
				t.Fatalf("%s is bound as %q, and ReadOnly is %v", c.Spec.Name, args, s.ReadOnly)
			}
		}
	})
}
