// Package gradual runs the removal of a large range as small steps, so that Redis serves other
// clients in between. The command table plans the steps; see command.Removal.
package gradual

import (
	"errors"
	"fmt"
	"strings"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// stepBytes is about how much memory a step frees.
	stepBytes = 1 << 20
	// blindStepSize is for a user who may not ask how large the elements are.
	blindStepSize = 100
)

var errIndivisible = errors.New("steps cannot stand for the command")

// removal is one command under way.
type removal struct {
	*command.Removal
	task    *task.Task
	request *request.Request
	// onFirstStep is called, and cleared, once a step has removed something.
	onFirstStep func()
	// watched takes the scripted steps once a script has failed.
	watched *watchedSteps
}

// Run carries out r and answers it. It returns false, with no reply given and nothing removed, if r
// has to be refused after all. It calls begun once r has taken effect, whether or not it then ends well.
//
// Like the command itself, it goes on to its end when the client has closed the connection.
func Run(t *task.Task, r *request.Request, begun func()) bool {
	plan, ok := r.Spec.Removal(r.Args)
	if !ok {
		return false
	}
	t.Drain()
	t.FollowMap()
	g := &removal{Removal: plan, task: t, request: r, onFirstStep: begun}
	defer func() { g.watched.release() }()

	err := g.takeSteps()
	failure, fromRedis := errors.AsType[*task.ReplyError](err)
	untouched := g.onFirstStep != nil
	switch {
	case err == nil, !untouched && fromRedis && failure.Reply.HasCode("WRONGTYPE"): // the rest went with the key
		g.noteEffect()
		t.Answer(g.Reply())
	case errors.Is(err, upstream.ErrLost): // as for any write whose outcome is unknown
		t.Disconnect(env.CauseLinkLost, err)
	case !untouched:
		// Some libraries send a command again if its error holds a code such as READONLY.
		cause := strings.Join(strings.Fields(strings.ToLower(err.Error())), " ")
		t.AnswerError(fmt.Sprintf("ERR %s was stopped after it had removed a part of the range: %s", r.Spec.Name, cause))
	case fromRedis && failure.SuitsClient():
		t.Answer(failure.Reply.Raw)
	default:
		return false
	}
	return true
}

func (g *removal) takeSteps() error {
	var replies []resp.Value
	for _, probe := range g.Probes() {
		reply, err := g.ask(probe)
		if err != nil {
			return err
		}
		replies = append(replies, reply)
	}
	size, err := g.stepSize(replies[0].Int)
	if err != nil {
		return err
	}
	steps := g.Steps(replies, size)
	if steps == nil {
		return errIndivisible
	}
	for step := range steps {
		sent := g.task.Env().Now()
		reply, err := g.take(step)
		if err != nil {
			return err
		}
		g.Removed += reply.Int
		if reply.Type != ':' || reply.Int > 0 {
			g.noteEffect()
		}
		g.task.NoteWrite(g.request)
		g.task.Env().MirrorMerged(g.request.Spec, step.Request, true, g.task.Router().DB(), sent)
	}
	return nil
}

func (g *removal) noteEffect() {
	if g.onFirstStep != nil {
		g.onFirstStep()
		g.onFirstStep = nil
	}
}

// stepSize is how many elements a step removes from a key of this length.
func (g *removal) stepSize(length int64) (int64, error) {
	memory, err := g.ask(resp.Command("MEMORY", "USAGE", string(g.Key())))
	switch {
	case errors.Is(err, upstream.ErrLost):
		return 0, err
	case memory.Int <= 0:
		return blindStepSize, nil
	}
	return max(1, min(command.MaxRemovalStep, stepBytes*length/memory.Int)), nil
}

func (g *removal) take(step command.RemovalStep) (resp.Value, error) {
	if !step.Scripted || g.watched == nil {
		reply, err := g.write(step.Request)
		if _, fromRedis := errors.AsType[*task.ReplyError](err); !step.Scripted || !fromRedis {
			return reply, err
		}
		// The script writes last, so it has removed nothing. Perhaps the user may not run scripts.
		g.watched = newWatchedSteps(g)
	}
	return g.watched.take(step.Spared)
}

// write is ask for a step, which a later WAIT has to cover.
func (g *removal) write(request []byte) (resp.Value, error) {
	if router := g.task.Router(); !router.OnCluster() {
		router.Writes.Note(g.task.ClientLink(0))
	}
	return g.ask(request)
}

// ask sends a request for the key once, apart from a Cluster's redirects, which mean that it has not run.
func (g *removal) ask(request []byte) (reply resp.Value, err error) {
	var ok bool
	if t := g.task; t.Router().OnCluster() {
		reply, ok = redirect.Probe(t, t.Router().Group(), g.Key(), request)
	} else {
		reply, ok = t.TryProbe(t.ClientLink(0), request)
	}
	switch {
	case !ok:
		return reply, upstream.ErrLost
	case reply.IsError():
		return reply, &task.ReplyError{Reply: reply}
	}
	return reply, nil
}
