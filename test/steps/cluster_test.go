package steps

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestStepsOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	for _, node := range cluster.Primaries {
		harness.Must(t, redistest.Dial(t, node.Addr), "ACL SETUSER noscripts on >password ~* +@all -eval")
	}
	proxy := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr, Config: inSteps})
	c, noScripts := proxy.Dial(), proxy.Dial()
	harness.Must(t, noScripts, "AUTH noscripts password")

	var values strings.Builder
	for i := 1; i <= 200; i++ {
		c.Do("SET", fmt.Sprint("k", i), strconv.Itoa(1000+i))
		fmt.Fprintf(&values, "$4\r\n%d\r\n", 1000+i)
	}
	harness.Expect(t, c, "MGET"+names("k", 201)+" ; EXISTS"+names("k", 300), array(201)+values.String()+"$-1\r\n", integer(200))

	// The key {b} is in slot 3300, on the first node.
	from, to := redistest.Dial(t, cluster.Primaries[0].Addr), redistest.Dial(t, cluster.Primaries[1].Addr)
	idOf := func(node *redistest.Conn) string { return strings.Fields(node.Do("CLUSTER", "MYID"))[1] }
	fill(from, "zset", "{b}", 20_000)
	first := 1
	check := func(when string) {
		for _, client := range []*redistest.Conn{c, noScripts} {
			want := array(100) + fmt.Sprintf("$%d\r\nm%d\r\n", len(strconv.Itoa(first))+1, first)
			replies := harness.Ask(t, client, fmt.Sprintf("ZRANGE {b} 0 99 ; ZREMRANGEBYSCORE {b} -inf (%d", first+2500))
			if !strings.HasPrefix(replies[0], want) || replies[1] != integer(2500) {
				t.Fatalf("%s: %.60q", when, replies)
			}
			first += 2500
		}
	}
	check("at rest")
	harness.Must(t, to, "CLUSTER SETSLOT 3300 IMPORTING "+idOf(from))
	harness.Must(t, from, "CLUSTER SETSLOT 3300 MIGRATING "+idOf(to))
	harness.Must(t, from, fmt.Sprintf("MIGRATE 127.0.0.1 %d {b} 0 20000", cluster.Primaries[1].Port))
	check("while the slot migrates")
	for _, node := range []*redistest.Conn{to, from} {
		harness.Must(t, node, "CLUSTER SETSLOT 3300 NODE "+idOf(to))
	}
	check("once it has moved")
	harness.Eventually(t, "a hit for each command", func() bool { return proxy.Metric("respguard_guard_hits_total", `action="rewritten"`) == 14 })
}
