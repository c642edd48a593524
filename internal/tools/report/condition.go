package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
)

// Condition picks the hits that have one action, or else those of one rule.
type Condition struct {
	action hits.Action
	rule   string
}

// ParseCondition reads the name of an action or a rule.
func ParseCondition(name string) (c Condition, err error) {
	if slices.Contains(config.RuleNames(), name) {
		return Condition{rule: name}, nil
	}
	if err := c.action.UnmarshalText([]byte(name)); err != nil {
		return c, fmt.Errorf("%w, or a rule: %s", err, strings.Join(config.RuleNames(), ", "))
	}
	return c, nil
}

func (c Condition) String() string {
	if c.rule != "" {
		return "the rule " + c.rule
	}
	return "the action " + c.action.String()
}

// Matching returns the exact number of hits that meet a condition.
func (r *Report) Matching(c Condition) (n uint64) {
	if c.rule == "" {
		return r.Count(c.action)
	}
	for _, t := range r.Totals {
		if t.Rule == c.rule {
			n += t.Hits
		}
	}
	return n
}
