package session

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/guard"
	"github.com/respguard/respguard/proxy/merge"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
)

// process dispatches requests from p until one has to wait, and returns how many bytes it took.
func (s *Session) process(p []byte) (taken int) {
	if s.input.gathered != nil && !s.dispatchGathered() {
		return 0
	}
	r, limits := &s.hub.request, s.Limits()
	// While a batch is open, nothing has happened that could stop the next request.
	for progress := true; progress && taken < len(p) && (s.pipeline.IsOpen() || s.mayProceed()); {
		rest := p[taken:]
		if s.stream != nil {
			var n int
			n, progress = s.continueStream(rest)
			taken += n
			continue
		}
		switch s.input.framer.Next(rest, limits, &r.Request) {
		case resp.Whole:
			r.Spec = command.Lookup(r.Args)
			if s.pipeline.IsOpen() && s.mayJoinOpenBatch(r) && (!s.throttle.IsOn() || s.throttle.Ignores(r)) {
				s.pipeline.Add(r)
				taken += r.Size
				continue
			}
			r.Following = rest[r.Size:]
			progress = s.dispatch(r)
			if progress {
				s.input.nextRequest(s.hub.draining)
				taken += r.Size
				limits = s.Limits()
			}
		case resp.Empty:
			s.pipeline.Flush()
			s.beginRequest()
			s.input.nextRequest(s.input.ranRequestDuringShutdown)
			taken += r.Size
		case resp.Partial:
			progress = s.startStream(rest)
		case resp.Malformed:
			progress = false
			s.rejectMalformed(&r.Request)
		}
	}
	s.pipeline.Flush()
	if taken == len(p) {
		s.input.awaitBytes()
	}
	return taken
}

func (s *Session) dispatchGathered() bool {
	dispatched := s.mayProceed() && s.dispatch(s.input.gathered)
	s.pipeline.Flush()
	if dispatched {
		s.input.nextRequest(s.hub.draining)
	}
	return dispatched
}

func (s *Session) mayProceed() bool {
	return s.phase == serving && !s.tasks.Busy() && !s.pipeline.AtBarrier() && !s.pipeline.HasParked() &&
		s.backpressure.state != repliesBackedUp
}

// mayJoinOpenBatch is the fast path: r goes the way of the request before it, and nothing needs to look at it.
func (s *Session) mayJoinOpenBatch(r *request.Request) bool {
	policy := s.guard.Policy()
	if r.Is(command.Script) { // which has links of its own
		if !s.pipeline.Last().Flags().Has(command.Script) || !s.guard.IsHarmlessScript(r) {
			return false
		}
	} else if r.Spec.Role != command.RolePlain || policy.Watches(r.Spec, r.Args) || s.hub.process.merges.MayBeLarge(r) {
		return false
	}
	return len(r.Raw) <= min(policy.BigRequestBytes(), request.LargeBytes) && !r.Sloppy && !s.hub.env.SampleDue() && s.pipeline.HasRoom()
}

func (s *Session) beginRequest() {
	if s.input.reach(begun) {
		s.pipeline.NextRequest()
	}
}

// dispatch takes one request through login, throttles, guards and routing. It returns false if it has to wait.
func (s *Session) dispatch(r *request.Request) bool {
	if !s.pipeline.HasRoom() {
		s.pipeline.NoteWaitingInput(len(r.Following))
		return false
	}
	if s.router.WaitsForBlockedCall(r) {
		return false
	}
	s.beginRequest()
	s.profile.NoteCommand(r.Spec)
	if r.Spec.Role != command.RolePlain || r.Line != nil || r.IsTruncated() {
		if r.IsHTTP() {
			s.closeForHTTP()
			return true
		}
		r.ListArgsIfNeeded()
		r = r.Sanitized()
	}
	if !s.login.Admitted() {
		if proceed, answered := s.login.Admit(r); !proceed {
			return answered
		}
	}
	if s.input.stage < throttleChecked && s.throttle.IsOn() {
		if outcome := s.throttle.Check(r); outcome != guard.Proceed {
			return outcome == guard.Taken
		}
		s.input.reach(throttleChecked)
	}
	if s.input.stage < costChecked && s.guard.Policy().Watches(r.Spec, r.Args) {
		if outcome := s.guard.Check(r); outcome != guard.Proceed {
			return outcome == guard.Taken
		}
		s.input.reach(costChecked)
	}
	if s.input.reach(sizeChecked) && s.guard.IsLarge(r) && s.guard.CheckSize(r) {
		return true
	}
	return s.Submit(r, false)
}

// Submit sends a request that the guards have let through. checked says that a
// task has looked at it already. It returns false if it has to wait.
func (s *Session) Submit(r *request.Request, checked bool) bool {
	if !s.router.FollowMap() {
		return false
	}
	role := r.Spec.Role
	switch {
	case role != command.RolePlain && !checked && s.login.CheckLocalOnly(r):
		return true
	case s.tunnel != nil:
		return s.sendInTunnel(r)
	case role == command.RoleQuit:
		return s.quit(r)
	case s.transaction.IsOpen() && role != command.RoleReset:
		return s.transaction.Submit(r, checked)
	case s.router.LoggedOut() && role != command.RoleAuth && role != command.RoleHello && role != command.RoleReset:
		return s.login.SubmitLoggedOut(r)
	}
	if merges := &s.hub.process.merges; merges.MayBeLarge(r) && !checked {
		client := merge.Client{ID: s.profile.ID(), Config: s.hub.env.Config, Router: &s.router, Pipeline: &s.pipeline, Tasks: &s.tasks}
		if outcome := merges.Send(client, r); outcome != merge.Ordinary {
			return outcome == merge.Taken
		}
	}
	switch {
	case s.router.OnCluster():
		return s.submitToCluster(r)
	case role == command.RolePlain:
		return s.pipeline.SendPlain(r, route.Target{})
	}
	return s.submitByRole(r, route.Target{})
}

// answer takes r and replies to it without Redis.
func (s *Session) answer(r *request.Request, reply []byte) bool {
	s.pipeline.Answer(r, reply)
	return true
}

func (s *Session) quit(r *request.Request) bool {
	if !s.pipeline.Empty() {
		return false
	}
	s.pipeline.Answer(r, resp.OK)
	s.Finish()
	return true
}

// rejectMalformed gives Redis's protocol error, after the replies to what came before.
func (s *Session) rejectMalformed(r *resp.Request) {
	s.input.restartFraming()
	switch {
	case !s.pipeline.Empty():
		s.pipeline.SetBarrier()
	case r.NeedsLogin && s.login.Recheck():
	default:
		s.beginRequest()
		s.closeForProtocol(r.Problem)
	}
}
