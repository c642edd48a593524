package harness

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/redcon"
)

// Relay is a TCP relay to put between the proxy and a server. It records the
// requests that cross it, and injects faults.
type Relay struct {
	Addr string

	target string
	pumps  sync.WaitGroup

	mu       sync.Mutex
	released *sync.Cond // signalled when holding ends or a connection is cut
	open     map[int]*relayed
	accepted int
	requests []Request
	refusing bool
	holding  bool
	chop     int
	cutOn    func(Request) bool
}

// Request is one command that crossed a Relay.
type Request struct {
	Conn int // which connection carried it, counted from 1
	Args []string
}

// Is reports whether the request starts with the words, in any case.
func (r Request) Is(words ...string) bool {
	return len(r.Args) >= len(words) && slices.EqualFunc(r.Args[:len(words)], words, strings.EqualFold)
}

// relayed is one connection. The Relay's mutex guards doomed.
type relayed struct {
	id             int
	client, server net.Conn
	doomed         bool // its next reply cuts it
}

// StartRelay relays a free loopback port to target until the test ends.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: listener.Addr().String(), target: target, open: map[int]*relayed{}}
	r.released = sync.NewCond(&r.mu)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.connect(client)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		r.Cut()
		r.pumps.Wait()
	})
	return r
}

// Requests returns the recorded requests that start with the words; all, with none.
func (r *Relay) Requests(words ...string) []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(q Request) bool { return !q.Is(words...) })
}

// Forget drops the recorded requests.
func (r *Relay) Forget() { r.locked(func() { r.requests = nil }) }

// Connections returns how many connections are open, and how many were ever relayed.
func (r *Relay) Connections() (open, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.open), r.accepted
}

// Refuse makes the relay close new connections at once, or stop doing so.
func (r *Relay) Refuse(on bool) { r.locked(func() { r.refusing = on }) }

// HoldReplies keeps the server's bytes back, or lets them go again. Requests still pass.
func (r *Relay) HoldReplies(on bool) {
	r.locked(func() { r.holding = on })
	r.released.Broadcast()
}

// ChopReplies writes the server's bytes in pieces of at most size; 0 turns that off.
func (r *Relay) ChopReplies(size int) { r.locked(func() { r.chop = size }) }

// CutAfter lets the next request that starts with the words reach the server,
// and cuts its connection in place of the next reply.
func (r *Relay) CutAfter(words ...string) {
	r.locked(func() { r.cutOn = func(q Request) bool { return q.Is(words...) } })
}

// Cut closes every open connection.
func (r *Relay) Cut() {
	r.locked(func() {
		for _, c := range r.open {
			r.close(c)
		}
	})
}

func (r *Relay) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// close needs the mutex.
func (r *Relay) close(c *relayed) {
	delete(r.open, c.id)
	_ = c.client.Close()
	_ = c.server.Close()
	r.released.Broadcast()
}

func (r *Relay) connect(client net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		_ = client.Close()
		return
	}
	r.accepted++
	c := &relayed{id: r.accepted, client: client, server: server}
	r.open[c.id] = c
	for _, pump := range []func(*relayed){r.pumpRequests, r.pumpReplies} {
		r.pumps.Go(func() {
			pump(c)
			r.locked(func() { r.close(c) })
		})
	}
}

func (r *Relay) pumpRequests(c *relayed) {
	buffer := make([]byte, 64<<10)
	var unparsed []byte
	for {
		n, err := c.client.Read(buffer)
		if err != nil {
			return
		}
		unparsed = r.record(c, append(unparsed, buffer[:n]...))
		if _, err := c.server.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// record notes the whole requests in stream and returns the rest.
func (r *Relay) record(c *relayed, stream []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		complete, args, _, rest, err := redcon.ReadNextCommand(stream, nil)
		if err != nil {
			return nil // not RESP, such as TLS: relayed, but not recorded
		}
		if !complete {
			return stream
		}
		stream = rest
		request := Request{Conn: c.id}
		for _, arg := range args {
			request.Args = append(request.Args, string(arg))
		}
		r.requests = append(r.requests, request)
		if r.cutOn != nil && r.cutOn(request) {
			r.cutOn, c.doomed = nil, true
		}
	}
}

func (r *Relay) pumpReplies(c *relayed) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := c.server.Read(buffer)
		if err != nil {
			return
		}
		size, deliver := r.awaitTurn(c)
		if !deliver {
			return
		}
		if size == 0 {
			size = len(buffer)
		}
		for piece := range slices.Chunk(buffer[:n], size) {
			if _, err := c.client.Write(piece); err != nil {
				return
			}
		}
	}
}

// awaitTurn waits while replies are held, then says whether and in what pieces to deliver them.
func (r *Relay) awaitTurn(c *relayed) (chop int, deliver bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.holding && r.open[c.id] != nil {
		r.released.Wait()
	}
	return r.chop, !c.doomed
}
