package redirect

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const maxProbeHops = 8

// Probe sends a read of the proxy's own to wherever key is, on a shared link of
// group. It fails if it gets no link, or the link closes first.
func Probe(t *task.Task, group *upstream.Group, key, request []byte) (reply resp.Value, ok bool) {
	node, asking := t.NodeOfKey(key), false
	for hops := range maxProbeHops {
		link, err := t.TrySharedLink(group, node)
		if err != nil {
			return resp.Value{}, false
		}
		if asking {
			pipeline.SendAsking(link)
		}
		reply, ok = t.TryProbe(link, request)
		to, redirected := topology.ParseRedirect(reply.Raw, link.Node.Addr)
		if !ok || !redirected || !t.Router().OnCluster() {
			break
		}
		if to.Addr == "" {
			l := lookUp(t.Env(), t.Waker(), to, link.Node)
			t.Until(func() bool { return l.done })
			to.Addr = l.addr
		}
		node, asking = task.OnNode(topology.Node{Network: "tcp", Addr: to.Addr}), to.Ask
		if to.Addr == "" {
			node = t.NodeOfKey(key)
		}
		if hops >= quickHops {
			t.Sleep(settleTime)
		}
	}
	return reply, ok
}
