package redistest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/launch"
)

// StartReplica starts a replica of primary, with primary's password, and waits until it is in sync.
func StartReplica(t testing.TB, primary *Server, args ...string) *Server {
	t.Helper()
	own := []string{"--replicaof", launch.Host, strconv.Itoa(primary.Port)}
	if password := primary.Password(); password != "" {
		own = append(own, "--masterauth", password, "--requirepass", password)
	}
	replica := Start(t, append(own, args...)...)
	replica.awaitReply("master_link_status:up", "INFO", "replication")
	primary.awaitReply(fmt.Sprintf("port=%d,state=online", replica.Port), "INFO", "replication")
	return replica
}

// StartSentinels starts n sentinels that watch primary under name, with a majority as their quorum.
// It waits until they know each other and the replicas that primary has now, so start those first.
// Each line of config is added to their configuration files.
func StartSentinels(t testing.TB, n int, name string, primary *Server, config ...string) []*Server {
	t.Helper()
	lines := []string{
		fmt.Sprintf("sentinel monitor %s %s %d %d", name, launch.Host, primary.Port, n/2+1),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", name),
		fmt.Sprintf("sentinel failover-timeout %s 3000", name),
	}
	if password := primary.Password(); password != "" {
		lines = append(lines, fmt.Sprintf("sentinel auth-pass %s %q", name, password))
	}
	replicas := strings.Count(primary.do("INFO", "replication"), "state=online")

	sentinels := make([]*Server, n)
	for i := range sentinels {
		sentinels[i] = newServer(t)
		check(t, sentinels[i].StartSentinel(t.Context(), slices.Concat(lines, config)...))
	}
	for _, s := range sentinels {
		s.awaitReply(fmt.Sprintf("slaves=%d,sentinels=%d", replicas, n), "INFO", "sentinel")
		Eventually(t, "a sentinel to hear from every replica", func() bool {
			return strings.Count(s.do("SENTINEL", "REPLICAS", name), "master-link-status ok") == replicas
		})
	}
	return sentinels
}

// Cluster is a Redis Cluster whose slots are split evenly, in the order of Primaries.
type Cluster struct {
	Primaries []*Server
	Replicas  []*Server // Replicas[i] follows Primaries[i % len(Primaries)]
}

// Nodes returns the primaries, then the replicas.
func (c *Cluster) Nodes() []*Server { return slices.Concat(c.Primaries, c.Replicas) }

// Addrs returns the address of each of Nodes.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, node := range c.Nodes() {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// StartCluster starts a Cluster and waits until every node agrees on it. args go to every node.
func StartCluster(t testing.TB, primaries, replicasEach int, args ...string) *Cluster {
	t.Helper()
	args = append([]string{"--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--repl-ping-replica-period", "1"}, args...)
	if i := slices.Index(args, "--requirepass"); i >= 0 {
		args = append(args, "--masterauth", args[i+1])
	}
	nodes := make([]*Server, primaries*(1+replicasEach))
	servers := make([]*launch.Redis, len(nodes))
	for i := range nodes {
		nodes[i] = Start(t, args...)
		servers[i] = nodes[i].Redis
	}
	check(t, launch.FormCluster(t.Context(), servers, primaries))
	return &Cluster{Primaries: nodes[:primaries:primaries], Replicas: nodes[primaries:]}
}

// do runs a command that must succeed, and returns its reply as text.
func (s *Server) do(args ...any) string {
	s.t.Helper()
	reply, err := s.Client().Do(context.Background(), args...).Result()
	if err != nil {
		s.t.Fatalf("redistest: %v on %s: %v", args[:min(len(args), 4)], s.Addr, err)
	}
	return fmt.Sprint(reply)
}

func (s *Server) awaitReply(want string, args ...any) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%q in %v on %s", want, args, s.Addr), func() bool {
		return strings.Contains(s.do(args...), want)
	})
}
