package rules

import (
	"fmt"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

// operandRule returns the rule that limits how many keys, members or elements the command may name.
func (p *Policy) operandRule(spec *command.Spec) *rule {
	if spec.Flags.Has(command.Write) {
		return p.bigWrite
	}
	return p.bigRead
}

// judgeOperands judges a request of argc words by how many things it names, which needs no probe.
// args may be only the first words. It returns nil if they are within the limit, or else a verdict
// that aliases args.
func (j *Judge) judgeOperands(p *Policy, spec *command.Spec, args [][]byte, argc int, c *Client, now time.Time) *Verdict {
	if int64(argc) <= p.maxOperands {
		return nil
	}
	r, count := p.operandRule(spec), int64(spec.Operands(args, argc).Count)
	if !r.isOn() || count <= r.limits.elements {
		return nil
	}
	limit := r.allowAll(&keyAccess{spec: spec, client: c, db: c.DB, now: now}, args, j.keysOf(spec, args)).elements
	if count <= limit {
		return nil
	}
	// The count says nothing about the size of the key, so it is only in Cost.
	v := &Verdict{
		Rule: r.name, Findings: []Finding{{Rule: r.name, Key: firstKey(spec, args), Subject: AnyKey, Type: spec.Type.String()}},
		Cost: Cost{Elements: count, Unpageable: c.InMulti || spec.Paging.By != command.ByOperands},
	}
	p.enforce(v, r, fmt.Sprintf("BIGKEY %s would take more than %d elements (rule %s); use several smaller commands", spec.Name, limit, r.name))
	return v
}
