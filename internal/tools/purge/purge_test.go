package purge

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/test/redistest"
)

func connect(t *testing.T, addr string) *keyspace.Servers {
	t.Helper()
	upstream, err := address.Parse(addr)
	if err != nil {
		t.Fatal(err)
	}
	cfg := config.Default()
	cfg.Upstream = upstream
	servers, err := keyspace.Connect(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(servers.Close)
	return servers
}

func plan(t *testing.T, servers *keyspace.Servers, keys ...string) *Plan {
	t.Helper()
	var targets []Target
	for _, key := range keys {
		targets = append(targets, Target{Key: key})
	}
	p, err := NewPlan(t.Context(), servers, targets, len(keys) == 0)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func run(ctx context.Context, servers *keyspace.Servers, p *Plan, options Options) (log string, err error) {
	var out strings.Builder
	options.Log = &out
	_, err = p.Run(ctx, servers, options)
	return out.String(), err
}

func mustPurge(t *testing.T, addr string, options Options, keys ...string) (log string) {
	t.Helper()
	servers := connect(t, addr)
	log, err := run(t.Context(), servers, plan(t, servers, keys...), options)
	if err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	return log
}

func do(t *testing.T, server *redistest.Server, args ...any) any {
	t.Helper()
	reply, err := server.Client().Do(t.Context(), args...).Result()
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return reply
}

func expectKeys(t *testing.T, server *redistest.Server, want ...string) {
	t.Helper()
	got := server.Client().Keys(t.Context(), "*").Val()
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("the keys are %q, want %q", got, want)
	}
}

func calls(t *testing.T, server *redistest.Server, command string) int {
	match := regexp.MustCompile(`cmdstat_` + command + `:calls=(\d+)`).FindStringSubmatch(server.Client().Info(t.Context(), "commandstats").Val())
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}

func addHash(t *testing.T, server *redistest.Server, key string, fields int) {
	do(t, server, "EVAL", `for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, 'v') end return 1`, 1, key, fields)
}

// addEveryType returns the keys, and the command that takes each collection apart.
func addEveryType(t *testing.T, server *redistest.Server) (keys, commands []string) {
	do(t, server, "EVAL", `
		for i = 1, 2000 do
			redis.call('HSET', 'hash', 'f\255' .. i, i); redis.call('SADD', 'set', 'm' .. i); redis.call('ZADD', 'zset', i, i)
			redis.call('RPUSH', 'list', i); redis.call('XADD', 'stream', i, 'f', i)
		end
		redis.call('XGROUP', 'CREATE', 'stream', 'group', 0)
		redis.call('SET', 'string', 'value'); redis.call('SET', 'bystander', 'value'); redis.call('SADD', '', 1)
		return redis.call('EXPIRE', 'hash', 1000)`, 0)
	do(t, server, "XREADGROUP", "GROUP", "group", "consumer", "STREAMS", "stream", ">")
	keys = []string{"hash", "set", "zset", "list", "stream", "string", ""}
	commands = []string{"hdel", "srem", "zremrangebyrank", "ltrim", "xtrim", "xack"}
	if server.AtLeast(8, 8) {
		do(t, server, "EVAL", `
			for i = 1, 2000 do redis.call('ARSET', 'array', i * 100, i) end
			for i = 1, 300 do redis.call('VADD', 'vectors', 'VALUES', 2, i, 1, i) end
			return redis.call('ARSET', 'array', '18446744073709551614', 'last')`, 0)
		keys, commands = append(keys, "array", "vectors"), append(commands, "ardel", "VREM")
	}
	return keys, commands
}

func TestUnlink(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	keys, _ := addEveryType(t, server)
	mustPurge(t, server.Addr, Options{}, append(keys, "hash", "missing", "*")...)
	expectKeys(t, server, "bystander")
	if calls(t, server, "unlink") != len(keys) || calls(t, server, "del")+calls(t, server, "renamenx") != 0 {
		t.Error("each key was not removed by one UNLINK")
	}
}

func TestBatchesForEveryType(t *testing.T) {
	for name, tc := range map[string]struct {
		args    []string
		login   string
		gradual bool
	}{
		"asked for":      {gradual: true},
		"UNLINK denied":  {args: []string{"--user", "app", "on", ">pw", "~*", "+@all", "-unlink"}, login: "app:pw@"},
		"DEL renamed":    {args: []string{"--rename-command", "DEL", ""}, gradual: true},
		"UNLINK renamed": {args: []string{"--rename-command", "UNLINK", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, tc.args...)
			keys, commands := addEveryType(t, server)
			mustPurge(t, "redis://"+tc.login+server.Addr, Options{Gradual: tc.gradual}, keys...)
			expectKeys(t, server, "bystander")
			for _, command := range commands {
				if n := calls(t, server, command); n < 2000/(maxBatch*3/2) {
					t.Errorf("%s ran %d times", command, n)
				}
			}
		})
	}
}

func TestLargeElementsGoInSmallerBatches(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	do(t, server, "EVAL", `for i = 1, 20 do redis.call('RPUSH', 'list', string.rep('x', 200000)) end return 1`, 0)
	mustPurge(t, server.Addr, Options{Gradual: true}, "list")
	if n := calls(t, server, "ltrim"); n < 20 {
		t.Errorf("LTRIM ran %d times", n)
	}
}

