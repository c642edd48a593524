package permission

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Redis has no one command that any user can ask this with. Here are three ways,
// from the most exact to the one that needs the least.

var discardRequest = resp.Command("DISCARD")

// askByQueueing queues the requests in a transaction, and discards it.
func (in *inquiry) askByQueueing(node topology.Node, questions []*Question) {
	noMulti := subject{who: in.who, topic: mayNotMulti}
	if in.cache.noted(noMulti, restrictionLife) {
		return
	}
	switch denial := in.queueAndDiscard(node, questions); {
	case denial.ErrorKind() == resp.NotLoggedIn:
		for _, q := range questions {
			q.Answer = denied(denial.Raw)
		}
	case denial.ErrorKind().Rejected():
		in.cache.note(noMulti)
	}
}

// MultiDenial returns the error with which Redis would answer the client's MULTI, or nil.
func (c *Checker) MultiDenial(t *task.Task) []byte {
	return c.newInquiry(t).queueAndDiscard(t.AnyNode()(), nil).Raw
}

// queueAndDiscard returns Redis's error if it rejects MULTI.
func (in *inquiry) queueAndDiscard(node topology.Node, questions []*Question) (denial resp.Value) {
	t, noLink := in.task, subject{who: in.who, topic: noSpareLink}
	if in.cache.noted(noLink, denialLife) {
		return resp.Value{}
	}
	in.links.Acquire(t)
	defer in.links.Release()
	link, mayBeInMulti := t.Router().Group().Dedicate(node, nil), false
	defer func() {
		if mayBeInMulti {
			link.Close()
		}
		link.Release()
	}()
	if !t.Opens(link) {
		in.cache.note(noLink)
		return resp.Value{}
	}

	// MULTI must be seen to work first, or the requests would run.
	mayBeInMulti = true
	multi, ok := t.TryProbe(link, resp.Command("MULTI"))
	if !ok || multi.IsError() {
		mayBeInMulti = false
		return multi
	}
	discarded := in.askForms(link, questions, nil, discardRequest, func(_ *Question, reply resp.Value) Answer {
		if reply.ErrorKind().Rejected() {
			return denied(reply.Raw)
		}
		return granted
	})
	mayBeInMulti = discarded.Type != '+'
	return resp.Value{}
}

// askByDryRun asks with the proxy's own login. It needs Redis 7.
func (in *inquiry) askByDryRun(node topology.Node, questions []*Question) {
	t := in.task
	proxy := upstream.NewIdentity(upstream.Anonymous)
	if own := t.Env().Config.Upstream; own.Password != "" {
		proxy.Login = upstream.Login{Kind: upstream.Authenticated, User: cmp.Or(own.Username, upstream.DefaultUser), Password: own.Password}
	}
	useless := subject{who: proxy, topic: noDryRun}
	if in.cache.noted(useless, denialLife) {
		return
	}
	group := t.Join(proxy)
	defer group.Leave()
	link := group.SharedAt(node, upstream.PlainLane)
	if !t.Opens(link) {
		in.cache.note(useless)
		return
	}
	prefix := [][]byte{[]byte("ACL"), []byte("DRYRUN"), []byte(in.who.User)}
	last := in.askForms(link, questions, prefix, nil, func(_ *Question, reply resp.Value) Answer {
		if reply.Type != '$' {
			return Answer{known: reply.Type == '+'}
		}
		text := bytes.Replace(reply.Text, []byte("This user"), []byte("this user"), 1) // as 7.0 words the real error
		return denied(redcon.AppendError(nil, "NOPERM "+string(text)))
	})
	if last.ErrorKind().Unavailable() {
		in.cache.note(useless)
	}
}

// askWithMissingKeys runs the requests on keys that do not exist, where that is harmless. It needs no new link.
func (in *inquiry) askWithMissingKeys(node topology.Node, questions []*Question) {
	var harmless, trials []*Question
	for _, q := range questions {
		r := q.forms[0]
		if (r.Is(command.Read) || q.renames()) && r.Spec.Role == command.RolePlain && r.Spec.FirstKey(r.Args) > 0 {
			harmless = append(harmless, q)
			trials = append(trials, q.withKeys(func(key []byte) []byte { return append(slices.Clip(key), rand.Text()...) }))
		}
	}
	if len(trials) == 0 {
		return
	}
	link := in.openLink(node)
	if link == nil {
		return
	}
	in.askForms(link, trials, nil, nil, func(q *Question, reply resp.Value) Answer {
		kind := reply.ErrorKind()
		switch {
		case kind.Unavailable():
			return denied(reply.Raw)
		case kind == resp.KeyDenied && q.renames():
			return granted // if the real key is denied too, the error is the same under either name
		}
		return Answer{known: !kind.Rejected()}
	})
	for i, q := range harmless {
		q.Answer = trials[i].Answer
	}
}

// askForms sends each form of each question after prefix, and then the closing
// request if there is one. read says what one reply means. It returns the last reply.
func (in *inquiry) askForms(link *upstream.Link, questions []*Question, prefix [][]byte, closing []byte, read func(*Question, resp.Value) Answer) resp.Value {
	var wire []byte
	count := min(len(closing), 1)
	for _, q := range questions {
		for _, r := range q.forms {
			wire = resp.AppendCommand(wire, slices.Concat(prefix, r.Args)...)
			count++
		}
	}
	replies := in.task.TryProbes(link, append(wire, closing...), count)
	if replies == nil {
		return resp.Value{}
	}
	last := replies[count-1]
	for _, q := range questions {
		q.Answer = granted
		for _, reply := range replies[:len(q.forms)] {
			if q.Granted() {
				q.Answer = read(q, reply)
			}
		}
		replies = replies[len(q.forms):]
	}
	return last
}
