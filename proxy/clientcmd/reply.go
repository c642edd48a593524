package clientcmd

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
)

// SetReplyMode is the task.Job for CLIENT REPLY. Redis is asked only for ON, to
// learn whether the user may run the command, and the proxy drops the replies.
func SetReplyMode(t *task.Task, r *request.Request) {
	mode, question := pipeline.ReplyOn, resp.AppendCommand(nil, r.Args[0], r.Args[1], []byte("ON"))
	switch word := r.Args[len(r.Args)-1]; {
	case command.IsOption(word, "OFF"), command.IsOption(word, "SKIP") && t.Pipeline().ReplyMode() == pipeline.ReplyOff:
		mode = pipeline.ReplyOff
	case command.IsOption(word, "SKIP"):
		mode = pipeline.ReplySkipNext
	default:
		question = r.Raw
	}
	reply := t.Ask(t.ClientLink(0), question)
	if reply.ErrorKind() == resp.UnknownCommand { // its text may quote the arguments
		reply = t.Ask(t.ClientLink(0), r.Raw)
	}
	if !reply.IsError() {
		t.Pipeline().SetReplyMode(mode)
	}
	if reply.IsError() || mode == pipeline.ReplyOn {
		t.Answer(reply.Raw)
	} else {
		t.Answer(nil)
	}
}
