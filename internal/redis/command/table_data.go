package command

func dataCommands() rows {
	return join(keyCommands(), stringCommands(), hashCommands(), listCommands(), setCommands(),
		sortedSetCommands(), geoCommands(), streamCommands(), arrayCommands(), vectorSetCommands())
}

func keyCommands() rows {
	return join(
		reads("TYPE 2, EXPIRETIME 2, PEXPIRETIME 2"),
		reads("TTL 2, PTTL 2").flags(Varies),
		reads("EXISTS -2, TOUCH -2").keys(allKeys).spread(SpreadSplitSum).paged(byOperands),
		reads("DUMP 2").cost(wholeValue),
		reads("KEYS 2").keys(noKeys).spread(SpreadAllUnion).cost(keyspace).paged(byCursor("SCAN", TakeEach, ReplyArray)),
		reads("SCAN -2").keys(noKeys).spread(SpreadScan).cost(scanStep(1)),
		reads("CLUSTERSCAN -2").notOnCluster().cost(scanStep(1)),
		reads("RANDOMKEY 1").flags(Varies).keys(noKeys).spread(SpreadAllAny),
		reads("DBSIZE 1").keys(noKeys).spread(SpreadAllSum),
		reads("SORT_RO -2").cost(sorting),
		grows("SORT -2", replacesAll).keys(oneKey.then(sortDestination)).cost(sorting),
		writes("DEL -2", deletes).keys(allKeys).spread(SpreadSplitSum).cost(deletion),
		writes("UNLINK -2", deletes).keys(allKeys).spread(SpreadSplitSum),
		writes("DELEX -2", trims).cost(plainDeletion),
		writes("PERSIST 2", nil),
		writes("EXPIRE -3, PEXPIRE -3", expires).cost(expiryNow),
		writes("EXPIREAT -3", expires).cost(expiryAt(1000)),
		writes("PEXPIREAT -3", expires).cost(expiryAt(1)),
		grows("RENAME 3", renames(true)).keys(twoKeys),
		grows("RENAMENX 3", renames(false)).keys(twoKeys),
		grows("COPY -3", copies).keys(twoKeys).cost(copying),
		grows("MOVE 3", moves),
		grows("RESTORE -4, RESTORE-ASKING -4", replacesFirst).values(valueAt(3)),
		writes("MIGRATE -6", trims).keys(noKeys.then(migrateKeys)).exclusive().notOnCluster().cost(migration),
		writes("FLUSHALL -1, FLUSHDB -1", changesAnything).keys(noKeys).exclusive().everywhere().cost(flush),
		grows("SWAPDB 3", changesAnything).keys(noKeys).everywhere(),
		container("OBJECT", -2, reads("ENCODING 3, FREQ 3, IDLETIME 3, REFCOUNT 3").flags(Varies).keys(secondKey)),
	)
}

func stringCommands() rows {
	return ofType(String,
		reads("STRLEN 2").flags(ReplyIsLength),
		reads("GET 2").cost(wholeString(CostlyRead)).paged(byRange),
		reads("GETRANGE 4, SUBSTR 4").cost(stringRange).paged(byRange),
		reads("DIGEST 2").cost(alwaysProbed(wholeString(CostlyRead))),
		reads("BITCOUNT -2").cost(alwaysProbed(stringRange)),
		reads("GETBIT 3, BITPOS -3, BITFIELD_RO -2"),
		reads("MGET -2").keys(allKeys).flags(ReplyPerKey).spread(SpreadSplitList).cost(severalStrings).paged(byOperands),
		reads("LCS -3").keys(twoKeys).cost(commonSubsequence),
		reads("STRALGO -2").keys(noKeys.then(stralgoKeys)).cost(commonSubsequence),
		writes("SET -3", setsStrings).values(valueAt(2)),
		writes("GETSET 3", setsStrings).values(valueAt(2)).cost(wholeString(CostlyWrite)),
		writes("SETEX 4, PSETEX 4", setsStrings).values(valueAt(3)),
		writes("MSET -3", setsStrings).keys(keysAt(1, -1, 2)).values(afterEachKey).spread(SpreadSplitPairs),
		writes("SETNX 3", addsValues).values(valueAt(2)),
		writes("MSETNX -3", addsValues).keys(keysAt(1, -1, 2)).values(afterEachKey),
		writes("MSETEX -4", replacesAll).keys(noKeys.then(counted(1, 2))).values(afterEachKey),
		writes("INCR 2, DECR 2, INCRBY 3, DECRBY 3, INCRBYFLOAT 3, INCREX -2", nil),
		writes("GETEX -2, GETDEL 2", nil).cost(wholeString(CostlyWrite)),
		writes("DELIFEQ 3", nil), // like GETDEL, it fails on a collection
		inserts("APPEND 3", valueAt(2)).flags(ReplyIsLength),
		grows("SETRANGE 4", extends(1)).values(valueAt(3)).cost(extension(1)).flags(ReplyIsLength),
		grows("SETBIT 4", extends(8)).cost(extension(8)),
		grows("BITFIELD -2", replacesFirst).cost(fieldExtension),
		grows("PFADD -2", countsDistinct).operands(afterKey),
		grows("BITOP -4", replacesFirst).keys(keysAt(2, -1, 1)).cost(bitOperation),
		grows("PFMERGE -2", replacesFirst).keys(allKeys).cost(sketchUnion(CostlyWrite)),
		reads("PFCOUNT -2").keys(allKeys).cost(sketchUnion(CostlyRead)),
		writes("PFDEBUG -3", nil).keys(secondKey).flags(Admin),
	)
}

