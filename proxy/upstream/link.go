// Package upstream keeps one event loop's connections to Redis, called links.
// It logs them in, pairs replies with the calls that asked for them, and hands
// them out. It knows nothing of what the calls mean, and never sends one twice.
package upstream

import (
	"errors"
	"iter"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/transport"
)

type state uint8

const (
	dialing state = iota
	handshaking
	ready
	closed
)

// Use is what a link is for at present.
type Use uint8

const (
	// Shared carries the calls of any client of its group.
	Shared Use = iota
	// Dedicated belongs to one client.
	Dedicated
	// Spare waits to be dedicated or shared.
	Spare
	// Retired takes no new client traffic. It stays open until its replies are in and nobody keeps
	// it.
	Retired
)

func (u Use) String() string { return [...]string{"shared", "dedicated", "spare", "retired"}[u] }

var (
	errUnexpectedReply = errors.New("the server sent a reply that nobody had asked for")
	// ErrClosed is the error of a link that the proxy has closed.
	ErrClosed = errors.New("closed by the proxy")
	// ErrSilent closes a link whose server owes a reply and sends nothing.
	ErrSilent = errors.New("no reply within timeouts.reply")
	// ErrLost stands for a link that closed under a call.
	ErrLost = errors.New("the connection to Redis closed")
	// ErrNotPrimary closes the links to a node that has been replaced.
	ErrNotPrimary = errors.New("the node is no longer a primary")
)

// Link is one connection to one node.
type Link struct {
	Node   topology.Node
	Server Server
	// User is who the link is logged in as. A caller that sends AUTH on the link must update it.
	User string

	group *Group
	conn  transport.Conn
	state state
	use   Use
	lane  Lane
	owner Owner
	// lastOwner is the owner that has returned a link which is now spare or retired, if any.
	lastOwner Owner
	err       error
	// waiters are told once the link is ready, has drained or has failed.
	waiters []func()

	first, last *Call
	calls       uint64 // how many it has been given
	scanner     resp.ReplyScanner
	pushes      pushReader
	// active is when it last got bytes, began to wait for some, or was put aside.
	active          time.Time
	opened, readyAt time.Time

	localAddr string // filled in when it is first needed

	paused  bool
	name    string
	holds   int // calls of Hold that have not been undone
	freezes int // calls of Freeze that have not been undone
	// noReuse marks a link that must never serve another client.
	noReuse bool
	// closeWhenIdle marks a link that closes as soon as its replies are in.
	closeWhenIdle bool
}

// Ready reports whether the link can take calls.
func (l *Link) Ready() bool { return l.state == ready }

// Err is why the link closed, or nil while it is open or connecting.
func (l *Link) Err() error { return l.err }

// Use says what the link is for.
func (l *Link) Use() Use { return l.use }

// Lane is the lane of a shared link.
func (l *Link) Lane() Lane { return l.lane }

// Identity is the state in which the link's handshake left it.
func (l *Link) Identity() Identity { return l.group.Identity }

// Idle reports whether no reply is awaited or under way.
func (l *Link) Idle() bool { return l.first == nil && l.scanner.Between() }

// Expected is the number of bytes that are known to be still to come of the present reply.
func (l *Link) Expected() int { return int(l.scanner.Expected()) }

// Local reports whether Redis sees this link as coming from its own host.
func (l *Link) Local() bool {
	peer := l.conn.Peer()
	return !peer.IsValid() || peer.Addr().IsLoopback()
}

// Opened is when the link was first asked for.
func (l *Link) Opened() time.Time { return l.opened }

// LocalAddr is the host and port of the proxy's end of an open link, or "" on a Unix socket.
func (l *Link) LocalAddr() string {
	if l.localAddr == "" && l.conn.Peer().IsValid() {
		l.localAddr = l.conn.Local()
	}
	return l.localAddr
}

