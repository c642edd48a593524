package pipeline

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/slow"
)

// inspection is a batch's place in its own requests, as its replies come in. Only
// a reply that is big, an error or sampled makes it look, and it never goes back.
type inspection struct {
	cursor, cursorIndex int
	// mirrored is how many bytes of the requests have been passed to the mirror, or passed over.
	mirrored int
	// incomplete is set if the requests lack data that was sent without being kept.
	incomplete bool
	sampled    bool
	// keepsReply keeps a blocking call's reply, which says what the mirror has to repeat.
	keepsReply bool
}

func (i *inspection) skipMirror(b *Batch) { i.mirrored = len(b.requests) }

// requestAt returns a request by its place in the batch, and where its bytes end.
// The arguments are valid until the next call on this loop.
func (b *Batch) requestAt(index int) (spec *command.Spec, args [][]byte, end int) {
	if b.huge != nil {
		return b.huge.Spec, b.huge.Args, len(b.requests)
	}
	at, shared := &b.inspection, b.pipeline.shared
	for {
		var size int
		shared.args, size = resp.SplitRequest(b.requests[at.cursor:], shared.args)
		if size == 0 {
			return nil, nil, 0
		}
		if at.cursorIndex >= index {
			return command.Lookup(shared.args), shared.args, at.cursor + size
		}
		at.cursor += size
		at.cursorIndex++
	}
}

// Requests implements slow.Source.
func (b *Batch) Requests() slow.Requests {
	if b.content == Part && b.assembly == nil {
		return slow.Requests{} // it is only queued, and runs with the batch of its EXEC
	}
	return slow.Requests{
		Wire: b.requests, Count: b.count + b.queued, Immutable: len(b.requests) > buffer.MaxReusedBytes, Shortened: b.inspection.incomplete,
		Transaction: b.content == Transaction, DB: b.db, Client: b.pipeline.session.Profile(), Input: b.pipeline,
	}
}

// inspect looks at the notable reply that has just ended.
func (b *Batch) inspect(scanner *resp.ReplyScanner) {
	p, shape, failed := b.pipeline, &scanner.Shape, scanner.Failed()
	if b.content == Transaction && b.call.Replies == 0 && !failed {
		b.inspectExec(shape)
		return
	}
	if failed && p.router.HasDedicated() && bytes.HasPrefix(scanner.ErrorText, []byte("ERR Protocol error")) {
		p.router.Pins.Add(route.PinState) // Redis now closes the link, and the client has to go with it
	}
	isLarge := scanner.Large.ExceededBy(shape)
	if !failed && !isLarge && !scanner.Big.ExceededBy(shape) && !b.inspection.sampled {
		return
	}
	spec, args, end := b.requestAt(b.answered - 1)
	if spec == nil {
		return
	}
	p.observe(spec, args, shape, b.db, b.inspection.sampled)
	switch {
	case failed:
		b.mirrorRejected(spec, end)
	case isLarge && b.huge == nil && b.content == Commands:
		p.session.NoteLargeReply(spec, b.requests[b.inspection.cursor:end], b.db, shape.Bytes)
	}
}

// observe counts an error, shows the guard a big reply, and takes a sample for the hot keys.
func (p *Pipeline) observe(spec *command.Spec, args [][]byte, shape *resp.Shape, db int, sampled bool) {
	if shape.Type == '-' {
		p.env.Counters.Errors[spec.ID]++
		return
	}
	if p.env.Links.Big().ExceededBy(shape) {
		p.session.InspectReply(spec, args, shape, db)
	}
	if key := spec.FirstKey(args); sampled && key > 0 {
		read := spec.Flags.Has(command.Read)
		empty := shape.Elements == 0 && (shape.Type == '*' || shape.Type == '%' || shape.Type == '~')
		p.env.Hits.Sample(spec.Name, args[key], db, read, read && (shape.Type == '_' || empty))
	}
}

func (b *Batch) inspectExec(shape *resp.Shape) {
	if shape.Type == '_' { // a watched key has changed
		b.inspection.skipMirror(b)
	}
	for _, part := range shape.Parts {
		if part.Type == '-' {
			continue
		}
		if spec, args, _ := b.requestAt(1 + part.Index); spec != nil {
			b.pipeline.session.InspectReply(spec, args, &resp.Shape{Type: part.Type, Elements: part.Elements, Bytes: part.Bytes}, b.db)
		}
	}
}

// mirrorRejected leaves the request at the cursor, which ends at end, out of what is mirrored.
func (b *Batch) mirrorRejected(spec *command.Spec, end int) {
	if b.content == Transaction && b.answered == 1 && b.call.Replies > 0 {
		b.content = Commands // MULTI has failed, so the rest run one by one
	}
	tap, at := b.pipeline.env.Mirror, &b.inspection
	if tap == nil {
		return
	}
	tap.Rejected(spec, b.latency())
	if b.content == Commands && at.cursor > at.mirrored {
		tap.Copy(b.db, b.requests[at.mirrored:at.cursor], b.sent, b.latency())
	}
	if b.content == Commands || b.call.Replies == 0 {
		at.mirrored = end
	}
}

// mirrorRest copies the requests of a completed batch that Redis has accepted.
func (b *Batch) mirrorRest() {
	tap, at := b.pipeline.env.Mirror, &b.inspection
	switch {
	case b.content == Part || at.mirrored == len(b.requests):
	case at.incomplete:
		tap.Drop()
	case at.keepsReply:
		spec, args, _ := b.requestAt(0)
		reply, _ := resp.ParseValue(b.kept)
		if repeat := spec.NonBlocking(args, reply); repeat != nil {
			tap.CopyPop(b.db, resp.AppendCommand(nil, repeat...), b.pipeline.env.Now())
		}
	default:
		tap.Copy(b.db, b.requests[at.mirrored:], b.sent, b.latency())
	}
}
