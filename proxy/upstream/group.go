package upstream

import (
	"errors"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// Lane separates the shared links to one node.
type Lane uint8

const (
	// PlainLane carries every shareable command but scripts.
	PlainLane Lane = iota
	// ScriptLane carries scripts. Behind a stuck one, a command would wait in
	// silence where a connection of its own would have been told BUSY.
	ScriptLane
)

// Group is the links of all clients on one loop that have the same identity.
type Group struct {
	Identity
	// Denials and Permissions remember, briefly, what Redis said that this user may run.
	Denials     rules.Denials
	Permissions Permissions

	pool    *Pool
	nodes   map[topology.Node]*nodeLinks
	indexed []*nodeLinks // by index in the pool's map, filled on demand
	members int
	links   int
	left    time.Time // when the last member left
	active  time.Time // when a member last joined, sent something or was blocked

	// lostAt and lostID describe a shared link that the server closed, until its successor shows why.
	lostAt time.Time
	lostID int64
}

// Permissions holds the times until which answers about a user stand.
type Permissions struct {
	NeedsPassword time.Time
}

type nodeLinks struct {
	node    topology.Node
	shared  [2]*Link // by Lane
	spare   []*Link  // the most recently used last
	retired []*Link
}

// Join adds a member, which keeps the group's shared links open.
func (g *Group) Join() {
	g.members++
	g.anchor()
	if link := g.anchorLink(); link != nil { // it may be about to reach Redis's idle timeout
		g.NoteActivity(g.pool.loop.Now())
		link.keepAlive(g.active)
	}
}

// Members counts those who have joined.
func (g *Group) Members() int { return g.members }

// Leave undoes Join.
func (g *Group) Leave() {
	if g.members--; g.members == 0 {
		g.left = g.pool.loop.Now()
		g.pool.emptied()
	}
}

// revocable reports whether Redis can end this login by closing its connections.
func (g *Group) revocable() bool { return g.Kind == Authenticated && g.User != DefaultUser }

// anchor keeps a link open for a named user's idle clients, since its closing
// is the only news that the user has been deleted.
func (g *Group) anchor() {
	if node := g.anchorNode(); node >= 0 {
		g.Shared(node, PlainLane)
	}
}

// anchorNode is an index in the pool's map, or -1 if the group needs or can have no anchor.
func (g *Group) anchorNode() int {
	if g.members == 0 || !g.revocable() || !g.pool.settings.Sharing {
		return -1
	}
	return g.pool.AnyNode()
}

// anchorLink returns the link that anchor keeps open, or nil.
func (g *Group) anchorLink() *Link {
	if node := g.anchorNode(); node >= 0 {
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

// Shared returns the shared link to the node with this index in the pool's map. It may still be on its way.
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
		link.unlist()
	} else {
		link = g.takeSpare(links)
	}
	if link.Ready() {
		link.SetName("")
	}
	link.use, link.lane, link.lastBorrower, links.shared[lane] = Shared, lane, nil, link
	return link
}

// Borrow takes a link for one client, until Return. It may still be on its way.
// Without a tenant, a push is an error.
func (g *Group) Borrow(node topology.Node, tenant Tenant) *Link {
	link := g.takeSpare(g.at(node))
	link.use, link.tenant = Borrowed, tenant
	return link
}

// Fresh is Borrow for a connection that Redis has not yet seen.
func (g *Group) Fresh(node topology.Node) *Link {
	link := g.pool.open(g, node)
	link.use = Borrowed
	return link
}

// Reborrow takes back a retired link that only the caller keeps, if it can.
func (g *Group) Reborrow(link *Link, tenant Tenant) bool {
	if link.group != g || link.use != Retired || link.keepers != 1 || !link.reusable() {
		return false
	}
	link.unlist()
	link.use, link.tenant = Borrowed, tenant
	return true
}

// TakeShared is Borrow for the shared link. It returns nil if anyone but the caller,
// who keeps the given links, has a reply to come on it or keeps it.
func (g *Group) TakeShared(node topology.Node, caller uint64, kept []*Link, tenant Tenant) *Link {
	link := g.at(node).shared[PlainLane]
	if link == nil || !link.Ready() || !link.onlyAwaitedBy(caller) || link.keepers > 1 || link.keepers == 1 && !slices.Contains(kept, link) {
		return nil
	}
	link.unlist()
	link.use, link.tenant = Borrowed, tenant
	return link
}

// Return ends a Borrow. A link that is not as good as new is closed.
func (l *Link) Return() {
	l.lastBorrower, l.tenant = l.tenant, nil
	switch {
	case l.state == closed:
	case l.state == ready && (!l.Idle() || l.Listening() || l.spent && l.keepers == 0):
		l.Close()
	case l.keepers > 0:
		l.Resume()
		l.Retire()
	default:
		l.makeSpare()
	}
}

// Share ends a Borrow by making the link its group's shared one, unless there is one.
func (l *Link) Share() {
	if links := l.group.at(l.Node); links.shared[PlainLane] != nil {
		l.Close()
	} else if l.state != closed {
		l.use, l.lane, links.shared[PlainLane] = Shared, PlainLane, l
	}
}

// Retire sends new traffic to another link.
func (l *Link) Retire() {
	if l.use == Retired || l.state == closed {
		return
	}
	l.unlist()
	links := l.group.at(l.Node)
	l.use, links.retired = Retired, append(links.retired, l)
	l.settleRetired()
}

func (l *Link) settleRetired() {
	if l.use == Retired && l.state != closed && l.Idle() && l.keepers == 0 {
		l.unlist()
		l.makeSpare()
	}
}

func (l *Link) reusable() bool { return l.state == ready && l.Idle() && l.freezers == 0 && !l.spent }

// Keep stops the link from being closed or lent, until Drop. WAIT needs the connection that carried a write.
func (l *Link) Keep() { l.keepers++ }

// Drop undoes Keep.
func (l *Link) Drop() {
	l.keepers--
	l.settleRetired()
}

// Freeze keeps new writes off a kept link until Thaw, so that its replication offset stands still.
func (l *Link) Freeze() {
	l.freezers++
	if l.use == Shared {
		l.Retire()
	}
}

// Thaw undoes Freeze.
func (l *Link) Thaw() { l.freezers-- }

func (l *Link) unlist() {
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

// forget takes a closed link out of the group, and works out what that means for the members.
func (g *Group) forget(l *Link, wasReady bool) {
	l.unlist()
	g.links--
	g.pool.forget(l, wasReady)
	if l.use != Shared || !g.revocable() || errors.Is(l.err, errClosed) {
		return
	}
	rejected, anchor := Rejection(l.err), g.anchorLink()
	switch {
	case anchor != nil && anchor.Ready():
		return // a revocation closes that one too
	case rejected != nil && rejected.Step == StepAuth:
		// A link that is still open shows that the password has only been changed.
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
		g.lostID = 0 // the server did go away
	}
	g.pool.loop.After(0, g.anchor)
}

// connected closes the members whose link the server killed while it stayed up: a silent
// reconnect would undo CLIENT KILL USER.
func (g *Group) connected(l *Link) {
	if l.use != Shared {
		return
	}
	if g.lostID != 0 && l.Server.ClientID > g.lostID {
		g.pool.host.Revoked(g, g.lostAt)
	}
	g.lostAt, g.lostID = time.Time{}, 0
}
