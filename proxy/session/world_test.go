package session

import (
	"fmt"
	"io"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/rules"
)

// world is a hub with its clock, its sockets and its server all in the test's hands,
// so that events can come in orders that real sockets give only by chance.
type world struct {
	t       testing.TB
	hub     *Hub
	buffers buffer.Pool
	logs    *observer.ObservedLogs
	routes  *topology.Map
	cluster *toyCluster // nil for one server
	now     time.Time
	timers  []timer
	links   []*fakeLink
	clients []*fakeClient
	// ran counts how often the server has run each request.
	ran map[string]int
}

type timer struct {
	at  time.Time
	run func()
}

func newWorld(t testing.TB, sharing bool) *world {
	t.Helper()
	cfg := config.Default()
	cfg.Sharing = sharing
	policy, err := rules.Compile(cfg)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.ErrorLevel)
	w := &world{t: t, logs: logs, now: time.Now(), ran: map[string]int{}, routes: &topology.Map{Known: true, Nodes: []topology.Node{{Network: "tcp", Addr: "redis:1"}}}}
	w.hub = NewProcess(Options{
		Config: cfg, Guard: rules.NewGuard(policy), Topology: w, Log: zap.New(core),
		Hits: hits.NewRecorder(hits.Options{Logger: zap.NewNop(), Config: func() *config.Config { return cfg }}),
	}).NewHub(w, &w.buffers)
	return w
}

func (w *world) Current() *topology.Map { return w.routes }
func (w *world) Refresh()               {}
func (w *world) ReportMode(string)      {}
func (w *world) Now() time.Time         { return w.now }
func (w *world) Post(run func())        { w.After(0, run) }

func (w *world) ResolveRedirect(_ topology.Node, _ int, _ string, done func(string, error)) {
	done("", topology.ErrNoAddress)
}

func (*world) HasBulkToSend() bool { return false }

func (w *world) Go(work, done func()) {
	w.Post(func() {
		work()
		done()
	})
}

func (w *world) After(delay time.Duration, run func()) {
	w.timers = append(w.timers, timer{at: w.now.Add(delay), run: run})
}

func (w *world) Dial(node topology.Node, handler transport.Handler, done func(transport.Conn, error)) {
	w.Post(func() {
		link := &fakeLink{fakeConn: fakeConn{handler: handler, pool: &w.buffers}, server: &model{user: "default", ran: w.ran}}
		if w.cluster != nil {
			link.server = &toyConn{cluster: w.cluster, node: slices.Index(w.cluster.nodes, node)}
		}
		w.links = append(w.links, link)
		done(link, nil)
	})
}

// event calls a handler as an event loop does.
func (w *world) event(handler transport.Handler, call func()) {
	func() {
		defer func() {
			if cause := recover(); cause != nil {
				w.hub.env.LogPanic(cause)
				handler.OnPanic()
			}
		}()
		call()
	}()
	w.hub.Settle()
}

// pass moves the clock on, and runs the timers that are due.
func (w *world) pass(d time.Duration) (ranAny bool) {
	w.now = w.now.Add(d)
	timers := w.timers
	w.timers = nil
	for _, due := range timers {
		if due.at.After(w.now) {
			w.timers = append(w.timers, due)
			continue
		}
		due.run()
		w.hub.Settle()
		ranAny = true
	}
	return ranAny
}

// settle delivers everything until nothing more happens.
func (w *world) settle() {
	for busy := true; busy; {
		busy = w.pass(0)
		for _, c := range w.clients {
			busy = w.deliver(&c.fakeConn, 1<<20) || busy
		}
		for _, link := range w.links {
			busy = w.serve(link, 1<<20) || busy
		}
		w.links = slices.DeleteFunc(w.links, func(link *fakeLink) bool { return link.closed })
	}
}

