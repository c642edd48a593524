package upstream

import (
	"bytes"
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/rules"
)

const (
	sweepInterval = 250 * time.Millisecond
	// idleLinkTime is how long a spare link, or a group with no member, stays open.
	idleLinkTime = 15 * time.Second
	// maxEmptyGroups bounds the groups with no member. A server without a password accepts any
	// password, and each makes a new group.
	maxEmptyGroups = 64
	// demotionGrace is how long replies are awaited from a node that is no longer a primary.
	demotionGrace = 500 * time.Millisecond

	// replicaRedial is the least time between reconnects to a name that leads to a replica.
	replicaRedial = time.Second

	firstBackoff, longestBackoff = 10 * time.Millisecond, 250 * time.Millisecond
)

// Host is what a Pool needs from the clients' side.
type Host interface {
	// Revoked asks to close the group's members that joined before the given time.
	Revoked(group *Group, before time.Time)
	// Stale says that the map of nodes may be out of date.
	Stale()
	// WrongMode reports a server whose mode, as HELLO names it, is not the map's.
	WrongMode(mode string)
	// Failed reports a link that could not be opened, or was lost.
	Failed(node topology.Node, cause error)
	// Late shows a call before its Sink gets reply bytes that have taken Settings.LateAfter or longer.
	Late(link *Link, call *Call)
	// Lost shows a call before its Sink learns that the link has closed.
	Lost(link *Link, call *Call)
	// CloseSparesOnEveryLoop asks for a later call of CloseSpares on every Pool.
	CloseSparesOnEveryLoop(node topology.Node)
}

// Settings are the parts of the configuration that links follow.
type Settings struct {
	Sharing      bool
	ReplyTimeout time.Duration
	LateAfter    time.Duration
	Big          resp.Big
	Large        resp.Large
}

// Pool owns all links of one event loop.
type Pool struct {
	loop     transport.Loop
	host     Host
	counters *metrics.Counters
	settings Settings
	routes   *topology.Map

	groups         map[Identity]*Group
	links          map[*Link]struct{}
	backoffs       map[topology.Node]time.Duration // of the nodes whose last dial failed
	closed         []closedLink                    // oldest first
	sparesClosedAt time.Time
	server         Server
	sweepScheduled bool
	// delivering is the sink whose OnReply is running, so that it can be told OnLost after a
	// panic.
	delivering Sink
}

// NewPool makes an empty Pool. It needs SetRoutes before its first link.
func NewPool(loop transport.Loop, host Host, counters *metrics.Counters) *Pool {
	return &Pool{
		loop: loop, host: host, counters: counters, routes: &topology.Map{},
		groups: map[Identity]*Group{}, links: map[*Link]struct{}{}, backoffs: map[topology.Node]time.Duration{},
	}
}

// Configure applies settings.
func (p *Pool) Configure(settings Settings) { p.settings = settings }

// Big says which replies show a big key.
func (p *Pool) Big() resp.Big { return p.settings.Big }

// Routes is the map of nodes that links are opened by.
func (p *Pool) Routes() *topology.Map { return p.routes }

// Links yields every open link.
func (p *Pool) Links() iter.Seq[*Link] { return maps.Keys(p.links) }

// Group returns the group of an identity.
func (p *Pool) Group(identity Identity) *Group {
	g := p.groups[identity]
	if g == nil {
		g = &Group{Identity: identity, pool: p, nodes: map[topology.Node]*nodeLinks{}, emptySince: p.loop.Now()}
		p.groups[identity] = g
		p.scheduleSweep()
	}
	return g
}

// ForgetPermissions drops all that is remembered about what users may run.
func (p *Pool) ForgetPermissions() {
	for _, g := range p.groups {
		g.Denials, g.Permissions = rules.Denials{}, Permissions{}
	}
}

// AnyNode is the index of a node for a command without keys, a reachable one
// if possible, or -1 while there is none.
func (p *Pool) AnyNode() int {
	if !p.routes.Known || len(p.routes.Nodes) == 0 {
		return -1
	}
	return p.AnyNodeIn(p.routes)
}

// AnyNodeIn is AnyNode for the given map, which must be Known and may be out of date.
func (p *Pool) AnyNodeIn(routes *topology.Map) int {
	return routes.Keyless + max(0, slices.IndexFunc(routes.Nodes[routes.Keyless:], p.Reachable))
}

// Reachable reports whether the last dial to node did not fail.
func (p *Pool) Reachable(node topology.Node) bool {
	return len(p.backoffs) == 0 || p.backoffs[node] == 0
}

// SetRoutes follows a new map. Nothing more goes to a node that has left it.
func (p *Pool) SetRoutes(routes *topology.Map) {
	old := p.routes
	p.routes = routes
	for _, g := range p.groups {
		g.indexed = nil
	}
	for _, node := range old.Nodes {
		if !slices.Contains(routes.Nodes, node) {
			delete(p.backoffs, node)
			p.stopUsingNode(node, true)
		}
	}
	for _, g := range p.groups {
		g.openRevocationLink()
	}
}

// stopUsingNode closes the open links to node. Those with replies to come get a moment to receive
// them.
func (p *Pool) stopUsingNode(node topology.Node, dedicatedToo bool) {
	for link := range p.links {
		if link.Node != node || link.use == Dedicated && !dedicatedToo {
			continue
		}
		// A dedicated link is closed, and its client with it. If the client moved to another link instead,
		// the rest of an open transaction would run there outside MULTI.
		link.noReuse, link.closeWhenIdle = true, true
		if link.state != ready || link.Idle() {
			link.fail(ErrNotPrimary)
			continue
		}
		if link.use != Dedicated {
			link.Retire()
		}
		if dedicatedToo {
			p.loop.After(demotionGrace, func() { link.fail(ErrNotPrimary) })
		}
	}
}

