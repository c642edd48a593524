package observe

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// On a loaded machine any command can be slow, so these tests count only the hits on their own keys.

const (
	spin = "for i = 1, 1.5e7 do end"
	// spinOnce is slow only for the first client that sends it.
	spinOnce = "if redis.call('DEL', KEYS[1]) == 1 then " + spin + " end"
	// sortInside is slow in a command that it calls.
	sortInside = "return redis.call('SORT', KEYS[1], 'ALPHA', 'STORE', KEYS[1])"
)

func slowConfig(action string) string {
	return "rules: {slow: {action: " + action + "}, big_read: {action: off}, big_write: {action: off}, keys: {action: off}}\n"
}

// lowLimit is for commands on data, which a fast machine may get through within the default max_time.
var lowLimit = []string{"RESPGUARD_RULES_SLOW_MAX_TIME=10ms"}

func shaOf(script string) string { return redis.NewScript(script).Hash() }

// fillList makes a list, in short commands, that sortOf takes about 100 ms to sort.
func fillList(t *testing.T, conn *redistest.Conn, key string) {
	t.Helper()
	for part := range 8 {
		args := []string{"RPUSH", key}
		for i := range 10000 {
			args = append(args, strconv.Itoa((part*10000+i)*7919%80021))
		}
		expect(t, conn, ":", args...)
	}
}

func sortOf(key string) []string {
	return []string{"SORT", key, "BY", key + "*", "GET", key + "*", "STORE", "{" + key + "}:sorted"}
}

// waitSlow returns the first line of the rule slow that has the fields, and checks its duration.
func waitSlow(t *testing.T, proxy *harness.Proxy, want harness.Fields) harness.Fields {
	t.Helper()
	want["rule"], want["action"] = "slow", "observed"
	line := proxy.WaitLog(want)
	if ms, _ := strconv.ParseFloat(line.Text("duration_ms"), 64); ms < 10 {
		t.Errorf("a slow hit of %v ms: %v", ms, line)
	}
	return line
}

// settle returns once every entry that is in SLOWLOG now has been dealt with.
func settle(t *testing.T, proxy *harness.Proxy, conn *redistest.Conn) {
	t.Helper()
	name := "settle " + time.Now().Format("150405.000000")
	script := spin + " --" + name
	expect(t, conn, "$-1", "EVAL", script, "0")
	waitSlow(t, proxy, harness.Fields{"key": shaOf(script)})
}

