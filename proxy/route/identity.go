package route

import (
	"time"

	"github.com/respguard/respguard/proxy/upstream"
)

// Group is the links of the clients that have this client's identity.
func (r *Router) Group() *upstream.Group { return r.group }

// Identity is the client's login, database and protocol, as Redis has confirmed them.
func (r *Router) Identity() upstream.Identity { return r.group.Identity }

// LoggedOut reports whether Redis is waiting for the client's password.
func (r *Router) LoggedOut() bool { return r.group.Kind == upstream.LoggedOut }

// LockedOut reports whether Redis lets in no more connections with the client's login.
func (r *Router) LockedOut() bool { return r.lockedOut }

// SwitchTo moves the client to the group of an identity that Redis has confirmed.
func (r *Router) SwitchTo(identity upstream.Identity) {
	group := r.env.Links.Group(identity)
	group.Join()
	if r.group != nil {
		r.group.Leave()
	}
	r.group, r.joined, r.lockedOut = group, r.env.Now(), false
}

// UseDB follows a SELECT on the client's dedicated link.
func (r *Router) UseDB(db int) {
	identity := r.group.Identity
	identity.DB = db
	r.SwitchTo(identity)
}

// UseNoTouch follows a CLIENT NO-TOUCH on the client's dedicated link.
func (r *Router) UseNoTouch(on bool) {
	identity := r.group.Identity
	identity.NoTouch = on
	r.SwitchTo(identity)
}

// SharesSince reports whether the client has been in group since the given
// time, and has no dedicated link that would show whether its login still stands.
func (r *Router) SharesSince(group *upstream.Group, since time.Time) bool {
	return r.group == group && !r.joined.After(since) && len(r.dedicated) == 0
}

// pendingSelects is the SELECTs in flight on a client's dedicated link.
type pendingSelects struct {
	count int
	db    int // what the last of them asks for
}

// DB is the database of the client's next command, outside a transaction. While a
// SELECT is in flight, it is the one that the proxy expects.
func (r *Router) DB() int {
	if r.selects.count > 0 {
		return r.selects.db
	}
	return r.group.DB
}

// Selecting reports whether a SELECT is in flight, so that the Identity may be about to change.
func (r *Router) Selecting() bool { return r.selects.count > 0 }

// NoteSelectSent records a SELECT on a dedicated link.
func (r *Router) NoteSelectSent(db int) { r.selects = pendingSelects{r.selects.count + 1, db} }

// NoteSelectAnswered follows its reply. The link will go back to the group of its new database.
func (r *Router) NoteSelectAnswered(link *upstream.Link, db int, succeeded bool) {
	r.selects.count--
	if succeeded {
		r.UseDB(db)
		link.MoveTo(r.group)
	}
}
