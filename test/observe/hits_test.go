package observe

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestAHitLeadsToItsClientAndItsFix(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{})
	direct := redistest.Dial(t, server.Addr)
	expect(t, direct, "+OK", "ACL", "SETUSER", "shop", "on", ">hunter2", "~*", "+@all")
	expect(t, direct, "+OK", "SELECT", "3")
	fill(t, direct, "HSET", "cart:42", 10001)
	fill(t, direct, "SADD", "visitors", 10001)
	document := `{"private":"` + strings.Repeat("x", 20000) + `"}`
	expect(t, direct, "+OK", "SET", "catalog", document, "EX", "1000")

	conn := dialAs(t, proxy, "checkout")
	conn.Do("CLIENT", "SETINFO", "LIB-NAME", "redis-py") // only from 7.2
	expect(t, conn, "+OK", "AUTH", "shop", "hunter2")
	expect(t, conn, "+OK", "SELECT", "3")
	expect(t, conn, "-BIGKEY", "hgetall", "cart:42")
	proxy.WaitLog(harness.Fields{
		"msg": "big key", "action": "blocked", "rule": "big_read", "command": "HGETALL", "key": "cart:42", "db": 3, "type": "hash", "elements": 10001,
		"client": conn.NetConn.LocalAddr().String(), "client_name": "checkout", "user": "shop", "count": 1,
	})
	pipeline(conn, 249, func(int) []string { return []string{"HGETALL", "cart:42"} })
	pipeline(conn, 10, func(int) []string { return []string{"GET", "catalog"} })
	expect(t, conn, "-BIGKEY", "KEYS", "cart:*")
	expect(t, conn, ":1", "DEL", "visitors")

	cart := waitEntry(t, proxy, "cart:42", lookedUp)
	sender := cart.Uses[0].Clients[0]
	equal(t, "cart", fmt.Sprintln(cart.Pattern, cart.DB, cart.Type, cart.Elements, *cart.TTLMillis, cart.Actions), "cart:* 3 hash 10001 -1 map[blocked:250]\n")
	equal(t, "its client", fmt.Sprintln(sender.Name, sender.User, sender.Addresses), "checkout shop [{127.0.0.1 250}]\n")
	contains(t, strings.Join(cart.Advice, " "), "HSCAN", "buckets", "no TTL")
	catalog := waitEntry(t, proxy, "catalog", lookedUp)
	equal(t, "catalog", fmt.Sprint(catalog.Bytes, catalog.Served, *catalog.TTLMillis > 900_000), fmt.Sprint(len(document), 10*len(document), true))
	contains(t, strings.Join(catalog.Advice, " "), "JSON")
	waitEntry(t, proxy, "visitors", func(e *hits.Entry) bool { return e.Gone && e.Actions[hits.Rewritten] == 1 })
	equal(t, "metric", proxy.Metric(hitsTotal, `rule="big_read"`, `action="blocked"`), 250)

	proxy.Stop()
	equal(t, "blocked reads logged", logged(proxy, harness.Fields{"action": "blocked", "key": "cart:42"}), 250)
	equal(t, "big replies logged", logged(proxy, harness.Fields{"action": "observed", "command": "GET", "type": "string", "bytes": len(document)}), 10)
	equal(t, "KEYS logged", logged(proxy, harness.Fields{"action": "blocked", "rule": "keys", "key": "cart:*"}), 1)
	equal(t, "DEL logged", logged(proxy, harness.Fields{"action": "rewritten", "rule": "big_del", "command": "DEL", "key": "visitors"}), 1)
	if log := proxy.Stderr(); strings.Contains(log, "hunter2") || strings.Contains(log, "private") || strings.Count(log, "\n") > 30 {
		t.Errorf("the log has a secret, a value or too many lines:\n%s", log)
	}
}

func TestAQueueThatOnlyGrowsIsCalledOut(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	conn := proxy.Dial()
	fill(t, conn, "RPUSH", "queue:mail", 10001)
	waitEntry(t, proxy, "queue:mail", func(e *hits.Entry) bool {
		expect(t, conn, ":", "RPUSH", "queue:mail", "job")
		expect(t, conn, "-BIGKEY", "LRANGE", "queue:mail", "0", "-1")
		return e.Growth != nil && e.Growth.Elements > 0 && strings.Contains(strings.Join(e.Advice, " "), "consumers lag")
	})
}

