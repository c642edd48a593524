package hits

import (
	"fmt"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
)

func TestSlowHitSurvivesAFloodOfObservedOnes(t *testing.T) {
	r := newRig(config.Default())
	for i := range 2 * maxBatchRows {
		r.tap.Record(observed("flood:" + letters(i) + ":1"))
	}
	for _, ms := range []int{30, 90, 40} {
		r.tap.Record(&Hit{Action: Observed, Rule: "slow", Command: "SORT", Key: []byte("ids"), Duration: time.Duration(ms) * time.Millisecond, Client: checkout})
		r.Totals() // collects it
	}
	r.finish()

	var lines []string
	for _, entry := range r.logs.FilterField(zap.String("rule", "slow")).All() {
		fields := entry.ContextMap()
		lines = append(lines, fmt.Sprintf("%v %v %v %v", entry.Level, fields["key"], fields["duration_ms"], fields["count"]))
	}
	equal(t, "lines", fmt.Sprint(lines), "[warn ids 30 1 warn ids 90 2]")
	e := find(t, r.Snapshot().Keys, "ids")
	equal(t, "duration", e.Uses[0].DurationMillis, 90)
}
