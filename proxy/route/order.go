package route

import (
	"time"

	"github.com/respguard/respguard/proxy/request"
)

// One server runs a client's requests in order. A Cluster does not, in two cases:
//
//   - A node turns a request away because one of its keys has migrated, and then
//     runs a later request on a key that has not.
//   - One node holds a blocking call, and the others go on with what follows it.
//
// This file says when a request has to wait for one of those reasons.

const (
	// reshardingTime is how long after the last sign of a migration more are expected.
	reshardingTime = 5 * time.Second

	severalSlots = -2
)

// SlotOrder describes a client's requests in flight on a Cluster. The zero value has none.
type SlotOrder struct {
	state inFlightState
	slot  int // of all of them, or severalSlots
	// fenced holds the slots of requests that a later one could overtake.
	fenced map[int]bool
}

type inFlightState uint8

const (
	noneInFlight inFlightState = iota
	allPrompt                  // each is expected to be answered at once
	maybeBlocked               // one may be waiting for data, and all are in its slot
)

// NoteSent records a batch for slot.
func (o *SlotOrder) NoteSent(slot int) {
	if !o.AllIn(slot) {
		slot = severalSlots
	}
	o.state, o.slot = max(o.state, allPrompt), slot
}

// NoteMayBlock records that the last of them may wait for data.
func (o *SlotOrder) NoteMayBlock() {
	if o.state != noneInFlight {
		o.state = maybeBlocked
	}
}

// AllIn reports whether nothing is in flight for any other slot.
func (o *SlotOrder) AllIn(slot int) bool { return o.state == noneInFlight || o.slot == slot }

// Fence makes later requests for slot wait until all in flight are answered.
func (o *SlotOrder) Fence(slot int) {
	if o.fenced == nil {
		o.fenced = map[int]bool{}
	}
	o.fenced[slot] = true
}

func (o *SlotOrder) isFenced(slot int) bool { return o.fenced != nil && o.fenced[slot] }

// WaitsForBlockedCall reports whether a request would take another connection than a call that may be blocked.
func (r *Router) WaitsForBlockedCall(req *request.Request) bool {
	if r.Order.state != maybeBlocked {
		return false
	}
	slot, same := r.SlotOf(req)
	return !same || slot != r.Order.slot || req.IsTruncated()
}

// NoteMigration records a sign that the Cluster is moving a slot.
func (r *Router) NoteMigration() { r.shared.reshardingUntil = r.env.Now().Add(reshardingTime) }

// Resharding reports whether any client of this loop has lately seen such a sign.
func (r *Router) Resharding() bool { return r.env.Now().Before(r.shared.reshardingUntil) }
