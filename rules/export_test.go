package rules

// IgnoreOperands lifts the limit on operands from the policy in force. A test can then reach the
// probes of wide requests with a low limit on elements, and so with small keys.
func (g *Guard) IgnoreOperands() { g.Policy().maxOperands = unbounded }
