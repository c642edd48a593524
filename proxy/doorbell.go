package proxy

import (
	"errors"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// doorbell brings the loop back to finishBatch after its next look at all sockets.
// A task would not do: gnet runs one that another task has queued at once.
type doorbell struct {
	loop       *loop
	attachment netpoll.PollAttachment
	button     int
}

func (d *doorbell) open(l *loop) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	d.loop, d.attachment.FD, d.button = l, ends[0], ends[1]
	return errors.Join(unix.SetNonblock(ends[0], true), unix.SetNonblock(ends[1], true), l.watch(&d.attachment, d, false))
}

func (d *doorbell) close() { _, _ = unix.Close(d.attachment.FD), unix.Close(d.button) }

func (d *doorbell) ring() { _, _ = transmit(d.button, d.loop.plain[:1]) }

func (d *doorbell) onEvent(netpoll.IOEvent, netpoll.IOFlags) {
	_, _ = receive(d.attachment.FD, d.loop.plain)
	d.loop.queueEndOfBatch()
}
