package topology

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/resp"
)

// Kind is a way to deploy Redis.
type Kind string

// The kinds of deployment.
const (
	Standalone Kind = "standalone"
	Sentinel   Kind = "sentinel"
	Cluster    Kind = "cluster"
)

// Layout is a deployment's servers at one moment.
type Layout struct {
	Kind Kind
	// Shards is ordered by lowest slot. There is exactly one unless Kind is Cluster.
	Shards []Shard
	// TLS goes with every address here: shard.Primary.Options(layout.TLS).
	TLS *tls.Config
	// UnservedSlots counts the slots of a Cluster that no primary owns.
	UnservedSlots int

	owners *slotOwners
}

// Shard is a primary and the replicas that follow it. Each address carries the
// login and database that were configured. A Cluster's replica serves keys only
// after READONLY. For Standalone, Primary is the server given, whatever its role.
type Shard struct {
	Primary  address.Address
	Replicas []address.Address
}

// Node returns the primary in the form that an Endpoint dials.
func (s Shard) Node() Node { return Node{Network: s.Primary.Network, Addr: s.Primary.Addr} }

// ReplicaNodes is Node for the replicas.
func (s Shard) ReplicaNodes() []Node {
	nodes := make([]Node, len(s.Replicas))
	for i, replica := range s.Replicas {
		nodes[i] = Node{Network: replica.Network, Addr: replica.Addr}
	}
	return nodes
}

// ShardOf returns the index in Shards of the shard that holds key, or -1.
func (l *Layout) ShardOf(key []byte) int {
	return (&Map{owners: l.owners}).NodeOf(Slot(key))
}

// Discover looks once at cfg.Upstream, using cfg.UpstreamTLS, cfg.Sentinel and
// cfg.Timeouts.Connect. A tool with flags of its own fills in config.Default().
func Discover(ctx context.Context, cfg *config.Config) (*Layout, error) {
	endpoint, err := Upstream(cfg)
	if err != nil {
		return nil, err
	}
	return endpoint.Discover(ctx)
}

// Discover looks once at the deployment. Unlike a Tracker it must be able to log in.
func (e *Endpoint) Discover(ctx context.Context) (*Layout, error) {
	if e.sentinels != nil {
		return e.discoverBySentinels(ctx)
	}
	seed := e.seed()
	var found inspection
	var replicas []Node
	err := e.Visit(ctx, seed, func(ctx context.Context, client *redis.Client) (err error) {
		if found, err = inspect(ctx, client, seed); err == nil && found.view == nil {
			_, replicas, _ = askRole(ctx, client) // the server is of use without them
		}
		return err
	})
	switch {
	case found.mode == modeCluster && resp.KindOf(err).Rejected():
		return nil, clusterDenied(seed, err)
	case redis.HasErrorPrefix(err, "NOAUTH"):
		return nil, explained{err, seed.Addr + " needs a password (NOAUTH): give it in the address, as in redis://user:password@host:port"}
	case err != nil:
		return nil, fmt.Errorf("%s: %w", seed.Addr, err)
	case found.mode == modeSentinel:
		return nil, sentinelAsServer(seed, found.masterName)
	case found.view == nil:
		return e.layout(Standalone, shardView{primary: seed, replicas: replicas}), nil
	}

	surveyor := newSurveyor(e, found.view)
	defer surveyor.close()
	_ = surveyor.survey(ctx) // if no other node answers, the seed's view stands
	view := surveyor.view
	if len(view.shards) == 0 {
		return nil, fmt.Errorf("%s is a node of a Cluster in which no slot is assigned", seed.Addr)
	}
	layout := e.layout(Cluster, view.shards...)
	layout.owners = &view.owners
	for _, owner := range view.owners {
		if owner < 0 {
			layout.UnservedSlots++
		}
	}
	return layout, nil
}

// Locate returns the configured server, or the primary that the sentinels name.
// It does not connect to that node.
func (e *Endpoint) Locate(ctx context.Context) (Node, error) {
	if e.sentinels == nil {
		return e.seed(), nil
	}
	watching, stop := context.WithCancel(ctx)
	el := startElection(watching, e, zap.NewNop())
	el.settle(ctx)
	stop()
	el.running.Wait()
	if err := ctx.Err(); err != nil {
		return Node{}, err
	}
	return el.snapshot().winner(time.Now())
}

func (e *Endpoint) discoverBySentinels(ctx context.Context) (*Layout, error) {
	primary, err := e.Locate(ctx)
	if err != nil {
		return nil, err
	}
	replicas, err := e.confirm(ctx, primary)
	if err != nil {
		return nil, err
	}
	return e.layout(Sentinel, shardView{primary: primary, replicas: replicas}), nil
}

func (e *Endpoint) layout(kind Kind, shards ...shardView) *Layout {
	layout := &Layout{Kind: kind, TLS: e.TLS}
	for _, view := range shards {
		shard := Shard{Primary: e.at(view.primary)}
		for _, replica := range view.replicas {
			shard.Replicas = append(shard.Replicas, e.at(replica))
		}
		layout.Shards = append(layout.Shards, shard)
	}
	return layout
}
