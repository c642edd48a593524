package throttle

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/permission"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/rules"
)

// claim is what a request or a transaction asks of one throttle.
type claim struct {
	rules.Throttled               // with a copy of the key
	spec            *command.Spec // of the first command that matched
	commands        int
	request         requestID

	// In a transaction, these are the place of that first command, and whether the user may run it.
	place    int
	question *permission.Question

	limiter *limiter
	ticket  *ticket // nil until the claims before it are granted
}

// claims has one claim for each throttle that is matched.
type claims []*claim

// add counts one command's match, and returns the claim if that is new.
func (cs *claims) add(m rules.Throttled, r *request.Request, db int) (added *claim) {
	i := slices.IndexFunc(*cs, func(c *claim) bool { return c.ID == m.ID })
	if i < 0 {
		m.Key = bytes.Clone(m.Key[:min(len(m.Key), hits.MaxKeyBytes+1)]) // one more shows that it is cut
		i, added = len(*cs), &claim{Throttled: m, spec: r.Spec}
		*cs = append(*cs, added)
	}
	c := (*cs)[i]
	c.commands++
	if c.CountsBytes {
		c.request = c.request.with(r, db)
	}
	return added
}

// inForce returns the claims on throttles that still apply, in the order in which to wait for them.
// The lowest rate is first, so that a long wait for it ties up nothing of the others. Those on bytes
// are last, since other clients may be waiting for the reply once they are granted.
func (cs claims) inForce(t *table, now time.Time) claims {
	if t == nil {
		return nil
	}
	cs = slices.DeleteFunc(cs, func(c *claim) bool {
		e, exists := t.byID[c.ID]
		c.Throttle, c.limiter = e.throttle, e.limiter
		return !exists || c.HasEnded(now)
	})
	slices.SortFunc(cs, func(a, b *claim) int {
		if a.CountsBytes != b.CountsBytes {
			if a.CountsBytes {
				return 1
			}
			return -1
		}
		return cmp.Or(cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Position, b.Position))
	})
	return cs
}

// hopeless returns a claim that no wait could satisfy, or nil: one on a rate of 0, or that of a
// transaction which is so long that those behind it would be refused for it.
func (cs claims) hopeless(hold time.Duration) *claim {
	for _, c := range cs {
		if c.Rate == 0 || !c.CountsBytes && float64(c.commands-1) > c.Rate*(burstTime+hold).Seconds() {
			return c
		}
	}
	return nil
}

// giveBack leaves every queue, and undoes every grant.
func (cs claims) giveBack() {
	for _, c := range cs {
		if c.ticket != nil {
			c.limiter.leave(c.ticket)
			c.ticket = nil
		}
	}
}
