package slow

import (
	"bytes"
	"iter"
	"math"
	"net/netip"
	"time"
	"unsafe"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/upstream"
)

// maxSingleBytes is how much is kept of a call that has one request. That holds its keys and script.
const maxSingleBytes = 256 << 10

// Source is an upstream.Sink that can say what its call has sent, and for whom.
type Source interface {
	Requests() Requests
}

// Requests describes a call. It is read at once, on the loop.
type Requests struct {
	// Wire is the requests as Redis got them. If it is empty, the call is left out.
	Wire  []byte
	Count int
	// Immutable says that Wire is never reused, so it need not be copied.
	Immutable bool
	// Shortened says that a request in Wire may lack its last arguments.
	Shortened bool
	// Transaction says that Wire runs from MULTI to EXEC.
	Transaction bool
	DB          int

	Client *client.Profile
	// ByProxy says that the proxy has sent them for the client, as probes or steps. Those that are
	// the command For still count as the client's own.
	ByProxy bool
	For     *command.Spec
	// Input, if set, lets the client's next request be kept back.
	Input Holder
}

// Holder can make a client's next request wait.
type Holder interface {
	// Hold does so until release is called, once and on the loop.
	Hold() (release func())
}

// outcome is how far a call had come when it was copied.
type outcome uint8

const (
	answered outcome = iota
	inFlight
	lost
)

// call is a copy of a late call, which the loop no longer touches.
type call struct {
	callID
	outcome     outcome
	sent, noted time.Time

	wire                   []byte
	count                  int
	shortened, transaction bool
	db                     int

	client   hits.Client
	fullName string
	ip       netip.Addr
	byProxy  bool
	standsIn *command.Spec
}

type callID struct {
	link linkID
	seq  uint64 // its place among the link's calls, from 1
}

// linkID tells a link from all others to its node.
type linkID struct {
	opened   time.Time
	addr     string // of the proxy's end; empty on a Unix socket
	clientID int64  // on the server, or 0
}

func newCall(link *upstream.Link, pending *upstream.Call, r *Requests, outcome outcome) *call {
	library, _ := r.Client.Library()
	c := &call{
		callID:  callID{linkID{link.Opened(), link.LocalAddr(), link.Server.ClientID}, pending.Seq()},
		outcome: outcome, sent: pending.Sent(), noted: time.Now(),
		wire: r.Wire, count: r.Count, shortened: r.Shortened, transaction: r.Transaction, db: r.DB,
		client:   hits.Client{Addr: r.Client.Addr(), Name: r.Client.ShortName(), Library: library, User: link.User},
		fullName: r.Client.Name(), ip: r.Client.Conn().Peer().Addr(), byProxy: r.ByProxy, standsIn: r.For,
	}
	if r.Count == 1 && len(r.Wire) > maxSingleBytes {
		c.wire, c.shortened = bytes.Clone(r.Wire[:maxSingleBytes]), true
	} else if !r.Immutable {
		c.wire = bytes.Clone(r.Wire)
	}
	return c
}

func (c *call) memory() int { return len(c.wire) + int(unsafe.Sizeof(*c)) }

func (c *call) waited() time.Duration { return c.noted.Sub(c.sent) }

// hadTime reports whether a command of the call can have run for that long, if it began no earlier than start.
func (c *call) hadTime(start time.Time, duration time.Duration) bool {
	return c.outcome == lost || !latest(start, c.sent).Add(duration).After(c.noted)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// request is one command of a call.
type request struct {
	resp.Request
	spec  *command.Spec
	index int
	db    int
}

// requests yields the call's commands. Each is valid until the next.
func (c *call) requests() iter.Seq[*request] {
	return func(yield func(*request) bool) {
		r := &request{db: c.db}
		for rest := c.wire; len(rest) > 0; rest = rest[r.Size:] {
			var framer resp.RequestFramer
			status := framer.Next(rest, resp.Limits{MaxBulkBytes: math.MaxInt32}, &r.Request)
			if status != resp.Whole && status != resp.Partial || len(r.Args) == 0 {
				return
			}
			r.spec = command.Lookup(r.Args)
			if !yield(r) || status == resp.Partial {
				return
			}
			if db, ok := r.spec.Selects(r.Args); ok {
				r.db = db
			}
			r.index++
		}
	}
}
