package session

import (
	"bytes"
	"errors"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// After quickHops redirects the nodes disagree, and are given redirectPause to settle.
	quickHops     = 3
	redirectPause = 20 * time.Millisecond
)

var (
	askingRequest        = resp.Command("ASKING")
	errStreamRedirected  = errors.New("a request too large to keep was redirected, and has not run")
	errBehindBlockedCall = errors.New("a request was redirected while a later call was blocked, and has not run")
	errEndlessDetours    = errors.New("the Cluster's nodes keep redirecting the request")
)

// redirection is a batch's state on a Cluster, where any request may be turned
// away unrun. A batch there holds one command or one transaction.
type redirection struct {
	// checking keeps the replies back until the last is known to be no redirect.
	checking bool
	inLast   bool
	lastAt   int // where the last reply starts in batch.reply
	// skipEarly drops all replies but the last, which the client has had from the proxy.
	skipEarly bool
	// watching: the batch ends the client's WATCH.
	watching bool
	detour   *detour
	join     *join
	piece    int // its index among the join's pieces
}

// detour is the way of a request that has been turned away.
type detour struct {
	topology.Redirect                 // with no Addr, the map says where to go
	lookup            *endpointLookup // nil unless the redirect gave no address
	replies           int
	hops              int
	began, notBefore  time.Time
}

func isRedirect(reply []byte) bool {
	_, redirected := topology.ParseRedirect(reply, "")
	return redirected || bytes.HasPrefix(reply, []byte("-TRYAGAIN"))
}

// check reports whether it has taken p, so that the client must not see it yet, or ever.
func (b *batch) check(p []byte, ended int) (taken bool) {
	if b.Replies+ended > 1 {
		if !b.skipEarly || !bytes.Equal(p, queuedReply) {
			b.keepReply(p)
		}
		return true
	}
	if !b.inLast {
		b.inLast, b.lastAt = true, len(b.reply)
		if len(p) == 0 || p[0] != '-' {
			b.stopChecking(b.lastAt)
			return false
		}
	}
	if b.keepReply(p); ended == 0 {
		return true
	}
	refusal := b.findRedirect()
	switch {
	case refusal == nil || !b.queued:
	case b.watching && b.kind == wholeTransaction:
		// The watched keys have moved, so the transaction fails as if they had changed.
		b.session.hub.process.options.Topology.Refresh()
		b.answerUnrun(b.answered, nullArray(b.session.group.Protocol))
		b.complete(nil)
		return true
	case b.turnAway(refusal):
		return true
	}
	b.stopChecking(len(b.reply) - len(p))
	return false
}

// stopChecking lets through the first n bytes of what has been kept back.
func (b *batch) stopChecking(n int) {
	b.checking = false
	if kept := b.reply; kept != nil {
		s := b.session
		b.reply = nil
		s.heldBytes -= len(kept)
		if b.skipEarly {
			b.take(kept[b.lastAt:n])
		} else {
			b.take(kept[:n])
		}
		s.hub.buffers.Put(kept)
	}
}

// answerUnrun makes up the replies to a batch that has not run. last is the one
// to its only command, or to a transaction's EXEC.
func (b *batch) answerUnrun(replies int, last []byte) {
	b.dropReply()
	b.checking, b.mirrored = false, len(b.requests)
	if replies > 1 && !b.skipEarly {
		b.take(okReply)
		b.take(bytes.Repeat(queuedReply, replies-2))
	}
	b.take(last)
}

func nullArray(protocol int) []byte {
	if protocol == 3 {
		return []byte("_\r\n")
	}
	return []byte("*-1\r\n")
}

// findRedirect returns the reply that shows that nothing of the batch has run here, or nil.
func (b *batch) findRedirect() []byte {
	if b.lastAt > 0 && b.reply[0] != '+' { // MULTI has failed, so some commands may have run
		return nil
	}
	for line := range bytes.Lines(b.reply) {
		if isRedirect(line) {
			return line
		}
	}
	return nil
}

// turnAway takes the batch off its link, to be sent again, unless the client has to see the error.
func (b *batch) turnAway(refusal []byte) bool {
	s, now := b.session, b.session.hub.loop.Now()
	redirect, moved := topology.ParseRedirect(refusal, b.link.Node.Addr)
	if moved && redirect.Slot != b.to.slot && b.to.slot != noSlot {
		return false // a script's own error
	}
	if b.summarised {
		s.hub.process.options.Topology.Refresh()
		s.giveUp(causeUnreachable, errStreamRedirected)
		b.OnLost()
		return true
	}
	if b.detour == nil {
		b.detour = &detour{replies: b.answered, began: now}
		s.redirected++
	}
	if !moved || redirect.Ask {
		s.hub.reshardingUntil = now.Add(reshardingTime)
	}
	d := b.detour
	overdue := now.Sub(d.began) > s.hub.config.Timeouts.Hold && d.hops > quickHops
	if !moved && overdue {
		return false
	}
	if overdue {
		s.giveUp(causeUnreachable, errEndlessDetours)
		b.OnLost()
		return true
	}
	d.lookup = nil
	if moved && redirect.Addr == "" {
		d.lookup = s.lookUpEndpoint(redirect, b.link.Node)
	} else if moved && b.flags.Has(command.Script) && s.routes.IndexOf(redirect.Addr) < 0 && d.hops < quickHops {
		redirect.Addr = "" // a script can make up an address, so give the map time to confirm it
	}
	if d.Redirect, d.hops = redirect, d.hops+1; !moved || d.hops > quickHops || redirect.Addr == "" && d.lookup == nil {
		d.notBefore = now.Add(redirectPause)
		s.hub.loop.After(redirectPause, s.wake)
	}
	s.hub.counters.Redirects++
	if !redirect.Ask {
		s.hub.process.options.Topology.Refresh()
	}
	b.dropReply()
	b.leaveLink()
	return true
}

