package route

import (
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/upstream"
)

// NoSlot is the slot of a request without keys.
const NoSlot = -1

// Target is where a request goes. Outside a Cluster it is the zero value.
type Target struct {
	Node int // index in the client's map
	Slot int
}

// Map is the map of nodes that the client routes by. It is nil until FollowMap has first succeeded.
func (r *Router) Map() *topology.Map { return r.routes }

// OnCluster reports whether that map is a Cluster's.
func (r *Router) OnCluster() bool { return r.routes != nil && r.routes.Cluster }

// TargetOf returns a slot's node. A request without keys, or for a slot that nobody serves, goes to any node.
func (r *Router) TargetOf(slot int) Target {
	if !r.routes.Cluster {
		return Target{}
	}
	if slot != NoSlot {
		if node := r.routes.NodeOf(slot); node >= 0 {
			return Target{Node: node, Slot: slot}
		}
	}
	return Target{Node: r.env.Links.AnyNodeIn(r.routes), Slot: slot}
}

// Keyless is the target of a request without keys.
func (r *Router) Keyless() Target { return r.TargetOf(NoSlot) }

// TargetOn is the target of a request that must take one of the client's dedicated links.
func (r *Router) TargetOn(link *upstream.Link) Target {
	if node := r.routes.IndexOf(link.Node.Addr); node >= 0 {
		return Target{Node: node, Slot: NoSlot}
	}
	return r.Keyless()
}

// NodeOf returns the node of TargetOf.
func (r *Router) NodeOf(slot int) topology.Node { return r.routes.Nodes[r.TargetOf(slot).Node] }

// SlotOf returns the slot of a request's first key, and whether the others are in it too.
// Of a very wide request it sees only the first keys: a node rejects any later one in another slot.
func (r *Router) SlotOf(req *request.Request) (slot int, same bool) {
	if req.Is(command.SingleKey) && len(req.Args) > 1 {
		return topology.Slot(req.Args[1]), true
	}
	keys := r.KeysOf(req)
	if len(keys) == 0 {
		return NoSlot, true
	}
	slot = topology.Slot(req.Args[keys[0]])
	elsewhere := func(key int) bool { return topology.Slot(req.Args[key]) != slot }
	return slot, !slices.ContainsFunc(keys[1:min(len(keys), resp.MaxArgs)], elsewhere)
}

// KeysOf returns the indexes of a request's keys. The result is valid until the next call on this loop.
func (r *Router) KeysOf(req *request.Request) []int {
	s := r.shared
	if req.Spec.Role == command.RoleUnknown {
		s.keys = r.routes.AppendKeys(s.keys[:0], req.Args)
	} else {
		s.keys = req.Spec.AppendKeys(s.keys[:0], req.Args)
	}
	return s.keys
}
