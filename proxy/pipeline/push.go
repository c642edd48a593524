package pipeline

import "github.com/respguard/respguard/proxy/upstream"

// Pushes puts what a dedicated link sends unasked, such as pub/sub messages, in
// its place among the client's replies. The zero value has no push under way.
type Pushes struct {
	// current holds the place of a push that has begun, if it could not go out at once.
	current *Batch
	// skipping drops the rest of a push whose start was dropped.
	skipping bool
}

// Write takes more of a push from link. ended says that other output may follow it.
func (w *Pushes) Write(p *Pipeline, link *upstream.Link, push []byte, ended bool) {
	// Before Redis 7.0, CLIENT REPLY OFF covers pushes too.
	muted := p.mode == ReplyOff && !link.Server.AtLeast(7, 0)
	if w.current == nil && (w.skipping || muted || !p.session.Serving()) {
		w.skipping = !ended
		return
	}
	p.env.Counters.ReplyBytes += uint64(len(push))
	p.window.noteOutput(len(push), 0)
	p.session.Wake()
	if w.current == nil {
		if first := p.replies.first; ended && (first == nil || first.link == link) {
			p.replies.conn.Write(push)
			return
		}
		w.current = p.replies.pushAheadOf(link, p.newBatch())
	}
	p.replies.write(w.current, push)
	if ended {
		w.end()
	}
}

// Abort follows the loss of the link. Nothing can follow half a push.
func (w *Pushes) Abort(p *Pipeline) {
	if w.current != nil && w.current.inQueue {
		p.AbandonAfter(w.current)
	}
	w.end()
}

func (w *Pushes) end() {
	if b := w.current; b != nil {
		w.current = nil
		b.finish()
	}
}
