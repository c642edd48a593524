package task

import (
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// NodeChoice picks a node by the map in force when it is called, which a failover may change.
type NodeChoice func() topology.Node

// OnNode always picks the given node.
func OnNode(node topology.Node) NodeChoice { return func() topology.Node { return node } }

// NodeOfKey picks the node that serves key.
func (t *Task) NodeOfKey(key []byte) NodeChoice {
	slot := topology.Slot(key)
	return func() topology.Node { return t.Router().NodeOf(slot) }
}

// AnyNode picks a node for a request without keys.
func (t *Task) AnyNode() NodeChoice {
	return func() topology.Node { return t.Router().NodeOf(route.NoSlot) }
}

// AwaitLink calls get, under a current map, until it gives a link that is ready, or
// until the client has waited for as long as it may. get returns nil to wait for something else.
func (t *Task) AwaitLink(get func() *upstream.Link) (*upstream.Link, error) {
	for router := t.Router(); ; t.Pause() {
		if router.FollowMap() && !router.Waiting() {
			if link := get(); link != nil && router.Await(link) {
				return link, nil
			}
		}
		if err := router.TakeError(); err != nil {
			return nil, err
		}
	}
}

// Must returns link, or if there is an error closes the client and ends the task.
func (t *Task) Must(link *upstream.Link, err error) *upstream.Link {
	if err != nil {
		t.runner.session.CannotServe(err)
		t.abandon()
	}
	return link
}

// TryClientLink returns the link that the client's next request without keys would take.
// pin, if set, rules out a shared one.
func (t *Task) TryClientLink(pin route.PinReason) (*upstream.Link, error) {
	router := t.Router()
	return t.AwaitLink(func() *upstream.Link { return router.LinkTo(router.Keyless(), upstream.PlainLane, pin) })
}

// ClientLink is Must of TryClientLink.
func (t *Task) ClientLink(pin route.PinReason) *upstream.Link { return t.Must(t.TryClientLink(pin)) }

// TrySharedLink returns a group's shared link to a node.
func (t *Task) TrySharedLink(group *upstream.Group, node NodeChoice) (*upstream.Link, error) {
	return t.AwaitLink(func() *upstream.Link { return group.SharedAt(node(), upstream.PlainLane) })
}

// SharedLink is Must of TrySharedLink for the client's own group.
func (t *Task) SharedLink(node NodeChoice) *upstream.Link {
	return t.Must(t.TrySharedLink(t.Router().Group(), node))
}

// DedicatedLink takes a link for the task itself, or closes the client. The caller defers its Release.
func (t *Task) DedicatedLink(group *upstream.Group, node NodeChoice) (link *upstream.Link) {
	var taken *upstream.Link
	defer func() {
		if link == nil && taken != nil {
			taken.Release()
		}
	}()
	return t.Must(t.AwaitLink(func() *upstream.Link {
		if taken == nil || taken.Err() != nil {
			taken = group.Dedicate(node(), nil)
		}
		return taken
	}))
}

// Opens waits for one attempt to open a link, and reports whether it has succeeded.
// It is for a link that the task can do without.
func (t *Task) Opens(link *upstream.Link) bool {
	if !link.Ready() && link.Err() == nil {
		t.Await(link.Notify)
	}
	return link.Ready()
}

// Join keeps the links of another identity open for the task. The caller defers the group's Leave.
func (t *Task) Join(identity upstream.Identity) *upstream.Group {
	group := t.Env().Links.Group(identity)
	group.Join()
	return group
}

// JoinDB is Join for the client's identity in another database.
func (t *Task) JoinDB(db int) *upstream.Group {
	identity := t.Router().Identity()
	identity.DB = db
	return t.Join(identity)
}