// slowClients returns, in order, the name and any origin of the client behind each slow hit on a key.
func slowClients(t *testing.T, proxy *harness.Proxy, key string) string {
	t.Helper()
	var names []string
	for _, e := range snapshot(t, proxy).Keys {
		for _, use := range e.Uses {
			for _, sender := range use.Clients {
				if e.Key == key && use.Label == (hits.Label{Rule: "slow", Action: hits.Observed}) {
					names = append(names, slices.Repeat([]string{strings.TrimSuffix(sender.Name+"/"+string(sender.Origin), "/")}, int(sender.Hits))...)
				}
			}
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// sendInTurn has each connection send a command, a moment after the one before, and then reads the replies.
func sendInTurn(args []string, conns ...*redistest.Conn) {
	for _, conn := range conns {
		conn.Send(args...)
		time.Sleep(15 * time.Millisecond)
	}
	for _, conn := range conns {
		conn.ReadRaw()
	}
}

func TestSlowNamesTheClientOnEveryPath(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: slowConfig("log"), Env: lowLimit})
	direct := redistest.Dial(t, server.Addr)
	expect(t, direct, "+OK", "SELECT", "3")
	fillList(t, direct, "list")
	sort := redistest.Encode(sortOf("list")...)
	get := redistest.Encode("GET", "other")
	multi, exec := redistest.Encode("MULTI"), redistest.Encode("EXEC")
	longKey, wide := strings.Repeat("k", 200), slices.Repeat([]string{"x"}, 100)
	script := spin + " --" + strings.Repeat("-", 200)

	for _, c := range []struct {
		name, before, requests string
		replies                int
		want                   harness.Fields
	}{
		{name: "plain", requests: sort, replies: 1},
		{name: "pipeline", requests: strings.Repeat(get, 3000) + sort + strings.Repeat(get, 3000), replies: 6001},
		{name: "transaction", requests: multi + get + sort + exec, replies: 4},
		{name: "queued", before: "MULTI", requests: get + sort + exec, replies: 3},
		{name: "selects", before: "SELECT 0", requests: multi + redistest.Encode("SELECT", "3") + sort + exec, replies: 4},
		{name: "dedicated", before: "WATCH w", requests: sort, replies: 1},
		{name: "resp3", before: "HELLO 3", requests: sort, replies: 1},
		{
			name: "shortened", requests: redistest.Encode(slices.Concat([]string{"EVAL", script, "1", longKey}, wide)...), replies: 1,
			want: harness.Fields{"command": "EVAL", "key": shaOf(script), "script_key": longKey},
		},
		{
			name: "huge", requests: redistest.Encode("EVAL", spin, "1", "k", strings.Repeat("v", 5<<20)), replies: 1,
			want: harness.Fields{"command": "EVAL", "key": shaOf(spin), "script_key": "k"},
		},
		{
			name: "streamed", requests: redistest.Encode("SETRANGE", "long", "200000000", strings.Repeat("v", 1<<20)), replies: 1,
			want: harness.Fields{"command": "SETRANGE", "key": "long"},
		},
		{
			name: "inner", requests: redistest.Encode("EVAL", sortInside, "1", "list"), replies: 1,
			want: harness.Fields{"command": "EVAL", "key": shaOf(sortInside), "script_key": "list"},
		},
	} {
		conn := dialAs(t, proxy, c.name)
		harness.Must(t, conn, "SELECT 3")
		if c.before != "" {
			harness.Must(t, conn, c.before)
		}
		conn.Write(c.requests)
		for range c.replies {
			conn.ReadRaw()
		}
		if c.want == nil {
			c.want = harness.Fields{"command": "SORT", "key": "list"}
		}
		c.want["client_name"], c.want["client"], c.want["db"], c.want["user"], c.want["origin"] = c.name, conn.NetConn.LocalAddr(), 3, "default", ""
		waitSlow(t, proxy, c.want)
	}

	gone := dialAs(t, proxy, "gone")
	harness.Must(t, gone, "SELECT 3")
	gone.Write(sort)
	gone.Close()
	waitSlow(t, proxy, harness.Fields{"command": "SORT", "client_name": "gone"})

	own := slices.DeleteFunc(strings.Fields(slowClients(t, proxy, "list")), func(name string) bool { return name == "/external" })
	equal(t, "clients", strings.Join(own, " "), "dedicated gone pipeline plain queued resp3 selects transaction")
	if slices.ContainsFunc(snapshot(t, proxy).Keys, func(e hits.Entry) bool { return e.Key == "list" && e.Kind == hits.KindKey }) {
		t.Error("the key of a slow command is listed as a big key, which purge would remove")
	}
	equal(t, "external sorts", logged(proxy, harness.Fields{"command": "SORT", "origin": "external"}), 0)
	equal(t, "hits for EXEC", logged(proxy, harness.Fields{"command": "EXEC", "rule": "slow"}), 0)
}

func TestSlowNeverBlamesAClientThatWaited(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"tcp", "nat", "unix"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			socket := filepath.Join(t.TempDir(), "s")
			server := redistest.Start(t, "--unixsocket", socket)
			upstream := map[string]string{"tcp": server.Addr, "nat": harness.StartRelay(t, server.Addr).Addr, "unix": "unix://" + socket}[way]
			direct := redistest.Dial(t, server.Addr)
			expect(t, direct, "$-1", "EVAL", spin+" --before the start", "0")
			proxy := harness.Start(t, harness.Options{Upstream: upstream, Threads: 2, Config: slowConfig("block")})
			first, second, third := dialAs(t, proxy, "first"), dialAs(t, proxy, "second"), dialAs(t, proxy, "third")
			for _, conn := range []*redistest.Conn{first, second, third} {
				expect(t, conn, ":1", "EVAL", "return 1", "0") // opens the links
			}
			settle(t, proxy, first)

			// The direct client has no name, so only its address tells it from the others.
			harness.Must(t, direct, "SET once 1")
			sendInTurn([]string{"EVAL", spinOnce, "1", "once"}, direct, second, third)
			line := waitSlow(t, proxy, harness.Fields{"key": shaOf(spinOnce)})
			if !line.Has(harness.Fields{"origin": "external", "client": direct.NetConn.LocalAddr(), "script_key": "once", "db": ""}) {
				t.Errorf("a direct client's stall: %v", line)
			}

			harness.Must(t, direct, "SET once 1") // and it has made no mark
			sendInTurn([]string{"EVAL", spinOnce, "1", "once"}, first, third, second)
			settle(t, proxy, second)
			equal(t, "clients", slowClients(t, proxy, shaOf(spinOnce)), "/external first")
			equal(t, "clients from before the start", slowClients(t, proxy, shaOf(spin+" --before the start")), "")
		})
	}
}

