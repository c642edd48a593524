package upstream

import (
	"bytes"
	"errors"
	"slices"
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

// Rejection returns err as a RejectedError if trying again at once is of no use.
func Rejection(err error) *RejectedError {
	var rejected *RejectedError
	if errors.As(err, &rejected) && !rejected.Reply.HasCode("LOADING") && !rejected.Reply.HasCode("ERR max number of clients") {
		return rejected
	}
	return nil
}

// IsLockedOut reports whether err means that a login's open links are all that it
// will get: its password has changed, or the server is full.
func IsLockedOut(err error) bool {
	var rejected *RejectedError
	return errors.As(err, &rejected) && slices.ContainsFunc([]string{"WRONGPASS", "NOAUTH", "ERR max number of clients"}, rejected.Reply.HasCode)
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
			l.greet()
		}
	})
}

func (l *Link) greet() {
	h, identity := &handshake{link: l}, l.group.Identity
	var requests []byte
	add := func(step Step, words ...string) {
		h.steps, requests = append(h.steps, step), append(requests, resp.Command(words...)...)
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
	l.state, h.Call = greeting, Call{Sink: h, Replies: len(h.steps), OneByOne: true}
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
	// Without these two a link is still the right user's, in the right database.
	optional := step == StepNoTouch || step == StepHello && l.group.Protocol == 2
	unavailable := reply.HasCode("ERR unknown") || reply.HasCode("ERR Unknown") || reply.HasCode("NOPERM")
	switch {
	case reply.IsError() && (!optional || !unavailable):
		l.fail(&RejectedError{Step: step, Reply: reply})
	case step == StepHello:
		l.Server = parseServer(reply)
		if l.group.pool.admits(l) {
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
	l.group.pool.reached(l)
	l.group.connected(l)
	l.wakeWaiters()
}
