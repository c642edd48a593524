package check

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/tools/listing"
)

// slowFork is the pause above which a snapshot's fork is worth a warning.
const slowFork = 100 * time.Millisecond

func (r *Report) identity(f *facts, isPrimary bool) {
	product, version := "Redis", cmp.Or(f.info["redis_version"], f.hello["version"])
	if f.hello["server"] == "valkey" || f.info["valkey_version"] != "" {
		product, version = "Valkey", cmp.Or(f.info["valkey_version"], f.hello["version"])
	}
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	switch {
	case len(f.hello) == 0:
		r.add(Fail, "version", "%s %s does not answer HELLO, which the proxy needs", product, version).Fix = "upgrade to Redis 6.2 or later"
	case err != nil || major < 6 || major == 6 && minor < 2:
		r.add(Warn, "version", "%s %s is older than any that respguard is tested with", product, version).Fix = "upgrade to Redis 6.2 or later"
	default:
		r.add(OK, "version", "%s %s", product, version)
	}

	switch {
	case f.role() == "master":
		r.add(OK, "role", "primary (master)")
	case isPrimary:
		r.add(Warn, "role", "replica: it turns clients' writes away").Fix = "unless that is meant, give the primary's address, or the sentinels'"
	default:
		r.add(OK, "role", "replica")
	}
	if f.info["loading"] == "1" {
		r.add(Warn, "role", "it is still loading its data, and answers most commands with LOADING")
	}
}

func (r *Report) settings(f *facts, cfg *config.Config) {
	r.lazyfree(f)
	r.slowlog(f, cfg)
	r.eviction(f)
	r.persistence(f)
	r.limits(f, cfg)
}

func configSet(name, value string) string {
	return fmt.Sprintf("CONFIG SET %s %s, and the same in redis.conf", name, value)
}

func (r *Report) lazyfree(f *facts) {
	off := lazyfree.Off(f.settings)
	switch {
	case len(f.settings) == 0:
		r.add(Warn, "lazyfree", "not checked, since CONFIG GET is not available to this login").Fix = parametersToSet(lazyfree.Names(lazyfree.Settings()))
	case len(off) == 0:
		r.add(OK, "lazyfree", "Redis frees big keys in the background")
	}
	for _, setting := range off {
		r.add(Warn, "lazyfree", "%s is no: %s", setting.Name, setting.Stall).Fix = "respguard check --fix, or " + configSet(setting.Name, "yes")
	}
}

func (r *Report) eviction(f *facts) {
	policy := cmp.Or(f.settings["maxmemory-policy"], f.info["maxmemory_policy"])
	limit := listing.Bytes(cmp.Or(f.settings.number("maxmemory"), f.info.number("maxmemory")))
	switch {
	case policy == "":
		r.add(Note, "eviction", "not checked, since neither CONFIG GET nor INFO tells this login")
	case limit == 0:
		r.add(Warn, "eviction", "maxmemory is not set (maxmemory-policy %s): a key can grow until the kernel kills Redis", policy).
			Fix = configSet("maxmemory", "SIZE")
	case policy == "noeviction":
		r.add(Note, "eviction", "maxmemory-policy is noeviction: once big keys fill %v, every client's writes fail", limit).
			Fix = "if the data is a cache, " + configSet("maxmemory-policy", "allkeys-lfu")
	default:
		r.add(Note, "eviction", "maxmemory-policy is %s at %v: one big write or reply can evict many small keys", policy, limit).
			Fix = "cap writes with rules.big_value: {action: block}"
	}
	if limit > 0 && f.info.number("used_memory") > int64(limit)/10*9 {
		r.add(Warn, "eviction", "more than 90%% of maxmemory is in use").Fix = "raise maxmemory, or find what fills it with respguard scan"
	}
}

func (r *Report) persistence(f *facts) {
	appendOnly := f.settings["appendonly"] == "yes" || f.info["aof_enabled"] == "1"
	snapshots := f.settings["save"] != ""
	var kinds []string
	if snapshots {
		kinds = append(kinds, fmt.Sprintf("snapshots (save %s)", f.settings["save"]))
	}
	if appendOnly {
		kinds = append(kinds, fmt.Sprintf("append-only file (appendfsync %s)", cmp.Or(f.settings["appendfsync"], "unknown")))
	}
	switch {
	case len(kinds) > 0:
		r.add(Note, "persistence", "%s: while Redis forks to save, writes to big keys copy their memory", strings.Join(kinds, " and ")).
			Fix = "keep maxmemory below 75% of the machine's memory, or save on a replica"
	case len(f.settings) > 0:
		r.add(OK, "persistence", "off: no snapshots and no append-only file")
	default:
		r.add(Note, "persistence", "not checked, since CONFIG GET is not available to this login")
	}

	if appendOnly && f.settings["appendfsync"] == "always" {
		r.add(Warn, "persistence", "appendfsync is always: every client waits while a big write reaches the disk").
			Fix = "if a second of writes may be lost in a crash, " + configSet("appendfsync", "everysec")
	}
	for _, name := range []string{"aof-rewrite-incremental-fsync", "rdb-save-incremental-fsync"} {
		if len(kinds) > 0 && f.settings[name] == "no" {
			r.add(Warn, "persistence", "%s is no: a big file reaches the disk in one burst", name).Fix = configSet(name, "yes")
		}
	}
	if fork := time.Duration(f.info.number("latest_fork_usec")) * time.Microsecond; fork > slowFork {
		r.add(Warn, "persistence", "the last fork stalled Redis for %v", fork.Round(time.Millisecond)).
			Fix = "shrink the data (respguard scan finds the big keys), or save on a replica"
	}
	if f.info["rdb_last_bgsave_status"] == "err" || f.info["aof_last_write_status"] == "err" {
		r.add(Warn, "persistence", "the last save failed, and Redis may refuse writes").Fix = "see the server's log; look for a full disk or too little memory to fork"
	}
}

// limits reports settings that the proxy itself is sensitive to.
func (r *Report) limits(f *facts, cfg *config.Config) {
	if limit := config.Size(f.settings.number("proto-max-bulk-len")); limit > 0 && limit < cfg.Limits.MaxBulkBytes {
		r.add(Warn, "limits", "proto-max-bulk-len (%v) is below limits.max_bulk_bytes (%v): Redis closes a connection that carries a longer argument",
			limit, cfg.Limits.MaxBulkBytes).Fix = fmt.Sprintf("set limits.max_bulk_bytes to %v", limit)
	}
	var hard, soft int64
	if _, err := fmt.Sscanf(f.settings["client-output-buffer-limit"], "normal %d %d", &hard, &soft); err == nil && hard+soft > 0 && cfg.Sharing {
		r.add(Warn, "limits", "client-output-buffer-limit is set for normal clients: one big reply can close a connection that many clients share").
			Fix = configSet("client-output-buffer-limit", strconv.Quote("normal 0 0 0"))
	}
	if f.settings.number("list-compress-depth") > 0 {
		r.add(Note, "limits", "list-compress-depth is set: MEMORY USAGE understates lists, so max_bytes may catch one only after its first read")
	}
}
