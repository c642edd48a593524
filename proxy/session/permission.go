package session

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	maxPermissionLinks = 4
	// grantLife and denialLife are how long an answer about a user stands. A stale
	// grant would widen an ACL; a stale denial only leaves a DEL as it is.
	grantLife  = 250 * time.Millisecond
	denialLife = 5 * time.Second
)

// permission is Redis's answer to "may this user run these commands?".
type permission struct {
	known bool
	// denial is the error that the first forbidden one would get.
	denial []byte
}

func (p permission) granted() bool { return p.known && p.denial == nil }

// mayRun finds out whether Redis would reject r before running it. A client
// that Redis would turn away must not learn about a key from a refusal.
func (e *errand) mayRun(r *request) permission {
	if e.mayRunAnything(r) {
		return permission{known: true}
	}
	return e.permissionFor(r)
}

// mayRunAnything recognises the default user in its usual state, on a server that has
// r's command, so that a refused command need not be shown to Redis at all.
func (e *errand) mayRunAnything(r *request) bool {
	known, now := &e.group.Permissions, e.hub.loop.Now()
	if e.group.User != upstream.DefaultUser || e.loggedOut() || now.Before(known.MayNotReadACL) {
		return false
	}
	link, err := e.tryShared(e.group, e.anyNode())
	if err != nil {
		return false
	}
	questions := append(resp.Command("ACL", "GETUSER", upstream.DefaultUser), resp.Command("COMMAND", "INFO", string(r.Args[0]))...)
	q := e.post(link, questions, 2, upstream.Prompt)
	if !e.answered(q) {
		return false
	}
	user, described := q.replies[0], q.replies[1].Items
	if user.HasCode("NOPERM") || user.HasCode("ERR") {
		known.MayNotReadACL = now.Add(time.Minute)
	}
	keys := user.Field("keys")
	allKeys := string(keys.Text) == "~*" || len(keys.Items) == 1 && string(keys.Items[0].Text) == "*"
	return allKeys && string(user.Field("commands").Text) == "+@all" && len(described) == 1 && !described[0].Null
}

// mayRunBoth reports whether a command may be renamed: neither name may be
// missing or forbidden. A routine one can go by a recent answer that holds for every key.
func (e *errand) mayRunBoth(original, renamed *request, routine bool) bool {
	known, now := &e.group.Permissions, e.hub.loop.Now()
	switch {
	case now.Before(known.MayNotUnlink):
		return false
	case routine && now.Before(known.MayUnlink):
		return true
	case routine && !now.Before(known.UnlinkByKey):
		anyKey := []byte(rand.Text())
		if e.permissionFor(newRequest(resp.AppendCommand(nil, original.Args[0], anyKey)), newRequest(resp.AppendCommand(nil, renamed.Args[0], anyKey))).granted() {
			known.MayUnlink = now.Add(grantLife)
			return true
		}
		known.UnlinkByKey = now.Add(denialLife)
	}
	answer := e.permissionFor(original, renamed)
	if deniesCommand(answer.denial) {
		known.MayNotUnlink = now.Add(denialLife)
	}
	return answer.granted()
}

// deniesCommand tells a denial of a command itself from one of its keys.
func deniesCommand(denial []byte) bool {
	return bytes.Contains(denial, []byte("permissions to run")) || bytes.HasPrefix(denial, []byte("-ERR unknown"))
}

// permissionFor asks in whichever way is open to this user, and runs none of the requests.
func (e *errand) permissionFor(requests ...*request) permission {
	node := e.anyNode()
	if key := requests[0].spec.FirstKey(requests[0].Args); key > 0 {
		node = e.nodeOfKey(requests[0].Args[key])
	}
	answer, multiDenial := e.askByQueueing(node, requests)
	if multiDenial == nil || answer.known {
		return answer
	}
	if answer = e.askByDryRun(node, requests); answer.known {
		return answer
	}
	return e.askByDecoy(node, requests)
}

// rejectedUnseen reports whether an error comes no later than Redis's check of the ACL.
func rejectedUnseen(reply resp.Value) bool {
	return slices.ContainsFunc([]string{"NOPERM", "NOAUTH", "ERR unknown", "ERR wrong number"}, reply.HasCode)
}

// askByQueueing queues the requests in a transaction, and discards it.
func (e *errand) askByQueueing(node nodeChoice, requests []*request) (answer permission, multiDenial []byte) {
	e.enter(&e.hub.permissionChecks)
	defer e.hub.permissionChecks.leave()
	link, err := e.tryBorrow(e.group, node)
	if err != nil {
		return permission{}, nil
	}
	clean := false
	defer func() {
		if !clean {
			link.Close()
		}
		link.Return()
	}()

	// MULTI must be seen to work first, or the requests would run.
	multi, ok := e.tryAsk(link, resp.Command("MULTI"))
	if clean = multi.IsError(); !ok || clean {
		if multi.HasCode("NOAUTH") {
			answer = permission{known: true, denial: multi.Raw}
		}
		return answer, multi.Raw
	}
	var wire []byte
	for _, r := range requests {
		wire = resp.AppendCommand(wire, r.Args...)
	}
	q := e.post(link, append(wire, resp.Command("DISCARD")...), len(requests)+1, upstream.Prompt)
	if !e.answered(q) {
		return permission{}, nil
	}
	clean, answer.known = !q.replies[len(requests)].IsError(), true
	if i := slices.IndexFunc(q.replies[:len(requests)], rejectedUnseen); i >= 0 {
		answer.denial = q.replies[i].Raw
	}
	return answer, nil
}

// askByDryRun asks with the proxy's own login. It needs Redis 7.
func (e *errand) askByDryRun(node nodeChoice, requests []*request) permission {
	identity, own := upstream.NewIdentity(upstream.Anonymous), e.hub.config.Upstream
	if own.Password != "" {
		identity.Login = authenticatedAs(own.Username, own.Password)
	}
	group, leave := e.visit(identity)
	defer leave()
	link, err := e.tryShared(group, node)
	if err != nil {
		return permission{}
	}
	for _, r := range requests {
		words := append([][]byte{[]byte("ACL"), []byte("DRYRUN"), []byte(e.group.User)}, r.Args...)
		switch reply, _ := e.tryAsk(link, resp.AppendCommand(nil, words...)); reply.Type {
		case '+':
		case '$':
			text := bytes.Replace(reply.Text, []byte("This user"), []byte("this user"), 1) // as 7.0 words the real error
			return permission{known: true, denial: redcon.AppendError(nil, "NOPERM "+string(text))}
		default:
			return permission{}
		}
	}
	return permission{known: true}
}

// askByDecoy runs each request on keys that do not exist, where that is harmless.
func (e *errand) askByDecoy(node nodeChoice, requests []*request) permission {
	link, err := e.tryShared(e.group, node)
	if err != nil {
		return permission{}
	}
	answer := permission{known: true}
	for _, r := range requests {
		keys := r.spec.AppendKeys(nil, r.Args)
		if harmless := r.is(command.Read) || r.spec.Spread == command.SpreadSplitSum; !harmless || len(keys) == 0 || r.spec.Role != command.RolePlain {
			return permission{}
		}
		decoy := slices.Clone(r.Args)
		for _, key := range keys {
			decoy[key] = append(slices.Clip(decoy[key]), rand.Text()...)
		}
		reply, ok := e.tryAsk(link, resp.AppendCommand(nil, decoy...))
		if deniesCommand(reply.Raw) && reply.IsError() {
			return permission{known: true, denial: reply.Raw}
		}
		answer.known = answer.known && ok && !rejectedUnseen(reply)
	}
	return answer
}
