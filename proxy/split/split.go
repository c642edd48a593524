// Package split runs a command whose keys are in several slots of a Cluster, such
// as MGET or DEL, as one request for each slot, and gives the client one reply.
package split

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxWordsAtOnce bounds a command whose parts are all sent in one turn of the loop.
const maxWordsAtOnce = 4096

// Run is the task.Job. It returns once all parts are sent, so the client's later requests follow at once.
func Run(t *task.Task, r *request.Request) {
	if len(r.Raw) > cluster.MaxSplitBytes {
		t.Answer(cluster.CrossSlotReply)
		return
	}
	var parts *cluster.Parts
	var joiner *cluster.Joiner
	t.Compute(r.Huge, func() { parts, joiner = cluster.Split(r.Spec, r.Raw) })
	t.Hold(parts.Bytes())
	s := sender{task: t, request: r, parts: parts, wide: r.Argc > maxWordsAtOnce || len(r.Raw) > route.MaxSharedRequestBytes}
	if s.wide {
		t.Router().MarkBulk()
	}
	for i := range parts.Len() { // no part goes until all can
		s.linkFor(i)
	}

	e := t.Env()
	joined := &reply{Joiner: joiner, env: e, spec: r.Spec, db: t.Router().DB(), sent: e.Now()}
	if e.Mirror != nil {
		joined.request = r.Raw
	}
	assembly := t.AnswerInParts(joined)
	defer assembly.Release()
	s.sendParts(assembly)
	assembly.End()
	if e.Mirror != nil && r.Is(command.Write) {
		t.Pipeline().SetBarrier() // it is mirrored once all parts are answered, and nothing later may get there first
	}
}

type sender struct {
	task    *task.Task
	request *request.Request
	parts   *cluster.Parts
	// wide is set if the parts are sent as the client's window allows, and not all at once.
	wide bool
}

func (s *sender) target(part int) route.Target { return s.task.Router().TargetOf(s.parts.Slot(part)) }

func (s *sender) linkFor(part int) *upstream.Link {
	t, inFlight := s.task, s.task.Pipeline()
	return t.Must(t.AwaitLink(func() *upstream.Link {
		if s.wide && (!inFlight.HasRoom() || inFlight.InFlightBytes() > pipeline.HighWater) {
			return nil
		}
		return t.Router().LinkFor(s.request, s.target(part), 0)
	}))
}

func (s *sender) sendParts(assembly *pipeline.Assembly) {
	var part []byte
	for i := range s.parts.Len() {
		huge := s.parts.Size(i) > buffer.MaxReusedBytes
		if huge {
			part = s.encodeOffLoop(i)
		} else {
			part = s.parts.Append(part[:0], i)
		}
		link := s.linkFor(i)
		assembly.SendPart(link, s.target(i), part, s.request.Spec.Flags)
		if huge {
			part = nil // its batch has taken it over
		}
	}
}

func (s *sender) encodeOffLoop(i int) (part []byte) {
	parts := s.parts
	s.task.Compute(true, func() { part = parts.Append(nil, i) })
	return part
}

// reply is a Joiner that tells the mirror of the command once its outcome is known.
type reply struct {
	*cluster.Joiner
	env      *env.Env
	spec     *command.Spec
	request  []byte // nil without a mirror
	db       int
	sent     time.Time
	finished bool
}

func (r *reply) WriteSome(write func([]byte), most int) (n int, ended bool) {
	if !r.finished {
		r.finished = true
		r.env.MirrorMerged(r.spec, r.request, r.Finish(), r.db, r.sent)
	}
	return r.Joiner.WriteSome(write, most)
}
