package keyspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/test/redistest"
)

var limits = listing.Limits{StringBytes: 1000, Elements: 500, CollectionBytes: 1 << 20}

func connect(t *testing.T, addr string) *Servers {
	t.Helper()
	cfg := config.Default()
	var err error
	if cfg.Upstream, err = address.Parse(addr); err != nil {
		t.Fatal(err)
	}
	servers, err := Connect(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(servers.Close)
	return servers
}

func tryScan(t *testing.T, servers *Servers, options ScanOptions) (*listing.Report, error) {
	collector := listing.NewCollector(listing.Options{Limits: limits})
	t.Cleanup(collector.Close)
	options.Limits = limits
	notes, err := servers.Scan(t.Context(), options, collector)
	r := collector.Report()
	r.Notes = notes
	return r, err
}

// expectBig scans, and compares the big keys as "db name type length".
func expectBig(t *testing.T, addr string, options ScanOptions, want ...string) *listing.Report {
	t.Helper()
	r, err := tryScan(t, connect(t, addr), options)
	var got []string
	for key := range r.Keys {
		length := key.Elements
		if key.Type == "string" {
			length = int64(key.Bytes)
		}
		got = append(got, fmt.Sprintf("%d %v %s %d", key.DB, key.Key, key.Type, length))
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v\nwant %q", got, err, want)
	}
	return r
}

func do(t *testing.T, client redis.UniversalClient, args ...any) {
	t.Helper()
	if err := client.Do(t.Context(), args...).Err(); err != nil && !errors.Is(err, redis.Nil) {
		t.Fatalf("%.50v: %v", args, err)
	}
}

func script(t *testing.T, server *redistest.Server, lua string) {
	t.Helper()
	do(t, server.Client(), "EVAL", lua, 0)
}

var bigString = strings.Repeat("x", 1001)

func TestScanFindsEveryTypeInEveryDatabase(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--list-compress-depth", "1")
	script(t, server, `
		for _, n in ipairs({500, 501}) do
			for i = 1, n do
				redis.call('HSET', 'hash:' .. n, i, ''); redis.call('SADD', 'set:' .. n, i); redis.call('ZADD', 'zset:' .. n, 0, i)
				redis.call('RPUSH', 'list:' .. n, ''); redis.call('XADD', 'stream:' .. n, i, 'f', '')
			end
		end
		for i = 1, 2000 do redis.call('SET', 'small:' .. i, i) end
		redis.call('SET', 'limit', string.rep('x', 1000))
		redis.call('HSET', 'heavy', 'f', string.rep('x', 2000000))
		redis.call('SELECT', 15)
		redis.call('SET', 'bin\0\255', string.rep('x', 1001), 'EX', 500)`)
	want := []string{
		"0 hash:501 hash 501", "0 set:501 set 501", "0 zset:501 zset 501", "0 list:501 list 501", "0 stream:501 stream 501",
		"0 heavy hash 1", `15 bin\x00\xff string 1001`,
	}
	r := expectBig(t, server.Addr, ScanOptions{}, want...)
	if r.Examined.Keys != 2013 || r.NoTTL.Keys != 6 {
		t.Errorf("examined %d keys, %d big with no TTL", r.Examined.Keys, r.NoTTL.Keys)
	}
	for key := range r.Keys {
		if key.Bytes == 0 || key.DB == 15 && (key.TTL < 400_000 || key.TTL > 500_000) {
			t.Errorf("got %+v", key)
		}
	}
	// Asking for a small key's length would count as a use of it.
	if stats := server.Client().Info(t.Context(), "commandstats").Val(); !strings.Contains(stats, "cmdstat_strlen:calls=2,") {
		t.Errorf("STRLEN was not kept to the two long strings:\n%s", stats)
	}

	expectBig(t, server.Addr, ScanOptions{Match: "*set:*"}, want[1:3]...)
	expectBig(t, server.Addr, ScanOptions{DBs: []int{15}}, want[6])

	do(t, server.Client(), "ACL", "SETUSER", "narrow", "on", ">pw", "~*", "+@all", "-memory", "-info", "-role")
	r = expectBig(t, "redis://narrow:pw@"+server.Addr, ScanOptions{}, slices.Delete(want, 5, 6)...)
	if len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "MEMORY") {
		t.Errorf("the notes are %q", r.Notes)
	}
}

func TestScanWithMemoryRenamed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--rename-command", "MEMORY", "")
	do(t, server.Client(), "SET", "big", bigString)
	want := []string{"0 big string 1001"}
	if server.AtLeast(8, 8) {
		script(t, server, `for i = 1, 501 do redis.call('ARSET', 'array', i * 1000, i); redis.call('VADD', 'vectors', 'VALUES', 2, i, 1, i) end`)
		want = append(want, "0 array array 501", "0 vectors vectorset 501")
	}
	expectBig(t, server.Addr, ScanOptions{}, want...)
}

