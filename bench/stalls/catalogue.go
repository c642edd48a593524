package main

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// way is one way to stall Redis.
type way struct {
	name string
	// data is put on the server directly, and send then goes to the target as one pipeline.
	data *dataset
	send commands
	// since is the first release of Redis that has it, if that came after 6.2.
	since version
	// unforeseen says why a proxy cannot know the cost before the first run.
	unforeseen string
	// delay is how long after the reply the stall may come.
	delay time.Duration
}

type version struct{ major, minor int }

// dataset is what an empty server is filled with.
type dataset struct {
	fill commands
	// key, if set, is the only key that fill makes. It is then made once, and restored from its dump.
	key string
	// plus is run after that.
	plus commands
}

func (d *dataset) with(more commands) *dataset {
	return &dataset{fill: d.fill, key: d.key, plus: more}
}

var (
	empty    = &dataset{}
	keyspace = &dataset{fill: `DEBUG POPULATE {1000000} k`}
	hash     = &dataset{key: "hash", fill: `1000000*(HSET hash m# v;)`}
	set      = &dataset{key: "set", fill: `1000000*(SADD set m#;)`}
	list     = &dataset{key: "list", fill: `1000000*(RPUSH list m#;)`}
	repeats  = &dataset{key: "repeats", fill: `100000*(RPUSH repeats a b c d e f g h i j;)`}
	zset     = &dataset{key: "zset", fill: `1000000*(ZADD zset # m#;)`}
	lex      = &dataset{key: "lex", fill: `1000000*(ZADD lex 0 m#;)`}
	geo      = &dataset{key: "geo", fill: `1000000*(GEOADD geo 10.# 50.# m#;)`}
	stream   = &dataset{key: "stream", fill: `1000000*(XADD stream #-0 f v;) XGROUP CREATE stream g 0`}
	pending  = &dataset{key: "pending", fill: `1000000*(XADD pending #-0 f v;) XGROUP CREATE pending g 0; XREADGROUP GROUP g c STREAMS pending >`}
	array    = &dataset{key: "array", fill: `1000000*(ARSET array # element#;)`}
	blob     = &dataset{fill: `SETRANGE blob {200000000} x`}
	field    = &dataset{fill: `HSET field f {200000000B}`}
	texts    = &dataset{fill: `MSET text1 {8192B} text2 {8192B}`}
	small    = &dataset{fill: `SADD small a b c; 5000*(HSET medium m# v;)`}
	counters = &dataset{fill: `PFADD h 10000*(m#); 3000*(COPY h h#;)`}

	// The proxy never sees the text of these two.
	hashAndScript   = hash.with(`SCRIPT LOAD "` + readAll + `"`)
	hashAndFunction = hash.with(`FUNCTION LOAD REPLACE "#!lua name=stalls` + "\n" +
		`redis.register_function('read_all', function(KEYS) ` + readAll + ` end)"`)
	setAndSmall = set.with(`SADD small a b c`)
)

const readAll = `return #redis.call('HGETALL',KEYS[1])`

var readAllSHA = commands(redis.NewScript(readAll).Hash())

const (
	hiddenText = "The proxy has not seen the code."
	runtimeLua = "What the script does is decided as it runs."
	earlyEnd   = "The search ends at once if it finds what it seeks, and only running it tells whether it does."
	valueSize  = "Reads of one value are not probed, so its size is learnt from the first reply."
)

