package session

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/upstream"
)

// noSlot is the slot of a request without keys.
const noSlot = -1

var crossSlotReply = []byte("-CROSSSLOT Keys in request don't hash to the same slot\r\n")

func unsupportedReply(r *request, where string) []byte {
	return redcon.AppendError(nil, "ERR "+r.spec.Name+" is not supported "+where+" behind respguard")
}

// targetOf sends a request without keys, or for a slot that nobody serves, to any node.
func (s *Session) targetOf(slot int) target {
	if !s.routes.Cluster {
		return target{}
	}
	if slot != noSlot {
		if node := s.routes.NodeOf(slot); node >= 0 {
			return target{node: node, slot: slot}
		}
	}
	return target{node: s.hub.links.AnyNodeIn(s.routes), slot: slot}
}

func (s *Session) keyless() target { return s.targetOf(noSlot) }

// slotOf returns the slot of r's first key, and whether all its keys are in it.
func (s *Session) slotOf(r *request) (slot int, same bool) {
	if r.is(command.SingleKey) && len(r.Args) > 1 {
		return topology.Slot(r.Args[1]), true
	}
	keys := s.keysOf(r)
	if len(keys) == 0 {
		return noSlot, true
	}
	slot = topology.Slot(r.Args[keys[0]])
	if r.isCut() && r.spec.Spread != command.SpreadSlot {
		return slot, false
	}
	keys = keys[:min(len(keys), resp.MaxArgs)] // the node itself rejects any later key in another slot
	return slot, !slices.ContainsFunc(keys[1:], func(key int) bool { return topology.Slot(r.Args[key]) != slot })
}

// keysOf returns the indexes of r's keys. The result is valid until the next call.
func (s *Session) keysOf(r *request) []int {
	h := s.hub
	if r.spec.Role == command.RoleUnknown {
		h.keys = s.routes.AppendKeys(h.keys[:0], r.Args)
	} else {
		h.keys = r.spec.AppendKeys(h.keys[:0], r.Args)
	}
	return h.keys
}

func (s *Session) submitToCluster(r *request) bool {
	if r.spec.Role == command.RolePlain && r.spec.Spread == command.SpreadSlot && r.is(command.SingleKey) && len(r.Args) > 1 && s.needs == 0 {
		return s.sendPlain(r, s.targetOf(topology.Slot(r.Args[1])))
	}
	if link := s.subscribedLink(); link != nil && !r.spec.AllowedWhileSubscribed() || link != nil && r.spec.Role == command.RolePlain {
		if slot, _ := s.slotOf(r); slot != noSlot && r.spec.Accepts(len(r.Args)) { // a node would redirect it before rejecting it
			return s.answer(r, redcon.AppendError(nil, "ERR Can't execute '"+r.spec.ServerName()+
				"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"))
		}
		return s.sendPlain(r, s.targetOn(link)) // that connection knows how to answer a subscriber
	}
	if !r.spec.Accepts(len(r.Args)) {
		return s.sendPlain(r, s.keyless()) // Redis rejects it
	}
	switch r.spec.Spread {
	case command.SpreadSlot, command.SpreadSplitList, command.SpreadSplitPairs, command.SpreadSplitSum:
		return s.submitBySlot(r)
	case command.SpreadBySlotArg:
		slot, ok := resp.ParseInt(r.Args[2])
		if !ok || slot < 0 || slot >= topology.SlotCount {
			slot = noSlot
		}
		return s.sendPlain(r, s.targetOf(int(slot)))
	case command.SpreadScan:
		return s.runErrand(r, (*errand).scanCluster)
	case command.SpreadUnsupported:
		return s.answer(r, unsupportedReply(r, "on a Cluster"))
	case command.SpreadClusterSlots, command.SpreadClusterShards, command.SpreadClusterNodes,
		command.SpreadClusterInfo, command.SpreadClusterMyID, command.SpreadClusterReplicas:
		return s.answer(r, cluster.Describe(nil, r.spec, cmp.Or(s.hub.config.Cluster.Announce, s.conn.Local()), s.group.Protocol))
	}
	return s.runErrand(r, (*errand).askEveryNode)
}

// answer takes r and replies to it without Redis.
func (s *Session) answer(r *request, reply []byte) bool {
	s.count(r)
	s.reply(reply)
	return true
}

// targetOn is the target of a request that must take one of the client's own links.
func (s *Session) targetOn(link *upstream.Link) target {
	if node := s.routes.IndexOf(link.Node.Addr); node >= 0 {
		return target{node: node, slot: noSlot}
	}
	return s.keyless()
}

