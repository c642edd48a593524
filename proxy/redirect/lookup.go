package redirect

import (
	"errors"
	"fmt"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/env"
)

// lookup is the search for the node behind a redirect that gives no address, such as ASK 3999 ?:6380.
type lookup struct {
	done bool
	// addr is empty if the map is to say where the slot is.
	addr string
	// errorReply is set if the redirect cannot be followed.
	errorReply []byte
}

// lookUp starts a lookup, and wakes the session when it is done.
func lookUp(e *env.Env, session env.Waker, to topology.Redirect, from topology.Node) *lookup {
	l := &lookup{}
	e.Topology.ResolveRedirect(from, to.Slot, to.Port, func(addr string, err error) {
		e.Post(func() {
			l.done, l.addr = true, addr
			// A slot that has moved will be in the next map, but one that is migrating will not.
			if err != nil && (to.Ask || errors.Is(err, topology.ErrNoAddress)) {
				l.errorReply = redcon.AppendError(nil, fmt.Sprintf(
					"ERR %s redirects slot %d to a node with an unknown endpoint, and %v", from.Addr, to.Slot, err))
			}
			session.Wake()
		})
	})
	return l
}
