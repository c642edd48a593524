package session

import (
	"github.com/respguard/respguard/internal/redis/resp"
)

// Clients share a link only within one database, so a SELECT moves its client to
// other links, which takes a round trip. A pipeline that keeps switching is
// given a link of its own instead, where SELECT travels with the rest.

// switchesOnSharedLinks is how often one pipeline may change its database before that.
const switchesOnSharedLinks = 2

// selects follows the SELECTs of one pipeline.
type selects struct {
	switches int // since the client was last at rest
	inFlight int
	db       int // what the last of those in flight asks for
}

// db is the database of the client's next command, outside a transaction. Until
// Redis has answered a SELECT in flight, it is what the proxy expects.
func (s *Session) db() int {
	if s.selects.inFlight > 0 {
		return s.selects.db
	}
	return s.group.DB
}

// sendSelect returns false if it has to wait.
func (s *Session) sendSelect(r *request, to target) bool {
	db, valid := r.spec.Selects(r.Args)
	if valid && db == s.group.DB && s.selects.inFlight == 0 {
		s.hub.permissions.noteSelect(s.group.Identity, db, true)
		return s.sendPlain(r, to) // whatever Redis answers, nothing changes
	}
	ownLink := len(s.own) > 0 || s.selects.switches >= switchesOnSharedLinks && !s.frugal
	if !valid || !ownLink || s.routes.Cluster {
		return s.runErrand(r, (*errand).selectDB)
	}
	link := s.linkFor(r, to, needBulk)
	if link == nil {
		return s.unserved(r)
	}
	s.sendAlone(r, to, sending{own: needBulk, hold: !s.expectsToSelect(db), then: func(b *batch, reply *resp.ReplyScanner) {
		s.selects.inFlight--
		if !failed(reply) {
			s.useDB(db)
			b.link.MoveTo(s.group)
		}
		s.noteSelect(db, !failed(reply))
		// Where the SELECT has failed, the commands behind it run in the old database.
		for later := b.next; failed(reply) && later != nil && later.kind != selection; later = later.next {
			later.db = s.group.DB
		}
	}})
	s.last.kind = selection
	s.selects.inFlight++
	s.selects.db = db
	return true
}

func (e *errand) selectDB(r *request) {
	e.selects.switches++
	c := change{to: e.group.Identity}
	db, valid := r.spec.Selects(r.Args)
	if valid {
		c.to.DB = db
	}
	e.apply(r, c)
	e.noteSelect(db, valid && e.group.DB == db)
}

func (s *Session) noteSelect(db int, succeeded bool) {
	s.hub.permissions.noteSelect(s.group.Identity, db, succeeded)
	if !succeeded && s.review.Evaluation != nil {
		s.review.void = true
	}
}

// expectsToSelect reports whether Redis has lately let this login select db.
func (s *Session) expectsToSelect(db int) bool {
	return s.hub.permissions.maySelect(s.group.Identity, db)
}
