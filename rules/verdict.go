package rules

import (
	"net/netip"
	"slices"
)

// Client is who sends a command.
type Client struct {
	User, Name string
	Addr       netip.Addr
	DB         int
	Protocol   int // 3 for RESP3; anything else is RESP2
	InMulti    bool
	Denials    *Denials  // may be nil
	Pipeline   *Pipeline // the connection's own; the clients that have none share one
}

// Action is what the caller does with a command.
type Action uint8

// The actions.
const (
	Pass     Action = iota
	Refuse          // answer with Verdict.Refusal
	Rewrite         // send it with Verdict.Edit applied
	Paginate        // answer a read from small steps, by its Spec.Paging
	Gradual         // run a removal in small steps, by its Spec.Paging
	Again           // send what came before it, then evaluate it and the rest anew
)

// String returns the action's name in lower case.
func (a Action) String() string {
	return [...]string{"pass", "refuse", "rewrite", "paginate", "gradual", "again"}[a]
}

// Verdict is the decision on one command. The caller must not change it.
type Verdict struct {
	Action Action
	// Observe means observe mode: log what would have happened and send the original.
	Observe bool
	// Refusal is the error text with no "-" or CRLF. Paginate and Gradual have one too,
	// for when the steps cannot be taken.
	Refusal string
	Edit    Edit
	// Renamed means that Edit makes it another command: the user must be allowed both.
	Renamed bool
	// MaxPagedBytes bounds the reply that Paginate puts together.
	MaxPagedBytes int64
	// Findings are to be logged; with Pass, as observed. A rewrite made with no
	// key known to be big has none, and is only counted under Rule.
	Findings []Finding
	Rule     string
	// Cost is set if the command is over a limit. The caller knows more about its pagination.
	Cost Cost
}

// Edit replaces Drop arguments at index At by Insert. It is given in these terms
// so that rewriting a huge request need not copy it. Insert outlives the Evaluation.
type Edit struct {
	At, Drop int
	Insert   [][]byte
}

// Apply returns the edited arguments, and leaves args as they are.
func (e Edit) Apply(args [][]byte) [][]byte {
	return slices.Concat(args[:e.At], e.Insert, args[e.At+e.Drop:])
}

// Subject says what a Finding's Key is the name of. Only a BigKey is looked up, advised on, or purged from a report.
type Subject uint8

// The subjects.
const (
	BigKey  Subject = iota
	Pattern         // of a walk through the keyspace
	Script          // its SHA, or a function's name
	// AnyKey is the first key of a command that is at fault itself. The key need not be big.
	AnyKey
)

// Finding is one big key, or one forbidden command, to log. A size of 0 is not known.
type Finding struct {
	Rule            string
	Key             []byte
	Subject         Subject
	ScriptKey       []byte // a slow script's first key
	Type            string
	Elements, Bytes int64
	// OnlyLogged marks a finding of a rule whose action is log, in the verdict of another rule.
	OnlyLogged bool
	JSON       bool // a value written to it starts like JSON
}

// Probe is one question for Redis, to be asked as the client's user.
type Probe struct {
	Key       []byte
	Request   []byte // one encoded command
	DB        int
	CountOnly bool // measure the reply; do not keep it
}

// Answer is the outcome of a Probe.
type Answer struct {
	Reply           []byte // raw, read only during the call; for CountOnly, only if an error
	Elements, Bytes int64  // for CountOnly
	Lost            bool   // no link could be had
}

var (
	passed        = &Verdict{}
	evaluateAgain = &Verdict{Action: Again}
)
