package command

func serverCommands() rows {
	return join(connectionCommands(), pubSubCommands(), scriptCommands(), adminCommands(), clusterCommands())
}

func connectionCommands() rows {
	return join(
		admin("PING -1").whileSubscribed(),
		named("ECHO 2"),
		admin("AUTH -2").role(RoleAuth),
		admin("HELLO -1").role(RoleHello),
		admin("SELECT 2").role(RoleSelect),
		admin("RESET 1").role(RoleReset).whileSubscribed(),
		admin("QUIT -1").role(RoleQuit).whileSubscribed(),
		admin("POST -1, HOST: -1").role(RoleHTTP),
		admin("READONLY 1, READWRITE 1, ASKING 1").role(RoleReadMode),
		admin("WAIT 3, WAITAOF 4").role(RoleWait).notOnCluster(),
		admin("MONITOR 1").role(RoleMonitor).notOnCluster(),
		admin("SYNC 1, PSYNC -3, REPLCONF -1").role(RoleTunnel).notOnCluster(),
		named("MULTI 1").role(RoleMulti),
		named("EXEC 1").role(RoleExec),
		named("DISCARD 1").role(RoleDiscard),
		admin("WATCH -2").role(RoleWatch).keys(allKeys),
		admin("UNWATCH 1").role(RoleUnwatch),
		container("CLIENT", -2,
			admin("ID 2").role(RoleClientID),
			admin("NO-EVICT 3, IMPORT-SOURCE 3").role(RoleSticky),
			admin("CAPA -3").role(RoleCapabilities),
			admin("CACHING 3, GETREDIR 2, TRACKINGINFO 2").role(RoleSticky),
			admin("PAUSE -3, UNPAUSE 2").role(RolePause).everywhere(),
			admin("NO-TOUCH 3").role(RoleNoTouch),
			admin("SETNAME 3").role(RoleSetName),
			admin("GETNAME 2").role(RoleGetName),
			admin("SETINFO 4").role(RoleSetInfo),
			admin("MAINT_NOTIFICATIONS -2").role(RoleMaintNotifications),
			admin("REPLY 3").role(RoleReplyMode),
			admin("TRACKING -3").role(RoleTracking).notOnCluster(),
			admin("INFO 2").role(RoleClientInfo),
			admin("LIST -2").role(RoleClientList),
			admin("KILL -3").role(RoleClientKill),
			admin("UNBLOCK -3").role(RoleClientUnblock)),
	)
}

func pubSubCommands() rows {
	return join(
		named("PUBLISH 3").flags(Write),
		named("SPUBLISH 3").flags(Write).keys(oneKey),
		admin("SUBSCRIBE -2").subscription(RoleSubscribe, PlainChannels),
		admin("PSUBSCRIBE -2").subscription(RoleSubscribe, PatternChannels),
		admin("SSUBSCRIBE -2").subscription(RoleSubscribe, ShardChannels).keys(allKeys),
		admin("UNSUBSCRIBE -1").subscription(RoleUnsubscribe, PlainChannels),
		admin("PUNSUBSCRIBE -1").subscription(RoleUnsubscribe, PatternChannels),
		admin("SUNSUBSCRIBE -1").subscription(RoleUnsubscribe, ShardChannels).keys(allKeys),
		container("PUBSUB", -2,
			admin("CHANNELS -2, SHARDCHANNELS -2").spread(SpreadAllUnion),
			admin("NUMSUB -2, SHARDNUMSUB -2").spread(SpreadAllCounts),
			admin("NUMPAT 2").spread(SpreadAllSum)),
	)
}

func scriptCommands() rows {
	declared := noKeys.then(counted(2, 1))
	return join(
		join(
			grows("EVAL -3", runsScript).script(ScriptText), reads("EVAL_RO -3").script(ScriptText),
			grows("EVALSHA -3", runsScript).script(ScriptSHA), reads("EVALSHA_RO -3").script(ScriptSHA),
			grows("FCALL -3", runsScript), reads("FCALL_RO -3"),
		).flags(Script).keys(declared),
		container("SCRIPT", -2,
			named("LOAD 3").flags(Write).everywhere().script(ScriptText),
			named("FLUSH -2").flags(Write).everywhere(),
			admin("EXISTS -3").spread(SpreadAllAnd),
			admin("KILL 2").exclusive().spread(SpreadAllAny),
			admin("DEBUG -3").role(RoleScriptDebug).notOnCluster(),
			admin("SHOW 3")),
		container("FUNCTION", -2,
			named("LOAD -3, DELETE 3, FLUSH -2, RESTORE -3").flags(Write).everywhere(),
			admin("KILL 2").exclusive().spread(SpreadAllAny),
			admin("STATS 2").exclusive(), // like KILL, it must not wait behind the function
			admin("DUMP 2, LIST -2")),
	)
}

