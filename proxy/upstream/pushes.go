package upstream

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// frameKind is what a frame on a dedicated link is to its client.
type frameKind uint8

const (
	undecided frameKind = iota
	replyFrame
	pushFrame
	confirmationFrame
)

// maxFirstWordEnd is how far into a push its first word can end.
const maxFirstWordEnd = len("*4\r\n$12\r\npunsubscribe")

// pushReader tells pushes from replies on a dedicated link. In RESP2 that takes
// knowing whether the connection is subscribed, so it follows the confirmations.
type pushReader struct {
	frame   frameKind // of the frame under way
	partial []byte    // the start of a frame that is too short to tell
	whole   Capture

	subscribed [3]int64 // by command.ChannelKind
	asArrays   bool     // pushes come as RESP2 arrays
	monitoring bool
	tunnel     bool
}

// Subscriptions is the number of channels of one kind that the link listens to.
func (l *Link) Subscriptions(kind command.ChannelKind) int64 { return l.pushes.subscribed[kind] }

// Subscribed reports whether the link has any subscription.
func (l *Link) Subscribed() bool { return l.pushes.subscribed != [3]int64{} }

// Listening reports whether the link has a subscription or runs MONITOR.
func (l *Link) Listening() bool { return l.Subscribed() || l.pushes.monitoring }

// Monitor records that MONITOR has succeeded.
func (l *Link) Monitor() { l.pushes.monitoring, l.noReuse = true, true }

// Tunnel stops pairing replies with calls. Once the calls already sent are answered, every byte
// goes to OnPush.
func (l *Link) Tunnel() { l.pushes.tunnel, l.noReuse = true, true }

// NoteProtocol records that the client has changed the link's protocol.
func (l *Link) NoteProtocol(protocol int) { l.pushes.asArrays = protocol == 2 }

// Reset records that RESET has succeeded.
func (l *Link) Reset() {
	l.pushes.subscribed, l.pushes.monitoring, l.name = [3]int64{}, false, ""
}

// mayBePush reports whether the next bytes could be anything other than a reply.
func (r *pushReader) mayBePush(l *Link, p []byte) bool {
	return r.frame != undecided || len(r.partial) > 0 ||
		l.scanner.Between() && (l.first == nil || p[0] == '>' || l.first.Confirm.Expected || l.Listening())
}

// readAmongPushes reads from p up to the end of one frame, be it a reply or a push, and returns
// the rest of p.
func (l *Link) readAmongPushes(p []byte) []byte {
	r := &l.pushes
	if r.tunnel && l.first == nil && r.frame == undecided {
		l.owner.OnPush(p, true)
		return nil
	}
	if r.frame == undecided {
		if len(r.partial) > 0 {
			p, r.partial = append(r.partial, p...), nil
		}
		r.frame = l.classify(p)
		if r.frame == undecided {
			r.partial = bytes.Clone(p)
			return nil
		}
	}
	if r.frame == replyFrame {
		r.frame = undecided
		return p[l.readReplies(p, 1):]
	}

	l.scanner.NoteAll, l.scanner.Sizes = false, nil
	n, ended := l.scanner.Scan(p, 1)
	frame := r.frame
	if ended > 0 {
		r.frame = undecided
	}
	switch {
	case l.scanner.Err != nil:
		l.fail(l.scanner.Err)
	case frame == pushFrame:
		l.owner.OnPush(p[:n], ended > 0)
	default:
		if whole := r.whole.Add(p[:n], ended); whole != nil {
			l.confirm(whole)
		}
	}
	return p[n:]
}

// classify tells what kind of frame starts p, if enough of it is there.
func (l *Link) classify(p []byte) frameKind {
	r, otherwise := &l.pushes, replyFrame
	if l.first == nil || p[0] == '>' {
		otherwise = pushFrame
	}
	listensAsArrays := r.asArrays && l.Subscribed()
	switch {
	case p[0] == '+' && r.monitoring:
		if len(p) == 1 {
			return undecided
		}
		if '0' <= p[1] && p[1] <= '9' { // a timestamp
			return pushFrame
		}
	case p[0] == '>', p[0] == '*' && (listensAsArrays || l.first != nil && l.first.Confirm.Expected):
		word, known := firstWord(p)
		switch {
		case !known:
			return undecided
		case bytes.HasSuffix(word, []byte("subscribe")):
			return confirmationFrame
		case bytes.HasSuffix(word, []byte("message")):
			return pushFrame
		}
	}
	return otherwise
}

// firstWord returns an aggregate's first element if that is a short string.
func firstWord(p []byte) (word []byte, known bool) {
	start := p[:min(len(p), maxFirstWordEnd+2)]
	_, rest, _ := bytes.Cut(start, []byte("\n"))
	if len(rest) > 0 && rest[0] != '$' {
		return nil, true
	}
	_, rest, _ = bytes.Cut(rest, []byte("\n"))
	word, _, found := bytes.Cut(rest, []byte("\r"))
	if !found {
		return nil, len(start) == maxFirstWordEnd+2
	}
	return word, true
}

// confirm handles a subscription's confirmation, such as ["psubscribe", pattern, count].
func (l *Link) confirm(frame []byte) {
	r := &l.pushes
	value, _ := resp.ParseValue(frame)
	if len(value.Items) != 3 {
		l.owner.OnPush(frame, true)
		return
	}
	word, count := value.Items[0].Text, value.Items[2].Int
	subscribe := !bytes.HasSuffix(word, []byte("unsubscribe"))
	// The count is of shard channels, or else of channels and patterns together.
	kind := command.PlainChannels
	switch {
	case word[0] == 'p':
		kind, count = command.PatternChannels, count-r.subscribed[command.PlainChannels]
	case word[0] == 's' && string(word) != "subscribe":
		kind = command.ShardChannels
	default:
		count -= r.subscribed[command.PatternChannels]
	}
	r.subscribed[kind], r.asArrays = count, value.Type == '*'

	call := l.first
	l.owner.OnConfirmation(value, kind)
	answersCall := call != nil && call.Confirm.Expected && call.Confirm.Channels == kind && call.Confirm.Subscribe == subscribe
	if l.state == closed || !answersCall {
		return // Redis drops shard channels by itself when their slot moves
	}
	call.Confirm.Count--
	if call.Confirm.Count == 0 || call.Confirm.Count < 0 && count == 0 {
		l.scanner.Notable = false
		l.deliver(call, nil, 1)
	}
}
