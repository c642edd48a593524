package clientcmd

import (
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// killFilter is the part of CLIENT KILL that the proxy can apply to its own clients.
type killFilter struct {
	tests []func(*description) bool
	// proxyOnly is set if Redis could not pick the same clients by their links.
	proxyOnly bool
	user      *string
	skipSelf  bool
	normal    bool // it takes in ordinary connections
}

func (f *killFilter) matches(c *description) bool {
	return !slices.ContainsFunc(f.tests, func(test func(*description) bool) bool { return !test(c) })
}

// parseKillFilter returns nil for a filter that only Redis can apply.
func parseKillFilter(pairs [][]byte, all *snapshot) *killFilter {
	f := &killFilter{skipSelf: true, normal: true}
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		name, value := pairs[0], string(pairs[1])
		switch {
		case command.IsOption(name, "SKIPME"):
			f.skipSelf = command.IsOption(pairs[1], "YES")
		case command.IsOption(name, "USER"):
			f.user = &value
			f.tests = append(f.tests, func(c *description) bool { return c.identity.User == value })
		case command.IsOption(name, "TYPE"):
			f.normal = command.IsOption(pairs[1], "NORMAL")
			pubsub := command.IsOption(pairs[1], "PUBSUB")
			f.tests = append(f.tests, func(c *description) bool { return f.normal && !c.subscribed || pubsub && c.subscribed })
		case command.IsOption(name, "MAXAGE"):
			age, _ := resp.ParseInt(pairs[1])
			f.proxyOnly = true
			f.tests = append(f.tests, func(c *description) bool { return c.age >= age })
		default:
			test := identifyingTest(name, pairs[1])
			if test == nil || !slices.ContainsFunc(all.clients, func(c description) bool { return test(&c) }) {
				return nil
			}
			f.proxyOnly = true
			f.tests = append(f.tests, test)
		}
	}
	return f
}

// identifyingTest returns the test for a filter that names particular clients, or nil.
func identifyingTest(name, value []byte) func(*description) bool {
	id, isProxyID := parseProxyID(value)
	switch {
	case command.IsOption(name, "ID") && isProxyID:
		return func(c *description) bool { return c.id == id }
	case command.IsOption(name, "ADDR"):
		return func(c *description) bool { return c.addr == string(value) }
	case command.IsOption(name, "LADDR"):
		return func(c *description) bool { return c.local == string(value) }
	case command.IsOption(name, "NAME"):
		return func(c *description) bool { return c.name == string(value) }
	}
	return nil
}

// Kill closes the proxy's own clients that CLIENT KILL names. Redis checks the
// syntax and the permission, and closes the rest.
func (d *Directory) Kill(t *task.Task, r *request.Request) {
	t.Drain()
	link, self := t.ClientLink(route.PinAdmin), t.Profile().ID()
	d.awaitOpeningLinks(t, link.Node) // Redis would count them among the clients that it has killed
	all := d.snapshot(t)
	oldForm, pairs := len(r.Args) == 3, r.Args[2:]
	if oldForm {
		pairs = [][]byte{[]byte("ADDR"), r.Args[2], []byte("SKIPME"), []byte("NO")}
	}
	filter := parseKillFilter(pairs, all)
	if filter == nil {
		t.Router().Pins.Add(route.PinAdmin) // if it names this client's link, the client goes with it
		t.Answer(t.Ask(link, r.Raw).Raw)
		return
	}
	reply := t.Ask(link, filter.forRedis(r.Args[:2], pairs, self))
	if reply.Type != ':' {
		t.Answer(reply.Raw)
		return
	}

	victims, killed := filter.victims(all, link.Node, self, reply.Int)
	d.onEveryLoop(t, func(loop Loop) {
		for _, id := range victims {
			if c := loop.Client(id); c != nil && id != self {
				c.Close()
			}
		}
	})
	if oldForm {
		t.Answer(resp.OK)
	} else {
		t.Answer(redcon.AppendInt(nil, killed))
	}
	if me := describeSelf(t); !filter.skipSelf && filter.matches(&me) {
		t.Finish()
	}
}

// forRedis returns the request that Redis is sent, given the command's name and filter.
func (f *killFilter) forRedis(name, pairs [][]byte, self uint64) []byte {
	args := slices.Clone(name)
	if f.proxyOnly { // no connection has this id, so Redis only checks the request
		args = append(args, []byte("ID"), strconv.AppendUint(nil, self, 10))
	}
	args = append(args, pairs...)
	if !f.skipSelf { // the client must outlive its link's reply, to get its own
		args = append(args, []byte("SKIPME"), []byte("YES"))
	}
	return resp.AppendCommand(nil, args...)
}

// victims returns the clients that the proxy has to close after Redis has closed
// so many connections on node, and the count that the caller is told.
func (f *killFilter) victims(all *snapshot, node topology.Node, self uint64, closedByRedis int64) (ids []uint64, killed int64) {
	for i := range all.clients {
		c := &all.clients[i]
		_, hasLink := c.linkOn(node)
		closedWithLink := hasLink && !f.proxyOnly && c.id != self
		if f.matches(c) && !closedWithLink && (c.id != self || !f.skipSelf) {
			ids = append(ids, c.id)
		}
	}
	for hidden, user := range all.hidden {
		if !f.proxyOnly && f.normal && hidden.Node == node && (f.user == nil || *f.user == user) {
			closedByRedis-- // that was a link, not a client
		}
	}
	return ids, int64(len(ids)) + max(closedByRedis, 0)
}