func TestManyBigKeysFloodNothing(t *testing.T) {
	t.Parallel()
	const keys = 20000
	server, proxy := harness.Front(t, harness.Options{Config: "big: {string_bytes: 100}"})
	expect(t, redistest.Dial(t, server.Addr), "+OK", "DEBUG", "POPULATE", strconv.Itoa(keys), "page", "200")
	conn := proxy.Dial()
	pipeline(conn, keys+1, func(i int) []string {
		if i == keys/2 {
			return []string{"KEYS", "needle"}
		}
		return []string{"GET", "page:" + strconv.Itoa(i%keys+i/keys*keys/2)}
	})
	equal(t, "metric", proxy.Metric(hitsTotal, `action="observed"`), keys)
	s := snapshot(t, proxy)
	equal(t, "first entry", s.Keys[0].Key, "needle")
	equal(t, "bounded table", len(s.Keys) <= 501 && len(s.Patterns) == 2, true)

	proxy.Stop()
	equal(t, "hits logged", logged(proxy, harness.Fields{"action": "observed"}), keys)
	equal(t, "block logged", logged(proxy, harness.Fields{"action": "blocked", "key": "needle"}), 1)
	if lines := len(proxy.Logs(nil)); lines > 200 {
		t.Errorf("%d log lines", lines)
	}
}

func TestHotKeysAndMissesComeFromTraffic(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	conn := proxy.Dial()
	expect(t, conn, "+OK", "SET", "banner", "hello")
	pipeline(conn, 30000, func(i int) []string {
		if i%2 == 0 { // a rhythm that a fixed stride would fall for
			return []string{"GET", "banner"}
		}
		return []string{"GET", "user:" + strconv.Itoa(i)}
	})
	s := snapshot(t, proxy)
	if len(s.Hot) != 1 || s.Hot[0].Key != "banner" || s.Hot[0].Share < 0.3 || s.Hot[0].Share > 0.7 {
		t.Errorf("hot keys: %+v", s.Hot)
	}
	if len(s.Misses) != 1 || s.Misses[0].Pattern != "user:*" || s.Misses[0].MissShare != 1 {
		t.Errorf("miss patterns: %+v", s.Misses)
	}
}

func TestRedactedNamesAppearNowhere(t *testing.T) {
	t.Parallel()
	const key = "inbox:alice@example.com"
	server, proxy := harness.Front(t, harness.Options{Config: "redact_keys: true\nlog: {level: debug}"})
	direct := redistest.Dial(t, server.Addr)
	fill(t, direct, "SADD", key, 10001)
	conn := proxy.Dial()
	expect(t, conn, "-BIGKEY", "SMEMBERS", key)
	expect(t, conn, "-BIGKEY", "KEYS", key+"*")
	pipeline(conn, 2000, func(int) []string { return []string{"SISMEMBER", key, "x"} })
	waitEntry(t, proxy, "inbox:*", lookedUp)
	expect(t, direct, "+OK", "ACL", "SETUSER", "narrow", "on", "nopass", "~other", "+@all")
	expect(t, conn, "+OK", "AUTH", "narrow", "x")
	expect(t, conn, "-NOPERM", "SMEMBERS", key) // the probe's error may quote the key

	var all []string
	for _, path := range []string{"/", "/metrics", "/api/v1/keys", "/api/v1/stats", "/api/v1/policy"} {
		_, body := proxy.Get(path)
		all = append(all, body)
	}
	for _, flag := range []string{"--format=table", "--format=json", "--format=csv", "--exemptions"} {
		all = append(all, harness.Run(t, "report", proxy.Admin, flag).Stdout)
		contains(t, all[len(all)-1], "inbox:*")
	}
	proxy.Stop()
	for _, text := range append(all, proxy.Stderr()) {
		if strings.Contains(text, "alice") {
			t.Errorf("the name is in:\n%s", text)
		}
	}
}

func TestHitsNameTheirShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	last := cluster.Primaries[2]
	fill(t, redistest.Dial(t, last.Addr), "HSET", "a", 10001) // slot 15495
	proxy := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr})
	conn := proxy.Dial()
	expect(t, conn, "-BIGKEY", "HGETALL", "a")
	proxy.WaitLog(harness.Fields{"msg": "big key", "key": "a", "shard": last.Addr})
	equal(t, "shard", waitEntry(t, proxy, "a", lookedUp).Shard, last.Addr)

	pipeline(conn, 500, func(int) []string { return []string{"HGET", "a", "e1"} })
	_, stats := proxy.Get("/api/v1/stats")
	for _, primary := range cluster.Primaries {
		contains(t, stats, `"`+primary.Addr+`":`) // an idle shard is part of the skew
		commands := proxy.Metric("respguard_shard_commands_total", `shard="`+primary.Addr+`"`)
		equal(t, "is "+primary.Addr+" the busy shard", commands >= 500, primary == last)
	}
}
