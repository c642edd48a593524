package launch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/address"
)

const slotCount = 16384

// FormCluster joins empty servers that run with --cluster-enabled, and waits until all agree on the result.
// The slots are split evenly between the first primaryCount servers, in order. The rest follow those in turn.
func FormCluster(ctx context.Context, servers []*Redis, primaryCount int) error {
	nodes := make([]member, len(servers))
	for i, server := range servers {
		options := address.Address{Network: "tcp", Addr: server.Addr, Password: server.Password()}.Options(nil)
		options.ReadTimeout, options.WriteTimeout = Timeout, Timeout
		nodes[i] = member{addr: server.Addr, port: server.Port, client: redis.NewClient(options)}
	}
	defer func() {
		for _, node := range nodes {
			node.client.Close()
		}
	}()
	primaries, replicas := nodes[:primaryCount], nodes[primaryCount:]
	if err := introduce(ctx, nodes, primaryCount); err != nil {
		return err
	}
	for i, replica := range replicas {
		if err := replica.follow(ctx, primaries[i%primaryCount]); err != nil {
			return err
		}
	}
	return awaitAgreement(ctx, primaries, replicas)
}

// member is a server that is joining a Cluster.
type member struct {
	addr   string
	port   int
	client *redis.Client
}

// introduce gives the primaries their slots, and has every node meet every other, which is faster than gossip.
func introduce(ctx context.Context, nodes []member, primaryCount int) error {
	for i, node := range nodes {
		commands := [][]any{{"CLUSTER", "SET-CONFIG-EPOCH", i + 1}}
		if i < primaryCount {
			commands = append(commands, addSlots(i*slotCount/primaryCount, (i+1)*slotCount/primaryCount))
		}
		for _, earlier := range nodes[:i] {
			commands = append(commands, []any{"CLUSTER", "MEET", Host, earlier.port})
		}
		for _, command := range commands {
			if _, err := node.do(ctx, command...); err != nil {
				return err
			}
		}
	}
	return nil
}

func awaitAgreement(ctx context.Context, primaries, replicas []member) error {
	for _, replica := range replicas {
		if err := replica.await(ctx, "its first sync", contains("master_link_status:up"), "INFO", "replication"); err != nil {
			return err
		}
	}
	knowsRoles := func(view string) bool {
		return strings.Count(view, "master ") == len(primaries) && strings.Count(view, "slave ") == len(replicas)
	}
	for _, node := range slices.Concat(primaries, replicas) {
		if err := node.await(ctx, "every slot to be served", contains("cluster_state:ok"), "CLUSTER", "INFO"); err != nil {
			return err
		}
		if err := node.await(ctx, "every node's role", knowsRoles, "CLUSTER", "NODES"); err != nil {
			return err
		}
	}
	return nil
}

// addSlots lists the slots one by one, since Redis 6.2 has no ADDSLOTSRANGE.
func addSlots(first, end int) []any {
	command := []any{"CLUSTER", "ADDSLOTS"}
	for slot := first; slot < end; slot++ {
		command = append(command, slot)
	}
	return command
}

func (m member) follow(ctx context.Context, primary member) error {
	id, err := primary.do(ctx, "CLUSTER", "MYID")
	if err != nil {
		return err
	}
	if err := m.await(ctx, "its primary to be known", contains(id), "CLUSTER", "NODES"); err != nil {
		return err
	}
	_, err = m.do(ctx, "CLUSTER", "REPLICATE", id)
	return err
}

func contains(text string) func(string) bool {
	return func(reply string) bool { return strings.Contains(reply, text) }
}

// await repeats a command until done accepts its reply.
func (m member) await(ctx context.Context, what string, done func(reply string) bool, command ...any) error {
	deadline := time.After(Timeout)
	for {
		reply, err := m.do(ctx, command...)
		if err != nil {
			return err
		}
		if done(reply) {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline:
			return fmt.Errorf("%s is still waiting after %v for %s:\n%s", m.addr, Timeout, what, reply)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// do runs a command and returns its reply as text.
func (m member) do(ctx context.Context, command ...any) (string, error) {
	reply, err := m.client.Do(ctx, command...).Result()
	if err != nil {
		return "", fmt.Errorf("%v on %s: %w", command[:2], m.addr, err)
	}
	return fmt.Sprint(reply), nil
}
