package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/respguard/respguard/proxy/buffer"
)

// errNoInput tells crypto/tls that no more bytes have arrived. It is a temporary error, so
// crypto/tls keeps its state and can be called again later.
var errNoInput = os.ErrDeadlineExceeded

// tlsLayer runs crypto/tls on a loop's socket. The handshake, which must be
// able to block, happens on a goroutine before the socket joins the loop.
type tlsLayer struct {
	conn      *tls.Conn
	records   recordPipe
	pending   buffer.Queue // plain text, gathered so that a flush makes few records
	certified bool
}

// recordPipe is the connection that crypto/tls sees.
type recordPipe struct {
	net.Conn // only for its interface: crypto/tls needs no method that is not below
	blocking io.ReadWriter
	socket   *socket
	input    []byte
}

type handshaker interface {
	descriptor
	io.ReadWriter
	SetDeadline(time.Time) error
}

// handshake secures raw, and takes over its descriptor. role is tls.Client or tls.Server.
func handshake(raw handshaker, role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config, limit time.Duration) (int, *tlsLayer, error) {
	layer := &tlsLayer{records: recordPipe{blocking: raw}}
	layer.conn = role(&layer.records, config)
	_ = raw.SetDeadline(time.Now().Add(limit))
	if err := layer.conn.Handshake(); err != nil { //nolint:noctx // the deadline bounds it
		_ = raw.Close()
		return -1, nil, err
	}
	// The proxy asks for a certificate only when it also verifies it, so any that is here is valid.
	layer.certified = len(layer.conn.ConnectionState().PeerCertificates) > 0
	fd, err := detach(raw)
	return fd, layer, err
}

func (t *tlsLayer) attach(s *socket) { t.records.blocking, t.records.socket = nil, s }

func (l *loop) cipherBuffer() []byte {
	if l.cipher == nil {
		l.cipher = make([]byte, readBytes/2)
	}
	return l.cipher
}

// decrypt hands the plain text of all whole records to the socket's handler.
func (t *tlsLayer) decrypt(records []byte) error {
	s, plain := t.records.socket, t.records.socket.loop.plain
	t.records.input = records
	var err error
	for err == nil && s.handler != nil {
		filled := 0
		for err == nil && filled < len(plain) {
			var n int
			n, err = t.conn.Read(plain[filled:])
			filled += n
		}
		if filled > 0 {
			s.handler.OnData(plain[:filled])
		}
	}
	t.records.input = nil
	if errors.Is(err, errNoInput) {
		return nil
	}
	return err
}

func (t *tlsLayer) write(p []byte) {
	if len(p) < directWriteBytes || t.pending.Len() > readBytes {
		t.pending.Write(&t.records.socket.loop.buffers, p)
		return
	}
	t.encryptPending()
	t.encrypt(p)
}

func (t *tlsLayer) encryptFirst() {
	first := t.pending.First()
	t.encrypt(first)
	t.pending.Discard(&t.records.socket.loop.buffers, len(first))
}

func (t *tlsLayer) encryptPending() { t.pending.Drain(&t.records.socket.loop.buffers, t.encrypt) }

// encrypt ignores the error: a write fails only after a TLS alert, which decrypt has already
// reported.
func (t *tlsLayer) encrypt(p []byte) { _, _ = t.conn.Write(p) }

func (t *tlsLayer) closeWrite() {
	t.encryptPending()
	_ = t.conn.CloseWrite()
}

func (p *recordPipe) Read(b []byte) (int, error) {
	if p.blocking != nil {
		return p.blocking.Read(b)
	}
	if len(p.input) == 0 {
		return 0, errNoInput
	}
	n := copy(b, p.input)
	p.input = p.input[n:]
	return n, nil
}

func (p *recordPipe) Write(b []byte) (int, error) {
	if p.blocking != nil {
		return p.blocking.Write(b)
	}
	if s := p.socket; s.writes != writeEnded {
		s.out.Write(&s.loop.buffers, b)
		if p.input != nil { // an answer to the peer's own record, such as a key update
			s.queueFlush()
		}
	}
	return len(b), nil
}

func (*recordPipe) SetWriteDeadline(time.Time) error { return nil }

func (*recordPipe) RemoteAddr() net.Addr { return &net.TCPAddr{} }
