package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func describesOneNode(t *testing.T, s site, c *redistest.Conn) {
	_, port, _ := net.SplitHostPort(s.proxy.Addr)
	for _, protocol := range []string{"2", "3"} {
		harness.Must(t, c, "HELLO "+protocol)
		for _, reply := range harness.Ask(t, c, `CLUSTER SLOTS ; CLUSTER SHARDS ; CLUSTER NODES`) {
			if !strings.Contains(reply, ":"+port) || !strings.Contains(reply, "16383") {
				t.Errorf("the proxy is not the owner of every slot in %q", reply)
			}
			for _, node := range s.Nodes() {
				if strings.Contains(reply, ":"+strconv.Itoa(node.Port)) {
					t.Errorf("%s shows in %q", node.Addr, reply)
				}
			}
		}
		if info := c.Do("CLUSTER", "INFO"); !strings.Contains(info, "cluster_state:ok") || !strings.Contains(info, "cluster_known_nodes:1\r") {
			t.Errorf("CLUSTER INFO: %q", info)
		}
	}
	harness.Expect(t, c, `CLUSTER KEYSLOT a ; READONLY ; ASKING ; GET a`, ":15495", ok, ok, "_")

	announcing := harness.Start(t, harness.Options{Upstream: s.Primaries[0].Addr, Config: "cluster: {announce: 'redis.example:7000'}"})
	got, err := announcing.Client().ClusterSlots(t.Context()).Result() //nolint:staticcheck // most clients still use it
	if err != nil || len(got) != 1 || got[0].Nodes[0].Addr != "redis.example:7000" {
		t.Errorf("with cluster.announce: %v, %v", got, err)
	}
}

// dialOnly fails the test if a client tries any address but the proxy's.
func dialOnly(t *testing.T, proxy *harness.Proxy) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr != proxy.Addr {
			t.Errorf("the client went round the proxy, to %s", addr)
			return nil, errors.New("not the proxy")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func servesPlainClient(t *testing.T, s site, _ *redistest.Conn) {
	useGoRedis(t, redis.NewClient(&redis.Options{Addr: s.proxy.Addr, Dialer: dialOnly(t, s.proxy), MaxRetries: -1, ReadTimeout: harness.Timeout}))
}

func servesClusterClient(t *testing.T, s site, _ *redistest.Conn) {
	useGoRedis(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{s.proxy.Addr}, Dialer: dialOnly(t, s.proxy), ReadOnly: true, ReadTimeout: harness.Timeout,
	}))
}

func useGoRedis(t *testing.T, client redis.UniversalClient) {
	defer client.Close()
	ctx := t.Context()
	check := func(cmd redis.Cmder, want string) {
		t.Helper()
		if got := cmd.String(); cmd.Err() != nil || !strings.HasSuffix(got, ": "+want) {
			t.Errorf("%s, want %s", got, want)
		}
	}
	if _, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range 300 {
			pipe.Set(ctx, "k"+strconv.Itoa(i), i, 0)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	check(client.Get(ctx, "k299"), "299")
	check(client.DBSize(ctx), "300")
	check(client.MGet(ctx, "k1", "k2", "k3"), "[1 2 3]")
	check(redis.NewScript("return redis.call('INCR', KEYS[1])").Run(ctx, client, []string{"k7"}), "8")
	if err := client.Watch(ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.RPush(ctx, "{a}list", "x").Err() })
		return err
	}, "{a}list"); err != nil {
		t.Error(err)
	}
	check(client.BLPop(ctx, 0, "{a}list"), "[{a}list x]")

	subscription := client.Subscribe(ctx, "go-redis")
	defer subscription.Close()
	if _, err := subscription.Receive(ctx); err != nil {
		t.Fatal(err)
	}
	check(client.Publish(ctx, "go-redis", "hello"), "1")
	if message, err := subscription.ReceiveMessage(ctx); err != nil || message.Payload != "hello" {
		t.Errorf("got %v, %v", message, err)
	}
}

// rueidis looks for a Cluster without being asked to.
func servesRueidis(t *testing.T, s site, _ *redistest.Conn) {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.proxy.Addr}, DisableCache: true})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for i := range 30 {
		key := fmt.Sprint("k", i)
		if n, err := client.Do(t.Context(), client.B().Incr().Key(key).Build()).AsInt64(); n != 1 || err != nil {
			t.Fatalf("INCR %s: %d, %v", key, n, err)
		}
	}
	if nodes := client.Nodes(); len(nodes) != 1 || nodes[s.proxy.Addr] == nil {
		t.Errorf("rueidis uses %v", nodes)
	}
}
