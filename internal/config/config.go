// Package config holds respguard's settings and reads them from flags, the environment and a file.
package config

import (
	"net/netip"
	"runtime"
	"time"

	"github.com/respguard/respguard/internal/redis/address"
)

// AdminOff as the value of Config.Admin turns the admin server off.
const AdminOff = "off"

// Config is every setting. Once loaded it is never changed: a reload makes a new one.
// docs/configuration.md describes each field.
type Config struct {
	Listen   []address.Address
	Upstream address.Address
	Admin    string // host:port, or AdminOff
	Mode     Mode
	Threads  int // event loops; at least 1
	Sharing  bool
	// MergeReads lets clients that ask for the same large read at the same time share one execution of it.
	MergeReads bool
	// Takeover lets the process share its addresses with a running one that has another upstream.
	Takeover bool

	Big        Big
	Rules      Rules
	Exemptions []Exemption
	Throttles  []Throttle
	Limits     Limits
	Timeouts   Timeouts

	TLS         ServerTLS
	UpstreamTLS ClientTLS // used with rediss://, or when any field is set
	Sentinel    Sentinel
	Cluster     Cluster
	Mirror      Mirror

	AdminToken string `json:"-"`
	Pprof      bool
	RedactKeys bool
	// TrustRemoteClients lifts the protected-mode, local-only and client-certificate checks.
	TrustRemoteClients bool
	Log                Logging
}

// Mode says whether the rules' decisions are carried out.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// Action is what a rule does to a command that exceeds its limit.
type Action string

// The actions. Every rule takes Log and Off.
const (
	Block    Action = "block"
	Paginate Action = "paginate"
	Gradual  Action = "gradual"
	Unlink   Action = "unlink"
	Always   Action = "always"
	Log      Action = "log"
	Off      Action = "off"
)

// The rules' names, as in the file, in exemptions and in logs.
const (
	RuleKeys     = "keys"
	RuleBigRead  = "big_read"
	RuleBigDel   = "big_del"
	RuleBigValue = "big_value"
	RuleBigWrite = "big_write"
	RuleSlow     = "slow"
	RuleDenied   = "denied"
	// RuleThrottle has no entry under rules: its settings are Config.Throttles.
	RuleThrottle = "throttle"
)

// RuleNames lists every rule.
func RuleNames() []string {
	return []string{RuleKeys, RuleBigRead, RuleBigDel, RuleBigValue, RuleBigWrite, RuleSlow, RuleDenied, RuleThrottle}
}

// Big holds the sizes above which a key is logged and reported.
type Big struct {
	StringBytes Size
	Elements    int64
}

// Rules holds each rule's action and limits.
type Rules struct {
	Keys     Rule
	BigRead  Rule
	BigDel   Rule
	BigValue Rule
	BigWrite Rule
	Slow     Slow
	Denied   Denied
	// PaginateMaxBytes bounds the reply that the proxy assembles for one paginated command.
	PaginateMaxBytes Size
}

// Rule is an action and its inclusive limits. A limit that the rule does not have, or that is not set, is 0.
type Rule struct {
	Action      Action
	MaxElements int64
	MaxBytes    Size
}

// Slow is the rule for commands that have run on Redis for longer than MaxTime.
type Slow struct {
	Action  Action
	MaxTime time.Duration
}

// Denied lists commands that are refused whatever they would cost.
type Denied struct {
	Action   Action
	Commands []string // upper case: "FLUSHALL", "CONFIG SET"
}

// Scope says which commands an exemption or a throttle applies to, and until when. A field left
// empty matches everything.
type Scope struct {
	Command    string // upper case
	Key        string // a glob
	User       string
	ClientName string // a glob
	CIDR       netip.Prefix
	DB         *int
	Until      time.Time // the first instant at which it no longer applies
}

// HasEnded reports whether Until has come.
func (s *Scope) HasEnded(now time.Time) bool { return !s.Until.IsZero() && !now.Before(s.Until) }

