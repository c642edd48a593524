// Package redirect follows a Cluster's MOVED, ASK and TRYAGAIN, so that clients never see them.
//
// A request that a node has turned away has not run. It keeps its place in the
// reply queue, and is sent again once nothing else of its client's is in flight,
// one at a time, so that no later request can overtake it.
package redirect

import (
	"bytes"
	"errors"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// After quickHops redirects the nodes disagree, and are given settleTime before each further try.
	quickHops  = 3
	settleTime = 20 * time.Millisecond
)

var (
	overtakenReply = []byte("-TRYAGAIN Multiple keys request during rehashing of slot\r\n")

	errNotKept           = errors.New("a request too large to keep was redirected, and has not run")
	errBehindBlockedCall = errors.New("a request was redirected while a later call was blocked, and has not run")
	errEndless           = errors.New("the Cluster's nodes keep redirecting the request")
)

// Session is what a Follower needs of its client's session.
type Session interface {
	env.Waker
	// Disconnect closes the client after the replies that it is owed.
	Disconnect(cause env.Cause, err error)
}

// Follower sends one client's requests on to the node that a redirect names.
type Follower struct {
	env      *env.Env
	session  Session
	router   *route.Router
	pipeline *pipeline.Pipeline
	attempts map[*pipeline.Batch]*attempt
	timer    env.Timer
}

// attempt is where a parked batch goes next.
type attempt struct {
	topology.Redirect         // with no Addr, the map says where
	lookup            *lookup // nil unless the redirect gave no address
	began, notBefore  time.Time
}

// NewFollower is called when a client is first turned away.
func NewFollower(e *env.Env, session Session, router *route.Router, p *pipeline.Pipeline) *Follower {
	return &Follower{env: e, session: session, router: router, pipeline: p, attempts: map[*pipeline.Batch]*attempt{}}
}

// Is reports whether a reply says that its request has been turned away.
func Is(reply []byte) bool {
	if len(reply) == 0 || reply[0] != '-' {
		return false
	}
	_, redirected := topology.ParseRedirect(reply, "")
	return redirected || resp.KindOfError(reply) == resp.TryAgain
}

// Find returns the first such reply among those to one command or one transaction, or nil.
func Find(replies []byte) []byte {
	for line := range bytes.Lines(replies) {
		if Is(line) {
			return line
		}
	}
	return nil
}

// Park takes a batch that has been turned away off its link, to be sent again.
// It returns false if the client has to see the refusal.
func (f *Follower) Park(b *pipeline.Batch, refusal []byte) bool {
	now, from := f.env.Now(), b.Link().Node
	to, redirected := topology.ParseRedirect(refusal, from.Addr)
	if redirected && to.Slot != b.Slot() && b.Slot() != route.NoSlot {
		return false // a script's own error
	}
	if !redirected || to.Ask {
		f.router.NoteMigration()
	}
	if !to.Ask {
		f.env.Topology.Refresh()
	}
	a := f.attemptFor(b)
	overdue := now.Sub(a.began) > f.env.Config.Timeouts.Hold && b.Parks() > quickHops
	switch {
	case !b.CanResend():
		return f.giveUpOnLink(b, errNotKept)
	case overdue && redirected:
		return f.giveUpOnLink(b, errEndless)
	case overdue:
		return false
	}

	a.Redirect, a.lookup = to, nil
	unknownNode := f.router.Map().IndexOf(to.Addr) < 0
	if redirected && to.Addr == "" {
		a.lookup = lookUp(f.env, f.session, to, from)
	} else if b.Flags().Has(command.Script) && unknownNode && b.Parks() < quickHops {
		a.Addr = "" // a script can make up an address, so give the map time to confirm it
	}
	b.Park()
	if b.Parks() > quickHops || a.Addr == "" && a.lookup == nil {
		a.notBefore = now.Add(settleTime)
		f.env.After(settleTime, f.session.Wake)
	}
	f.env.Counters.Redirects++
	return true
}

func (f *Follower) attemptFor(b *pipeline.Batch) *attempt {
	if !f.pipeline.HasParked() {
		clear(f.attempts)
	}
	if b.Parks() == 0 {
		f.attempts[b] = &attempt{began: f.env.Now()}
	}
	return f.attempts[b]
}

func (f *Follower) giveUpOnLink(b *pipeline.Batch, cause error) bool {
	f.session.Disconnect(env.CauseUnreachable, cause)
	b.OnLost()
	return true
}

// Follow sends the first parked batch again, if it is time. Otherwise the session will be woken.
func (f *Follower) Follow() {
	b := f.pipeline.First()
	for b != nil && !b.IsParked() {
		b = b.Next()
	}
	if b == nil {
		return
	}
	switch a := f.attempts[b]; {
	case f.router.InFlight() > 0:
		f.limitWaitBehindBlockedCall(b, a)
	case b.Overtaken():
		b.Fail(overtakenReply)
	case a.lookup != nil && !a.lookup.done:
	case a.lookup != nil && a.lookup.errorReply != nil:
		b.Fail(a.lookup.errorReply)
	case !f.env.Now().Before(a.notBefore) && f.router.FollowMap():
		f.resend(b, a)
	}
}

func (f *Follower) resend(b *pipeline.Batch, a *attempt) {
	if a.lookup != nil {
		a.Addr, a.lookup = a.lookup.addr, nil
	}
	if f.router.AwaitedLinkFailed() {
		a.Redirect = topology.Redirect{} // that node is down, and the map will name its successor
	}
	if f.router.Waiting() {
		if err := f.router.TakeError(); err != nil {
			f.giveUp(b, err)
		}
		return
	}
	node := topology.Node{Network: "tcp", Addr: a.Addr}
	if a.Addr == "" {
		node = f.router.NodeOf(b.Slot())
	}
	var link *upstream.Link
	if f.router.HasDedicated() || f.router.Pins.Any() || b.Kind() != upstream.Prompt {
		link = f.router.DedicatedAt(node, route.PinBlocking)
	} else {
		link = f.router.Group().SharedAt(node, route.LaneFor(b.Flags()))
	}
	if f.router.Await(link) {
		b.Resend(link, a.Ask)
	}
}

// limitWaitBehindBlockedCall gives up on a batch that stays parked while a later
// call blocks, since that call may be waiting for what the batch would bring about.
func (f *Follower) limitWaitBehindBlockedCall(b *pipeline.Batch, a *attempt) {
	blocked := b.Next()
	for blocked != nil && !blocked.MayBeBlocked() {
		blocked = blocked.Next()
	}
	switch {
	case blocked == nil:
	case f.env.Now().Sub(a.began) < f.env.Config.Timeouts.Hold:
		f.timer.Start(f.env, settleTime, f.session)
	default:
		f.giveUp(b, errBehindBlockedCall)
	}
}

// giveUp closes the client after the replies that come before those of a parked batch.
func (f *Follower) giveUp(b *pipeline.Batch, cause error) {
	f.session.Disconnect(env.CauseOfNoLink(cause), cause)
	b.GiveUp()
}
