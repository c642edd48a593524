package session

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

// closeLag is how long Redis may go on listing a link that the proxy has closed.
const closeLag = 500 * time.Millisecond

// clientInfo is a session as other loops may see it.
type clientInfo struct {
	label
	id                  uint64
	addr, local, user   string
	db, protocol        int
	age, idle           int64
	command             string
	subscribed, noTouch bool
	links               []upstream.Connection
	// showsLinkID: the client has been, or may have been, told its link's id as its own.
	showsLinkID bool
}

// census is the proxy's clients, and the links that stand for none of them.
type census struct {
	clients []clientInfo
	hidden  map[upstream.Connection]string // to the user
}

func (s *Session) info() clientInfo {
	now := s.hub.loop.Now()
	c := clientInfo{
		label: s.label, id: s.id, addr: s.peer(), local: s.conn.Local(), user: s.group.User, db: s.group.DB, protocol: s.group.Protocol,
		age: int64(now.Sub(s.opened).Seconds()), idle: int64(now.Sub(s.active).Seconds()), command: "NULL", noTouch: s.group.NoTouch,
		showsLinkID: s.needs&lastingNeeds != 0 && !s.hub.links.Routes().Cluster,
	}
	if s.lastCommand >= 0 {
		c.command = command.All()[s.lastCommand].ServerName()
	}
	for _, own := range s.own {
		if own.link.Ready() {
			c.links = append(c.links, own.link.Connection())
			c.subscribed = c.subscribed || own.link.Subscribed()
		}
	}
	return c
}

func (e *errand) takeCensus() *census {
	c := &census{hidden: map[upstream.Connection]string{}}
	e.onEveryLoop(func(h *Hub) {
		for link := range h.links.Links() {
			if link.Ready() {
				c.hidden[link.Connection()] = link.User
			}
		}
		for _, s := range h.sessions {
			info := s.info()
			for _, link := range info.links {
				delete(c.hidden, link)
			}
			c.clients = append(c.clients, info)
		}
	})
	slices.SortFunc(c.clients, func(a, b clientInfo) int { return cmp.Compare(a.id, b.id) })
	return c
}

// awaitOpeningLinks waits until the links to node that any loop has begun to open are ready or have
// failed. Redis knows a link before the proxy knows its id.
func (e *errand) awaitOpeningLinks(node topology.Node) {
	const retry = time.Millisecond
	began := e.hub.loop.Now()
	for {
		opening := false
		e.onEveryLoop(func(h *Hub) { opening = opening || h.links.Opening(node, began) })
		if !opening || e.hub.loop.Now().Sub(began) > e.hub.config.Timeouts.Connect {
			return
		}
		e.sleep(retry)
	}
}

// linksListedSince returns the proxy's links that a CLIENT LIST, sent to node at
// the given time and answered by now, may show.
func (e *errand) linksListedSince(node topology.Node, asked time.Time) map[upstream.Connection]bool {
	e.awaitOpeningLinks(node)
	links := map[upstream.Connection]bool{}
	e.onEveryLoop(func(h *Hub) {
		for link := range h.links.Links() {
			links[link.Connection()] = true
		}
		for _, link := range h.links.ClosedSince(asked.Add(-closeLag)) {
			links[link] = true
		}
	})
	return links
}

// fieldOf returns the value of one field in a row of CLIENT LIST.
func fieldOf(row, name string) string {
	for field := range strings.FieldsSeq(row) {
		if key, value, _ := strings.Cut(field, "="); key == name {
			return value
		}
	}
	return ""
}

func (c *clientInfo) linkOn(node topology.Node) (id int64, ok bool) {
	for _, link := range c.links {
		if link.Node == node && link.ID != 0 {
			return link.ID, true
		}
	}
	return 0, false
}

// listClients answers CLIENT LIST and CLIENT INFO with the proxy's clients in place of its links.
func (e *errand) listClients(r *request) {
	e.drain()
	link := e.clientLink(needAdmin)
	var all *census
	if r.spec.Role == command.RoleClientInfo {
		e.needs |= needID
		all = &census{clients: []clientInfo{e.info()}}
	} else {
		all = e.takeCensus()
	}

	args := slices.Clone(r.Args)
	byID := len(args) > 3 && command.IsOption(args[2], "ID")
	listed := func(c *clientInfo) bool {
		if byID {
			id := strconv.FormatUint(c.id, 10)
			return slices.ContainsFunc(r.Args[3:], func(arg []byte) bool { return string(arg) == id })
		}
		return len(r.Args) == 2 || len(r.Args) == 4 && command.IsOption(r.Args[2], "TYPE") && command.IsOption(r.Args[3], "NORMAL") && !c.subscribed
	}
	byLink := map[int64]*clientInfo{}
	for i := range all.clients {
		if id, ok := all.clients[i].linkOn(link.Node); ok {
			if byLink[id] = &all.clients[i]; byID && listed(byLink[id]) {
				args = append(args, strconv.AppendInt(nil, id, 10))
			}
		}
	}

	asked := e.hub.loop.Now()
	reply := e.ask(link, resp.AppendCommand(nil, args...))
	if reply.Type != '$' && reply.Type != '=' {
		e.reply(reply.Raw)
		return
	}
	var ours map[upstream.Connection]bool
	if r.spec.Role == command.RoleClientList {
		ours = e.linksListedSince(link.Node, asked)
	}
	var rows strings.Builder
	text := string(reply.Text)
	if reply.Type == '=' {
		rows.WriteString("txt:")
		text = strings.TrimPrefix(text, "txt:")
	}
	for row := range strings.Lines(text) {
		id, _ := strconv.ParseInt(fieldOf(row, "id"), 10, 64)
		if c := byLink[id]; c != nil {
			rows.WriteString(c.patch(row))
		} else if !ours[upstream.Connection{Node: link.Node, ID: id}] && !ours[upstream.Connection{Node: link.Node, Addr: fieldOf(row, "addr")}] {
			rows.WriteString(row)
		}
	}
	for i := range all.clients {
		if _, has := all.clients[i].linkOn(link.Node); !has && r.spec.Role == command.RoleClientList && listed(&all.clients[i]) {
			rows.WriteString(all.clients[i].row())
		}
	}
	out := redcon.AppendBulkString(nil, rows.String())
	out[0] = reply.Type
	e.reply(out)
}

// patch makes the row of a client's own link describe the client.
func (c *clientInfo) patch(row string) string {
	fields := strings.Split(strings.TrimSuffix(row, "\n"), " ")
	for i, field := range fields {
		key, value, _ := strings.Cut(field, "=")
		switch key {
		case "id":
			if !c.showsLinkID {
				value = strconv.FormatUint(c.id, 10)
			}
		case "addr":
			value = c.addr
		case "laddr":
			value = c.local
		case "name":
			value = cmp.Or(value, c.name)
		case "age":
			value = strconv.FormatInt(c.age, 10)
		case "lib-name":
			value = cmp.Or(value, c.library)
		case "lib-ver":
			value = cmp.Or(value, c.version)
		}
		fields[i] = key + "=" + value
	}
	return strings.Join(fields, " ") + "\n"
}

// row describes a client that Redis does not see by itself.
func (c *clientInfo) row() string {
	flags := "N"
	if c.noTouch {
		flags = "T"
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 ssub=0 multi=-1 "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd=%s user=%s redir=-1 resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.addr, c.local, c.name, c.age, c.idle, flags, c.db, c.command, cmp.Or(c.user, upstream.DefaultUser), c.protocol, c.library, c.version)
}
