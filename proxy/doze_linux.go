package proxy

import (
	"errors"
	"reflect"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

const (
	canDoze   = true
	dozeLimit = 20 * time.Millisecond
)

// dozer lets a busy loop wait for its next event without telling Go's scheduler.
//
// When gnet itself runs out of events it yields and blocks. Each time, the
// scheduler wakes other threads to take over the loop's processor, which costs
// more than a dozen commands do. Dozing keeps the processor, so the server gives
// the runtime one more for each loop. Signals end a doze, so collections never wait for it.
type dozer struct {
	watched [2]unix.PollFd // gnet's poller, and an eventfd that ends the doze
	dozing  atomic.Bool
	roused  atomic.Bool
}

func (d *dozer) open(poller *netpoll.Poller) error {
	epoll := reflect.ValueOf(poller).Elem().FieldByName("fd")
	if !epoll.CanInt() {
		return errors.New("this version of gnet keeps its descriptor elsewhere")
	}
	alarm, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	d.watched = [2]unix.PollFd{{Fd: int32(epoll.Int()), Events: unix.POLLIN}, {Fd: int32(alarm), Events: unix.POLLIN}}
	return err
}

func (d *dozer) close() { _ = unix.Close(int(d.watched[1].Fd)) }

// doze returns once the poller has an event, or rouse has been called since the last doze.
func (d *dozer) doze() {
	d.dozing.Store(true)
	if !d.roused.Swap(false) {
		limit := unix.NsecToTimespec(int64(dozeLimit))
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&d.watched)), uintptr(len(d.watched)), uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
		if d.watched[1].Revents != 0 {
			_, _ = unix.Read(int(d.watched[1].Fd), make([]byte, 8))
		}
	}
	d.dozing.Store(false)
}

// rouse follows a Trigger from another goroutine, which does not wake a poller that is running its tasks.
func (d *dozer) rouse() {
	if d.roused.Store(true); d.dozing.Swap(false) {
		_, _ = unix.Write(int(d.watched[1].Fd), []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}
