package load

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

// OK is the reply to most writes.
const OK = "+OK\r\n"

// dialers stays below the shortest listen queue among the peers.
const dialers = 32

// Exchange is bytes to send on one of a client's connections, and the bytes
// that must then arrive on it.
type Exchange struct {
	Conn       int
	Send, Want []byte
	// Discard is how many more bytes must arrive after Want. They are not compared.
	Discard int
}

// Bytes is the size of the request or the reply, whichever is larger.
func (e Exchange) Bytes() int { return max(len(e.Send), len(e.Want)+e.Discard) }

// Turn is a client's unit of work, such as one pipeline. Latency is per turn.
type Turn []Exchange

// Script is what one client does.
type Script struct {
	// Opening runs once, unmeasured.
	Opening Turn
	// Turns repeat in order.
	Turns []Turn
}

// Closed is a closed loop: each client begins a turn when its last has ended.
type Closed struct {
	Clients int
	// Conns is the connections that each client holds, if more than one.
	Conns int
	// Operations is what one turn counts for.
	Operations int
	// Shared turns go to whichever client is free, so a key comes up again
	// only after all the others. Otherwise Scripts has one for each client.
	Shared  []Turn
	Scripts []Script
	// Opening is run once by each client of the Shared turns, unmeasured.
	Opening Turn
	// RESP3 begins each connection with HELLO 3.
	RESP3 bool
	// Redial makes connecting, logging in and closing part of every turn.
	Redial bool
}

type client struct {
	conns  []*Conn
	turns  []Turn
	cursor *atomic.Uint64
}

// Run implements Workload.
func (w *Closed) Run(ctx context.Context, to Endpoint, window Window) (Outcome, error) {
	f := newFleet(ctx, to)
	defer f.close()
	clients, err := w.open(f)
	if err != nil {
		return Outcome{}, err
	}
	if _, err := w.drive(f, clients, window.Warmup); err != nil {
		return Outcome{}, err
	}
	runtime.GC() // now, and not inside the window
	window.Begin()
	outcome, err := w.drive(f, clients, window.Duration)
	if err != nil {
		return Outcome{}, err
	}
	window.End()
	return outcome, nil
}

// open connects every client and takes it through one turn.
func (w *Closed) open(f *fleet) ([]client, error) {
	clients := make([]client, w.Clients)
	shared := new(atomic.Uint64)
	return clients, f.each(w.Clients, dialers, func(i int) error {
		c := &clients[i]
		*c = client{conns: make([]*Conn, max(w.Conns, 1)), turns: w.Shared, cursor: shared}
		opening := w.Opening
		if w.Scripts != nil {
			opening, c.turns, c.cursor = w.Scripts[i].Opening, w.Scripts[i].Turns, new(atomic.Uint64)
		}
		if !w.Redial {
			if err := w.connect(f, c); err != nil {
				return err
			}
		}
		if err := c.play(opening); err != nil {
			return err
		}
		return w.takeTurn(f, c)
	})
}

func (w *Closed) connect(f *fleet, c *client) (err error) {
	for i := range c.conns {
		c.conns[i], err = f.dial()
		if err != nil {
			return err
		}
		if w.RESP3 {
			if _, err := c.conns[i].Do("HELLO", "3"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Closed) drive(f *fleet, clients []client, d time.Duration) (Outcome, error) {
	samples := newLatencies()
	start := time.Now()
	err := f.each(len(clients), len(clients), func(i int) error {
		c := &clients[i]
		if !w.Redial {
			for _, conn := range c.conns {
				conn.Allow(d)
			}
		}
		for began := time.Since(start); ; {
			if err := w.takeTurn(f, c); err != nil {
				return err
			}
			ended := time.Since(start)
			samples.record(ended - began)
			if ended >= d {
				return nil
			}
			began = ended
		}
	})
	return samples.outcome(w.Operations, time.Since(start)), err
}

func (w *Closed) takeTurn(f *fleet, c *client) error {
	turn := c.turns[(c.cursor.Add(1)-1)%uint64(len(c.turns))]
	if !w.Redial {
		return c.play(turn)
	}
	if err := w.connect(f, c); err != nil {
		return err
	}
	err := c.play(turn)
	for _, conn := range c.conns {
		f.hangUp(conn)
	}
	return err
}

func (c *client) play(turn Turn) error {
	for _, step := range turn {
		if err := c.conns[step.Conn].exchange(step); err != nil {
			return err
		}
	}
	return nil
}

// Idle holds clients that each take one of Closed's turns and then say nothing.
type Idle struct{ Closed }

// Run implements Workload.
func (w *Idle) Run(ctx context.Context, to Endpoint, window Window) (Outcome, error) {
	f := newFleet(ctx, to)
	defer f.close()
	clients, err := w.open(f)
	if err != nil {
		return Outcome{}, err
	}
	if err := sleep(ctx, window.Warmup); err != nil {
		return Outcome{}, err
	}
	window.Begin()
	start := time.Now()
	if err := sleep(ctx, window.Duration); err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Elapsed: time.Since(start)}
	window.End()
	// A proxy that had dropped its clients would be idle too.
	return outcome, f.each(len(clients), dialers, func(i int) error {
		clients[i].conns[0].Allow(0)
		return w.takeTurn(f, &clients[i])
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
