package session

import (
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

// survey is what is known of a transaction that has arrived whole.
type survey struct {
	size    int // after MULTI, to the end of EXEC
	slot    int
	flags   command.Flags
	watched int // commands that need a verdict
}

// surveyTransaction reports whether MULTI is followed by plain commands and EXEC. Only
// then is a shared link safe: whatever Redis rejects, it is out of MULTI at the end.
func (s *Session) surveyTransaction(multi *request) (t survey, isWhole bool) {
	t.slot = noSlot
	r, policy, limits := &s.hub.ahead, s.policy(), s.limits()
	for rest := multi.following; !multi.Sloppy && s.replyMode != replySkipping && r.frameNext(rest, limits) && !r.Sloppy; rest = r.following {
		if r.spec.Role == command.RoleExec && !policy.Watches(r.spec) {
			t.size = len(multi.following) - len(r.following)
			return t, !s.routes.Cluster || s.mayUseSlot(t.slot)
		}
		if r.spec.Role != command.RolePlain || r.isCut() || r.Argc > rules.WideArgs && policy.Watches(r.spec) || s.routes.Cluster && s.joinSlot(&t.slot, r) != nil {
			break
		}
		if len(r.Raw) > policy.BigRequestBytes() && s.inspectRequest(r).Action != rules.Pass {
			break
		}
		t.flags |= r.spec.Flags
		if policy.Watches(r.spec) {
			t.watched++
		}
	}
	return t, false
}

// eachQueued visits the commands of a surveyed transaction, and then its EXEC.
func (s *Session) eachQueued(multi *request, t survey, visit func(*request)) {
	r, limits := &s.hub.ahead, s.limits()
	for rest := multi.following[:t.size]; r.frameNext(rest, limits); rest = r.following {
		visit(r)
	}
}

// sendWholeTransaction sends everything from MULTI to EXEC as one batch, unless
// it has to go piecemeal.
func (s *Session) sendWholeTransaction(multi *request) (sent, isWhole bool) {
	// A refusal cuts the batch in two, which a redirect or a WATCH could not follow.
	mayRefuse := !s.routes.Cluster && s.needs&(needWatch|needSubscription) == 0
	s.dropStaleReview()
	t, isWhole := s.surveyTransaction(multi)
	for isWhole && t.watched > 0 && !s.review.covers(t.watched, mayRefuse) {
		if s.review.Evaluation != nil {
			if s.stage == reviewedAlone {
				return false, false
			}
			s.dropReview()
			s.stage = reviewedAlone
		}
		if !s.reviewTransaction(multi, t) {
			return false, true
		}
		t, isWhole = s.surveyTransaction(multi) // a new review may have a newer policy
	}
	if !isWhole {
		return false, false
	}
	link, to := s.transactionLink(t.slot, t.flags, t.size > maxSharedRequestBytes)
	if link == nil {
		if err := s.takeLinkError(); err != nil {
			s.cannotServe(err)
		}
		return false, true
	}

	b, policy := s.begin(link, to), s.policy()
	b.kind = wholeTransaction
	s.add(multi)
	s.eachQueued(multi, t, func(r *request) {
		if len(r.Raw) > policy.BigRequestBytes() {
			s.recordAll(hits.Observed, r.spec, s.inspectRequest(r).Findings)
		}
		if policy.Watches(r.spec) {
			s.addJudged(r, s.review.next())
		} else {
			s.add(r)
		}
	})
	s.watchExec(b)
	s.seal()
	s.dropStaleReview()
	multi.Size += t.size
	return true, true
}

// addJudged adds a command to the open batch, which holds a whole transaction.
func (s *Session) addJudged(r *request, verdict *rules.Verdict) {
	asked := s.review.questions[verdict]
	if letsThrough(verdict) {
		if s.noteLetThrough(verdict, asked, r) {
			r = r.clone().edited(verdict.Edit)
		}
		s.add(r)
		return
	}
	link, to := s.open.link, s.open.to
	s.open.kind = unmirrored
	s.count(r)
	s.reply(s.noteRefused(verdict, asked, r))
	link.SendIgnoring(standIn)
	s.begin(link, to).kind = unmirrored
}

// reviewTransaction begins a review, and reports whether that is decided at once.
// A transaction is first reviewed with the rest of its pipeline, which takes fewer round trips.
func (s *Session) reviewTransaction(multi *request, t survey) bool {
	if s.stage < reviewedAlone && !s.policy().Watches(multi.spec) && s.needs&needSubscription == 0 {
		return s.reviewAhead(multi)
	}
	s.stage = reviewedAlone
	s.beginReview(&rules.Transaction{})
	s.eachQueued(multi, t, func(r *request) { s.addToReview(r) })
	return s.decideReview()
}
