package session

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
)

// act follows a verdict, and reports whether it has taken r off the usual path.
func (s *Session) act(verdict *rules.Verdict, r *request) (taken bool) {
	switch {
	case verdict == nil:
	case verdict.Action == rules.Pass:
		s.recordAll(hits.Observed, r.spec, verdict.Findings)
	default:
		kept, asked := cloneVerdict(verdict), s.review.questions[verdict]
		s.startErrand(r.clone(), func(e *errand, r *request) { e.enforce(kept, asked, r) })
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
// asked is the verdict's question, if that has been put to Redis already.
func (e *errand) enforce(verdict *rules.Verdict, asked *question, r *request) {
	if asked == nil && needsPermission(verdict) {
		asked = newQuestion(verdict, r)
		e.askPermissions(asked)
	}
	if letsThrough(verdict) {
		if e.noteLetThrough(verdict, asked, r) {
			original := r
			e.offLoopIf(r.huge, func() { r = original.edited(verdict.Edit) })
			e.request = r
		}
		e.forward(r)
		return
	}
	if e.mayPaginate(verdict, asked) && e.paginate(r, &verdict.Page) {
		e.record(hits.Rewritten, r.spec, verdict)
		return
	}
	e.refuse(r, e.noteRefused(verdict, asked, r))
}

// noteRefused logs a request that does not go to Redis, and returns its error.
func (s *Session) noteRefused(verdict *rules.Verdict, asked *question, r *request) []byte {
	if asked.denial != nil {
		return asked.denial
	}
	s.record(hits.Blocked, r.spec, verdict)
	return redcon.AppendError(nil, verdict.Refusal)
}

// letsThrough reports whether a request with this verdict goes to Redis, rewritten or not.
func letsThrough(v *rules.Verdict) bool {
	return v.Action == rules.Pass || v.Action == rules.Rewrite || v.Observe
}

// noteLetThrough logs a request that goes to Redis, and reports whether the verdict's edit applies to it.
func (s *Session) noteLetThrough(verdict *rules.Verdict, asked *question, r *request) (edit bool) {
	rewrites := verdict.Action == rules.Rewrite
	switch {
	case verdict.Action == rules.Pass, verdict.Renamed && (s.needs&needTunnel != 0 || !asked.granted()):
		s.recordAll(hits.Observed, r.spec, verdict.Findings)
	case !verdict.Observe:
		s.record(hits.Rewritten, r.spec, verdict)
		return true
	case rewrites || s.mayPaginate(verdict, asked):
		s.record(hits.WouldRewrite, r.spec, verdict)
	case asked.denial == nil:
		s.record(hits.WouldBlock, r.spec, verdict)
	}
	return false
}

func (s *Session) mayPaginate(verdict *rules.Verdict, asked *question) bool {
	// Steps on another connection would not be tracked, and a tunnel has no place for their sum.
	// Without a clear grant, they could widen an ACL.
	return verdict.Action == rules.Paginate && s.needs&(needTracking|needTunnel) == 0 && asked.granted()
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
