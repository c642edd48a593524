package admin

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
)

func TestEveryRuleSurvivesTheAPI(t *testing.T) {
	cfg := config.Default()
	cfg.Rules.BigWrite = config.Rule{Action: config.Gradual, MaxElements: 500, MaxBytes: config.MiB}
	cfg.Rules.Slow = config.Slow{Action: config.Block, MaxTime: 1001 * time.Microsecond}
	cfg.Rules.Denied.Commands = []string{"FLUSHALL"}
	text, err := json.Marshal(DescribePolicy(cfg, time.Now()))
	var policy Policy
	if err != nil || json.Unmarshal(text, &policy) != nil {
		t.Fatalf("%v: %s", err, text)
	}
	if got := policy.Config(false).Rules; !reflect.DeepEqual(got, cfg.Rules) || len(policy.Rules) != len(config.RuleNames())-1 { // throttles have a list of their own
		t.Errorf("got %+v from %s", got, text)
	}
}

func TestARuleThatAProxyDoesNotListIsOff(t *testing.T) {
	if got := new(Policy).Config(false).Rules; got.BigWrite.Action != config.Off || got.Slow.Action != config.Off {
		t.Errorf("got %+v", got)
	}
}
