package session

import (
	"iter"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/clientcmd"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/guard"
	"github.com/respguard/respguard/proxy/login"
	"github.com/respguard/respguard/proxy/merge"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/throttle"
	"github.com/respguard/respguard/proxy/transaction"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// Hub holds the sessions of one event loop, and what they share. Its methods run on that loop.
type Hub struct {
	process  *Process
	env      env.Env
	sessions map[uint64]*Session
	woken    []*Session
	draining bool
	memory   memoryWatch
	slow     *slow.Tap // nil without Options.Slow
	// request is where each session frames its next request.
	request request.Request

	// What each part of a session shares with the same part of the others.
	routers      route.Shared
	pipelines    pipeline.Shared
	tasks        task.Pool
	permissions  *permission.Checker
	guards       *guard.Shared
	logins       *login.Shared
	transactions transaction.Shared
	throttles    throttle.Shared
}

// NewHub adds the hub of one event loop. All hubs must be added before any loop runs.
func (p *Process) NewHub(loop transport.Loop, buffers *buffer.Pool) *Hub {
	h := &Hub{process: p, sessions: map[uint64]*Session{}, permissions: permission.NewChecker(loop)}
	e := &h.env
	*e = env.Env{
		Loop: loop, Buffers: buffers, Topology: p.options.Topology, Hits: p.options.Hits.NewTap(), Log: p.options.Log,
		Counters: metrics.Counters{Closed: map[string]uint64{}, Shards: map[string]uint64{}},
	}
	if p.options.Mirror != nil {
		e.Mirror = p.options.Mirror.NewTap()
	}
	e.Links = upstream.NewPool(loop, linkHost{h}, &e.Counters)
	if p.options.Slow != nil {
		h.slow = p.options.Slow.NewTap(loop, e.Links)
	}
	e.DrawSample()

	h.routers = route.Shared{Env: e, Pause: &p.pause}
	h.pipelines = pipeline.Shared{Env: e}
	h.tasks = task.Pool{Env: e}
	h.guards = guard.NewShared(e, p.options.Guard, h.permissions, &p.walks)
	h.logins = login.NewShared(e, &p.loginChanges, h.permissions)
	h.transactions = transaction.Shared{Env: e, Permissions: h.permissions}
	h.throttles = throttle.Shared{Env: e}
	h.configure()
	h.followTopology()
	p.hubs = append(p.hubs, h)
	return h
}

func (h *Hub) configure() {
	cfg := h.process.Config()
	h.env.Config = cfg
	h.env.Links.Configure(upstream.Settings{
		Sharing: cfg.Sharing, ReplyTimeout: cfg.Timeouts.Reply, LateAfter: h.slow.LateAfter(),
		Big: h.guards.BigReplies(), Large: merge.Large(cfg),
	})
	h.throttles.Follow(&h.process.throttles)
	for _, s := range h.sessions {
		if s.throttle.Waiting() {
			s.Wake()
		}
	}
}

func (h *Hub) followTopology() {
	routes := h.env.Topology.Current()
	if routes == h.env.Links.Routes() {
		return
	}
	h.env.SetRoutes(routes)
	for _, s := range h.sessions {
		if !s.isIdle() {
			s.Wake()
		}
	}
}

func (h *Hub) forgetPermissions() {
	h.env.Links.ForgetPermissions()
	h.permissions.Forget()
}

// Settle runs the sessions that have been woken. The loop calls it after each
// event, so a session never runs in the middle of another's work.
func (h *Hub) Settle() {
	for i := 0; i < len(h.woken); i++ { // running one may wake more
		s := h.woken[i]
		h.woken[i] = nil
		s.run()
	}
	h.woken = h.woken[:0]
	h.watchMemory()
}

// Drain has each session close at its next command boundary.
func (h *Hub) Drain() {
	h.draining = true
	for _, s := range h.sessions {
		s.Wake()
	}
	h.env.After(newcomerGrace/4, h.Drain)
}

// Moved says that the name of node now stands for these addresses, and no longer for one that was dialled.
func (h *Hub) Moved(node topology.Node, current []netip.Addr) { h.env.Links.Moved(node, current) }

// CountClosed counts a client that the proxy has closed or refused.
func (h *Hub) CountClosed(cause string) { h.env.Counters.Closed[cause]++ }

// AddCounters adds this loop's counters to total.
func (h *Hub) AddCounters(total *metrics.Counters) {
	c := &h.env.Counters
	h.env.FlushShardCounts()
	c.Clients, c.BufferedBytes, c.Links = int64(len(h.sessions)), int64(h.env.Buffers.InUse()), h.countLinks()
	total.Add(c)
}

func (h *Hub) countLinks() map[metrics.LinkLabel]int64 {
	reasons := map[*upstream.Link]string{}
	for _, s := range h.sessions {
		for link, reason := range s.router.Dedicated() {
			reasons[link] = reason.String()
		}
	}
	counts := map[metrics.LinkLabel]int64{}
	for link := range h.env.Links.Links() {
		label := metrics.LinkLabel{Kind: link.Use().String(), Reason: reasons[link]}
		switch {
		case !link.Ready():
			continue
		case link.Identity().Kind == upstream.Verifier:
			label.Kind = "login"
		case link.Use() == upstream.Dedicated && label.Reason == "":
			label.Reason = "permission_check"
		}
		counts[label]++
	}
	return counts
}

// Env implements clientcmd.Loop.
func (h *Hub) Env() *env.Env { return &h.env }

// Clients implements clientcmd.Loop.
func (h *Hub) Clients() iter.Seq[clientcmd.Client] {
	return func(yield func(clientcmd.Client) bool) {
		for _, s := range h.sessions {
			if !yield(s) {
				return
			}
		}
	}
}

// Client implements clientcmd.Loop.
func (h *Hub) Client(id uint64) clientcmd.Client {
	if s := h.sessions[id]; s != nil {
		return s
	}
	return nil
}

// linkHost is the hub as its links see it. It implements upstream.Host.
type linkHost struct{ hub *Hub }

func (l linkHost) Stale() { l.hub.env.Topology.Refresh() }

func (l linkHost) WrongMode(mode string) { l.hub.env.Topology.ReportMode(mode) }

func (l linkHost) Failed(node topology.Node, cause error) {
	l.hub.env.Warn("upstream link failed", "", zap.String("upstream", node.Addr), zap.Error(cause))
}

func (l linkHost) Late(link *upstream.Link, call *upstream.Call) { l.hub.slow.Late(link, call) }

func (l linkHost) Lost(link *upstream.Link, call *upstream.Call) { l.hub.slow.Lost(link, call) }

func (l linkHost) CloseSparesOnEveryLoop(node topology.Node) {
	l.hub.process.Visit(func(h *Hub) { h.env.Links.CloseSpares(node) }, nil)
}

func (l linkHost) Revoked(group *upstream.Group, before time.Time) {
	for _, s := range l.hub.sessions {
		if s.router.SharesSince(group, before) {
			s.Disconnect(env.CauseRevoked, nil)
		}
	}
}
