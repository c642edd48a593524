package session

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxLoginLinks is how many passwords one loop has Redis check at a time.
const maxLoginLinks = 8

// login is who a client is to Redis.
type login struct {
	group     *upstream.Group
	joined    time.Time
	admission admission
	// loggedOutAt is when it connected, or sent RESET.
	loggedOutAt time.Time
	rechecked   bool
}

// become moves the client to the group of an identity that Redis has confirmed.
func (s *Session) become(identity upstream.Identity) {
	group := s.hub.links.Group(identity)
	group.Join()
	if s.group != nil {
		s.group.Leave()
	}
	s.group, s.joined, s.frugal = group, s.hub.loop.Now(), false
}

// useDB follows a SELECT on the client's own links.
func (s *Session) useDB(db int) {
	identity := s.group.Identity
	identity.DB = db
	s.become(identity)
}

func authenticatedAs(user, password string) upstream.Login {
	if user == "" {
		user = upstream.DefaultUser
	}
	return upstream.Login{Kind: upstream.Authenticated, User: user, Password: password}
}

// change is what AUTH, HELLO, SELECT or CLIENT NO-TOUCH asks for, if Redis agrees.
type change struct {
	to       upstream.Identity
	password bool // it carries one
	name     *string
	// obscure: Redis should reject it, and must not get the chance to do otherwise on a shared link.
	obscure bool
}

func parseLogin(r *request, now upstream.Identity) change {
	c, args := change{to: now}, r.Args[1:]
	logIn := func(user, password []byte) {
		c.password, c.to.Login = true, upstream.Login{Kind: upstream.Authenticated, User: string(user), Password: string(password)}
	}
	if r.spec.Role == command.RoleAuth {
		if len(args) == 1 {
			logIn([]byte(upstream.DefaultUser), args[0])
		} else if len(args) > 1 {
			logIn(args[0], args[1])
		}
		return c
	}
	if len(args) > 0 {
		if protocol, _ := resp.ParseInt(args[0]); protocol == 2 || protocol == 3 {
			c.to.Protocol = int(protocol)
		} else {
			c.obscure = true
		}
		args = args[1:]
	}
	for len(args) > 0 {
		switch {
		case command.IsOption(args[0], "AUTH") && len(args) > 2:
			logIn(args[1], args[2])
			args = args[3:]
		case command.IsOption(args[0], "SETNAME") && len(args) > 1 && !slices.ContainsFunc(args[1], unfitForName):
			name := string(args[1])
			c.name, args = &name, args[2:]
		default:
			c.obscure = true
			return c
		}
	}
	return c
}

func unfitForName(c byte) bool { return c < '!' || c > '~' }

// tookEffect reports whether Redis has acted on the password and the name of a change.
// Before 7.2, HELLO acts on the options that come before a bad one.
func (e *errand) tookEffect(reply resp.Value) bool {
	return !reply.IsError() || isBadHelloOption(reply) && e.hub.links.ServerBefore(7, 2)
}

func isBadHelloOption(reply resp.Value) bool {
	return reply.HasCode("ERR Syntax error in HELLO") || reply.HasCode("ERR Client names")
}

func carriesPassword(r *request) bool {
	return (r.spec.Role == command.RoleAuth || r.spec.Role == command.RoleHello) && parseLogin(r, upstream.Identity{}).password
}

func (e *errand) logIn(r *request) { e.apply(r, parseLogin(r, e.group.Identity)) }

// apply has Redis answer r, and changes the client's state only if it agrees.
func (e *errand) apply(r *request, c change) {
	e.drain()
	if e.dropFailedLinks(); e.needs&^(needLogin|needNoSharing) == 0 && e.loggedOut() && c.password {
		e.returnLinks()
	} else if len(e.own) > 0 {
		e.returnUnneededLinks()
	}
	// A link logs in first, and the new user may not be allowed to restore the rest of the identity.
	keepsState := c.password && (c.to.DB != 0 || c.to.NoTouch) && c.to.User != e.group.User

	var reply resp.Value
	onOwnLinks := false
	switch {
	case len(e.own) > 0 || keepsState || !c.password && (e.needs != 0 || c.obscure):
		reply, onOwnLinks = e.askOwnLinks(r, c), true
	case c.password:
		reply = e.askVerifier(r, c)
	default:
		reply, onOwnLinks = e.askSharedLink(r, c)
	}
	if reply.IsError() {
		e.hub.counters.Errors[r.spec.ID]++
		c.to.Protocol = e.group.Protocol
	}
	if !e.tookEffect(reply) {
		e.reply(reply.Raw)
		return
	}
	if c.password && e.needsRealPassword() && !e.checksPasswords(c.to) {
		e.replyError(passwordRequiredText)
		if onOwnLinks {
			e.giveUp(causeProtected, nil)
		}
		return
	}

	if !onOwnLinks {
		e.returnLinks() // any that were borrowed for it meanwhile have the old identity
	}
	e.become(c.to)
	if c.password {
		e.admission, e.needs = admitted, e.needs&^needLogin
	}
	if c.name != nil {
		e.name = *c.name
	}
	if e.needs&needNoSharing != 0 {
		e.clientLink(0) // so that it closes if the user is deleted
	}
	if id := reply.Field("id"); id.Type == ':' && (!onOwnLinks || e.routes.Cluster) {
		reply.Raw = bytes.Replace(reply.Raw, append([]byte("\r\nid\r\n"), id.Raw...), []byte("\r\nid\r\n:"+e.proxyID()+"\r\n"), 1)
	}
	e.reply(reply.Raw)
}

