package session

import "time"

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
	reported int
	touched  bool // there may be memory to give back
	tidying  bool
}

func (h *Hub) watchMemory() {
	m, inUse := &h.memory, h.buffers.InUse()
	if change := inUse - m.reported; change > reportStep || change < -reportStep {
		h.reportMemory()
		m.touched = m.touched || h.buffers.Spare() > tidyBytes || change < -tidyBytes
	}
	if m.touched && !m.tidying {
		m.tidying = true
		h.loop.After(tidyDelay, h.tidy)
	}
}

func (h *Hub) reportMemory() {
	inUse := h.buffers.InUse()
	total := h.process.buffered.Add(int64(inUse - h.memory.reported))
	h.memory.reported = inUse
	if total > int64(h.config.Limits.TotalBuffer) && h.process.evicting.CompareAndSwap(false, true) {
		h.process.evictWorst()
	}
}

// evictWorst closes the one client, on whichever loop, for which the most is buffered.
func (p *Process) evictWorst() {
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
		h.loop.Post(func() {
			if limit := int(h.config.Limits.TotalBuffer); worst.phase != closed && p.buffered.Load() > int64(limit) {
				worst.evict(causeTotalBuffer, limit)
			}
			p.evicting.Store(false)
			h.reportMemory()
		})
	})
}

// tidy drops what has been kept for reuse. Under load it is soon there again.
func (h *Hub) tidy() {
	h.memory.touched, h.memory.tidying = false, false
	h.buffers.Trim()
	h.request, h.ahead, h.answeredArgs, h.keys, h.freeBatches = request{}, request{}, nil, nil, nil
	h.retireErrands()
	h.permissions.dropOlderThan(restrictionLife)
	if h.process.options.Tidied != nil {
		h.process.options.Tidied(h.process.buffered.Load())
	}
}
