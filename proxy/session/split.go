package session

import (
	"bytes"
	"time"

	"github.com/respguard/respguard/internal/buffer"
	"github.com/respguard/respguard/internal/cluster"
	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// maxWordsSplitAtOnce bounds a command whose pieces are all sent in one turn of the loop.
	maxWordsSplitAtOnce = 4096
	// joinTurnBytes is how much of joined replies a session writes before others get a turn.
	joinTurnBytes = 256 << 10
)

// join is the reply to a command that was split by slot. Its pieces are batches
// that keep their replies here, and a last batch stands for it in the reply queue.
type join struct {
	*cluster.Joiner
	spec *command.Spec
	// mirrored is the whole request, if there is a mirror.
	mirrored []byte
	db       int
	sent     time.Time
	muted    bool
	finished bool // the Joiner has been told that all replies are in
	// holders counts the batches, and the errand, that refer to it.
	holders int
	counted int // its share of the session's heldBytes
}

// sendSplit sends a command whose keys are in several slots. It returns false if it has to wait.
func (s *Session) sendSplit(r *request) bool {
	if r.Argc > maxWordsSplitAtOnce || len(r.Raw) > maxSharedRequestBytes {
		s.startErrand(r.clone(), (*errand).sendSplitInSteps)
		return true
	}
	if s.order.fenced != nil {
		return false
	}
	pieces, joiner := cluster.Split(r.spec, r.Raw)
	links := s.linksFor(r, pieces)
	if links == nil {
		return s.unserved(r)
	}
	j := s.beginJoin(r, joiner)
	for i, piece := range pieces {
		s.sendPiece(links[s.targetOf(piece.Slot).node], j, i, piece)
	}
	s.endJoin(j)
	s.letGo(j)
	return true
}

// sendSplitInSteps is sendSplit for a wide command. It sends as many pieces at a time as the window allows.
func (e *errand) sendSplitInSteps(r *request) {
	var pieces []cluster.Piece
	var joiner *cluster.Joiner
	e.errandBytes = len(r.Raw)
	e.offLoopIf(r.huge, func() { pieces, joiner = cluster.Split(r.spec, r.Raw) })
	if len(pieces) > maxWindow {
		e.markBulk()
	}
	for !e.followRoutes() || e.order.fenced != nil || e.linksFor(r, pieces) == nil {
		e.must(nil, e.takeLinkError())
		e.pause()
	}

	j := e.beginJoin(r, joiner)
	defer e.letGo(j)
	sloppy := r.Sloppy || r.huge // nobody has looked at the line ends of a huge one
	r.Raw, r.Args = nil, nil     // the pieces have its bytes now
	for i, piece := range pieces {
		link := e.must(e.tryAwait(func() *upstream.Link {
			if !e.hasRoom() || e.inFlightBytes > highWater {
				return nil
			}
			return e.linkFor(&request{spec: j.spec, Request: resp.Request{Raw: piece.Request, Sloppy: sloppy}}, e.targetOf(piece.Slot), 0)
		}))
		e.errandBytes -= len(piece.Request)
		e.sendPiece(link, j, i, piece)
	}
	e.endJoin(j)
}

// linksFor returns by node the links for the pieces of r, or nil: no piece goes until all can.
func (s *Session) linksFor(r *request, pieces []cluster.Piece) []*upstream.Link {
	links := make([]*upstream.Link, len(s.routes.Nodes))
	for _, piece := range pieces {
		to := s.targetOf(piece.Slot)
		if links[to.node] == nil {
			links[to.node] = s.linkFor(r, to, 0)
		}
		if links[to.node] == nil {
			return nil
		}
	}
	return links
}

// beginJoin returns a join that the caller holds.
func (s *Session) beginJoin(r *request, joiner *cluster.Joiner) *join {
	j := &join{Joiner: joiner, spec: r.spec, db: s.db(), sent: s.hub.loop.Now(), muted: s.replyMode.mutes(), holders: 1}
	switch {
	case s.hub.mirror == nil:
	case r.huge:
		j.mirrored = r.Raw
	default:
		j.mirrored = bytes.Clone(r.Raw)
	}
	s.count(r)
	if r.is(command.Write) {
		s.noteWrite(r)
	}
	return j
}

func (s *Session) sendPiece(link *upstream.Link, j *join, index int, piece cluster.Piece) {
	b := s.begin(link, s.targetOf(piece.Slot))
	b.fate, b.kind, b.join, b.piece = joined, unmirrored, j, index
	j.holders++
	s.appendRequest(piece.Request, j.spec.Flags, len(piece.Request) > buffer.MaxReusedBytes)
	s.seal()
}

// endJoin gives the joined reply its place in the queue, behind its pieces.
func (s *Session) endJoin(j *join) {
	b := s.enqueue(s.newBatch())
	b.kind, b.join = joinedReply, j
	j.holders++
	// A write is mirrored once all its pieces are answered, and nothing later may get there first.
	s.holding = s.hub.mirror != nil && j.spec.Flags.Has(command.Write)
	s.wake()
}

func (s *Session) keepPiece(b *batch, p []byte) {
	j := b.join
	j.Add(s.hub.buffers, b.piece, p)
	s.heldBytes += j.Bytes() - j.counted
	j.counted = j.Bytes()
}

func (s *Session) letGo(j *join) {
	j.holders--
	if j.holders == 0 {
		s.heldBytes -= j.counted
		j.Release(s.hub.buffers)
	}
}

func (s *Session) joinIsNext() bool { return s.first != nil && s.first.kind == joinedReply }

// writeJoined writes the joined replies whose turn has come, as fast as the client reads them.
func (s *Session) writeJoined() {
	for left := joinTurnBytes; s.joinIsNext() && !s.yielding && s.conn.Buffered() <= highWater; {
		if left <= 0 {
			s.yieldTurn()
			return
		}
		j := s.first.join
		if !j.finished {
			j.finished = true
			s.hub.noteMerged(j.spec, j.mirrored, j.Finish(), j.db, j.sent)
		}
		ended := j.muted
		if !j.muted {
			var n int
			n, ended = j.WriteSome(s.conn.Write, left)
			s.hub.counters.ReplyBytes += uint64(n)
			left -= n
		}
		if ended {
			s.first.release()
		}
	}
}

// noteMerged tells the mirror of a request that several nodes have answered.
func (h *Hub) noteMerged(spec *command.Spec, request []byte, succeeded bool, db int, sent time.Time) {
	switch {
	case h.mirror == nil:
	case succeeded:
		h.mirror.Copy(db, request, sent, h.loop.Now().Sub(sent))
	default:
		h.mirror.Rejected(spec, h.loop.Now().Sub(sent))
	}
}
