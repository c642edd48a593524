package session

import (
	"bytes"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

const (
	// maxReviewed bounds the pipelined commands whose probes travel together.
	maxReviewed = 1024
	minReviewed = 8
	// verdictLife is how long a verdict may wait for its command to be sent.
	verdictLife = 100 * time.Millisecond
)

// review holds the verdicts on the next few requests in the input.
type review struct {
	*rules.Evaluation
	policy  *rules.Policy
	probes  []rules.Probe // the round to send next
	left    int           // verdicts not yet taken
	decided time.Time
	// void is set once a SELECT has failed, since the probes may have looked in that database.
	void bool
	// questions holds what Redis has said about the requests that a guard will act on.
	questions map[*rules.Verdict]*question
	// copiedBytes is the size of a wide request that was copied for the review.
	copiedBytes int
	size        int // its number of requests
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
	c.Pipeline = &s.looks
	return c
}

// verdictOn judges a watched request. A nil verdict lets it pass. While it is
// not decided, the session is waiting for probes.
func (s *Session) verdictOn(r *request) (verdict *rules.Verdict, decided bool) {
	for {
		if s.dropStaleReview(); s.review.Evaluation == nil {
			if s.needs&needSubscription != 0 {
				if s.seal(); s.pending > 0 {
					return nil, false
				}
			}
			rejected := s.subscribedLink() != nil && !r.spec.AllowedWhileSubscribed()
			if rejected || s.txn == nil && r.Argc <= rules.WideArgs && s.hub.judge.Clears(r.spec, r.Args, s.rulesClient(), s.hub.loop.Now()) {
				return nil, true
			}
			if !s.reviewAhead(r) {
				return nil, false
			}
		}
		if !s.review.policy.Watches(r.spec) { // the policy has just been reloaded
			return nil, true
		}
		verdict = s.review.next()
		if verdict.Action != rules.Again {
			return verdict, true
		}
		s.review.left = 0 // the rules themselves shorten the next review
		s.dropReview()
	}
}

func (s *Session) dropStaleReview() {
	if s.review.Evaluation != nil && (s.review.left == 0 || s.review.void || s.hub.loop.Now().Sub(s.review.decided) > verdictLife) {
		s.dropReview()
	}
}

func (s *Session) dropReview() {
	if s.review.Evaluation == nil {
		return
	}
	// Verdicts that go unused were probed for nothing, so the next review looks less far ahead.
	if s.review.left > 0 {
		s.reviewSize = max(s.review.size/4, minReviewed)
	} else if s.review.size >= s.reviewSize {
		s.reviewSize = min(2*s.reviewSize, maxReviewed)
	}
	s.review.Release()
	s.review = review{}
}

// reviewAhead reviews r together with the requests pipelined behind it, and reports whether that took no round trip.
func (s *Session) reviewAhead(r *request) bool {
	var queued *rules.Transaction
	if s.txn != nil {
		queued = &s.txn.writes
	}
	s.beginReview(queued)
	if r.Argc > rules.WideArgs {
		s.addWideToReview(r)
		return s.decideReview()
	}
	s.addToReview(r)
	more, inMulti := r.spec.Role == command.RolePlain || s.mayReviewAhead(r, false), r.spec.Role == command.RoleMulti
	ahead, limits := &s.hub.ahead, s.limits()
	for rest := r.following; more && (s.review.size < s.reviewSize || inMulti && s.review.size < 2*maxReviewed) && ahead.frameNext(rest, limits); rest = ahead.following {
		more = s.mayReviewAhead(ahead, inMulti) && s.addToReview(ahead)
		inMulti = ahead.spec.Role == command.RoleMulti || inMulti && ahead.spec.Role != command.RoleExec
	}
	return s.decideReview()
}

// mayReviewAhead reports whether probes that are sent now can still judge what follows r.
func (s *Session) mayReviewAhead(r *request, inMulti bool) bool {
	switch role := r.spec.Role; {
	case r.Argc > rules.WideArgs:
		return false
	case role == command.RolePlain:
		return true
	case s.txn != nil || s.review.policy.Watches(r.spec) || !r.spec.Accepts(r.Argc):
		return false
	case inMulti:
		return role == command.RoleExec
	case role == command.RoleSelect:
		db, valid := r.spec.Selects(r.Args)
		return valid && s.expectsToSelect(db)
	default:
		return role == command.RoleMulti || role == command.RoleWatch || role == command.RoleUnwatch
	}
}

// addWideToReview gives the rules a request that they read a part at a time.
func (s *Session) addWideToReview(r *request) {
	raw := r.Raw
	if r != s.gathered { // the input may move
		raw = bytes.Clone(raw)
		s.review.copiedBytes = len(raw)
	}
	s.review.AddWide(r.spec, r.Args, r.Argc, raw)
	s.review.left, s.review.size = 1, 1
}

func (s *Session) beginReview(queued *rules.Transaction) {
	s.review.Evaluation = s.hub.judge.Begin(s.rulesClient(), queued, s.hub.loop.Now())
	s.review.policy = s.review.Policy()
}

func (s *Session) addToReview(r *request) bool {
	if !s.review.Add(r.spec, r.Args) {
		return false
	}
	s.review.size++
	if s.review.policy.Watches(r.spec) {
		s.review.left++
	}
	return true
}

// decideReview reports whether the review is decided already, and otherwise starts asking Redis.
func (s *Session) decideReview() bool {
	s.review.probes = s.review.Probes()
	if len(s.review.probes) > 0 || s.review.needsPermission() {
		s.startErrand(nil, (*errand).completeReview)
		return false
	}
	s.review.decided = s.hub.loop.Now()
	return true
}

func (v *review) next() *rules.Verdict {
	v.left--
	return v.Next()
}

// covers reports whether the next n requests have verdicts that let them through, or refuse them if that may be.
func (v *review) covers(n int, mayRefuse bool) bool {
	if v.left < n {
		return false
	}
	for verdict := range v.Verdicts() {
		if n == 0 || !letsThrough(verdict) && (!mayRefuse || verdict.Action != rules.Refuse) {
			break
		}
		n--
	}
	return n == 0
}

func (v *review) needsPermission() bool {
	for verdict := range v.Verdicts() {
		if needsPermission(verdict) {
			return true
		}
	}
	return false
}

func (e *errand) completeReview(*request) {
	e.probe()
	if e.review.needsPermission() {
		e.askPermissions(e.gatherQuestions()...)
	}
	e.review.decided = e.hub.loop.Now()
}

// gatherQuestions pairs the review's verdicts with their requests, which are still the next in the input.
func (s *Session) gatherQuestions() (questions []*question) {
	s.review.questions = map[*rules.Verdict]*question{}
	r, rest, limits := &s.hub.ahead, s.input.Front(), s.limits()
	if s.gathered != nil {
		r = s.gathered
	} else if s.stage == reviewedAlone && r.frameNext(rest, limits) {
		rest = r.following // MULTI has had its verdict
	}
	for verdict := range s.review.Verdicts() {
		for r != s.gathered && r.frameNext(rest, limits) {
			rest = r.following
			if s.review.policy.Watches(r.spec) {
				break
			}
		}
		if needsPermission(verdict) {
			q := newQuestion(verdict, r)
			s.review.questions[verdict], questions = q, append(questions, q)
		}
	}
	return questions
}