// Calls yields the calls that await replies, in order.
func (l *Link) Calls() iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		for call := l.first; call != nil; call = call.next {
			if !yield(call) {
				return
			}
		}
	}
}

// Notify calls wake once: when the link fails, becomes ready, or has written some of its buffered
// requests.
func (l *Link) Notify(wake func()) { l.waiters = append(l.waiters, wake) }

// Send queues call and writes its requests.
func (l *Link) Send(call *Call, requests []byte) {
	l.calls++
	call.next, call.sent, call.seq = nil, l.group.pool.loop.Now(), l.calls
	if l.first == nil {
		l.first, l.active = call, call.sent
	} else {
		l.last.next = call
	}
	l.group.pool.scheduleSweep()
	l.last = call
	if l.paused && l.use != Dedicated {
		l.Resume()
	}
	l.conn.Write(requests)
}

// SendIgnoring sends one request whose reply nobody reads.
func (l *Link) SendIgnoring(request []byte) {
	l.Send(&Call{Sink: ignoredReply{}, Replies: 1}, request)
}

// Write sends more of a streamed request, or a request in a tunnel.
func (l *Link) Write(p []byte) {
	l.active = l.group.pool.loop.Now()
	l.group.pool.scheduleSweep()
	if len(p) > 0 {
		l.conn.Write(p)
	}
}

// Conn is the link's socket, for the rest of a streamed request to be relayed to.
func (l *Link) Conn() transport.Conn { return l.conn }

// Buffered is the number of request bytes that wait for the server to read.
func (l *Link) Buffered() int { return l.conn.Buffered() }

// Pause stops reading replies, unless another caller's would wait too. It reports whether it has.
func (l *Link) Pause(caller uint64) bool {
	if l.use != Dedicated && (l.use != Retired || l.Idle() || !l.onlyAwaitedBy(caller)) {
		return false
	}
	l.setPaused(true)
	return true
}

// Resume undoes Pause.
func (l *Link) Resume() { l.setPaused(false) }

func (l *Link) setPaused(paused bool) {
	if l.state == ready && l.paused != paused {
		l.conn.SetPaused(paused)
		l.paused, l.active = paused, l.group.pool.loop.Now()
	}
}

// CloseWrite passes on a client's half-close, which makes Redis give up a blocked call.
func (l *Link) CloseWrite() {
	if l.state == ready {
		l.noReuse, l.closeWhenIdle = true, true
		l.conn.CloseWrite()
	}
}

// MarkNoReuse records that the link has state which no other client may inherit, so it is closed after
// use.
func (l *Link) MarkNoReuse() { l.noReuse = true }

// SetName gives the link a client's name, or none.
func (l *Link) SetName(name string) {
	if l.name != name {
		l.name = name
		l.SendIgnoring(resp.Command("CLIENT", "SETNAME", name))
	}
}

// NoteName records that the link's client has named it.
func (l *Link) NoteName(name string) { l.name = name }

func (l *Link) onlyAwaitedBy(caller uint64) bool {
	for call := l.first; call != nil; call = call.next {
		if call.Caller != caller && call.Caller != 0 {
			return false
		}
	}
	return true
}

// OnData implements transport.Handler.
func (l *Link) OnData(p []byte) {
	pool := l.group.pool
	l.active, l.scanner.Big, l.scanner.Large = pool.loop.Now(), pool.settings.Big, pool.settings.Large
	for len(p) > 0 && l.state != closed {
		switch {
		case l.owner != nil && l.pushes.mayBePush(l, p):
			p = l.readAmongPushes(p)
		case l.first == nil || p[0] == '>' && l.scanner.Between():
			l.fail(errUnexpectedReply)
		default:
			p = p[l.readReplies(p, l.first.Replies):]
		}
	}
	l.releaseIfIdle()
}

