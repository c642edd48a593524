package login

import (
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// accessLife is how long a finding about who Redis lets in covers new clients.
const accessLife = 200 * time.Millisecond

// serverAccess is what one loop knows about who Redis lets in. An open link proves
// nothing, since it stays logged in after a password has been set, so each check takes a new one.
type serverAccess struct {
	checking *upstream.Link // nil unless a check is under way
	// openAt and lockedAt are when the latest check began that found no password needed, or one needed.
	openAt, lockedAt time.Time

	// proxyIsRemote is set once it is known that Redis does not take the proxy for a client on its own host.
	proxyIsRemote bool
	// anyLoopback is set if Redis takes all of 127/8 for its own host, as it does from 7.2.
	anyLoopback bool
	protected   bool
	protectedAt time.Time
}

// checkAccess starts a check unless one is under way on node, and returns its link.
// One that is left on another node may never end, since that node may have fallen silent.
func (s *Shared) checkAccess(node topology.Node) *upstream.Link {
	a := &s.server
	if a.checking != nil && a.checking.Node == node {
		return a.checking
	}
	link, began := s.env.Links.Group(upstream.NewIdentity(upstream.Anonymous)).DedicateNew(node), s.env.Now()
	a.checking = link
	link.Notify(func() {
		if a.checking == link {
			a.checking = nil
		}
		rejected := upstream.Rejection(link.Err())
		switch {
		case link.Ready():
			a.openAt, a.anyLoopback = later(a.openAt, began), link.Server.AtLeast(7, 2)
		case rejected != nil && rejected.Reply.ErrorKind() == resp.NotLoggedIn:
			a.lockedAt = later(a.lockedAt, began)
		default:
			return
		}
		a.proxyIsRemote = !link.Local()
		if s.env.Config.Sharing {
			link.Share()
		} else {
			link.Release()
		}
	})
	return link
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// accessFor returns what the checks have found that are recent enough for a client that connected at the given time.
func (s *Shared) accessFor(connected time.Time) (open, known bool) {
	since := connected.Add(-accessLife)
	if changed := s.changes.latest(); changed.After(since) && !changed.After(connected) {
		since = changed
	}
	open = !s.server.openAt.Before(since)
	return open, open || !s.server.lockedAt.Before(since)
}

// isProtected reports whether Redis is in protected mode. One that will not say is taken to be.
func (s *Shared) isProtected(t *task.Task) bool {
	a, now := &s.server, s.env.Now()
	if now.Sub(a.protectedAt) > accessLife || s.changes.latest().After(a.protectedAt) {
		const setting = "protected-mode"
		reply := t.Probe(t.SharedLink(t.AnyNode()), resp.Command("CONFIG", "GET", setting))
		a.protected, a.protectedAt = string(reply.Field(setting).Text) != "no", now
	}
	return a.protected
}
