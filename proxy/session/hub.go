package session

import (
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// Hub holds the sessions of one event loop, and what they share. Its methods run on that loop.
type Hub struct {
	process *Process
	loop    transport.Loop
	buffers *buffer.Pool
	links   *upstream.Pool
	log     *zap.Logger

	config *config.Config
	policy *rules.Policy
	judge  *rules.Judge
	hits   *hits.Tap
	mirror *mirror.Tap // nil without a mirror

	sessions map[uint64]*Session
	woken    []*Session
	gate     gate
	// Each bounds the links that clients use for one purpose at a time.
	logins, permissionChecks turnstile
	permissions              permissionCache
	memory                   memoryWatch
	draining                 bool
	// reshardingUntil is how long a Cluster is taken to be migrating slots.
	reshardingUntil time.Time

	counters      metrics.Counters
	shardCommands []uint64 // by node index, since the map last changed
	untilSample   int
	warnings      map[string]*rate.Sometimes

	// Scratch space, and parts kept for reuse.
	request, ahead request
	client         rules.Client
	answeredArgs   [][]byte
	keys           []int
	freeBatches    *batch
	freeErrands    []*errand
}

// NewHub adds the hub of one event loop. All hubs must be added before any loop runs.
func (p *Process) NewHub(loop transport.Loop, buffers *buffer.Pool) *Hub {
	h := &Hub{
		process: p, loop: loop, buffers: buffers, log: p.options.Log,
		judge: p.options.Guard.NewJudge(), hits: p.options.Hits.NewTap(),
		sessions: map[uint64]*Session{}, warnings: map[string]*rate.Sometimes{},
		logins: turnstile{free: maxLoginLinks}, permissionChecks: turnstile{free: maxPermissionLinks},
		permissions: permissionCache{loop: loop},
		counters:    metrics.Counters{Closed: map[string]uint64{}, Shards: map[string]uint64{}},
	}
	if p.options.Mirror != nil {
		h.mirror = p.options.Mirror.NewTap()
	}
	h.links = upstream.NewPool(loop, linkHost{h}, &h.counters)
	h.configure()
	h.followTopology()
	h.drawSample()
	p.hubs = append(p.hubs, h)
	return h
}

func (h *Hub) configure() {
	h.config, h.policy = h.process.Config(), h.process.options.Guard.Policy()
	var big resp.Big
	big.StringBytes, big.Elements, big.TotalBytes = h.policy.BigReply()
	h.links.Configure(upstream.Settings{Sharing: h.config.Sharing, ReplyTimeout: h.config.Timeouts.Reply, Big: big})
}

func (h *Hub) followTopology() {
	routes := h.process.options.Topology.Current()
	if routes == h.links.Routes() {
		return
	}
	h.countShards()
	h.shardCommands = make([]uint64, len(routes.Nodes))
	h.links.SetRoutes(routes)
	for _, s := range h.sessions {
		if !s.atRest() {
			s.wake()
		}
	}
}

func (h *Hub) countShards() {
	for node, commands := range h.shardCommands {
		if h.links.Routes().Cluster {
			h.counters.Shards[h.links.Routes().Nodes[node].Addr] += commands
		}
	}
	clear(h.shardCommands)
}

// Settle runs the sessions that have been woken. The loop calls it after each
// event, so a session never runs in the middle of another's work.
func (h *Hub) Settle() {
	for i := 0; i < len(h.woken); i++ { // running one may wake more
		s := h.woken[i]
		h.woken[i], s.woken = nil, false
		s.runSafely()
	}
	h.woken = h.woken[:0]
	h.watchMemory()
}

// Drain has each session close at its next command boundary.
func (h *Hub) Drain() {
	h.draining = true
	for _, s := range h.sessions {
		s.wake()
	}
	h.loop.After(newcomerGrace/4, h.Drain)
}

// Moved says that the name of node now stands for these addresses, and no longer for one that was dialled.
func (h *Hub) Moved(node topology.Node, current []netip.Addr) { h.links.Moved(node, current) }

// CountClosed counts a client that the proxy has closed or refused.
func (h *Hub) CountClosed(cause string) { h.counters.Closed[cause]++ }

// AddCounters adds this loop's counters to total.
func (h *Hub) AddCounters(total *metrics.Counters) {
	h.countShards()
	h.counters.Clients, h.counters.BufferedBytes = int64(len(h.sessions)), int64(h.buffers.InUse())
	reasons := map[*upstream.Link]string{}
	for _, s := range h.sessions {
		for _, own := range s.own {
			reasons[own.link] = s.whyDedicated(own).String()
		}
	}
	h.counters.Links = map[metrics.LinkLabel]int64{}
	for link := range h.links.Links() {
		label := metrics.LinkLabel{Kind: link.Use().String(), Reason: reasons[link]}
		switch {
		case !link.Ready():
			continue
		case link.Identity().Kind == upstream.Verifier:
			label.Kind = "login"
		case link.Use() == upstream.Borrowed && label.Reason == "":
			label.Reason = "permission_check"
		}
		h.counters.Links[label]++
	}
	total.Add(&h.counters)
}

// warn logs at most one line a second of each kind. The counters have the rest.
func (h *Hub) warn(message, cause string, fields ...zap.Field) {
	limit := h.warnings[message+cause]
	if limit == nil {
		limit = &rate.Sometimes{Interval: time.Second}
		h.warnings[message+cause] = limit
	}
	if cause != "" {
		fields = append(fields, zap.String("cause", cause))
	}
	limit.Do(func() { h.log.Warn(message, fields...) })
}

func (h *Hub) logPanic(cause any) { h.log.Error("panic", zap.Any("cause", cause), zap.Stack("stack")) }

// linkHost is the hub as its links see it.
type linkHost struct{ *Hub }

func (h linkHost) Stale() { h.process.options.Topology.Refresh() }

func (h linkHost) WrongMode(mode string) { h.process.options.Topology.ReportMode(mode) }

func (h linkHost) Failed(node topology.Node, cause error) {
	h.warn("upstream link failed", "", zap.String("upstream", node.Addr), zap.Error(cause))
}

func (h linkHost) CloseSparesOnEveryLoop(node topology.Node) {
	h.process.Visit(func(h *Hub) { h.links.CloseSpares(node) }, nil)
}

func (h linkHost) Revoked(group *upstream.Group, before time.Time) {
	for _, s := range h.sessions {
		if s.group == group && !s.joined.After(before) && len(s.own) == 0 {
			s.giveUp(causeRevoked, nil)
		}
	}
}
