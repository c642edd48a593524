package proxy

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/respguard/respguard/internal/topology"
)

// moveInterval is the least time between two checks of a name's addresses. Without it, a name that
// resolves differently each time would have its links replaced at every dial.
const moveInterval = time.Second

// resolution is the address that a node's name last resolved to on one loop.
type resolution struct {
	addr    netip.Addr
	checked time.Time // when the loop's links were last compared with the name's addresses
}

func (r resolution) mayHaveMoved(dialled netip.Addr) bool {
	return r.addr.IsValid() && r.addr != dialled && time.Since(r.checked) > moveInterval
}

// lookUp returns all the addresses of a node's name, or nil. It blocks, so it runs off the loop.
func (s *Server) lookUp(node topology.Node) []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), s.Config().Timeouts.Connect)
	defer cancel()
	host, _, _ := net.SplitHostPort(node.Addr)
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs
}

// followName records the address that a dial has reached, and tells the hub if the name has moved.
// current lists all the name's addresses, and is nil unless the dial reached a new one.
func (l *loop) followName(node topology.Node, dialled netip.Addr, current []netip.Addr) {
	switch last := l.names[node]; {
	case !last.addr.IsValid():
		l.names[node] = resolution{addr: dialled}
	case len(current) > 0 && last.mayHaveMoved(dialled):
		l.names[node] = resolution{addr: dialled, checked: l.now}
		l.hub.Moved(node, append(current, dialled))
	}
}
