package hitreport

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

	"github.com/respguard/respguard/internal/hits"
	"github.com/respguard/respguard/internal/keyname"
	"github.com/respguard/respguard/internal/report"
)

const maxNamedClients = 3

// scope is what an exemption matches.
type scope struct {
	rule, command, key, user string
	db                       int
}

// WriteExemptions prints, as a config file, the exemptions that would let through
// every command that was or would be blocked. Each is as narrow as the hits allow,
// but names no client or address, since those change from one deployment to the next.
func (r *Report) WriteExemptions(w io.Writer) error {
	var list bytes.Buffer
	written := map[scope]bool{}
	for i := range r.Patterns {
		e := &r.Patterns[i]
		for j := range e.Uses {
			use := &e.Uses[j]
			for _, user := range usersOf(use) {
				if s := (scope{use.Rule, use.Command, keyGlob(e, use), user, e.DB}); use.Action.Refuses() && !written[s] {
					written[s] = true
					s.write(&list, reason(use))
				}
			}
		}
	}
	header := "# Nothing was or would be blocked.\nexemptions: []\n"
	if len(written) > 0 {
		header = "# These let through what was or would be blocked up to " + r.Time.UTC().Format(time.RFC3339) + ".\n" +
			"# Each lets Redis stall again: narrow it with client_name, max_elements or until.\nexemptions:\n"
	}
	if _, err := io.WriteString(w, header+list.String()); err != nil {
		return err
	}
	if n := r.unlistedRefusals(r.rows(View{ByPattern: true})); n > 0 {
		return fmt.Errorf("the list may be incomplete: %s came too fast, or in too many patterns, for a proxy to list", english.Plural(int(n), "refusal", ""))
	}
	return nil
}

func (s scope) write(out *bytes.Buffer, reason string) {
	// For valid UTF-8, Go's quoting is also YAML's.
	fmt.Fprintf(out, "  - rule: %q\n    command: %q\n", s.rule, s.command)
	if s.key != "" {
		fmt.Fprintf(out, "    key: %q\n", s.key)
	}
	if s.user != "" {
		fmt.Fprintf(out, "    user: %q\n", s.user)
	}
	fmt.Fprintf(out, "    db: %d\n    reason: %q\n", s.db, reason)
}

// keyGlob returns a glob for every key of a pattern that a use touched: the key
// itself if there was only one, and "" where no key can be matched.
func keyGlob(e *hits.Entry, use *hits.Use) string {
	if e.Kind == hits.KindScript {
		return ""
	}
	glob := keyname.Parse(e.Pattern)
	if use.OnlyKey != nil {
		glob = escapeGlob(keyname.Parse(*use.OnlyKey))
	}
	if glob != "" && strings.TrimSpace(glob) == "" {
		glob = `\` + glob // a blank setting is an error
	}
	return strings.ToValidUTF8(glob, "*") // YAML cannot hold such bytes
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace

// usersOf returns the users behind a use, or "" for anyone if that is not certain.
func usersOf(use *hits.Use) []string {
	var users []string
	for _, sender := range use.Clients {
		users = append(users, sender.User)
	}
	inexact := func(user string) bool {
		return user == "" || len(user) >= hits.MaxNameBytes || strings.ContainsAny(user, `\*?[]`)
	}
	if len(users) == 0 || unlistedHits(use) > 0 || slices.ContainsFunc(users, inexact) {
		return []string{""}
	}
	slices.Sort(users)
	return slices.Compact(users)
}

func reason(use *hits.Use) string {
	var clients []string
	for _, sender := range use.Clients[:min(len(use.Clients), maxNamedClients)] {
		if len(sender.Addresses) > 0 {
			clients = append(clients, cmp.Or(sender.Name, sender.Addresses[0].Host))
		}
	}
	text := fmt.Sprintf("%s from %s", english.Plural(int(use.Hits), "hit", ""), strings.Join(clients, ", "))
	switch {
	case use.Elements > 0:
		text += ", up to " + humanize.Comma(use.Elements) + " elements"
	case use.Bytes > 0:
		text += ", up to " + report.Bytes(use.Bytes).String()
	}
	return text
}