func TestSlowLeavesOutWaitsAndAdministration(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{Config: slowConfig("log")})
	conn := dialAs(t, proxy, "worker")
	harness.Expect(t, conn, "BLPOP queue 0.2 ; XREAD BLOCK 200 STREAMS stream $ ; DEBUG SLEEP 0.2", "*-1", "*-1", "+OK")
	settle(t, proxy, conn)
	for _, line := range proxy.Logs(harness.Fields{"rule": "slow"}) {
		if ms, _ := strconv.ParseFloat(line.Text("duration_ms"), 64); line.Text("command") != "EVAL" && ms >= 200 {
			t.Errorf("a hit: %v", line)
		}
	}
}

func TestSlowFindsExclusiveBlockingAndAbandonedCalls(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: slowConfig("log"), Env: lowLimit})
	direct, conn := redistest.Dial(t, server.Addr), dialAs(t, proxy, "job")

	expect(t, direct, "$-1", "EVAL", "for i = 1, 1e5 do redis.call('XADD', 'events', i, 'a', 1, 'b', 2) end", "0")
	expect(t, conn, "*1", "XREAD", "BLOCK", "0", "STREAMS", "events", "0")
	waitSlow(t, proxy, harness.Fields{"command": "XREAD", "key": "events", "client_name": "job"})

	harness.Must(t, direct, "DEBUG POPULATE 400000")
	harness.Must(t, conn, "KEYS *nothing* ; FLUSHDB SYNC")
	waitSlow(t, proxy, harness.Fields{"command": "KEYS", "key": "*nothing*", "client_name": "job"})
	waitSlow(t, proxy, harness.Fields{"command": "FLUSHDB", "client_name": "job"})

	// The proxy closes a client that speaks HTTP at once, and its link, while its command still runs.
	killed := dialAs(t, proxy, "killed")
	harness.Must(t, killed, "WATCH w")
	killed.Send("EVAL", spin, "0")
	time.Sleep(5 * time.Millisecond)
	killed.Write("POST / HTTP/1.1\r\n")
	waitSlow(t, proxy, harness.Fields{"key": shaOf(spin), "client_name": "killed"})
}

func TestSlowStepNamesTheClientThatItWasFor(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: "rules: {slow: {action: block}, keys: {action: paginate}}", Env: lowLimit})
	expect(t, redistest.Dial(t, server.Addr), "$-1", "EVAL", "for i = 1, 200 do redis.call('SET', string.rep('a', 2000) .. i, 1) end", "0")
	conn, pattern := dialAs(t, proxy, "lister"), "*"+strings.Repeat("a", 100)+"b"
	expect(t, conn, "*0", "KEYS", pattern)
	waitSlow(t, proxy, harness.Fields{"command": "SCAN", "key": pattern, "origin": "probe", "client_name": "lister"})
	expect(t, conn, "*2", "SCAN", "0", "MATCH", pattern, "COUNT", "1") // no client has sent that
}

