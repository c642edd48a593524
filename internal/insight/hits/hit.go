// Package hits records which client touched which big key, and what the guards
// did about it. Event loops hand hits to a Tap; a Recorder collects them into
// bounded tables and the log.
package hits

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/rules"
)

// Action is what the proxy did about a hit.
type Action uint8

// The actions. WouldBlock, WouldRewrite and WouldDelay are those of observe mode.
const (
	Blocked Action = iota
	Rewritten
	Observed
	WouldBlock
	WouldRewrite
	Delayed // it has waited for a throttle, and then run
	WouldDelay
)

var actionNames = [...]string{"blocked", "rewritten", "observed", "would_block", "would_rewrite", "delayed", "would_delay"}

// Actions lists every action, the gravest first.
func Actions() []Action {
	return []Action{Blocked, WouldBlock, Rewritten, WouldRewrite, Delayed, WouldDelay, Observed}
}

// ActionsOf lists the actions by which a rule's hits are counted.
func ActionsOf(rule string) []Action {
	if rule == config.RuleThrottle {
		return []Action{Blocked, WouldBlock, Delayed, WouldDelay}
	}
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
	throttled // the waits and refusals of the rule throttle
	observations
	stalls // the observed hits of the rule slow
	classes
)

func (a Action) class() class {
	switch a {
	case Blocked, WouldBlock:
		return refusals
	case Rewritten, WouldRewrite:
		return rewrites
	case Delayed, WouldDelay:
		return throttled
	default:
		return observations
	}
}

func (l Label) class() class {
	if l.Rule == config.RuleThrottle {
		return throttled
	}
	if l.Action == Observed && l.Rule == config.RuleSlow {
		return stalls
	}
	return l.Action.class()
}

// Origin says how a command came to Redis. It is empty for one that a client has sent through this proxy.
type Origin string

// The origins.
const (
	Probe    Origin = "probe"    // the proxy has sent it for the client, as a probe or a step
	External Origin = "external" // it did not come through this proxy, so its user and database are not known
)

// Client says who sent a command.
type Client struct {
	Addr, Name, Library, User string
	Origin                    Origin
}

func (c *Client) senderID() senderID { return senderID{c.Name, c.Library, c.User, c.Origin} }

// Hit is one command that met a rule or showed a big key. Key and ScriptKey are copied; the
// strings are kept, so they must not alias a buffer.
type Hit struct {
	Action    Action
	Rule      string
	Command   string // upper case
	Key       []byte
	Subject   rules.Subject
	ScriptKey []byte // a script's first key
	DB        int
	Type      string // "" if not known
	Elements  int64  // 0 if not known
	Bytes     int64  // 0 if not known
	Served    int64  // bytes of reply that went to the client
	JSON      bool   // the value looks like JSON
	Shard     string // the node's address, on a Cluster
	Client    Client
	Cost      rules.Cost // unless it was only observed

	// Duration is how long a slow command ran, or a delayed one waited. Ended is set if that may have been long ago.
	Duration time.Duration
	Ended    time.Time
}

func (h *Hit) label() Label { return Label{h.Rule, h.Action} }

// milliseconds rounds a duration to a tenth of a millisecond.
func milliseconds(d time.Duration) float64 {
	return float64(d.Round(100*time.Microsecond).Microseconds()) / 1000
}