func hashCommands() rows {
	return ofType(Hash,
		reads("HLEN 2").flags(ReplyIsLength),
		reads("HGET 3, HEXISTS 3, HSTRLEN 3"),
		reads("HMGET -3").operands(afterKey).paged(byOperands),
		reads("HTTL -5, HPTTL -5, HEXPIRETIME -5, HPEXPIRETIME -5").flags(Varies).operands(afterWord("FIELDS")),
		readsAll("HGETALL 2", "HSCAN or HMGET", byCursor("HSCAN", TakePairs, ReplyMap)),
		readsAll("HKEYS 2", "HSCAN", byCursor("HSCAN", TakeFields, ReplyArray)),
		readsAll("HVALS 2", "HSCAN or HMGET", byCursor("HSCAN", TakeValues, ReplyArray)),
		reads("HRANDFIELD -2").flags(Varies).cost(random("WITHVALUES")),
		reads("HSCAN -3").cost(scanStep(2)),
		inserts("HSET -4, HMSET -4, HSETNX 4", members(2, 2, 0)),
		inserts("HINCRBY 4, HINCRBYFLOAT 4", members(2, 2, 0)),
		inserts("HSETEX -6", members(2, 2, 0).after(fieldsKeyword)),
		writes("HDEL -3", removesArguments).operands(afterKey),
		writes("HGETDEL -5", removesArguments).operands(afterWord("FIELDS")),
		writes("HEXPIRE -6, HPEXPIRE -6, HEXPIREAT -6, HPEXPIREAT -6, HGETEX -5", expires).operands(afterWord("FIELDS")),
		writes("HPERSIST -5", nil).operands(afterWord("FIELDS")),
	)
}

func listCommands() rows {
	return ofType(List,
		reads("LLEN 2").flags(ReplyIsLength),
		reads("LINDEX 3"),
		reads("LRANGE 4").cost(listRange).paged(byRange),
		reads("LPOS -3").cost(listPosition),
		inserts("LPUSH -3, RPUSH -3, LPUSHX -3, RPUSHX -3", items(2)).flags(ReplyIsLength),
		inserts("LINSERT 5", items(4)).cost(listSearch),
		grows("LSET 4", overwritesItem).values(valueAt(3)),
		writes("LPOP -2, RPOP -2", pops).cost(pop),
		writes("LMPOP -4", trims).keys(noKeys.then(counted(1, 1))).cost(multiPop(1, "LEFT", "RIGHT")),
		writes("LREM 4", trims).cost(listSearch),
		writes("LTRIM 4", trims).cost(listTrim).paged(byRange),
		grows("LMOVE 5, RPOPLPUSH 3", movesElement).keys(twoKeys),
		writes("BLPOP -3", popsOne).keys(keysAt(1, -2, 1)).blocking(popServedKey("LPOP")),
		writes("BRPOP -3", popsOne).keys(keysAt(1, -2, 1)).blocking(popServedKey("RPOP")),
		writes("BLMPOP -5", trims).keys(noKeys.then(counted(2, 1))).blocking(popServedBatch("LMPOP")).
			cost(multiPop(2, "LEFT", "RIGHT")),
		grows("BLMOVE 6", movesElement).keys(twoKeys).blocking(withoutTimeout("LMOVE")),
		grows("BRPOPLPUSH 4", movesElement).keys(twoKeys).blocking(withoutTimeout("RPOPLPUSH")),
	)
}

