package pipeline

// Meter counts the bytes of the reply to one request or transaction, wherever that comes from.
type Meter interface {
	Add(bytes int)
	// End says that no more will come.
	End()
}

// sharedMeter is a Meter with the number of its holders: the pipeline, and each batch that it counts.
type sharedMeter struct {
	Meter
	holders int
}

// StartMeter has m count the replies to all that is sent or answered until StopMeter, muted ones too.
func (p *Pipeline) StartMeter(m Meter) {
	p.StopMeter()
	p.Flush()
	p.meter = &sharedMeter{m, 1}
}

// StopMeter leaves later requests uncounted. The Meter ends once the earlier ones are answered.
func (p *Pipeline) StopMeter() {
	if p.meter != nil {
		p.Flush()
		release(&p.meter)
	}
}

// IsMetered reports whether a Meter has been started and not stopped.
func (p *Pipeline) IsMetered() bool { return p.meter != nil }

// share returns m for one more holder. Here and in add, m may be nil.
func (m *sharedMeter) share() *sharedMeter {
	if m != nil {
		m.holders++
	}
	return m
}

func (m *sharedMeter) add(bytes int) {
	if m != nil {
		m.Add(bytes)
	}
}

// release makes a holder let go of its meter, if it has one.
func release(held **sharedMeter) {
	if m := *held; m != nil {
		*held = nil
		m.holders--
		if m.holders == 0 {
			m.End()
		}
	}
}
