package proxy

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/respguard/respguard/internal/topology"
)

// moveInterval bounds the churn under a name that gives a different address at each lookup.
const moveInterval = time.Second

// resolution is where a node's name last led one loop.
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

// followName notes where a dial has led. current is nil unless that was somewhere new.
func (l *loop) followName(node topology.Node, dialled netip.Addr, current []netip.Addr) {
	switch last := l.names[node]; {
	case !last.addr.IsValid():
		l.names[node] = resolution{addr: dialled}
	case len(current) > 0 && last.mayHaveMoved(dialled):
		l.names[node] = resolution{addr: dialled, checked: l.now}
		l.hub.Moved(node, append(current, dialled))
	}
}
