package login

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// Clients share a link only within one database, so a SELECT moves its client to
// other links, which takes a round trip. A pipeline that keeps switching is given
// a dedicated link instead, where SELECT travels with the rest.

// maxSharedSwitches is how often one pipeline may change its database before that.
const maxSharedSwitches = 2

// PipelineEnded says that the client has been answered all that it has sent.
func (s *State) PipelineEnded() { s.dbSwitches = 0 }

// Select sends a SELECT outside MULTI. It returns false if it has to wait.
func (s *State) Select(r *request.Request, to route.Target) bool {
	router := s.router
	db, valid := r.Spec.Selects(r.Args)
	if valid && db == router.DB() && !router.Selecting() {
		s.noteSelect(db, true)
		return s.pipeline.SendPlain(r, to) // whatever Redis answers, nothing changes
	}
	onDedicated := router.HasDedicated() || s.dbSwitches >= maxSharedSwitches && !router.LockedOut()
	if !valid || !onDedicated || router.OnCluster() {
		return s.tasks.Run(r, s.switchDB)
	}
	link := router.LinkFor(r, to, route.PinBulk)
	if link == nil {
		return s.session.NoLink(r)
	}
	// What follows is judged in the new database, so it waits unless the SELECT is sure to succeed.
	barrier := !s.shared.permissions.MaySelect(router.Identity().Login, db)
	s.pipeline.SendOn(link, r, to, pipeline.Options{Content: pipeline.Select, Barrier: barrier, Then: func(b *pipeline.Batch, reply *resp.ReplyScanner) {
		router.NoteSelectAnswered(b.Link(), db, !reply.Failed())
		s.noteSelect(db, !reply.Failed())
		if reply.Failed() {
			b.CorrectDB()
		}
	}})
	router.NoteSelectSent(db)
	return true
}

func (s *State) switchDB(t *task.Task, r *request.Request) {
	s.dbSwitches++
	c := change{to: s.router.Identity()}
	db, valid := r.Spec.Selects(r.Args)
	if valid {
		c.to.DB = db
	}
	s.apply(t, r, c)
	if valid {
		s.noteSelect(db, s.router.DB() == db)
	}
}

func (s *State) noteSelect(db int, succeeded bool) {
	s.shared.permissions.NoteSelect(s.router.Identity().Login, db, succeeded)
	if !succeeded {
		s.session.SelectFailed()
	}
}
