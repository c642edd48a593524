package observe

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
)

func TestAdviceOnCostlyWrites(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{Config: "rules: {big_write: {max_elements: 100}}"})
	members := strings.Repeat(" x", 2000)
	harness.Must(t, proxy.Dial(), "RPUSH jobs"+members+" ; SADD tags"+members)
	harness.Must(t, proxy.Dial(), "LTRIM jobs -10 -1")
	for key, phrase := range map[string]string{"jobs": "respguard purge --keep first. Then call LTRIM", "tags": "Give SADD at most"} {
		waitEntry(t, proxy, key, func(e *hits.Entry) bool { return strings.Contains(strings.Join(e.Advice, " "), phrase) })
	}
}