func TestSlowFindsATransactionOfShortCommands(t *testing.T) {
	t.Parallel()
	// SLOWLOG stays empty, whatever the machine's load.
	server, proxy := harness.Front(t, harness.Options{Config: slowConfig("block")}, "--slowlog-log-slower-than", "10000000")
	transaction := func(key string, commands int) string {
		return redistest.Encode("MULTI") + strings.Repeat(redistest.Encode("EVAL", "for i = 1, 2e4 do end", "1", key), commands) + redistest.Encode("EXEC")
	}
	read := func(conn *redistest.Conn, replies int) {
		for range replies {
			conn.ReadRaw()
		}
	}
	long, short := dialAs(t, proxy, "long"), dialAs(t, proxy, "short")
	for round := range 2 { // and it is not refused the second time
		key := fmt.Sprint("batch", round)
		long.Write(transaction(key, 2000))
		time.Sleep(40 * time.Millisecond)
		short.Write(redistest.Encode("MULTI") + strings.Repeat(redistest.Encode("GET", "behind"), 40) + redistest.Encode("EXEC"))
		read(long, 2002)
		read(short, 42)
		waitSlow(t, proxy, harness.Fields{"command": "EXEC", "key": key, "client_name": "long"})
	}
	equal(t, "clients that waited", slowClients(t, proxy, "behind"), "")
	proxy.WaitLog(harness.Fields{"level": "warn", "setting": "slowlog-log-slower-than"})

	// A few commands that are each in the log, and each below max_time.
	harness.Must(t, redistest.Dial(t, server.Addr), "CONFIG SET slowlog-log-slower-than 1000")
	proxy = harness.Start(t, harness.Options{Upstream: server.Addr, Config: "rules: {slow: {max_time: 150ms}}"})
	few := dialAs(t, proxy, "few")
	few.Write(redistest.Encode("MULTI") + strings.Repeat(redistest.Encode("EVAL", "for i = 1, 2.5e6 do end", "1", "sum"), 25) + redistest.Encode("EXEC"))
	read(few, 27)
	waitSlow(t, proxy, harness.Fields{"client_name": "few"})
}

func TestSlowBlockRefusesTheFirstRetry(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: slowConfig("block") + "redact_keys: true\n", Env: lowLimit})
	fillList(t, redistest.Dial(t, server.Addr), "list:17")
	conn := dialAs(t, proxy, "retries")
	settle(t, proxy, conn)

	expect(t, conn, ":", sortOf("list:17")...)
	expect(t, conn, "-BIGKEY", sortOf("list:17")...)
	expect(t, conn, ":0", sortOf("list:18")...)
	expect(t, conn, "$-1", "EVAL", spin, "1", "cart:42")
	expect(t, conn, "-BIGKEY", "EVAL", spin, "1", "cart:42")
	waitSlow(t, proxy, harness.Fields{"key": shaOf(spin), "script_key": "cart:*"})
	proxy.WaitLog(harness.Fields{"action": "blocked", "rule": "slow", "key": shaOf(spin), "script_key": "cart:*"})

	report := harness.Run(t, "report", proxy.Admin, "--fail-on", "slow")
	equal(t, "the exit code of report", report.Code, 3)
	contains(t, report.Stdout, "observed slow SORT list:* 0", "SLOWEST", " ms ", "retries")
	exemptions := harness.Run(t, "report", proxy.Admin, "--exemptions").Stdout
	contains(t, exemptions, `rule: "slow" command: "EVAL" key: "`+shaOf(spin)+`"`, `rule: "slow" command: "SORT" key: "list:*"`)
	if _, keys := proxy.Get("/api/v1/keys"); strings.Contains(keys+proxy.Stderr()+report.Stdout, "cart:42") {
		t.Error("a script's key is not redacted")
	}

	proxy.Reload(slowConfig("block") + "redact_keys: true\n" + exemptions)
	harness.Eventually(t, "the exemption to apply", func() bool { return conn.Do("EVAL", spin, "1", "cart:42") == "$-1\r\n" })
	expect(t, conn, ":", sortOf("list:17")...)
}

func TestSlowSurvivesResetRestartAndReload(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: slowConfig("log")})
	run := func(name string) {
		conn := dialAs(t, proxy, name)
		expect(t, conn, "$-1", "EVAL", spin, "0")
		waitSlow(t, proxy, harness.Fields{"client_name": name})
	}
	run("a")
	run("b")
	harness.Must(t, redistest.Dial(t, server.Addr), "SLOWLOG RESET")
	run("c")
	server.Restart()
	run("d")

	reload := func(action string) {
		before := len(proxy.Logs(harness.Fields{"msg": "config reloaded"}))
		proxy.WriteConfig(slowConfig(action))
		harness.Eventually(t, "the reload", func() bool {
			return len(proxy.Logs(harness.Fields{"msg": "config reloaded"})) > before
		})
	}
	reload("off")
	expect(t, dialAs(t, proxy, "off"), "$-1", "EVAL", spin, "0")
	reload("log")
	run("e")
	equal(t, "clients", slowClients(t, proxy, shaOf(spin)), "a b c d e")
}

