package proxy

import (
	"reflect"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawWaitLimit bounds one wait. A loop that has been idle for so long goes back to gnet's own wait.
const rawWaitLimit = 20 * time.Millisecond

// rawWaiter lets a busy loop wait for its next event in a raw system call, which Go's scheduler does not see.
//
// When gnet itself runs out of events it yields and blocks. Each time, the scheduler
// wakes other threads to take over the loop's processor, which costs more than a
// dozen commands do. A raw wait keeps the processor, so Listen raises GOMAXPROCS by
// one for each loop. A signal ends the wait, so garbage collections are not held up.
type rawWaiter struct {
	enabled bool           // if not, the loop only ever waits in gnet
	watched [2]unix.PollFd // gnet's poller, and an eventfd that ends the wait
	waiting atomic.Bool
	woken   atomic.Bool
}

// epollDescriptor reads a private field of gnet's poller, which has no accessor for it.
func epollDescriptor(poller any) (fd int32, ok bool) {
	field := reflect.ValueOf(poller).Elem().FieldByName("fd")
	if !field.CanInt() {
		return 0, false
	}
	return int32(field.Int()), true
}

// open takes gnet's poller. It leaves the waiter disabled if this version of gnet keeps its descriptor elsewhere.
func (w *rawWaiter) open(poller any) error {
	epoll, ok := epollDescriptor(poller)
	if !ok {
		return nil
	}
	wakeUp, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return err
	}
	w.enabled = true
	w.watched = [2]unix.PollFd{{Fd: epoll, Events: unix.POLLIN}, {Fd: int32(wakeUp), Events: unix.POLLIN}}
	return nil
}

func (w *rawWaiter) close() {
	if w.enabled {
		_ = unix.Close(int(w.watched[1].Fd))
	}
}

// wait returns once the poller has an event, or wake has been called since the last wait.
func (w *rawWaiter) wait() {
	w.waiting.Store(true)
	if !w.woken.Swap(false) {
		limit := unix.NsecToTimespec(int64(rawWaitLimit))
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&w.watched)), uintptr(len(w.watched)), uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
		if w.watched[1].Revents != 0 {
			_, _ = unix.Read(int(w.watched[1].Fd), make([]byte, 8))
		}
	}
	w.waiting.Store(false)
}

// wake must follow each Trigger from another goroutine. The wait runs as one of the
// poller's tasks, and gnet does not signal a poller that it believes to be running.
func (w *rawWaiter) wake() {
	w.woken.Store(true)
	if w.waiting.Swap(false) {
		_, _ = unix.Write(int(w.watched[1].Fd), []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}