// Relay implements transport.Handler.
func (l *Link) Relay() (to transport.Conn, n int) {
	n = int(l.scanner.Expected())
	if n > 0 && l.first != nil && l.pushes.frame == undecided {
		if relayer, ok := l.first.Sink.(Relayer); ok {
			to = relayer.Destination()
			if to != nil {
				return to, n
			}
		}
	}
	return nil, 0
}

// OnRelayed implements transport.Handler.
func (l *Link) OnRelayed(n int) {
	l.active = l.group.pool.loop.Now()
	l.first.Sink.(Relayer).OnRelayed(n)
	l.deliver(l.first, nil, l.scanner.Skip(n))
	l.releaseIfIdle()
}

func (l *Link) releaseIfIdle() {
	if l.closeWhenIdle && l.Idle() && !l.pushes.tunnel {
		l.Close()
	} else if l.use == Retired {
		l.spareIfUnused()
	}
}

// readReplies passes at most that many replies from p to the first call, and returns how many
// bytes it used.
func (l *Link) readReplies(p []byte, most int) int {
	call := l.first
	if call.OneByOne || l.owner != nil && l.Listening() {
		most = 1
	}
	l.scanner.NoteAll, l.scanner.ReadIntegers, l.scanner.Sizes = call.NoteAll, call.ReadIntegers, nil
	if call.Measured {
		l.scanner.Sizes = &l.group.pool.counters.ReplySizes
	}
	n, ended := l.scanner.Scan(p, most)
	if l.scanner.Err != nil {
		l.fail(l.scanner.Err)
		return len(p)
	}
	if l.scanner.Notable && l.scanner.Shape.Type == '-' {
		l.checkReadOnlyError()
	}
	l.deliver(call, p[:n], ended)
	return n
}

func (l *Link) deliver(call *Call, p []byte, ended int) {
	call.Replies -= ended
	if call.Replies == 0 {
		l.first = call.next
		if l.first == nil {
			l.last = nil
		}
	}
	pool := l.group.pool
	pool.delivering = call.Sink
	if l.active.Sub(call.sent) >= pool.settings.LateAfter {
		pool.host.Late(l, call)
	}
	call.Sink.OnReply(p, ended, &l.scanner)
	pool.delivering = nil
}

// OnEnd implements transport.Handler.
func (l *Link) OnEnd(cause error) { l.fail(cause) }

// OnDrained implements transport.Handler.
func (l *Link) OnDrained() {
	if l.owner != nil {
		l.owner.OnLinkDrained()
	}
	if l.state == ready && len(l.waiters) > 0 {
		l.wakeWaiters()
	}
}

// OnPanic implements transport.Handler. It closes the link, since it is no longer known which
// reply belongs to which call.
func (l *Link) OnPanic() {
	sink := l.group.pool.delivering
	l.group.pool.delivering = nil
	if sink != nil && (l.first == nil || l.first.Sink != sink) { // it has left the queue already
		sink.OnLost()
	}
	l.Close()
}

// Close ends the link. Calls that wait on it are lost.
func (l *Link) Close() { l.fail(ErrClosed) }

// Discard is Close for a dedicated link, without telling its owner.
func (l *Link) Discard() {
	l.owner = nil
	l.Close()
}

func (l *Link) fail(cause error) {
	if l.state == closed {
		return
	}
	wasReady := l.state == ready
	l.state, l.err = closed, cause
	if l.conn != nil {
		for call := range l.Calls() {
			l.group.pool.host.Lost(l, call)
		}
		l.group.pool.rememberClosed(l)
		l.conn.Close()
	}
	l.group.forget(l, wasReady)
	for call := l.first; call != nil; {
		lost := call
		call = call.next
		lost.Sink.OnLost()
	}
	l.first, l.last = nil, nil
	if l.owner != nil && wasReady {
		l.owner.OnLinkLost()
	}
	l.owner = nil
	l.wakeWaiters()
}

func (l *Link) wakeWaiters() {
	waiters := l.waiters
	l.waiters = nil
	for _, wake := range waiters {
		wake()
	}
}
