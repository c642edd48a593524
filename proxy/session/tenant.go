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

// tenant is a session as one of its dedicated links sees it. It implements route.Tenant.
type tenant struct {
	session *Session
	link    *upstream.Link
	pushes  pipeline.Pushes
}

// Attach shows the client's name on the link, for CLIENT LIST through any proxy.
func (t *tenant) Attach(link *upstream.Link) {
	t.link = link
	if link.Ready() {
		t.showName()
	} else {
		link.Notify(t.showName)
	}
}

func (t *tenant) showName() {
	if t.link.Ready() && t.link.Use() == upstream.Borrowed {
		t.link.SetName(t.session.profile.Name())
	}
}

func (t *tenant) OnPush(p []byte, ended bool) { t.pushes.Write(&t.session.pipeline, t.link, p, ended) }

func (t *tenant) OnConfirmation(frame resp.Value, kind command.ChannelKind) {
	s := t.session
	if first := s.pipeline.First(); first != nil && first.Link() == t.link && first.Discarded() && !t.link.Server.AtLeast(7, 0) {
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
	t.OnPush(raw, true)
}

// OnLinkLost closes a client whose state has gone with the link.
func (t *tenant) OnLinkLost() {
	s := t.session
	t.pushes.Abort(&s.pipeline)
	if s.router.Pins.Any() || s.stream != nil && s.stream.mode == passing {
		s.LinkLost(t.link)
	}
}

func (t *tenant) OnLinkDrained() { t.session.Wake() }

func (t *tenant) Connected() bool { return !t.session.Closed() }

// LastActive follows Redis, which never takes a client that waits, or a subscriber, for idle.
func (t *tenant) LastActive() time.Time {
	s := t.session
	if s.router.InFlight() > 0 || s.router.Pins.Has(route.PinSubscription) {
		return s.hub.env.Now()
	}
	return s.profile.Active()
}

// AllowsKeepAlive is false where an extra command would do harm. A tracking
// client may have sent CLIENT CACHING, which covers the next command.
func (t *tenant) AllowsKeepAlive() bool {
	s := t.session
	return !s.router.Pins.Has(route.PinTransaction|route.PinTunnel|route.PinTracking) && s.stream == nil
}