// catalogue keeps ways with the same data together, since data that is unchanged need not be restored.
var catalogue = []way{
	{name: "keys", data: keyspace, send: `KEYS *`},
	{name: "scan-count", data: keyspace, send: `SCAN 0 COUNT {1000000}`},
	{name: "mget-wide", data: keyspace, send: `MGET 300000*(k:#)`},
	{name: "exists-wide", data: keyspace, send: `EXISTS 300000*(k:#)`},
	{name: "watch-wide", data: keyspace, send: `WATCH 10000*(k:#); UNWATCH`},
	{name: "eval-keys", data: keyspace, send: `EVAL "for _,k in ipairs(redis.call('KEYS',ARGV[1])) do redis.call('DEL',k) end" 0 cache:*`},
	{name: "del-wide", data: keyspace, send: `DEL 300000*(k:#)`},
	{name: "flushdb", data: keyspace, send: `FLUSHDB`},

	{name: "hgetall", data: hash, send: `HGETALL hash`},
	{name: "hscan-count", data: hash, send: `HSCAN hash 0 COUNT {1000000}`},
	{name: "hmget-wide", data: hash, send: `HMGET hash 300000*(m#)`},
	{name: "memory-usage", data: hash, send: `MEMORY USAGE hash SAMPLES 0`},
	{name: "multi-hgetall", data: hash, send: `MULTI; HGETALL hash; EXEC`},
	{name: "eval-hgetall", data: hash, send: `EVAL "` + readAll + `" 1 hash`},
	{name: "evalsha-hgetall", data: hash, send: `SCRIPT LOAD "` + readAll + `"; EVALSHA ` + readAllSHA + ` 1 hash`},
	{name: "eval-if", data: hash, send: `EVAL "if redis.call('EXISTS',KEYS[1])==1 then ` + readAll + ` end" 1 hash`, unforeseen: runtimeLua},
	{name: "eval-del", data: hash, send: `EVAL "return redis.call('DEL',KEYS[1])" 1 hash`},
	{name: "hdel-wide", data: hash, send: `HDEL hash 300000*(m#)`},
	{name: "hexpire-wide", data: hash, send: `HEXPIRE hash 1000 FIELDS {300000} 300000*(m#)`, since: version{7, 4}},
	{name: "evalsha-unseen", data: hashAndScript, send: `EVALSHA ` + readAllSHA + ` 1 hash`, unforeseen: hiddenText},
	{name: "fcall", data: hashAndFunction, send: `FCALL read_all 1 hash`, since: version{7, 0}, unforeseen: hiddenText},

	{name: "smembers", data: set, send: `SMEMBERS set`},
	{name: "smismember-wide", data: set, send: `SMISMEMBER set 300000*(m#)`},
	{name: "sinter", data: set, send: `SINTER set set`},
	{name: "sintercard", data: set, send: `SINTERCARD 2 set set`, since: version{7, 0}},
	{name: "dump", data: set, send: `DUMP set`},
	{name: "copy", data: set, send: `COPY set other`},
	{name: "migrate", data: set, send: `MIGRATE $spareHost $sparePort set 0 20000 COPY REPLACE`},
	{name: "sunionstore", data: set, send: `SUNIONSTORE other set`},
	{name: "spop-count", data: set, send: `SPOP set {300000}`},
	{name: "del", data: set, send: `DEL set`},
	{name: "delex", data: set, send: `DELEX set`, since: version{8, 4}},
	{name: "expire-0", data: set, send: `EXPIRE set 0`},
	{name: "expire-0-lt", data: set, send: `EXPIRE set 0 LT`, since: version{7, 0}},
	{name: "ttl-runs-out", data: set, send: `PEXPIRE set 20`, delay: 250 * time.Millisecond},
	{name: "flushall", data: set, send: `FLUSHALL`},
	{name: "flushdb-sync", data: set, send: `FLUSHDB SYNC`},
	{name: "set-over", data: set, send: `SET set v`},
	{name: "rename-over", data: setAndSmall, send: `RENAME small set`},
	{name: "store-over", data: setAndSmall, send: `SUNIONSTORE set small`},

	{name: "lrange", data: list, send: `LRANGE list 0 -1`},
	{name: "sort", data: list, send: `SORT list ALPHA LIMIT 0 10`},
	{name: "lpos", data: list, send: `LPOS list absent`, unforeseen: earlyEnd},
	{name: "linsert", data: list, send: `LINSERT list BEFORE m{1000000} v`},
	{name: "lpop-count", data: list, send: `LPOP list {1000000}`},
	{name: "ltrim", data: list, send: `LTRIM list 0 9`},
	{name: "lrem", data: repeats, send: `LREM repeats 0 a`},

	{name: "zrange", data: zset, send: `ZRANGE zset 0 -1 WITHSCORES`},
	{name: "zrange-offset", data: zset, send: `ZRANGEBYSCORE zset -inf +inf LIMIT {999000} 10`},
	{name: "zmscore-wide", data: zset, send: `ZMSCORE zset 300000*(m#)`},
	{name: "zrangestore", data: zset, send: `ZRANGESTORE other zset 0 {300000}`},
	{name: "zpopmin-count", data: zset, send: `ZPOPMIN zset {300000}`},
	{name: "zremrangebyrank", data: zset, send: `ZREMRANGEBYRANK zset 0 -11`},
	{name: "zremrangebyscore", data: zset, send: `ZREMRANGEBYSCORE zset -inf {900000}`},
	{name: "zremrangebylex", data: lex, send: `ZREMRANGEBYLEX lex - [m9`},
	{name: "geosearch", data: geo, send: `GEOSEARCH geo FROMLONLAT 10.5 50.5 BYRADIUS 200 km ASC COUNT 10`},

	{name: "xrange", data: stream, send: `XRANGE stream - +`},
	{name: "xread", data: stream, send: `XREAD STREAMS stream 0`},
	{name: "xinfo-full", data: stream, send: `XINFO STREAM stream FULL COUNT 0`},
	{name: "xreadgroup", data: stream, send: `XREADGROUP GROUP g c STREAMS stream >`},
	{name: "xdel-wide", data: stream, send: `XDEL stream 300000*(#-0)`},
	{name: "xtrim", data: stream, send: `XTRIM stream MAXLEN 10`},
	{name: "xpending-idle", data: pending, send: `XPENDING pending g IDLE 86400000 - + 10`, unforeseen: earlyEnd},
	{name: "xautoclaim", data: pending, send: `XAUTOCLAIM pending g other 0 0 COUNT {300000}`},
	{name: "xack-wide", data: pending, send: `XACK pending g 300000*(#-0)`},
	{name: "xadd-delref", data: pending, send: `XADD pending DELREF MAXLEN 10 * f v`, since: version{8, 2}},
	{name: "xgroup-delconsumer", data: pending, send: `XGROUP DELCONSUMER pending g c`},
	{name: "xgroup-destroy", data: pending, send: `XGROUP DESTROY pending g`},

	{name: "argetrange", data: array, send: `ARGETRANGE array 1 {1000000}`, since: version{8, 8}},
	{name: "argrep", data: array, send: `ARGREP array - + GLOB *absent*`, since: version{8, 8}},
	{name: "ardelrange", data: array, send: `ARDELRANGE array 10 {1000000}`, since: version{8, 8}},

	{name: "get-huge", data: blob, send: `GET blob`, unforeseen: valueSize},
	{name: "getrange-huge", data: blob, send: `GETRANGE blob 0 -1`, unforeseen: valueSize},
	{name: "bitcount", data: blob, send: `BITCOUNT blob`},
	{name: "digest", data: blob, send: `DIGEST blob`, since: version{8, 4}},
	{name: "bitop", data: blob, send: `BITOP NOT other blob`},
	{name: "getdel-huge", data: blob, send: `GETDEL blob`, unforeseen: valueSize},
	{name: "hget-huge", data: field, send: `HGET field f`, unforeseen: valueSize},
	{name: "lcs", data: texts, send: `LCS text1 text2 LEN`, since: version{7, 0}},
	{name: "pfcount-many", data: counters, send: `PFCOUNT 3000*(h#)`},
	{name: "pfmerge-many", data: counters, send: `PFMERGE other 3000*(h#)`},

	{name: "srandmember-repeats", data: small, send: `SRANDMEMBER small -{1000000}`},
	{name: "pipeline-of-reads", data: small, send: `200*(HGETALL medium;)`},
	{name: "multi-of-reads", data: small, send: `MULTI; 200*(HGETALL medium;) EXEC`},

	{name: "eval-loop", data: empty, send: `EVAL "for i=1,tonumber(ARGV[1]) do end" 0 {30000000}`, unforeseen: runtimeLua},
	{name: "echo-huge", data: empty, send: `ECHO {200000000B}`},
	{name: "set-huge", data: empty, send: `SET other {200000000B}`},
	{name: "setrange-far", data: empty, send: `SETRANGE other {200000000} x`},
	{name: "setbit-far", data: empty, send: `SETBIT other {1600000000} 1`},
	{name: "bitfield-far", data: empty, send: `BITFIELD other SET u8 {1600000000} 1`},
	{name: "sadd-wide", data: empty, send: `SADD other 300000*(m#)`},
	{name: "zadd-wide", data: empty, send: `ZADD other 300000*(# m#)`},
	{name: "mset-wide", data: empty, send: `MSET 300000*(k# v)`},
	{name: "restore", data: empty, send: `RESTORE other 0 $setDump`},
	{name: "multi-of-writes", data: empty, send: `MULTI; 300000*(SET k# v;) EXEC`},
}
