package proxy

import (
	"errors"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// selfPipe lets the loop raise an event for itself, so that it takes up some work again after the
// next poll of all sockets. Queuing a gnet task would not do: gnet runs a task that another task has
// queued at once, without polling in between.
type selfPipe struct {
	loop       *loop
	attachment netpoll.PollAttachment
	writeFD    int
	tasks      []func()
}

func (p *selfPipe) open(l *loop) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	p.loop = l
	p.attachment.FD, p.writeFD = ends[0], ends[1]
	return errors.Join(unix.SetNonblock(ends[0], true), unix.SetNonblock(ends[1], true), l.watch(&p.attachment, p, false))
}

func (p *selfPipe) close() { _, _ = unix.Close(p.attachment.FD), unix.Close(p.writeFD) }

func (p *selfPipe) notify() { _, _ = transmit(p.writeFD, p.loop.plain[:1]) }

// schedule runs a task after the next poll.
func (p *selfPipe) schedule(task func()) {
	if len(p.tasks) == 0 {
		p.notify()
	}
	p.tasks = append(p.tasks, task)
}

func (p *selfPipe) onEvent(netpoll.IOEvent, netpoll.IOFlags) {
	_, _ = receive(p.attachment.FD, p.loop.plain)
	due := p.tasks
	p.tasks = nil
	for _, task := range due {
		p.loop.runTask(task)
	}
	p.loop.queueEndOfBatch()
}