func (s *Session) submitBySlot(r *request) bool {
	slot, same := s.slotOf(r)
	switch {
	case !same && r.spec.Spread != command.SpreadSlot:
		return s.sendSplit(r)
	case !same && r.spec.Channels() == command.ShardChannels && r.spec.Role == command.RoleUnsubscribe:
		return s.runErrand(r, (*errand).unsubscribeShards)
	case !same, r.spec.Role == command.RoleWatch && !s.mayUseSlot(slot):
		return s.answer(r, crossSlotReply)
	}
	to := s.targetOf(slot)
	switch r.spec.Role {
	case command.RolePlain:
		return s.sendPlain(r, to)
	case command.RoleReadMode: // the proxy is the only node, and a primary
		return s.answer(r, okReply)
	case command.RoleClientID: // each node has ids of its own
		return s.answer(r, []byte(":"+s.proxyID()+"\r\n"))
	case command.RoleWait, command.RoleTracking, command.RoleMonitor, command.RoleTunnel, command.RoleScriptDebug:
		return s.answer(r, unsupportedReply(r, "on a Cluster"))
	case command.RoleUnwatch:
		if s.watch.link != nil {
			to = s.targetOn(s.watch.link)
		}
	case command.RoleSubscribe, command.RoleUnsubscribe:
		if r.spec.Channels() == command.ShardChannels && slot == noSlot {
			return s.runErrand(r, (*errand).unsubscribeShards)
		}
		// Channels and patterns all go on one link, which counts them together.
		for _, own := range s.own {
			if slot == noSlot && own.link.Subscriptions(command.PlainChannels)+own.link.Subscriptions(command.PatternChannels) > 0 {
				to = s.targetOn(own.link)
			}
		}
	}
	return s.submitByRole(r, to)
}

// unsubscribeShards takes SUNSUBSCRIBE to each node that it concerns.
func (e *errand) unsubscribeShards(r *request) {
	e.hub.counters.Commands[r.spec.ID]--
	send := func(part *request, to func() target) {
		for !e.followRoutes() || !e.sendSubscription(part, to()) {
			e.pause()
		}
		e.drain()
	}
	for _, channel := range r.Args[1:] {
		send(newRequest(resp.AppendCommand(nil, r.Args[0], channel)), func() target { return e.targetOf(topology.Slot(channel)) })
	}
	sent := len(r.Args) > 1
	for _, own := range slices.Clone(e.own) {
		if len(r.Args) == 1 && own.link.Subscriptions(command.ShardChannels) > 0 {
			send(r, func() target { return e.targetOn(own.link) })
			sent = true
		}
	}
	if !sent {
		send(r, e.keyless)
	}
}

// askEveryNode sends r to every primary, and merges the replies.
func (e *errand) askEveryNode(r *request) {
	e.drain()
	for !e.followRoutes() {
		e.pause()
	}
	// It goes to none unless all can be reached.
	links, patience := make([]*upstream.Link, 0, len(e.routes.Nodes)), upstream.Prompt
	for _, node := range e.routes.Nodes {
		if r.spec.Role == command.RolePlain {
			links = append(links, e.must(e.tryShared(e.group, onNode(node))))
			continue
		}
		link := e.borrow(e.group, onNode(node))
		defer link.Return()
		links, patience = append(links, link), upstream.Slow
	}
	if r.is(command.Write) {
		e.noteWrite(r)
	}
	began := e.hub.loop.Now()
	queries := make([]*query, len(links))
	for i, link := range links {
		queries[i] = e.post(link, r.Raw, 1, patience)
		queries[i].unparsed = true
	}
	for _, q := range queries {
		e.complete(q)
	}
	var reply []byte
	e.offLoopIf(e.errandBytes > largeRequestBytes, func() {
		replies := make([][]byte, len(queries))
		for i, q := range queries {
			replies[i], q.pieces = bytes.Join(q.pieces, nil), nil
		}
		reply = cluster.Gather(r.spec, replies)
	})
	if r.is(command.ChangesLogins) {
		e.hub.loginsChanged()
	}
	e.hub.noteMerged(r.spec, r.Raw, reply[0] != '-', e.group.DB, began)
	var shared buffer.Queue
	shared.Share(e.hub.buffers, reply)
	e.replyFrom(&shared)
}

func (e *errand) scanCluster(r *request) {
	e.drain()
	for !e.followRoutes() {
		e.pause()
	}
	nodes := e.routes.Nodes
	node, step, errorReply := cluster.ScanRequest(r.Args, len(nodes))
	if errorReply != nil {
		e.reply(errorReply)
		return
	}
	reply := e.ask(e.must(e.tryShared(e.group, onNode(nodes[node]))), step)
	e.reply(cluster.ScanReply(nil, reply.Raw, node, len(nodes)))
}
