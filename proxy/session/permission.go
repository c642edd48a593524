package session

import (
	"bytes"
	"crypto/rand"
	"hash/maphash"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// Before a guard acts, Redis is asked whether the user may run the command at all.
// A client that Redis would turn away must not learn about a key from a refusal,
// and must not get round its ACL by a rewrite or by pagination.

const (
	maxPermissionLinks = 4

	// refusalAnswerLife is how old an answer may be that only chooses between two errors.
	refusalAnswerLife = time.Second
	// grantLife is how old one may be that lets DEL be renamed when no key is known to be big.
	grantLife = 250 * time.Millisecond
	// denialLife is how long a question that Redis denied is not asked again, to keep ACL LOG readable.
	denialLife = 5 * time.Second
	// restrictionLife is the same for a way of asking.
	restrictionLife = time.Minute

	// A question leaves out what lies past these, so that it stays cheap.
	maxQuestionWords      = 1025
	maxQuestionValueBytes = 256
)

// permission is Redis's answer to a question. The zero value is no answer.
type permission struct {
	known bool
	// denial is the error that the first forbidden request would get.
	denial []byte
}

var granted = permission{known: true}

func (p permission) granted() bool { return p.known && p.denial == nil }

// question asks whether a user may run a request, and also its renamed form if it has one.
type question struct {
	forms []*request
	// maxAge is how old an answer may be. With 0 it is asked after the request has arrived.
	maxAge time.Duration
	permission
}

var questionSeed = maphash.MakeSeed()

// needsPermission reports whether carrying out a verdict depends on a question.
func needsPermission(v *rules.Verdict) bool {
	return v.Action == rules.Refuse || v.Action == rules.Paginate || v.Action == rules.Rewrite && v.Renamed
}

func newQuestion(v *rules.Verdict, r *request) *question {
	args := slices.Clone(r.Args[:min(len(r.Args), maxQuestionWords)])
	for _, payload := range r.spec.AppendPayloads(nil, args, len(args)) {
		for i := payload.First; i <= payload.Last; i++ {
			args[i] = args[i][:min(len(args[i]), maxQuestionValueBytes)]
		}
	}
	q := &question{forms: []*request{newRequest(resp.AppendCommand(nil, args...))}}
	if v.Renamed {
		q.forms = append(q.forms, newRequest(resp.AppendCommand(nil, v.Edit.Apply(args)...)))
	}
	switch {
	case v.Observe || v.Action == rules.Refuse:
		q.maxAge = refusalAnswerLife
	case len(v.Findings) == 0:
		q.maxAge = grantLife
	}
	return q
}

func (q *question) renames() bool { return len(q.forms) > 1 }

// subjects returns what an answer is remembered under: for these very keys, and for any key.
func (q *question) subjects(who upstream.Identity) (exact, anyKey subject) {
	r := q.forms[len(q.forms)-1]
	exact = subject{who, aboutRequest, maphash.Bytes(questionSeed, r.Raw) + uint64(len(q.forms))}
	anyKey = subject{who, aboutCommand, uint64(q.forms[0].spec.ID)}
	if q.renames() {
		anyKey.topic = aboutRename
	}
	return exact, anyKey
}

// withKeys returns the same question about other keys.
func (q *question) withKeys(change func(key []byte) []byte) *question {
	other := &question{}
	for _, r := range q.forms {
		args := slices.Clone(r.Args)
		for _, i := range r.spec.AppendKeys(nil, args) {
			args[i] = change(args[i])
		}
		other.forms = append(other.forms, newRequest(resp.AppendCommand(nil, args...)))
	}
	return other
}

func unanswered(questions []*question) []*question {
	return slices.DeleteFunc(slices.Clone(questions), func(q *question) bool { return q.known })
}

// askPermissions answers the questions as far as it can, in a few round trips
// however many they are. It runs none of their requests.
func (e *errand) askPermissions(questions ...*question) {
	cache, who, asked := &e.hub.permissions, e.group.Identity, e.hub.loop.Now()
	distinct := map[subject]*question{}
	var open []*question
	for _, q := range questions {
		exact, _ := q.subjects(who)
		q.permission = e.recallPermission(q)
		if !q.known && distinct[exact] == nil {
			distinct[exact], open = q, append(open, q)
		}
	}
	if len(open) == 0 {
		return
	}
	for !e.followRoutes() {
		e.pause()
	}
	e.askIfUnrestricted(open)
	e.askAboutAnyKey(unanswered(open))
	e.askEachNode(unanswered(open))

	for _, q := range unanswered(questions) {
		exact, _ := q.subjects(who)
		q.permission = distinct[exact].permission
	}
	for exact, q := range distinct {
		_, anyKey := q.subjects(who)
		if q.renames() && deniesCommand(q.denial) {
			cache.remember(anyKey, q.permission, asked)
		} else if q.known {
			cache.remember(exact, q.permission, asked)
		}
	}
}

func (e *errand) recallPermission(q *question) permission {
	cache := &e.hub.permissions
	exact, anyKey := q.subjects(e.group.Identity)
	// A stale denial only leaves a DEL as it is.
	if answer := cache.recall(anyKey, denialLife); answer.denial != nil {
		return answer
	}
	if answer := cache.recall(anyKey, q.maxAge); answer.known {
		return answer
	}
	return cache.recall(exact, q.maxAge)
}

// askIfUnrestricted recognises the default user in its usual state, on a server
// that has the commands, so that a refused one need not be shown to Redis at all.
func (e *errand) askIfUnrestricted(questions []*question) {
	cache, who, asked := &e.hub.permissions, e.group.Identity, e.hub.loop.Now()
	restricted := subject{who: who, topic: notUnrestricted}
	if who.User != upstream.DefaultUser || e.loggedOut() || cache.noted(restricted, restrictionLife) {
		return
	}
	link := e.openLink(e.anyNode()())
	if link == nil {
		return
	}
	words := []string{"COMMAND", "INFO"}
	nameOf := func(r *request) string { return string(bytes.ToUpper(r.Args[0])) }
	for _, q := range questions {
		for _, r := range q.forms {
			if !slices.Contains(words[2:], nameOf(r)) {
				words = append(words, nameOf(r))
			}
		}
	}
	replies := e.inquire(link, append(resp.Command("ACL", "GETUSER", upstream.DefaultUser), resp.Command(words...)...), 2)
	if replies == nil {
		return
	}
	user, described := replies[0], replies[1].Items
	keys := user.Field("keys")
	allKeys := string(keys.Text) == "~*" || len(keys.Items) == 1 && string(keys.Items[0].Text) == "*"
	if !allKeys || string(user.Field("commands").Text) != "+@all" || len(described) != len(words)-2 {
		cache.note(restricted)
		return
	}
	missing := func(r *request) bool { return described[slices.Index(words[2:], nameOf(r))].Null }
	for _, q := range questions {
		if _, anyKey := q.subjects(who); !slices.ContainsFunc(q.forms, missing) {
			q.permission = granted
			cache.remember(anyKey, granted, asked)
		}
	}
}

// askAboutAnyKey settles routine renames, which may be every DEL, by asking about a random key.
func (e *errand) askAboutAnyKey(questions []*question) {
	cache, who, asked := &e.hub.permissions, e.group.Identity, e.hub.loop.Now()
	for _, q := range questions {
		_, anyKey := q.subjects(who)
		byKey := subject{who, renameDependsOnKey, anyKey.id}
		if !q.renames() || q.maxAge == 0 || cache.noted(byKey, denialLife) {
			continue
		}
		if cache.answers[anyKey].asked.Before(asked) {
			random := []byte(rand.Text())
			general := q.withKeys(func([]byte) []byte { return random })
			e.askEachNode([]*question{general})
			if !general.granted() {
				cache.note(byKey)
				continue
			}
			cache.remember(anyKey, granted, asked)
		}
		q.permission = cache.answers[anyKey].permission
	}
}

// askEachNode asks the nodes of the questions' keys, in whichever way is open to this user.
func (e *errand) askEachNode(questions []*question) {
	byNode := map[topology.Node][]*question{}
	for _, q := range questions {
		node, r := e.anyNode(), q.forms[0]
		if key := r.spec.FirstKey(r.Args); key > 0 {
			node = e.nodeOfKey(r.Args[key])
		}
		byNode[node()] = append(byNode[node()], q)
	}
	for node, open := range byNode {
		for _, ask := range []func(topology.Node, []*question){e.askByQueueing, e.askByDryRun, e.askByDecoy} {
			if len(open) > 0 {
				ask(node, open)
			}
			open = unanswered(open)
		}
	}
}

// deniesCommand tells a denial of a command itself from one of its keys.
func deniesCommand(denial []byte) bool {
	return bytes.Contains(denial, []byte("permissions to run")) || bytes.HasPrefix(denial, []byte("-ERR unknown"))
}

// rejectedUnseen reports whether an error comes no later than Redis's check of the ACL.
func rejectedUnseen(reply resp.Value) bool {
	return slices.ContainsFunc([]string{"NOPERM", "NOAUTH", "ERR unknown", "ERR wrong number"}, reply.HasCode)
}

// askForms sends each form of each question after prefix, and then the closing
// request if there is one. read says what one reply means. It returns the last reply.
func (e *errand) askForms(link *upstream.Link, questions []*question, prefix [][]byte, closing []byte, read func(*question, resp.Value) permission) resp.Value {
	var wire []byte
	count := min(len(closing), 1)
	for _, q := range questions {
		for _, r := range q.forms {
			wire = resp.AppendCommand(wire, slices.Concat(prefix, r.Args)...)
			count++
		}
	}
	replies := e.inquire(link, append(wire, closing...), count)
	if replies == nil {
		return resp.Value{}
	}
	last := replies[count-1]
	for _, q := range questions {
		q.permission = granted
		for _, reply := range replies[:len(q.forms)] {
			if q.granted() {
				q.permission = read(q, reply)
			}
		}
		replies = replies[len(q.forms):]
	}
	return last
}

// askByQueueing queues the requests in a transaction, and discards it.
func (e *errand) askByQueueing(node topology.Node, questions []*question) {
	cache, who := &e.hub.permissions, e.group.Identity
	noMulti := subject{who: who, topic: mayNotMulti}
	if cache.noted(noMulti, restrictionLife) {
		return
	}
	denial := e.withMulti(node, func(link *upstream.Link) resp.Value {
		return e.askForms(link, questions, nil, discardRequest, func(_ *question, reply resp.Value) permission {
			if rejectedUnseen(reply) {
				return permission{known: true, denial: reply.Raw}
			}
			return granted
		})
	})
	switch {
	case denial.HasCode("NOAUTH"):
		for _, q := range questions {
			q.permission = permission{known: true, denial: denial.Raw}
		}
	case rejectedUnseen(denial):
		cache.note(noMulti)
	}
}

var discardRequest = resp.Command("DISCARD")

// withMulti opens a transaction on a borrowed link for discard, which returns
// the reply to its DISCARD. If Redis rejects MULTI, that error is the result.
func (e *errand) withMulti(node topology.Node, discard func(*upstream.Link) resp.Value) (denial resp.Value) {
	noLink := subject{who: e.group.Identity, topic: noSpareLink}
	if e.hub.permissions.noted(noLink, denialLife) {
		return resp.Value{}
	}
	e.enter(&e.hub.permissionChecks)
	defer e.hub.permissionChecks.leave()
	link, clean := e.group.Borrow(node, nil), true
	defer func() {
		if !clean {
			link.Close()
		}
		link.Return()
	}()
	if !e.opens(link) {
		e.hub.permissions.note(noLink)
		return resp.Value{}
	}

	// MULTI must be seen to work first, or the requests would run.
	clean = false
	replies := e.inquire(link, resp.Command("MULTI"), 1)
	switch {
	case replies == nil:
	case replies[0].IsError():
		clean, denial = true, replies[0]
	default:
		clean = discard(link).Type == '+'
	}
	return denial
}

// askByDryRun asks with the proxy's own login. It needs Redis 7.
func (e *errand) askByDryRun(node topology.Node, questions []*question) {
	identity, own := upstream.NewIdentity(upstream.Anonymous), e.hub.config.Upstream
	if own.Password != "" {
		identity.Login = authenticatedAs(own.Username, own.Password)
	}
	useless := subject{who: identity, topic: noDryRun}
	if e.hub.permissions.noted(useless, denialLife) {
		return
	}
	group, leave := e.visit(identity)
	defer leave()
	var last resp.Value
	if link := group.SharedAt(node, upstream.PlainLane); e.opens(link) {
		prefix := [][]byte{[]byte("ACL"), []byte("DRYRUN"), []byte(e.group.User)}
		last = e.askForms(link, questions, prefix, nil, func(_ *question, reply resp.Value) permission {
			if reply.Type != '$' {
				return permission{known: reply.Type == '+'}
			}
			text := bytes.Replace(reply.Text, []byte("This user"), []byte("this user"), 1) // as 7.0 words the real error
			return permission{known: true, denial: redcon.AppendError(nil, "NOPERM "+string(text))}
		})
	}
	if last.Raw == nil || deniesCommand(last.Raw) && last.IsError() {
		e.hub.permissions.note(useless)
	}
}

// askByDecoy runs the requests on keys that do not exist, where that is harmless. It needs no new link.
func (e *errand) askByDecoy(node topology.Node, questions []*question) {
	var harmless, decoys []*question
	for _, q := range questions {
		r := q.forms[0]
		if (r.is(command.Read) || q.renames()) && r.spec.Role == command.RolePlain && r.spec.FirstKey(r.Args) > 0 {
			harmless = append(harmless, q)
			decoys = append(decoys, q.withKeys(func(key []byte) []byte { return append(slices.Clip(key), rand.Text()...) }))
		}
	}
	if len(decoys) == 0 {
		return
	}
	link := e.openLink(node)
	if link == nil {
		return
	}
	e.askForms(link, decoys, nil, nil, func(q *question, reply resp.Value) permission {
		switch {
		case reply.IsError() && deniesCommand(reply.Raw):
			return permission{known: true, denial: reply.Raw}
		case reply.HasCode("NOPERM") && q.renames():
			return granted // only the decoy is denied. A real key that is gets the same error under either name
		}
		return permission{known: !rejectedUnseen(reply)}
	})
	for i, q := range harmless {
		q.permission = decoys[i].permission
	}
}

// openLink returns a link that is logged in as the client and takes plain
// commands, or nil. It prefers one that is open: the login may get no new one.
func (e *errand) openLink(node topology.Node) *upstream.Link {
	for _, own := range e.own {
		if own.link.Node == node && own.link.Ready() && e.needs&touchyNeeds == 0 {
			return own.link
		}
	}
	if link := e.group.SharedAt(node, upstream.PlainLane); e.opens(link) {
		return link
	}
	return nil
}
