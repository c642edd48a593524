// Package clientcmd runs the CLIENT commands that concern connections. Redis knows
// only the proxy's links, so these put the proxy's clients in their place.
package clientcmd

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// closeLag is how long Redis may go on listing a link that the proxy has closed.
const closeLag = 500 * time.Millisecond

// Client is one of the proxy's clients. It may be used only on its own loop.
type Client interface {
	Profile() *client.Profile
	Router() *route.Router
	Pipeline() *pipeline.Pipeline
	// Serving reports whether its requests are still taken.
	Serving() bool
	// Close ends its connection at once.
	Close()
}

// Loop is the clients and links of one event loop.
type Loop interface {
	Env() *env.Env
	Clients() iter.Seq[Client]
	// Client returns the one with an id, or nil.
	Client(id uint64) Client
}

// Directory reaches the clients of all loops. Its exported methods are task.Jobs.
type Directory struct {
	// Visit runs visit on each loop, one at a time, and then done on the last of them.
	Visit func(visit func(Loop), done func())
}

func (d *Directory) onEveryLoop(t *task.Task, visit func(Loop)) {
	home := t.Env()
	t.Await(func(done func()) { d.Visit(visit, func() { home.Post(done) }) })
}

// description is a client as other loops may see it.
type description struct {
	id                     uint64
	name, library, version string
	addr, local            string
	identity               upstream.Identity
	age, idle              int64 // in seconds
	command                string
	subscribed             bool
	links                  []upstream.Connection
	// showsLinkID is set if the client has been, or may have been, told its link's id as its own.
	showsLinkID bool
}

func describe(e *env.Env, profile *client.Profile, router *route.Router) description {
	c := description{
		id: profile.ID(), name: profile.Name(), addr: profile.Addr(), local: profile.Conn().Local(), identity: router.Identity(),
		age: int64(e.Now().Sub(profile.Opened()).Seconds()), idle: int64(e.Now().Sub(profile.Active()).Seconds()), command: "NULL",
		showsLinkID: router.Pins.Has(route.LastingPins) && !e.Links.Routes().Cluster,
	}
	c.library, c.version = profile.Library()
	if last := profile.LastCommand(); last != nil {
		c.command = last.ServerName()
	}
	for link := range router.Dedicated() {
		if link.Ready() {
			c.links = append(c.links, link.Connection())
			c.subscribed = c.subscribed || link.Subscribed()
		}
	}
	return c
}

func describeSelf(t *task.Task) description { return describe(t.Env(), t.Profile(), t.Router()) }

// linkOn returns the id that node has for the client's dedicated link, if it has one there.
func (c *description) linkOn(node topology.Node) (id int64, ok bool) {
	for _, link := range c.links {
		if link.Node == node && link.ID != 0 {
			return link.ID, true
		}
	}
	return 0, false
}

// snapshot is the proxy's clients, and the links that stand for none of them.
type snapshot struct {
	clients []description                  // by id
	hidden  map[upstream.Connection]string // to the user that each is logged in as
}

func (d *Directory) snapshot(t *task.Task) *snapshot {
	all := &snapshot{hidden: map[upstream.Connection]string{}}
	d.onEveryLoop(t, func(loop Loop) {
		for link := range loop.Env().Links.Links() {
			if link.Ready() {
				all.hidden[link.Connection()] = link.User
			}
		}
		for c := range loop.Clients() {
			described := describe(loop.Env(), c.Profile(), c.Router())
			for _, link := range described.links {
				delete(all.hidden, link)
			}
			all.clients = append(all.clients, described)
		}
	})
	slices.SortFunc(all.clients, func(a, b description) int { return cmp.Compare(a.id, b.id) })
	return all
}

// awaitOpeningLinks waits until the links to node that any loop has begun to open are ready or have
// failed. Redis knows a link before the proxy knows its id.
func (d *Directory) awaitOpeningLinks(t *task.Task, node topology.Node) {
	const retry = time.Millisecond
	began := t.Env().Now()
	for {
		opening := false
		d.onEveryLoop(t, func(loop Loop) { opening = opening || loop.Env().Links.Opening(node, began) })
		if !opening || t.Env().Now().Sub(began) > t.Env().Config.Timeouts.Connect {
			return
		}
		t.Sleep(retry)
	}
}

// linksListedSince returns the proxy's links that a CLIENT LIST, sent to node at
// the given time and answered by now, may show.
func (d *Directory) linksListedSince(t *task.Task, node topology.Node, asked time.Time) map[upstream.Connection]bool {
	d.awaitOpeningLinks(t, node)
	links := map[upstream.Connection]bool{}
	d.onEveryLoop(t, func(loop Loop) {
		for link := range loop.Env().Links.Links() {
			links[link.Connection()] = true
		}
		for _, link := range loop.Env().Links.ClosedSince(asked.Add(-closeLag)) {
			links[link] = true
		}
	})
	return links
}
