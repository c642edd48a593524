// Package check is `respguard check`: it reports on a configuration and the servers behind it, and
// explains what the proxy would do with a command. Only Fix changes anything on a server.
package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/tools/listing"
	"github.com/respguard/respguard/internal/topology"
)

const (
	maxParallelNodes = 16
	// minVisitTimeout is the least timeout for the questions to one server, which are many more
	// than the proxy asks.
	minVisitTimeout = 10 * time.Second
)

// discover finds the upstream's servers.
func discover(ctx context.Context, cfg *config.Config) (*topology.Endpoint, *topology.Layout, error) {
	endpoint, err := topology.Upstream(cfg)
	if err != nil {
		return nil, nil, err
	}
	layout, err := endpoint.Discover(ctx)
	slow := *endpoint // a copy, since go-redis may still be redialling through the original
	slow.Timeout = max(slow.Timeout, minVisitTimeout)
	return &slow, layout, err
}

// Servers reports on the upstream's primaries, and on the mirror. On Sentinel and Cluster it takes in
// the replicas too, since a failover makes their settings the ones that count.
func (r *Report) Servers(ctx context.Context, cfg *config.Config) {
	if endpoint, layout, err := discover(ctx, cfg); err != nil {
		r.add(Fail, "upstream", "%v", err).Fix = connectionFix(err)
	} else {
		r.upstream(ctx, cfg, endpoint, layout)
	}
	if cfg.Mirror.Address != nil {
		if err := mirror.Check(ctx, cfg); err != nil {
			r.add(Warn, "mirror", "%v", err).Fix = connectionFix(err)
		} else {
			r.add(OK, "mirror", "%v can take the copies", cfg.Mirror.Address)
		}
	}
}

func (r *Report) upstream(ctx context.Context, cfg *config.Config, endpoint *topology.Endpoint, layout *topology.Layout) {
	r.add(OK, "topology", "%v: %s", cfg.Upstream, describe(layout))
	if layout.UnservedSlots > 0 {
		r.add(Fail, "topology", "no primary serves %s", listing.Count(int64(layout.UnservedSlots), "slot")).
			Fix = "redis-cli --cluster fix"
	}

	var names []string
	var nodes []topology.Node
	for _, shard := range layout.Shards {
		nodes = append(nodes, shard.Node())
	}
	for _, shard := range layout.Shards {
		if layout.Kind != topology.Standalone {
			nodes = append(nodes, shard.ReplicaNodes()...)
		}
	}
	reports := make([]Report, len(nodes))
	var visits errgroup.Group
	visits.SetLimit(maxParallelNodes)
	for i, node := range nodes {
		names = append(names, node.Addr)
		visits.Go(func() error {
			isPrimary := i < len(layout.Shards)
			err := endpoint.Visit(ctx, node, func(ctx context.Context, client *redis.Client) error {
				return reports[i].server(ctx, client, cfg, isPrimary)
			})
			if err != nil && isPrimary {
				reports[i].add(Fail, "upstream", "a primary does not answer: %v", err).Fix = connectionFix(err)
			} else if err != nil {
				reports[i].add(Warn, "upstream", "a replica does not answer: %v", err).Fix = connectionFix(err)
			}
			return nil
		})
	}
	_ = visits.Wait() // each error has become a finding
	r.merge(names, reports)
}

func (r *Report) server(ctx context.Context, client *redis.Client, cfg *config.Config, isPrimary bool) error {
	facts, err := gather(ctx, client)
	if err != nil {
		return err
	}
	r.identity(facts, isPrimary)
	if err := r.permissions(ctx, client, cfg); err != nil {
		return err
	}
	r.settings(facts, cfg)
	return nil
}

func describe(layout *topology.Layout) string {
	var replicas int64
	for _, shard := range layout.Shards {
		replicas += int64(len(shard.Replicas))
	}
	with := listing.Count(replicas, "replica")
	switch layout.Kind {
	case topology.Cluster:
		return fmt.Sprintf("cluster of %s, with %s", listing.Count(int64(len(layout.Shards)), "shard"), with)
	case topology.Sentinel:
		return fmt.Sprintf("sentinel, primary at %s, with %s", layout.Shards[0].Primary.Addr, with)
	}
	return "standalone, with " + with
}

func connectionFix(err error) string {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case unverified:
		return "set ca to the CA that signed the server's certificate, and server_name to a name in it (under upstream_tls, sentinel or mirror.tls)"
	case redis.HasErrorPrefix(err, "WRONGPASS"):
		return "correct the user and password in the address"
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return "if the server speaks TLS, use rediss://"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "start Redis, or correct the address; --offline checks the config alone"
	}
	return ""
}
