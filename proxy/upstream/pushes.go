package upstream

import (
	"bytes"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// frameKind is what a frame on a borrowed link is to its client.
type frameKind uint8

const (
	undecided frameKind = iota
	replyFrame
	pushFrame
	confirmationFrame
)

// longestLead is how much of a frame can come before the end of its first word.
const longestLead = len("*4\r\n$12\r\npunsubscribe")

// pushReader tells pushes from replies on a borrowed link. In RESP2 that takes
// knowing whether the connection is subscribed, so it follows the confirmations.
type pushReader struct {
	frame frameKind // of the frame under way
	lead  []byte    // the start of a frame that is too short to tell
	whole Capture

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
func (l *Link) Monitor() { l.pushes.monitoring, l.spent = true, true }

// Tunnel gives up pairing replies with calls: once those sent are answered, every byte is a push.
func (l *Link) Tunnel() { l.pushes.tunnel, l.spent = true, true }

// Switched records that the client has changed the link's protocol.
func (l *Link) Switched(protocol int) { l.pushes.asArrays = protocol == 2 }

// Reset records that RESET has succeeded.
func (l *Link) Reset() {
	l.pushes.subscribed, l.pushes.monitoring, l.name = [3]int64{}, false, ""
}

// mayCome reports whether p could start with, or go on with, anything but a reply.
func (r *pushReader) mayCome(l *Link, p []byte) bool {
	return r.frame != undecided || len(r.lead) > 0 ||
		l.scanner.Between() && (l.first == nil || p[0] == '>' || l.first.Confirm.Expected || l.Listening())
}

// readAmongPushes reads on in one frame, and returns the rest of p.
func (l *Link) readAmongPushes(p []byte) []byte {
	r := &l.pushes
	if r.tunnel && l.first == nil && r.frame == undecided {
		l.tenant.OnPush(p, true)
		return nil
	}
	if r.frame == undecided {
		if len(r.lead) > 0 {
			p, r.lead = append(r.lead, p...), nil
		}
		if r.frame = l.classify(p); r.frame == undecided {
			r.lead = bytes.Clone(p)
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
		l.tenant.OnPush(p[:n], ended > 0)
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
	lead := p[:min(len(p), longestLead+2)]
	_, rest, _ := bytes.Cut(lead, []byte("\n"))
	if len(rest) > 0 && rest[0] != '$' {
		return nil, true
	}
	_, rest, _ = bytes.Cut(rest, []byte("\n"))
	word, _, found := bytes.Cut(rest, []byte("\r"))
	if !found {
		return nil, len(lead) == longestLead+2
	}
	return word, true
}

// confirm follows a frame such as ["psubscribe", pattern, count].
func (l *Link) confirm(frame []byte) {
	r := &l.pushes
	value, _ := resp.ParseValue(frame)
	if len(value.Items) != 3 {
		l.tenant.OnPush(frame, true)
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
	l.tenant.OnConfirmation(value, kind)
	if l.state == closed || call == nil || !call.Confirm.Expected || call.Confirm.Channels != kind || call.Confirm.Subscribe != subscribe {
		return // Redis drops shard channels by itself when their slot moves
	}
	if call.Confirm.Count--; call.Confirm.Count == 0 || call.Confirm.Count < 0 && count == 0 {
		l.scanner.Notable = false
		l.deliver(call, nil, 1)
	}
}
