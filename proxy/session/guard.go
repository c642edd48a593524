package session

import (
	"bytes"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/hits"
	"github.com/respguard/respguard/internal/resp"
	"github.com/respguard/respguard/rules"
)

const (
	// maxReviewed bounds the pipelined commands whose probes travel together.
	maxReviewed = 1024
	// verdictLife is how long a verdict may wait for its command to be sent.
	verdictLife = 100 * time.Millisecond
)

// review holds the verdicts on the next few requests in the input.
type review struct {
	*rules.Review
	policy  *rules.Policy
	probes  []rules.Probe // the round to send next
	left    int           // verdicts not yet taken
	decided time.Time
}

// policy stays the same for the requests of one review, across a reload.
func (s *Session) policy() *rules.Policy {
	if s.review.policy != nil {
		return s.review.policy
	}
	return s.hub.policy
}

// rulesClient describes the client to the rules. The result is valid until the next call.
func (s *Session) rulesClient() *rules.Client {
	c := &s.hub.client
	c.User, c.Name, c.Addr = s.group.User, s.name, s.conn.Peer().Addr()
	c.DB, c.Protocol, c.Denials = s.currentDB(), s.group.Protocol, &s.group.Denials
	return c
}

// verdictOn judges a watched request. A nil verdict lets it pass. While it is
// not decided, the session is waiting for probes.
func (s *Session) verdictOn(r *request) (verdict *rules.Verdict, decided bool) {
	for {
		if s.dropStaleReview(); s.review.Review == nil {
			if s.needs&needSubscription != 0 {
				if s.seal(); s.pending > 0 {
					return nil, false
				}
			}
			rejected := s.subscribedLink() != nil && !r.spec.AllowedWhileSubscribed()
			if rejected || s.txn == nil && s.hub.judge.Clears(r.spec, r.Args, s.rulesClient(), s.hub.loop.Now()) {
				return nil, true
			}
			if !s.reviewAhead(r) {
				return nil, false
			}
		}
		if !s.review.policy.Watches(r.spec) { // the policy has just been reloaded
			return nil, true
		}
		verdict = s.review.Next()
		if s.review.left--; verdict.Action != rules.Again {
			return verdict, true
		}
		s.dropReview()
	}
}

func (s *Session) dropStaleReview() {
	if s.review.Review != nil && (s.review.left == 0 || s.hub.loop.Now().Sub(s.review.decided) > verdictLife) {
		s.dropReview()
	}
}

func (s *Session) dropReview() {
	if s.review.Review != nil {
		s.review.Release()
		s.review = review{}
	}
}

// reviewAhead reviews r together with the plain requests behind it, and reports whether that took no probe.
func (s *Session) reviewAhead(r *request) bool {
	var queued *rules.Transaction
	if s.txn != nil {
		queued = &s.txn.writes
	}
	s.beginReview(queued)
	s.addToReview(r)
	if ahead := &s.hub.ahead; r.spec.Role == command.RolePlain {
		limits, following := s.limits(), r.following
		for n := min(s.room(), maxReviewed); n > 1 && ahead.frameNext(following, limits); n-- {
			if ahead.spec.Role != command.RolePlain || !s.addToReview(ahead) {
				break
			}
			following = ahead.following
		}
	}
	return s.decideReview()
}

func (s *Session) beginReview(queued *rules.Transaction) {
	s.review.Review = s.hub.judge.Begin(s.rulesClient(), queued, s.hub.loop.Now())
	s.review.policy = s.review.Policy()
}

func (s *Session) addToReview(r *request) bool {
	if !s.review.Add(r.spec, r.Args) {
		return false
	}
	if s.review.policy.Watches(r.spec) {
		s.review.left++
	}
	return true
}

// decideReview reports whether the review is decided already, and otherwise starts its probes.
func (s *Session) decideReview() bool {
	if s.review.probes = s.review.Probes(); len(s.review.probes) > 0 {
		s.startErrand(nil, (*errand).probe)
		return false
	}
	s.review.decided = s.hub.loop.Now()
	return true
}

