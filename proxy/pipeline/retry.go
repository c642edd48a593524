package pipeline

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/upstream"
)

// A node of a Cluster may turn any request away without running it, and the
// client must not see that. So a batch there is one command or one transaction,
// and its replies are held back until the last is known to be no error.

// maxComparedBytes is the size from which a batch counts as naming every key of its slot.
const maxComparedBytes = 256 << 10

var askingRequest = resp.Command("ASKING")

type retryState uint8

const (
	passing         retryState = iota // replies go on as they come
	beforeLastReply                   // they are held back
	inLastError                       // so is the last, since it is an error
)

// retry is what a batch needs to be sent again.
type retry struct {
	state  retryState
	lastAt int // where the last reply starts in Batch.kept
	// onlyLastReply drops the others, which the client has had from the proxy.
	onlyLastReply bool
	replies       int // how many the batch has
	parks         int // how often it has been turned away
	asking        bool
}

// holdBack reports whether it has taken reply, so that the client must not see it yet, or ever.
func (b *Batch) holdBack(reply []byte, ended int) bool {
	if b.call.Replies+ended > 1 {
		if !b.retry.onlyLastReply || !bytes.Equal(reply, resp.Queued) {
			b.keep(reply)
		}
		return true
	}
	if b.retry.state == beforeLastReply {
		b.retry.state, b.retry.lastAt = inLastError, len(b.kept)
		if len(reply) == 0 || reply[0] != '-' {
			b.passOn(len(b.kept))
			return false
		}
	}
	b.keep(reply)
	if ended == 0 {
		return true
	}
	b.retry.replies = b.answered
	multiFailed := b.retry.lastAt > 0 && b.kept[0] != '+' // then its commands may have run
	if b.inQueue && !multiFailed && b.pipeline.session.Intercept(b, b.kept) {
		return true
	}
	b.passOn(len(b.kept) - len(reply))
	return false
}

// passOn stops holding back, and delivers the first n bytes that were kept.
func (b *Batch) passOn(n int) {
	b.retry.state = passing
	kept := b.kept
	if kept == nil {
		return
	}
	b.kept = nil
	b.pipeline.replies.count(-len(kept))
	if b.retry.onlyLastReply {
		b.deliver(kept[b.retry.lastAt:n])
	} else {
		b.deliver(kept[:n])
	}
	b.pipeline.env.Buffers.Put(kept)
}

// CanResend reports whether the batch has kept all of its requests.
func (b *Batch) CanResend() bool { return !b.inspection.incomplete }

// Parks is how often the batch has been parked.
func (b *Batch) Parks() int { return b.retry.parks }

// IsParked reports whether the batch waits for Resend, Fail or GiveUp.
func (b *Batch) IsParked() bool { return b.retry.parks > 0 && b.unfinished && b.link == nil }

// WasAsked reports whether the batch was last sent after ASKING.
func (b *Batch) WasAsked() bool { return b.retry.asking }

// Park takes an intercepted batch off its link. It keeps its place in the reply queue.
func (b *Batch) Park() {
	if b.retry.parks == 0 {
		b.pipeline.parked++
	}
	b.retry.parks++
	b.dropKept()
	b.leaveLink()
}

// Resend sends a parked batch again, after ASKING if need be.
func (b *Batch) Resend(link *upstream.Link, asking bool) {
	if asking {
		SendAsking(link)
	}
	b.link, b.call.Replies, b.answered, b.replyBytes = link, b.retry.replies, 0, 0
	b.retry.state, b.retry.asking = beforeLastReply, asking
	b.pipeline.router.NoteResent()
	b.transmit(b.requests)
}

// SendAsking lets the next request on link use a slot that its node is importing.
func SendAsking(link *upstream.Link) { link.SendIgnoring(askingRequest) }

// Fail answers a parked batch with an error, for its only command or its EXEC.
func (b *Batch) Fail(errorReply []byte) {
	session := b.pipeline.session
	b.answerUnrun(errorReply)
	b.finish()
	session.Wake()
}

// GiveUp drops a parked batch and all behind it, for a client that is being closed.
func (b *Batch) GiveUp() {
	b.pipeline.AbandonAfter(b)
	b.finish()
}

// FinishUnrun ends an intercepted transaction as if its EXEC had got this reply.
func (b *Batch) FinishUnrun(execReply []byte) {
	b.answerUnrun(execReply)
	b.complete(nil)
}

func (b *Batch) answerUnrun(last []byte) {
	b.dropKept()
	b.retry.state = passing
	b.inspection.skipMirror(b)
	if b.retry.replies > 1 && !b.retry.onlyLastReply {
		b.deliver(resp.OK)
		b.deliver(bytes.Repeat(resp.Queued, b.retry.replies-2))
	}
	b.deliver(last)
}

// noteOrder follows each batch that is sent to a Cluster. While slots migrate,
// a request with several keys is answered before the next in its slot is sent.
func (b *Batch) noteOrder() {
	router := b.pipeline.router
	router.Order.NoteSent(b.to.Slot)
	if !router.Resharding() {
		return
	}
	if keys := b.keys(); keys == nil || len(keys) > 1 {
		router.Order.Fence(b.to.Slot)
	}
}

// keys returns the keys that the batch's requests declare, or nil if they are too many to compare.
func (b *Batch) keys() map[string]bool {
	if len(b.requests) > maxComparedBytes {
		return nil
	}
	keys := map[string]bool{}
	var r request.Request
	for rest := b.requests; r.FrameNext(rest, resp.Limits{MaxBulkBytes: maxComparedBytes}); rest = r.Following {
		for _, i := range b.pipeline.router.KeysOf(&r) {
			keys[string(r.Args[i])] = true
		}
	}
	return keys
}

// Overtaken reports whether a later request has run on one of the keys of a
// parked batch, so that sending it again would reorder the two.
func (b *Batch) Overtaken() bool {
	var own map[string]bool
	for later := b.next; later != nil; later = later.next {
		writes := (b.flags | later.flags).Has(command.Write)
		if later.unfinished || later.count == 0 || later.to.Slot != b.to.Slot || !writes {
			continue
		}
		if own == nil {
			own = b.keys()
		}
		theirs := later.keys()
		if own == nil || theirs == nil {
			return true
		}
		for key := range theirs {
			if own[key] {
				return true
			}
		}
	}
	return false
}

// AddsTo reports whether the batch is one command that adds data to key.
func (b *Batch) AddsTo(key []byte) bool {
	if b.content != Commands || !b.flags.Has(command.Grows) || !b.flags.Has(command.SingleKey) {
		return false
	}
	_, args, _ := b.requestAt(0)
	return len(args) > 1 && bytes.Equal(args[1], key)
}
