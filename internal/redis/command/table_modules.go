package command

// moduleCommands lists the common module commands that keep no state on the
// connection, so that they can share one. Modules register with a loose arity
// and check it themselves; the arity here only ensures that the key is there.
func moduleCommands() rows {
	return ofType(ModuleType, jsonCommands(), searchCommands(), probabilisticCommands(), timeSeriesCommands())
}

func jsonCommands() rows {
	return join(
		reads("JSON.GET -2, JSON.TYPE -2, JSON.RESP -2, JSON.STRLEN -2, JSON.OBJKEYS -2, JSON.OBJLEN -2"),
		reads("JSON.ARRLEN -2, JSON.ARRINDEX -2"),
		reads("JSON.MGET -3").keys(keysAt(1, -2, 1)).flags(ReplyPerKey),
		reads("JSON.DEBUG -2").keys(secondKey),
		grows("JSON.SET -2, JSON.MERGE -2", replacesFirst).values(valueAt(3)),
		grows("JSON.MSET -2", replacesAll).keys(keysAt(1, -1, 3)).values(valueSpec{perKey: 2}),
		grows("JSON.ARRAPPEND -2, JSON.ARRINSERT -2, JSON.STRAPPEND -2", replacesFirst).values(oneElement(2)),
		writes("JSON.DEL -2, JSON.FORGET -2, JSON.CLEAR -2, JSON.ARRPOP -2, JSON.ARRTRIM -2", trims),
		writes("JSON.NUMINCRBY -2, JSON.NUMMULTBY -2, JSON.TOGGLE -2", nil),
	)
}

// searchCommands name an index, which is not a key.
func searchCommands() rows {
	return join(
		named("FT.SEARCH -2, FT.AGGREGATE -2, FT.HYBRID -2, FT.PROFILE -2, FT.EXPLAIN -2, FT.EXPLAINCLI -2").flags(Read),
		named("FT.INFO -2, FT._LIST -1, FT.SPELLCHECK -2, FT.TAGVALS -2, FT.DICTDUMP -2, FT.SYNDUMP -2").flags(Read),
		admin("FT.CURSOR -2"), // its cursor belongs to one server
		named("FT.CREATE -2, FT.ALTER -2, FT.ALIASADD -2, FT.ALIASDEL -2, FT.ALIASUPDATE -2").flags(Write),
		named("FT.DICTADD -2, FT.DICTDEL -2, FT.SYNUPDATE -2").flags(Write),
		writes("FT.DROPINDEX -2", changesAnything).keys(noKeys),
		reads("FT.SUGGET -2, FT.SUGLEN -2"),
		grows("FT.SUGADD -2", replacesFirst),
		writes("FT.SUGDEL -2", trims),
	)
}

func probabilisticCommands() rows {
	return join(
		reads("BF.EXISTS -2, BF.MEXISTS -2, BF.CARD -2, BF.INFO -2, BF.SCANDUMP -2"),
		grows("BF.RESERVE -2, BF.ADD -2, BF.MADD -2, BF.INSERT -2, BF.LOADCHUNK -2", replacesFirst),
		reads("CF.EXISTS -2, CF.MEXISTS -2, CF.COUNT -2, CF.INFO -2, CF.SCANDUMP -2"),
		grows("CF.RESERVE -2, CF.ADD -2, CF.ADDNX -2, CF.INSERT -2, CF.INSERTNX -2, CF.LOADCHUNK -2", replacesFirst),
		writes("CF.DEL -2, CMS.INCRBY -2, TOPK.ADD -2, TOPK.INCRBY -2, TDIGEST.ADD -2, TDIGEST.RESET -2", nil),
		reads("CMS.QUERY -2, CMS.INFO -2, TOPK.QUERY -2, TOPK.COUNT -2, TOPK.LIST -2, TOPK.INFO -2"),
		grows("CMS.INITBYDIM -2, CMS.INITBYPROB -2, TOPK.RESERVE -2, TDIGEST.CREATE -2", replacesFirst),
		grows("CMS.MERGE -2, TDIGEST.MERGE -2", replacesFirst).keys(oneKey.then(counted(2, 1))),
		reads("TDIGEST.MIN -2, TDIGEST.MAX -2, TDIGEST.QUANTILE -2, TDIGEST.CDF -2, TDIGEST.TRIMMED_MEAN -2"),
		reads("TDIGEST.RANK -2, TDIGEST.REVRANK -2, TDIGEST.BYRANK -2, TDIGEST.BYREVRANK -2, TDIGEST.INFO -2"),
	)
}

func timeSeriesCommands() rows {
	return join(
		reads("TS.GET -2, TS.RANGE -2, TS.REVRANGE -2, TS.INFO -2"),
		named("TS.MGET -2, TS.MRANGE -2, TS.MREVRANGE -2, TS.QUERYINDEX -2").flags(Read),
		grows("TS.CREATE -2, TS.ADD -2, TS.INCRBY -2, TS.DECRBY -2", replacesFirst),
		grows("TS.MADD -2", replacesAll).keys(keysAt(1, -1, 3)),
		writes("TS.ALTER -2, TS.DEL -2", trims),
		writes("TS.CREATERULE -3, TS.DELETERULE -3", nil).keys(twoKeys),
	)
}
