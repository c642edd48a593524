package proxy

import (
	"errors"
	"fmt"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/session"
)

const (
	readBytes = 256 << 10

	// busyGap is the time between events below which a loop expects another soon.
	busyGap = 10 * time.Millisecond
)

// eventHandler receives the poller's events for one descriptor.
type eventHandler interface {
	onEvent(event netpoll.IOEvent, flags netpoll.IOFlags)
}

// loop is one gnet event loop with everything that lives on it: clients, their
// links and their buffers. Nothing of it is locked.
//
// It drives gnet's poller, not gnet's Engine, which cannot pause a socket, keep
// a half-closed one, report a drained one or survive running out of descriptors.
type loop struct {
	server   *Server
	poller   *netpoll.Poller
	hub      *session.Hub
	handlers []eventHandler // by descriptor
	buffers  buffer.Pool
	now      time.Time
	events   int  // counts events, to tell how busy the loop is
	busy     bool // the next event is expected soon, so the loop waits in rawWaiter
	waiter   rawWaiter
	pipe     relayPipe
	names    map[topology.Node]resolution

	plain, cipher []byte   // the read buffers of all sockets
	pieces        [][]byte // scratch space for writev
	zeroCopy      zeroCopyWrite

	clientsToFlush []*socket // after this event
	linksToFlush   []*socket // after this batch of events
	toRead         []*socket // after this batch of events
	toSend         []*socket // in this round or a later one, as sendRoundBytes allows
	bulkSent       int       // in this round
	sending        *socket   // the one from toSend whose turn it is
	endOfBatch     queue.Func
	endQueued      bool
	nextRound      selfPipe // brings the loop back for the sockets left in toRead, and for the next turn of long work
}

func newLoop(server *Server) (*loop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, fmt.Errorf("open an event loop: %w", err)
	}
	l := &loop{server: server, poller: poller, now: time.Now(), plain: make([]byte, readBytes), pieces: make([][]byte, 0, 16)}
	l.names = map[topology.Node]resolution{}
	l.endOfBatch = func(any) error {
		l.finishBatch()
		return nil
	}
	if err := errors.Join(l.waiter.open(poller), l.nextRound.open(l)); err != nil {
		return nil, errors.Join(fmt.Errorf("open an event loop: %w", err), poller.Close())
	}
	return l, nil
}

func (l *loop) close() {
	_ = l.poller.Close()
	l.waiter.close()
	l.pipe.close()
	l.nextRound.close()
}

func (l *loop) run() error {
	if err := l.poller.Polling(l.onEvent); !errors.Is(err, gneterrors.ErrEngineShutdown) {
		return fmt.Errorf("event loop: %w", err)
	}
	return nil
}

// stop closes every socket and ends run.
func (l *loop) stop() {
	_ = l.poller.Trigger(queue.HighPriority, func(any) error {
		for _, p := range l.handlers {
			if s, ok := p.(*socket); ok {
				s.release()
			}
		}
		return gneterrors.ErrEngineShutdown
	}, nil)
	l.waiter.wake()
}

func (l *loop) Now() time.Time { return l.now }

func (l *loop) Post(task func()) {
	// The lock keeps the poller open during this call. Otherwise a timer that fires
	// after shutdown could write to a descriptor that has been reused.
	l.server.running.RLock()
	defer l.server.running.RUnlock()
	if l.server.stopped {
		return
	}
	_ = l.poller.Trigger(queue.HighPriority, func(any) error {
		l.now = time.Now()
		l.runTask(task)
		l.finishEvent()
		return nil
	}, nil)
	l.waiter.wake()
}

func (l *loop) runTask(task func()) {
	defer func() { l.logPanic(recover()) }()
	task()
}

// After may be called from any goroutine, unless delay is 0.
func (l *loop) After(delay time.Duration, task func()) {
	if delay == 0 { // a timer could post it before the sockets have been polled
		l.nextRound.schedule(task)
		return
	}
	time.AfterFunc(delay, func() { l.Post(task) })
}