// Exemption lets matching commands past a rule or, with MaxElements or MaxBytes, raises its limit.
type Exemption struct {
	Scope
	Rule        string // empty for every rule but RuleThrottle
	MaxElements int64
	MaxBytes    Size
	Reason      string
}

// Throttle limits the rate of all matching commands together. Exactly one of its rates is set.
type Throttle struct {
	Scope
	PerSecond      *float64
	BytesPerSecond *Size // of replies
	Reason         string
}

// Limits bounds what clients can make the proxy hold.
type Limits struct {
	MaxClients   int
	ClientBuffer Size
	TotalBuffer  Size
	MaxBulkBytes Size
}

// Timeouts bounds each wait.
type Timeouts struct {
	Connect  time.Duration
	Hold     time.Duration // how long unsent commands wait for Redis to come back, or for a throttle
	Reply    time.Duration // 0: no limit
	Shutdown time.Duration
}

// ServerTLS is TLS to clients, on every TCP listener. ClientCA makes client certificates required.
type ServerTLS struct {
	Cert, Key, ClientCA string
}

// ClientTLS is TLS to a server. Cert and Key are the proxy's own, for mutual TLS.
type ClientTLS struct {
	CA, Cert, Key, ServerName string
}

// IsSet reports whether any field is set, which turns TLS on.
func (c ClientTLS) IsSet() bool { return c != ClientTLS{} }

// Sentinel says how to reach the sentinels themselves.
type Sentinel struct {
	Username string
	Password string `json:"-"`
	TLS      bool   // true too when any field of ClientTLS is set
	ClientTLS
}

// Cluster holds the settings for a Cluster upstream.
type Cluster struct {
	Announce string // host:port; empty for the address that the client connected to
}

// The values of Mirror.Traffic.
const (
	TrafficAll    = "all"
	TrafficReads  = "reads"
	TrafficWrites = "writes"
)

// Mirror says where to send a copy of the traffic.
type Mirror struct {
	Address    *address.Address // nil: no mirror
	Percent    float64
	Traffic    string
	QueueBytes Size
	TLS        ClientTLS
}

// Logging holds the log's level (debug, info, warn, error) and format (auto, json, console).
type Logging struct {
	Level, Format string
}

// CPUs is the number of processors that the process was given at its start.
var CPUs = runtime.GOMAXPROCS(0)

// Default returns the settings that apply when nothing is configured.
func Default() *Config {
	return &Config{
		Listen:     []address.Address{{Network: "tcp", Addr: "127.0.0.1:6380"}},
		Upstream:   address.Address{Network: "tcp", Addr: "127.0.0.1:6379"},
		Admin:      "127.0.0.1:9380",
		Mode:       Enforce,
		Threads:    CPUs,
		Sharing:    true,
		MergeReads: true,
		Big:        Big{StringBytes: 10 * KiB, Elements: 10_000},
		Rules: Rules{
			Keys:             Rule{Action: Block},
			BigRead:          Rule{Action: Block, MaxElements: 10_000, MaxBytes: 16 * MiB},
			BigDel:           Rule{Action: Unlink},
			BigValue:         Rule{Action: Log, MaxBytes: MiB},
			BigWrite:         Rule{Action: Log, MaxElements: 10_000, MaxBytes: 16 * MiB},
			Slow:             Slow{Action: Log, MaxTime: 20 * time.Millisecond},
			Denied:           Denied{Action: Block},
			PaginateMaxBytes: 128 * MiB,
		},
		Limits:   Limits{MaxClients: 50_000, ClientBuffer: 640 * MiB, TotalBuffer: 2 * GiB, MaxBulkBytes: 512 * MiB},
		Timeouts: Timeouts{Connect: 2 * time.Second, Hold: 3 * time.Second, Reply: 30 * time.Second, Shutdown: 10 * time.Second},
		Mirror:   Mirror{Percent: 100, Traffic: TrafficAll, QueueBytes: 64 * MiB},
		Log:      Logging{Level: "info", Format: "auto"},
	}
}
