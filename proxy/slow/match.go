package slow

import (
	"maps"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

const (
	// linkTime is how long a link is remembered after its last late call.
	linkTime = time.Minute
	// maxAskedLinks bounds the links whose addresses are asked for in one round.
	maxAskedLinks = 1024
)

// stall is a command that ran for too long.
type stall struct {
	duration time.Duration
	// entry is nil for a transaction of short commands, and call for a command that has not come through this proxy.
	entry *entry
	call  *call

	spec *command.Spec
	args [][]byte
	db   int
	// firstKey is set for a transaction.
	firstKey []byte
}

// position is a request's place among all those of its link.
type position struct {
	seq   uint64
	index int
}

func (p position) after(other position) bool {
	return p.seq > other.seq || p.seq == other.seq && p.index > other.index
}

// linkState is what is known of a link that has had late calls.
type linkState struct {
	// seenAs is its address by Redis, where NAT has changed that.
	seenAs string
	asked  bool
	// matched is the last of its requests that has had an entry. Redis runs them in order, so a later
	// entry is for a later request.
	matched position
	used    time.Time
}

// matcher finds the request behind each entry of one node's log.
type matcher struct {
	links map[linkID]*linkState
	// direct is set once Redis has shown that it sees the links' own addresses.
	direct bool
	// busyUntil is the earliest time at which the last matched command can have ended.
	busyUntil time.Time
}

// match returns a stall for each entry above maxTime. The calls of each link must be in order, and may
// be there twice. lookUp asks Redis for the addresses of connections.
func (m *matcher) match(entries []*entry, calls []*call, maxTime time.Duration, lookUp func(ids []int64) map[int64]string) (stalls []stall) {
	prepared := false
	for i, e := range entries {
		if e.duration <= maxTime || !e.hasClient() {
			continue
		}
		if !prepared {
			prepared = true
			m.prepare(calls, lookUp)
		}
		script := enclosingScript(entries[i:])
		s, found := m.find(e, script, calls, m.busyUntil)
		if !found { // a module's time in the background counts in its duration, and may overlap another's
			s, found = m.find(e, script, calls, time.Time{})
		}
		switch {
		case found:
			m.busyUntil = latest(m.busyUntil, s.call.sent).Add(e.duration)
			if m.busyUntil.After(s.call.noted) {
				m.busyUntil = s.call.noted
			}
		case script != nil, e.mayBeOld:
			continue
		default:
			s = stall{duration: e.duration, entry: e, spec: e.spec, args: e.args}
		}
		stalls = append(stalls, s)
	}
	return stalls
}

// prepare gives each link of the calls its state, and finds out how Redis sees it.
func (m *matcher) prepare(calls []*call, lookUp func(ids []int64) map[int64]string) {
	now := time.Now()
	if m.links == nil {
		m.links = map[linkID]*linkState{}
	}
	var unknown []linkID
	var ids []int64
	for _, c := range calls {
		state := m.links[c.link]
		if state == nil {
			state = &linkState{}
			m.links[c.link] = state
		}
		state.used = now
		if !m.direct && !state.asked && c.link.addr != "" && c.link.clientID != 0 && len(ids) < maxAskedLinks {
			state.asked, unknown, ids = true, append(unknown, c.link), append(ids, c.link.clientID)
		}
	}
	maps.DeleteFunc(m.links, func(_ linkID, state *linkState) bool { return now.Sub(state.used) > linkTime })
	if len(ids) == 0 {
		return
	}
	addresses := lookUp(ids)
	for _, link := range unknown {
		m.links[link].seenAs = addresses[link.clientID]
		m.direct = m.direct || addresses[link.clientID] == link.addr
	}
}

// mayCarry reports whether the entry's connection can be the call's link.
func (m *matcher) mayCarry(c *call, e *entry) bool {
	switch state := m.links[c.link]; {
	case state != nil && state.seenAs != "":
		return e.addr == state.seenAs
	case e.addr == c.link.addr:
		return true
	case m.direct:
		return false
	}
	// The address says nothing. A link has no name, or that of its client.
	return (c.link.addr != "" || !e.cameByTCP()) && (e.name == "" || e.name == c.fullName)
}

// find returns the first request that can be the entry's, having begun no earlier than start. If the
// entry may be a call of script's, the request must come before that script.
func (m *matcher) find(e, script *entry, calls []*call, start time.Time) (_ stall, found bool) {
	for _, c := range calls {
		state := m.links[c.link]
		if c.seq < state.matched.seq || !c.hadTime(start, e.duration) || !m.mayCarry(c, e) {
			continue
		}
		for r := range c.requests() {
			switch at := (position{c.seq, r.index}); {
			case !at.after(state.matched):
			case script != nil && script.shows(c, r):
				return stall{}, false
			case e.shows(c, r):
				state.matched, m.direct = at, m.direct || e.addr == c.link.addr
				return stall{duration: e.duration, entry: e, call: c, spec: r.spec, args: slices.Clone(r.Args), db: r.db}, true
			}
		}
	}
	return stall{}, false
}
