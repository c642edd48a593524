package pipeline

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// turnBytes is how much of assembled replies a client is written before others get a turn.
const turnBytes = 256 << 10

// Assembler makes one reply of the replies to several requests, called its parts.
type Assembler interface {
	// Add keeps more of the reply to a part.
	Add(pool *buffer.Pool, part int, reply []byte)
	// Bytes is the memory that it holds.
	Bytes() int
	// WriteSome follows the last Add. It gives write about most bytes of the
	// reply, and returns their number and whether the reply has ended.
	WriteSome(write func([]byte), most int) (n int, ended bool)
	// Release gives back what it has kept.
	Release(pool *buffer.Pool)
}

// Assembly is the sending of such parts. Each is a batch whose replies go to the
// Assembler, and a last batch holds the place of the assembled reply.
type Assembly struct {
	assembler Assembler
	pipeline  *Pipeline
	muted     bool
	parts     int
	// holders counts the batches that refer to it, and its caller.
	holders int
	counted int // its share of the pipeline's HeldBytes
}

// Assemble starts an Assembly. The caller sends each part, and then calls End and Release.
func (p *Pipeline) Assemble(assembler Assembler) *Assembly {
	return &Assembly{assembler: assembler, pipeline: p, muted: p.mode.Mutes(), holders: 1}
}

// SendPart sends the next part. One above buffer.MaxReusedBytes is taken over, not copied.
func (a *Assembly) SendPart(link *upstream.Link, to route.Target, part []byte, flags command.Flags) {
	b := a.pipeline.Begin(link, to)
	b.output, b.content, b.assembly, b.part = toAssembly, Part, a, a.parts
	a.parts++
	a.holders++
	if len(part) > buffer.MaxReusedBytes {
		b.adopt(part, flags)
	} else {
		b.append(part, flags)
	}
	a.pipeline.Flush()
}

// End gives the assembled reply its place in the queue, behind its parts.
func (a *Assembly) End() {
	b := a.pipeline.replies.push(a.pipeline.newBatch())
	b.content, b.assembly = assembled, a
	a.holders++
	a.pipeline.session.Wake()
}

// Release lets go of the Assembly. The last holder to do so frees the replies.
func (a *Assembly) Release() {
	a.holders--
	if a.holders == 0 {
		a.pipeline.replies.count(-a.counted)
		a.assembler.Release(a.pipeline.env.Buffers)
	}
}

func (a *Assembly) add(part int, reply []byte) {
	a.assembler.Add(a.pipeline.env.Buffers, part, reply)
	held := a.assembler.Bytes()
	a.pipeline.replies.count(held - a.counted)
	a.counted = held
}

// AssemblyIsNext reports whether the client's next reply is an assembled one, with all its parts in.
func (p *Pipeline) AssemblyIsNext() bool {
	return p.replies.first != nil && p.replies.first.content == assembled
}

// WriteAssembled writes the assembled replies whose turn has come, as fast as the client reads them.
func (p *Pipeline) WriteAssembled() {
	conn := p.replies.conn
	for left := turnBytes; p.AssemblyIsNext() && !p.nextTurn.Running() && conn.Buffered() <= HighWater; {
		if left <= 0 {
			p.nextTurn.Start(p.env, 0, p.session)
			return
		}
		b, write := p.replies.first, conn.Write
		if b.assembly.muted {
			write = func([]byte) {}
		}
		n, ended := b.assembly.assembler.WriteSome(write, left)
		if !b.assembly.muted {
			p.env.Counters.ReplyBytes += uint64(n)
		}
		left -= n
		if ended {
			b.finish()
		}
	}
}