// act follows a verdict, and reports whether it has taken r off the usual path.
func (s *Session) act(verdict *rules.Verdict, r *request) (taken bool) {
	switch {
	case verdict == nil:
	case verdict.Action == rules.Pass:
		s.recordAll(hits.Observed, r.spec, verdict.Findings)
	default:
		kept := cloneVerdict(verdict)
		s.startErrand(r.clone(), func(e *errand, r *request) { e.enforce(kept, r) })
		taken = true
	}
	if s.review.left == 0 {
		s.dropReview()
	}
	return taken
}

func cloneVerdict(verdict *rules.Verdict) *rules.Verdict {
	c := *verdict
	c.Page.Key, c.Page.Match = bytes.Clone(c.Page.Key), bytes.Clone(c.Page.Match)
	c.Findings = slices.Clone(c.Findings)
	for i := range c.Findings {
		c.Findings[i].Key = bytes.Clone(c.Findings[i].Key)
	}
	return &c
}

// enforce refuses, rewrites or paginates r, or in observe mode logs that it would have.
func (e *errand) enforce(verdict *rules.Verdict, r *request) {
	if verdict.Action == rules.Rewrite {
		e.rewrite(verdict, r)
		return
	}
	// Steps on another connection would not be tracked, and a tunnel has no place for their sum.
	paginates := verdict.Action == rules.Paginate && e.needs&(needTracking|needTunnel) == 0
	answer := e.mayRun(r)
	paginates = paginates && answer.granted() // in doubt, the steps could widen an ACL
	switch {
	case answer.denial != nil && verdict.Observe:
		e.forward(r)
	case answer.denial != nil:
		e.refuse(r, answer.denial)
	case verdict.Observe && paginates:
		e.record(hits.WouldRewrite, r.spec, verdict)
		e.forward(r)
	case verdict.Observe:
		e.record(hits.WouldBlock, r.spec, verdict)
		e.forward(r)
	case paginates && e.paginate(r, &verdict.Page):
		e.record(hits.Rewritten, r.spec, verdict)
	default:
		e.record(hits.Blocked, r.spec, verdict)
		e.refuse(r, redcon.AppendError(nil, verdict.Refusal))
	}
}

func (e *errand) rewrite(verdict *rules.Verdict, r *request) {
	rewritten := newRequest(resp.AppendCommand(nil, verdict.Edit.Apply(r.Args)...))
	switch {
	case verdict.Renamed && (e.needs&needTunnel != 0 || !e.mayRunBoth(r, rewritten, len(verdict.Findings) == 0)):
		e.recordAll(hits.Observed, r.spec, verdict.Findings)
		e.forward(r)
	case verdict.Observe:
		e.record(hits.WouldRewrite, r.spec, verdict)
		e.forward(r)
	default:
		e.record(hits.Rewritten, r.spec, verdict)
		e.forward(rewritten)
	}
}

// standIn is a command that Redis rejects for its arity, whoever sends it. In
// place of a refused one it aborts the transaction and uses up CLIENT CACHING.
var standIn = resp.Command("GET")

// refuse answers r with an error, leaving the connection as if Redis had rejected it.
func (e *errand) refuse(r *request, errorReply []byte) {
	e.count(r)
	switch {
	case e.needs&needTunnel != 0:
		// Only Redis can put a reply in its place here. It quotes an unknown command's name.
		e.own[0].link.Write(resp.AppendCommand(nil, bytes.TrimSpace(errorReply[1:])))
		return
	case e.txn != nil && e.txn.held:
		e.txn.add(e.hub.buffers, standIn)
	case e.txn != nil || e.needs&needTracking != 0:
		e.clientLink(0).SendIgnoring(standIn)
	}
	e.reply(errorReply)
}
