package pipeline

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// Options say how a batch that is not plain is sent.
type Options struct {
	// Pin, if set, is why it needs a dedicated link. With KeepPin, the reason outlasts the reply.
	Pin     route.PinReason
	KeepPin bool
	Kind    upstream.CallKind
	Confirm upstream.Confirmation
	Content Content
	// Then, if set, learns of the last reply. A client's state follows replies, never requests.
	Then func(b *Batch, reply *resp.ReplyScanner)
	// Barrier makes the client's next request wait for the reply.
	Barrier bool
}

// BlockingCall is how a command that waits for data is sent.
var BlockingCall = Options{Pin: route.PinBlocking, Kind: upstream.Blocking}

// Subscription returns how a command that subscribes or unsubscribes is sent. On a
// Cluster the next request's link depends on its outcome.
func Subscription(r *request.Request, onCluster bool) Options {
	confirm := upstream.Confirmation{
		Expected: true, Subscribe: r.Spec.Role == command.RoleSubscribe, Channels: r.Spec.Channels(), Count: r.Argc - 1,
	}
	return Options{Pin: route.PinSubscription, KeepPin: true, Confirm: confirm, Barrier: onCluster}
}

// SendPlain sends a command that has one reply and touches no connection state,
// in one batch with its neighbours if it can. It returns false if it has to wait.
func (p *Pipeline) SendPlain(r *request.Request, to route.Target) bool {
	link := p.router.LinkFor(r, to, 0)
	if link == nil {
		return p.session.NoLink(r)
	}
	sampled := p.env.SampleDue()
	alone := sampled || p.router.OnCluster() || p.mode == replySkipping || len(r.Raw) > request.LargeBytes
	if alone || p.open == nil || p.open.link != link {
		p.Begin(link, to)
	}
	if sampled {
		p.sample()
	}
	p.Add(r)
	if alone {
		p.Flush()
	}
	return true
}

// SendLarge is SendPlain for a read whose reply is expected to be large. then learns of that reply.
func (p *Pipeline) SendLarge(r *request.Request, to route.Target, then func(*Batch, *resp.ReplyScanner)) (sent, taken bool) {
	link := p.router.LinkTo(to, upstream.LargeLane, 0)
	if link == nil {
		return false, p.session.NoLink(r)
	}
	p.Begin(link, to)
	p.Configure(Options{Then: then})
	if p.env.SampleDue() {
		p.sample()
	}
	p.Add(r)
	p.Flush()
	return true, true
}

// sample makes the open batch's one request a sample for the hot keys.
func (p *Pipeline) sample() {
	p.open.inspection.sampled, p.open.call.NoteAll = true, true
	p.env.DrawSample()
}

// SendAlone sends a command in a batch of its own. It returns false if it has to wait.
func (p *Pipeline) SendAlone(r *request.Request, to route.Target, how Options) bool {
	link := p.router.LinkFor(r, to, how.Pin)
	if link == nil {
		return p.session.NoLink(r)
	}
	p.SendOn(link, r, to, how)
	return true
}

// SendOn is SendAlone on a link that the Router has given.
func (p *Pipeline) SendOn(link *upstream.Link, r *request.Request, to route.Target, how Options) {
	b := p.Begin(link, to)
	// The mirror repeats a blocking pop from its reply, and nothing later may get there first.
	b.inspection.keepsReply = p.env.Mirror != nil && how.Content == Commands &&
		r.Spec.Role == command.RoleBlocking && r.Is(command.Write) && r.Spec.Blocks(r.Args)
	how.Barrier = how.Barrier || b.inspection.keepsReply
	p.Configure(how)
	p.Add(r)
	p.Flush()
}

// Begin sends the open batch, and opens another on a link that the Router has given.
func (p *Pipeline) Begin(link *upstream.Link, to route.Target) *Batch {
	p.Flush()
	b := p.replies.push(p.newBatch())
	b.link, b.to, b.db = link, to, p.router.DB()
	b.meter = p.meter.share()
	b.call.Sink, b.call.Caller, b.call.Measured = b, p.clientID, true
	if p.mode.Mutes() {
		b.output = discarded
	}
	if p.router.OnCluster() {
		b.retry.state, b.call.OneByOne = beforeLastReply, true
	}
	p.router.NoteSent(link, to)
	p.open = b
	return b
}

// Configure applies options to the open batch.
func (p *Pipeline) Configure(how Options) {
	b := p.open
	b.call.Kind, b.call.Confirm, b.content, b.then = how.Kind, how.Confirm, how.Content, how.Then
	// The mirror must learn whether a transaction has run.
	b.call.NoteAll = how.Then != nil || how.Content == Transaction && p.env.Mirror != nil
	if how.KeepPin {
		p.router.Pins.Add(how.Pin)
	}
	p.barrier = p.barrier || how.Barrier
}

// Add puts a request in the open batch. A large one may send the batch, if it is its first.
func (p *Pipeline) Add(r *request.Request) {
	if len(r.Raw) <= request.LargeBytes || p.open.count > 0 {
		p.open.append(r.Raw, r.Spec.Flags)
	} else {
		p.addLarge(r)
	}
	p.env.Count(r.Spec)
	if r.Is(command.Write) {
		p.session.NoteWrite(r)
	}
}

