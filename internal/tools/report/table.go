package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/tools/listing"
)

const maxAdvised = 10

// View says which rows a table has.
type View struct {
	ByPattern bool
	Limit     int // rows of the text table; 0 for all
}

// row is one client's use of one command on one key or pattern.
type row struct {
	entry  *hits.Entry
	use    *hits.Use
	sender hits.Sender // with only Hits set for the clients that are not listed
}

// rows returns the gravest first, and then the most frequent.
func (r *Report) rows(view View) []row {
	entries := r.Keys
	if view.ByPattern {
		entries = r.Patterns
	}
	var rows []row
	for i := range entries {
		e := &entries[i]
		for j := range e.Uses {
			use := &e.Uses[j]
			for _, sender := range use.Clients {
				rows = append(rows, row{e, use, sender})
			}
			if n := unlistedHits(use); n > 0 {
				rows = append(rows, row{e, use, hits.Sender{Hits: n}})
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(a.use.Action.Compare(b.use.Action), cmp.Compare(b.sender.Hits, a.sender.Hits))
	})
	return rows
}

// unlistedHits counts the hits of clients that the proxy had no room to list.
func unlistedHits(use *hits.Use) uint64 {
	n := use.Hits
	for _, sender := range use.Clients {
		n -= min(sender.Hits, n)
	}
	return n
}

// WriteCSV prints every row.
func (r *Report) WriteCSV(w io.Writer, view View) error {
	table := listing.Table{Columns: []string{
		"action", "rule", "command", "key", "db", "type", "elements", "bytes", "ttl_ms", "hits",
		"client_name", "library", "user", "addresses", "shard", "first_seen", "last_seen", "advice",
		"duration_ms", "script_key", "origin",
	}}
	for _, x := range r.rows(view) {
		e := x.entry
		var ttl any
		if e.TTLMillis != nil {
			ttl = listing.TTL(*e.TTLMillis)
		}
		table.Rows = append(table.Rows, append(x.subjectCells(), ttl, x.sender.Hits,
			x.sender.Name, x.sender.Library, x.sender.User, strings.Join(x.hosts(), " "), e.Shard, e.FirstSeen, e.LastSeen, strings.Join(e.Advice, " "),
			listing.Known(x.use.DurationMillis), listing.Known(listing.Key(keyname.Parse(x.use.ScriptKey))), string(x.sender.Origin)))
	}
	return table.WriteCSV(w)
}

func (x row) subjectCells() []any {
	e := x.entry
	return []any{
		x.use.Action, x.use.Rule, x.use.Command, listing.Key(keyname.Parse(e.Key)), e.DB,
		listing.Known(e.Type), listing.Known(e.Elements), listing.Known(listing.Bytes(e.Bytes)),
	}
}

// isSlow is false for the duration of a wait for a throttle.
func (x row) isSlow() bool { return x.use.DurationMillis > 0 && x.use.Rule != config.RuleThrottle }

func (x row) slowest() any {
	if !x.isSlow() {
		return nil
	}
	return fmt.Sprintf("%.0f ms", x.use.DurationMillis)
}

func (x row) hosts() []string {
	var hosts []string
	for _, a := range x.sender.Addresses {
		hosts = append(hosts, a.Host)
	}
	return hosts
}

// WriteText prints the totals, the table and advice, for people.
func (r *Report) WriteText(w io.Writer, view View) error {
	var out bytes.Buffer
	r.writeSummary(&out)
	all := r.rows(view)
	shown := all
	if view.Limit > 0 {
		shown = all[:min(len(all), view.Limit)]
	}
	if len(shown) > 0 {
		out.WriteByte('\n')
		if err := textTable(shown, view).WriteText(&out); err != nil {
			return err
		}
	}
	if left := len(all) - len(shown); left > 0 {
		fmt.Fprintf(&out, "... and %s: use --limit 0 for all, or --by pattern.\n", english.Plural(left, "more row", ""))
	}
	if n := r.unlistedRefusals(all); n > 0 {
		fmt.Fprintf(&out, "Refusals on more keys than a proxy lists: %s. The log counts them too, and --by pattern covers more.\n", humanize.Comma(int64(n)))
	}
	writeAdvice(&out, shown)
	_, err := out.WriteTo(w)
	return err
}

func (r *Report) writeSummary(out *bytes.Buffer) {
	var counts []string
	for _, action := range hits.Actions() {
		if n := r.Count(action); n > 0 {
			counts = append(counts, humanize.Comma(int64(n))+" "+action.String())
		}
	}
	fmt.Fprintf(out, "%s since %s: %s\n", english.Plural(len(r.Proxies), "proxy", "proxies"),
		r.Since.UTC().Format(time.RFC3339), cmp.Or(strings.Join(counts, ", "), "no hits"))
}

func textTable(rows []row, view View) listing.Table {
	name := "key"
	if view.ByPattern {
		name = "pattern"
	}
	table := listing.Table{Columns: []string{"action", "rule", "command", name, "db", "type", "elements", "size", "hits", "client", "user", "from"}}
	anySlow := slices.ContainsFunc(rows, row.isSlow)
	if anySlow {
		table.Columns = append(table.Columns, "slowest")
	}
	for _, x := range rows {
		client, hosts := cmp.Or(x.sender.Name, x.sender.Library), x.hosts()
		switch {
		case len(hosts) == 0:
			client = "(others)"
		case len(hosts) > 2:
			hosts = append(hosts[:2], "...")
		}
		if x.sender.Origin != "" {
			hosts = append(hosts, "("+string(x.sender.Origin)+")")
		}
		cells := append(x.subjectCells(), x.sender.Hits, listing.Known(client), listing.Known(x.sender.User), listing.Known(strings.Join(hosts, " ")))
		if anySlow {
			cells = append(cells, x.slowest())
		}
		table.Rows = append(table.Rows, cells)
	}
	return table
}

// unlistedRefusals counts the hits that were or would be refused, yet are in no row.
func (r *Report) unlistedRefusals(rows []row) uint64 {
	n := r.Count(hits.Blocked) + r.Count(hits.WouldBlock)
	for _, x := range rows {
		if x.use.Action.Refuses() {
			n -= min(x.sender.Hits, n)
		}
	}
	return n
}

// writeAdvice advises on the first few patterns, each through its first key.
func writeAdvice(out *bytes.Buffer, rows []row) {
	advised := map[string]bool{}
	for _, x := range rows {
		e := x.entry
		if len(e.Advice) == 0 || advised[e.Pattern] || len(advised) == maxAdvised {
			continue
		}
		advised[e.Pattern] = true
		title := e.Key
		if e.Kind != hits.KindKey {
			title = x.use.Command + " " + title
		}
		fmt.Fprintf(out, "\n%s\n", keyname.Printable(title))
		for _, line := range e.Advice {
			fmt.Fprintf(out, "  %s\n", keyname.Printable(line))
		}
	}
}
