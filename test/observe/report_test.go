package observe

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestReportMergesProxiesAndGatesAPipeline(t *testing.T) {
	t.Parallel()
	server, a := harness.Front(t, harness.Options{Config: "mode: observe"})
	b := harness.Start(t, harness.Options{Upstream: server.Addr, Config: "mode: observe"})
	report := func(flags ...string) harness.Result {
		return harness.Run(t, append([]string{"report", a.Admin, "http://" + b.Admin + "/"}, flags...)...)
	}
	equal(t, "exit code with no hits", report("--fail-on", "would_block").Code, 0)

	fill(t, redistest.Dial(t, server.Addr), "HSET", "cart:42", 10001)
	for _, proxy := range []*harness.Proxy{a, b} {
		expect(t, dialAs(t, proxy, "checkout"), "*20002", "HGETALL", "cart:42")
	}
	table := report("--fail-on", "blocked,would_block")
	equal(t, "exit code", table.Code, 3)
	contains(t, table.Stdout, "2 proxies", "2 would_block", "would_block big_read HGETALL cart:42 0 hash 10,001", "2 checkout", "Replace HGETALL")
	equal(t, "exit code for another action", report("--fail-on", "blocked").Code, 0)
	equal(t, "exit code for a misspelt action", report("--fail-on", "would-blok").Code, 2)

	var merged hits.Snapshot
	if err := json.Unmarshal([]byte(report("--format", "json").Stdout), &merged); err != nil {
		t.Fatal(err)
	}
	equal(t, "hits in JSON", merged.Keys[0].Actions[hits.WouldBlock], 2)
	rows, err := csv.NewReader(strings.NewReader(report("--format", "csv", "--by", "pattern").Stdout)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	contains(t, strings.Join(rows[1], ","), "would_block,big_read,HGETALL,cart:*,0,hash,10001")

	b.Stop()
	partial := report("--fail-on", "blocked")
	equal(t, "exit code with a proxy down", partial.Code, 1)
	contains(t, partial.Stdout+partial.Stderr, "1 would_block", b.Admin)
}

func TestPrintedExemptionsLetTodaysTrafficThrough(t *testing.T) {
	t.Parallel()
	const policy = "rules: {big_read: {max_elements: 100}, big_value: {action: block, max_bytes: 20KiB}, denied: {commands: [randomkey, config get, strlen]}}\n"
	server, proxy := harness.Front(t, harness.Options{Config: policy})
	direct, odd, value := redistest.Dial(t, server.Addr), "a[1]*\\ \"\xff\n", strings.Repeat("v", 30000)
	for _, key := range []string{"cart:1", "cart:2", odd, "untouched"} {
		fill(t, direct, "HSET", key, 200)
	}
	fill(t, direct, "SADD", "tags", 200)
	fill(t, direct, "SADD", "few", 2)
	fill(t, direct, "RPUSH", "list", 200)
	traffic := [][]string{
		{"HGETALL", "cart:1"}, {"HGETALL", "cart:2"}, {"HVALS", odd}, {"SUNION", "few", "tags"}, {"SORT", "list", "ALPHA"}, {"SRANDMEMBER", "few", "-500"},
		{"KEYS", "cart:*"}, {"SET", "blob", value}, {"MSET", "small", "v", "blob", value}, {"RANDOMKEY"}, {"CONFIG", "GET", "port"}, {"STRLEN", "blob"},
	}
	conn := proxy.Dial()
	for _, args := range traffic {
		expect(t, conn, "-BIGKEY", args...)
	}

	printed := harness.Run(t, "report", proxy.Admin, "--exemptions")
	equal(t, "errors", printed.Stderr, "")
	conn = harness.Start(t, harness.Options{Upstream: server.Addr, Config: policy + printed.Stdout}).Dial()
	for _, args := range traffic {
		if reply := conn.Do(args...); reply[0] == '-' {
			t.Errorf("%.40q: %s under:\n%s", args, reply, printed.Stdout)
		}
	}
	expect(t, conn, "-BIGKEY", "HGETALL", "untouched")
	expect(t, conn, "-BIGKEY", "KEYS", "*")
	expect(t, conn, "-BIGKEY", "SET", "other", value)
}

func TestExemptionsFollowAChangeOfPolicy(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: "mode: observe\nrules: {big_read: {max_elements: 100}}"})
	direct, conn := redistest.Dial(t, server.Addr), proxy.Dial()
	for key, length := range map[string]int{"plain": 200, "queued": 200, "long": 2000} {
		fill(t, direct, "HSET", key, length)
	}
	fill(t, direct, "RPUSH", "list", 2000)
	harness.Must(t, conn, "HGETALL plain ; HGETALL long ; KEYS * ; LRANGE list 0 149 ; MULTI ; HGETALL queued ; EXEC")

	expectKeys := func(want ...string) (printed string) {
		t.Helper()
		printed = harness.Run(t, "report", proxy.Admin, "--exemptions").Stdout
		equal(t, "exemptions in:\n"+printed, strings.Count(printed, "- rule:"), len(want))
		for _, key := range want {
			contains(t, printed, "key: "+strconv.Quote(key))
		}
		return printed
	}
	paginate := func(maxElements int, pageBytes, more string) {
		t.Helper()
		_, before := proxy.Get("/api/v1/policy")
		proxy.Reload(fmt.Sprintf("rules: {keys: {action: paginate}, big_read: {action: paginate, max_elements: %d}, paginate_max_bytes: %s}\n%s", maxElements, pageBytes, more))
		harness.Eventually(t, "the policy is in force", func() bool {
			_, now := proxy.Get("/api/v1/policy")
			return now != before
		})
	}
	expectKeys("plain", "long", `\*`, "list", "queued")
	paginate(100, "1MiB", "")
	expectKeys("queued")
	paginate(150, "70KiB", "") // the range fits, though its list does not
	expect(t, conn, "-BIGKEY", "HGETALL", "long")
	expectKeys("long", "queued")
	paginate(150, "1MiB", "")
	paginate(150, "1MiB", expectKeys("queued"))
	expectKeys()
}
