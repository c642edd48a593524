package session

import (
	"bytes"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// One server runs a client's requests in order. A Cluster does not, in two cases:
//
//   - A node turns a request away because one of its keys has migrated, and then
//     runs a later request on a key that has not.
//   - One node holds a blocking call, and the others go on with what follows it.
//
// This file says when a request has to wait for that reason, and when one that
// was turned away can no longer be sent again.

const (
	// reshardingTime is how long after the last sign of a migration more are expected.
	reshardingTime = 5 * time.Second
	// maxComparedBytes is the size from which a batch counts as naming every key of its slot.
	maxComparedBytes = 256 << 10

	severalSlots = -2
)

var overtakenReply = []byte("-TRYAGAIN Multiple keys request during rehashing of slot\r\n")

// slotOrder describes a client's requests in flight on a Cluster. The zero value has none.
type slotOrder struct {
	inFlight bool
	slot     int // of all of them, or severalSlots
	// mayBlock is set if one of them may be waiting for data. All are then in one slot.
	mayBlock bool
	// fenced holds the slots of requests that a later one could overtake.
	fenced map[int]bool
}

func (o *slotOrder) sent(slot int) {
	if o.inFlight && o.slot != slot {
		slot = severalSlots
	}
	o.inFlight, o.slot = true, slot
}

func (o *slotOrder) fence(slot int) {
	if o.fenced == nil {
		o.fenced = map[int]bool{}
	}
	o.fenced[slot] = true
}

func (o *slotOrder) allIn(slot int) bool { return !o.inFlight || o.slot == slot }

func (h *Hub) resharding() bool { return h.loop.Now().Before(h.reshardingUntil) }

// noteOrder follows each batch that is sent to a Cluster. While slots migrate,
// a request with several keys is answered before the next in its slot is sent.
func (s *Session) noteOrder(b *batch) {
	s.order.sent(b.to.slot)
	if s.hub.resharding() {
		if keys, complete := b.keys(); len(keys) > 1 || !complete {
			s.order.fence(b.to.slot)
		}
	}
}

// waitsForBlockedCall reports whether r would go to another connection than a call that may be blocked.
func (s *Session) waitsForBlockedCall(r *request) bool {
	if !s.order.mayBlock {
		return false
	}
	slot, same := s.slotOf(r)
	return !same || slot != s.order.slot
}

// sendBlockingToCluster sends a blocking call without waiting for earlier
// requests where it can. It returns false if it has to wait.
func (s *Session) sendBlockingToCluster(r *request, to target) bool {
	s.seal()
	// An earlier request that is turned away cannot be sent again while this call is blocked.
	if s.order.inFlight && s.hub.resharding() {
		return false
	}
	finds := s.last != nil && s.last.fills(r)
	if !finds && !s.order.allIn(to.slot) {
		return false
	}
	if !s.sendAlone(r, to, blockingCall) {
		return false
	}
	s.order.mayBlock = s.order.mayBlock || !finds && s.order.inFlight
	return true
}

// fills reports whether the batch adds data to the first key of r, so that r is not expected to block.
func (b *batch) fills(r *request) bool {
	if b.kind != commands || !b.flags.Has(command.Grows) || !b.flags.Has(command.SingleKey) {
		return false
	}
	_, args, _ := b.requestAt(0)
	return len(args) > 1 && bytes.Equal(args[1], r.Args[r.spec.FirstKey(r.Args)])
}

// keys returns the keys that the batch's requests declare, unless they are too many to compare.
func (b *batch) keys() (keys map[string]bool, complete bool) {
	if len(b.requests) > maxComparedBytes {
		return nil, false
	}
	keys = map[string]bool{}
	for rest := b.requests; len(rest) > 0; {
		r := request{}
		r.Args, r.Size = resp.SplitRequest(rest, nil)
		r.spec, rest = command.Lookup(r.Args), rest[r.Size:]
		for _, i := range b.session.keysOf(&r) {
			keys[string(r.Args[i])] = true
		}
	}
	return keys, true
}

// overtaken reports whether a later request has run on one of the keys of a batch
// that was turned away, so that sending it again would reorder them.
func (b *batch) overtaken() bool {
	var own map[string]bool
	for later := b.next; later != nil; later = later.next {
		writes := (b.flags | later.flags).Has(command.Write)
		if later.waiting || later.count == 0 || later.to.slot != b.to.slot || !writes {
			continue
		}
		if own == nil {
			own, _ = b.keys()
		}
		theirs, complete := later.keys()
		if own == nil || !complete {
			return true
		}
		for key := range theirs {
			if own[key] {
				return true
			}
		}
	}
	return false
}
