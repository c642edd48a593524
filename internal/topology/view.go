package topology

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// clusterView is what one node believes about its Cluster.
type clusterView struct {
	source Node
	shards []shardView // ordered by lowest slot
	owners slotOwners
	ids    map[string]bool // of every node in shards
	// progress sums, over all slots, the owner's configuration epoch. A slot only
	// ever passes to a higher epoch, so of two views the newer has more.
	progress uint64
}

type shardView struct {
	primary  Node
	replicas []Node
}

// askView reads a node's view. The addresses come from CLUSTER SLOTS, which
// gives the endpoints that MOVED does, with the TLS ports on a TLS connection.
func askView(ctx context.Context, client *redis.Client, source Node) (*clusterView, error) {
	pipe := client.Pipeline()
	// In this order a change in between can only make the view seem older than it is.
	nodes, slots := pipe.Do(ctx, "CLUSTER", "NODES"), pipe.Do(ctx, "CLUSTER", "SLOTS")
	if _, err := pipe.Exec(ctx); err != nil && slots.Val() == nil && slots.Err() == nil {
		return nil, err // the login failed
	}
	ranges, err := slots.Slice()
	if err != nil {
		return nil, err
	}
	nodeLines, _ := nodes.Text() // without them, all views are equally new
	view, err := parseView(ranges, parseEpochs(nodeLines), hostOf(source))
	if err != nil {
		return nil, err
	}
	view.source = source
	return view, nil
}

// parseEpochs reads each node's configuration epoch from CLUSTER NODES.
func parseEpochs(nodeLines string) map[string]uint64 {
	epochs := map[string]uint64{}
	for _, m := range parseMembers(nodeLines) {
		epochs[m.id] = m.epoch
	}
	return epochs
}

// parseView reads ranges of the form: first slot, last slot, primary, replicas.
func parseView(ranges []any, epochs map[string]uint64, sourceHost string) (*clusterView, error) {
	view := &clusterView{ids: map[string]bool{}}
	for slot := range view.owners {
		view.owners[slot] = -1
	}
	slices.SortFunc(ranges, func(a, b any) int { return int(item[int64](a, 0) - item[int64](b, 0)) })
	indexes := map[Node]int{}
	for _, entry := range ranges {
		fields, _ := entry.([]any)
		first, last := item[int64](entry, 0), item[int64](entry, 1)
		if len(fields) < 3 || first < 0 || last < first || last >= SlotCount || len(ranges) > SlotCount {
			return nil, errors.New("the reply to CLUSTER SLOTS is malformed")
		}
		primary, ok := parseClusterNode(fields[2], sourceHost)
		if !ok {
			continue
		}
		id := item[string](fields[2], 2)
		index, seen := indexes[primary]
		if !seen {
			index = len(view.shards)
			indexes[primary], view.ids[id] = index, true
			shard := shardView{primary: primary}
			for _, replica := range fields[3:] {
				if node, ok := parseClusterNode(replica, sourceHost); ok {
					shard.replicas = append(shard.replicas, node)
					view.ids[item[string](replica, 2)] = true
				}
			}
			view.shards = append(view.shards, shard)
		}
		for slot := first; slot <= last; slot++ {
			view.owners[slot] = int16(index)
		}
		view.progress += uint64(last-first+1) * (epochs[id] + 1)
	}
	return view, nil
}

// parseClusterNode reads: endpoint, port, id, other addresses. It reports false
// for a node that has no address.
func parseClusterNode(entry any, sourceHost string) (Node, bool) {
	host, port := item[string](entry, 0), item[int64](entry, 1)
	if host == "?" { // host names are preferred, and this node announces none
		host = field[string](item[[]any](entry, 3), "ip")
	}
	if host == "" { // "the host that you reached me at"
		host = sourceHost
	}
	return tcpNode(host, strconv.FormatInt(port, 10)), port > 0
}

// hostOf is the host at which a node was reached: loopback for a Unix socket.
func hostOf(node Node) string {
	if host, _, err := net.SplitHostPort(node.Addr); err == nil && host != "" && node.Network != "unix" {
		return host
	}
	return "127.0.0.1"
}

// sameCluster reports whether two views have a node in common. An address that
// one Cluster has given up may since have gone to a node of another.
func (v *clusterView) sameCluster(other *clusterView) bool {
	for id := range v.ids {
		if other.ids[id] {
			return true
		}
	}
	return false
}

// primaries is never empty: while no slot is assigned, the node that was asked
// still serves commands without keys, such as those that set the Cluster up.
func (v *clusterView) primaries() []Node {
	if len(v.shards) == 0 {
		return []Node{v.source}
	}
	nodes := make([]Node, len(v.shards))
	for i, shard := range v.shards {
		nodes[i] = shard.primary
	}
	return nodes
}