func adminCommands() rows {
	return join(
		admin("INFO -1, TIME 1, ROLE 1, LASTSAVE 1, LOLWUT -1"),
		admin("BGSAVE -1, BGREWRITEAOF 1").spread(SpreadAllSame),
		admin("SAVE 1").exclusive().everywhere(),
		admin("PFSELFTEST 1").exclusive(),
		admin("SHUTDOWN -1, FAILOVER -1, REPLICAOF 3, SLAVEOF 3").exclusive().notOnCluster(),
		grows("DEBUG -2", changesAnything).keys(noKeys).flags(Admin).exclusive().localOnly("enable-debug-command"),
		container("COMMAND", -1, admin("COUNT 2, DOCS -2, GETKEYS -3, GETKEYSANDFLAGS -3, INFO -2, LIST -2")),
		container("CONFIG", -2,
			admin("GET -3"),
			admin("SET -4").flags(ChangesLogins).exclusive().everywhere().localOnly(protectedConfigs),
			admin("RESETSTAT 2, REWRITE 2").everywhere()),
		container("ACL", -2,
			admin("CAT -2, DRYRUN -4, GENPASS -2, GETUSER 3, LIST 2, LOG -2, USERS 2, WHOAMI 2"),
			admin("SAVE 2").everywhere(),
			admin("SETUSER -3, DELUSER -3, LOAD 2").flags(ChangesLogins).exclusive().everywhere()),
		container("MODULE", -2,
			admin("LIST 2"),
			admin("LOAD -3, LOADEX -3, UNLOAD 3").exclusive().everywhere().localOnly("enable-module-command")),
		container("MEMORY", -2,
			reads("USAGE -3").keys(secondKey).cost(memoryUsage),
			admin("DOCTOR 2, MALLOC-STATS 2, STATS 2"),
			admin("PURGE 2").everywhere()),
		container("LATENCY", -2,
			admin("DOCTOR 2, GRAPH 3, HISTOGRAM -2, HISTORY 3, LATEST 2"),
			admin("RESET -2").spread(SpreadAllSum)),
		container("SLOWLOG", -2, admin("GET -2"), admin("LEN 2").spread(SpreadAllSum), admin("RESET 2").everywhere()),
		container("COMMANDLOG", -2, admin("GET 4"), admin("LEN 3").spread(SpreadAllSum), admin("RESET 3").everywhere()),
		container("HOTKEYS", -2, admin("GET 2, RESET 2, START -2, STOP 2").notOnCluster()),
	)
}

func clusterCommands() rows {
	return join(
		writes("TRIMSLOTS -5", changesAnything).keys(noKeys).flags(Admin).exclusive().notOnCluster(),
		container("CLUSTER", -2,
			admin("KEYSLOT 3"),
			admin("COUNTKEYSINSLOT 3, GETKEYSINSLOT 4").spread(SpreadBySlotArg),
			admin("SLOTS 2").spread(SpreadClusterSlots),
			admin("SHARDS 2").spread(SpreadClusterShards),
			admin("NODES 2").spread(SpreadClusterNodes),
			admin("INFO 2").spread(SpreadClusterInfo),
			admin("MYID 2, MYSHARDID 2").spread(SpreadClusterMyID),
			admin("REPLICAS 3, SLAVES 3").spread(SpreadClusterReplicas),
			admin("LINKS 2, COUNT-FAILURE-REPORTS 3, SLOT-STATS -4, GETSLOTMIGRATIONS 2").notOnCluster(),
			admin("ADDSLOTS -3, ADDSLOTSRANGE -4, DELSLOTS -3, DELSLOTSRANGE -4, FLUSHSLOTS 2, SETSLOT -4").notOnCluster(),
			admin("MEET -4, FORGET 3, REPLICATE -3, BUMPEPOCH 2, SET-CONFIG-EPOCH 3, SAVECONFIG 2").notOnCluster(),
			admin("FAILOVER -2, RESET -2, MIGRATION -4, MIGRATESLOTS -4, CANCELSLOTMIGRATIONS 2").exclusive().notOnCluster(),
			writes("FLUSHSLOT -3", changesAnything).keys(noKeys).flags(Admin).exclusive().notOnCluster(),
			admin("SYNCSLOTS -3").role(RoleTunnel).notOnCluster()),
	)
}