// askOwnLinks sends r on every link that holds state of the client's. They stay its own.
func (e *errand) askOwnLinks(r *request, c change) resp.Value {
	if len(e.own) == 0 {
		e.clientLink(needState)
	}
	e.needs |= needIdentity
	var first resp.Value
	for i, own := range slices.Clone(e.own) {
		link := e.must(e.tryAwait(func() *upstream.Link { return e.ownLinkAt(own.link.Node, needState).link }))
		reply := e.ask(link, r.Raw)
		if i == 0 {
			first = reply
		}
		switch {
		case !e.tookEffect(reply) && i == 0:
			return reply
		case !e.tookEffect(reply):
			e.giveUp(causeRejected, nil) // the nodes disagree
			e.quit()
		case !reply.IsError():
			link.Switched(c.to.Protocol)
		}
		if c.name != nil {
			link.Named(*c.name)
		}
	}
	return first
}

// askVerifier sends a password alone on an idle link: with other replies
// pending, some servers do not answer a failed AUTH at all.
func (e *errand) askVerifier(r *request, c change) resp.Value {
	e.enter(&e.hub.logins)
	defer e.hub.logins.leave()
	group, leave := e.visit(upstream.NewIdentity(upstream.Verifier))
	defer leave()
	link := e.borrow(group, e.anyNode())
	defer link.Return()
	reply := e.ask(link, r.Raw)
	if reply.HasCode("DENIED") || reply.HasCode("ERR max number of clients") {
		link.Spend()
		e.cannotServe(&upstream.RejectedError{Reply: reply})
		e.quit()
	}
	// CLIENT LIST needs the link's id to hide it, and tookEffect the server's version. Only a login reveals them.
	link.NoteHello(reply)
	if link.Server.ClientID == 0 && (!reply.IsError() || isBadHelloOption(reply)) {
		hello, _ := e.tryAsk(link, resp.Command("HELLO"))
		link.NoteHello(hello)
	}
	if e.tookEffect(reply) {
		link.User = c.to.User
	}
	if c.name != nil && link.Ready() {
		e.tryAsk(link, resp.Command("HELLO", "2", "SETNAME", ""))
	}
	return reply
}

// askSharedLink sends r on the link of the identity that it asks for, where it can change nothing.
func (e *errand) askSharedLink(r *request, c change) (reply resp.Value, onOwnLinks bool) {
	group, leave := e.visit(c.to)
	defer leave()
	link, err := e.tryShared(group, e.anyNode())
	if rejected := upstream.Rejection(err); rejected != nil {
		if rejected.Step == upstream.StepSelect && r.spec.Role == command.RoleSelect {
			return rejected.Reply, false
		}
		return e.askOwnLinks(r, c), true // a spare link may still be logged in
	}
	q := e.post(e.must(link, err), r.Raw, 1, upstream.Prompt)
	if c.name != nil {
		link.SendIgnoring(resp.Command("HELLO", string(rune('0'+c.to.Protocol)), "SETNAME", ""))
	}
	return e.result(q), false
}

// checksPasswords reports whether Redis turns down a wrong password for a user.
func (e *errand) checksPasswords(identity upstream.Identity) bool {
	group, leave := e.visit(identity)
	defer leave()
	known, now := &group.Permissions, e.hub.loop.Now()
	if now.Before(known.NeedsPassword) {
		return true
	}
	if !e.askVerifier(newRequest(resp.Command("AUTH", identity.User, rand.Text())), change{to: identity}).IsError() {
		return false
	}
	known.NeedsPassword = now.Add(denialLife)
	return true
}

// reset makes the client as good as a new connection.
func (e *errand) reset(r *request) {
	e.drain()
	// Redis has to answer if it holds state, or may refuse, as it can before 7.0.
	if len(e.own) > 0 || len(r.Args) > 1 || e.hub.links.ServerBefore(7, 0) {
		if reply := e.resetLink(r); reply.IsError() {
			if e.txn != nil && e.txn.held {
				e.txn.add(e.hub.buffers, standIn)
			}
			e.reply(reply.Raw)
			return
		}
	}
	e.endTransaction()
	e.endWatch()
	if e.name = ""; e.replyMode != replySkipping {
		e.replyMode = replyOn
	}
	// Others may know the client by its link's id, and WAIT may still be asked about its writes.
	wrote := len(e.own) > 0 && slices.Contains(e.writes.links, e.own[0].link)
	if e.needs &= needNoSharing | needID; e.needs == 0 && !wrote || e.routes.Cluster {
		for _, own := range e.own {
			own.link.Discard()
		}
		e.own = nil
	} else {
		e.needs |= needIdentity
	}
	e.logOut()
	e.reply([]byte("+RESET\r\n"))
}

// resetLink sends RESET on the client's own link. If its login no longer opens one, there is nothing to reset.
func (e *errand) resetLink(r *request) resp.Value {
	link, err := e.tryAwait(func() *upstream.Link { return e.linkAt(e.keyless().node, upstream.PlainLane, needState) })
	if upstream.Rejection(err) != nil && len(r.Args) == 1 {
		e.dropFailedLinks()
		return resp.Value{}
	}
	reply := e.ask(e.must(link, err), r.Raw)
	if !reply.IsError() {
		link.Reset()
	}
	return reply
}
