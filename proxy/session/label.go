package session

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// maxLabelBytes is how much of a library's name or version is kept, and of a client's name is logged.
const maxLabelBytes = 256

// label is what a client has called itself.
type label struct{ name, library, version string }

func (l *label) shortName() string { return l.name[:min(len(l.name), maxLabelBytes)] }

// sendLabel lets Redis judge CLIENT SETNAME or SETINFO, and then takes the
// label off a link that others will use.
func (s *Session) sendLabel(r *request, to target) bool {
	link := s.linkFor(r, to, 0)
	if link == nil {
		return s.unserved(r)
	}
	isName, value := r.spec.Role == command.RoleSetName, string(r.Args[len(r.Args)-1])
	field := &s.name
	if !isName {
		value = value[:min(len(value), maxLabelBytes)]
		if field = &s.version; command.IsOption(r.Args[2], "LIB-NAME") {
			field = &s.library
		}
	}
	isOwn := len(s.own) > 0
	// An exemption may go by name, so the next request waits for it.
	s.sendAlone(r, to, sending{hold: isName, then: func(b *batch, reply *resp.ReplyScanner) {
		// A server too old for SETINFO has nothing against it, and the logs are better for the library's name.
		tooOld := !isName && !b.link.Server.AtLeast(7, 2) && !slices.ContainsFunc([]byte(value), unfitForName)
		if failed(reply) && !tooOld {
			return
		}
		if *field = value; isName && isOwn {
			b.link.Named(value)
		}
	}})
	if isName && !isOwn || !isName && s.needs&lastingNeeds == 0 && link.Server.AtLeast(7, 2) {
		link.SendIgnoring(resp.AppendCommand(nil, append(r.Args[:len(r.Args)-1:len(r.Args)-1], nil)...))
	}
	return true
}

func (e *errand) getName(r *request) {
	link := e.clientLink(0)
	switch reply := e.ask(link, r.Raw); {
	case reply.IsError() || len(e.own) > 0 && !e.routes.Cluster:
		e.reply(reply.Raw)
	case e.name != "":
		e.reply(redcon.AppendBulkString(nil, e.name))
	case e.group.Protocol == 3:
		e.reply([]byte("_\r\n"))
	default:
		e.reply(redcon.AppendNull(nil))
	}
}

// withoutArguments makes CLIENT MAINT_NOTIFICATIONS fail on every server, so none can send clients elsewhere.
func withoutArguments(r *request) *request { return newRequest(resp.AppendCommand(nil, r.Args[:2]...)) }

// replyMode emulates CLIENT REPLY. Redis goes on replying, so replies can still be counted.
type replyMode uint8

const (
	replyOn replyMode = iota
	replySkipNext
	replySkipping
	replyOff
)

func (m replyMode) mutes() bool { return m >= replySkipping }

// next is the mode of the next request.
func (m replyMode) next() replyMode {
	return [...]replyMode{replyOn: replyOn, replySkipNext: replySkipping, replySkipping: replyOn, replyOff: replyOff}[m]
}

func (e *errand) setReplyMode(r *request) {
	mode, question := replyOn, resp.AppendCommand(nil, r.Args[0], r.Args[1], []byte("ON"))
	switch word := r.Args[len(r.Args)-1]; {
	case len(r.Args) == 3 && command.IsOption(word, "OFF"):
		mode = replyOff
	case len(r.Args) == 3 && command.IsOption(word, "SKIP"):
		if mode = replySkipNext; e.replyMode == replyOff {
			mode = replyOff
		}
	default:
		question = r.Raw
	}
	reply := e.ask(e.clientLink(0), question)
	if reply.HasCode("ERR unknown command") { // the text quotes the arguments
		reply = e.ask(e.clientLink(0), r.Raw)
	}
	if !reply.IsError() {
		e.replyMode = mode
	}
	if reply.IsError() || mode == replyOn {
		e.reply(reply.Raw)
	}
}

// withoutRedirect drops the capability with which Valkey would send a client straight
// to its primary, round the proxy. Valkey ignores one that it does not know.
func withoutRedirect(r *request) *request {
	args := slices.Clone(r.Args)
	for i := 2; i < len(args); i++ {
		if command.IsOption(args[i], "REDIRECT") {
			args[i] = []byte("none")
		}
	}
	return newRequest(resp.AppendCommand(nil, args...))
}
