package hits

import (
	"cmp"
	"net"
	"strings"
	"time"

	"github.com/respguard/respguard/rules"
)

// Limits of one record.
const (
	maxUses      = 12 // pairs of rule and command
	maxSenders   = 8  // for each use
	maxAddresses = 4  // for each sender
)

// MaxNameBytes is how much of a client's name, library or user is kept.
const MaxNameBytes = 128

// Kind says what an entry's name is the name of.
type Kind string

// The kinds.
const (
	KindKey     Kind = "key"
	KindGlob    Kind = "glob"    // the argument of KEYS or of SCAN's MATCH
	KindScript  Kind = "script"  // a script's SHA or a function's name
	KindCommand Kind = "command" // the hit is about the command; its key need not be big
)

var kindOf = [...]Kind{rules.BigKey: KindKey, rules.Pattern: KindGlob, rules.Script: KindScript, rules.AnyKey: KindCommand}

// subject is what a record is about: a key, or a pattern of keys.
type subject struct {
	name string
	db   int
	kind Kind
}

// record is what is known about a subject from the hits of one class.
type record struct {
	subject
	pattern     string
	truncated   bool
	shard       string
	hits        uint64
	served      int64
	actions     [len(actionNames)]uint64
	first, last time.Time
	uses        top[useID, use]

	facts
	lookup lookupState
}

type useID struct {
	Label
	command string
}

type use struct {
	hits            uint64
	served          int64
	elements, bytes int64         // the largest seen
	duration        time.Duration // the longest
	scriptKey       string        // of the latest hit
	cost            rules.Cost
	key             string // the first seen
	manyKeys        bool
	senders         top[senderID, sender]
}

// senderID tells applications apart. The copies of one differ by address.
type senderID struct {
	name, library, user string
	origin              Origin
}

type sender struct {
	hits  uint64
	hosts top[string, uint64]
}

// add counts a row's hits. host is that of its client.
func (rec *record) add(r *row, host string, now time.Time) {
	if rec.hits == 0 {
		rec.first = now
	}
	rec.last = now
	rec.hits += r.count
	rec.served += r.Served
	rec.actions[r.Action] += r.count
	rec.shard = cmp.Or(r.Shard, rec.shard)
	rec.truncated = rec.truncated || r.truncated

	u := rec.uses.count(useID{r.label(), r.Command}, r.count, maxUses)
	if u.hits == 0 {
		u.key = string(r.Key)
	}
	u.manyKeys = u.manyKeys || r.truncated || u.key != string(r.Key)
	u.hits += r.count
	u.served += r.Served
	u.elements, u.bytes = max(u.elements, r.Elements), max(u.bytes, r.Bytes)
	u.cost, u.duration = u.cost.Max(r.Cost), max(u.duration, r.Duration)
	if u.scriptKey != string(r.ScriptKey) {
		u.scriptKey = string(r.ScriptKey)
	}

	s := u.senders.count(r.Client.senderID(), r.count, maxSenders)
	s.hits += r.count
	*s.hosts.count(host, r.count, maxAddresses) += r.count
}

// score favours what is big, hit often, and hit lately.
func (rec *record) score(now time.Time) float64 {
	const bytesPerElement = 16
	size := max(float64(rec.bytes), float64(rec.elements)*bytesPerElement, 1)
	return float64(rec.hits) * size / (now.Sub(rec.last) + time.Minute).Seconds()
}

// hostOf drops an address's port, which is new for each connection.
func hostOf(addr string) string {
	if host, _, err := net.SplitHostPort(addr); err == nil {
		return host
	}
	return addr
}

// shorten bounds the names that a client chose.
func (c *Client) shorten() {
	for _, name := range [...]*string{&c.Name, &c.Library, &c.User} {
		if len(*name) > MaxNameBytes {
			*name = strings.Clone((*name)[:MaxNameBytes])
		}
	}
}
