package advice

import "strings"

// The texts here are prose for operators; no decision about a command rests on them. None
// recommends a command whose work grows with the key, since the key is big already.

// instead is the advice on a command, whichever rule has reported it.
var instead = byCommand(map[string]string{
	"KEYS":         "Replace KEYS with SCAN, or keep the names in a set.",
	"HGETALL":      "Replace HGETALL with HMGET for known fields, or HSCAN.",
	"HKEYS, HVALS": "Replace $ with HSCAN.",
	"SMEMBERS":     "Replace SMEMBERS with SISMEMBER for a test, or SSCAN.",
	"LRANGE":       "Call LRANGE for one page at a time.",
	"ZRANGE":       "Call ZRANGE for one page at a time, or use ZSCAN.",

	"ZREVRANGE, ZRANGEBYSCORE, ZREVRANGEBYSCORE, ZRANGEBYLEX, ZREVRANGEBYLEX": "Call $ for one page at a time, and continue from the last member.",

	"XRANGE, XREVRANGE": "Give $ a COUNT, and continue from the last id.",
	"XREAD, XREADGROUP": "Give $ a COUNT of at most 1,000.",
	"XAUTOCLAIM":        "Give XAUTOCLAIM a COUNT of at most 1,000, and continue from the cursor that it returns.",

	"MGET, EXISTS, TOUCH, PFCOUNT":                "Give $ at most 1,000 keys at a time.",
	"HMGET, ZMSCORE, SMISMEMBER, GEOPOS, GEOHASH": "Give $ at most 1,000 elements at a time.",

	"DEL":               "Replace DEL with UNLINK, which frees memory in the background.",
	"DELEX":             "Replace a DELEX that has no condition with UNLINK, which frees memory in the background.",
	"FLUSHDB, FLUSHALL": "Call $ with ASYNC, which frees memory in the background.",

	"EXPIRE, PEXPIRE, EXPIREAT, PEXPIREAT": "To remove a key, use UNLINK instead of $. Run respguard check --fix, so that keys expire in the background.",

	"LTRIM, ZREMRANGEBYRANK": "Shorten it with respguard purge --keep first. Then call $ after each write, so that it has little to remove.",
	"XTRIM":                  "Shorten it with respguard purge --keep or --older-than first. Then give XTRIM a ~, which limits its work.",

	"ZREMRANGEBYSCORE, ZREMRANGEBYLEX": "Call $ often and for narrow ranges. For a backlog, use respguard purge --keep, or set rules.big_write.action to gradual.",

	"LREM, LINSERT, LPOS": "$ walks the list: keep the list short, or use a sorted set, which finds a member directly.",
	"LCS, STRALGO":        "$ takes time by the product of the two lengths: compare the strings in the application.",
	"BITOP":               "BITOP works through whole strings: split each bitmap into keys of at most 1 MiB, and combine them part by part.",

	"GEOSEARCH, GEOSEARCHSTORE, GEORADIUS, GEORADIUS_RO, GEORADIUSBYMEMBER, GEORADIUSBYMEMBER_RO": "Give $ a smaller area, or COUNT with ANY, " +
		"which stops at the first matches. COUNT alone still visits every member in the area.",

	"EVAL, EVALSHA, EVAL_RO, EVALSHA_RO, FCALL, FCALL_RO": "A script holds Redis until it ends: give each call one page of the work, " +
		"with SCAN and its kin instead of whole reads, and UNLINK instead of DEL.",
})

// insteadIfCostly is the advice on a write that did too much work. The same commands are also
// reported merely for touching a big key, and then there is nothing wrong with them.
var insteadIfCostly = byCommand(map[string]string{
	"SADD, SREM, HSET, HMSET, HDEL, ZADD, ZREM, GEOADD, LPUSH, RPUSH, LPUSHX, RPUSHX, PFADD, XDEL, XACK, XCLAIM": "Give $ at most 1,000 elements at a time, in a pipeline.",

	"MSET, MSETNX, UNLINK": "Give $ at most 1,000 keys at a time.",
	"SET, RENAME, RESTORE": "If $ replaces a big key, UNLINK that key first, or run respguard check --fix, so that Redis frees it in the background.",
	"XADD":                 "Shorten it with respguard purge --keep or --older-than first. Then give XADD's MAXLEN or MINID a ~, which limits its work.",

	"XGROUP DESTROY, XGROUP DELCONSUMER": "$ frees all its pending entries at once: first acknowledge them with XACK, 1,000 at a time.",
})

// byCommand gives each command of a list that list's text, with its own name for $.
func byCommand(groups map[string]string) map[string]string {
	texts := map[string]string{}
	for names, text := range groups {
		for name := range strings.SplitSeq(names, ", ") {
			texts[name] = strings.ReplaceAll(text, "$", name)
		}
	}
	return texts
}
