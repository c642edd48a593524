package throttle

import "time"

// arrivalStep is how finely the arrival of requests is timed, which bounds the arrivals kept.
const arrivalStep = 10 * time.Millisecond

// backlog tells how long each of a client's requests has been held up by throttles. The requests
// behind one that waits are waiting too, so a deep pipeline does not get timeouts.hold for each.
//
// Times are on a clock that runs only while the client waits for a throttle.
type backlog struct {
	clock    time.Duration
	arrivals []arrival // of the input that is not yet dispatched
}

// arrival says that a client's first so many bytes had come by some time.
type arrival struct {
	bytes uint64
	at    time.Duration
}

// advance follows a stretch of waiting, after which the client has sent so many bytes in all.
func (b *backlog) advance(waited time.Duration, received uint64) {
	b.clock += waited
	switch last := len(b.arrivals) - 1; {
	case last >= 0 && b.arrivals[last].bytes == received:
	case last >= 0 && b.clock-b.arrivals[last].at < arrivalStep:
		b.arrivals[last].bytes = received
	default:
		b.arrivals = append(b.arrivals, arrival{received, b.clock})
	}
}

// waitedBy returns how long the request that ends at the given byte has waited. Earlier requests are forgotten.
func (b *backlog) waitedBy(end uint64) time.Duration {
	for ; len(b.arrivals) > 0; b.arrivals = b.arrivals[1:] {
		if first := b.arrivals[0]; first.bytes >= end {
			return b.clock - first.at
		}
	}
	return 0
}
