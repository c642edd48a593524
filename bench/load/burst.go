package load

import (
	"context"
	"net"
	"time"
)

// Burst is clients that each send one request at the same moment. It takes as
// long as their replies do, and has no warm-up.
type Burst struct {
	Clients int
	Exchange
	// BytesPerSecond, if set, is the most that each client reads.
	BytesPerSecond int
}

// Walks is a Burst of a read that a proxy answers from HSCAN steps.
type Walks struct{ Burst }

// Run implements Workload.
func (w *Burst) Run(ctx context.Context, to Endpoint, window Window) (Outcome, error) {
	f := newFleet(ctx, to)
	defer f.close()
	conns := make([]*Conn, w.Clients)
	err := f.each(w.Clients, dialers, func(i int) (err error) {
		conns[i], err = f.dial()
		if err != nil || w.BytesPerSecond == 0 {
			return err
		}
		return conns[i].readSlowly(w.BytesPerSecond)
	})
	if err != nil {
		return Outcome{}, err
	}
	window.Begin()
	start, samples := time.Now(), newLatencies()
	// From one goroutine, so that no request waits for another client's reading.
	for _, conn := range conns {
		conn.Allow(burstTimeout)
		if err := conn.send(w.Send); err != nil {
			return Outcome{}, err
		}
	}
	err = f.each(w.Clients, w.Clients, func(i int) error {
		err := conns[i].receive(w.Want, w.Discard)
		samples.record(time.Since(start))
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	outcome := samples.outcome(1, time.Since(start))
	window.End()
	return outcome, nil
}

// burstTimeout leaves time to serve the clients one after another.
const burstTimeout = 2 * time.Minute

// readSlowly also keeps the socket's buffer small, or the kernel would take much of a reply off the proxy's hands.
func (c *Conn) readSlowly(bytesPerSecond int) error {
	socket := c.socket
	c.socket = &slowSocket{Conn: socket, bytesPerSecond: bytesPerSecond}
	if buffered, ok := socket.(interface{ SetReadBuffer(bytes int) error }); ok {
		return buffered.SetReadBuffer(maxReadBytes)
	}
	return nil
}

type slowSocket struct {
	net.Conn
	bytesPerSecond int
	nextRead       time.Time
}

func (s *slowSocket) Read(buf []byte) (int, error) {
	time.Sleep(time.Until(s.nextRead))
	n, err := s.Conn.Read(buf)
	s.nextRead = time.Now().Add(time.Duration(n) * time.Second / time.Duration(s.bytesPerSecond))
	return n, err
}
