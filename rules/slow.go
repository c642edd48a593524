package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// InspectSlow takes a command that has run for longer than rules.slow.max_time, and returns the
// finding to log, if any. args may be only its first words. The finding is valid until the next
// call and aliases args.
func (j *Judge) InspectSlow(spec *command.Spec, args [][]byte, c *Client, now time.Time) (f Finding, ok bool) {
	p := j.guard.Policy()
	if !p.slow.isOn() || spec.Flags.Has(command.Admin) {
		return f, false
	}
	f = Finding{Rule: config.RuleSlow, Type: spec.Type.String()}
	if i := spec.FirstKey(args); i != 0 {
		f.Key = args[i]
	}
	return f, true
}
