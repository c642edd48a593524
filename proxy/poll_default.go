//go:build !poll_opt

package proxy

import "github.com/panjf2000/gnet/v2/pkg/netpoll"

func poll(poller *netpoll.Poller, onEvent netpoll.PollEventHandler) error {
	return poller.Polling(onEvent)
}