func setCommands() rows {
	return ofType(Set,
		reads("SCARD 2").flags(ReplyIsLength),
		reads("SISMEMBER 3"),
		reads("SMISMEMBER -3").operands(afterKey).paged(byOperands),
		readsAll("SMEMBERS 2", "SSCAN or SISMEMBER", byCursor("SSCAN", TakeEach, ReplySet)),
		reads("SRANDMEMBER -2").flags(Varies).cost(random("")),
		reads("SSCAN -3").cost(scanStep(2)),
		reads("SUNION -2").keys(allKeys).cost(setAlgebra(Sum, 1)),
		reads("SINTER -2").keys(allKeys).cost(setAlgebra(Smallest, 1)),
		reads("SDIFF -2").keys(allKeys).cost(setAlgebra(Whole, 1)),
		reads("SINTERCARD -3").keys(noKeys.then(counted(1, 1))).cost(intersectionSize),
		stores("SUNIONSTORE -3").keys(allKeys).cost(setAlgebra(Sum, 2)),
		stores("SINTERSTORE -3").keys(allKeys).cost(setAlgebra(Smallest, 2)),
		stores("SDIFFSTORE -3").keys(allKeys).cost(setAlgebra(Whole, 2)),
		inserts("SADD -3", members(2, 1, 0)),
		writes("SREM -3", removesArguments).operands(afterKey),
		writes("SPOP -2", pops).cost(pop),
		grows("SMOVE 4", movesElement).keys(twoKeys),
	)
}

func sortedSetCommands() rows {
	sources, stored := noKeys.then(counted(1, 1)), oneKey.then(counted(2, 1))
	return ofType(SortedSet,
		reads("ZCARD 2").flags(ReplyIsLength),
		reads("ZCOUNT 4, ZLEXCOUNT 4, ZSCORE 3, ZRANK -3, ZREVRANK -3"),
		reads("ZMSCORE -3").operands(afterKey).paged(byOperands),
		reads("ZRANGE -4").cost(sortedRange(rangeForm{key: 1, open: true})).paged(byRange),
		reads("ZREVRANGE -4").cost(sortedRange(rangeForm{key: 1, reverse: true})).paged(byRange),
		reads("ZRANGEBYSCORE -4").cost(sortedRange(rangeForm{key: 1, by: byScore})).paged(byRange),
		reads("ZREVRANGEBYSCORE -4").cost(sortedRange(rangeForm{key: 1, by: byScore, reverse: true})).paged(byRange),
		reads("ZRANGEBYLEX -4").cost(sortedRange(rangeForm{key: 1, by: byLex})).paged(byRange),
		reads("ZREVRANGEBYLEX -4").cost(sortedRange(rangeForm{key: 1, by: byLex, reverse: true})).paged(byRange),
		stores("ZRANGESTORE -5").keys(twoKeys).cost(sortedRange(rangeForm{key: 2, open: true})),
		reads("ZRANDMEMBER -2").flags(Varies).cost(random("WITHSCORES")),
		reads("ZSCAN -3").cost(scanStep(2)),
		reads("ZUNION -3").keys(sources).cost(sortedAlgebra(Sum, 1)),
		reads("ZINTER -3").keys(sources).cost(sortedAlgebra(Smallest, 1)),
		reads("ZDIFF -3").keys(sources).cost(sortedAlgebra(Whole, 1)),
		reads("ZINTERCARD -3").keys(sources).cost(intersectionSize),
		stores("ZUNIONSTORE -4").keys(stored).cost(sortedAlgebra(Sum, 2)),
		stores("ZINTERSTORE -4").keys(stored).cost(sortedAlgebra(Smallest, 2)),
		stores("ZDIFFSTORE -4").keys(stored).cost(sortedAlgebra(Whole, 2)),
		inserts("ZADD -4", members(2, 2, 1).after(addOptions)),
		inserts("ZINCRBY 4", members(2, 2, 1)),
		writes("ZREM -3", removesArguments).operands(afterKey),
		writes("ZREMRANGEBYRANK 4", trims).cost(sortedTrim(byRank)).paged(byRange),
		writes("ZREMRANGEBYSCORE 4", trims).cost(sortedTrim(byScore)).paged(byRange),
		writes("ZREMRANGEBYLEX 4", trims).cost(sortedTrim(byLex)).paged(byRange),
		writes("ZPOPMIN -2, ZPOPMAX -2", pops).cost(pop),
		writes("ZMPOP -4", trims).keys(sources).cost(multiPop(1, "MIN", "MAX")),
		writes("BZPOPMIN -3", popsOne).keys(keysAt(1, -2, 1)).blocking(popServedKey("ZPOPMIN")),
		writes("BZPOPMAX -3", popsOne).keys(keysAt(1, -2, 1)).blocking(popServedKey("ZPOPMAX")),
		writes("BZMPOP -5", trims).keys(noKeys.then(counted(2, 1))).blocking(popServedBatch("ZMPOP")).
			cost(multiPop(2, "MIN", "MAX")),
	)
}

