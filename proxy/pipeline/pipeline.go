// Package pipeline sends one client's requests to Redis, and gives the client
// their replies in the order of its requests.
//
// Requests that go to one link together form a Batch. Each Batch has a place in
// the reply queue, where it holds its replies until those before it are out.
package pipeline

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// HighWater is the backlog, in bytes, at which the side that feeds it has to wait.
const HighWater = 1 << 20

// Session is what a Pipeline needs of its client's session.
type Session interface {
	env.Waker
	// Serving reports whether the client's requests are still taken.
	Serving() bool
	// Closed reports whether the client has gone.
	Closed() bool
	// Profile is the client's id, address and names.
	Profile() *client.Profile
	// NoLink deals with a request for which the Router gave no link, and reports
	// whether it has taken the request. If not, the request waits.
	NoLink(r *request.Request) (taken bool)
	// LinkLost says that a reply which the client awaits will never come.
	LinkLost(link *upstream.Link)
	// NoteWrite reports a write as it is sent.
	NoteWrite(r *request.Request)
	// InspectReply reports a reply that shows a big key.
	InspectReply(spec *command.Spec, args [][]byte, shape *resp.Shape, db int)
	// NoteLargeReply reports the size of a large reply, with its encoded request.
	NoteLargeReply(spec *command.Spec, request []byte, db int, bytes int64)
	// Intercept shows a batch whose last reply from a Cluster is an error, with all its
	// replies. It reports whether it has dealt with the batch, by Park, FinishUnrun or OnLost.
	Intercept(b *Batch, replies []byte) bool
}

// Shared is what the Pipelines of one loop share.
type Shared struct {
	Env *env.Env

	free *Batch   // a list of batches for reuse
	args [][]byte // scratch space
}

// Trim drops what has been kept for reuse.
func (s *Shared) Trim() { s.free, s.args = nil, nil }

// Pipeline is one client's requests in flight and the replies that it is owed.
type Pipeline struct {
	shared   *Shared
	env      *env.Env
	session  Session
	router   *route.Router
	clientID uint64

	replies replyQueue
	window  window
	mode    ReplyMode
	meter   *sharedMeter // counts the present request's reply; usually nil
	// open is the batch that is being filled. It is sent before the loop goes on to anything else.
	open *Batch
	// parked counts the batches that a Cluster has turned away, and that are not yet answered.
	parked int
	// barrier makes the client's next request wait until the reply queue is empty.
	barrier bool
	// holds counts the calls of Hold that have not been released.
	holds int
	// nextTurn runs while a long reply of the proxy's own lets other clients have the loop.
	nextTurn env.Timer
}

// Init prepares a Pipeline.
func (p *Pipeline) Init(shared *Shared, session Session, router *route.Router, conn transport.Conn, clientID uint64) {
	p.shared, p.env, p.session, p.router, p.clientID = shared, shared.Env, session, router, clientID
	p.replies.env, p.replies.conn, p.window.size = shared.Env, conn, firstWindow
}

// Empty reports whether the client is owed nothing.
func (p *Pipeline) Empty() bool { return p.replies.first == nil }

// First is the batch whose replies are next, or nil.
func (p *Pipeline) First() *Batch { return p.replies.first }

// Last is the batch whose replies are last, or nil.
func (p *Pipeline) Last() *Batch { return p.replies.last }

// IsOpen reports whether a batch is being filled, so that Add can be called.
func (p *Pipeline) IsOpen() bool { return p.open != nil }

// HasParked reports whether a batch waits to be sent to another node, or is on its way there.
func (p *Pipeline) HasParked() bool { return p.parked > 0 }

// Drained reports whether Redis has answered all the client's requests.
func (p *Pipeline) Drained() bool { return p.router.InFlight() == 0 && p.parked == 0 }

// HeldBytes is the size of the replies that wait for their turn.
func (p *Pipeline) HeldBytes() int { return p.replies.heldBytes }

// InFlightBytes is the size of the requests that await replies.
func (p *Pipeline) InFlightBytes() int { return p.window.bytes }

// SetBarrier makes the client's next request wait for all replies so far.
func (p *Pipeline) SetBarrier() { p.barrier = !p.Empty() }

// Hold makes the client's next request wait until release is called.
func (p *Pipeline) Hold() (release func()) {
	p.holds++
	return func() {
		p.holds--
		p.session.Wake()
	}
}

// AtBarrier reports whether the client's next request has to wait, after SetBarrier or Hold.
func (p *Pipeline) AtBarrier() bool { return p.barrier || p.holds > 0 }

// HasRoom reports whether another request may go in flight.
func (p *Pipeline) HasRoom() bool { return p.window.hasRoom(p.router.HasDedicated()) }

// NoteWaitingInput follows a HasRoom that was false, with so many bytes of requests still to come.
func (p *Pipeline) NoteWaitingInput(bytes int) {
	if p.window.size == maxWindow && bytes >= bulkPipelineBytes {
		p.router.MarkBulk()
	}
}

// HasSmallReplies reports whether holding the latest replies costs no more than holding their requests would.
func (p *Pipeline) HasSmallReplies() bool { return p.window.smallReplies }

// Abandon drops all that the client is owed.
func (p *Pipeline) Abandon() { p.AbandonAfter(nil) }

// AbandonFrom drops the replies of b and of every later batch.
func (p *Pipeline) AbandonFrom(b *Batch) {
	if b.inQueue {
		p.AbandonAfter(p.replies.before(b))
	}
}

// AbandonAfter drops the replies of every batch after keep, or of all if that is nil.
func (p *Pipeline) AbandonAfter(keep *Batch) {
	for b := p.replies.cutAfter(keep); b != nil; {
		dropped := b
		b = b.next
		dropped.abandon()
	}
	p.barrier = p.barrier && !p.Empty()
}

// CloseOpenLink closes the link of the open batch after a panic, since what was written to it is in doubt.
func (p *Pipeline) CloseOpenLink() {
	if p.open != nil {
		p.open.link.Close()
	}
}
