package session

import (
	"time"

	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
)

const (
	// reportStep is how far a hub's buffers may move before the other loops are told.
	reportStep = 256 << 10
	// harmlessBytes is too little to close a client for, however full the proxy is.
	harmlessBytes = 64 << 10
	// tidyDelay is how long after a burst spare memory is given up.
	tidyDelay = 5 * time.Second
	// tidyBytes is the spare memory that is worth giving up.
	tidyBytes = 2 << 20
)

// memoryWatch follows one loop's buffers.
type memoryWatch struct {
	reported int // what the process has last been told that this loop holds
	// mayHaveSpare is set once there may be memory to give back, and tidying while that is planned.
	mayHaveSpare, tidying bool
}

func (h *Hub) watchMemory() {
	m, inUse := &h.memory, h.env.Buffers.InUse()
	if change := inUse - m.reported; change > reportStep || change < -reportStep {
		h.reportMemory()
		m.mayHaveSpare = m.mayHaveSpare || h.env.Buffers.Spare() > tidyBytes || change < -tidyBytes
	}
	if m.mayHaveSpare && !m.tidying {
		m.tidying = true
		h.env.After(tidyDelay, h.tidy)
	}
}

func (h *Hub) reportMemory() {
	inUse := h.env.Buffers.InUse()
	total := h.process.buffered.Add(int64(inUse - h.memory.reported))
	h.memory.reported = inUse
	if total > int64(h.env.Config.Limits.TotalBuffer) {
		h.process.evictWorst()
	}
}

// evictWorst closes the one client, on whichever loop, for which the most is buffered.
func (p *Process) evictWorst() {
	alreadyEvicting := p.evicting.Swap(true)
	if alreadyEvicting {
		return
	}
	var worst *Session
	most := harmlessBytes
	p.Visit(func(h *Hub) {
		for _, s := range h.sessions {
			if n := s.buffered(); n > most {
				worst, most = s, n
			}
		}
	}, func() {
		if worst == nil {
			p.evicting.Store(false)
			return
		}
		h := worst.hub
		h.env.Post(func() {
			if limit := int(h.env.Config.Limits.TotalBuffer); worst.phase != closed && p.buffered.Load() > int64(limit) {
				worst.evict(env.CauseTotalBuffer, limit)
			}
			p.evicting.Store(false)
			h.reportMemory()
		})
	})
}

// tidy drops what has been kept for reuse. Under load it is soon there again.
func (h *Hub) tidy() {
	h.memory.mayHaveSpare, h.memory.tidying = false, false
	h.env.Buffers.Trim()
	h.request = request.Request{}
	h.routers.Trim()
	h.pipelines.Trim()
	h.tasks.Trim()
	h.permissions.Trim()
	h.guards.Trim()
	h.transactions.Trim()
	h.throttles.Trim()
	if h.process.options.OnIdle != nil {
		h.process.options.OnIdle(h.process.buffered.Load())
	}
}
