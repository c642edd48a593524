package redistest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const slotCount = 16384

// StartReplica starts a replica of primary, with primary's password, and waits until it is in sync.
func StartReplica(t testing.TB, primary *Server, args ...string) *Server {
	t.Helper()
	host, port := primary.hostAndPort()
	own := []string{"--replicaof", host, port}
	if password := primary.Address().Password; password != "" {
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
	host, port := primary.hostAndPort()
	lines := []string{
		fmt.Sprintf("sentinel monitor %s %s %s %d", name, host, port, n/2+1),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", name),
		fmt.Sprintf("sentinel failover-timeout %s 3000", name),
	}
	if password := primary.Address().Password; password != "" {
		lines = append(lines, fmt.Sprintf("sentinel auth-pass %s %q", name, password))
	}
	replicas := strings.Count(primary.do("INFO", "replication"), "state=online")

	sentinels := make([]*Server, n)
	for i := range sentinels {
		s := newServer(t)
		path := filepath.Join(s.Dir, "sentinel.conf")
		text := fmt.Sprintf("port %d\nbind 127.0.0.1\n%s\n", s.Port, strings.Join(slices.Concat(lines, config), "\n"))
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatalf("redistest: %v", err)
		}
		s.args, s.readyLine = []string{path, "--sentinel"}, "sentinel id is"
		for _, line := range config {
			if password, ok := strings.CutPrefix(line, "requirepass "); ok {
				s.args = append(s.args, "--requirepass", password) // where Address looks for it
			}
		}
		s.launch()
		sentinels[i] = s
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
	for i := range nodes {
		nodes[i] = Start(t, args...)
		nodes[i].do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
	}
	c := &Cluster{Primaries: nodes[:primaries:primaries], Replicas: nodes[primaries:]}
	for i, primary := range c.Primaries {
		command := []any{"CLUSTER", "ADDSLOTS"}
		for slot := i * slotCount / primaries; slot < (i+1)*slotCount/primaries; slot++ {
			command = append(command, slot)
		}
		primary.do(command...)
	}
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			host, port := other.hostAndPort()
			node.do("CLUSTER", "MEET", host, port)
		}
	}
	for i, replica := range c.Replicas {
		id := c.Primaries[i%primaries].do("CLUSTER", "MYID")
		replica.awaitReply(id, "CLUSTER", "NODES")
		replica.do("CLUSTER", "REPLICATE", id)
	}
	c.awaitAgreement(t)
	return c
}

func (c *Cluster) awaitAgreement(t testing.TB) {
	t.Helper()
	for _, replica := range c.Replicas {
		replica.awaitReply("master_link_status:up", "INFO", "replication")
	}
	for _, node := range c.Nodes() {
		node.awaitReply("cluster_state:ok", "CLUSTER", "INFO")
		Eventually(t, node.Addr+" to know every node's role", func() bool {
			view := node.do("CLUSTER", "NODES")
			return strings.Count(view, "master ") == len(c.Primaries) && strings.Count(view, "slave ") == len(c.Replicas)
		})
	}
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