// Moved retires the links to addresses that the node's name no longer resolves to. Otherwise one
// client's commands could be split between two servers. A dedicated link stays with its client
// until it is returned.
func (p *Pool) Moved(node topology.Node, current []netip.Addr) {
	for link := range p.links {
		if link.Node != node || link.conn == nil || slices.Contains(current, link.conn.Peer().Addr()) {
			continue
		}
		link.noReuse = true
		if !link.Ready() {
			link.fail(ErrNotPrimary)
		} else if link.use != Dedicated {
			link.Retire()
		}
	}
	for _, g := range p.groups {
		g.openRevocationLink()
	}
}

// checkReadOnlyError reconnects when a write gets READONLY. The server has become a replica, and
// its name may now lead to the new primary.
func (l *Link) checkReadOnlyError() {
	pool := l.group.pool
	justDialled := !l.Server.Primary && pool.loop.Now().Sub(l.readyAt) < replicaRedial
	if justDialled || l.noReuse || !bytes.HasPrefix(l.scanner.ErrorText, []byte("READONLY You can't write against a read only")) {
		return
	}
	pool.host.Stale()
	if l.use == Dedicated {
		// Its client keeps its state, gets the error, and reconnects as it would to Redis.
		l.noReuse = true
	}
	pool.stopUsingNode(l.Node, false)
}

func (p *Pool) open(g *Group, node topology.Node) *Link {
	link := &Link{Node: node, User: g.User, group: g, opened: p.loop.Now()}
	p.links[link] = struct{}{}
	g.links++
	if backoff := p.backoffs[node]; backoff > 0 {
		p.loop.After(backoff/2+rand.N(backoff/2), link.dial) //nolint:gosec // jitter
	} else {
		link.dial()
	}
	return link
}

// checkMode reports whether a link's server is of the kind that the map expects, and tells the
// host if not.
func (p *Pool) checkMode(link *Link) bool {
	if link.Server.Mode == "" || (link.Server.Mode == "cluster") == p.routes.Cluster && link.Server.Mode != "sentinel" {
		return true
	}
	p.host.WrongMode(link.Server.Mode)
	return false
}

func (p *Pool) onLinkReady(link *Link) {
	delete(p.backoffs, link.Node)
	if link.Server.Major > 0 {
		p.server = link.Server
	}
}

// ServerBefore reports whether the server of the latest handshake is older than a version.
func (p *Pool) ServerBefore(major, minor int) bool {
	return p.server.Major > 0 && !p.server.AtLeast(major, minor)
}

func (p *Pool) forget(link *Link, wasReady bool) {
	delete(p.links, link)
	switch {
	case errors.Is(link.err, ErrClosed), errors.Is(link.err, ErrNotPrimary), Rejection(link.err) != nil:
	case !wasReady:
		p.counters.FailedDials++
		p.backoffs[link.Node] = min(max(2*p.backoffs[link.Node], firstBackoff), longestBackoff)
		p.closeSparesAfterFailure(link)
		p.host.Stale()
		p.host.Failed(link.Node, link.err)
	case link.use == Shared:
		p.host.Failed(link.Node, link.err)
	}
}

// onGroupEmptied runs when a group has lost its last member. If too many groups are empty, it
// closes the one that has been so for longest.
func (p *Pool) onGroupEmptied() {
	p.scheduleSweep()
	if len(p.groups) <= maxEmptyGroups {
		return
	}
	var oldest *Group
	empty := 0
	for _, g := range p.groups {
		if g.members == 0 {
			empty++
			if oldest == nil || g.emptySince.Before(oldest.emptySince) {
				oldest = g
			}
		}
	}
	if empty > maxEmptyGroups {
		p.closeGroup(oldest)
	}
}

// closeGroup closes or retires an empty group's links, and forgets the group once it has none.
func (p *Pool) closeGroup(g *Group) {
	for _, links := range g.nodes {
		for _, link := range slices.Concat(links.shared[:], links.spare) {
			switch {
			case link == nil:
			case link.holds > 0 || link.Ready() && !link.Idle():
				link.Retire()
			default:
				link.Close()
			}
		}
	}
	if g.links == 0 {
		delete(p.groups, g.Identity)
	}
}

// scheduleSweep starts the timer for sweep, unless it is running. sweep restarts it only while
// something can time out, so an idle pool has no timer.
func (p *Pool) scheduleSweep() {
	if !p.sweepScheduled {
		p.sweepScheduled = true
		p.loop.After(sweepInterval, p.sweep)
	}
}

// sweep sends keep-alives, and closes the links and groups whose time is up.
func (p *Pool) sweep() {
	p.sweepScheduled = false
	now := p.loop.Now()
	for link := range p.links {
		link.keepAlive(now)
		quiet := now.Sub(link.active)
		switch {
		case link.first != nil && link.first.Kind == Prompt:
			if limit := p.settings.ReplyTimeout; limit > 0 && quiet > limit && !link.paused {
				link.fail(ErrSilent)
			}
		case link.use == Spare && quiet > link.spareTime():
			link.Close()
		case link.use == Spare && quiet > spareNameTime && link.Ready():
			link.SetName("")
		case link.use != Spare && (link.first == nil || link.first == link.last):
			continue // nothing on it can time out
		}
		p.scheduleSweep()
	}
	for _, g := range p.groups {
		if g.members > 0 {
			continue
		}
		if now.Sub(g.emptySince) > idleLinkTime {
			p.closeGroup(g)
		} else {
			p.scheduleSweep()
		}
	}
}
