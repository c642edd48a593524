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
	watchInterval = 250 * time.Millisecond
	// idleLinkTime is how long a spare link, or a group with no member, stays open.
	idleLinkTime = 15 * time.Second
	// maxEmptyGroups bounds the groups with no member. A server with no password accepts any.
	maxEmptyGroups = 64
	// demotionGrace is how long replies are awaited from a node that is no longer a primary.
	demotionGrace = 500 * time.Millisecond

	// replicaRedial is how often the name is tried again while it leads to a replica.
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
	// CloseSparesOnEveryLoop asks for a later call of CloseSpares on every Pool.
	CloseSparesOnEveryLoop(node topology.Node)
}

// Settings are the parts of the configuration that links follow.
type Settings struct {
	Sharing      bool
	ReplyTimeout time.Duration
	Big          resp.Big
}

// Pool owns all links of one event loop.
type Pool struct {
	loop     transport.Loop
	host     Host
	counters *metrics.Counters
	settings Settings
	routes   *topology.Map

	groups   map[Identity]*Group
	links    map[*Link]struct{}
	backoffs map[topology.Node]time.Duration // of the nodes whose last dial failed
	closed   []closedLink                    // oldest first
	madeRoom time.Time
	server   Server
	watching bool
	// delivering is the sink being called, which a panic leaves in doubt.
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

// Routes is the map of nodes that links are opened by.
func (p *Pool) Routes() *topology.Map { return p.routes }

// Links yields every open link.
func (p *Pool) Links() iter.Seq[*Link] { return maps.Keys(p.links) }

// Group returns the group of an identity.
func (p *Pool) Group(identity Identity) *Group {
	g := p.groups[identity]
	if g == nil {
		g = &Group{Identity: identity, pool: p, nodes: map[topology.Node]*nodeLinks{}, left: p.loop.Now()}
		p.groups[identity] = g
		p.keepWatch()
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

// AnyNodeIn is AnyNode by a known map, which may be an earlier one.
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
			p.abandon(node, true)
		}
	}
	for _, g := range p.groups {
		g.anchor()
	}
}

// abandon stops using the present links to node. Replies under way get a moment to arrive.
func (p *Pool) abandon(node topology.Node, borrowedToo bool) {
	for link := range p.links {
		if link.Node != node || link.use == Borrowed && !borrowedToo {
			continue
		}
		// Its client must not outlive it: the rest of a transaction would run on another link, at once.
		link.spent, link.doomed = true, true
		if link.state != ready || link.Idle() {
			link.fail(ErrNotPrimary)
			continue
		}
		if link.use != Borrowed {
			link.Retire()
		}
		if borrowedToo {
			p.loop.After(demotionGrace, func() { link.fail(ErrNotPrimary) })
		}
	}
}

// Moved follows a name that now stands for other addresses, or one client's
// commands would be split between two servers. Borrowed links serve out their client.
func (p *Pool) Moved(node topology.Node, current []netip.Addr) {
	for link := range p.links {
		if link.Node != node || link.conn == nil || slices.Contains(current, link.conn.Peer().Addr()) {
			continue
		}
		link.spent = true
		if !link.Ready() {
			link.fail(ErrNotPrimary)
		} else if link.use != Borrowed {
			link.Retire()
		}
	}
	for _, g := range p.groups {
		g.anchor()
	}
}

// noteError leaves a replica that is sent writes: behind the same name there may now be a primary.
func (l *Link) noteError() {
	pool := l.group.pool
	justDialled := !l.Server.Primary && pool.loop.Now().Sub(l.readyAt) < replicaRedial
	if justDialled || l.spent || !bytes.HasPrefix(l.scanner.ErrorText, []byte("READONLY You can't write against a read only")) {
		return
	}
	pool.host.Stale()
	if l.use == Borrowed {
		// Its client keeps its state, gets the error, and reconnects as it would to Redis.
		l.spent = true
	}
	pool.abandon(l.Node, false)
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

// admits reports whether a link's server is of the kind that the map expects.
func (p *Pool) admits(link *Link) bool {
	if link.Server.Mode == "" || (link.Server.Mode == "cluster") == p.routes.Cluster && link.Server.Mode != "sentinel" {
		return true
	}
	p.host.WrongMode(link.Server.Mode)
	return false
}

func (p *Pool) reached(link *Link) {
	delete(p.backoffs, link.Node)
	if link.Server.Major > 0 {
		p.server = link.Server
	}
}

// ServerBefore reports whether the server last greeted is older than a version.
func (p *Pool) ServerBefore(major, minor int) bool {
	return p.server.Major > 0 && !p.server.AtLeast(major, minor)
}

func (p *Pool) forget(link *Link, wasReady bool) {
	delete(p.links, link)
	switch {
	case errors.Is(link.err, errClosed), errors.Is(link.err, ErrNotPrimary), Rejection(link.err) != nil:
	case !wasReady:
		p.counters.FailedDials++
		p.backoffs[link.Node] = min(max(2*p.backoffs[link.Node], firstBackoff), longestBackoff)
		p.makeRoom(link)
		p.host.Stale()
		p.host.Failed(link.Node, link.err)
	case link.use == Shared:
		p.host.Failed(link.Node, link.err)
	}
}

// emptied notes that a group has lost its last member.
func (p *Pool) emptied() {
	p.keepWatch()
	if len(p.groups) <= maxEmptyGroups {
		return
	}
	var oldest *Group
	empty := 0
	for _, g := range p.groups {
		if g.members == 0 {
			if empty++; oldest == nil || g.left.Before(oldest.left) {
				oldest = g
			}
		}
	}
	if empty > maxEmptyGroups {
		p.disband(oldest)
	}
}

// disband closes or retires an empty group's links, and forgets the group once it has none.
func (p *Pool) disband(g *Group) {
	for _, links := range g.nodes {
		for _, link := range slices.Concat(links.shared[:], links.spare) {
			switch {
			case link == nil:
			case link.keepers > 0 || link.Ready() && !link.Idle():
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

// keepWatch runs watch for as long as something can time out, so an idle pool has no timer.
func (p *Pool) keepWatch() {
	if !p.watching {
		p.watching = true
		p.loop.After(watchInterval, p.watch)
	}
}

func (p *Pool) watch() {
	p.watching = false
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
			continue
		}
		p.keepWatch()
	}
	for _, g := range p.groups {
		if g.members > 0 {
			continue
		}
		if now.Sub(g.left) > idleLinkTime {
			p.disband(g)
		} else {
			p.keepWatch()
		}
	}
}
