package pipeline

// A shared link cannot be paused for one slow client, so whatever a client has in
// flight there, the proxy may have to hold the replies to. The window bounds that.
const (
	firstWindow = 16
	maxWindow   = 256
	// windowBytes is the volume of replies that a window aims at.
	windowBytes = 4 << 20

	maxSharedInFlightBytes    = 1 << 20
	maxDedicatedInFlight      = 8192
	maxDedicatedInFlightBytes = 4 << 20

	// smallReplyBytes is the size up to which holding a reply costs no more than holding its request.
	smallReplyBytes = 32
	// BulkReplyBytes is the size of reply from which a client moves bulk data, and is given a dedicated link.
	BulkReplyBytes = 256 << 10
	// bulkPipelineBytes is the same for requests that wait behind a full window.
	bulkPipelineBytes = 4 << 10
)

// window limits a client's requests in flight, by how large its replies have been.
type window struct {
	size            int
	requests, bytes int // in flight
	smallReplies    bool
}

func (w *window) hasRoom(dedicated bool) bool {
	if !dedicated {
		return w.requests < w.size && w.bytes < maxSharedInFlightBytes
	}
	// On a dedicated link too, large replies are asked for a few at a time: Redis would stall to build them all.
	size := w.size
	if size == maxWindow {
		size = maxDedicatedInFlight
	}
	return w.requests < size && w.bytes < maxDedicatedInFlightBytes
}

func (w *window) add(requests, bytes int) {
	w.requests += requests
	w.bytes += bytes
}

func (w *window) noteOutput(bytes, replies int) {
	w.smallReplies = 0 < bytes && bytes <= smallReplyBytes*replies
}

// adapt follows the replies to a batch, and reports whether they were bulk data.
func (w *window) adapt(requests, replyBytes int) (bulk bool) {
	if replyBytes <= requests*(windowBytes/maxWindow) {
		// It widens only as far as it is used: a client that has never pipelined keeps the first size.
		w.size = max(w.size, min(4*w.requests, maxWindow), min(2*w.size, firstWindow))
		return false
	}
	each := replyBytes / max(requests, 1)
	w.size = max(1, min(w.size, windowBytes/each))
	return each >= BulkReplyBytes
}
