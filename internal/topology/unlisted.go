package topology

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Unlisted is a server that belongs to a deployment, but that its Layout leaves out.
type Unlisted struct {
	Node
	Down bool // by the word of the others; its address may have gone to another server since
}

// Unlisted returns the servers that serve nothing at present: those that are down, replicas that
// have yet to copy anything, and a Cluster's primaries with no slot. Where the Cluster or the
// sentinels will not tell, it returns none.
func (e *Endpoint) Unlisted(ctx context.Context, layout *Layout) []Unlisted {
	switch layout.Kind {
	case Cluster:
		return e.unlistedInCluster(ctx, layout)
	case Sentinel:
		return e.unlistedBySentinels(ctx, layout.Shards[0])
	}
	return nil
}

func (e *Endpoint) unlistedInCluster(ctx context.Context, layout *Layout) (found []Unlisted) {
	for _, shard := range layout.Shards {
		err := e.Visit(ctx, shard.Node(), func(ctx context.Context, client *redis.Client) error {
			view, err := askView(ctx, client, shard.Node())
			if err != nil {
				return err
			}
			for _, m := range parseMembers(client.ClusterNodes(ctx).Val()) {
				if !view.ids[m.id] && m.host != "" && !m.is("handshake") {
					found = append(found, Unlisted{tcpNode(m.host, m.port), m.is("fail") || m.is("fail?") || m.is("noaddr")})
				}
			}
			return nil
		})
		if err == nil {
			break
		}
	}
	return found
}

func (e *Endpoint) unlistedBySentinels(ctx context.Context, shard Shard) (found []Unlisted) {
	var replicas []any
	for _, addr := range e.Address.Sentinels {
		err := e.sentinels.Visit(ctx, Node{Network: "tcp", Addr: addr}, func(ctx context.Context, client *redis.Client) (err error) {
			replicas, err = client.Do(ctx, "SENTINEL", "REPLICAS", e.Address.MasterName).Slice()
			return err
		})
		if err == nil {
			break
		}
	}
	for _, replica := range replicas {
		node := tcpNode(field[string](replica, "ip"), field[string](replica, "port"))
		if !slices.Contains(shard.ReplicaNodes(), node) && node != shard.Node() {
			found = append(found, Unlisted{node, strings.Contains(field[string](replica, "flags"), "s_down")})
		}
	}
	return found
}
