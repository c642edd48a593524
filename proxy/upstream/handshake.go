package upstream

import (
	"bytes"
	"errors"
	"strconv"
	"syscall"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/transport"
)

// Step is one command of a handshake.
type Step uint8

// The steps, in order. HELLO needs no permission, fails if no one is logged
// in, and tells the server's version and role.
const (
	StepAuth Step = iota
	StepSelect
	StepNoTouch
	StepHello
)

// RejectedError is the error reply with which Redis failed a handshake.
type RejectedError struct {
	Step Step
	// Reply is the reply as it came.
	Reply resp.Value
}

func (e *RejectedError) Error() string { return "Redis answered: " + string(e.Reply.Text) }

// Rejection returns err as a RejectedError if Redis's reply should go to the client.
// It returns nil while Redis is loading or full, which are treated like a failed dial and retried.
func Rejection(err error) *RejectedError {
	rejected, ok := errors.AsType[*RejectedError](err)
	if !ok {
		return nil
	}
	if kind := rejected.Reply.ErrorKind(); kind == resp.Loading || kind == resp.ServerFull {
		return nil
	}
	return rejected
}

// IsLockedOut reports whether err means that no new link can be opened for a login,
// although its open links still work: its password has changed, or the server is full.
func IsLockedOut(err error) bool {
	rejected, ok := errors.AsType[*RejectedError](err)
	if !ok {
		return false
	}
	kind := rejected.Reply.ErrorKind()
	return kind == resp.NotLoggedIn || kind == resp.ServerFull
}

// IsOutOfDescriptors reports whether err means that the proxy, not Redis, has no room for a link.
func IsOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

var errWrongMode = errors.New("the server's mode is not the one that the proxy last saw")

// handshake brings a new link to its group's identity. The link takes no call
// before that is confirmed, so nothing runs as another user or in another database.
type handshake struct {
	Call
	link  *Link
	steps []Step
	reply Capture
}

func (l *Link) dial() {
	if l.state != dialing {
		return
	}
	pool := l.group.pool
	pool.counters.Dials++
	pool.loop.Dial(l.Node, l, func(conn transport.Conn, err error) {
		switch {
		case err != nil:
			l.fail(err)
		case l.state != dialing:
			conn.Close()
		default:
			l.conn = conn
			l.sendHandshake()
		}
	})
}

func (l *Link) sendHandshake() {
	h, identity := &handshake{link: l}, l.group.Identity
	var requests []byte
	add := func(step Step, words ...string) {
		h.steps = append(h.steps, step)
		requests = append(requests, resp.Command(words...)...)
	}
	if identity.Kind == Authenticated {
		add(StepAuth, "AUTH", identity.User, identity.Password)
	}
	if identity.DB != 0 {
		add(StepSelect, "SELECT", strconv.Itoa(identity.DB))
	}
	if identity.NoTouch {
		add(StepNoTouch, "CLIENT", "NO-TOUCH", "ON")
	}
	if identity.Kind == Anonymous || identity.Kind == Authenticated {
		add(StepHello, "HELLO", strconv.Itoa(identity.Protocol))
	}
	if len(h.steps) == 0 {
		l.becomeReady()
		return
	}
	l.state = handshaking
	h.Call = Call{Sink: h, Replies: len(h.steps), OneByOne: true}
	l.Send(&h.Call, requests)
}

func (h *handshake) OnReply(p []byte, ended int, _ *resp.ReplyScanner) {
	whole := h.reply.Add(p, ended)
	if whole == nil {
		return
	}
	l, step := h.link, h.steps[0]
	h.steps = h.steps[1:]
	reply, _ := resp.ParseValue(bytes.Clone(whole))
	// The link can do without these two steps: it is still logged in as the right user, in the right database.
	optional := step == StepNoTouch || step == StepHello && l.group.Protocol == 2
	unavailable := reply.ErrorKind().Forbidden()
	switch {
	case reply.IsError() && (!optional || !unavailable):
		l.fail(&RejectedError{Step: step, Reply: reply})
	case step == StepHello:
		l.Server = parseServer(reply)
		if l.group.pool.checkMode(l) {
			l.becomeReady()
		} else {
			l.fail(errWrongMode)
		}
	}
}

func (*handshake) OnLost() {}

func (l *Link) becomeReady() {
	l.state, l.readyAt = ready, l.group.pool.loop.Now()
	l.active = l.readyAt
	l.group.pool.onLinkReady(l)
	l.group.checkRevocation(l)
	l.wakeWaiters()
}
