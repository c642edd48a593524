// Package hits records which client touched which big key, and what the guards
// did about it. Event loops hand hits to a Tap; a Recorder collects them into
// bounded tables and the log.
package hits

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/respguard/respguard/rules"
)

// Action is what the proxy did about a hit.
type Action uint8

// The actions. WouldBlock and WouldRewrite are those of observe mode.
const (
	Blocked Action = iota
	Rewritten
	Observed
	WouldBlock
	WouldRewrite
)

var actionNames = [...]string{"blocked", "rewritten", "observed", "would_block", "would_rewrite"}

// Actions lists every action, the gravest first.
func Actions() []Action {
	return []Action{Blocked, WouldBlock, Rewritten, WouldRewrite, Observed}
}

func (a Action) String() string { return actionNames[a] }

// Compare orders actions, the gravest first.
func (a Action) Compare(b Action) int {
	return cmp.Or(cmp.Compare(a.class(), b.class()), cmp.Compare(a, b))
}

// Refuses reports whether the command was refused, or would have been.
func (a Action) Refuses() bool { return a.class() == refusals }

// MarshalText returns the action's name.
func (a Action) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads an action's name.
func (a *Action) UnmarshalText(name []byte) error {
	i := slices.Index(actionNames[:], string(name))
	if i < 0 {
		return fmt.Errorf("unknown action %q: use %s", name, strings.Join(actionNames[:], ", "))
	}
	*a = Action(i)
	return nil
}

// class groups actions by severity. Each class has its own room in every queue, table and log
// budget, so that a flood of one cannot hide another.
type class uint8

const (
	refusals class = iota
	rewrites
	observations
	classes
)

func (a Action) class() class {
	switch a {
	case Blocked, WouldBlock:
		return refusals
	case Rewritten, WouldRewrite:
		return rewrites
	default:
		return observations
	}
}

// Client says who sent a command.
type Client struct {
	Addr, Name, Library, User string
}

// Hit is one command that met a rule or showed a big key. Key is copied; the
// strings are kept, so they must not alias a buffer.
type Hit struct {
	Action   Action
	Rule     string
	Command  string // upper case
	Key      []byte // the pattern for KEYS, the SHA for a script
	DB       int
	Type     string // "" if not known
	Elements int64  // 0 if not known
	Bytes    int64  // 0 if not known
	Served   int64  // bytes of reply that went to the client
	JSON     bool   // the value looks like JSON
	Shard    string // the node's address, on a Cluster
	Client   Client
	Cost     rules.Cost // unless it was only observed
}
