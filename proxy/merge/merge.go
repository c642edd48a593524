// Package merge lets the clients that ask for the same large read at the same time share one
// execution of it, and one buffer.
//
// It is no cache. A client joins only a flight, which is one execution, that is sent after it has
// asked, and after Redis has answered its earlier requests. So each reply is one that the client
// could have got by itself.
package merge

import (
	"sync"
	"sync/atomic"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/pipeline"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/route"
	"github.com/respguard/respguard/proxy/task"
)

// Reads is the state of all loops. The zero value is ready.
type Reads struct {
	filter atomic.Pointer[filter] // nil while there is no candidate

	mu         sync.Mutex
	candidates candidates
	flights    map[flightKey]*flights
}

// Large returns which replies make their read a candidate under these settings.
func Large(cfg *config.Config) resp.Large {
	if !isOn(cfg) {
		return resp.Large{}
	}
	return resp.Large{Bytes: 64<<10 - 1, Elements: 999}
}

func isOn(cfg *config.Config) bool { return cfg.MergeReads && cfg.Mode == config.Enforce }

// maxBytes is the largest reply that is shared. Each reader is charged for all of it at once,
// where by itself it would get it in pieces.
func maxBytes(cfg *config.Config) int { return min(64<<20, int(cfg.Limits.ClientBuffer)/4) }

// harmlessPins are the reasons for a dedicated link that leave no state which a read depends on or changes.
const harmlessPins = route.PinClientID | route.PinWait | route.PinAdmin

func mayShare(cfg *config.Config, router *route.Router, r *request.Request) bool {
	return isOn(cfg) && r.Spec.IsDeterministicRead() && !r.Sloppy && len(r.Raw) <= request.LargeBytes &&
		!router.Pins.AnyBut(harmlessPins) && !router.LockedOut()
}

// Client is the parts of a session that Send uses.
type Client struct {
	ID       uint64
	Config   *config.Config
	Router   *route.Router
	Pipeline *pipeline.Pipeline
	Tasks    *task.Runner
}

// Outcome is what Send has done with a request.
type Outcome uint8

// The outcomes.
const (
	Ordinary Outcome = iota // nothing: it is to be sent like any other
	Wait                    // nothing yet: show it again when the session is next woken
	Taken
)

// Send deals with a request, outside a transaction, for which MayBeLarge holds.
func (m *Reads) Send(c Client, r *request.Request) Outcome {
	slot, sameSlot := slotOf(c.Router, r)
	if !sameSlot || !mayShare(c.Config, c.Router, r) {
		return Ordinary
	}
	id := readID(r.Raw, c.Router.DB())
	bytes, isContended := m.lookUp(id, c.ID)
	var taken bool
	switch {
	case bytes == 0:
		return Ordinary
	case isContended && bytes <= maxBytes(c.Config):
		taken = c.Tasks.Run(r, m.answer)
	default:
		taken = m.sendAlone(c, r, id, bytes, c.Router.TargetOf(slot))
	}
	if taken {
		return Taken
	}
	return Wait
}

// slotOf is Router.SlotOf, except that on a Cluster a read without keys has no one slot.
func slotOf(router *route.Router, r *request.Request) (slot int, same bool) {
	if !router.OnCluster() {
		return route.NoSlot, true
	}
	slot, same = router.SlotOf(r)
	return slot, same && slot != route.NoSlot
}

// sendAlone sends a read that no other client has in flight. It waits for nothing, and its reply is not held.
func (m *Reads) sendAlone(c Client, r *request.Request, id uint64, bytes int, to route.Target) (taken bool) {
	if bytes >= pipeline.BulkReplyBytes {
		c.Router.MarkBulk()
	}
	sent, taken := c.Pipeline.SendLarge(r, to, func(_ *pipeline.Batch, reply *resp.ReplyScanner) {
		m.noteAnswered(id, c.ID, reply.Failed() || reply.Large.ExceededBy(&reply.Shape))
	})
	if sent {
		m.noteSentAlone(id, c.ID)
	}
	return taken
}
