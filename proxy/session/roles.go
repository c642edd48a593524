package session

import (
	"bytes"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// submitByRole sends a command that is not plain, outside a transaction.
func (s *Session) submitByRole(r *request, to target) bool {
	if !r.spec.Accepts(len(r.Args)) && r.spec.Role != command.RoleUnknown && r.spec.Role != command.RoleExec {
		return s.sendPlain(r, to) // Redis rejects it before it can do anything
	}
	switch r.spec.Role {
	case command.RoleBlocking:
		return s.sendBlocking(r, to)
	case command.RoleExclusive:
		return s.sendExclusive(r, to)
	case command.RolePause:
		return s.sendPause(r, to)
	case command.RoleClientID:
		return s.sendAlone(r, to, sending{own: needID, keeps: true})
	case command.RoleSticky, command.RoleCapabilities, command.RoleReadMode:
		return s.sendAlone(r, to, sending{own: needState, keeps: true})
	case command.RoleUnknown:
		return s.sendAlone(r, to, sending{own: needUnknown, patience: upstream.Blocking, then: keepUnlessUnknown})
	case command.RoleSubscribe, command.RoleUnsubscribe:
		return s.sendSubscription(r, to)
	case command.RoleMonitor:
		return s.sendAlone(r, to, sending{own: needSubscription, keeps: true, hold: true, then: startMonitor})
	case command.RoleTunnel, command.RoleScriptDebug:
		return s.enterTunnel(r)

	case command.RoleMulti:
		return s.sendMulti(r)
	case command.RoleWatch:
		s.watches++
		return s.sendAlone(r, to, sending{own: needWatch, keeps: true, hold: s.routes.Cluster, then: noteWatch})
	case command.RoleUnwatch:
		if s.needs&needWatch != 0 {
			return s.sendAlone(r, to, sending{hold: s.routes.Cluster, then: s.endWatchOnSuccess()})
		}
	case command.RoleWait:
		if s.needs&needWait != 0 && len(s.own) > 0 && !s.wroteElsewhere(s.own[0].link) {
			return s.sendAlone(r, to, blockingCall)
		}
		return s.runErrand(r, (*errand).wait)

	case command.RoleAuth, command.RoleHello:
		return s.runErrand(r, (*errand).logIn)
	case command.RoleSelect:
		return s.sendSelect(r, to)
	case command.RoleReset:
		return s.runErrand(r, (*errand).reset)

	case command.RoleSetName, command.RoleSetInfo:
		return s.sendLabel(r, to)
	case command.RoleNoTouch:
		return s.runErrand(r, (*errand).setNoTouch)
	case command.RoleGetName:
		return s.runErrand(r, (*errand).getName)
	case command.RoleReplyMode:
		return s.runErrand(r, (*errand).setReplyMode)
	case command.RoleTracking:
		return s.runErrand(r, (*errand).track)
	case command.RoleClientInfo, command.RoleClientList:
		return s.runErrand(r, (*errand).listClients)
	case command.RoleClientKill:
		return s.runErrand(r, (*errand).killClients)
	case command.RoleClientUnblock:
		return s.runErrand(r, (*errand).unblockClient)
	}
	return s.sendPlain(r, to)
}

func failed(reply *resp.ReplyScanner) bool { return reply.Shape.Type == '-' }

func (s *Session) sendBlocking(r *request, to target) bool {
	if !r.spec.Blocks(r.Args) {
		return s.sendPlain(r, to)
	}
	if s.routes.Cluster {
		return s.sendBlockingToCluster(r, to)
	}
	return s.sendAlone(r, to, blockingCall)
}

var blockingCall = sending{own: needBlocking, patience: upstream.Blocking}

// A half-close cuts off what follows a call, which must still run if the call does not
// block. So the call must first have gone unanswered for a while: for longer if
// the link holds state, since the rest could not go on on another, and for longer
// still if it is an unknown command, since those seldom block.
const (
	blockedCallGrace          = 25 * time.Millisecond
	blockedCallGraceWithState = 250 * time.Millisecond
	unknownCallGrace          = 10 * time.Second
)

// cancelBlockedCall passes the end of the client's input on to a blocked call.
// Redis then either has answered it, or drops it without popping anything.
func (s *Session) cancelBlockedCall() {
	b := s.first
	if b == nil || b.link == nil || b.Kind != upstream.Blocking || b.bytes > 0 || s.congested {
		return
	}
	allSent, unknown := s.starved && s.errand == nil, b.then != nil
	wait := blockedCallGrace
	if unknown && !allSent {
		wait = unknownCallGrace
	} else if unknown || s.needs != 0 {
		wait = blockedCallGraceWithState
	}
	wait -= s.hub.loop.Now().Sub(s.advanced)
	if b.next == nil && allSent && !unknown || wait <= 0 {
		s.holding = true
		b.link.CloseWrite()
	} else {
		s.wakeAfter(min(wait, blockedCallGrace))
	}
}

func (s *Session) sendExclusive(r *request, to target) bool {
	how := sending{own: needAdmin, patience: upstream.Slow}
	if r.is(command.ChangesLogins) {
		// The client may be changing the password with which its next link would log in.
		how.keeps, how.hold, how.then = true, true, noteLoginsChanged
	}
	return s.sendAlone(r, to, how)
}

func noteLoginsChanged(b *batch, _ *resp.ReplyScanner) { b.session.hub.loginsChanged() }

// sendPause suspends sharing while clients are paused, or one client's held
// write would hold up the reads of all behind it.
func (s *Session) sendPause(r *request, to target) bool {
	var milliseconds int64
	if len(r.Args) > 2 {
		milliseconds, _ = resp.ParseInt(r.Args[2])
	}
	return s.sendAlone(r, to, sending{own: needAdmin, patience: upstream.Slow, then: func(_ *batch, reply *resp.ReplyScanner) {
		paused := &s.hub.process.pausedUntil
		until := s.hub.loop.Now().Add(time.Duration(min(milliseconds, 1<<40)) * time.Millisecond)
		if earlier := paused.Load(); !failed(reply) && (milliseconds == 0 || earlier == nil || until.After(*earlier)) {
			paused.Store(&until)
		}
	}})
}

// keepUnlessUnknown keeps the link of a command that may have left state on it.
func keepUnlessUnknown(b *batch, reply *resp.ReplyScanner) {
	if !failed(reply) || !bytes.HasPrefix(bytes.ToLower(reply.ErrorText), []byte("err unknown")) {
		b.session.needs |= needUnknown
	}
}

// answerBusy deals with a request whose new link could not select its database
// because a script is running.
func (s *Session) answerBusy(r *request, rejected *upstream.RejectedError) {
	if r.spec.Role != command.RoleExclusive || r.spec.FirstKey(r.Args) != 0 || r.is(command.Write) {
		s.count(r)
		s.reply(rejected.Reply.Raw)
		return
	}
	// SCRIPT KILL and its like must get through, and work in any database.
	s.runErrand(r, func(e *errand, r *request) {
		group, leave := e.visitDB(0)
		defer leave()
		link := e.borrow(group, e.anyNode())
		defer link.Return()
		s.reply(e.ask(link, r.Raw).Raw)
	})
}
