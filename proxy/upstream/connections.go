package upstream

import (
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// closedLinkTime is how long a closed link is remembered. Redis may list it until it has noticed.
const closedLinkTime = 2 * time.Second

// Connection names a link as its server's CLIENT LIST does.
type Connection struct {
	Node topology.Node
	ID   int64
	// Addr identifies the link instead if ID is not known, as before a login.
	Addr string
}

type closedLink struct {
	Connection
	at time.Time
}

// Connection returns the link's name on its server.
func (l *Link) Connection() Connection {
	if l.Server.ClientID != 0 || l.conn == nil {
		return Connection{Node: l.Node, ID: l.Server.ClientID}
	}
	return Connection{Node: l.Node, Addr: l.conn.Local()}
}

// NoteHello learns the link's id and server from a reply to HELLO outside a handshake.
func (l *Link) NoteHello(hello resp.Value) {
	if server := parseServer(hello); server.Major > 0 {
		l.Server, l.group.pool.server = server, server
	}
}

// Opening reports whether a link to node that was dialled no later than begunBy does not know its
// client id yet.
func (p *Pool) Opening(node topology.Node, begunBy time.Time) bool {
	for link := range p.links {
		loggingIn := link.group.Kind == Verifier && link.use == Dedicated && link.Server.ClientID == 0
		if link.Node == node && !link.opened.After(begunBy) && (link.state != ready || loggingIn) {
			return true
		}
	}
	return false
}

// ClosedSince returns the links that have closed since a time, within closedLinkTime.
func (p *Pool) ClosedSince(since time.Time) (connections []Connection) {
	for _, link := range p.closed {
		if link.at.After(since) {
			connections = append(connections, link.Connection)
		}
	}
	return connections
}

// rememberClosed must be called before the socket is closed, since it may need the socket's
// address.
func (p *Pool) rememberClosed(link *Link) {
	now := p.loop.Now()
	p.closed = append(p.closed, closedLink{link.Connection(), now})
	firstRecent := slices.IndexFunc(p.closed, func(c closedLink) bool { return now.Sub(c.at) <= closedLinkTime })
	p.closed = p.closed[firstRecent:]
}
