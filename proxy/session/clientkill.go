package session

import (
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/upstream"
)

func parseProxyID(arg []byte) (uint64, bool) {
	id, ok := resp.ParseInt(arg)
	return uint64(id), ok && id >= firstProxyID //nolint:gosec // it is positive if it counts
}

// killFilter is the part of CLIENT KILL that the proxy can apply to its own clients.
type killFilter struct {
	tests []func(*clientInfo) bool
	// narrow: Redis could not pick the same clients by their links.
	narrow   bool
	user     *string
	skipSelf bool
	normal   bool // it takes in ordinary connections
}

func (f *killFilter) matches(c *clientInfo) bool {
	return !slices.ContainsFunc(f.tests, func(test func(*clientInfo) bool) bool { return !test(c) })
}

// parseKillFilter returns nil for a filter that only Redis can apply.
func parseKillFilter(pairs [][]byte, all *census) *killFilter {
	f := &killFilter{skipSelf: true, normal: true}
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		value, is := string(pairs[1]), func(word string) bool { return command.IsOption(pairs[0], word) }
		var test func(*clientInfo) bool
		switch id, isProxyID := parseProxyID(pairs[1]); {
		case is("SKIPME"):
			f.skipSelf = command.IsOption(pairs[1], "YES")
			continue
		case is("USER"):
			f.user, test = &value, func(c *clientInfo) bool { return c.user == value }
		case is("TYPE"):
			f.normal = command.IsOption(pairs[1], "NORMAL")
			pubsub := command.IsOption(pairs[1], "PUBSUB")
			test = func(c *clientInfo) bool { return f.normal && !c.subscribed || pubsub && c.subscribed }
		case is("ID") && isProxyID:
			test = func(c *clientInfo) bool { return c.id == id }
		case is("ADDR"):
			test = func(c *clientInfo) bool { return c.addr == value }
		case is("LADDR"):
			test = func(c *clientInfo) bool { return c.local == value }
		case is("NAME"):
			test = func(c *clientInfo) bool { return c.name == value }
		case is("MAXAGE"):
			age, _ := resp.ParseInt(pairs[1])
			f.narrow, test = true, func(c *clientInfo) bool { return c.age >= age }
		default:
			return nil
		}
		if !is("USER") && !is("TYPE") && !is("MAXAGE") {
			if !slices.ContainsFunc(all.clients, func(c clientInfo) bool { return test(&c) }) {
				return nil
			}
			f.narrow = true
		}
		f.tests = append(f.tests, test)
	}
	return f
}

// killClients closes the proxy's own clients that CLIENT KILL names. Redis
// checks the syntax and the permission, and closes the rest.
func (e *errand) killClients(r *request) {
	e.drain()
	link := e.clientLink(needAdmin)
	e.awaitOpeningLinks(link.Node) // Redis would count them among the clients that it has killed
	all := e.takeCensus()
	oldForm, pairs := len(r.Args) == 3, r.Args[2:]
	if oldForm {
		pairs = [][]byte{[]byte("ADDR"), r.Args[2], []byte("SKIPME"), []byte("NO")}
	}
	filter := parseKillFilter(pairs, all)
	if filter == nil {
		e.needs |= needAdmin // if it names this client's link, the client goes with it
		e.reply(e.ask(link, r.Raw).Raw)
		return
	}
	question := slices.Concat(r.Args[:2], pairs)
	if filter.narrow { // no connection has this id
		question = slices.Concat(r.Args[:2], [][]byte{[]byte("ID"), []byte(e.proxyID())}, pairs)
	}
	if !filter.skipSelf { // the client must outlive its link's reply, to get its own
		question = append(question, []byte("SKIPME"), []byte("YES"))
	}
	reply := e.ask(link, resp.AppendCommand(nil, question...))
	if reply.Type != ':' {
		e.reply(reply.Raw)
		return
	}

	killed, doomed := reply.Int, map[uint64]bool{}
	for i := range all.clients {
		c := &all.clients[i]
		if !filter.matches(c) || c.id == e.id && filter.skipSelf {
			continue
		}
		if _, redisSawIt := c.linkOn(link.Node); filter.narrow || !redisSawIt || c.id == e.id {
			doomed[c.id] = true
			killed++
		}
	}
	for hidden, user := range all.hidden {
		if !filter.narrow && filter.normal && hidden.Node == link.Node && (filter.user == nil || *filter.user == user) {
			killed--
		}
	}
	self := e.Session
	e.onEveryLoop(func(h *Hub) {
		for id := range doomed {
			if s := h.sessions[id]; s != nil && s != self {
				s.close()
			}
		}
	})
	if oldForm {
		e.reply(okReply)
	} else {
		e.reply(redcon.AppendInt(nil, max(killed, int64(len(doomed)))))
	}
	if me := e.info(); !filter.skipSelf && filter.matches(&me) {
		e.finish()
	}
}

// claim finds the link of the client with a proxy-made id, and makes it that
// client's for good, so that its id cannot come to mean another client.
func (e *errand) claim(id uint64) (found upstream.Connection, ok bool) {
	const retry = 2 * time.Millisecond
	for deadline := e.hub.loop.Now().Add(e.hub.config.Timeouts.Hold); e.hub.loop.Now().Before(deadline); e.sleep(retry) {
		exists := false
		e.onEveryLoop(func(h *Hub) {
			s, node := h.sessions[id], h.links.AnyNode()
			if s == nil || s.phase != serving || node < 0 {
				return
			}
			exists, s.needs = true, s.needs|needID
			at := h.links.Routes().Nodes[node]
			if s.first != nil && s.first.link != nil && s.first.link.Use() == upstream.Borrowed {
				at = s.first.link.Node
			}
			link := s.ownLinkAt(at, needID).link
			found, ok = link.Connection(), link.Ready()
		})
		if ok || !exists {
			break
		}
	}
	return found, ok
}

// translateID puts the id of a client's link in place of the proxy-made one at r.Args[index].
func (e *errand) translateID(r *request, index int) (*request, *upstream.Connection) {
	if id, isProxyID := parseProxyID(r.Args[index]); isProxyID {
		if link, ok := e.claim(id); ok {
			args := slices.Clone(r.Args)
			args[index] = strconv.AppendInt(nil, link.ID, 10)
			return newRequest(resp.AppendCommand(nil, args...)), &link
		}
	}
	return r, nil
}

func (e *errand) unblockClient(r *request) {
	r, blocked := e.translateID(r, 2)
	if blocked == nil || !e.routes.Cluster {
		e.forwardAlone(r, sending{})
		return
	}
	e.reply(e.ask(e.must(e.tryShared(e.group, onNode(blocked.Node))), r.Raw).Raw)
}

func (e *errand) track(r *request) {
	for i := 3; i+1 < len(r.Args); i++ {
		if command.IsOption(r.Args[i], "REDIRECT") {
			r, _ = e.translateID(r, i+1)
		}
		if command.IsOption(r.Args[i], "REDIRECT") || command.IsOption(r.Args[i], "PREFIX") {
			i++
		}
	}
	e.forwardAlone(r, sending{own: needTracking, keeps: true})
}
