package permission

import (
	"maps"
	"time"

	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// maxRemembered bounds a cache. A full one starts again.
	maxRemembered = 8192
	// denialLife is how long a question that Redis has denied is not asked again, to keep ACL LOG readable.
	denialLife = 5 * time.Second
	// restrictionLife is the same for a way of asking, and the longest that anything is remembered.
	restrictionLife = time.Minute
)

// topic is a kind of thing that Redis has told about a user.
type topic uint8

const (
	aboutRequest topic = iota // by the request's hash
	aboutCommand              // on any key, by the command's ID
	aboutRename               // the same, for a command and its new name together
	aboutDB                   // by its number

	// The rest say that one way of asking is of no use for now.
	renameDependsOnKey // by the command's ID
	notUnrestricted
	mayNotMulti
	noSpareLink
	noDryRun
)

type subject struct {
	who   upstream.Identity
	topic topic
	id    uint64
}

type remembered struct {
	Answer
	asked time.Time
}

// cache remembers, briefly, what Redis has said that users may do.
type cache struct {
	clock   transport.Loop
	answers map[subject]remembered
}

// recall returns an answer that was asked for less than maxAge ago, or else no answer.
func (c *cache) recall(about subject, maxAge time.Duration) Answer {
	if answer := c.answers[about]; c.clock.Now().Sub(answer.asked) < maxAge {
		return answer.Answer
	}
	return Answer{}
}

func (c *cache) remember(about subject, answer Answer, asked time.Time) {
	if c.answers == nil || len(c.answers) >= maxRemembered {
		c.answers = map[subject]remembered{}
	}
	c.answers[about] = remembered{answer, asked}
}

// note and noted are remember and recall for a plain fact.
func (c *cache) note(about subject) { c.remember(about, granted, c.clock.Now()) }

func (c *cache) noted(about subject, maxAge time.Duration) bool { return c.recall(about, maxAge).known }

// Forget drops every answer, since users or their permissions have changed.
func (c *Checker) Forget() { c.cache.answers = nil }

// Trim drops the answers that are too old for any use.
func (c *Checker) Trim() {
	now := c.cache.clock.Now()
	maps.DeleteFunc(c.cache.answers, func(_ subject, answer remembered) bool { return now.Sub(answer.asked) > restrictionLife })
}

func dbSubject(who upstream.Login, db int) subject {
	return subject{upstream.Identity{Login: who}, aboutDB, uint64(db)}
}

// NoteSelect records the outcome of a SELECT.
func (c *Checker) NoteSelect(who upstream.Login, db int, succeeded bool) {
	if succeeded {
		c.cache.note(dbSubject(who, db))
	} else {
		delete(c.cache.answers, dbSubject(who, db))
	}
}

// MaySelect reports whether Redis has lately let this login select db.
func (c *Checker) MaySelect(who upstream.Login, db int) bool {
	return c.cache.noted(dbSubject(who, db), restrictionLife)
}
