package session

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/cluster"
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

// sendSplit sends a command whose keys are in several slots.
func (s *Session) sendSplit(r *request) bool {
	if len(r.Raw) > cluster.MaxSplitBytes {
		return s.answer(r, crossSlotReply)
	}
	s.startErrand(r.clone(), (*errand).sendParts)
	return true
}

// sendParts sends a wide command's parts as the window allows, and any other's at once.
func (e *errand) sendParts(r *request) {
	var parts *cluster.Parts
	var joiner *cluster.Joiner
	e.offLoopIf(r.huge, func() { parts, joiner = cluster.Split(r.spec, r.Raw) })
	e.errandBytes = parts.Bytes()
	wide := r.Argc > maxWordsSplitAtOnce || len(r.Raw) > maxSharedRequestBytes
	if wide {
		e.markBulk()
	}
	linkFor := func(part int) *upstream.Link {
		return e.must(e.tryAwait(func() *upstream.Link {
			if wide && (!e.hasRoom() || e.inFlightBytes > highWater) {
				return nil
			}
			return e.linkFor(r, e.targetOf(parts.Slot(part)), 0)
		}))
	}
	for i := range parts.Len() { // no part goes until all can
		linkFor(i)
	}

	j := e.beginJoin(r, joiner)
	defer e.letGo(j)
	var part []byte
	for i := range parts.Len() {
		huge := parts.Size(i) > buffer.MaxReusedBytes
		e.offLoopIf(huge, func() { part = parts.Append(part[:0], i) })
		b := e.begin(linkFor(i), e.targetOf(parts.Slot(i)))
		b.fate, b.kind, b.join, b.piece = joined, unmirrored, j, i
		j.holders++
		e.appendRequest(part, r.spec.Flags, huge)
		e.seal()
		if huge {
			part = nil // the batch has it now
		}
	}
	e.endJoin(j)
}

// beginJoin returns a join that the caller holds.
func (s *Session) beginJoin(r *request, joiner *cluster.Joiner) *join {
	j := &join{Joiner: joiner, spec: r.spec, db: s.db(), sent: s.hub.loop.Now(), muted: s.replyMode.mutes(), holders: 1}
	if s.hub.mirror != nil {
		j.mirrored = r.Raw
	}
	s.count(r)
	if r.is(command.Write) {
		s.noteWrite(r)
	}
	return j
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
