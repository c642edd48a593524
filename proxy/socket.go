package proxy

import (
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	gnetsocket "github.com/panjf2000/gnet/v2/pkg/socket"
	"golang.org/x/sys/unix"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
)

const (
	// directWriteBytes is the size from which a system call costs less than a copy.
	directWriteBytes = 16 << 10
	// sendRoundBytes is how much queued bulk data a loop sends before it polls its sockets again. When
	// one reply goes to many clients, small requests are thus served in between.
	sendRoundBytes = 512 << 10
	// firstRoundBytes takes its place until a socket has had to wait, so that a lone stream is not held back.
	firstRoundBytes = 2 << 20
	// smallSendBytes is the most queued bytes that never wait for a later round.
	smallSendBytes = 32 << 10
	// relayPeekBytes is the size of a read that is expected to find the start of a value that can
	// be relayed. It is small, since whatever is read has to be copied.
	relayPeekBytes = 4 << 10
	// lingerTime is how long a closed client's input is read and dropped. Closing
	// over unread input would reset the connection and lose the last replies.
	lingerTime = 2 * time.Second
	// quietTime is the silence after which a client is taken to have no input on its way, so that
	// it can be closed without lingering.
	quietTime = 500 * time.Millisecond
)

type side uint8

const (
	clientSide side = iota
	linkSide
)

type readState uint8

const (
	reading readState = iota
	paused
	readEnded
	lingering
	released
)

type writeState uint8

const (
	writable       writeState = iota
	waitingForRoom            // the poller will say when the kernel takes more
	writeEnded
)

// socket is a transport.Conn on a non-blocking descriptor. Its events are edge-triggered, so it
// pauses simply by not reading.
type socket struct {
	loop       *loop
	attachment netpoll.PollAttachment
	handler    transport.Handler
	out        buffer.Queue
	tls        *tlsLayer // nil for plain text
	peer       netip.AddrPort
	lastEvent  time.Time
	relaying   relaying

	side           side
	reads          readState
	writes         writeState
	mayRead        bool // the kernel may hold input that no further event will announce
	hungUp         bool // the input ends after what the kernel holds
	halfClosing    bool // CloseWrite was called, and takes effect once the output is sent
	wantsOnDrained bool // Buffered has returned more than 0, so the handler may be waiting for OnDrained
	moreFollows    bool // the queued bytes start a value that is being relayed, so they are sent with MSG_MORE
	readQueued     bool
	flushQueued    bool
	sendQueued     bool
}

// adopt puts fd on the loop, or closes it. The caller sets the handler.
func (l *loop) adopt(fd int, side side, peer netip.AddrPort, tls *tlsLayer) (*socket, error) {
	s := &socket{loop: l, attachment: netpoll.PollAttachment{FD: fd}, side: side, peer: peer, tls: tls}
	if err := l.watch(&s.attachment, s, true); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	if tls != nil {
		tls.attach(s)
		s.mayRead = true // the handshake may have read ahead
		s.queueRead()
	}
	return s, nil
}

func (s *socket) onEvent(event netpoll.IOEvent, flags netpoll.IOFlags) {
	hungUp := isHangUp(event, flags)
	s.lastEvent = s.loop.now
	if s.writes == waitingForRoom && (hungUp || netpoll.IsWriteEvent(event)) {
		s.send()
	}
	if hungUp || netpoll.IsReadEvent(event) {
		s.mayRead = true
		s.hungUp = s.hungUp || hungUp
		s.read()
	}
}

func (s *socket) recoverHandler() {
	if s.loop.logPanic(recover()) && s.handler != nil {
		s.handler.OnPanic()
	}
}