// deliver hands the proxy up to n bytes that are on their way to it.
func (w *world) deliver(c *fakeConn, n int) bool {
	switch n = min(n, len(c.incoming)); {
	case c.closed || c.paused || c.endSeen:
		return false
	case n > 0 && n%2 == 0 && w.relay(c, n):
	case n > 0:
		p := slices.Clone(c.incoming[:n])
		c.incoming = c.incoming[n:]
		w.event(c.handler, func() { c.handler.OnData(p) })
		clear(p) // the proxy must have copied what it keeps
	case c.ending:
		c.endSeen = true
		w.event(c.handler, func() { c.handler.OnEnd(io.EOF) })
	default:
		return false
	}
	return true
}

func (w *world) relay(c *fakeConn, most int) bool {
	to, n := c.handler.Relay()
	if n = min(n, most); n > 0 {
		to.Write(c.incoming[:n])
		c.incoming = c.incoming[n:]
		w.event(c.handler, func() { c.handler.OnRelayed(n) })
	}
	return n > 0
}

func (w *world) setRoutes(routes *topology.Map) {
	w.routes = routes
	w.hub.followTopology()
	w.hub.Settle()
}

func (w *world) serve(link *fakeLink, n int) bool { return w.serveSome(link, math.MaxInt, n) }

// serveSome runs up to so many of a link's requests, and delivers up to n bytes of its replies.
func (w *world) serveSome(link *fakeLink, requests, n int) bool {
	for ; requests > 0 && !link.ending; requests-- {
		args, size := resp.SplitRequest(link.written, nil)
		if size == 0 {
			link.ending = link.halfClosed
			break
		}
		link.incoming = append(link.incoming, link.server.run(args)...)
		link.written = link.written[size:]
	}
	return w.deliver(&link.fakeConn, n)
}

type fakeConn struct {
	handler            transport.Handler
	pool               *buffer.Pool
	incoming, written  []byte
	paused, closed     bool
	halfClosed         bool
	ending, endSeen    bool
	panicsOnWrite      bool
	panicsOnInspection bool
}

func (c *fakeConn) Write(p []byte) {
	if c.panicsOnWrite {
		c.panicsOnWrite = false
		panic("write")
	}
	if !c.closed && !c.halfClosed {
		c.written = append(c.written, p...)
	}
}

func (c *fakeConn) Transfer(q *buffer.Queue) { q.Drain(c.pool, c.Write) }

func (c *fakeConn) Peer() netip.AddrPort {
	if c.panicsOnInspection {
		c.panicsOnInspection = false
		panic("peer")
	}
	return netip.MustParseAddrPort("127.0.0.1:1")
}

func (c *fakeConn) Buffered() int         { return 0 }
func (c *fakeConn) SetPaused(paused bool) { c.paused = paused }
func (c *fakeConn) CloseWrite()           { c.halfClosed = true }
func (c *fakeConn) Close()                { c.closed = true }
func (c *fakeConn) Local() string         { return "127.0.0.1:2" }
func (c *fakeConn) Certified() bool       { return false }

type fakeLink struct {
	fakeConn
	server interface{ run(args [][]byte) []byte }
}

// fakeClient keeps what a connection of its own would have been answered.
type fakeClient struct {
	fakeConn
	direct model
	want   []byte
}

func (w *world) connect() *fakeClient {
	c := &fakeClient{direct: model{user: "default", guarded: true, ran: map[string]int{}}}
	c.pool, c.handler = &w.buffers, w.hub.Open(c)
	w.clients = append(w.clients, c)
	return c
}

func (c *fakeClient) send(line string) {
	request := resp.Command(strings.Fields(line)...)
	args, _ := resp.SplitRequest(request, nil)
	c.incoming, c.want = append(c.incoming, request...), append(c.want, c.direct.run(args)...)
}

// got is what the client has received, with each refusal cut to its code.
func (c *fakeClient) got() string {
	var got strings.Builder
	for line := range strings.Lines(string(c.written)) {
		if strings.HasPrefix(line, "-BIGKEY") {
			line = refusal
		}
		got.WriteString(line)
	}
	return got.String()
}

const refusal = "-BIGKEY\r\n"

