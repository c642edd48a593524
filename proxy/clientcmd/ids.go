package clientcmd

import (
	"slices"
	"strconv"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// A client that shares a link has an id that the proxy made up, which means nothing
// to Redis. The commands here name a client by id, and are given that of its link.

func parseProxyID(arg []byte) (uint64, bool) {
	id, ok := resp.ParseInt(arg)
	return uint64(id), ok && id >= client.FirstID //nolint:gosec // it is positive if it counts
}

// pinLink finds the link of the client with a proxy-made id, and makes it that
// client's for good, so that its id cannot come to mean another client.
func (d *Directory) pinLink(t *task.Task, id uint64) (found upstream.Connection, ready bool) {
	const retry = 2 * time.Millisecond
	deadline := t.Env().Now().Add(t.Env().Config.Timeouts.Hold)
	for t.Env().Now().Before(deadline) {
		exists := false
		d.onEveryLoop(t, func(loop Loop) {
			if link := pinLinkOn(loop, id); link != nil {
				exists, found, ready = true, link.Connection(), link.Ready()
			}
		})
		if ready || !exists {
			break
		}
		t.Sleep(retry)
	}
	return found, ready
}

// pinLinkOn returns nil unless the client is on this loop.
func pinLinkOn(loop Loop, id uint64) *upstream.Link {
	c, links := loop.Client(id), loop.Env().Links
	if c == nil || !c.Serving() || links.AnyNode() < 0 {
		return nil
	}
	node := links.Routes().Nodes[links.AnyNode()]
	if first := c.Pipeline().First(); first != nil && first.Link() != nil && first.Link().Use() == upstream.Dedicated {
		node = first.Link().Node // where it may be blocked
	}
	c.Router().Pins.Add(route.PinClientID)
	return c.Router().DedicatedAt(node, route.PinClientID)
}

// translateID puts the id of a client's link in place of the proxy-made one at r.Args[index].
func (d *Directory) translateID(t *task.Task, r *request.Request, index int) (*request.Request, *upstream.Connection) {
	id, isProxyID := parseProxyID(r.Args[index])
	if !isProxyID {
		return r, nil
	}
	link, ready := d.pinLink(t, id)
	if !ready {
		return r, nil
	}
	args := slices.Clone(r.Args)
	args[index] = strconv.AppendInt(nil, link.ID, 10)
	return request.Of(args...), &link
}

// Unblock runs CLIENT UNBLOCK.
func (d *Directory) Unblock(t *task.Task, r *request.Request) {
	r, blocked := d.translateID(t, r, 2)
	if blocked == nil || !t.Router().OnCluster() {
		t.Send(r, t.Router().Keyless, pipeline.Options{})
		return
	}
	t.Answer(t.Ask(t.SharedLink(task.OnNode(blocked.Node)), r.Raw).Raw)
}

// Track runs CLIENT TRACKING, whose REDIRECT names a client.
func (d *Directory) Track(t *task.Task, r *request.Request) {
	for i := 3; i+1 < len(r.Args); i++ {
		switch {
		case command.IsOption(r.Args[i], "REDIRECT"):
			i++
			r, _ = d.translateID(t, r, i)
		case command.IsOption(r.Args[i], "PREFIX"):
			i++
		}
	}
	t.Send(r, t.Router().Keyless, pipeline.Options{Pin: route.PinTracking, KeepPin: true})
}
