package session

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// On a Cluster the proxy holds a transaction that arrives piecemeal, and sends
// it whole at EXEC. By then its slot is known, and a redirect can be followed.

var queuedReply = []byte("+QUEUED\r\n")

// mayUseSlot reports whether a transaction in slot can honour the client's WATCH.
func (s *Session) mayUseSlot(slot int) bool {
	return s.watch.link == nil || slot == noSlot || slot == s.watch.slot
}

// joinSlot adds r to a transaction in *slot, or returns the error that rules it out.
func (s *Session) joinSlot(slot *int, r *request) (errorReply []byte) {
	if r.spec.Spread > command.SpreadSplitSum {
		return unsupportedReply(r, "inside MULTI on a Cluster")
	}
	own, same := s.slotOf(r)
	same = same || r.isCut() // the node will tell
	if !same || !s.mayUseSlot(own) || own != noSlot && *slot != noSlot && own != *slot {
		return crossSlotReply
	}
	if own != noSlot {
		*slot = own
	}
	return nil
}

func (e *errand) holdTransaction(*request) {
	denial := e.withMulti(e.anyNode()(), func(link *upstream.Link) resp.Value {
		reply, _ := e.tryAsk(link, discardRequest)
		return reply
	})
	if denial.IsError() {
		e.reply(denial.Raw)
		return
	}
	e.beginTransaction()
	e.txn.held = true
	e.reply(okReply)
}

func (s *Session) holdInTransaction(r *request) bool {
	var rejection []byte
	switch role := r.spec.Role; {
	case role == command.RoleExec:
		return s.sendExec(r)
	case !r.spec.Accepts(len(r.Args)):
		rejection = redcon.AppendError(nil, "ERR wrong number of arguments for '"+r.spec.ServerName()+"' command")
	case role == command.RoleDiscard:
		return s.discardHeld(r)
	case role == command.RoleMulti:
		return s.answer(r, []byte("-ERR MULTI calls can not be nested\r\n"))
	case role == command.RoleWatch:
		return s.answer(r, []byte("-ERR WATCH inside MULTI is not allowed\r\n"))
	case role == command.RolePlain, role == command.RoleUnwatch:
		rejection = s.joinSlot(&s.txn.slot, r)
	case role == command.RoleBlocking, role == command.RoleUnknown:
		rejection, s.txn.needsOwnLink = s.joinSlot(&s.txn.slot, r), true
	default:
		rejection = unsupportedReply(r, "inside MULTI on a Cluster")
	}
	if rejection != nil {
		s.txn.add(s.hub.buffers, standIn)
		return s.answer(r, rejection)
	}
	s.txn.needsOwnLink = s.txn.needsOwnLink || r.Sloppy
	s.txn.queue(s.hub.buffers, r)
	return s.answer(r, queuedReply)
}

func (s *Session) discardHeld(r *request) bool {
	if link := s.watch.link; link != nil {
		if s.seal(); s.pending > 0 {
			return false
		}
		link.Discard() // and its WATCH with it
		s.dropFailedLinks()
	}
	s.endWatch()
	s.endTransaction()
	return s.answer(r, okReply)
}
