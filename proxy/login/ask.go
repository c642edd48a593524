package login

import (
	"strconv"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// ask sends a change to Redis on a link where it can affect no other client.
func (s *State) ask(t *task.Task, r *request.Request, c change) (reply resp.Value, onDedicated bool) {
	router := s.router
	router.DropFailedLinks()
	if c.hasPassword && router.LoggedOut() && !router.Pins.AnyBut(route.PinLoggedOut|route.PinSharingOff) {
		router.ReleaseLinks()
	} else {
		router.ReleaseUnneededLinks()
	}
	// A new link logs in first, and the new user may not be allowed to restore the rest of the identity.
	keepsState := c.hasPassword && (c.to.DB != 0 || c.to.NoTouch) && c.to.User != router.Identity().User
	switch {
	case router.HasDedicated() || keepsState || !c.hasPassword && (router.Pins.Any() || c.malformed):
		return s.askDedicated(t, r, c), true
	case c.hasPassword:
		return s.askVerifier(t, r, c), false
	}
	return s.askShared(t, r, c)
}

// askDedicated sends r on every link that holds state of the client's. The client then keeps them.
func (s *State) askDedicated(t *task.Task, r *request.Request, c change) (first resp.Value) {
	if !s.router.HasDedicated() {
		t.ClientLink(route.PinState)
	}
	s.router.Pins.Add(route.PinLogin)
	for i, old := range s.router.DedicatedLinks() {
		link := t.Must(t.AwaitLink(func() *upstream.Link { return s.router.DedicatedAt(old.Node, route.PinState) }))
		reply := t.Ask(link, r.Raw)
		if i == 0 {
			first = reply
		}
		switch {
		case !s.tookEffect(reply) && i == 0:
			return reply
		case !s.tookEffect(reply):
			t.Disconnect(env.CauseRejected, nil) // the nodes disagree
		case !reply.IsError():
			link.NoteProtocol(c.to.Protocol)
		}
		if c.name != nil {
			link.NoteName(*c.name)
		}
	}
	return first
}

// askVerifier sends a password alone on an idle link: with other replies
// pending, some servers do not answer a failed AUTH at all.
func (s *State) askVerifier(t *task.Task, r *request.Request, c change) resp.Value {
	s.shared.verifiers.Acquire(t)
	defer s.shared.verifiers.Release()
	group := t.Join(upstream.NewIdentity(upstream.Verifier))
	defer group.Leave()
	link := t.DedicatedLink(group, t.AnyNode())
	defer link.Release()

	reply := t.Ask(link, r.Raw)
	if kind := reply.ErrorKind(); kind == resp.ProtectedMode || kind == resp.ServerFull {
		link.MarkNoReuse()
		t.Must(nil, &upstream.RejectedError{Reply: reply})
	}
	// CLIENT LIST needs the link's id to hide it, and tookEffect the server's version. Only a login reveals them.
	link.NoteHello(reply)
	if link.Server.ClientID == 0 && (!reply.IsError() || isBadHelloOption(reply)) {
		hello, _ := t.TryProbe(link, resp.Command("HELLO"))
		link.NoteHello(hello)
	}
	if s.tookEffect(reply) {
		link.User = c.to.User
	}
	if c.name != nil && link.Ready() {
		t.TryProbe(link, clearName(2))
	}
	return reply
}

// askShared sends r on the link of the identity that it asks for, where it can change nothing.
func (s *State) askShared(t *task.Task, r *request.Request, c change) (reply resp.Value, onDedicated bool) {
	group := t.Join(c.to)
	defer group.Leave()
	link, err := t.TrySharedLink(group, t.AnyNode())
	if rejected := upstream.Rejection(err); rejected != nil {
		if rejected.Step == upstream.StepSelect && r.Spec.Role == command.RoleSelect {
			return rejected.Reply, false
		}
		return s.askDedicated(t, r, c), true // a spare link may still be logged in
	}
	query := t.Post(t.Must(link, err), r.Raw, 1, upstream.Prompt)
	if c.name != nil {
		link.SendIgnoring(clearName(c.to.Protocol))
	}
	return t.Result(query), false
}

// clearName takes a client's name off a link that others will use. Unlike CLIENT SETNAME, no ACL can deny it.
func clearName(protocol int) []byte {
	return resp.Command("HELLO", strconv.Itoa(protocol), "SETNAME", "")
}

// AskReset has Redis answer RESET where it must: if it holds state of the client's,
// or may refuse, as it can before 7.0. It returns Redis's error, or nil.
func (s *State) AskReset(t *task.Task, r *request.Request) (errorReply []byte) {
	t.Drain()
	if !s.router.HasDedicated() && len(r.Args) == 1 && !t.Env().Links.ServerBefore(7, 0) {
		return nil
	}
	link, err := t.TryClientLink(route.PinState)
	if upstream.Rejection(err) != nil && len(r.Args) == 1 { // its login opens no link any more, so there is nothing to reset
		s.router.DropFailedLinks()
		return nil
	}
	if reply := t.Ask(t.Must(link, err), r.Raw); reply.IsError() {
		return reply.Raw
	}
	link.Reset()
	return nil
}
