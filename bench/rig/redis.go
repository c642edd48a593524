package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/respguard/respguard/bench/load"
)

const (
	clusterShards = 3
	clusterSlots  = 16384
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
	Nodes    []*Process
	Password string
	// RoundTrip is added to whatever goes through Addrs, which is where loads and
	// proxies reach the nodes. The rig itself uses the nodes' own addresses.
	RoundTrip time.Duration
	Addrs     []string

	relays []*relay
}

// StartRedis starts an empty Redis with no persistence.
func (r *Rig) StartRedis(ctx context.Context, binary string, backend Backend, roundTrip time.Duration) (*Redis, error) {
	redis := &Redis{Backend: backend, RoundTrip: roundTrip}
	config := fmt.Sprintf("bind %s\nsave \"\"\nappendonly no\nmaxclients %d\ntcp-backlog 4096\n", host, maxClients)
	nodes := 1
	switch backend {
	case WithPassword:
		redis.Password = "bench-password"
		config += "requirepass " + redis.Password + "\n"
	case Cluster:
		nodes = clusterShards
		config += "cluster-enabled yes\n"
	case Standalone:
	}
	err := redis.launch(ctx, r, binary, config, nodes)
	if err == nil && backend == Cluster {
		err = redis.formCluster(ctx)
	}
	if err != nil {
		redis.Stop()
		return nil, fmt.Errorf("starting %s: %w", binary, err)
	}
	return redis, nil
}

func (s *Redis) launch(ctx context.Context, r *Rig, binary, config string, nodes int) error {
	for range nodes {
		addr, port, err := freeAddr(ctx)
		if err != nil {
			return err
		}
		announced, err := s.expose(ctx, addr)
		if err != nil {
			return err
		}
		// A Cluster's map must lead through the relays too.
		_, announcedPort, _ := net.SplitHostPort(announced)
		ports := fmt.Sprintf("port %s\ncluster-announce-port %s\n", port, announcedPort)
		node, err := r.start(ctx, launch{binary: binary, args: []string{configFile}, config: config + ports, addr: addr})
		if err != nil {
			return err
		}
		s.Nodes, s.Addrs = append(s.Nodes, node), append(s.Addrs, announced)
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

func (s *Redis) formCluster(ctx context.Context) error {
	for i, node := range s.Nodes {
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * clusterSlots / len(s.Nodes); slot < (i+1)*clusterSlots/len(s.Nodes); slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		commands := [][]string{add, {"CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i + 1)}}
		for _, earlier := range s.Nodes[:i] {
			_, port, _ := net.SplitHostPort(earlier.Addr)
			commands = append(commands, []string{"CLUSTER", "MEET", host, port})
		}
		for _, command := range commands {
			if _, err := s.do(ctx, node, command...); err != nil {
				return err
			}
		}
	}
	for _, node := range s.Nodes {
		err := node.await(ctx, func() error {
			info, err := s.do(ctx, node, "CLUSTER", "INFO")
			if err == nil && field(info, "cluster_state") != "ok" {
				time.Sleep(50 * time.Millisecond)
				return errors.New("the cluster has not formed")
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Endpoint is how a client logs in at addr: a node, or a proxy in front of it.
func (s *Redis) Endpoint(addr string) load.Endpoint {
	return load.Endpoint{Network: "tcp", Addr: addr, Password: s.Password}
}

func (s *Redis) do(ctx context.Context, node *Process, words ...string) (string, error) {
	conn, err := load.Dial(ctx, s.Endpoint(node.Addr))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	reply, err := conn.Do(words...)
	return string(reply.Text), err
}

// Commands is how many a standalone server has run. Asking is one more.
func (s *Redis) Commands(ctx context.Context) (int64, error) {
	info, err := s.do(ctx, s.Nodes[0], "INFO", "stats")
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(field(info, "total_commands_processed"), 10, 64)
}

// Settle waits until commands stop arriving at a standalone server, and returns how many it has run.
func (s *Redis) Settle(ctx context.Context) (int64, error) {
	// Each look is a command too, and the sender may keep a link alive.
	const quiet = 5
	for last := int64(-quiet - 1); ; time.Sleep(30 * time.Millisecond) {
		count, err := s.Commands(ctx)
		if err != nil || count-last <= quiet {
			return count, err
		}
		last = count
	}
}

// CPU is the time that all nodes have run.
func (s *Redis) CPU() (total time.Duration, err error) {
	for _, node := range s.Nodes {
		used, err := node.CPU()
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
		node.Stop()
	}
	for _, r := range s.relays {
		r.stop()
	}
}
