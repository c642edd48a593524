package upstream

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/transport"
)

// CallKind says how long a call's replies may take.
type CallKind uint8

const (
	// Prompt replies are subject to the reply timeout.
	Prompt CallKind = iota
	// Slow replies have no time limit, and do come.
	Slow
	// Blocking replies may never come.
	Blocking
)

// Call is a run of requests that waits on a link for its replies. Its Sink
// owns it; the link holds it from Send until the last reply or OnLost.
type Call struct {
	Sink Sink
	// Caller tells one client's calls from another's.
	Caller uint64
	// Replies is the number of replies still to come.
	Replies int
	Kind    CallKind
	// OneByOne limits each call of OnReply to the bytes of one reply.
	OneByOne bool
	// NoteAll has the scanner fill in its Shape for every reply, not only for big ones and errors.
	NoteAll bool
	// ReadIntegers says that some of its replies are the lengths of keys.
	ReadIntegers bool
	// Measured counts the replies in the size histogram.
	Measured bool
	// Confirm is set for a subscription command, which is answered by pushes or by one error.
	Confirm Confirmation

	next *Call
	sent time.Time
	seq  uint64
}

// Sent is when the call was last given to a link.
func (c *Call) Sent() time.Time { return c.sent }

// Seq is the call's place among all those of that link, from 1.
func (c *Call) Seq() uint64 { return c.seq }

// Confirmation describes the pushes that answer a subscription command.
type Confirmation struct {
	Expected  bool
	Subscribe bool
	Channels  command.ChannelKind
	// Count is the number of pushes. 0 stands for as many as it takes to leave no subscription.
	Count int
}

// Sink receives a call's replies.
type Sink interface {
	// OnReply delivers reply bytes. ended is how many replies end within p, and has already been
	// subtracted from Call.Replies. p and the scanner's fields are valid only during the call.
	OnReply(p []byte, ended int, scanner *resp.ReplyScanner)
	// OnLost says that the link has closed, so the outcome is unknown.
	OnLost()
}

// Relayer is a Sink that may only forward a reply, so that the kernel can move the bytes from
// socket to socket.
type Relayer interface {
	// Destination is the socket to which the next bytes would be written unchanged, or nil.
	Destination() transport.Conn
	// OnRelayed counts bytes that have gone there. An OnReply without bytes follows.
	OnRelayed(n int)
}

// Capture gathers a Sink's bytes into whole replies. It needs Call.OneByOne.
type Capture struct{ partial []byte }

// Add returns the reply that p ends, or nil. It copies only a reply that came in pieces.
func (c *Capture) Add(p []byte, ended int) []byte {
	if ended > 0 && c.partial == nil {
		return p
	}
	whole := append(c.partial, p...) //nolint:gocritic // it goes back to c.partial unless it is whole
	if ended == 0 {
		c.partial = whole
		return nil
	}
	c.partial = nil
	return whole
}

type ignoredReply struct{}

func (ignoredReply) OnReply([]byte, int, *resp.ReplyScanner) {}
func (ignoredReply) OnLost()                                 {}

// Owner is the client of a dedicated link, which the metrics and docs call a dedicated link.
type Owner interface {
	// OnPush delivers bytes that answer no call: a push, a line of MONITOR, or anything in a
	// tunnel. ended says that p completes a frame, so that a reply may be written after it.
	OnPush(p []byte, ended bool)
	// OnConfirmation delivers the push that confirms a change of subscription.
	OnConfirmation(frame resp.Value, kind command.ChannelKind)
	// OnLinkLost says that the link has closed after it was ready.
	OnLinkLost()
	// OnLinkDrained says that Buffered has fallen.
	OnLinkDrained()

	// Connected reports whether the client is still there.
	Connected() bool
	// LastActive is when the client last did something that Redis counts against its idle timeout.
	LastActive() time.Time
	// AllowsKeepAlive reports whether the proxy can now send a request of its own without
	// disturbing the client's state on the link.
	AllowsKeepAlive() bool
}
