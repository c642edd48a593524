package upstream

import (
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
)

// Redis closes a connection that has been idle for its `timeout` setting. A client
// can depend on one link while its commands take another, so such a link gets a
// request whenever it has been idle for longer than the client has. While the
// clients are idle too nothing is sent, and Redis closes it as it would close them.

// keepAliveAfter plus sweepInterval stays under Redis's shortest idle timeout, which is 1 s.
const keepAliveAfter = 500 * time.Millisecond

// keepAliveRequest changes nothing, and no ACL can deny it, unlike PING.
var keepAliveRequest = resp.Command("HELLO")

// NoteActivity records that a member has sent something.
func (g *Group) NoteActivity(now time.Time) {
	g.active = now
	g.pool.scheduleSweep()
}

// clientActive is when a client that depends on the link was last active, or the zero time.
func (l *Link) clientActive() time.Time {
	switch {
	case l.owner != nil:
		return l.owner.LastActive()
	case l.holds > 0, l == l.group.revocationLink():
		return l.group.active
	}
	return time.Time{}
}

// keepAlive sends a keep-alive if one is due, or schedules a sweep if one may become due.
func (l *Link) keepAlive(now time.Time) {
	pool := l.group.pool
	switch {
	case l.state != ready, l.closeWhenIdle:
	case l.first != nil && l.first.Kind != Prompt && l.group.revocationLink() != nil:
		l.group.NoteActivity(now) // Redis does not count a blocked client as idle
	case !l.Idle(), l.Listening(), !l.clientActive().After(l.active):
	case now.Sub(l.active) < keepAliveAfter, l.owner != nil && !l.owner.AllowsKeepAlive():
		pool.scheduleSweep()
	default:
		l.SendIgnoring(keepAliveRequest)
	}
}