// model is one connection to a toy Redis, whose data replies show the request,
// the user and the database. A crossed reply or leaked state cannot hide in them.
type model struct {
	user, name     string
	db             int
	queued         [][][]byte
	inMulti, dirty bool
	watching       bool
	subscriptions  int
	replyOff       bool
	guarded        bool // it refuses as the proxy should
	ran            map[string]int
}

func (m *model) run(args [][]byte) []byte {
	reply := m.answer(args)
	if m.replyOff && !strings.Contains(reply, "subscribe\r\n") {
		return nil
	}
	return []byte(reply)
}

func (m *model) answer(args [][]byte) string {
	name, last := string(args[0]), string(args[len(args)-1])
	switch {
	case m.subscriptions > 0 && name != "RESET" && !strings.HasSuffix(name, "SUBSCRIBE"):
		return "-ERR not while subscribed\r\n"
	case m.guarded && (name == "KEYS" || name == "HGETALL" && last == "big"):
		m.dirty = m.inMulti
		return refusal
	case name == "GET" && len(args) == 1:
		m.dirty = m.inMulti
		return "-ERR wrong number of arguments\r\n"
	case name == "RESET":
		*m = model{user: "default", guarded: m.guarded, ran: m.ran}
		return "+RESET\r\n"
	case name == "MULTI" && !m.inMulti:
		m.inMulti = true
		return "+OK\r\n"
	case (name == "EXEC" || name == "DISCARD") && m.inMulti:
		return m.endTransaction(name == "EXEC")
	case name == "MULTI", name == "EXEC", name == "DISCARD", name == "WATCH" && m.inMulti:
		return "-ERR not now\r\n"
	case m.inMulti:
		m.queued = append(m.queued, args)
		return "+QUEUED\r\n"
	}
	return m.execute(args)
}

func (m *model) endTransaction(commit bool) string {
	queued, dirty := m.queued, m.dirty
	m.queued, m.inMulti, m.dirty, m.watching = nil, false, false, false
	switch {
	case !commit:
		return "+OK\r\n"
	case dirty:
		return "-EXECABORT\r\n"
	}
	reply := redcon.AppendArray(nil, len(queued))
	for _, args := range queued {
		reply = append(reply, m.execute(args)...)
	}
	return string(reply)
}

func (m *model) execute(args [][]byte) string {
	name, last := string(args[0]), string(args[len(args)-1])
	if name == "CLIENT" {
		name += " " + string(args[1])
	}
	size := map[bool]string{true: ":90000000\r\n", false: ":1\r\n"}[len(args) > 1 && slices.ContainsFunc(args, func(a []byte) bool { return string(a) == "big" })]
	switch name {
	case "HELLO":
		return "*2\r\n$7\r\nversion\r\n$5\r\n8.0.0\r\n"
	case "AUTH":
		if last != "good" {
			return "-WRONGPASS\r\n"
		}
		m.user = string(args[1])
	case "SELECT":
		if last == "99" {
			return "-ERR DB index is out of range\r\n"
		}
		m.db, _ = strconv.Atoi(last)
	case "WATCH", "UNWATCH":
		m.watching = name == "WATCH"
	case "CLIENT SETNAME":
		m.name = last
	case "CLIENT REPLY":
		m.replyOff = last == "OFF"
	case "SUBSCRIBE", "UNSUBSCRIBE":
		m.subscriptions = map[string]int{"SUBSCRIBE": 1}[name]
		return fmt.Sprintf("*3\r\n$%d\r\n%s\r\n$1\r\nc\r\n:%d\r\n", len(name), strings.ToLower(name), m.subscriptions)
	case "MEMORY", "HLEN":
		return size
	case "TYPE":
		return "+hash\r\n"
	case "ACL":
		return "-NOPERM\r\n"
	default:
		m.ran[name+" "+last]++
		return string(redcon.AppendBulkString(nil, fmt.Sprintf("%s %s as %s in %d watching=%t", name, last, m.user, m.db, m.watching)))
	}
	return "+OK\r\n"
}