// read takes one buffer's worth. If there is more, other sockets go first.
func (s *socket) read() {
	if !s.mayRead || s.reads != reading && s.reads != lingering {
		return
	}
	defer s.recoverHandler()
	into := s.loop.plain
	switch {
	case s.tls != nil:
		into = s.loop.cipherBuffer()
	case s.relaying.on && s.relay():
		return
	case s.relaying.lastWasRelayed:
		into = into[:relayPeekBytes]
	}
	n, err := receive(s.attachment.FD, into)
	switch {
	case errors.Is(err, unix.EAGAIN):
		s.mayRead, err = false, nil
	case err == nil && n == 0:
		err = io.EOF
	case n == len(into) || s.hungUp:
		s.queueRead()
	default:
		s.mayRead = false
	}

	switch {
	case s.reads == lingering:
	case s.tls != nil:
		if tlsErr := s.tls.decrypt(into[:n]); tlsErr != nil {
			err = tlsErr
		}
	case n > 0:
		s.deliver(into[:n])
		s.relaying.lastWasRelayed = false
		s.updateRelay()
	}
	switch {
	case err == nil || s.reads == released:
	case s.reads == lingering:
		s.release()
	default:
		s.reads = readEnded
		s.handler.OnEnd(err)
	}
}

func (s *socket) deliver(input []byte) {
	s.loop.zeroCopy.input = input
	defer s.loop.zeroCopy.end()
	s.handler.OnData(input)
}

func (s *socket) queueRead() {
	if !s.readQueued {
		s.readQueued = true
		s.loop.toRead = append(s.loop.toRead, s)
		s.loop.queueEndOfBatch()
	}
}

func (s *socket) SetPaused(pause bool) {
	switch {
	case pause && s.reads == reading:
		s.reads = paused
	case !pause && s.reads == paused:
		s.reads = reading
		if s.mayRead {
			s.queueRead()
		}
	}
}

func (s *socket) Write(p []byte) {
	switch {
	case s.writes == writeEnded:
		return
	case s.tls != nil:
		s.tls.write(p)
		s.queueFlush()
	case s.loop.zeroCopy.extend(s, p):
	case len(p) < directWriteBytes || s.out.Len() > 0:
		s.enqueue(p)
	case !s.loop.zeroCopy.begin(s, p):
		s.writeDirectly(p)
	}
}

func (s *socket) Transfer(q *buffer.Queue) {
	pool := &s.loop.buffers
	switch {
	case s.writes == writeEnded:
		q.Reset(pool)
		return
	case s.tls != nil:
		q.MoveTo(pool, &s.tls.pending)
	default:
		s.loop.zeroCopy.flush()
		q.MoveTo(pool, &s.out)
	}
	s.queueFlush()
}

func (s *socket) writeDirectly(p []byte) {
	// After an error n is 0, so all of p is queued, and send meets the error again and handles it.
	if n, _ := transmit(s.attachment.FD, p); n < len(p) {
		s.enqueue(p[n:])
	}
}

func (s *socket) enqueue(p []byte) {
	s.out.Write(&s.loop.buffers, p)
	s.queueFlush()
}

func (s *socket) queueFlush() {
	l := s.loop
	if s.flushQueued {
		return
	}
	s.flushQueued = true
	if s.side == linkSide {
		l.linksToFlush = append(l.linksToFlush, s)
		l.queueEndOfBatch()
	} else {
		l.clientsToFlush = append(l.clientsToFlush, s)
	}
}

// Buffered returns the bytes not yet sent. If there are any, it also arranges a call of OnDrained,
// since the handler may now wait for one.
func (s *socket) Buffered() int {
	n := s.out.Len() + s.loop.zeroCopy.pendingFor(s)
	if s.tls != nil {
		n += s.tls.pending.Len()
	}
	s.wantsOnDrained = s.wantsOnDrained || n > 0
	return n
}

func (s *socket) flush() {
	if s.writes == writable {
		s.send()
	}
}

