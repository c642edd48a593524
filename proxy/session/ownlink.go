package session

import (
	"strconv"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// ownLink is a link that one client has borrowed. It puts the link's pushes in
// their place among that client's replies.
type ownLink struct {
	session *Session
	link    *upstream.Link
	why     need
	push    *batch // the push under way
	// ignoring drops the rest of a push that began after the session had begun to close.
	ignoring bool
}

// prepare shows the client's name on its link, for CLIENT LIST through any proxy.
func (o *ownLink) prepare() {
	if o.link.Ready() && o.link.Use() == upstream.Borrowed {
		o.link.SetName(o.session.name)
	}
}

// OnPush implements upstream.Tenant.
func (o *ownLink) OnPush(p []byte, ended bool) {
	s := o.session
	if o.push == nil && (o.ignoring || s.phase != serving || o.muted()) {
		o.ignoring = !ended
		return
	}
	s.hub.counters.ReplyBytes += uint64(len(p))
	s.smallReplies = false
	if o.push == nil && ended && (s.first == nil || s.first.link == o.link) {
		s.conn.Write(p)
	} else {
		if o.push == nil {
			o.push = s.insertPush(o.link)
		}
		s.emit(o.push, p)
		if ended {
			o.endPush()
		}
	}
	s.wake()
}

// muted follows Redis before 7.0, where CLIENT REPLY OFF covers pushes too.
func (o *ownLink) muted() bool {
	return o.session.replyMode == replyOff && !o.link.Server.AtLeast(7, 0)
}

func (o *ownLink) endPush() {
	if push := o.push; push != nil {
		o.push = nil
		push.release()
	}
}

// OnConfirmation implements upstream.Tenant.
func (o *ownLink) OnConfirmation(frame resp.Value, kind command.ChannelKind) {
	s := o.session
	if s.first != nil && s.first.link == o.link && s.first.fate == discard && !o.link.Server.AtLeast(7, 0) {
		return // before 7.0, CLIENT REPLY OFF mutes these too
	}
	raw := frame.Raw
	if kind == command.ShardChannels && len(s.own) > 1 {
		// Each node counts its own, and the client sees one server.
		var total int64
		for _, own := range s.own {
			total += own.link.Subscriptions(kind)
		}
		head := raw[:len(raw)-len(frame.Items[2].Raw)]
		raw = []byte(string(head) + ":" + strconv.FormatInt(total, 10) + "\r\n")
	}
	o.OnPush(raw, true)
}

// OnLinkLost implements upstream.Tenant. The client's state has gone with the link.
func (o *ownLink) OnLinkLost() {
	s := o.session
	if o.push != nil && o.push.queued {
		s.abandonAfter(o.push)
	}
	o.endPush()
	if s.needs != 0 || s.stream != nil {
		s.linkLost(o.link)
	}
}

// OnLinkDrained implements upstream.Tenant.
func (o *ownLink) OnLinkDrained() { o.session.wake() }

// Connected implements upstream.Tenant.
func (o *ownLink) Connected() bool { return o.session.phase != closed }

// LastActive implements upstream.Tenant. Redis never takes a client that waits, or a subscriber, for idle.
func (o *ownLink) LastActive() time.Time {
	s := o.session
	if s.pending > 0 || s.needs&needSubscription != 0 {
		return s.hub.loop.Now()
	}
	return s.active
}

// AllowsKeepAlive implements upstream.Tenant. A tracking client may have sent CLIENT CACHING, which covers the next command.
func (o *ownLink) AllowsKeepAlive() bool {
	s := o.session
	return s.needs&(needTransaction|needTunnel|needTracking) == 0 && s.stream == nil
}

func (s *Session) linkLost(link *upstream.Link) {
	if s.ended {
		s.finish() // Redis has answered the client's own close
	} else {
		s.giveUp(causeLinkLost, link.Err())
	}
}

func (s *Session) sendSubscription(r *request, to target) bool {
	confirm := upstream.Confirmation{
		Expected: true, Subscribe: r.spec.Role == command.RoleSubscribe, Channels: r.spec.Channels(), Count: len(r.Args) - 1,
	}
	return s.sendAlone(r, to, sending{own: needSubscription, keeps: true, confirm: confirm, hold: s.routes.Cluster})
}

func startMonitor(b *batch, reply *resp.ReplyScanner) {
	if !failed(reply) {
		b.link.Monitor()
	}
}

// subscribedLink returns a link on which Redis rejects all but a few commands, if there is one.
func (s *Session) subscribedLink() *upstream.Link {
	if s.needs&needSubscription == 0 || s.group.Protocol != 2 {
		return nil
	}
	for _, own := range s.own {
		if own.link.Subscribed() {
			return own.link
		}
	}
	return nil
}
