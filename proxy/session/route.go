package session

import (
	"cmp"
	"errors"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

// need is a set of reasons why a client cannot use a shared link.
type need uint16

const (
	needNoSharing need = 1 << iota
	needTunnel
	needLogin
	needTracking
	needSubscription
	needTransaction
	needWatch
	needWait
	needID
	needIdentity
	needState
	needUnknown
	needAdmin
	needBlocking
	needBulk
	needPause

	// lastingNeeds end only with RESET, or with the connection.
	lastingNeeds = needNoSharing | needTunnel | needTracking | needWait | needID | needIdentity | needState | needUnknown | needAdmin
	// touchyNeeds leave state on the link that a probe would disturb, or be disturbed by.
	touchyNeeds = needTunnel | needTracking | needSubscription | needTransaction | needState | needUnknown
)

// String names the first reason in the set.
func (n need) String() string {
	return [...]string{
		"sharing_off", "tunnel", "not_logged_in", "tracking", "subscription", "transaction", "watch", "wait",
		"client_id", "login", "connection_state", "unknown_command", "administration", "blocking", "bulk", "client_pause", "",
	}[bits.TrailingZeros16(uint16(n))]
}

// target is where a request goes. On a single server it is the zero value.
type target struct {
	node int // index in the session's map
	slot int // -1 for a request without keys
}

// routing is a session's choice of links.
//
// A client's requests to one node keep their order because they are only ever
// in flight on one link, and were all routed by one map.
type routing struct {
	routes  *topology.Map
	busy    []*upstream.Link // by node: the link with requests in flight
	pending int              // batches on links
	own     []*ownLink
	needs   need
	// frugal: Redis lets in no more connections with this login, so the client
	// does without those that would only be for speed.
	frugal bool

	awaited   *upstream.Link // on its way
	heldSince time.Time
	linkError error // why waiting is of no use

	writes writeHistory
	order  slotOrder
}

// topologyError is a fault of set-up, which clients are told.
type topologyError struct{ error }

var errNoNode = errors.New("no Redis has answered yet")

// routesRetry is how often a client that waits for a first map asks again.
const routesRetry = 50 * time.Millisecond

// followRoutes adopts the loop's map, once nothing routed by the old one is in flight.
func (s *Session) followRoutes() bool {
	routes := s.hub.links.Routes()
	if routes == s.routes {
		return true
	}
	if s.seal(); s.pending > 0 {
		return false
	}
	switch {
	case routes.Problem != nil:
		s.cannotServe(topologyError{routes.Problem})
	case routes.Known && len(routes.Nodes) > 0:
		s.routes, s.busy = routes, make([]*upstream.Link, len(routes.Nodes))
		return true
	case s.heldTooLong(s.hub.holdLimit(routes.Silent)):
		s.cannotServe(errNoNode)
	default:
		s.hub.process.options.Topology.Refresh()
		s.hub.loop.After(routesRetry, s.wake)
	}
	return false
}

// holdLimit is how long unsent requests wait for a link. A Redis that accepts
// connections and says nothing is not away: it owes a reply.
func (h *Hub) holdLimit(silent bool) time.Duration {
	if silent {
		return cmp.Or(h.config.Timeouts.Reply, math.MaxInt64)
	}
	return h.config.Timeouts.Hold
}

func (s *Session) heldTooLong(limit time.Duration) bool {
	now := s.hub.loop.Now()
	if s.heldSince.IsZero() {
		s.heldSince = now
	}
	return now.Sub(s.heldSince) > limit
}

// linkFor returns the link on which r can go now. If it returns nil, the session
// will be woken, unless takeLinkError says otherwise. own, if set, rules out a shared link.
func (s *Session) linkFor(r *request, to target, own need) *upstream.Link {
	if r.Sloppy || len(r.Raw) > maxSharedRequestBytes {
		own |= needBulk // Redis may answer by closing the connection
	}
	return s.linkTo(to, laneFor(r.spec.Flags), own)
}

func (s *Session) linkTo(to target, lane upstream.Lane, own need) *upstream.Link {
	if s.order.fenced != nil && s.order.fenced[to.slot] {
		return nil
	}
	return s.linkAt(to.node, lane, own)
}

func laneFor(flags command.Flags) upstream.Lane {
	if flags.Has(command.Script) {
		return upstream.ScriptLane
	}
	return upstream.PlainLane
}

func (s *Session) linkAt(node int, lane upstream.Lane, own need) *upstream.Link {
	if s.awaited != nil && !s.awaitOver() {
		return nil
	}
	if s.frugal {
		s.dropFailedLinks()
		lane = upstream.PlainLane
	} else {
		own |= s.passingNeeds()
	}
	busy := s.busy[node]
	var link *upstream.Link
	if own |= s.needs; own != 0 || len(s.own) > 0 {
		link = s.ownLinkAt(s.routes.Nodes[node], own).link
	} else if busy != nil && busy.Use() == upstream.Shared && busy.Lane() >= lane {
		link = busy
	} else {
		link = s.group.Shared(node, lane)
	}
	if !s.usable(link) || busy != nil && busy != link {
		return nil
	}
	// What waits in a client's input can be paused and counted against it. In a shared link it cannot.
	if link.Buffered() > maxSharedBacklog {
		if busy == nil { // else its replies will wake it
			link.Notify(s.wake)
		}
		return nil
	}
	return link
}

func (s *Session) passingNeeds() need {
	if !s.bulkUntil.IsZero() {
		if s.hub.loop.Now().Before(s.bulkUntil) {
			return needBulk
		}
		s.bulkUntil = time.Time{}
	}
	if until := s.hub.process.pausedUntil.Load(); until != nil {
		if s.hub.loop.Now().Before(*until) {
			return needPause
		}
		s.hub.process.pausedUntil.CompareAndSwap(until, nil)
	}
	return 0
}

// usable reports whether link is ready, and otherwise begins to wait for it.
func (s *Session) usable(link *upstream.Link) bool {
	if link.Ready() {
		s.heldSince = time.Time{}
		return true
	}
	if s.heldSince.IsZero() {
		s.heldSince = s.hub.loop.Now()
	}
	s.awaited = link
	if link.Err() == nil {
		link.Notify(s.wake)
	} else {
		s.wake()
	}
	return false
}

// awaitOver reports whether it is time to ask for a link again. Unsent requests
// are held for as long as Redis may be about to come back.
func (s *Session) awaitOver() bool {
	link := s.awaited
	err := link.Err()
	if err == nil && !link.Ready() {
		return false
	}
	s.awaited = nil
	switch {
	case err == nil, s.takeSharedFor(link):
	case !s.frugal && link.Identity() == s.group.Identity && upstream.IsLockedOut(err):
		s.frugal = true
	case errors.Is(err, upstream.ErrNotPrimary):
		s.heldSince = time.Time{}
	case upstream.Rejection(err) != nil, s.heldTooLong(s.hub.holdLimit(false)),
		errors.Is(err, upstream.ErrSilent) && s.heldTooLong(s.hub.holdLimit(true)):
		s.linkError, s.heldSince = err, time.Time{}
		return false
	}
	return true
}

// takeSharedFor gives the client the shared link in place of an own link that
// Redis has rejected, if that costs no other client anything: there is none, or
// a script is running and they would all be told BUSY.
func (s *Session) takeSharedFor(failed *upstream.Link) bool {
	rejected := upstream.Rejection(failed.Err())
	i := slices.IndexFunc(s.own, func(own *ownLink) bool { return own.link == failed })
	if rejected == nil || i < 0 || s.group.Members() > 1 && !rejected.Reply.HasCode("BUSY") {
		return false
	}
	link := s.group.TakeShared(failed.Node, s.id, s.writes.links, s.own[i])
	if link != nil {
		s.own[i].link = link
		s.own[i].prepare()
	}
	return link != nil
}

func (s *Session) takeLinkError() error {
	err := s.linkError
	s.linkError = nil
	return err
}

// ownLinkAt returns the client's own link to node, borrowing one if need be.
func (s *Session) ownLinkAt(node topology.Node, why need) *ownLink {
	s.dropFailedLinks()
	for _, own := range s.own {
		if own.link.Node == node {
			return own
		}
	}
	own := &ownLink{session: s, why: why}
	for _, kept := range s.writes.links {
		if kept.Node == node && s.group.Reborrow(kept, own) {
			own.link = kept
			break
		}
	}
	if own.link == nil {
		own.link = s.group.Borrow(node, own)
	}
	if own.link.Ready() {
		own.prepare()
	} else {
		own.link.Notify(own.prepare)
	}
	s.own = append(s.own, own)
	return own
}

// dropFailedLinks forgets own links that never came up. One that did ends the session when it closes.
func (s *Session) dropFailedLinks() {
	s.own = slices.DeleteFunc(s.own, func(own *ownLink) bool { return own.link.Err() != nil })
}

func (s *Session) whyDedicated(own *ownLink) need {
	if s.needs != 0 {
		return s.needs
	}
	if own.why != 0 {
		return own.why
	}
	return needBulk
}

// returnUnneededLinks goes back to sharing. Nothing may be in flight.
func (s *Session) returnUnneededLinks() {
	if s.needs&needSubscription != 0 && !slices.ContainsFunc(s.own, func(own *ownLink) bool { return own.link.Listening() }) {
		s.needs &^= needSubscription
	}
	if s.needs == 0 {
		s.returnLinks()
	}
}

func (s *Session) returnLinks() {
	owned := s.own
	s.own = nil
	for _, own := range owned {
		if s.needs&^needSubscription != 0 { // the link itself knows whether it is subscribed
			own.link.Discard()
		} else {
			own.link.Return()
		}
	}
}
