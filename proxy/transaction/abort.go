package transaction

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// Abort ends a transaction whose EXEC the proxy refuses, whether it is open, held or not yet begun.
// As after Redis's own abort, none of it runs and no key stays watched.
func (s *State) Abort(t *task.Task) {
	if s.phase == open || s.router.Pins.Has(route.PinWatch) {
		t.Drain()
	}
	switch {
	case s.phase == open:
		link := t.ClientLink(0)
		SendAbort(link)
		t.Probe(link, resp.Command("EXEC")) // the user may have no right to DISCARD
		s.router.Pins.Remove(route.PinTransaction)
	case s.watch.link != nil:
		s.discardWatchLink()
	case s.router.Pins.Has(route.PinWatch) && !s.router.OnCluster():
		if link := t.ClientLink(0); t.Probe(link, resp.Command("UNWATCH")).IsError() {
			link.MarkNoReuse()
		}
	}
	s.Reset()
}

// discardWatchLink ends a WATCH on a Cluster by closing its link. Nothing may be in flight.
func (s *State) discardWatchLink() {
	s.watch.link.Discard()
	s.router.DropFailedLinks()
}