// interruptPurge stops a slow gradual purge of a hash once it has begun.
func interruptPurge(t *testing.T, server *redistest.Server, key string) {
	t.Helper()
	servers := connect(t, server.Addr)
	p := plan(t, servers, key)
	ctx, interrupt := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		_, err := run(ctx, servers, p, Options{Gradual: true, Rate: 20})
		done <- err
	}()
	redistest.Eventually(t, "fields are going", func() bool {
		left := server.Client().HLen(t.Context(), Tombstone(key)).Val()
		return left > 0 && left < p.Items[0].Elements
	})
	interrupt()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestTheNextRunFinishesAndEatsNoNewWrite(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, nextKeys := range [][]string{nil, {"another"}} {
		addHash(t, server, "cart", 2000)
		do(t, server, "EXPIRE", "cart", 1000)
		interruptPurge(t, server, "cart")
		expectKeys(t, server, Tombstone("cart"))
		if ttl := do(t, server, "TTL", Tombstone("cart")); ttl != int64(-1) {
			t.Errorf("the tombstone would expire in %v s, all at once", ttl)
		}

		do(t, server, "HSET", "cart", "1", "new")
		do(t, server, "SET", tombstonePrefix+"lookalike", "kept")
		mustPurge(t, server.Addr, Options{Gradual: true}, nextKeys...)
		expectKeys(t, server, "cart", tombstonePrefix+"lookalike")
		do(t, server, "FLUSHALL")
	}
}

func TestOwnTombstoneIsFoundWithoutAScan(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--rename-command", "SCAN", "")
	addHash(t, server, "cart", 2000)
	interruptPurge(t, server, "cart")
	addHash(t, server, "cart", 10)
	mustPurge(t, server.Addr, Options{Gradual: true}, "cart")
	expectKeys(t, server)
}

func TestARefusalStrandsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, rules := range []string{"~* -hdel", "~* -renamenx", "~cart"} {
		addHash(t, server, "cart", 10)
		args := []any{"ACL", "SETUSER", "app", "reset", "on", ">pw", "+@all"}
		for rule := range strings.FieldsSeq(rules) {
			args = append(args, rule)
		}
		do(t, server, args...)
		servers := connect(t, "redis://app:pw@"+server.Addr)
		log, err := run(t.Context(), servers, plan(t, servers, "cart"), Options{Gradual: true})
		if err == nil || !strings.Contains(log, "NOPERM") {
			t.Errorf("%s: got %v\n%s", rules, err, log)
		}
		expectKeys(t, server, "cart")
	}
}

func TestPurgeWorksOutOfMemory(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	keys, _ := addEveryType(t, server)
	do(t, server, "CONFIG", "SET", "maxmemory", 1)
	mustPurge(t, server.Addr, Options{Gradual: true}, keys...)
	expectKeys(t, server, "bystander")
}

func TestKeysThatChange(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	servers := connect(t, server.Addr)
	do(t, server, "SET", "reused", "value")
	p, err := NewPlan(t.Context(), servers, []Target{{Key: "reused", Type: "hash"}}, false)
	if err != nil || len(p.Items) != 0 || !strings.Contains(p.Skipped[0], "now a string") {
		t.Fatalf("got %+v, %v", p, err)
	}

	addHash(t, server, "deleted", 1)
	addHash(t, server, "replaced", 1)
	p = plan(t, servers, "deleted", "replaced")
	do(t, server, "DEL", "deleted", "replaced")
	do(t, server, "SADD", "replaced", "x")
	if log, err := run(t.Context(), servers, p, Options{Gradual: true}); err != nil || !strings.Contains(log, "already gone") {
		t.Errorf("got %v\n%s", err, log)
	}
	expectKeys(t, server, "reused")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 2, 0).Primaries
	servers := connect(t, nodes[0].Addr)
	owner := func(key string) int { return servers.Layout.ShardOf([]byte(key)) }
	keys := []string{"a", "b", "{tag}x", "x{}y", "}{", "\x00\xff"}
	for _, key := range keys {
		addHash(t, nodes[owner(key)], key, 600)
	}
	mustPurge(t, nodes[0].Addr, Options{Gradual: true}, keys...)
	expectKeys(t, nodes[0])
	expectKeys(t, nodes[1])

	// The layout goes stale: first the key has moved and its slot has not, then both have.
	from, to, slot := nodes[owner("a")], nodes[1-owner("a")], topology.Slot([]byte("a"))
	addHash(t, from, "a", 600)
	do(t, to, "CLUSTER", "SETSLOT", slot, "IMPORTING", do(t, from, "CLUSTER", "MYID"))
	do(t, from, "CLUSTER", "SETSLOT", slot, "MIGRATING", do(t, to, "CLUSTER", "MYID"))
	do(t, from, "MIGRATE", "127.0.0.1", to.Port, "a", 0, 5000)
	for _, gradual := range []bool{false, true} {
		if gradual {
			for _, node := range []*redistest.Server{to, from} {
				do(t, node, "CLUSTER", "SETSLOT", slot, "NODE", do(t, to, "CLUSTER", "MYID"))
			}
			addHash(t, to, "a", 600)
		}
		if log, err := run(t.Context(), servers, plan(t, servers, "a"), Options{Gradual: gradual}); err != nil {
			t.Fatalf("%v\n%s", err, log)
		}
		expectKeys(t, to)
	}
}

func TestTombstoneSharesTheSlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := string(rapid.SliceOf(rapid.SampledFrom([]byte("{}ab\x00\xff"))).Draw(t, "key"))
		if name := Tombstone(key); topology.Slot([]byte(name)) != topology.Slot([]byte(key)) || !tombstoneForm.MatchString(name) {
			t.Fatalf("%q has the tombstone %q", key, name)
		}
	})
}