func (p *Pipeline) addLarge(r *request.Request) {
	b := p.open
	switch {
	case r.Huge:
		b.huge = r
		b.adopt(r.Raw, r.Spec.Flags)
	case r.Is(command.SingleKey) && r.Is(command.Write) && !p.router.OnCluster() && p.env.Mirror == nil:
		// Nothing will need more of it than its name and key, so it is not copied.
		b.keepOnlyHead(r.Head(), len(r.Raw))
		b.send(r.Raw, 1)
	default:
		b.append(r.Raw, r.Spec.Flags)
	}
}

func (b *Batch) append(raw []byte, flags command.Flags) {
	b.requests = b.pipeline.env.Buffers.Append(b.requests, raw)
	b.noteRequest(len(raw), flags)
}

// adopt is append without the copy, for an empty batch and bytes that are too many for the pool.
func (b *Batch) adopt(raw []byte, flags command.Flags) {
	b.requests = b.pipeline.env.Buffers.Adopt(raw)
	b.noteRequest(len(raw), flags)
}

func (b *Batch) keepOnlyHead(head *request.Request, size int) {
	b.requests, b.inspection.incomplete = b.pipeline.env.Buffers.Append(nil, head.Raw), true
	b.noteRequest(size, head.Spec.Flags)
}

func (b *Batch) noteRequest(size int, flags command.Flags) {
	b.count++
	b.size += size
	b.flags |= flags
	b.pipeline.window.add(1, size)
}

// Flush sends the open batch, if there is one.
func (p *Pipeline) Flush() {
	switch b := p.open; {
	case b == nil:
	case b.count == 0: // it lay between two refusals in a transaction
		p.open = nil
		b.leaveLink()
		b.finish()
	default:
		b.send(b.requests, b.count)
	}
}

// SendVerbatim is SendOn for a request that goes as the client sent it, inline if it came that way.
func (p *Pipeline) SendVerbatim(link *upstream.Link, r *request.Request, to route.Target) {
	b, wire := p.Begin(link, to), r.Raw
	if r.Line != nil {
		wire = r.Line
	}
	p.env.Count(r.Spec)
	b.append(r.Raw, r.Spec.Flags)
	b.send(wire, 1)
}

// send writes wire, which is the open batch's requests or stands for them.
func (b *Batch) send(wire []byte, replies int) {
	p := b.pipeline
	b.sent, b.call.Replies, b.call.ReadIntegers = p.env.Now(), replies, b.flags.Has(command.ReplyIsLength)
	if p.router.OnCluster() {
		p.env.CountOnNode(b.to.Node, replies)
		b.noteOrder()
	} else if b.flags.Has(command.Write) {
		p.router.Writes.Note(b.link)
	}
	b.transmit(wire)
	p.open = nil
}

func (b *Batch) transmit(wire []byte) {
	if len(wire) <= buffer.MaxReusedBytes || len(wire) != len(b.requests) {
		b.link.Send(&b.call, wire)
		return
	}
	var shared buffer.Queue
	shared.Share(b.pipeline.env.Buffers, b.requests)
	b.link.Send(&b.call, nil)
	b.link.Conn().Transfer(&shared)
}

// SendHead makes the open batch await the reply to a request that the caller
// writes to the link in pieces. Until EndStream, the client sets the pace.
func (p *Pipeline) SendHead(head *request.Request) {
	b := p.open
	b.call.Kind = upstream.Slow
	b.keepOnlyHead(head, 0)
	b.send(nil, 1)
}

// EndStream says that the last piece has been written, so that Redis owes its reply promptly.
func (b *Batch) EndStream() { b.call.Kind = upstream.Prompt }

// Queued is a transaction whose commands the client has sent one by one.
type Queued struct {
	// Requests runs from MULTI to EXEC. It comes from the pool, and the batch takes it over.
	Requests []byte
	Count    int
	Flags    command.Flags
	// Incomplete is set if a streamed request is there without its data.
	Incomplete bool
	// Exec is the request to send if Redis has queued the others. If it is nil,
	// the proxy has answered those itself, and all are sent now.
	Exec []byte
}

// SendQueued sends the open batch, which is empty, as the EXEC of a transaction.
// The client gets only the reply to that.
func (p *Pipeline) SendQueued(q Queued) {
	b := p.open
	b.requests, b.inspection.incomplete = q.Requests, q.Incomplete
	b.queued = q.Count - 1
	b.noteRequest(len(q.Requests), q.Flags)
	if q.Exec == nil {
		b.retry.onlyLastReply = true
		b.send(q.Requests, q.Count)
		return
	}
	b.answered, b.call.NoteAll = q.Count-1, true
	b.send(q.Exec, 1)
}

// CorrectDB follows a Select batch that has failed: the commands behind it run in the old database.
func (b *Batch) CorrectDB() {
	for later := b.next; later != nil && later.content != Select; later = later.next {
		later.db = b.pipeline.router.Identity().DB
	}
}
