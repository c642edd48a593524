package hitreport

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/respguard/respguard/internal/command"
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
	fmt.Fprintf(out, "    db: %d\n    reason: %q\n", s.db, storable(reason))
}

// keyGlob returns a glob for every key of a pattern that a use touched: the key
// itself if there was only one, and "" where no key can be matched.
func keyGlob(e *hits.Entry, use *hits.Use) string {
	// A command passes only if all its keys are exempt, and a hit names only the big ones.
	specs := command.Named(use.Command)
	oneKey := e.Kind == hits.KindKey && len(specs) == 1 && specs[0].Flags.Has(command.SingleKey)
	if !oneKey && e.Kind != hits.KindGlob {
		return ""
	}
	glob := keyname.Parse(e.Pattern)
	if use.OnlyKey != nil {
		glob = escapeGlob(keyname.Parse(*use.OnlyKey))
	}
	if glob != "" && strings.TrimSpace(glob) == "" {
		glob = `\` + glob // a blank setting is an error
	}
	return storable(glob)
}

// storable puts * for what a config file cannot hold: invalid UTF-8, and the
// character that stands in for it.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "*"), string(utf8.RuneError), "*")
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace

// usersOf returns the users behind a use, or "" for anyone if that is not certain.
func usersOf(use *hits.Use) []string {
	var users []string
	for _, sender := range use.Clients {
		users = append(users, cmp.Or(keyname.Parse(sender.User), "default"))
	}
	inexact := func(user string) bool {
		return len(user) >= hits.MaxNameBytes || storable(user) != user || strings.TrimSpace(user) == ""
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
