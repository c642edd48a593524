package redistest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/test/launch"
)

// Conn is a raw RESP connection for tests that care about exact bytes. Its methods fail the test on
// any error, so only the test's own goroutine may call them, TryRead apart.
//
// It frames replies by itself: a mistake in the proxy's framer must not cancel out in the proxy's tests.
type Conn struct {
	NetConn net.Conn
	Timeout time.Duration // for each read or write

	t      testing.TB
	reader *bufio.Reader
}

// Dial connects to host:port, or to a Unix socket given by its path or as unix://path.
// The connection is closed when the test ends.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	network := "tcp"
	addr = strings.TrimPrefix(addr, "unix://")
	if strings.HasPrefix(addr, "/") {
		network = "unix"
	}
	conn, err := net.DialTimeout(network, addr, launch.Timeout)
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
	return Wrap(t, conn)
}

// Wrap makes a Conn of a connection that the test has opened itself, with TLS for instance.
func Wrap(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { conn.Close() })
	return &Conn{NetConn: conn, Timeout: launch.Timeout, t: t, reader: bufio.NewReader(conn)}
}

// Encode returns a command as a client sends it.
func Encode(args ...string) string {
	request := redcon.AppendArray(nil, len(args))
	for _, arg := range args {
		request = redcon.AppendBulkString(request, arg)
	}
	return string(request)
}

// Do sends a command and returns the next reply as it came.
func (c *Conn) Do(args ...string) string {
	c.t.Helper()
	c.Send(args...)
	return c.ReadRaw()
}

// Send sends a command without waiting for its reply.
func (c *Conn) Send(args ...string) {
	c.t.Helper()
	c.Write(Encode(args...))
}

// Write sends raw bytes.
func (c *Conn) Write(raw string) {
	c.t.Helper()
	_ = c.NetConn.SetWriteDeadline(time.Now().Add(c.Timeout)) // if it fails, so does the write
	if _, err := io.WriteString(c.NetConn, raw); err != nil {
		c.t.Fatalf("redistest: writing %.80q: %v", raw, err)
	}
}

// ReadRaw returns the next RESP2 or RESP3 reply as it came, with any attributes before it.
func (c *Conn) ReadRaw() string {
	c.t.Helper()
	reply, err := c.TryRead()
	if err != nil {
		c.t.Fatalf("redistest: reading a reply, after %.200q: %v", reply, err)
	}
	return reply
}

// TryRead is ReadRaw for a read that may fail. With an error it returns the bytes read so far.
func (c *Conn) TryRead() (string, error) {
	_ = c.NetConn.SetReadDeadline(time.Now().Add(c.Timeout)) // if it fails, so does the read
	var reply bytes.Buffer
	for pending := int64(1); pending > 0; pending-- {
		children, err := c.readValue(&reply)
		if err != nil {
			return reply.String(), err
		}
		pending += children
	}
	return reply.String(), nil
}

// readValue copies one value's own bytes to reply, and returns how many more values belong to it.
func (c *Conn) readValue(reply *bytes.Buffer) (children int64, err error) {
	line, err := c.reader.ReadString('\n')
	reply.WriteString(line)
	if err != nil || strings.ContainsAny(line[:1], "+-:_#,(") {
		return 0, err
	}
	length, err := strconv.ParseInt(strings.TrimSuffix(line[1:], "\r\n"), 10, 64)
	if err == nil {
		switch line[0] {
		case '$', '=', '!':
			if length >= 0 {
				_, err = io.CopyN(reply, c.reader, length+2)
			}
			return 0, err
		case '*', '~', '>':
			return max(length, 0), nil
		case '%':
			return 2 * length, nil
		case '|':
			return 2*length + 1, nil
		}
	}
	return 0, fmt.Errorf("not RESP: %.80q", line)
}

// CloseWrite half-closes the connection: the peer reads EOF, and replies can still arrive.
func (c *Conn) CloseWrite() {
	c.t.Helper()
	conn, ok := c.NetConn.(interface{ CloseWrite() error })
	if !ok {
		c.t.Fatalf("redistest: a %T cannot be half-closed", c.NetConn)
	}
	if err := conn.CloseWrite(); err != nil {
		c.t.Fatalf("redistest: %v", err)
	}
}

// Close closes the connection before the test ends.
func (c *Conn) Close() { c.NetConn.Close() }

// ExpectClosed fails the test unless the peer closes the connection without sending anything more.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	extra, err := c.TryRead()
	if extra != "" {
		c.t.Fatalf("redistest: expected the connection to close, but read %.200q", extra)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("redistest: the connection is still open after %v", c.Timeout)
	}
}
