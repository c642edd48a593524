// Package fanout runs the commands that concern more than one node of a Cluster,
// whatever their keys. Each function is a task.Job.
package fanout

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// AskAll sends a command such as DBSIZE to every primary, and merges the replies.
func AskAll(t *task.Task, r *request.Request) {
	t.Drain()
	t.FollowMap()
	// It goes to none unless all can be reached.
	nodes, kind := t.Router().Map().Nodes, upstream.Prompt
	links := make([]*upstream.Link, len(nodes))
	for i, node := range nodes {
		if r.Spec.Role == command.RolePlain {
			links[i] = t.SharedLink(task.OnNode(node))
			continue
		}
		links[i], kind = t.DedicatedLink(t.Router().Group(), task.OnNode(node)), upstream.Slow
		defer links[i].Release()
	}

	t.NoteWrite(r)
	began := t.Env().Now()
	queries := make([]*task.Query, len(links))
	for i, link := range links {
		queries[i] = t.PostUnparsed(link, r.Raw, kind)
	}
	reply := merge(t, r.Spec, queries)
	t.Env().MirrorMerged(r.Spec, r.Raw, reply[0] != '-', t.Router().DB(), began)
	var body buffer.Queue
	body.Share(t.Env().Buffers, reply)
	t.AnswerFrom(&body)
}

func merge(t *task.Task, spec *command.Spec, queries []*task.Query) (merged []byte) {
	pieces, size := make([][][]byte, len(queries)), 0
	for i, q := range queries {
		pieces[i] = t.Pieces(q)
		size += q.Bytes()
	}
	t.Compute(size > request.LargeBytes, func() {
		replies := make([][]byte, len(pieces))
		for i := range pieces {
			replies[i], pieces[i] = bytes.Join(pieces[i], nil), nil
		}
		merged = cluster.Gather(spec, replies)
	})
	return merged
}

// Scan takes one step of a SCAN that walks each primary in turn.
func Scan(t *task.Task, r *request.Request) {
	t.Drain()
	t.FollowMap()
	nodes := t.Router().Map().Nodes
	node, step, errorReply := cluster.ScanRequest(r.Args, len(nodes))
	if errorReply != nil {
		t.Answer(errorReply)
		return
	}
	reply := t.Ask(t.SharedLink(task.OnNode(nodes[node])), step)
	t.Answer(cluster.ScanReply(nil, reply.Raw, node, len(nodes)))
}

// UnsubscribeShards takes SUNSUBSCRIBE to each node that it concerns.
func UnsubscribeShards(t *task.Task, r *request.Request) {
	router, sent := t.Router(), false
	send := func(part *request.Request, to func() route.Target) {
		t.Send(part, to, pipeline.Subscription(part, true))
		t.Drain()
		sent = true
	}
	for _, channel := range r.Args[1:] {
		send(request.Of(r.Args[0], channel), func() route.Target { return router.TargetOf(topology.Slot(channel)) })
	}
	for _, link := range router.DedicatedLinks() {
		if len(r.Args) == 1 && link.Subscriptions(command.ShardChannels) > 0 {
			send(r, func() route.Target { return router.TargetOn(link) })
		}
	}
	if !sent {
		send(r, router.Keyless)
	}
}