// followRedirect sends the first request that was turned away. They go one at
// a time, once nothing else is in flight, so no later one can overtake.
func (s *Session) followRedirect() {
	b := s.first
	for b != nil && (b.detour == nil || !b.waiting) {
		b = b.next
	}
	switch {
	case b == nil:
		return
	case s.pending > 0:
		s.limitWaitBehindBlockedCall(b)
		return
	case b.overtaken():
		s.failDetour(b, overtakenReply)
		return
	case !s.takeEndpoint(b) || s.hub.loop.Now().Before(b.detour.notBefore) || !s.followRoutes():
		return
	}
	d := b.detour
	if s.awaited != nil && s.awaited.Err() != nil {
		d.Redirect = topology.Redirect{} // that node is down, and the map will name its successor
	}
	if s.awaited != nil && !s.awaitOver() {
		if err := s.takeLinkError(); err != nil {
			s.abandonDetour(b, err)
		}
		return
	}
	node := topology.Node{Network: "tcp", Addr: d.Addr}
	if d.Addr == "" {
		node = s.routes.Nodes[s.targetOf(b.to.slot).node]
	}
	var link *upstream.Link
	if len(s.own) > 0 || b.Kind != upstream.Prompt || s.needs != 0 {
		link = s.ownLinkAt(node, needBlocking).link
	} else {
		link = s.group.SharedAt(node, laneFor(b.flags))
	}
	if !s.usable(link) {
		return
	}
	if d.Ask {
		link.SendIgnoring(askingRequest)
	}
	b.link, b.Replies, b.answered, b.bytes, b.inLast = link, d.replies, 0, 0, false
	s.pending++
	b.transmit(b.requests)
}

// limitWaitBehindBlockedCall gives up on a request that was turned away while a
// later call blocks. That call may be waiting for what the request would bring about.
func (s *Session) limitWaitBehindBlockedCall(b *batch) {
	blocked := b.next
	for blocked != nil && (blocked.link == nil || blocked.Kind != upstream.Blocking) {
		blocked = blocked.next
	}
	if blocked == nil {
		return
	}
	if left := s.hub.config.Timeouts.Hold - s.hub.loop.Now().Sub(b.detour.began); left > 0 {
		s.wakeAfter(min(left, redirectPause))
	} else {
		s.abandonDetour(b, errBehindBlockedCall)
	}
}

// takeEndpoint completes a redirect that gave no address. It reports whether b can be sent on.
func (s *Session) takeEndpoint(b *batch) bool {
	d := b.detour
	switch {
	case d.lookup == nil:
	case !d.lookup.done:
		return false
	case d.lookup.errorReply != nil:
		s.failDetour(b, d.lookup.errorReply)
		return false
	default:
		d.Addr, d.lookup = d.lookup.addr, nil
	}
	return true
}

// failDetour answers a request that has been turned away with an error.
func (s *Session) failDetour(b *batch, errorReply []byte) {
	b.answerUnrun(b.detour.replies, errorReply)
	b.release()
	s.wake()
}

// abandonDetour closes the client after the replies that come before b's.
func (s *Session) abandonDetour(b *batch, cause error) {
	s.giveUp(causeOfNoLink(cause), cause)
	s.abandonAfter(b)
	b.release()
}

// nodeChoice picks a node by the map in force when it is called.
type nodeChoice func() topology.Node

func onNode(node topology.Node) nodeChoice { return func() topology.Node { return node } }

func (e *errand) nodeOf(slot int) nodeChoice {
	return func() topology.Node { return e.routes.Nodes[e.targetOf(slot).node] }
}

func (e *errand) nodeOfKey(key []byte) nodeChoice { return e.nodeOf(topology.Slot(key)) }

func (e *errand) anyNode() nodeChoice { return e.nodeOf(noSlot) }

// askAboutKey sends a read of the proxy's own to wherever key is.
func (e *errand) askAboutKey(group *upstream.Group, key, request []byte) (reply resp.Value, ok bool) {
	const maxHops = 8
	node, asking := e.nodeOfKey(key), false
	for hops := range maxHops {
		link, err := e.tryShared(group, node)
		if err != nil {
			return resp.Value{}, false
		}
		if asking {
			link.SendIgnoring(askingRequest)
		}
		if reply, ok = e.tryAsk(link, request); !ok {
			return reply, false
		}
		redirect, redirected := topology.ParseRedirect(reply.Raw, link.Node.Addr)
		if !redirected || !e.routes.Cluster {
			break
		}
		if redirect.Addr == "" {
			redirect.Addr = e.awaitEndpoint(redirect, link.Node)
		}
		if node, asking = onNode(topology.Node{Network: "tcp", Addr: redirect.Addr}), redirect.Ask; redirect.Addr == "" {
			node = e.nodeOfKey(key)
		}
		if hops >= quickHops {
			e.sleep(redirectPause)
		}
	}
	return reply, true
}
