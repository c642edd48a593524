package session

import (
	"errors"
	"fmt"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/topology"
)

// endpointLookup is the search for the node behind a redirect that gives no address.
// The session is woken when it is done.
type endpointLookup struct {
	done bool
	// addr is empty if the map is to say where the slot is.
	addr string
	// errorReply is set if the redirect cannot be followed.
	errorReply []byte
}

func (s *Session) lookUpEndpoint(redirect topology.Redirect, from topology.Node) *endpointLookup {
	lookup, h := &endpointLookup{}, s.hub
	h.process.options.Topology.ResolveRedirect(from, redirect.Slot, redirect.Port, func(addr string, err error) {
		h.loop.Post(func() {
			lookup.done, lookup.addr = true, addr
			// A slot that has moved will be in the next map, but one that is migrating will not.
			if err != nil && (redirect.Ask || errors.Is(err, topology.ErrNoAddress)) {
				lookup.errorReply = redcon.AppendError(nil, fmt.Sprintf(
					"ERR %s redirects slot %d to a node with an unknown endpoint, and %v", from.Addr, redirect.Slot, err))
			}
			s.wake()
		})
	})
	return lookup
}

// awaitEndpoint returns the address for a redirect that gives none, or "".
func (e *errand) awaitEndpoint(redirect topology.Redirect, from topology.Node) string {
	lookup := e.lookUpEndpoint(redirect, from)
	for !lookup.done {
		e.pause()
	}
	return lookup.addr
}
