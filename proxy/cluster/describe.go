package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
)

const (
	lastSlot = topology.SlotCount - 1
	// idBytes gives the 40 hexadecimal digits of a node's id.
	idBytes = 20
)

// oneNodeInfo is CLUSTER INFO. It says ok whatever the real state: a client
// that reads "fail" gives up on every shard, the healthy ones too.
const oneNodeInfo = "cluster_state:ok\r\n" +
	"cluster_slots_assigned:16384\r\ncluster_slots_ok:16384\r\ncluster_slots_pfail:0\r\ncluster_slots_fail:0\r\n" +
	"cluster_known_nodes:1\r\ncluster_size:1\r\ncluster_current_epoch:1\r\ncluster_my_epoch:1\r\n" +
	"cluster_stats_messages_sent:0\r\ncluster_stats_messages_received:0\r\n"

// Describe appends the reply to a command with a SpreadCluster spec, in RESP2 or
// RESP3, as it would come from a Cluster whose only node is at announce.
func Describe(dst []byte, spec *command.Spec, announce string, protocol int) []byte {
	sum := sha256.Sum256([]byte(announce))
	id := hex.EncodeToString(sum[:idBytes])
	switch spec.Spread {
	case command.SpreadClusterInfo:
		return appendText(dst, oneNodeInfo, protocol)
	case command.SpreadClusterMyID:
		return redcon.AppendBulkString(dst, id)
	case command.SpreadClusterReplicas:
		return redcon.AppendArray(dst, 0)
	default:
	}

	host, portText, _ := net.SplitHostPort(announce)
	port, err := strconv.ParseInt(portText, 10, 32)
	if err != nil {
		return redcon.AppendError(dst, "ERR a cluster client needs a TCP address: connect over TCP, or set cluster.announce")
	}
	switch spec.Spread {
	case command.SpreadClusterSlots:
		dst = appendAllSlots(redcon.AppendArray(redcon.AppendArray(dst, 1), 3))
		dst = redcon.AppendInt(redcon.AppendBulkString(redcon.AppendArray(dst, 4), host), port)
		return appendMap(redcon.AppendBulkString(dst, id), 0, protocol)
	case command.SpreadClusterShards:
		dst = appendStrings(appendMap(redcon.AppendArray(dst, 1), 2, protocol), "slots")
		dst = appendStrings(appendAllSlots(redcon.AppendArray(dst, 2)), "nodes")
		dst = appendStrings(appendMap(redcon.AppendArray(dst, 1), 7, protocol), "id", id, "port")
		dst = appendStrings(redcon.AppendInt(dst, port), "ip", host, "endpoint", host, "role", "master", "replication-offset")
		return appendStrings(redcon.AppendInt(dst, 0), "health", "online")
	default:
		// There is no bus, so its port is given as the one port that is known to be valid.
		line := fmt.Sprintf("%s %s:%d@%d myself,master - 0 0 1 connected 0-%d\n", id, host, port, port, lastSlot)
		return appendText(dst, line, protocol)
	}
}

func appendAllSlots(dst []byte) []byte { return redcon.AppendInt(redcon.AppendInt(dst, 0), lastSlot) }

func appendStrings(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = redcon.AppendBulkString(dst, text)
	}
	return dst
}

func appendMap(dst []byte, pairs, protocol int) []byte {
	if protocol == 3 {
		return fmt.Appendf(dst, "%%%d\r\n", pairs)
	}
	return redcon.AppendArray(dst, 2*pairs)
}

func appendText(dst []byte, text string, protocol int) []byte {
	if protocol == 3 {
		return fmt.Appendf(dst, "=%d\r\ntxt:%s\r\n", len("txt:")+len(text), text)
	}
	return redcon.AppendBulkString(dst, text)
}