// send writes until nothing is left, the kernel is full or the loop's round is over.
func (s *socket) send() {
	l := s.loop
	var err error
	s.encryptMore()
	isBulk := s.out.Len() > smallSendBytes
	for s.out.Len() > 0 && err == nil && (!isBulk || l.mayBulkSend(s)) {
		var n int
		if first := s.out.First(); len(first) == s.out.Len() {
			n, err = transmitSome(s.attachment.FD, first, s.moreFollows)
		} else {
			n, err = transmitPieces(s.attachment.FD, s.out.Pieces(l.pieces))
			clear(l.pieces[:cap(l.pieces)])
		}
		s.out.Discard(&l.buffers, n)
		if isBulk {
			l.bulkSent += n
		}
		s.encryptMore()
	}
	s.moreFollows = false

	switch {
	case errors.Is(err, unix.EAGAIN):
		err = nil
		if s.writes == writable {
			s.writes = waitingForRoom
			err = l.poller.ModReadWrite(&s.attachment, true)
		}
	case err == nil && s.out.Len() > 0:
		s.queueSend()
	case err == nil && s.writes == waitingForRoom:
		s.writes = writable
		err = l.poller.ModRead(&s.attachment, true)
	}
	if err != nil || s.halfClosing && s.out.Len() == 0 {
		s.endWrites()
	}
	if s.wantsOnDrained && s.handler != nil {
		defer s.recoverHandler()
		s.wantsOnDrained = s.out.Len() > 0
		s.handler.OnDrained()
	}
}

// queueSend has the rest of the output sent in a later round, after that of the sockets which wait already.
func (s *socket) queueSend() {
	if !s.sendQueued {
		s.sendQueued = true
		s.loop.toSend = append(s.loop.toSend, s)
	}
}

// encryptMore encrypts only about one buffer ahead of what the kernel has taken, so that a large
// write does not hold up the loop.
func (s *socket) encryptMore() {
	for s.tls != nil && s.tls.pending.Len() > 0 && s.out.Len() < readBytes {
		s.tls.encryptFirst()
	}
}

// endWrites drops the output and half-closes the socket. Reading goes on, so commands that have
// arrived whole still run.
func (s *socket) endWrites() {
	if s.writes != writeEnded {
		_ = unix.Shutdown(s.attachment.FD, unix.SHUT_WR)
		s.dropOutput()
	}
}

func (s *socket) dropOutput() {
	s.writes = writeEnded
	s.out.Reset(&s.loop.buffers)
	if s.tls != nil {
		s.tls.pending.Reset(&s.loop.buffers)
	}
}

func (s *socket) CloseWrite() {
	if s.writes == writeEnded || s.halfClosing {
		return
	}
	if s.tls != nil {
		s.tls.closeWrite()
	}
	s.halfClosing = true
	s.queueFlush()
}

func (s *socket) Close() {
	if s.handler == nil {
		return
	}
	s.handler = nil
	if s.tls != nil && s.writes == writable && s.Buffered() == 0 {
		s.tls.closeWrite()
		s.send()
	}
	isQuiet := !s.mayRead && s.loop.now.Sub(s.lastEvent) > quietTime
	if s.side == linkSide || s.reads == readEnded || isQuiet {
		s.release()
		return
	}
	s.endWrites()
	s.reads = lingering
	s.queueRead()
	s.loop.After(lingerTime, s.release)
}

func (s *socket) release() {
	if s.reads == released {
		return
	}
	s.reads, s.handler = released, nil
	s.dropOutput()
	s.loop.handlers[s.attachment.FD] = nil
	_ = unix.Close(s.attachment.FD) // which also takes it off the poller
	if s.side == clientSide {
		s.loop.server.clientLeft()
	}
}

func (s *socket) Peer() netip.AddrPort { return s.peer }

func (s *socket) Local() string {
	if s.reads == released {
		return ""
	}
	local, err := unix.Getsockname(s.attachment.FD)
	if err != nil {
		return ""
	}
	return gnetsocket.SockaddrToTCPOrUnixAddr(local).String()
}

func (s *socket) Certified() bool { return s.tls != nil && s.tls.certified }
