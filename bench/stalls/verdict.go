package main

import (
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/bench/rig"
)

// maxStall is the shortest stall that counts against a target.
const maxStall = 25 * time.Millisecond

// outcome is what became of an attempt.
type outcome string

const (
	passed    outcome = "passed"
	refused   outcome = "refused"
	rewritten outcome = "rewritten"
	// failed is an error other than respguard's refusal, or no reply. predixy gives one for a command that it lacks.
	failed outcome = "failed"
)

func (a attempt) outcome() outcome {
	switch {
	case strings.HasPrefix(a.errorText, "BIGKEY "):
		return refused
	case a.errorText != "":
		return failed
	case slices.ContainsFunc(a.hits, func(h hit) bool { return h.Action == "rewritten" }):
		return rewritten
	}
	return passed
}

// missed reports whether respguard fell short of what it aims for under the trial's policy.
func (t *trial) missed(w *way) bool {
	if t.product != rig.Respguard {
		return false
	}
	for i, a := range t.attempts {
		excused := t.name == defaults && len(a.hits) > 0 || t.name == noStall && i == 0 && w.unforeseen != ""
		if a.outcome() == failed || a.tooLong() && !excused {
			return true
		}
	}
	return false
}
