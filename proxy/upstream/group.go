package upstream

import (
	"errors"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// Lane separates the shared links to one node. A request may follow its client's earlier ones onto a higher lane than its own.
type Lane uint8

const (
	// PlainLane carries the shareable commands that the other lanes do not.
	PlainLane Lane = iota
	// LargeLane carries the reads whose replies are known to be large, so that small ones do not wait behind them.
	LargeLane
	// ScriptLane carries scripts. They have their own link because a command queued behind a stuck
	// script would get no reply, where Redis answers BUSY on any other connection.
	ScriptLane
)

// Group is the links of all clients on one loop that have the same identity.
type Group struct {
	Identity
	// Denials and Permissions briefly cache Redis's answers about what this user may run.
	Denials     rules.Denials
	Permissions Permissions

	pool       *Pool
	nodes      map[topology.Node]*nodeLinks
	indexed    []*nodeLinks // by index in the pool's map, filled on demand
	members    int
	links      int
	emptySince time.Time // when the last member left
	active     time.Time // when a member last joined, sent something or was blocked

	// lostAt and lostID describe a shared link that the server closed. They are kept until the
	// next link shows whether the server restarted or the user was killed.
	lostAt time.Time
	lostID int64
}

// Permissions holds cached answers about a user, each as the time at which it expires.
type Permissions struct {
	NeedsPassword time.Time
}

type nodeLinks struct {
	node    topology.Node
	shared  [ScriptLane + 1]*Link // by Lane
	spare   []*Link               // the most recently used last
	retired []*Link
}

// Join adds a member, which keeps the group's shared links open.
func (g *Group) Join() {
	g.members++
	g.openRevocationLink()
	if link := g.revocationLink(); link != nil { // it may be about to reach Redis's idle timeout
		g.NoteActivity(g.pool.loop.Now())
		link.keepAlive(g.active)
	}
}

// Members counts those who have joined.
func (g *Group) Members() int { return g.members }

// Leave undoes Join.
func (g *Group) Leave() {
	g.members--
	if g.members == 0 {
		g.emptySince = g.pool.loop.Now()
		g.pool.onGroupEmptied()
	}
}

// revocable reports whether Redis can end this login by closing its connections.
func (g *Group) revocable() bool { return g.Kind == Authenticated && g.User != DefaultUser }

// openRevocationLink keeps a link open for a named user even while its clients are idle. Redis
// closes a user's connections when the user is deleted or killed, and that is the proxy's only way
// to find out.
func (g *Group) openRevocationLink() {
	if node := g.revocationNode(); node >= 0 {
		g.Shared(node, PlainLane)
	}
}

// revocationNode is the index in the pool's map of the node for that link, or -1 if the group
// needs none or no node is known.
func (g *Group) revocationNode() int {
	if g.members == 0 || !g.revocable() || !g.pool.settings.Sharing {
		return -1
	}
	return g.pool.AnyNode()
}

// revocationLink returns the link that openRevocationLink keeps open, or nil.
func (g *Group) revocationLink() *Link {
	if node := g.revocationNode(); node >= 0 {
		return g.at(g.pool.routes.Nodes[node]).shared[PlainLane]
	}
	return nil
}

func (g *Group) at(node topology.Node) *nodeLinks {
	links := g.nodes[node]
	if links == nil {
		links = &nodeLinks{node: node}
		g.nodes[node] = links
	}
	return links
}

// Shared returns the shared link to the node with this index in the pool's map. It may still be
// connecting.
func (g *Group) Shared(node int, lane Lane) *Link {
	if g.indexed == nil {
		g.indexed = make([]*nodeLinks, len(g.pool.routes.Nodes))
	}
	if g.indexed[node] == nil {
		g.indexed[node] = g.at(g.pool.routes.Nodes[node])
	}
	return g.share(g.indexed[node], lane)
}

// SharedAt is Shared for a node that the map may not list.
func (g *Group) SharedAt(node topology.Node, lane Lane) *Link { return g.share(g.at(node), lane) }

func (g *Group) share(links *nodeLinks, lane Lane) *Link {
	if link := links.shared[lane]; link != nil {
		return link
	}
	var link *Link
	if i := slices.IndexFunc(links.retired, (*Link).reusable); i >= 0 {
		link = links.retired[i]
		link.removeFromGroupLists()
	} else {
		link = g.takeSpare(links)
	}
	if link.Ready() {
		link.SetName("")
	}
	link.use, link.lane, link.lastOwner = Shared, lane, nil
	links.shared[lane] = link
	return link
}

// Dedicate dedicates a link to one client, until Release. It may still be connecting. If owner is
// nil, a push closes the link.
func (g *Group) Dedicate(node topology.Node, owner Owner) *Link {
	link := g.takeSpare(g.at(node))
	link.use, link.owner = Dedicated, owner
	return link
}

// DedicateNew is Dedicate, but always opens a new connection.
func (g *Group) DedicateNew(node topology.Node) *Link {
	link := g.pool.open(g, node)
	link.use = Dedicated
	return link
}

// Rededicate dedicates a retired link to the caller again, and reports whether it could. The caller
// must be the only one who has called Hold on it.
func (g *Group) Rededicate(link *Link, owner Owner) bool {
	if link.group != g || link.use != Retired || link.holds != 1 || !link.reusable() {
		return false
	}
	link.removeFromGroupLists()
	link.use, link.owner = Dedicated, owner
	return true
}

// TakeShared turns the shared link into a dedicated one. kept lists the links on which the caller
// has called Hold. It returns nil if another client waits for a reply on the link, or has called
// Hold on it.
func (g *Group) TakeShared(node topology.Node, caller uint64, kept []*Link, owner Owner) *Link {
	link := g.at(node).shared[PlainLane]
	if link == nil || !link.Ready() || !link.onlyAwaitedBy(caller) {
		return nil
	}
	if keptByOthers := link.holds > 1 || link.holds == 1 && !slices.Contains(kept, link); keptByOthers {
		return nil
	}
	link.removeFromGroupLists()
	link.use, link.owner = Dedicated, owner
	return link
}

// Release ends a Dedicate. The link is closed if it has replies to come, subscriptions or other state
// that the next client must not inherit.
func (l *Link) Release() {
	l.lastOwner, l.owner = l.owner, nil
	switch {
	case l.state == closed:
	case l.state == ready && (!l.Idle() || l.Listening() || l.noReuse && l.holds == 0):
		l.Close()
	case l.holds > 0:
		l.Resume()
		l.Retire()
	default:
		l.makeSpare()
	}
}

// Share ends a Dedicate by making the link its group's shared one, unless there is one.
func (l *Link) Share() {
	if links := l.group.at(l.Node); links.shared[PlainLane] != nil {
		l.Close()
	} else if l.state != closed {
		l.use, l.lane = Shared, PlainLane
		links.shared[PlainLane] = l
	}
}

// Retire sends new traffic to another link.
func (l *Link) Retire() {
	if l.use == Retired || l.state == closed {
		return
	}
	l.removeFromGroupLists()
	links := l.group.at(l.Node)
	l.use = Retired
	links.retired = append(links.retired, l)
	l.spareIfUnused()
}

// spareIfUnused makes a retired link a spare once its replies are in and nobody keeps it.
func (l *Link) spareIfUnused() {
	if l.use == Retired && l.state != closed && l.Idle() && l.holds == 0 {
		l.removeFromGroupLists()
		l.makeSpare()
	}
}

func (l *Link) reusable() bool { return l.state == ready && l.Idle() && l.freezes == 0 && !l.noReuse }

// Hold stops the link from being closed or dedicated, until Unhold. WAIT needs this, since it must be
// sent on the connection that carried the client's writes.
func (l *Link) Hold() { l.holds++ }

// Unhold undoes Hold.
func (l *Link) Unhold() {
	l.holds--
	l.spareIfUnused()
}

// Freeze keeps new writes off a kept link until Unfreeze, so that its replication offset stands still.
func (l *Link) Freeze() {
	l.freezes++
	if l.use == Shared {
		l.Retire()
	}
}

// Unfreeze undoes Freeze.
func (l *Link) Unfreeze() { l.freezes-- }

func (l *Link) removeFromGroupLists() {
	links := l.group.nodes[l.Node]
	is := func(other *Link) bool { return other == l }
	switch {
	case links == nil:
	case l.use == Shared && links.shared[l.lane] == l:
		links.shared[l.lane] = nil
	case l.use == Spare:
		links.spare = slices.DeleteFunc(links.spare, is)
	case l.use == Retired:
		links.retired = slices.DeleteFunc(links.retired, is)
	}
}

// forget takes a closed link out of the group. If it was a named user's shared link, forget also
// works out whether the user has been revoked.
func (g *Group) forget(l *Link, wasReady bool) {
	l.removeFromGroupLists()
	g.links--
	g.pool.forget(l, wasReady)
	if l.use != Shared || !g.revocable() || errors.Is(l.err, ErrClosed) {
		return
	}
	rejected, other := Rejection(l.err), g.revocationLink()
	switch {
	case other != nil && other.Ready():
		return // a revocation would have closed that link too
	case rejected != nil && rejected.Step == StepAuth:
		// A failed login alone may only mean a new password, which leaves connections open.
		// Together with a link that the server closed, it means that the user is gone.
		if !g.lostAt.IsZero() {
			g.pool.host.Revoked(g, g.pool.loop.Now())
		}
		return
	case rejected != nil:
		return
	case wasReady:
		g.lostAt, g.lostID = g.pool.loop.Now(), l.Server.ClientID
		if errors.Is(l.err, ErrNotPrimary) || errors.Is(l.err, ErrSilent) || g.pool.routes.Cluster {
			g.lostID = 0
		}
	default:
		g.lostID = 0 // the dial failed too, so the server went away, and did not kill the link
	}
	g.pool.loop.After(0, g.openRevocationLink)
}

// checkRevocation runs when a link becomes ready. A client id above that of the lost link shows
// that the server stayed up, and so killed that link on purpose. The members are then closed too,
// since a silent reconnect would undo CLIENT KILL USER.
func (g *Group) checkRevocation(l *Link) {
	if l.use != Shared {
		return
	}
	if g.lostID != 0 && l.Server.ClientID > g.lostID {
		g.pool.host.Revoked(g, g.lostAt)
	}
	g.lostAt, g.lostID = time.Time{}, 0
}
