package clientcmd

import (
	"slices"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// SendLabel lets Redis judge CLIENT SETNAME or SETINFO on a link that the Router
// has given, and then takes the label off it if others will use it.
func SendLabel(c Client, link *upstream.Link, r *request.Request, to route.Target) {
	router, last := c.Router(), len(r.Args)-1
	var shared bool
	if r.Spec.Role == command.RoleSetName {
		shared = !router.HasDedicated()
		// An exemption may go by name, so the next request waits for it.
		c.Pipeline().SendOn(link, r, to, pipeline.Options{Barrier: true, Then: noteName(c.Profile(), string(r.Args[last]), shared)})
	} else {
		shared = !router.Pins.Has(route.LastingPins) && link.Server.AtLeast(7, 2)
		c.Pipeline().SendOn(link, r, to, pipeline.Options{Then: noteLibrary(c.Profile(), r)})
	}
	if shared {
		link.SendIgnoring(resp.AppendCommand(nil, append(slices.Clip(r.Args[:last]), nil)...))
	}
}

func noteName(profile *client.Profile, name string, onSharedLink bool) func(*pipeline.Batch, *resp.ReplyScanner) {
	return func(b *pipeline.Batch, reply *resp.ReplyScanner) {
		if reply.Failed() {
			return
		}
		profile.SetName(name)
		if !onSharedLink {
			b.Link().NoteName(name)
		}
	}
}

func noteLibrary(profile *client.Profile, r *request.Request) func(*pipeline.Batch, *resp.ReplyScanner) {
	set, value := profile.SetLibraryVersion, client.Shorten(string(r.Args[len(r.Args)-1]))
	if command.IsOption(r.Args[2], "LIB-NAME") {
		set = profile.SetLibraryName
	}
	return func(b *pipeline.Batch, reply *resp.ReplyScanner) {
		// A server too old for SETINFO has nothing against it, and the logs are better for the library's name.
		tooOld := !b.Link().Server.AtLeast(7, 2) && client.IsValidName([]byte(value))
		if !reply.Failed() || tooOld {
			set(value)
		}
	}
}

// GetName is the task.Job for CLIENT GETNAME. Redis is asked too, since it may deny the command.
func GetName(t *task.Task, r *request.Request) {
	reply, router := t.Ask(t.ClientLink(0), r.Raw), t.Router()
	switch name := t.Profile().Name(); {
	case reply.IsError() || router.HasDedicated() && !router.OnCluster():
		t.Answer(reply.Raw)
	case name != "":
		t.Answer(redcon.AppendBulkString(nil, name))
	default:
		t.Answer(resp.Null(router.Identity().Protocol))
	}
}
