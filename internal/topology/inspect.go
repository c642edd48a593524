package topology

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
)

// The modes that a server gives in its reply to HELLO.
const (
	modeCluster  = "cluster"
	modeSentinel = "sentinel"
)

// askMode returns "standalone", "cluster" or "sentinel".
func askMode(ctx context.Context, client *redis.Client) (string, error) {
	hello, err := client.Do(ctx, "HELLO", 2).Result()
	if !resp.KindOf(err).Forbidden() {
		return field[string](hello, "mode"), err
	}
	info := client.InfoMap(ctx, "server")
	return cmp.Or(info.Item("Server", "redis_mode"), info.Item("Server", "server_mode")), info.Err() // the second is Valkey's
}

// askRole returns the replicas that follow a node, and whether it is a primary.
func askRole(ctx context.Context, client *redis.Client) (isPrimary bool, replicas []Node, err error) {
	role, err := client.Do(ctx, "ROLE").Result()
	if resp.KindOf(err).Forbidden() {
		// ROLE is in @admin and @dangerous, while every user may run HELLO.
		hello, err := client.Do(ctx, "HELLO", 2).Result()
		return field[string](hello, "role") == "master", nil, err
	}
	for _, replica := range item[[]any](role, 2) {
		replicas = append(replicas, tcpNode(item[string](replica, 0), item[string](replica, 1)))
	}
	return item[string](role, 0) == "master", replicas, err
}

func tcpNode(host, port string) Node {
	return Node{Network: "tcp", Addr: net.JoinHostPort(host, port)}
}

// askMasterName returns the name of a master that a sentinel watches, or "".
func askMasterName(ctx context.Context, client *redis.Client) string {
	masters := client.Do(ctx, "SENTINEL", "MASTERS").Val()
	return field[string](item[[]any](masters, 0), "name")
}

// sentinelAsServer explains that the address of a server names a sentinel.
func sentinelAsServer(node Node, masterName string) error {
	if masterName == "" {
		masterName = "MASTER_NAME"
	}
	return fmt.Errorf("%s is a sentinel, not a Redis server: give it as redis+sentinel://%s/%s",
		node.Addr, node.Addr, url.PathEscape(masterName))
}

// clusterDenied explains that a Cluster will not show its slots to the proxy.
func clusterDenied(node Node, cause error) error {
	return explained{cause, fmt.Sprintf("%s is a Cluster node, and respguard may not read its slots: put a user and "+
		"password that may run CLUSTER SLOTS in the upstream address, as in redis://user:password@%s", node.Addr, node.Addr)}
}

// explained gives an error a clearer text than the server's, and still unwraps to the original.
type explained struct {
	cause error
	text  string
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
