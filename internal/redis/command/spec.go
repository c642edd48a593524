// Package command is the one table of Redis and Valkey commands: where their
// keys are, how they treat a connection, how they run on a Cluster, what they
// cost and what they do to a key's size. No other package knows a command by
// its name.
package command

import "strings"

// MaxID bounds Spec.ID, so that per-command data can live in arrays.
const MaxID = 1024

// Spec is one row of the table. It must not be changed.
type Spec struct {
	ID     int    // dense, below MaxID
	Name   string // "GET", "CLIENT SETNAME", "UNKNOWN"
	Arity  int    // as in COMMAND; where versions differ, the most lenient
	Flags  Flags
	Role   Role   // how the proxy treats the connection
	Spread Spread // how it runs on a Cluster
	Type   Type   // what its keys hold
	Cost   *Cost  // nil if no rule judges it before it runs
	Paging Paging // how it can be done in small steps

	keys       keySpec
	effect     effect
	values     valueSpec
	operands   operandSpec
	script     ScriptForm
	repeat     repeater
	channels   ChannelKind
	localOnly  string
	hasSubs    bool
	subscribed bool
}

// Flags are a command's properties.
type Flags uint16

// The flags.
const (
	Write         Flags = 1 << iota // may change data or propagate
	Read                            // reads data and changes none
	Grows                           // may enlarge a value, or put a collection under a key
	Admin                           // administration, login, connection or subscription
	Script                          // runs a script or a function
	ChangesLogins                   // may change who can log in
	SingleKey                       // exactly one key, at index 1
	ReplyPerKey                     // its reply is an array with one item for each key
	ReplyIsLength                   // its reply is the key's length: in bytes for a string, else in elements
	Varies                          // a read whose reply depends on chance or the time, and not on the data alone
	Stores                          // writes its first key from the others, which it only reads
)

// Has reports whether any of the given flags is set.
func (f Flags) Has(mask Flags) bool { return f&mask != 0 }

// IsDeterministicRead reports whether the command changes nothing, and gives the same reply on the same data.
func (s *Spec) IsDeterministicRead() bool {
	return s.Flags&(Read|Script|Varies) == Read && s.Role == RolePlain
}

// ChannelKind tells the three kinds of subscription apart.
type ChannelKind uint8

// The kinds of subscription.
const (
	PlainChannels ChannelKind = iota
	PatternChannels
	ShardChannels
)

// Accepts reports whether a request of argc words has the right arity.
func (s *Spec) Accepts(argc int) bool {
	return argc == s.Arity || (s.Arity < 0 && argc >= -s.Arity)
}

// ServerName is the name as Redis writes it, such as "client|setname".
func (s *Spec) ServerName() string { return strings.ToLower(strings.ReplaceAll(s.Name, " ", "|")) }

// Channels returns what a RoleSubscribe or RoleUnsubscribe command names.
func (s *Spec) Channels() ChannelKind { return s.channels }

// AllowedWhileSubscribed reports whether a subscribed RESP2 client may run it.
func (s *Spec) AllowedWhileSubscribed() bool { return s.subscribed }

const protectedConfigs = "enable-protected-configs"

// LocalOnlySetting returns the Redis setting that can restrict this request to
// local clients, or "" if there is none.
func (s *Spec) LocalOnlySetting(args [][]byte) string {
	if s.localOnly != protectedConfigs {
		return s.localOnly
	}
	for i := 2; i < len(args); i += 2 {
		if isAnyOption(args[i], "DIR", "DBFILENAME") {
			return protectedConfigs
		}
	}
	return ""
}

// LazyDelete is the command that does what a Deletion does, off Redis's main thread.
const LazyDelete = "UNLINK"

// Selects returns the database that the request switches to, if it does.
func (s *Spec) Selects(args [][]byte) (db int, ok bool) {
	if s.Role != RoleSelect || len(args) != 2 {
		return 0, false
	}
	n, ok := countAt(args, 1)
	return int(n), ok
}

// ScriptForm says how a request gives a Lua script.
type ScriptForm uint8

// The forms. A function's name is none of them.
const (
	NoScript ScriptForm = iota
	ScriptText
	ScriptSHA
)

// TakesScript reports whether the command runs or loads a Lua script.
func (s *Spec) TakesScript() bool { return s.script != NoScript }

// ScriptIn returns the word that gives the script which the request runs or loads.
func (s *Spec) ScriptIn(args [][]byte) ([]byte, ScriptForm) {
	at := 1
	if !s.Flags.Has(Script) { // it follows a subcommand
		at = 2
	}
	if s.script == NoScript || at >= len(args) {
		return nil, NoScript
	}
	return args[at], s.script
}
