package route

import (
	"slices"

	"github.com/respguard/respguard/proxy/upstream"
)

// WriteHistory is the links that have carried a client's writes.
//
// WAIT and WAITAOF answer for the writes of the connection that they run on.
// Before Redis 7.2 any command brings a connection up to date with all writes.
// Since then only its own writes do, so the proxy has to ask on those links.
type WriteHistory struct {
	links []*upstream.Link // the latest last
	// confirmed is set once a wait has succeeded for all of them, so that the next write can drop them.
	confirmed bool
}

// Note records a write on link, and keeps that link from being closed or lent.
func (w *WriteHistory) Note(link *upstream.Link) {
	if n := len(w.links); n > 0 && w.links[n-1] == link && !w.confirmed || !link.Server.AtLeast(7, 2) {
		return
	}
	link.Hold()
	w.links = slices.DeleteFunc(w.links, func(old *upstream.Link) bool {
		obsolete := old == link || old.Err() != nil || w.confirmed
		if obsolete {
			old.Unhold()
		}
		return obsolete
	})
	w.links, w.confirmed = append(w.links, link), false
}

// Forget lets go of all the links.
func (w *WriteHistory) Forget() {
	for _, link := range w.links {
		link.Unhold()
	}
	*w = WriteHistory{}
}

// Confirm records the outcome of a wait for all the writes.
func (w *WriteHistory) Confirm(succeeded bool) { w.confirmed = succeeded }

// AnyBut reports whether a link other than the given one has carried a write.
func (w *WriteHistory) AnyBut(link *upstream.Link) bool {
	return slices.ContainsFunc(w.links, func(other *upstream.Link) bool { return other != link })
}

// OpenLinks returns those of the links that can still be asked.
func (w *WriteHistory) OpenLinks() []*upstream.Link {
	return slices.DeleteFunc(slices.Clone(w.links), func(link *upstream.Link) bool { return link.Err() != nil })
}

// LastIsLost reports whether the link that carried the last write has closed.
func (w *WriteHistory) LastIsLost() bool {
	return len(w.links) > 0 && w.links[len(w.links)-1].Err() != nil
}
