package redirect

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const maxProbeHops = 8

// Location is where a task takes a key to be.
type Location struct {
	Node task.NodeChoice
	// Asking is set if each request for the key must follow ASKING.
	Asking bool

	key  []byte
	hops int
}

// Locate returns the key's place by the map.
func Locate(t *task.Task, key []byte) Location { return Location{Node: t.NodeOfKey(key), key: key} }

// Follow moves l to where a reply from a node redirects, and reports whether the request should be
// sent there. It returns false for any other reply, and once the redirects seem endless.
func (l *Location) Follow(t *task.Task, reply []byte, from topology.Node) bool {
	to, redirected := topology.ParseRedirect(reply, from.Addr)
	if !redirected || !t.Router().OnCluster() || l.hops+1 == maxProbeHops {
		return false
	}
	if !to.Ask {
		t.Env().Topology.Refresh()
	}
	if to.Addr == "" {
		search := lookUp(t.Env(), t.Waker(), to, from)
		t.Until(func() bool { return search.done })
		to.Addr = search.addr
	}
	l.Node, l.Asking = task.OnNode(topology.Node{Network: "tcp", Addr: to.Addr}), to.Ask
	if to.Addr == "" {
		l.Node = t.NodeOfKey(l.key)
	}
	if l.hops >= quickHops {
		t.Sleep(settleTime)
	}
	l.hops++
	return true
}

// Probe sends a request of the proxy's own to wherever key is, on a shared link of
// group. It fails if it gets no link, or the link closes first.
func Probe(t *task.Task, group *upstream.Group, key, request []byte) (reply resp.Value, ok bool) {
	for at := Locate(t, key); ; {
		link, err := t.TrySharedLink(group, at.Node)
		if err != nil {
			return resp.Value{}, false
		}
		if at.Asking {
			pipeline.SendAsking(link)
		}
		reply, ok = t.TryProbe(link, request)
		if !ok || !at.Follow(t, reply.Raw, link.Node) {
			return reply, ok
		}
	}
}
