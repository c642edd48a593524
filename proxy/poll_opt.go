//go:build poll_opt

package proxy

import "github.com/panjf2000/gnet/v2/pkg/netpoll"

// With gnet's poll_opt tag, each attachment carries its own callback.
func poll(poller *netpoll.Poller, _ netpoll.PollEventHandler) error {
	return poller.Polling()
}
