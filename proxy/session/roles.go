package session

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/clientcmd"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/proxy/wait"
)

// submitByRole sends a command that is not plain, outside a transaction, or
// gives it to the feature that runs it. It returns false if it has to wait.
func (s *Session) submitByRole(r *request.Request, to route.Target) bool {
	if !r.HasValidArity() && r.Spec.Role != command.RoleUnknown && r.Spec.Role != command.RoleExec {
		return s.pipeline.SendPlain(r, to) // Redis rejects it before it can do anything
	}
	send := func(how pipeline.Options) bool { return s.pipeline.SendAlone(r, to, how) }
	clients := &s.hub.process.clients
	switch r.Spec.Role {
	case command.RoleBlocking:
		return s.sendBlocking(r, to)
	case command.RoleExclusive:
		return send(s.exclusive(r))
	case command.RolePause:
		return send(s.pause(r))
	case command.RoleClientID:
		return send(pipeline.Options{Pin: route.PinClientID, KeepPin: true})
	case command.RoleSticky, command.RoleCapabilities, command.RoleReadMode:
		return send(pipeline.Options{Pin: route.PinState, KeepPin: true})
	case command.RoleUnknown:
		return send(pipeline.Options{Pin: route.PinUnknown, Kind: upstream.Blocking, Then: s.pinUnlessUnknown})
	case command.RoleSubscribe, command.RoleUnsubscribe:
		return send(pipeline.Subscription(r, s.router.OnCluster()))
	case command.RoleMonitor:
		return send(pipeline.Options{Pin: route.PinSubscription, KeepPin: true, Barrier: true, Then: noteMonitor})
	case command.RoleTunnel, command.RoleScriptDebug:
		return s.EnterTunnel(r)

	case command.RoleMulti:
		return s.transaction.Multi(r)
	case command.RoleWatch:
		return s.transaction.Watch(r, to)
	case command.RoleUnwatch:
		return s.transaction.Unwatch(r, to)
	case command.RoleWait:
		if wait.IsExact(&s.router) {
			return send(pipeline.BlockingCall)
		}
		return s.tasks.Run(r, wait.Run)

	case command.RoleAuth, command.RoleHello:
		return s.tasks.Run(r, s.login.LogIn)
	case command.RoleSelect:
		return s.login.Select(r, to)
	case command.RoleNoTouch:
		return s.tasks.Run(r, s.login.SetNoTouch)
	case command.RoleReset:
		return s.tasks.Run(r, s.reset)

	case command.RoleSetName, command.RoleSetInfo:
		return s.sendLabel(r, to)
	case command.RoleGetName:
		return s.tasks.Run(r, clientcmd.GetName)
	case command.RoleReplyMode:
		return s.tasks.Run(r, clientcmd.SetReplyMode)
	case command.RoleTracking:
		return s.tasks.Run(r, clients.Track)
	case command.RoleClientInfo:
		return s.tasks.Run(r, clients.Info)
	case command.RoleClientList:
		return s.tasks.Run(r, clients.List)
	case command.RoleClientKill:
		return s.tasks.Run(r, clients.Kill)
	case command.RoleClientUnblock:
		return s.tasks.Run(r, clients.Unblock)
	}
	return s.pipeline.SendPlain(r, to)
}

func (s *Session) sendBlocking(r *request.Request, to route.Target) bool {
	switch {
	case !r.Spec.Blocks(r.Args):
		return s.pipeline.SendPlain(r, to)
	case s.router.OnCluster():
		return s.sendBlockingToCluster(r, to)
	}
	return s.pipeline.SendAlone(r, to, pipeline.BlockingCall)
}

func (s *Session) sendLabel(r *request.Request, to route.Target) bool {
	link := s.router.LinkFor(r, to, 0)
	if link == nil {
		return s.NoLink(r)
	}
	clientcmd.SendLabel(s, link, r, to)
	return true
}

// exclusive says how to send administration, which may take long or never be answered.
func (s *Session) exclusive(r *request.Request) pipeline.Options {
	how := pipeline.Options{Pin: route.PinAdmin, Kind: upstream.Slow}
	if r.Is(command.ChangesLogins) {
		// The client may be changing the password with which its next link would log in.
		how.KeepPin, how.Barrier = true, true
		how.Then = func(*pipeline.Batch, *resp.ReplyScanner) { s.LoginsChanged() }
	}
	return how
}

// pause says how to send CLIENT PAUSE or UNPAUSE, which the proxy follows.
func (s *Session) pause(r *request.Request) pipeline.Options {
	const longest = 1 << 40 // milliseconds, which keeps the time from overflowing
	var milliseconds int64
	if len(r.Args) > 2 {
		milliseconds, _ = resp.ParseInt(r.Args[2])
	}
	how := s.exclusive(r)
	how.Then = func(_ *pipeline.Batch, reply *resp.ReplyScanner) {
		switch pause := &s.hub.process.pause; {
		case reply.Failed():
		case milliseconds == 0:
			pause.End()
		default:
			pause.Extend(s.hub.env.Now().Add(time.Duration(min(milliseconds, longest)) * time.Millisecond))
		}
	}
	return how
}

// pinUnlessUnknown keeps the link of a command that the proxy does not know, unless Redis does not know it either.
func (s *Session) pinUnlessUnknown(_ *pipeline.Batch, reply *resp.ReplyScanner) {
	if !reply.Failed() || resp.KindOfError(reply.ErrorText) != resp.UnknownCommand {
		s.router.Pins.Add(route.PinUnknown)
	}
}

func noteMonitor(b *pipeline.Batch, reply *resp.ReplyScanner) {
	if !reply.Failed() {
		b.Link().Monitor()
	}
}

// reset is the task.Job for RESET, which makes every part as good as new.
func (s *Session) reset(t *task.Task, r *request.Request) {
	if errorReply := s.login.AskReset(t, r); errorReply != nil {
		s.transaction.AbortHeld()
		t.Answer(errorReply)
		return
	}
	s.transaction.Reset()
	s.profile.SetName("")
	if !s.pipeline.ReplyMode().SkipsThis() {
		s.pipeline.SetReplyMode(pipeline.ReplyOn)
	}
	s.router.Reset()
	s.login.LogOut()
	t.Answer([]byte("+RESET\r\n"))
}

// answerBusy deals with a request whose new link could not select its database because a script is running.
func (s *Session) answerBusy(r *request.Request, busy []byte) bool {
	if r.Spec.Role != command.RoleExclusive || r.Spec.FirstKey(r.Args) != 0 || r.Is(command.Write) {
		return s.answer(r, busy)
	}
	// SCRIPT KILL and its like must get through, and work in any database.
	return s.tasks.Run(r, func(t *task.Task, r *request.Request) {
		group := t.JoinDB(0)
		defer group.Leave()
		link := t.DedicatedLink(group, t.AnyNode())
		defer link.Release()
		t.Answer(t.Ask(link, r.Raw).Raw)
	})
}
