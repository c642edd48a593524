package script

// The builtins that the analysis looks for in more than one place.
const (
	redisLibrary = "redis"
	redisCall    = "redis.call"
	redisPcall   = "redis.pcall"
)

// global returns the value of a name that is not a local. Those that are not listed either reach
// the environment, as _G, loadstring, setfenv and setmetatable do, or do not exist.
func (a *analysis) global(name string) value {
	switch name {
	case "KEYS":
		return value{kind: inputValue, table: keysTable}
	case "ARGV":
		return value{kind: inputValue, table: argvTable}
	case redisLibrary, "server":
		return value{kind: libraryValue, name: redisLibrary}
	case "bit", "cjson", "cmsgpack", "math", "os", "string", "struct", "table":
		return value{kind: libraryValue, name: name}
	case "assert", "error", "ipairs", "next", "pairs", "pcall", "rawequal", "rawget", "select",
		"tonumber", "tostring", "type", "unpack", "xpcall":
		return value{kind: builtinValue, name: name}
	}
	a.giveUp()
	return value{}
}

// field returns object[key].
func (a *analysis) field(object, key value) value {
	const longestName = 64
	a.escape(key)
	index, isIndex := key.index()
	switch {
	case object.kind == inputValue && isIndex && !a.changed[object.table]:
		return item(part{from: object.table, index: index})
	case object.kind == inputValue:
	case object.kind == libraryValue && key.word.isLiteral() && len(key.word[0].literal) <= longestName:
		return value{kind: builtinValue, name: object.name + "." + string(key.word[0].literal)}
	default:
		a.escape(object)
	}
	return value{}
}

func (a *analysis) escapeBuiltin(name string) {
	switch name {
	case redisCall, redisPcall:
		a.giveUp()
	case "assert", "error":
		a.current.mayStop = true
	}
}

// callBuiltin accounts for a call, and returns its result.
func (a *analysis) callBuiltin(name string, args []value) value {
	var first value
	if len(args) > 0 {
		first = args[0]
	}
	switch name {
	case redisCall, redisPcall:
		a.redisCall(args)
		return value{}
	case "ipairs", "pairs", "string.gmatch":
		if first.kind == inputValue {
			return value{kind: iteratorValue, table: first.table}
		}
		a.escape(args...)
		return value{kind: iteratorValue}
	case "unpack":
		if first.kind == inputValue {
			return a.unpack(first.table, args[1:])
		}
	case "tostring":
		if len(args) == 1 && first.word != nil {
			return toString(first)
		}
	case "type", "next", "rawget", "table.concat", "table.getn", "cjson.encode", "cmsgpack.pack":
		if first.kind == inputValue { // they neither change it nor return it
			args = args[1:]
		}
	}
	a.escapeBuiltin(name)
	a.escape(args...)
	return value{}
}

func (a *analysis) unpack(table inputTable, bounds []value) value {
	start, ok := 0, len(bounds) == 0
	if len(bounds) == 1 {
		start, ok = bounds[0].index()
	}
	if !ok || a.changed[table] {
		return value{}
	}
	return item(part{from: table, index: start, unpacked: true})
}
