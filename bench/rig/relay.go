package rig

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/respguard/respguard/test/launch"
)

// A connection has up to maxChunks reads of chunkBytes on their way, which is
// far more than loopback carries in a round trip. So the relay adds time and
// takes no bandwidth, and a server that stops reading still stops the sender.
const chunkBytes, maxChunks = 64 << 10, 1024

// relay stands for the network in front of a server. It holds every request for
// the whole round trip and passes replies at once: neither end can tell that from
// half each way, and one timer errs less than two. Connecting is not delayed.
type relay struct {
	addr, server string
	roundTrip    time.Duration
	cancel       context.CancelFunc
	running      sync.WaitGroup
}

// chunk is the bytes of one read, and when the server is to get them.
type chunk struct {
	data []byte
	due  time.Time
}

// startRelay listens in front of server. The caller must stop the relay.
func startRelay(ctx context.Context, server string, roundTrip time.Duration) (*relay, error) {
	port, err := launch.ReservePort()
	if err != nil {
		return nil, err
	}
	defer port.Release() // from then on the listener keeps others off it
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.Addr())
	if err != nil {
		return nil, err
	}
	r := &relay{addr: port.Addr(), server: server, roundTrip: roundTrip}
	ctx, r.cancel = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, client) })
		}
	})
	return r, nil
}

func (r *relay) stop() {
	r.cancel()
	r.running.Wait()
}

// serve reports no failure: the load sees a closed connection, and says so.
func (r *relay) serve(ctx context.Context, client net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", r.server)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	chunks := make(chan chunk, maxChunks)
	r.running.Go(func() { r.receive(ctx, client, chunks) })
	r.running.Go(func() {
		if err := deliver(chunks, server.(*net.TCPConn)); err != nil {
			hangUp()
		}
	})
	_, _ = io.Copy(client, server)
}

func (r *relay) receive(ctx context.Context, client net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, chunkBytes)
	for {
		n, err := client.Read(buf)
		if err != nil {
			return
		}
		select {
		case chunks <- chunk{bytes.Clone(buf[:n]), time.Now().Add(r.roundTrip)}:
		case <-ctx.Done():
			return
		}
	}
}

func deliver(chunks <-chan chunk, server *net.TCPConn) error {
	timer, err := newPreciseTimer()
	if err != nil {
		return err
	}
	defer timer.close()
	for c := range chunks {
		if err := timer.sleep(time.Until(c.due)); err != nil {
			return err
		}
		if _, err := server.Write(c.data); err != nil {
			return err
		}
	}
	return server.CloseWrite()
}
