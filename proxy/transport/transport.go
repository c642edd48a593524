// Package transport is what sessions and links know of sockets and event
// loops. The proxy package implements it with real ones; tests use fakes.
//
// Everything here belongs to one event loop, except Loop.Post. No method calls
// a Handler before it returns.
package transport

import (
	"net/netip"
	"time"

	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
)

// Conn is one socket.
type Conn interface {
	// Write sends or copies p. What a broken socket cannot take is dropped,
	// and its Handler learns of that through OnEnd.
	Write(p []byte)
	// Transfer is Write for all that a queue holds, without copying it.
	Transfer(q *buffer.Queue)
	// Buffered is the number of written bytes that the kernel has not taken.
	Buffered() int
	// SetPaused stops or resumes reading.
	SetPaused(paused bool)
	// CloseWrite half-closes the socket once nothing is buffered.
	CloseWrite()
	// Close drops what is buffered and ends the calls to the Handler.
	Close()

	// Peer is the other end's address. It is not valid for a Unix socket.
	Peer() netip.AddrPort
	// Local is this end's host and port, or a Unix socket's path.
	Local() string
	// Certified reports whether the peer showed a verified certificate.
	Certified() bool
}

// Handler receives a socket's events.
type Handler interface {
	// OnData delivers bytes that are valid only during the call.
	OnData(p []byte)
	// Relay says that the handler would only forward the next n bytes to another Conn. The socket
	// may then move any of them there itself, and reports that with OnRelayed. n is 0 if the
	// handler has to see the next bytes.
	Relay() (to Conn, n int)
	OnRelayed(n int)
	// OnEnd says that nothing more will be read. The socket stays open for writing.
	OnEnd(cause error)
	// OnDrained says that Buffered has fallen, after Write had left bytes waiting.
	OnDrained()
	// OnPanic says that one of the other calls panicked.
	OnPanic()
}

// Loop is an event loop.
type Loop interface {
	// Now is the time at which the current event began.
	Now() time.Time
	// Post runs task on the loop. Any goroutine may call it.
	Post(task func())
	// After runs task on the loop once delay has passed. Only the loop may call it. With no
	// delay, the other sockets are served first, which is how long work takes turns.
	After(delay time.Duration, task func())
	// HasBulkToSend reports whether large output, for which its sockets have room, waits for its turn.
	HasBulkToSend() bool
	// Go runs work that would hold up the loop on another goroutine, and then done on the loop.
	Go(work, done func())
	// Dial connects to node, resolving its name anew, and later calls done on the loop.
	Dial(node topology.Node, handler Handler, done func(Conn, error))
}
