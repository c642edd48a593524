package session

import (
	"bytes"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// owner is a session as one of its dedicated links sees it. It implements route.Owner.
type owner struct {
	session *Session
	link    *upstream.Link
	pushes  pipeline.Pushes
}

// Attach shows the client's name on the link, for CLIENT LIST through any proxy.
func (o *owner) Attach(link *upstream.Link) {
	o.link = link
	if link.Ready() {
		o.showName()
	} else {
		link.Notify(o.showName)
	}
}

func (o *owner) showName() {
	if o.link.Ready() && o.link.Use() == upstream.Dedicated {
		o.link.SetName(o.session.profile.Name())
	}
}

func (o *owner) OnPush(p []byte, ended bool) { o.pushes.Write(&o.session.pipeline, o.link, p, ended) }

func (o *owner) OnConfirmation(frame resp.Value, kind command.ChannelKind) {
	s := o.session
	if first := s.pipeline.First(); first != nil && first.Link() == o.link && first.Discarded() && !o.link.Server.AtLeast(7, 0) {
		return // before 7.0, CLIENT REPLY mutes these too
	}
	raw := frame.Raw
	if kind == command.ShardChannels {
		// Each node of a Cluster counts its own, and the client sees one server.
		var total int64
		for link := range s.router.Dedicated() {
			total += link.Subscriptions(kind)
		}
		raw = redcon.AppendInt(bytes.Clone(raw[:len(raw)-len(frame.Items[2].Raw)]), total)
	}
	o.OnPush(raw, true)
}

// OnLinkLost closes a client whose state has gone with the link.
func (o *owner) OnLinkLost() {
	s := o.session
	o.pushes.Abort(&s.pipeline)
	if s.router.Pins.Any() || s.stream != nil && s.stream.mode == passing {
		s.LinkLost(o.link)
	}
}

func (o *owner) OnLinkDrained() { o.session.Wake() }

func (o *owner) Connected() bool { return !o.session.Closed() }

// LastActive follows Redis, which never takes a client that waits, or a subscriber, for idle.
func (o *owner) LastActive() time.Time {
	s := o.session
	if s.router.InFlight() > 0 || s.router.Pins.Has(route.PinSubscription) {
		return s.hub.env.Now()
	}
	return s.profile.Active()
}

// AllowsKeepAlive is false where an extra command would do harm. A tracking
// client may have sent CLIENT CACHING, which covers the next command.
func (o *owner) AllowsKeepAlive() bool {
	s := o.session
	return !s.router.Pins.Has(route.PinTransaction|route.PinTunnel|route.PinTracking) && s.stream == nil
}
