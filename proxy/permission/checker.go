package permission

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxLinks is how many links one loop uses for questions at a time.
const maxLinks = 4

// Checker answers the questions of one loop's clients.
type Checker struct {
	cache cache
	links task.Semaphore
}

// NewChecker makes a Checker that remembers nothing.
func NewChecker(clock transport.Loop) *Checker {
	return &Checker{cache: cache{clock: clock}, links: task.Semaphore{Limit: maxLinks}}
}

// Busy reports whether a link is in use for a question.
func (c *Checker) Busy() bool { return c.links.Held() > 0 }

// inquiry is one task's round of questions.
type inquiry struct {
	*Checker
	task  *task.Task
	who   upstream.Identity
	began time.Time
}

func (c *Checker) newInquiry(t *task.Task) *inquiry {
	return &inquiry{Checker: c, task: t, who: t.Router().Identity(), began: t.Env().Now()}
}

// Ask answers the questions as far as it can, for the task's client, in a few
// round trips however many they are.
func (c *Checker) Ask(t *task.Task, questions ...*Question) {
	in := c.newInquiry(t)
	distinct := map[subject]*Question{}
	var open []*Question
	for _, q := range questions {
		q.Answer = in.recall(q)
		if !q.known && distinct[q.exact(in.who)] == nil {
			distinct[q.exact(in.who)] = q
			open = append(open, q)
		}
	}
	if len(open) == 0 {
		return
	}
	t.FollowMap()
	in.askIfUnrestricted(open)
	in.askAboutAnyKey(unanswered(open))
	in.askEachNode(unanswered(open))

	for _, q := range unanswered(questions) {
		q.Answer = distinct[q.exact(in.who)].Answer
	}
	for exact, q := range distinct {
		if q.renames() && q.deniesCommand() {
			c.cache.remember(q.anyKey(in.who), q.Answer, in.began)
		} else if q.known {
			c.cache.remember(exact, q.Answer, in.began)
		}
	}
}

func (in *inquiry) recall(q *Question) Answer {
	// Only a rename is ever denied for every key, and a stale denial just leaves a DEL as it is.
	if answer := in.cache.recall(q.anyKey(in.who), denialLife); answer.Denial != nil {
		return answer
	}
	if answer := in.cache.recall(q.anyKey(in.who), q.maxAge); answer.known {
		return answer
	}
	return in.cache.recall(q.exact(in.who), q.maxAge)
}

// askIfUnrestricted recognises the default user in its usual state, on a server
// that has the commands, so that a refused one need not be shown to Redis at all.
func (in *inquiry) askIfUnrestricted(questions []*Question) {
	restricted := subject{who: in.who, topic: notUnrestricted}
	if in.who.User != upstream.DefaultUser || in.task.Router().LoggedOut() || in.cache.noted(restricted, restrictionLife) {
		return
	}
	link := in.openLink(in.task.AnyNode()())
	if link == nil {
		return
	}
	nameOf := func(r *request.Request) string { return string(bytes.ToUpper(r.Args[0])) }
	var names []string
	for _, q := range questions {
		for _, r := range q.forms {
			if !slices.Contains(names, nameOf(r)) {
				names = append(names, nameOf(r))
			}
		}
	}
	describe := resp.Command(append([]string{"COMMAND", "INFO"}, names...)...)
	replies := in.task.TryProbes(link, append(resp.Command("ACL", "GETUSER", upstream.DefaultUser), describe...), 2)
	if replies == nil {
		return
	}
	described := replies[1].Items
	if !isUnrestricted(replies[0]) || len(described) != len(names) {
		in.cache.note(restricted)
		return
	}
	missing := func(r *request.Request) bool { return described[slices.Index(names, nameOf(r))].Null }
	for _, q := range questions {
		if !slices.ContainsFunc(q.forms, missing) {
			q.Answer = granted
			in.cache.remember(q.anyKey(in.who), granted, in.began)
		}
	}
}

// isUnrestricted reads the reply to ACL GETUSER. Redis 6.2 gives the key patterns as a list.
func isUnrestricted(user resp.Value) bool {
	keys := user.Field("keys")
	allKeys := string(keys.Text) == "~*" || len(keys.Items) == 1 && string(keys.Items[0].Text) == "*"
	return allKeys && string(user.Field("commands").Text) == "+@all"
}

// askAboutAnyKey settles routine renames, which may be every DEL, by asking about a random key.
func (in *inquiry) askAboutAnyKey(questions []*Question) {
	general := map[subject]*Question{}
	for _, q := range questions {
		anyKey := q.anyKey(in.who)
		dependsOnKey := subject{in.who, renameDependsOnKey, anyKey.id}
		if !q.renames() || q.maxAge == 0 || in.cache.noted(dependsOnKey, denialLife) {
			continue
		}
		if general[anyKey] == nil {
			random := []byte(rand.Text())
			general[anyKey] = q.withKeys(func([]byte) []byte { return random })
			in.askEachNode([]*Question{general[anyKey]})
		}
		if general[anyKey].Granted() {
			q.Answer = granted
			in.cache.remember(anyKey, granted, in.began)
		} else {
			in.cache.note(dependsOnKey)
		}
	}
}

// askEachNode asks the nodes of the questions' keys, in whichever way is open to this user.
func (in *inquiry) askEachNode(questions []*Question) {
	byNode := map[topology.Node][]*Question{}
	for _, q := range questions {
		node, r := in.task.AnyNode(), q.forms[0]
		if key := r.Spec.FirstKey(r.Args); key > 0 {
			node = in.task.NodeOfKey(r.Args[key])
		}
		byNode[node()] = append(byNode[node()], q)
	}
	for node, open := range byNode {
		for _, ask := range []func(topology.Node, []*Question){in.askByQueueing, in.askByDryRun, in.askWithMissingKeys} {
			if len(open) > 0 {
				ask(node, open)
			}
			open = unanswered(open)
		}
	}
}

// openLink returns a link that is logged in as the client and takes plain
// commands, or nil. It prefers one that is open, since the login may get no new one.
func (in *inquiry) openLink(node topology.Node) *upstream.Link {
	router := in.task.Router()
	for link := range router.Dedicated() {
		if link.Node == node && link.Ready() && !router.Pins.Has(route.PinsAgainstProbes) {
			return link
		}
	}
	if link := router.Group().SharedAt(node, upstream.PlainLane); in.task.Opens(link) {
		return link
	}
	return nil
}
