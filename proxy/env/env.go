// Package env holds what all clients of one event loop share: its clock, buffers,
// links, settings and counters. None of it is locked, so it stays on that loop.
package env

import (
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// Topology tells which nodes to use. Its methods are safe on any goroutine.
type Topology interface {
	Current() *topology.Map
	Refresh()
	ReportMode(mode string)
	ResolveRedirect(from topology.Node, slot int, port string, done func(addr string, err error))
}

// Env is one event loop's share of the proxy. Whoever makes it fills in the exported fields.
type Env struct {
	transport.Loop
	Buffers  *buffer.Pool
	Links    *upstream.Pool
	Config   *config.Config
	Topology Topology
	Hits     *hits.Tap
	Mirror   *mirror.Tap // nil without a mirror
	Log      *zap.Logger
	Counters metrics.Counters

	shardCommands []uint64 // by node index, since the map last changed
	untilSample   int
	warnings      map[string]*rate.Sometimes
}

// Count counts a command. It is called once for each, where that is sent or answered.
func (e *Env) Count(spec *command.Spec) {
	e.Counters.Commands[spec.ID]++
	e.untilSample--
}

// SampleDue reports whether the next command is one whose key is sampled, to find hot keys.
func (e *Env) SampleDue() bool { return e.untilSample <= 0 }

// DrawSample picks the next command to sample, at random so that no rhythm in the traffic can hide from it.
func (e *Env) DrawSample() { e.untilSample = 1 + rand.N(2*hits.SampleEvery-1) } //nolint:gosec // sampling

// CountOnNode counts commands that were sent to the node with this index.
func (e *Env) CountOnNode(node, commands int) {
	if node < len(e.shardCommands) { // a client may still be routing by a longer, earlier map
		e.shardCommands[node] += uint64(commands)
	}
}

// FlushShardCounts moves what CountOnNode has counted to Counters, under the nodes' addresses.
func (e *Env) FlushShardCounts() {
	routes := e.Links.Routes()
	for node, commands := range e.shardCommands {
		if routes.Cluster {
			e.Counters.Shards[routes.Nodes[node].Addr] += commands
		}
	}
	clear(e.shardCommands)
}

// SetRoutes puts a new map of nodes in force.
func (e *Env) SetRoutes(routes *topology.Map) {
	e.FlushShardCounts()
	e.shardCommands = make([]uint64, len(routes.Nodes))
	e.Links.SetRoutes(routes)
}

// Warn logs at most one line a second for each message and cause. The counters have the rest.
func (e *Env) Warn(message string, cause Cause, fields ...zap.Field) {
	kind := message + string(cause)
	if e.warnings == nil {
		e.warnings = map[string]*rate.Sometimes{}
	}
	if e.warnings[kind] == nil {
		e.warnings[kind] = &rate.Sometimes{Interval: time.Second}
	}
	if cause != "" {
		fields = append(fields, zap.String("cause", string(cause)))
	}
	e.warnings[kind].Do(func() { e.Log.Warn(message, fields...) })
}

// LogPanic logs a recovered panic with its stack.
func (e *Env) LogPanic(cause any) { e.Log.Error("panic", zap.Any("cause", cause), zap.Stack("stack")) }

// MirrorMerged tells the mirror, if there is one, of a request that several nodes have answered together.
func (e *Env) MirrorMerged(spec *command.Spec, request []byte, succeeded bool, db int, sent time.Time) {
	switch {
	case e.Mirror == nil:
	case succeeded:
		e.Mirror.Copy(db, request, sent, e.Now().Sub(sent))
	default:
		e.Mirror.Rejected(spec, e.Now().Sub(sent))
	}
}
