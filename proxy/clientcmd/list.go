package clientcmd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// Info answers CLIENT INFO from the client's dedicated link, whose id it has then been told.
func (*Directory) Info(t *task.Task, r *request.Request) {
	t.Drain()
	link := t.ClientLink(route.PinAdmin)
	t.Router().Pins.Add(route.PinClientID)
	self := describeSelf(t)
	t.Answer(editRows(t.Ask(link, r.Raw), self.patch, ""))
}

// List answers CLIENT LIST with the proxy's clients in place of its links.
func (d *Directory) List(t *task.Task, r *request.Request) {
	t.Drain()
	link := t.ClientLink(route.PinAdmin)
	args, byID := slices.Clone(r.Args), len(r.Args) > 3 && command.IsOption(r.Args[2], "ID")
	byLink := map[int64]*description{}
	var sharing strings.Builder
	for _, c := range d.snapshot(t).clients {
		linkID, hasLink := c.linkOn(link.Node)
		if hasLink {
			byLink[linkID] = &c
		}
		switch {
		case !c.isAskedFor(r.Args[2:]):
		case !hasLink:
			sharing.WriteString(c.row())
		case byID: // Redis knows it by another id
			args = append(args, strconv.AppendInt(nil, linkID, 10))
		}
	}

	asked := t.Env().Now()
	reply := t.Ask(link, resp.AppendCommand(nil, args...))
	ours := d.linksListedSince(t, link.Node, asked)
	t.Answer(editRows(reply, func(row string) string {
		id, _ := strconv.ParseInt(fieldOf(row, "id"), 10, 64)
		switch {
		case byLink[id] != nil:
			return byLink[id].patch(row)
		case ours[upstream.Connection{Node: link.Node, ID: id}], ours[upstream.Connection{Node: link.Node, Addr: fieldOf(row, "addr")}]:
			return ""
		}
		return row
	}, sharing.String()))
}

// isAskedFor applies the filter of a CLIENT LIST, as far as the proxy knows it.
func (c *description) isAskedFor(filter [][]byte) bool {
	if len(filter) > 1 && command.IsOption(filter[0], "ID") {
		id := strconv.FormatUint(c.id, 10)
		return slices.ContainsFunc(filter[1:], func(arg []byte) bool { return string(arg) == id })
	}
	normal := len(filter) == 2 && command.IsOption(filter[0], "TYPE") && command.IsOption(filter[1], "NORMAL")
	return len(filter) == 0 || normal && !c.subscribed
}

// editRows returns a reply with each of its rows edited, and more after them. An error stays as it is.
func editRows(reply resp.Value, edit func(row string) string, more string) []byte {
	if reply.Type != '$' && reply.Type != '=' {
		return reply.Raw
	}
	var rows strings.Builder
	text := string(reply.Text)
	if reply.Type == '=' {
		const format = "txt:"
		rows.WriteString(format)
		text = strings.TrimPrefix(text, format)
	}
	for row := range strings.Lines(text) {
		rows.WriteString(edit(row))
	}
	edited := redcon.AppendBulkString(nil, rows.String()+more)
	edited[0] = reply.Type
	return edited
}

// fieldOf returns the value of one field in a row.
func fieldOf(row, name string) string {
	for field := range strings.FieldsSeq(row) {
		if key, value, _ := strings.Cut(field, "="); key == name {
			return value
		}
	}
	return ""
}

// patch makes the row of a client's dedicated link describe the client.
func (c *description) patch(row string) string {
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
func (c *description) row() string {
	flags := "N"
	if c.identity.NoTouch {
		flags = "T"
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 ssub=0 multi=-1 "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd=%s user=%s redir=-1 resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.addr, c.local, c.name, c.age, c.idle, flags, c.identity.DB, c.command,
		cmp.Or(c.identity.User, upstream.DefaultUser), c.identity.Protocol, c.library, c.version)
}