// logPanic logs a recovered panic, if there was one.
func (l *loop) logPanic(recovered any) bool {
	if recovered != nil {
		l.server.log.Error("panic", zap.Any("cause", recovered), zap.Stack("stack"))
	}
	return recovered != nil
}

func (l *loop) watch(attachment *netpoll.PollAttachment, p eventHandler, edgeTriggered bool) error {
	if err := l.poller.AddRead(attachment, edgeTriggered); err != nil {
		return err
	}
	if missing := attachment.FD + 1 - len(l.handlers); missing > 0 {
		l.handlers = append(l.handlers, make([]eventHandler, missing)...)
	}
	l.handlers[attachment.FD] = p
	return nil
}

func (l *loop) onEvent(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
	// The descriptor may have been closed and reused since the event was reported.
	// That is harmless: its new owner finds nothing to read.
	if p := l.handlers[fd]; p != nil {
		now := time.Now()
		l.busy = l.waiter.enabled && now.Sub(l.now) < busyGap
		l.now = now
		l.events++
		p.onEvent(event, flags)
		l.finishEvent()
		if l.busy {
			l.queueEndOfBatch()
		}
	}
	return nil
}

// finishEvent lets the sessions that the event woke run, and writes to each client once.
func (l *loop) finishEvent() {
	l.hub.Settle()
	for len(l.clientsToFlush) > 0 {
		flushAll(&l.clientsToFlush)
		l.hub.Settle()
	}
}

func (l *loop) queueEndOfBatch() {
	if !l.endQueued {
		l.endQueued = true
		_ = l.poller.Trigger(queue.HighPriority, l.endOfBatch, nil)
	}
}

// finishBatch runs after each batch of events. It reads again from the sockets that had more input
// than one read takes, writes to each link once, and sends some of the bulk data that waits.
func (l *loop) finishBatch() {
	l.now = time.Now()
	turns := len(l.toRead)
	for i := range turns {
		l.toRead[i].readQueued = false
		l.toRead[i].read()
		l.finishEvent()
	}
	rest := copy(l.toRead, l.toRead[turns:])
	clear(l.toRead[rest:])
	l.toRead = l.toRead[:rest]

	l.flushLinks()
	l.sendQueued()
	l.flushLinks()
	l.endQueued, l.bulkSent = false, 0
	if len(l.toRead) > 0 || len(l.toSend) > 0 {
		l.nextRound.notify()
	} else if l.busy {
		l.waiter.wait()
	}
}

func (l *loop) flushLinks() {
	for len(l.linksToFlush) > 0 {
		flushAll(&l.linksToFlush)
		l.finishEvent()
	}
}

func (l *loop) HasBulkToSend() bool { return len(l.toSend) > 0 }

// mayBulkSend reports whether a socket may send bulk data now.
func (l *loop) mayBulkSend(s *socket) bool {
	l.queueEndOfBatch()
	if len(l.toSend) == 0 && l.sending == nil {
		return l.bulkSent < firstRoundBytes
	}
	return l.bulkSent < sendRoundBytes && s == l.sending
}

// sendQueued gives what is left of the round to the sockets that have waited longest.
func (l *loop) sendQueued() {
	for len(l.toSend) > 0 && l.bulkSent < sendRoundBytes {
		s := l.toSend[0]
		l.toSend[0], l.toSend = nil, l.toSend[1:]
		l.sending, s.sendQueued = s, false
		if s.writes != writeEnded {
			s.send()
		}
		l.sending = nil
		l.finishEvent()
	}
}

func flushAll(sockets *[]*socket) {
	for i := 0; i < len(*sockets); i++ { //nolint:intrange // flushing may add more
		s := (*sockets)[i]
		(*sockets)[i] = nil
		s.flushQueued = false
		s.flush()
	}
	*sockets = (*sockets)[:0]
}
