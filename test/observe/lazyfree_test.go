package observe

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

func TestServeWarnsOfLazyfreeAndOnlyCheckFixesIt(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{}, "--lazyfree-lazy-expire", "no")
	setting := func() string {
		return server.Client().ConfigGet(t.Context(), "lazyfree-lazy-expire").Val()["lazyfree-lazy-expire"]
	}
	warning := proxy.WaitLog(harness.Fields{"level": "warn", "nodes": "[" + server.Addr + "]"})
	contains(t, warning.Text("msg")+warning.Text("settings"), "respguard check --fix", "lazyfree-lazy-expire")
	_, stats := proxy.Get("/api/v1/stats")
	contains(t, stats, `"lazyfree":{"off":[`)

	for flags, code := range map[string]int{"": 0, "--fix --offline": 2, "--fix --explain PING": 2} {
		equal(t, "check "+flags, harness.Run(t, strings.Fields("check --upstream "+server.Addr+" "+flags)...).Code, code)
	}
	equal(t, "the setting", setting(), "no")

	fixed := harness.Run(t, "check", "--upstream", server.Addr, "--fix")
	equal(t, "the exit code", fixed.Code, 0)
	contains(t, fixed.Stdout, "changed from no to yes", "lost at a restart", "Redis frees big keys in the background", "big_write: log above", "slow: log above 20ms")
	equal(t, "the setting", setting(), "yes")
}
