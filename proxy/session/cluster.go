package session

import (
	"cmp"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/fanout"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/split"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const onCluster = "on a Cluster"

// submitToCluster sends a request outside a transaction by how its command
// spreads over the nodes. It returns false if it has to wait.
func (s *Session) submitToCluster(r *request.Request) bool {
	router := &s.router
	if r.Spec.Role == command.RolePlain && r.Spec.Spread == command.SpreadSlot && r.Is(command.SingleKey) && len(r.Args) > 1 && !router.Pins.Any() {
		return s.pipeline.SendPlain(r, router.TargetOf(topology.Slot(r.Args[1])))
	}
	if link := router.SubscribedLink(); link != nil && (r.Spec.Role == command.RolePlain || !r.Spec.AllowedWhileSubscribed()) {
		return s.submitWhileSubscribed(r, link)
	}
	if !r.HasValidArity() {
		return s.pipeline.SendPlain(r, router.Keyless()) // Redis rejects it
	}
	switch r.Spec.Spread {
	case command.SpreadSlot, command.SpreadSplitList, command.SpreadSplitPairs, command.SpreadSplitSum:
		return s.submitBySlot(r)
	case command.SpreadBySlotArg:
		slot, ok := resp.ParseInt(r.Args[2])
		if !ok || slot < 0 || slot >= topology.SlotCount {
			slot = route.NoSlot
		}
		return s.pipeline.SendPlain(r, router.TargetOf(int(slot)))
	case command.SpreadScan:
		return s.tasks.Run(r, fanout.Scan)
	case command.SpreadUnsupported:
		return s.answer(r, cluster.UnsupportedReply(r.Spec, onCluster))
	case command.SpreadClusterSlots, command.SpreadClusterShards, command.SpreadClusterNodes,
		command.SpreadClusterInfo, command.SpreadClusterMyID, command.SpreadClusterReplicas:
		addr := cmp.Or(s.hub.env.Config.Cluster.Announce, s.conn.Local())
		return s.answer(r, cluster.Describe(nil, r.Spec, addr, router.Identity().Protocol))
	}
	return s.tasks.Run(r, func(t *task.Task, r *request.Request) {
		fanout.AskAll(t, r)
		if r.Is(command.ChangesLogins) {
			s.LoginsChanged()
		}
	})
}

// submitWhileSubscribed leaves a request to the subscribed link, where Redis knows how to answer a subscriber.
func (s *Session) submitWhileSubscribed(r *request.Request, link *upstream.Link) bool {
	// A node would redirect a command with keys before it rejected it.
	if slot, _ := s.router.SlotOf(r); slot != route.NoSlot && r.HasValidArity() {
		return s.answer(r, redcon.AppendError(nil, "ERR Can't execute '"+r.Spec.ServerName()+
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"))
	}
	return s.pipeline.SendPlain(r, s.router.TargetOn(link))
}

func (s *Session) submitBySlot(r *request.Request) bool {
	slot, same := s.router.SlotOf(r)
	onShardChannels := r.Spec.Channels() == command.ShardChannels
	switch {
	case r.Spec.Spread != command.SpreadSlot && (!same || r.IsTruncated()):
		return s.tasks.Run(r, split.Run)
	case r.Spec.Role == command.RoleUnsubscribe && onShardChannels && (!same || slot == route.NoSlot):
		return s.tasks.Run(r, fanout.UnsubscribeShards)
	case !same:
		return s.answer(r, cluster.CrossSlotReply)
	}
	to := s.router.TargetOf(slot)
	switch r.Spec.Role {
	case command.RolePlain:
		return s.pipeline.SendPlain(r, to)
	case command.RoleReadMode: // the proxy is the only node, and a primary
		return s.answer(r, resp.OK)
	case command.RoleClientID: // each node has ids of its own
		return s.answer(r, redcon.AppendUint(nil, s.profile.ID()))
	case command.RoleWait, command.RoleTracking, command.RoleMonitor, command.RoleTunnel, command.RoleScriptDebug:
		return s.answer(r, cluster.UnsupportedReply(r.Spec, onCluster))
	case command.RoleSubscribe, command.RoleUnsubscribe:
		// Channels and patterns all go on one link, which counts them together.
		for link := range s.router.Dedicated() {
			if !onShardChannels && link.Subscriptions(command.PlainChannels)+link.Subscriptions(command.PatternChannels) > 0 {
				to = s.router.TargetOn(link)
			}
		}
	}
	return s.submitByRole(r, to)
}

// sendBlockingToCluster sends a blocking call without waiting for earlier
// requests where it can. It returns false if it has to wait.
func (s *Session) sendBlockingToCluster(r *request.Request, to route.Target) bool {
	// An earlier request that is turned away cannot be sent again while this call is blocked.
	if s.router.InFlight() > 0 && s.router.Resharding() {
		return false
	}
	// A call that directly follows a push to its key is not expected to block.
	last := s.pipeline.Last()
	followsPush := last != nil && last.AddsTo(r.Args[r.Spec.FirstKey(r.Args)])
	if !followsPush && !s.router.Order.AllIn(to.Slot) || !s.pipeline.SendAlone(r, to, pipeline.BlockingCall) {
		return false
	}
	if !followsPush {
		s.router.Order.NoteMayBlock()
	}
	return true
}

// Intercept implements pipeline.Session.
func (s *Session) Intercept(b *pipeline.Batch, replies []byte) bool {
	refusal := redirect.Find(replies)
	if refusal == nil {
		return false
	}
	if s.transaction.FailIfWatched(b) {
		return true
	}
	if s.redirects == nil {
		s.redirects = redirect.NewFollower(&s.hub.env, s, &s.router, &s.pipeline)
	}
	return s.redirects.Park(b, refusal)
}
