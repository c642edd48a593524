package rig

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/test/launch"
)

const (
	clusterShards = 3
	// maxClients is above the largest row.
	maxClients = 12000
)

// Backend is a kind of Redis deployment.
type Backend int

// The backends that rows run on.
const (
	Standalone Backend = iota
	WithPassword
	Cluster
)

// Redis is one server, or the primaries of a Cluster. The caller must Stop it.
type Redis struct {
	Backend  Backend
	Nodes    []*launch.Redis
	Password string
	// RoundTrip is added to whatever goes through Addrs, which is where loads and
	// proxies reach the nodes. The rig itself uses the nodes' own addresses.
	RoundTrip time.Duration
	Addrs     []string

	relays []*relay
}

// StartRedis starts an empty Redis with no persistence.
func StartRedis(ctx context.Context, build launch.Build, backend Backend, roundTrip time.Duration) (*Redis, error) {
	redis := &Redis{Backend: backend, RoundTrip: roundTrip}
	args := []string{"--maxclients", strconv.Itoa(maxClients), "--tcp-backlog", "4096"}
	nodes := 1
	switch backend {
	case WithPassword:
		redis.Password = "bench-password"
		args = append(args, "--requirepass", redis.Password)
	case Cluster:
		nodes = clusterShards
		args = append(args, "--cluster-enabled", "yes")
	case Standalone:
	}
	err := redis.startNodes(ctx, build, args, nodes)
	if err == nil && backend == Cluster {
		err = launch.FormCluster(ctx, redis.Nodes, nodes)
	}
	if err != nil {
		redis.Stop()
		return nil, fmt.Errorf("starting %s: %w", build.Path, err)
	}
	return redis, nil
}

func (s *Redis) startNodes(ctx context.Context, build launch.Build, args []string, nodes int) error {
	for range nodes {
		node, err := launch.NewRedis(build)
		if err != nil {
			return err
		}
		s.Nodes = append(s.Nodes, node)
		announced, err := s.expose(ctx, node.Addr)
		if err != nil {
			return err
		}
		s.Addrs = append(s.Addrs, announced)
		// A Cluster's map must lead through the relays too.
		_, announcedPort, _ := net.SplitHostPort(announced)
		if err := node.Start(ctx, append([]string{"--cluster-announce-port", announcedPort}, args...)...); err != nil {
			return err
		}
	}
	return nil
}

// expose returns where the node at addr is to be reached.
func (s *Redis) expose(ctx context.Context, addr string) (string, error) {
	if s.RoundTrip == 0 {
		return addr, nil
	}
	r, err := startRelay(ctx, addr, s.RoundTrip)
	if err != nil {
		return "", err
	}
	s.relays = append(s.relays, r)
	return r.addr, nil
}

// Endpoint is how a client logs in at addr: a node, or a proxy in front of it.
func (s *Redis) Endpoint(addr string) load.Endpoint {
	return load.Endpoint{Network: "tcp", Addr: addr, Password: s.Password}
}

// Counters is what the first node has done since it started.
type Counters struct{ Commands, OutputBytes, HSCANs int64 }

// Counters asks for them, which is one more command.
func (s *Redis) Counters(ctx context.Context) (c Counters, err error) {
	conn, err := load.Dial(ctx, s.Endpoint(s.Nodes[0].Addr))
	if err != nil {
		return c, err
	}
	defer conn.Close()
	reply, err := conn.Do("INFO", "all")
	if err != nil {
		return c, err
	}
	info := string(reply.Text)
	_, err = fmt.Sscanf(field(info, "total_commands_processed")+" "+field(info, "total_net_output_bytes")+" "+cmp.Or(field(info, "cmdstat_hscan"), "calls=0"),
		"%d %d calls=%d", &c.Commands, &c.OutputBytes, &c.HSCANs)
	return c, err
}

// Settle waits until commands stop arriving at a standalone server, and returns how many it has run.
func (s *Redis) Settle(ctx context.Context) (int64, error) {
	// Each look is a command too, and the sender may keep a link alive.
	const quiet = 5
	for last := int64(-quiet - 1); ; time.Sleep(30 * time.Millisecond) {
		counters, err := s.Counters(ctx)
		count := counters.Commands
		if err != nil || count-last <= quiet {
			return count, err
		}
		last = count
	}
}

// CPU is the time that all nodes have run.
func (s *Redis) CPU() (total time.Duration, err error) {
	for _, node := range s.Nodes {
		used, err := cpuTime(node.PID())
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

// Stop kills every node.
func (s *Redis) Stop() {
	for _, node := range s.Nodes {
		node.Close()
	}
	for _, r := range s.relays {
		r.stop()
	}
}
