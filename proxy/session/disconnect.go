package session

import (
	"errors"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config/certs"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/upstream"
)

// The proxy closes a client that it cannot serve truthfully. It makes up no error
// for that, since some workers die on an unknown error and reconnect on a close.

// Disconnect closes the client after the replies that it is owed, and logs and counts why.
func (s *Session) Disconnect(cause env.Cause, err error) {
	if s.phase == serving {
		s.logClosed(cause, zap.Error(err))
		s.Finish()
	}
}

// LinkLost follows the loss of a link that owed the client a reply, or held its state.
func (s *Session) LinkLost(link *upstream.Link) {
	if s.input.ended {
		s.Finish() // Redis has answered the client's own close
	} else {
		s.Disconnect(env.CauseLinkLost, link.Err())
	}
}

// NoLink follows a request that got no link, and reports whether it has taken the request.
func (s *Session) NoLink(r *request.Request) (taken bool) {
	err := s.router.TakeError()
	if err == nil {
		return false
	}
	// The commands behind a MULTI that failed would run one by one, and a stream's request is not all here.
	mayFail := r != nil && r.Spec.Role != command.RoleMulti
	if rejected := upstream.Rejection(err); rejected != nil && rejected.Reply.ErrorKind() == resp.Busy && mayFail {
		return s.answerBusy(r, rejected.Reply.Raw)
	}
	s.CannotServe(err)
	return false
}

// CannotServe closes a client for want of a link. It passes on only a fault of
// set-up, or what Redis would have told the client before closing it.
func (s *Session) CannotServe(err error) {
	var rejected *upstream.RejectedError
	var setup route.SetupError
	cause := env.CauseOfNoLink(err)
	switch {
	case errors.As(err, &setup), certs.IsNameMismatch(err):
		s.pipeline.ReplyError("ERR " + err.Error())
	case !errors.As(err, &rejected):
	case rejected.Reply.ErrorKind() == resp.ProtectedMode, rejected.Reply.ErrorKind() == resp.ServerFull:
		s.pipeline.Reply(rejected.Reply.Raw)
	default:
		cause = env.CauseRejected
	}
	s.Disconnect(cause, err)
}

func (s *Session) closeForProtocol(problem string) {
	s.pipeline.ReplyError("ERR Protocol error: " + problem)
	s.logClosed(env.CauseProtocol, zap.String("problem", keyname.Text(problem)))
	s.Finish()
}

// closeForHTTP runs nothing more, since what follows is a request body.
func (s *Session) closeForHTTP() {
	s.logClosed(env.CauseHTTP)
	s.pipeline.Flush()
	s.Close()
}

// evict closes a client for which too much is buffered.
func (s *Session) evict(cause env.Cause, limit int) {
	s.logClosed(cause, zap.Int("buffered", s.buffered()), zap.Int("limit", limit))
	s.Close()
}

func (s *Session) logClosed(cause env.Cause, fields ...zap.Field) {
	s.hub.CountClosed(string(cause))
	fields = append(fields, zap.String("client", s.profile.Addr()), zap.String("user", keyname.Text(s.router.Group().User)))
	if name := s.profile.ShortName(); name != "" {
		fields = append(fields, zap.String("client_name", keyname.Text(name)))
	}
	s.hub.env.Warn("client closed", cause, fields...)
}
