package transaction

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
	"github.com/respguard/respguard/rules"
)

// whole describes a transaction that lies complete in the client's input.
type whole struct {
	commands          []byte // after MULTI, to the end of EXEC
	slot              int
	flags             command.Flags
	hasUnparsedScript bool
	policy            *rules.Policy
	watched           int // commands that need a verdict under it
}

// findWhole reports whether MULTI is followed by plain commands and EXEC. Only then
// is a shared link safe: whatever Redis rejects, the link is out of MULTI at the end.
func (s *State) findWhole(multi *request.Request) (w whole, found bool) {
	if multi.Sloppy || s.pipeline.ReplyMode().SkipsThis() {
		return w, false
	}
	w.slot, w.policy = route.NoSlot, s.guard.Policy()
	for r := range s.requestsIn(multi.Following) {
		watched := w.policy.Watches(r.Spec, r.Args)
		if r.Spec.Role == command.RoleExec && !watched && !r.Sloppy {
			w.commands = multi.Following[:len(multi.Following)-len(r.Following)]
			return w, s.mayUseSlot(w.slot)
		}
		tooWide := r.IsTruncated() || watched && r.Argc > rules.WideArgs
		switch {
		case r.Spec.Role != command.RolePlain || r.Sloppy || tooWide:
			return w, false
		case s.router.OnCluster() && s.joinSlot(&w.slot, r) != nil:
			return w, false
		case s.guard.IsLarge(r) && !s.guard.PassesBySize(r):
			return w, false
		case watched:
			w.watched++
			w.hasUnparsedScript = w.hasUnparsedScript || s.guard.HasUnparsedScript(r)
		}
		w.flags |= r.Spec.Flags
	}
	return w, false
}

// sendWhole sends everything from MULTI to EXEC at once, unless it has to go one by one.
func (s *State) sendWhole(multi *request.Request) (sent, isWhole bool) {
	// A refusal cuts the batch in two, which neither a redirect nor a WATCH could follow.
	mayRefuse := !s.router.OnCluster() && !s.router.Pins.Has(route.PinWatch|route.PinSubscription)
	s.guard.DropStale()
	w, isWhole := s.findWhole(multi)
	if isWhole && w.hasUnparsedScript && s.phase == none {
		s.guard.Drop()
		s.setPhase(judgedAlone)
		s.guard.ParseScripts(multi)
		return false, true
	}
	for isWhole && w.watched > 0 && !s.guard.Covers(w.watched, mayRefuse) {
		if s.guard.Evaluating() {
			if s.phase == judgedAlone {
				return false, false
			}
			s.guard.Drop()
			s.setPhase(judgedAlone)
		}
		if !s.evaluate(multi, w) {
			return false, true
		}
		w, isWhole = s.findWhole(multi) // a new evaluation may have a newer policy
	}
	if !isWhole {
		return false, false
	}
	link, to := s.linkFor(w.slot, w.flags, len(w.commands) > route.MaxSharedRequestBytes)
	if link == nil {
		return s.session.NoLink(multi), true
	}
	s.send(link, to, multi, w)
	multi.Size += len(w.commands)
	s.setPhase(none)
	return true, true
}

// evaluate has the guard judge the transaction, and reports whether the verdicts are there at once.
// It is first judged with the rest of its pipeline, which takes fewer round trips.
func (s *State) evaluate(multi *request.Request, w whole) bool {
	if s.phase == none && !s.guard.Policy().Watches(multi.Spec, multi.Args) && !s.router.Pins.Has(route.PinSubscription) {
		return s.guard.EvaluateAhead(multi)
	}
	s.setPhase(judgedAlone)
	return s.guard.EvaluateTransaction(s.requestsIn(w.commands))
}

func (s *State) send(link *upstream.Link, to route.Target, multi *request.Request, w whole) {
	p := s.pipeline
	b, how := p.Begin(link, to), pipeline.Options{Content: pipeline.Transaction}
	s.endWatchAfter(b, &how)
	p.Configure(how)
	p.Add(multi)
	for r := range s.requestsIn(w.commands) {
		if s.guard.IsLarge(r) {
			s.guard.RecordSize(r, int64(len(r.Raw)))
		}
		if !w.policy.Watches(r.Spec, r.Args) {
			p.Add(r)
		} else if send, refusal := s.guard.Apply(r); refusal == nil {
			p.Add(send)
		} else {
			s.refuseInWhole(link, to, r, refusal)
		}
	}
	p.Flush()
	s.guard.DropStale()
}

// refuseInWhole sends what is in the open batch, then an abort in r's place, and
// opens another batch. All are written to the link together, so no other client gets in between.
func (s *State) refuseInWhole(link *upstream.Link, to route.Target, r *request.Request, refusal []byte) {
	part := pipeline.Options{Content: pipeline.Part}
	s.pipeline.Configure(part)
	s.pipeline.Answer(r, refusal)
	SendAbort(link)
	s.pipeline.Begin(link, to)
	s.pipeline.Configure(part)
}
