package paginate

import (
	"slices"

	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/request"
	"github.com/respguard/respguard/proxy/task"
)

// walk is a reply being put together.
type walk struct {
	task     *task.Task
	request  *request.Request
	maxBytes int
	turn     *turn

	header []byte
	body   buffer.Queue
	// overhead is the memory that it needs beside the body.
	overhead int
}

// room is how many more bytes it may take.
func (w *walk) room() int { return w.maxBytes - w.body.Len() - w.overhead }

// write adds to the body. It gives other clients the loop between the parts of a huge element.
func (w *walk) write(data []byte) {
	for part := range slices.Chunk(data, buffer.MaxReusedBytes) {
		w.body.Write(w.task.Env().Buffers, part)
		w.task.HoldPooled(len(part))
		if len(part) == buffer.MaxReusedBytes {
			w.task.Sleep(0)
		}
	}
}

// endStep checks the walk's size against its own limit, and waits if all walks together hold too much.
func (w *walk) endStep() error {
	switch {
	case w.room() < 0:
		return task.ErrTooLarge
	case !w.turn.hold(w.body.Len()+w.overhead, w.maxBytes):
		return errBusy
	}
	return nil
}

// discard drops what has not been given to the client.
func (w *walk) discard() {
	w.task.HoldPooled(-w.body.Len())
	w.body.Reset(w.task.Env().Buffers)
}

const (
	maxStepCount = 1000
	stepBytes    = 256 << 10
)

// pace is how many elements the next step asks for. It starts at firstPace, since they may be huge.
type pace int

const firstPace pace = 1

// after returns the pace that follows a step whose reply had so many bytes.
func (p pace) after(replyBytes int) pace {
	return max(1, min(4*p, maxStepCount, p*stepBytes/pace(replyBytes)))
}
