package session

import (
	"errors"
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// transaction is an open MULTI whose commands arrive piecemeal.
type transaction struct {
	// requests holds MULTI and what has been queued, to make sense of EXEC's reply.
	requests buffer.Queue
	// sharedBytes is the part of them that is huge requests, and not in the pool's buffers.
	sharedBytes int
	// whole replaces requests before the EXEC of a long transaction.
	whole []byte
	count int
	flags command.Flags
	// summarised: a streamed request is there without its data.
	summarised bool
	writes     rules.Transaction
	db         int
	changes    []queuedChange

	// held: Redis has seen none of it yet, since on a Cluster its node is not known at MULTI.
	held         bool
	slot         int
	needsOwnLink bool
}

// queuedChange is what a queued command will do to the session, if it succeeds.
type queuedChange struct {
	index int
	apply func(*Session)
}

func (s *Session) beginTransaction() {
	s.txn = &transaction{db: s.group.DB, slot: noSlot}
	s.txn.add(s.hub.buffers, resp.Command("MULTI"))
}

func (s *Session) endTransaction() {
	if s.txn != nil {
		s.txn.requests.Reset(s.hub.buffers)
		s.txn = nil
	}
}

func (t *transaction) add(pool *buffer.Pool, raw []byte) {
	t.requests.Write(pool, raw)
	t.count++
}

// takeRequests returns the requests, with exec as the last, in one slice from the pool.
func (t *transaction) takeRequests(pool *buffer.Pool, exec []byte) []byte {
	if t.whole != nil {
		t.count++
		return pool.Adopt(append(t.whole, exec...))
	}
	t.add(pool, exec)
	return t.requests.Take(pool)
}

func (t *transaction) unpooledBytes() int { return t.sharedBytes + len(t.whole) + t.writes.Bytes() }

func (t *transaction) queue(pool *buffer.Pool, r *request) {
	if db, ok := r.spec.Selects(r.Args); ok {
		t.db, t.changes = db, append(t.changes, queuedChange{t.count - 1, func(s *Session) { s.useDB(db) }})
	} else if on, ok := parseNoTouch(r); ok {
		t.changes = append(t.changes, queuedChange{t.count - 1, func(s *Session) { s.useNoTouch(on) }})
	} else if r.spec.Role == command.RoleSetName && len(r.Args) == 3 {
		name := string(r.Args[2])
		t.changes = append(t.changes, queuedChange{t.count - 1, func(s *Session) { s.name = name }})
	}
	t.flags |= r.spec.Flags
	if r.isCut() {
		t.writes.QueuedWide(r.spec, r.Args)
	} else {
		t.writes.Queued(r.spec, r.Args)
	}
	if !r.huge {
		t.add(pool, r.Raw)
		return
	}
	t.requests.Share(pool, r.Raw)
	t.sharedBytes += len(r.Raw)
	t.count++
}

// currentDB is the database in which the client's next command would run.
func (s *Session) currentDB() int {
	if s.txn != nil {
		return s.txn.db
	}
	return s.db()
}

func (s *Session) sendMulti(r *request) bool {
	if s.stage < piecemeal {
		if sent, isWhole := s.sendWholeTransaction(r); isWhole {
			return sent
		}
		s.dropReview()
		s.stage = piecemeal
	}
	if s.routes.Cluster {
		return s.runErrand(r, (*errand).holdTransaction)
	}
	return s.sendAlone(r, target{}, sending{own: needTransaction, keeps: true, hold: true, then: func(_ *batch, reply *resp.ReplyScanner) {
		if failed(reply) {
			s.needs &^= needTransaction
		} else {
			s.beginTransaction()
		}
	}})
}

// transactionLink is linkFor for a whole transaction.
func (s *Session) transactionLink(slot int, flags command.Flags, alone bool) (*upstream.Link, target) {
	to := s.targetOf(slot)
	if s.routes.Cluster && s.needs&needWatch != 0 && s.watch.link != nil {
		if s.seal(); s.pending > 0 {
			return nil, to
		}
		return s.watch.link, to
	}
	var own need
	if alone {
		own = needBulk
	}
	return s.linkTo(to, laneFor(flags), own), to
}

// watchExec arranges what must follow from the reply to a whole transaction's EXEC.
func (s *Session) watchExec(b *batch) {
	b.NoteAll = s.hub.mirror != nil
	if s.needs&needWatch == 0 {
		return
	}
	s.holding, b.watching = s.routes.Cluster, true
	if s.watch.asked {
		b.link.SendIgnoring(askingRequest)
	}
	watches := s.watches
	b.then = func(b *batch, _ *resp.ReplyScanner) {
		if b.kind == wholeTransaction && s.watches == watches {
			s.endWatch()
		}
	}
}

func (s *Session) submitInTransaction(r *request) bool {
	if s.txn.held {
		return s.holdInTransaction(r)
	}
	how := sending{unmirrored: true}
	switch r.spec.Role {
	case command.RolePlain, command.RoleBlocking, command.RoleUnwatch, command.RoleMaintNotifications:
	case command.RoleWait:
		if s.stage != vouched && s.wroteElsewhere(s.own[0].link) && r.spec.Accepts(len(r.Args)) {
			s.startErrand(r.clone(), (*errand).queueWait)
			return true
		}
	case command.RoleExec:
		return s.sendExec(r)
	case command.RoleDiscard:
		how.hold, how.then = true, noteDiscard
		return s.sendAlone(r, target{}, how)
	case command.RoleMulti, command.RoleWatch: // rejected, not queued
		return s.sendAlone(r, target{}, how)
	case command.RoleSubscribe, command.RoleUnsubscribe, command.RoleAuth, command.RoleHello, command.RoleReplyMode,
		command.RoleTunnel, command.RoleScriptDebug:
		// Each can make EXEC's array longer or shorter than it says, or change its protocol.
		if r.spec.Accepts(len(r.Args)) {
			return s.enterTunnel(r)
		}
	case command.RoleTracking:
		how.own, how.keeps = needTracking, true
	default:
		how.own, how.keeps = needState, true
	}
	if !s.sendAlone(r, target{}, how) {
		return false
	}
	s.txn.queue(s.hub.buffers, r)
	return true
}

// sendExec ends the transaction, as every EXEC does, even one that Redis rejects.
func (s *Session) sendExec(r *request) bool {
	t := s.txn
	if t.requests.Len() > buffer.MaxReusedBytes {
		spare := len(r.Raw)
		s.startErrand(nil, func(e *errand, _ *request) { t.whole, t.sharedBytes = e.concat(&t.requests, spare), 0 })
		return false
	}
	link, to := s.transactionLink(t.slot, t.flags, t.needsOwnLink || t.requests.Len()+len(t.whole) > maxSharedRequestBytes)
	if link == nil {
		return s.unserved(r)
	}
	s.count(r)
	requests := t.takeRequests(s.hub.buffers, r.Raw)
	s.noteWrites(requests)
	b := s.begin(link, to)
	b.kind, b.flags, b.summarised, b.requests = wholeTransaction, t.flags, t.summarised, requests
	b.count, b.size = 1, len(b.requests)
	s.inFlight++
	s.inFlightBytes += b.size
	s.endTransaction()

	if t.held {
		b.Replies, b.skipEarly = t.count, true
		s.watchExec(b)
		s.send(b, b.requests)
		return true
	}
	s.needs &^= needTransaction | needWatch
	b.Replies, b.answered, b.NoteAll, b.Kind = 1, t.count-1, true, upstream.Prompt
	if t.flags.Has(command.Admin) {
		b.Kind, b.then, s.holding = upstream.Slow, t.applyState, true
	}
	s.send(b, r.Raw)
	return true
}

// noteWrites is noteWrite for requests that are about to run, however long ago they were queued.
func (s *Session) noteWrites(requests []byte) {
	if len(requests) > buffer.MaxReusedBytes {
		s.hub.judge.WroteAny(s.hub.loop.Now())
		return
	}
	for r := &s.hub.ahead; r.frameNext(requests, s.limits()); requests = r.following {
		if r.is(command.Write) {
			s.noteWrite(r)
		}
	}
}

// applyState follows what an executed transaction has done to the connection.
func (t *transaction) applyState(b *batch, reply *resp.ReplyScanner) {
	s := b.session
	if reply.Shape.Type != '*' {
		return
	}
	if t.flags.Has(command.ChangesLogins) {
		s.hub.loginsChanged()
	}
	for _, queued := range t.changes {
		if !slices.ContainsFunc(reply.Shape.Parts, func(p resp.Part) bool { return p.Index == queued.index && p.Type == '-' }) {
			queued.apply(s)
		}
	}
}

func noteDiscard(b *batch, reply *resp.ReplyScanner) {
	if s := b.session; !failed(reply) {
		s.endTransaction()
		s.needs &^= needTransaction | needWatch
	}
}

// watch is where a client's watched keys are. Only a Cluster needs to know.
type watch struct {
	link *upstream.Link
	slot int
	// asked: the node is importing the slot, and runs the transaction only after ASKING.
	asked bool
}

var errWatchSplit = errors.New("a migrating slot has left the watched keys on two nodes")

func noteWatch(b *batch, reply *resp.ReplyScanner) {
	switch s := b.session; {
	case !s.routes.Cluster || failed(reply):
	case s.watch.link != nil && s.watch.link != b.link:
		s.giveUp(causeLinkLost, errWatchSplit) // EXEC could check only one of them
	default:
		s.watch = watch{link: b.link, slot: b.to.slot, asked: b.detour != nil && b.detour.Ask}
	}
}

func (s *Session) endWatchOnSuccess() func(*batch, *resp.ReplyScanner) {
	watches := s.watches
	return func(_ *batch, reply *resp.ReplyScanner) {
		if !failed(reply) && s.watches == watches {
			s.endWatch()
		}
	}
}

func (s *Session) endWatch() {
	s.needs &^= needWatch
	s.watch = watch{}
}
