package upstream

import (
	"time"

	"github.com/respguard/respguard/internal/topology"
)

const (
	// maxSpareLinks bounds the links that one group keeps for one node while nobody uses them.
	maxSpareLinks = 1024
	// reuseTime is how long a spare link is kept whatever else happens, so that
	// clients which borrow one again and again, or one after another, open no new ones.
	reuseTime = 100 * time.Millisecond
	// spareNameTime is how long a spare link keeps its last client's name.
	spareNameTime = time.Second
)

func (l *Link) makeSpare() {
	links := l.group.at(l.Node)
	if len(links.spare) == maxSpareLinks || l.spent {
		l.Close()
		return
	}
	l.Resume()
	l.use, l.active, links.spare = Spare, l.group.pool.loop.Now(), append(links.spare, l)
	l.group.pool.keepWatch()
}

// takeSpare returns the most recently used spare link, so that the others can expire, or else opens one.
func (g *Group) takeSpare(links *nodeLinks) *Link {
	last := len(links.spare) - 1
	if last < 0 {
		return g.pool.open(g, links.node)
	}
	link := links.spare[last]
	links.spare[last], links.spare = nil, links.spare[:last]
	return link
}

// spareTime is how long a spare link may stay unused. It takes up one of Redis's
// maxclients, so it does not outlast the client that would have held that place.
func (l *Link) spareTime() time.Duration {
	if l.lastBorrower != nil && !l.lastBorrower.Connected() {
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

// makeRoom follows a link that could not be opened. The spare links of other logins and
// loops may be the reason. Any error counts, since a full Redis can look like a reset or a TLS fault.
func (p *Pool) makeRoom(failed *Link) {
	now := p.loop.Now()
	if now.Sub(p.madeRoom) < reuseTime {
		return
	}
	p.madeRoom = now
	if IsOutOfDescriptors(failed.err) {
		p.host.CloseSparesOnEveryLoop(topology.Node{})
	} else {
		p.host.CloseSparesOnEveryLoop(failed.Node)
	}
}
