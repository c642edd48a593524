// Package topology finds the servers behind the upstream address, be it one
// Redis, a set of sentinels or a Cluster, and follows them as they change.
package topology

import "slices"

// Node is a server that can be dialled. A TCP address is in the form of
// net.JoinHostPort.
type Node struct{ Network, Addr string }

// Map says where commands go. It is immutable: a Tracker publishes a new one
// only when something has changed, so pointers can be compared.
type Map struct {
	// Known is false while nothing may be sent: until the upstream has answered
	// once, and on Sentinel while a newly announced primary is unconfirmed.
	Known bool
	// Silent is set while the upstream accepts connections but has never answered.
	Silent  bool
	Cluster bool
	// Nodes are the primaries, ordered by their lowest slot. A known map has at
	// least one, and exactly one unless Cluster is set.
	Nodes []Node
	// Keyless is the index in Nodes of the node for work that any node can do, such as a login. It
	// is the first primary that has not stopped answering.
	Keyless int
	// Problem says why the upstream cannot be served as it is configured.
	// Clients get its text, which is one line.
	Problem error

	owners   *slotOwners // nil unless Cluster
	commands *Commands   // nil unless Cluster, or if COMMAND is denied
}

// slotOwners holds each slot's index in a list of primaries, or -1.
type slotOwners [SlotCount]int16

// NewClusterMap makes the map of a Cluster. nodeOf gives each slot's index in nodes, or -1.
func NewClusterMap(nodes []Node, nodeOf func(slot int) int) *Map {
	m := &Map{Known: true, Cluster: true, Nodes: nodes, owners: new(slotOwners)}
	for slot := range m.owners {
		m.owners[slot] = int16(nodeOf(slot))
	}
	return m
}

// NodeOf returns the index in Nodes of the slot's primary, or -1 if no node
// serves it. Outside a Cluster it is always 0.
func (m *Map) NodeOf(slot int) int {
	if m.owners == nil {
		return 0
	}
	return int(m.owners[slot&(SlotCount-1)])
}

// IndexOf returns the index in Nodes of the primary at addr, or -1. A node
// that is importing its first slot is the target of ASK, yet not in Nodes.
func (m *Map) IndexOf(addr string) int {
	return slices.IndexFunc(m.Nodes, func(n Node) bool { return n.Addr == addr })
}

// AppendKeys appends the indexes in args of the command's keys, as the
// Cluster's COMMAND output describes them. It serves commands that the
// proxy's own table lacks, such as a module's.
func (m *Map) AppendKeys(dst []int, args [][]byte) []int {
	return m.commands.AppendKeys(dst, args)
}

func (m *Map) equal(other *Map) bool {
	sameOwners := m.owners == other.owners || m.owners != nil && other.owners != nil && *m.owners == *other.owners
	return m.Known == other.Known && m.Silent == other.Silent && m.Cluster == other.Cluster && m.Keyless == other.Keyless && slices.Equal(m.Nodes, other.Nodes) &&
		errorText(m.Problem) == errorText(other.Problem) && sameOwners && m.commands == other.commands
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
