package guard

import (
	"slices"

	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
)

// maxScriptsAtOnce is how many of a pipeline's new scripts one task parses.
const maxScriptsAtOnce = 256

// IsHarmlessScript reports whether r, which may be only a head, runs a script that needs no verdict.
func (g *Guard) IsHarmlessScript(r *request.Request) bool {
	return !g.Evaluating() && g.shared.judge.IsHarmlessScript(r.Spec, r.Args, r.Argc, g.shared.env.Now())
}

// HasUnparsedScript reports whether r carries a script that has to be parsed before it can be judged.
func (g *Guard) HasUnparsedScript(r *request.Request) bool {
	return r.Spec.TakesScript() && g.shared.judge.UnparsedScript(r.Spec, r.Args) != nil
}

// ParseScripts starts a task that parses the new scripts in r and in the requests behind it, so that
// their probes can travel together. r stays in the input.
func (g *Guard) ParseScripts(r *request.Request) {
	shared := g.shared
	var texts []string
	for more := true; more && len(texts) < maxScriptsAtOnce; r = &shared.ahead {
		if text := shared.judge.UnparsedScript(r.Spec, r.Args); text != nil && !slices.Contains(texts, string(text)) {
			texts = append(texts, string(text))
		}
		more = shared.ahead.FrameNext(r.Following, g.session.Limits())
	}
	g.tasks.Start(nil, func(t *task.Task, _ *request.Request) {
		for _, text := range texts {
			t.Hold(len(text))
		}
		// Many clients often send the same new script at once. Those that wait here find it parsed.
		shared.parsing.Acquire(t)
		defer shared.parsing.Release()
		t.Compute(true, func() {
			for _, text := range texts {
				shared.rules.Scripts().Parse([]byte(text))
			}
		})
	})
}
