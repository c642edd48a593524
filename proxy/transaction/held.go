package transaction

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/cluster"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// On a Cluster the proxy holds a transaction that arrives one command at a time,
// and answers in Redis's place. At EXEC its slot is known, and a redirect can be followed.

const insideMulti = "inside MULTI on a Cluster"

func (s *State) beginHeld(t *task.Task, _ *request.Request) {
	if denial := s.shared.Permissions.MultiDenial(t); denial != nil {
		s.setPhase(none)
		t.Answer(denial)
		return
	}
	s.setPhase(held)
	t.Answer(resp.OK)
}

// hold takes any request but EXEC. It returns false if it has to wait.
func (s *State) hold(r *request.Request) bool {
	reply := resp.Queued
	switch role := r.Spec.Role; {
	case !r.HasValidArity():
		reply = redcon.AppendError(nil, "ERR wrong number of arguments for '"+r.Spec.ServerName()+"' command")
		s.AbortHeld()
	case role == command.RoleDiscard:
		return s.discardHeld(r)
	case role == command.RoleMulti:
		reply = []byte("-ERR MULTI calls can not be nested\r\n")
	case role == command.RoleWatch:
		reply = []byte("-ERR WATCH inside MULTI is not allowed\r\n")
	default:
		if rejection := s.queueHeld(r); rejection != nil {
			reply = rejection
			s.AbortHeld()
		}
	}
	s.pipeline.Answer(r, reply)
	return true
}

func (s *State) queueHeld(r *request.Request) (rejection []byte) {
	q, role := s.queued, r.Spec.Role
	mayBlock := role == command.RoleBlocking || role == command.RoleUnknown
	if role != command.RolePlain && role != command.RoleUnwatch && !mayBlock {
		return cluster.UnsupportedReply(r.Spec, insideMulti)
	}
	if rejection := s.joinSlot(&q.slot, r); rejection != nil {
		return rejection
	}
	q.needsDedicated = q.needsDedicated || mayBlock || r.Sloppy
	q.add(s.shared.Env.Buffers, r)
	return nil
}

// joinSlot adds r to a transaction in *slot, or returns the error that rules it out.
func (s *State) joinSlot(slot *int, r *request.Request) (errorReply []byte) {
	if r.Spec.Spread > command.SpreadSplitSum {
		return cluster.UnsupportedReply(r.Spec, insideMulti)
	}
	own, same := s.router.SlotOf(r)
	if own == route.NoSlot {
		return nil
	}
	if !same || !s.mayUseSlot(own) || *slot != route.NoSlot && own != *slot {
		return cluster.CrossSlotReply
	}
	*slot = own
	return nil
}

func (s *State) discardHeld(r *request.Request) bool {
	if s.watch.link != nil {
		if s.router.InFlight() > 0 {
			return false
		}
		s.discardWatchLink()
	}
	s.Reset()
	s.pipeline.Answer(r, resp.OK)
	return true
}