func TestSlowReadsWithAClientsLogin(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Slow: true}, "--requirepass", "secret")
	direct := redistest.Dial(t, server.Addr)
	harness.Must(t, direct, "AUTH secret")
	harness.Must(t, direct, "ACL SETUSER app on >pw ~* +@all -@dangerous ; ACL SETUSER ops on >pw ~* +@all")

	app := proxy.Dial()
	harness.Must(t, app, "AUTH app pw")
	for range 3 {
		expect(t, app, "$-1", "EVAL", spin, "0")
	}
	const warning = "the rule slow cannot read SLOWLOG: give the upstream address a user who may run SLOWLOG GET"
	proxy.WaitLog(harness.Fields{"msg": warning})

	ops := proxy.Dial()
	harness.Must(t, ops, "AUTH ops pw ; CLIENT SETNAME ops")
	expect(t, ops, "$-1", "EVAL", spin+" --ops", "0")
	waitSlow(t, proxy, harness.Fields{"user": "ops", "client_name": "ops"})
	expect(t, app, "$-1", "EVAL", spin+" --app", "0")
	waitSlow(t, proxy, harness.Fields{"user": "app", "key": shaOf(spin + " --app")})

	equal(t, "warnings", len(proxy.Logs(harness.Fields{"msg": warning})), 1)
	equal(t, "external hits", logged(proxy, harness.Fields{"key": shaOf(spin), "origin": "external"}), 0)
	contains(t, direct.Do("ACL", "LOG"), "*1 *", "count :1 ")
}

func TestSlowReadsAtABoundedRate(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := harness.StartRelay(t, server.Addr)
	proxy := harness.Start(t, harness.Options{Upstream: relay.Addr, Config: "rules: {slow: {max_time: 5ms}}"})
	conn, began := proxy.Dial(), time.Now()
	for range 60 { // as if Redis were 10 ms away
		relay.HoldReplies(true)
		conn.Send("GET", "k")
		time.Sleep(10 * time.Millisecond)
		relay.HoldReplies(false)
		conn.ReadRaw()
	}
	harness.Eventually(t, "a second read of SLOWLOG", func() bool { return len(relay.Requests("SLOWLOG")) > 1 })
	if reads, most := len(relay.Requests("SLOWLOG", "GET", "4")), 2+int(time.Since(began)/(100*time.Millisecond)); reads > most {
		t.Errorf("%d reads of SLOWLOG, want at most %d", reads, most)
	}
}

func TestSlowOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0, "--cluster-node-timeout", "30000", "--lazyfree-lazy-user-del", "no")
	proxy := harness.Start(t, harness.Options{
		Upstream: cluster.Primaries[0].Addr, Env: lowLimit,
		Config: "rules: {slow: {action: log}, keys: {action: off}, big_del: {action: off}, big_write: {action: off}}",
	})
	conn, last := dialAs(t, proxy, "app"), cluster.Primaries[1]
	direct := redistest.Dial(t, last.Addr)

	// The key a is on the last node, and b on the first.
	expect(t, direct, "$-1", "EVAL", "for i = 1, 5e5 do redis.call('SADD', KEYS[1], 'm' .. i) end", "1", "a")
	expect(t, conn, ":1", "DEL", "b", "a")
	waitSlow(t, proxy, harness.Fields{"command": "DEL", "key": "a", "shard": last.Addr, "client_name": "app"})

	harness.Must(t, direct, "DEBUG POPULATE 400000 {a}")
	expect(t, conn, "*0", "KEYS", "*nothing*")
	waitSlow(t, proxy, harness.Fields{"command": "KEYS", "key": "*nothing*", "shard": last.Addr, "client_name": "app", "origin": ""})
}
