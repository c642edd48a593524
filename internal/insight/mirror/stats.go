package mirror

import "time"

// Stats is a snapshot of the mirror's state and of its counts since the start.
type Stats struct {
	Address   string  // without the password
	Percent   float64 // of keys
	Traffic   string  // all, reads or writes
	Connected bool
	Problem   string // why it is not connected, if that is known

	QueuedBytes int64 // waiting to be sent, or to be answered
	QueueLimit  int64

	Sent    uint64            // commands written to the mirror
	Dropped uint64            // commands chosen for the mirror that it never answered
	Drops   map[string]uint64 // Dropped by cause; every cause is present

	Commands []CommandStats // those seen so far, by name
}

// CommandStats sets the mirror beside the primary for one command.
type CommandStats struct {
	Name string
	// Primary covers all calls of the kind that is mirrored, whatever the
	// percentage, so compare rates and means, not counts.
	Primary Outcomes
	Mirror  Outcomes
}

// Outcomes sums up one server's replies.
type Outcomes struct {
	Calls   uint64        // errors included
	Errors  uint64        // error replies
	Latency time.Duration // the sum over all calls
}

// MeanLatency is zero if there were no calls.
func (o Outcomes) MeanLatency() time.Duration {
	if o.Calls == 0 {
		return 0
	}
	return o.Latency / time.Duration(o.Calls)
}

func (o *Outcomes) add(other Outcomes) {
	o.Calls += other.Calls
	o.Errors += other.Errors
	o.Latency += other.Latency
}

type dropCause int

const (
	dropQueueFull   dropCause = iota
	dropUnreachable           // there was no link, or the mirror is refused
	dropLinkLost              // sent, and the link broke before the reply
	dropTooBig
	dropUnsupported // it might block the link or change its state
	dropDatabase    // the mirror will not select its database
)

var dropCauses = [...]string{
	dropQueueFull: "queue_full", dropUnreachable: "unreachable", dropLinkLost: "link_lost",
	dropTooBig: "too_big", dropUnsupported: "unsupported", dropDatabase: "database",
}
