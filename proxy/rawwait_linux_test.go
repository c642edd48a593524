package proxy

import (
	"fmt"
	"os"
	"testing"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
)

// If an upgrade of gnet makes this fail, the proxy still works but takes more CPU. Point epollDescriptor at the new field.
func TestRawWaiterFindsGnetsEpollDescriptor(t *testing.T) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		t.Fatal(err)
	}
	defer poller.Close()
	var w rawWaiter
	if err := w.open(poller); err != nil || !w.enabled {
		t.Fatalf("the waiter is disabled (error: %v)", err)
	}
	defer w.close()
	if target, err := os.Readlink(fmt.Sprint("/proc/self/fd/", w.watched[0].Fd)); target != "anon_inode:[eventpoll]" {
		t.Errorf("the descriptor is %q, not an epoll instance (error: %v)", target, err)
	}
}

func TestRawWaiterFallsBackWithoutTheField(t *testing.T) {
	for _, poller := range []any{&struct{ renamed int }{}, &struct{ fd *os.File }{}} {
		var w rawWaiter
		if err := w.open(poller); err != nil || w.enabled {
			t.Errorf("%T: enabled is %v, and the error %v", poller, w.enabled, err)
		}
	}
}