func geoCommands() rows {
	return ofType(SortedSet,
		reads("GEODIST -4"),
		reads("GEOHASH -2, GEOPOS -2").operands(afterKey).paged(byOperands),
		reads("GEOSEARCH -7").cost(geoSearch(CostlyRead, 1)),
		reads("GEORADIUS_RO -6").cost(geoRadius(CostlyRead, 6)),
		reads("GEORADIUSBYMEMBER_RO -5").cost(geoRadius(CostlyRead, 5)),
		grows("GEORADIUS -6", replacesAll).keys(oneKey.then(geoDestination(6))).cost(geoRadius(CostlyWrite, 6)),
		grows("GEORADIUSBYMEMBER -5", replacesAll).keys(oneKey.then(geoDestination(5))).cost(geoRadius(CostlyWrite, 5)),
		stores("GEOSEARCHSTORE -8").keys(twoKeys).cost(geoSearch(CostlyWrite, 2)),
		inserts("GEOADD -5", members(2, 3, 2).after(addOptions)),
	)
}

func streamCommands() rows {
	return ofType(Stream,
		reads("XLEN 2").flags(ReplyIsLength),
		reads("XRANGE -4").cost(streamRange(2, 3)).paged(byRange),
		reads("XREVRANGE -4").cost(streamRange(3, 2)).paged(byRangeBackward),
		reads("XPENDING -3").flags(Varies).cost(pendingRange),
		reads("XREAD -4").keys(noKeys.then(streamKeys)).blocking(withoutBlock).cost(streamTail),
		writes("XREADGROUP -7", nil).keys(noKeys.then(streamKeys)).blocking(withoutBlock).cost(streamTail),
		grows("XADD -5", appendsEntry).values(oneElement(3)),
		writes("XDEL -3", removesArguments).operands(afterKey),
		writes("XDELEX -5, XACKDEL -6", removesArguments).operands(afterWord("IDS")),
		writes("XTRIM -4", trims).cost(streamTrim).paged(byRange),
		writes("XACK -4", nil).operands(from(3)),
		writes("XNACK -7", nil).operands(afterWord("IDS")),
		writes("XCLAIM -6", nil).operands(from(5)),
		writes("XAUTOCLAIM -6", nil).cost(claimStep),
		writes("XSETID -3, XCFGSET -2, XIDMPRECORD 5", nil),
		container("XGROUP", -2,
			writes("CREATE -5, CREATECONSUMER 5, SETID -5", nil).keys(secondKey),
			writes("DELCONSUMER 5", nil).keys(secondKey).cost(consumerRemoval),
			writes("DESTROY 4", nil).keys(secondKey).cost(groupRemoval)),
		container("XINFO", -2,
			reads("CONSUMERS 4, GROUPS 3").flags(Varies).keys(secondKey),
			reads("STREAM -3").keys(secondKey).cost(streamInfo)),
	)
}

func arrayCommands() rows {
	return ofType(Array,
		reads("ARCOUNT 2").flags(ReplyIsLength),
		reads("ARLEN 2, ARNEXT 2, ARGET 3, ARINFO -2"),
		reads("ARMGET -3").operands(afterKey).paged(byOperands),
		reads("ARGETRANGE 4").cost(arrayRange),
		reads("ARSCAN -4").cost(arrayScan),
		reads("ARGREP -6, AROP -5").cost(arraySearch),
		reads("ARLASTITEMS -3").cost(arrayTail),
		inserts("ARSET -4", items(3)),
		inserts("ARINSERT -3", items(2)),
		inserts("ARMSET -4", members(2, 2, 0)),
		grows("ARRING -4", replacesFirst).values(items(3)),
		writes("ARDEL -3", removesArguments).operands(afterKey),
		writes("ARDELRANGE -4", trims),
		writes("ARSEEK 3", nil),
	)
}

func vectorSetCommands() rows {
	return ofType(VectorSet,
		reads("VCARD 2").flags(ReplyIsLength),
		reads("VDIM 2, VEMB -3, VGETATTR 3, VINFO 2, VISMEMBER 3, VLINKS -3"),
		reads("VRANDMEMBER -2").flags(Varies).cost(random("")),
		reads("VRANGE -4").cost(vectorRange),
		reads("VSIM -4").exclusive().cost(similarity), // runs in a thread, with its caller blocked
		inserts("VADD -5", oneElement(2)),
		writes("VREM 3", removesArguments),
		writes("VSETATTR 4", nil).values(valueAt(3)),
	)
}
