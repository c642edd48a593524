package session

import (
	"maps"
	"time"

	"github.com/respguard/respguard/proxy/transport"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxRememberedAnswers bounds a loop's permissionCache. A full one starts again.
const maxRememberedAnswers = 8192

// selectLife is how long a SELECT that has succeeded is expected to succeed again.
const selectLife = time.Minute

// topic is a kind of thing that Redis has told about a user.
type topic uint8

const (
	aboutRequest topic = iota // by the request's hash
	aboutCommand              // on any key, by the command's ID
	aboutRename               // the same for a command and its new name together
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
	permission
	asked time.Time
}

// permissionCache remembers, briefly, what Redis has said that users may do.
type permissionCache struct {
	loop    transport.Loop
	answers map[subject]remembered
}

// recall returns an answer that was asked for less than maxAge ago, or one that is not known.
func (c *permissionCache) recall(about subject, maxAge time.Duration) permission {
	if answer := c.answers[about]; c.loop.Now().Sub(answer.asked) < maxAge {
		return answer.permission
	}
	return permission{}
}

func (c *permissionCache) remember(about subject, answer permission, asked time.Time) {
	if c.answers == nil || len(c.answers) >= maxRememberedAnswers {
		c.answers = map[subject]remembered{}
	}
	c.answers[about] = remembered{answer, asked}
}

func (c *permissionCache) forget() { c.answers = nil }

func (c *permissionCache) dropOlderThan(age time.Duration) {
	maps.DeleteFunc(c.answers, func(_ subject, answer remembered) bool { return c.loop.Now().Sub(answer.asked) > age })
}

// note and noted are remember and recall for a plain fact.
func (c *permissionCache) note(about subject) { c.remember(about, granted, c.loop.Now()) }

func (c *permissionCache) noted(about subject, maxAge time.Duration) bool {
	return c.recall(about, maxAge).known
}

func dbSubject(who upstream.Identity, db int) subject {
	return subject{upstream.Identity{Login: who.Login}, aboutDB, uint64(db)}
}

func (c *permissionCache) noteSelect(who upstream.Identity, db int, succeeded bool) {
	if succeeded {
		c.note(dbSubject(who, db))
	} else {
		delete(c.answers, dbSubject(who, db))
	}
}

func (c *permissionCache) maySelect(who upstream.Identity, db int) bool {
	return c.noted(dbSubject(who, db), selectLife)
}
