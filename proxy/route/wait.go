package route

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/respguard/respguard/proxy/upstream"
)

// mapRetry is how often a client that waits for a first map of nodes asks again.
const mapRetry = 50 * time.Millisecond

// SetupError is a fault in how the proxy is set up, which clients are told.
type SetupError struct{ error }

var errNoNode = errors.New("no Redis has answered yet")

// linkWait is a client's wait for a link. Its unsent requests are held for as
// long as Redis may be about to come back.
type linkWait struct {
	link  *upstream.Link // the one that is being opened
	since time.Time
	err   error // why waiting is of no use
}

func (w *linkWait) begin(now time.Time) {
	if w.since.IsZero() {
		w.since = now
	}
}

// FollowMap adopts the loop's map of nodes, once nothing routed by an older one
// is in flight. If it returns false, the session will be woken or has been closed.
func (r *Router) FollowMap() bool {
	return r.env.Links.Routes() == r.routes || r.adoptMap()
}

func (r *Router) adoptMap() bool {
	routes := r.env.Links.Routes()
	switch {
	case r.inFlight > 0:
	case routes.Problem != nil:
		r.session.CannotServe(SetupError{routes.Problem})
	case routes.Known && len(routes.Nodes) > 0:
		r.routes, r.busy = routes, make([]*upstream.Link, len(routes.Nodes))
		return true
	case r.waitedTooLong(routes.Silent):
		r.session.CannotServe(errNoNode)
	default:
		r.wait.begin(r.env.Now())
		r.env.Topology.Refresh()
		r.env.After(mapRetry, r.session.Wake)
	}
	return false
}

// waitedTooLong applies timeouts.hold, or timeouts.reply to a Redis that accepts
// connections and says nothing: that one is not away, it owes a reply.
func (r *Router) waitedTooLong(silent bool) bool {
	limit := r.env.Config.Timeouts.Hold
	if silent {
		limit = cmp.Or(r.env.Config.Timeouts.Reply, math.MaxInt64)
	}
	return !r.wait.since.IsZero() && r.env.Now().Sub(r.wait.since) > limit
}

// Await reports whether link is ready, and otherwise has the session woken when it is or has failed.
func (r *Router) Await(link *upstream.Link) bool {
	if link.Ready() {
		r.wait.since = time.Time{}
		return true
	}
	r.wait.begin(r.env.Now())
	r.wait.link = link
	if link.Err() == nil {
		link.Notify(r.session.Wake)
	} else {
		r.session.Wake()
	}
	return false
}

// Waiting reports whether it is too early to ask for a link again, or, with TakeError, too late.
func (r *Router) Waiting() bool { return r.wait.link != nil && !r.endWait() }

// AwaitedLinkFailed reports whether the link that the client waits for could not be opened.
func (r *Router) AwaitedLinkFailed() bool { return r.wait.link != nil && r.wait.link.Err() != nil }

// endWait reports whether the awaited link is ready, or has failed in a way that is worth another try.
func (r *Router) endWait() bool {
	link := r.wait.link
	err := link.Err()
	if err == nil && !link.Ready() {
		return false
	}
	r.wait.link = nil
	switch {
	case err == nil, r.takeSharedInPlaceOf(link):
	case !r.lockedOut && link.Identity() == r.group.Identity && upstream.IsLockedOut(err):
		r.lockedOut = true
	case errors.Is(err, upstream.ErrNotPrimary):
		r.wait.since = time.Time{}
	case upstream.Rejection(err) != nil, r.waitedTooLong(false), errors.Is(err, upstream.ErrSilent) && r.waitedTooLong(true):
		r.wait = linkWait{err: err}
		return false
	}
	return true
}

// TakeError returns, once, why the client can get no link, or nil.
func (r *Router) TakeError() error {
	err := r.wait.err
	r.wait.err = nil
	return err
}

// StopWaiting forgets the link that was awaited, since what needed it is over.
func (r *Router) StopWaiting() { r.wait = linkWait{} }
