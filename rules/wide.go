package rules

import (
	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
)

// WideArgs is the most words of a watched command that Add takes. A longer one goes to AddWide.
const WideArgs = 1 + maxProbedDeletes

// AddWide takes a watched command of argc words, more than WideArgs, as the only
// command of the review. head is its first words and is read only during the
// call. raw is the whole request in RESP, and must stay as it is until Release.
func (r *Review) AddWide(spec *command.Spec, head [][]byte, argc int, raw []byte) {
	if len(head) < argc {
		head, _ = resp.SplitRequest(raw, nil)
	}
	r.Add(spec, head)
}
