package session

import (
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/proxy/env"
	"github.com/respguard/respguard/proxy/request"
)

// inputState says whether there is anything to do with a client's input.
type inputState uint8

const (
	// needsBytes holds no whole request.
	needsBytes inputState = iota
	// mayHaveRequests has not been looked at since it last grew, or has a request that has to wait.
	mayHaveRequests
)

// stage is how far the request at the front of the input has come. One that has
// to wait stays there and is dispatched again, so no step may happen twice.
type stage uint8

const (
	unseen stage = iota
	begun        // it has been counted for CLIENT REPLY
	throttleChecked
	costChecked
	sizeChecked
)

// input is what a client has sent that could not be dispatched when it arrived.
type input struct {
	bytes  buffer.Input
	framer resp.RequestFramer
	// gathered is a request that was too long for bytes to hold in one piece, and comes before them.
	gathered *request.Request
	state    inputState
	stage    stage
	received uint64 // all the bytes that have come through it
	// nextTurn runs while a long backlog lets the loop's other clients have a turn.
	nextTurn env.Timer
	// ended is set once no more input will be taken.
	ended bool
	// A shutdown waits for the one request that was half received when it began.
	// This is set once that has run, so that a busy client cannot delay it forever.
	ranRequestDuringShutdown bool
}

func (in *input) len() int         { return in.bytes.Len() }
func (in *input) front() []byte    { return in.bytes.Front() }
func (in *input) needsBytes() bool { return in.state == needsBytes }
func (in *input) isReady() bool    { return in.state == mayHaveRequests && !in.nextTurn.Running() }

func (in *input) noteArrival() { in.state = mayHaveRequests }
func (in *input) awaitBytes()  { in.state = needsBytes }
func (in *input) end()         { in.ended = true }

func (in *input) write(pool *buffer.Pool, p []byte) { in.bytes.Write(pool, p) }

// discard drops the first n bytes, which have been dispatched.
func (in *input) discard(e *env.Env, n int, session env.Waker) {
	n = min(n, in.len()) // closing the session empties it
	if refilled := in.bytes.Discard(e.Buffers, n); refilled {
		in.noteArrival()
		in.nextTurn.Start(e, 0, session)
	}
}

func (in *input) setGathered(r *request.Request) {
	in.gathered = r
	in.noteArrival()
}

// reach moves the front request on to a stage, and reports whether it was not there yet.
func (in *input) reach(next stage) bool {
	if in.stage >= next {
		return false
	}
	in.stage = next
	return true
}

// nextRequest follows a request that has been dispatched.
func (in *input) nextRequest(duringShutdown bool) {
	in.stage, in.gathered = unseen, nil
	in.ranRequestDuringShutdown = duringShutdown
}

// restartFraming forgets a malformed request's start, so that it can be framed again under other limits.
func (in *input) restartFraming() { in.framer = resp.RequestFramer{} }

func (in *input) reset(pool *buffer.Pool) {
	in.bytes.Reset(pool)
	in.gathered = nil
}
