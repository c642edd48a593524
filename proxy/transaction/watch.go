package transaction

import (
	"errors"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

var errWatchSplit = errors.New("a migrating slot has left the watched keys on two nodes")

// watch follows a client's WATCH.
type watch struct {
	// sent counts the WATCHes, so that the reply to an earlier EXEC does not end a later one.
	sent int

	// The rest is for a Cluster, where the transaction has to go where the keys are watched.
	link *upstream.Link
	slot int
	// importing is set if that node is importing the slot, and runs the transaction only after ASKING.
	importing bool
	// exec is the batch of the transaction that ends the watch, once that is sent.
	exec *pipeline.Batch
}

// mayUseSlot reports whether a transaction in slot can honour the client's WATCH.
func (s *State) mayUseSlot(slot int) bool {
	return s.watch.link == nil || slot == route.NoSlot || slot == s.watch.slot
}

// Watch sends WATCH outside MULTI. It returns false if it has to wait.
func (s *State) Watch(r *request.Request, to route.Target) bool {
	if !s.mayUseSlot(to.Slot) {
		s.pipeline.Answer(r, cluster.CrossSlotReply)
		return true
	}
	s.watch.sent++
	how := pipeline.Options{Pin: route.PinWatch, KeepPin: true}
	if s.router.OnCluster() {
		how.Barrier, how.Then = true, s.noteWatchedNode
	}
	return s.pipeline.SendAlone(r, to, how)
}

func (s *State) noteWatchedNode(b *pipeline.Batch, reply *resp.ReplyScanner) {
	switch w := &s.watch; {
	case reply.Failed():
	case w.link != nil && w.link != b.Link():
		s.session.Disconnect(env.CauseLinkLost, errWatchSplit) // EXEC could check only one of them
	default:
		w.link, w.slot, w.importing = b.Link(), b.Slot(), b.WasAsked()
	}
}

// Unwatch sends UNWATCH outside MULTI. It returns false if it has to wait.
func (s *State) Unwatch(r *request.Request, to route.Target) bool {
	if !s.router.Pins.Has(route.PinWatch) {
		return s.pipeline.SendPlain(r, to)
	}
	if s.watch.link != nil {
		to = s.router.TargetOn(s.watch.link)
	}
	sent := s.watch.sent
	return s.pipeline.SendAlone(r, to, pipeline.Options{Barrier: s.router.OnCluster(), Then: func(_ *pipeline.Batch, reply *resp.ReplyScanner) {
		if !reply.Failed() && s.watch.sent == sent {
			s.endWatch()
		}
	}})
}

// endWatchAfter arranges for the open batch, which runs from MULTI to EXEC, to end the client's WATCH.
func (s *State) endWatchAfter(b *pipeline.Batch, how *pipeline.Options) {
	if !s.router.Pins.Has(route.PinWatch) {
		return
	}
	if s.watch.importing {
		pipeline.SendAsking(b.Link())
	}
	sent := s.watch.sent
	s.watch.exec, how.Barrier = b, s.router.OnCluster()
	how.Then = func(b *pipeline.Batch, _ *resp.ReplyScanner) {
		if b.Content() == pipeline.Transaction && s.watch.sent == sent {
			s.endWatch()
		}
	}
}

// FailIfWatched deals with a batch that a Cluster has turned away, if it is a transaction on
// watched keys. Those have moved, so it fails as if they had changed. It reports whether it has.
func (s *State) FailIfWatched(b *pipeline.Batch) bool {
	if b != s.watch.exec || b.Content() != pipeline.Transaction {
		return false
	}
	s.shared.Env.Topology.Refresh()
	b.FinishUnrun(resp.NullArray(s.router.Identity().Protocol))
	return true
}

func (s *State) endWatch() {
	s.router.Pins.Remove(route.PinWatch)
	s.watch = watch{sent: s.watch.sent}
}
