// Package route chooses the link for each of a client's requests: which node,
// whether shared or dedicated, and when the request has to wait for it.
//
// A client's requests to one node keep their order because they are only ever
// in flight on one link, and were all routed by one map.
package route

import (
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// MaxSharedRequestBytes is the largest request for a shared link. It is below
	// the lowest limit that Redis can be given, past which it closes the connection.
	MaxSharedRequestBytes = 512 << 10
	// maxLinkBacklog is the unwritten bytes at which a link takes no more requests.
	maxLinkBacklog = 4 << 20
	// bulkTime is how long a client that has moved bulk data stays off the shared links.
	bulkTime = time.Second
)

// Session is what a Router needs of its client's session.
type Session interface {
	env.Waker
	// CannotServe closes the client because it can get no link.
	CannotServe(err error)
	// NewOwner returns the receiver of a new dedicated link's pushes.
	NewOwner() Owner
}

// Shared is what the Routers of one loop share.
type Shared struct {
	Env   *env.Env
	Pause *Pause

	reshardingUntil time.Time
	keys            []int // scratch space
}

// Trim drops scratch space.
func (s *Shared) Trim() { s.keys = nil }

// Pause is a CLIENT PAUSE that went through the proxy, on any loop. No link is
// shared while it lasts, or one client's held write would hold up the reads behind it.
type Pause struct{ until atomic.Pointer[time.Time] }

// Extend makes the pause last at least until the given time.
func (p *Pause) Extend(until time.Time) {
	if earlier := p.until.Load(); earlier == nil || until.After(*earlier) {
		p.until.Store(&until)
	}
}

// End follows CLIENT UNPAUSE.
func (p *Pause) End() { p.until.Store(nil) }

func (p *Pause) inForce(e *env.Env) bool {
	until := p.until.Load()
	if until == nil {
		return false
	}
	if e.Now().Before(*until) {
		return true
	}
	p.until.CompareAndSwap(until, nil)
	return false
}

// Router is one client's choice of links.
type Router struct {
	Pins   Pins
	Writes WriteHistory
	Order  SlotOrder

	shared   *Shared
	env      *env.Env
	session  Session
	clientID uint64

	group  *upstream.Group
	joined time.Time
	// lockedOut is set once Redis lets in no more connections with this login. The
	// client then does without the dedicated links that would only be for speed.
	lockedOut bool
	selects   pendingSelects

	routes    *topology.Map
	busy      []*upstream.Link // by node: the link with requests in flight
	inFlight  int              // batches on links
	dedicated []dedicatedLink
	bulkUntil time.Time
	wait      linkWait
}

// Init prepares a Router. It has no identity before SwitchTo.
func (r *Router) Init(shared *Shared, session Session, clientID uint64) {
	r.shared, r.env, r.session, r.clientID = shared, shared.Env, session, clientID
	if !r.env.Config.Sharing {
		r.Pins.Add(PinSharingOff)
	}
}

// Close gives back all that the client holds.
func (r *Router) Close() {
	r.ReleaseLinks()
	r.Writes.Forget()
	r.group.Leave()
}

// InFlight is the number of the client's batches that await replies.
func (r *Router) InFlight() int { return r.inFlight }

// Busy returns, by node, the link on which those are, or nil.
func (r *Router) Busy() []*upstream.Link { return r.busy }

// NoteSent records a batch on the link that the Router gave for it.
func (r *Router) NoteSent(link *upstream.Link, to Target) {
	r.busy[to.Node] = link
	r.inFlight++
}

// NoteResent records a batch that follows a redirect, with nothing else in flight.
func (r *Router) NoteResent() { r.inFlight++ }

// NoteAnswered records that a batch has left its link.
func (r *Router) NoteAnswered() {
	r.inFlight--
	if r.inFlight == 0 {
		clear(r.busy)
		r.Order = SlotOrder{}
	}
}

// MarkBulk keeps the client off the shared links for a moment.
func (r *Router) MarkBulk() { r.bulkUntil = r.env.Now().Add(bulkTime) }

// LaneFor returns the lane of shared links for commands with these flags.
func LaneFor(flags command.Flags) upstream.Lane {
	if flags.Has(command.Script) {
		return upstream.ScriptLane
	}
	return upstream.PlainLane
}

// LinkFor returns the link on which a request can go now. pin, if set, rules out a
// shared one. If it returns nil, the session will be woken, unless TakeError has a cause.
func (r *Router) LinkFor(req *request.Request, to Target, pin PinReason) *upstream.Link {
	if req.Sloppy || len(req.Raw) > MaxSharedRequestBytes {
		pin |= PinBulk // Redis may answer by closing the connection
	}
	return r.LinkTo(to, LaneFor(req.Spec.Flags), pin)
}

// LinkTo is LinkFor for whatever is to be sent. It needs FollowMap to have succeeded.
func (r *Router) LinkTo(to Target, lane upstream.Lane, pin PinReason) *upstream.Link {
	if r.Order.isFenced(to.Slot) || r.Waiting() {
		return nil
	}
	if r.lockedOut {
		r.DropFailedLinks()
		lane = upstream.PlainLane
	} else {
		pin |= r.passingPin()
	}
	pin |= r.Pins.reasons
	busy := r.busy[to.Node]
	var link *upstream.Link
	switch {
	case pin != 0 || len(r.dedicated) > 0:
		link = r.DedicatedAt(r.routes.Nodes[to.Node], pin)
	case busy != nil && busy.Use() == upstream.Shared && busy.Lane() >= lane:
		link = busy
	default:
		link = r.group.Shared(to.Node, lane)
	}
	if !r.Await(link) || busy != nil && busy != link {
		return nil
	}
	// What waits in a client's input can be paused and counted against it. In a shared link it cannot.
	if link.Buffered() > maxLinkBacklog {
		if busy == nil { // otherwise the replies will wake it
			link.Notify(r.session.Wake)
		}
		return nil
	}
	return link
}

// passingPin returns a reason for a dedicated link that ends by itself, if there is one.
func (r *Router) passingPin() PinReason {
	if !r.bulkUntil.IsZero() {
		if r.env.Now().Before(r.bulkUntil) {
			return PinBulk
		}
		r.bulkUntil = time.Time{}
	}
	if r.shared.Pause.inForce(r.env) {
		return PinPause
	}
	return 0
}