func TestKeysThatTheUserMayNotReadAreAnError(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	do(t, server.Client(), "MSET", "mine:1", bigString, "theirs:1", bigString)
	do(t, server.Client(), "ACL", "SETUSER", "app", "on", ">pw", "~mine:*", "+@all")
	r, err := tryScan(t, connect(t, "redis://app:pw@"+server.Addr), ScanOptions{})
	if err == nil || !strings.Contains(err.Error(), "1 key could not be measured: NOPERM") || r.Big.Keys != 1 {
		t.Errorf("got %d big keys, %v", r.Big.Keys, err)
	}
}

func TestKeysThatChangeWhileMeasured(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	script(t, server, `for _, k in ipairs({'deleted', 'replaced', 'kept'}) do redis.call('RPUSH', k, 'x') end`)
	send, rounds := connect(t, server.Addr).Primaries(0), 0
	meddle := func(ctx context.Context, requests []keysize.Request) error {
		rounds++
		if rounds == 2 {
			script(t, server, `redis.call('DEL', 'deleted'); redis.call('SET', 'replaced', 'x')`)
		}
		return send(ctx, requests)
	}
	results, err := new(Measurer).Measure(t.Context(), meddle, []string{"never", "deleted", "replaced", "kept"}, false)
	if err != nil {
		t.Fatal(err)
	}
	for i, r := range results {
		if errors.Is(r.Err, keysize.ErrGone) != (i < 3) {
			t.Errorf("%s: %v", r.Key, r.Err)
		}
	}
}

func TestRateCountsKeysLookedAt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	do(t, server.Client(), "DEBUG", "POPULATE", 1000)
	databases, err := connect(t, server.Addr).Databases(t.Context(), 0, false)
	if err != nil {
		t.Fatal(err)
	}
	// The second page is an hour away, and so past the deadline.
	limiter := Pace(1000, maxPage)
	limiter.SetLimit(10.0 / 3600)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	pages := 0
	err = databases[0].Walk(ctx, "nothing", limiter, func([]string) error { pages++; return nil })
	if err == nil || pages != 1 {
		t.Errorf("%d pages, %v", pages, err)
	}
}

func TestScanThroughSentinel(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	do(t, primary.Client(), "SET", "big", bigString)
	replica := redistest.StartReplica(t, primary)
	addr := "redis+sentinel://" + redistest.StartSentinels(t, 1, "main", primary)[0].Addr + "/main"
	for server, onReplica := range map[*redistest.Server]bool{primary: false, replica: true} {
		if r := expectBig(t, addr, ScanOptions{Replicas: onReplica}, "0 big string 1001"); string(r.Shards[0].Name) != server.Addr {
			t.Errorf("scanned %v, not %s", r.Shards, server.Addr)
		}
	}
	servers := connect(t, primary.Addr)
	do(t, replica.Client(), "REPLICAOF", "127.0.0.1", redistest.FreePort(t))
	if _, err := tryScan(t, servers, ScanOptions{Replicas: true}); err == nil || !strings.Contains(err.Error(), "has no replica") {
		t.Errorf("got %v", err)
	}
}

func TestScanOfACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	defer client.Close()
	var want []string
	for i := range 20 {
		do(t, client, "SET", fmt.Sprint("k", i), bigString)
		want = append(want, fmt.Sprintf("0 k%d string 1001", i))
	}
	redistest.Eventually(t, "the replicas have every key, and are known", func() bool {
		layout := connect(t, cluster.Replicas[0].Addr).Layout
		return cluster.Replicas[0].Client().DBSize(t.Context()).Val()+cluster.Replicas[1].Client().DBSize(t.Context()).Val() == 20 &&
			!slices.ContainsFunc(layout.Shards, func(s topology.Shard) bool { return len(s.Replicas) == 0 })
	})
	for onReplica, nodes := range map[bool][]*redistest.Server{false: cluster.Primaries, true: cluster.Replicas} {
		r := expectBig(t, cluster.Replicas[0].Addr, ScanOptions{Replicas: onReplica}, want...)
		for i, shard := range r.Shards {
			if string(shard.Name) != nodes[i].Addr || shard.Keys == 0 {
				t.Errorf("shard %d is %+v, want %s", i, shard, nodes[i].Addr)
			}
		}
	}

	servers := connect(t, cluster.Primaries[0].Addr)
	cluster.Primaries[1].Kill()
	r, err := tryScan(t, servers, ScanOptions{})
	if err == nil || !strings.Contains(err.Error(), cluster.Primaries[1].Addr) || r.Big.Keys == 0 || r.Big.Keys == 20 {
		t.Errorf("with a node down: %d keys, %v", r.Big.Keys, err)
	}
}

func TestAFailedSelectIsNotAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	servers := connect(t, redistest.Start(t).Addr)
	results, err := new(Measurer).Measure(t.Context(), servers.Primaries(99), []string{"key"}, false)
	if err == nil {
		err = results[0].Err
	}
	if err == nil || !strings.Contains(err.Error(), "out of range") {
		t.Errorf("got %v", err)
	}
}
