package upstream

import (
	"time"

	"github.com/respguard/respguard/internal/topology"
)

const (
	// maxSpareLinks bounds the links that one group keeps for one node while nobody uses them.
	maxSpareLinks = 1024
	// reuseTime is the least time that a spare link stays open, so that frequent short uses do
	// not each open a connection.
	reuseTime = 100 * time.Millisecond
	// spareNameTime is how long a spare link keeps its last client's name.
	spareNameTime = time.Second
)

func (l *Link) makeSpare() {
	links := l.group.at(l.Node)
	if len(links.spare) == maxSpareLinks || l.noReuse {
		l.Close()
		return
	}
	l.Resume()
	l.use, l.active = Spare, l.group.pool.loop.Now()
	links.spare = append(links.spare, l)
	l.group.pool.scheduleSweep()
}

// takeSpare returns the most recently used spare link, so that the others can expire, or else opens one.
func (g *Group) takeSpare(links *nodeLinks) *Link {
	last := len(links.spare) - 1
	if last < 0 {
		return g.pool.open(g, links.node)
	}
	link := links.spare[last]
	links.spare[last] = nil
	links.spare = links.spare[:last]
	return link
}

// spareTime is how long a spare link may stay unused. It counts against Redis's maxclients, so it
// closes soon after the client that last dedicated it has disconnected.
func (l *Link) spareTime() time.Duration {
	if l.lastOwner != nil && !l.lastOwner.Connected() {
		return reuseTime
	}
	return idleLinkTime
}

// CloseSpares closes the spare links to node, or to any node if node is the zero value.
func (p *Pool) CloseSpares(node topology.Node) {
	now := p.loop.Now()
	for link := range p.links {
		if link.use == Spare && (link.Node == node || node == topology.Node{}) && now.Sub(link.active) > reuseTime {
			link.Close()
		}
	}
}

// closeSparesAfterFailure runs when a link could not be opened, since the spare links of other
// logins and loops may have filled the server or the descriptor table. It runs for any error,
// because a full Redis can look like a reset or a TLS fault.
func (p *Pool) closeSparesAfterFailure(failed *Link) {
	now := p.loop.Now()
	if now.Sub(p.sparesClosedAt) < reuseTime {
		return
	}
	p.sparesClosedAt = now
	if IsOutOfDescriptors(failed.err) {
		p.host.CloseSparesOnEveryLoop(topology.Node{})
	} else {
		p.host.CloseSparesOnEveryLoop(failed.Node)
	}
}
