package route

import (
	"cmp"
	"iter"
	"slices"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

// Owner receives what a dedicated link sends beside replies.
type Owner interface {
	upstream.Owner
	// Attach says which link that is. It may not be ready yet.
	Attach(link *upstream.Link)
}

// dedicatedLink is a link that serves one client alone. It has at most one to each node.
type dedicatedLink struct {
	link   *upstream.Link
	owner  Owner
	reason PinReason // why it was taken
}

// HasDedicated reports whether the client has any dedicated link. If so, all its requests take such links.
func (r *Router) HasDedicated() bool { return len(r.dedicated) > 0 }

// FirstDedicated returns the client's oldest dedicated link, or nil. Outside a Cluster it is the only one.
func (r *Router) FirstDedicated() *upstream.Link {
	if len(r.dedicated) == 0 {
		return nil
	}
	return r.dedicated[0].link
}

// Dedicated yields the client's dedicated links, each with the reason that it is kept for.
func (r *Router) Dedicated() iter.Seq2[*upstream.Link, PinReason] {
	return func(yield func(*upstream.Link, PinReason) bool) {
		for _, d := range r.dedicated {
			if !yield(d.link, cmp.Or(r.Pins.reasons, d.reason, PinBulk)) {
				return
			}
		}
	}
}

// DedicatedLinks returns a list of them that stays as it is.
func (r *Router) DedicatedLinks() []*upstream.Link {
	links := make([]*upstream.Link, len(r.dedicated))
	for i, d := range r.dedicated {
		links[i] = d.link
	}
	return links
}

// DedicatedAt returns the client's dedicated link to node, and takes one if need be. It may not be ready yet.
func (r *Router) DedicatedAt(node topology.Node, reason PinReason) *upstream.Link {
	r.DropFailedLinks()
	for _, d := range r.dedicated {
		if d.link.Node == node {
			return d.link
		}
	}
	d := dedicatedLink{owner: r.session.NewOwner(), reason: reason}
	// A link that carried the client's writes can answer a later WAIT for them.
	for i := 0; i < len(r.Writes.links) && d.link == nil; i++ {
		if kept := r.Writes.links[i]; kept.Node == node && r.group.Rededicate(kept, d.owner) {
			d.link = kept
		}
	}
	if d.link == nil {
		d.link = r.group.Dedicate(node, d.owner)
	}
	d.owner.Attach(d.link)
	r.dedicated = append(r.dedicated, d)
	return d.link
}

// takeSharedInPlaceOf gives the client the shared link in place of a dedicated one
// that Redis has rejected, if that costs no other client anything: there is none,
// or a script is running and they would all be told BUSY.
func (r *Router) takeSharedInPlaceOf(failed *upstream.Link) bool {
	rejected := upstream.Rejection(failed.Err())
	i := slices.IndexFunc(r.dedicated, func(d dedicatedLink) bool { return d.link == failed })
	if rejected == nil || i < 0 || r.group.Members() > 1 && rejected.Reply.ErrorKind() != resp.Busy {
		return false
	}
	d := &r.dedicated[i]
	link := r.group.TakeShared(failed.Node, r.clientID, r.Writes.links, d.owner)
	if link != nil {
		d.link = link
		d.owner.Attach(link)
	}
	return link != nil
}

// DropFailedLinks forgets dedicated links that have closed. If one held state, its Owner has closed the client.
func (r *Router) DropFailedLinks() {
	r.dedicated = slices.DeleteFunc(r.dedicated, func(d dedicatedLink) bool { return d.link.Err() != nil })
}

// SubscribedLink returns a link on which Redis rejects all but a few commands, if the client has one.
func (r *Router) SubscribedLink() *upstream.Link {
	if !r.Pins.Has(PinSubscription) || r.group.Protocol != 2 {
		return nil
	}
	for _, d := range r.dedicated {
		if d.link.Subscribed() {
			return d.link
		}
	}
	return nil
}

// ReleaseUnneededLinks goes back to sharing if no reason against it is left. Nothing may be in flight.
func (r *Router) ReleaseUnneededLinks() {
	if len(r.dedicated) == 0 {
		return
	}
	if !slices.ContainsFunc(r.dedicated, func(d dedicatedLink) bool { return d.link.Listening() }) {
		r.Pins.Remove(PinSubscription)
	}
	if !r.Pins.Any() {
		r.ReleaseLinks()
	}
}

// ReleaseLinks gives up the dedicated links, and closes those that hold state of the client's.
func (r *Router) ReleaseLinks() {
	// A link knows for itself whether it is still subscribed.
	r.giveUpLinks(r.Pins.AnyBut(PinSubscription))
}

func (r *Router) giveUpLinks(discard bool) {
	links := r.dedicated
	r.dedicated = nil
	for _, d := range links {
		if discard {
			d.link.Discard()
		} else {
			d.link.Release()
		}
	}
}

// Reset follows RESET, which ends every reason for a dedicated link but two:
// others may know the client by its link's id, and WAIT may still be asked about its writes.
func (r *Router) Reset() {
	r.Pins.Remove(^(PinSharingOff | PinClientID))
	wrote := slices.Contains(r.Writes.links, r.FirstDedicated())
	if !r.Pins.Any() && !wrote || r.OnCluster() {
		r.giveUpLinks(true)
	} else {
		r.Pins.Add(PinLogin)
	}
}
