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
	"github.com/respguard/respguard/internal/insight/draft"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/tools/listing"
)

const maxNamedClients = 3

// scope is what an exemption matches.
type scope struct {
	rule, command, key, user string
	db                       int
}

// WriteExemptions prints, as a config file, the exemptions that would let through
// every command of the refusals. Each is as narrow as the hits allow, but names
// no client or address, since those change from one deployment to the next.
func (r *Refusals) WriteExemptions(w io.Writer) error {
	var list bytes.Buffer
	written := map[scope]bool{}
	for i := range r.patterns {
		e := &r.patterns[i]
		for j := range e.Uses {
			use := &e.Uses[j]
			for _, user := range usersOf(use) {
				if s := (scope{use.Rule, use.Command, keyGlob(e, use), user, e.DB}); !written[s] {
					written[s] = true
					s.write(&list, reason(use))
				}
			}
		}
	}
	header := "# The policy in force would refuse none of the commands seen.\nexemptions: []\n"
	if len(written) > 0 {
		header = "# These let through what the policy in force would refuse, of the commands seen up to " + r.time.UTC().Format(time.RFC3339) + ".\n" +
			"# Add them to those that you have. Each lets Redis stall again: narrow it with client_name, max_elements or until.\nexemptions:\n"
	}
	if r.estimated {
		header = "# A proxy of the first release does not record what a command cost, or that it was inside MULTI.\n" +
			"# Its hits were judged by their keys' sizes, and as if paginate could answer them.\n" + header
	}
	if _, err := io.WriteString(w, header+list.String()); err != nil {
		return err
	}
	if r.unlisted > 0 {
		return fmt.Errorf("the list may be incomplete: %s came too fast, or in too many patterns, for a proxy to list", english.Plural(int(r.unlisted), "refusal", ""))
	}
	return nil
}

func (s scope) write(out *bytes.Buffer, reason string) {
	fmt.Fprintf(out, "  - rule: %q\n    command: %q\n", s.rule, s.command)
	if s.key != "" {
		fmt.Fprintf(out, "    key: %q\n", s.key)
	}
	if s.user != "" {
		fmt.Fprintf(out, "    user: %q\n", s.user)
	}
	fmt.Fprintf(out, "    db: %d\n    reason: %q\n", s.db, draft.Storable(reason))
}

// keyGlob is globOf as a config file can hold it, or "" where no key can be matched.
func keyGlob(e *hits.Entry, use *hits.Use) string {
	// A command passes only if all its keys are exempt, and a hit names only the big ones.
	oneKey := e.Kind == hits.KindKey && takesOneKey(use.Command)
	if !oneKey && e.Kind != hits.KindGlob && use.Rule != config.RuleSlow { // that rule matches only the name in its hit
		return ""
	}
	return draft.StorableGlob(globOf(e, use))
}

// usersOf returns the users behind a use, or "" for anyone if that is not certain.
func usersOf(use *hits.Use) []string {
	var users []string
	for _, sender := range use.Clients {
		users = append(users, cmp.Or(keyname.Parse(sender.User), "default"))
	}
	inexact := func(user string) bool { return !draft.IsExactUser(user) }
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
		text += ", up to " + listing.Bytes(use.Bytes).String()
	}
	return text
}
