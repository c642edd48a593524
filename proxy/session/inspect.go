package session

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// inspection is a batch's place in its own requests, as its replies come in.
// Only a notable reply makes it look, and it never goes back.
type inspection struct {
	cursor, cursorIndex int
	// mirrored is how many bytes of the requests have been passed to the mirror, or passed over.
	mirrored int
	// summarised: the requests lack their data.
	summarised bool
	sampled    bool
	// echo keeps a blocking call's reply, which says what the mirror has to repeat.
	echo bool
}

// requestAt returns a request by its place in the batch, and where its bytes end.
func (b *batch) requestAt(index int) (spec *command.Spec, args [][]byte, end int) {
	if b.huge != nil {
		return b.huge.spec, b.huge.Args, len(b.requests)
	}
	h := b.session.hub
	for {
		var size int
		h.answeredArgs, size = resp.SplitRequest(b.requests[b.cursor:], h.answeredArgs)
		if size == 0 {
			return nil, nil, 0
		}
		if b.cursorIndex >= index {
			return command.Lookup(h.answeredArgs), h.answeredArgs, b.cursor + size
		}
		b.cursor += size
		b.cursorIndex++
	}
}

// inspect looks at the notable reply that has just ended.
func (b *batch) inspect(scanner *resp.ReplyScanner) {
	s, shape := b.session, &scanner.Shape
	if b.kind == wholeTransaction && b.Replies == 0 && shape.Type != '-' {
		b.inspectExec(shape)
		return
	}
	if shape.Type == '-' && len(s.own) > 0 && bytes.HasPrefix(scanner.ErrorText, []byte("ERR Protocol error")) {
		s.needs |= needState // Redis now closes the link, and the client goes with it
	}
	isBig := shape.Type != '-' && scanner.Big.Holds(shape)
	if shape.Type != '-' && !isBig && !b.sampled {
		return
	}
	spec, args, end := b.requestAt(b.answered - 1)
	switch {
	case spec == nil:
	case shape.Type == '-':
		s.hub.counters.Errors[spec.ID]++
		b.mirrorRejected(spec, end)
		return
	case isBig:
		b.inspectBig(spec, args, shape)
	}
	if b.sampled && spec != nil && b.kind == commands {
		if key := spec.FirstKey(args); key > 0 {
			read := spec.Flags.Has(command.Read)
			empty := shape.Elements == 0 && (shape.Type == '*' || shape.Type == '%' || shape.Type == '~')
			s.hub.hits.Sample(spec.Name, args[key], b.db, read, read && (shape.Type == '_' || empty))
		}
	}
}

func (b *batch) inspectExec(shape *resp.Shape) {
	if shape.Type == '_' { // a watched key has changed
		b.mirrored = len(b.requests)
	}
	for _, part := range shape.Parts {
		if spec, args, _ := b.requestAt(1 + part.Index); spec != nil && part.Type != '-' {
			b.inspectBig(spec, args, &resp.Shape{Type: part.Type, Elements: part.Elements, Bytes: part.Bytes})
		}
	}
}

func (b *batch) inspectBig(spec *command.Spec, args [][]byte, shape *resp.Shape) {
	s := b.session
	client := s.rulesClient()
	client.DB = b.db
	findings := s.hub.judge.InspectReply(spec, args, shape, client, s.hub.loop.Now())
	for i := range findings {
		served := shape.Bytes
		if shape.Type == ':' {
			served = 0
		} else if len(findings) > 1 || len(shape.Parts) > 0 && spec.Flags.Has(command.ReplyPerKey) {
			served = findings[i].Bytes
		}
		s.recordOne(hits.Observed, spec, &findings[i], b.db, served, rules.Cost{})
	}
}

// drawSample picks the next command to sample, at random so that no rhythm in the traffic can hide from it.
func (h *Hub) drawSample() { h.untilSample = 1 + rand.N(2*hits.SampleEvery-1) } //nolint:gosec // sampling

// record logs what a guard has done.
func (s *Session) record(action hits.Action, spec *command.Spec, verdict *rules.Verdict) {
	if len(verdict.Findings) == 0 {
		s.hub.hits.Count(verdict.Rule, action)
	}
	cost := verdict.Cost
	cost.Unpageable = cost.Unpageable || s.needs&(needTracking|needTunnel) != 0
	if action.Refuses() && verdict.Action == rules.Paginate {
		cost.PaginateFailedAt = verdict.Page.MaxBytes
	}
	for i := range verdict.Findings {
		s.recordOne(action, spec, &verdict.Findings[i], s.currentDB(), 0, cost)
	}
}

func (s *Session) recordAll(action hits.Action, spec *command.Spec, findings []rules.Finding) {
	for i := range findings {
		s.recordOne(action, spec, &findings[i], s.currentDB(), 0, rules.Cost{})
	}
}

func (s *Session) recordOne(action hits.Action, spec *command.Spec, f *rules.Finding, db int, served int64, cost rules.Cost) {
	hit := hits.Hit{
		Action: action, Rule: f.Rule, Command: spec.Name, Key: f.Key, DB: db,
		Type: f.Type, Elements: f.Elements, Bytes: f.Bytes, JSON: f.JSON, Served: served, Cost: cost,
		Client: hits.Client{Addr: s.peer(), Name: s.shortName(), Library: s.library, User: s.group.User},
	}
	if routes := s.hub.links.Routes(); routes.Cluster && !spec.Flags.Has(command.Script) && spec.Spread <= command.SpreadSplitSum {
		if node := routes.NodeOf(topology.Slot(f.Key)); node >= 0 {
			hit.Shard = routes.Nodes[node].Addr
		}
	}
	s.hub.hits.Record(&hit)
}

func printable(untrusted string) string { return keyname.Text(untrusted) }

func (b *batch) latency() time.Duration { return b.session.hub.loop.Now().Sub(b.sent) }

// mirrorRejected leaves the request at the cursor, which ends at end, out of what is mirrored.
func (b *batch) mirrorRejected(spec *command.Spec, end int) {
	if b.kind == wholeTransaction && b.answered == 1 && b.Replies > 0 {
		b.kind = commands // MULTI has failed, so the rest run one by one
	}
	tap := b.session.hub.mirror
	if tap == nil {
		return
	}
	tap.Rejected(spec, b.latency())
	if b.kind == commands && b.cursor > b.mirrored {
		tap.Copy(b.db, b.requests[b.mirrored:b.cursor], b.sent, b.latency())
	}
	if b.kind == commands || b.Replies == 0 {
		b.mirrored = end
	}
}

// mirrorRest copies the requests of a completed batch that Redis has accepted.
func (b *batch) mirrorRest() {
	tap := b.session.hub.mirror
	switch {
	case b.kind == unmirrored || b.mirrored == len(b.requests):
	case b.summarised:
		tap.Drop()
	case b.echo:
		spec, args, _ := b.requestAt(0)
		reply, _ := resp.ParseValue(b.reply)
		if repeat := spec.NonBlocking(args, reply); repeat != nil {
			tap.CopyPop(b.db, resp.AppendCommand(nil, repeat...), b.session.hub.loop.Now())
		}
	default:
		tap.Copy(b.db, b.requests[b.mirrored:], b.sent, b.latency())
	}
}
