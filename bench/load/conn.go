package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// A read buffer fits the expected reply, within these bounds. The lower
	// one leaves room for an error that comes in its place.
	minReadBytes = 256
	maxReadBytes = 256 << 10
	// quoteBytes is how much of a wrong reply an error shows.
	quoteBytes = 120
)

// ErrClosed means that the other side hung up with a reply outstanding.
var ErrClosed = errors.New("closed the connection")

// Conn is one client connection. Each reply must arrive within the time that
// Allow gave, at first half a minute.
type Conn struct {
	socket net.Conn
	buf    []byte
}

// Dial connects, logs in and selects the database.
func Dial(ctx context.Context, to Endpoint) (*Conn, error) {
	// No keep-alive: its four system calls would count in the churn rows.
	dialer := net.Dialer{Timeout: replyTimeout, KeepAlive: -1}
	socket, err := dialer.DialContext(ctx, to.Network, to.Addr)
	if err != nil {
		return nil, err
	}
	if to.TLS != nil {
		socket = tls.Client(socket, to.TLS)
	}
	c := &Conn{socket: socket}
	c.Allow(0)
	for _, request := range handshake(to) {
		if err := c.Exchange(request, []byte(OK)); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func handshake(to Endpoint) (requests [][]byte) {
	switch {
	case to.Username != "":
		requests = append(requests, resp.Command("AUTH", to.Username, to.Password))
	case to.Password != "":
		requests = append(requests, resp.Command("AUTH", to.Password))
	}
	if to.DB != 0 {
		requests = append(requests, resp.Command("SELECT", strconv.Itoa(to.DB)))
	}
	return requests
}

// Allow gives the connection d to work, and half a minute more.
func (c *Conn) Allow(d time.Duration) {
	_ = c.socket.SetDeadline(time.Now().Add(d + replyTimeout)) // fails only once closed
}

// Close hangs up.
func (c *Conn) Close() { _ = c.socket.Close() }

// Exchange sends request, and then reads exactly want. Either may be empty.
func (c *Conn) Exchange(request, want []byte) error {
	return c.exchange(Exchange{Send: request, Want: want})
}

func (c *Conn) exchange(e Exchange) error {
	if err := c.send(e.Send); err != nil {
		return err
	}
	return c.receive(e.Want, e.Discard)
}

// receive reads exactly want, and then discard bytes of any kind.
func (c *Conn) receive(want []byte, discard int) error {
	for left := len(want) + discard; left > 0; {
		got, err := c.read(left)
		if err != nil {
			return err
		}
		compared := min(len(got), len(want))
		if !bytes.Equal(got[:compared], want[:compared]) || len(got) > left && discard == 0 {
			return mismatch(got, want)
		}
		if len(got) > left {
			return fmt.Errorf("answered with at least %d bytes too many", len(got)-left)
		}
		want, left = want[compared:], left-len(got)
	}
	return nil
}

// Do sends one command and returns its small reply. An error reply is an error.
func (c *Conn) Do(words ...string) (resp.Value, error) {
	if err := c.send(resp.Command(words...)); err != nil {
		return resp.Value{}, err
	}
	var reply []byte
	for {
		got, err := c.read(4096)
		if err != nil {
			return resp.Value{}, err
		}
		reply = append(reply, got...)
		if value, size := resp.ParseValue(reply); size > 0 {
			if value.IsError() {
				return value, fmt.Errorf("answered %s with %.*q", words[0], quoteBytes, value.Text)
			}
			return value, nil
		}
	}
}

// Pipeline sends request, and drops that many replies of any size. It returns
// the text of the first error among them. After an error of its own, c is closed.
func (c *Conn) Pipeline(request []byte, replies int) (firstError string, err error) {
	// A proxy stops reading from a client that leaves its replies unread.
	sent := make(chan error, 1)
	go func() { sent <- c.send(request) }()
	var scanner resp.ReplyScanner
	err = c.skim(nil, replies, &scanner, func() error {
		if firstError == "" && scanner.Failed() {
			firstError = cmp.Or(string(scanner.ErrorText), "an error with no text")
		}
		return nil
	})
	if err != nil {
		c.Close()
	}
	return firstError, cmp.Or(err, <-sent)
}

// skim sends request and frames its replies without keeping them. It calls
// notable for each that the scanner finds so.
func (c *Conn) skim(request []byte, replies int, scanner *resp.ReplyScanner, notable func() error) error {
	if err := c.send(request); err != nil {
		return err
	}
	for replies > 0 {
		got, err := c.read(maxReadBytes)
		if err != nil {
			return err
		}
		for len(got) > 0 {
			if replies == 0 {
				return mismatch(got, nil)
			}
			n, ended := scanner.Scan(got, replies)
			if scanner.Err != nil {
				return scanner.Err
			}
			got, replies = got[n:], replies-ended
			if ended > 0 && scanner.Notable {
				if err := notable(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c *Conn) send(request []byte) error {
	if len(request) == 0 {
		return nil
	}
	_, err := c.socket.Write(request)
	return plainly(err)
}

func (c *Conn) read(expected int) ([]byte, error) {
	if size := min(max(expected, minReadBytes), maxReadBytes); size > len(c.buf) {
		c.buf = make([]byte, min(size+size/4, maxReadBytes))
	}
	n, err := c.socket.Read(c.buf)
	if n > 0 {
		return c.buf[:n], nil
	}
	return nil, plainly(err)
}

func plainly(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return ErrClosed
	}
	return err
}

// mismatch quotes both sides from the line on which they part.
func mismatch(got, want []byte) error {
	same := 0
	for same < len(got) && same < len(want) && got[same] == want[same] {
		same++
	}
	from := max(bytes.LastIndexByte(got[:same], '\n')+1, same-quoteBytes/2)
	line := func(b []byte) []byte {
		b, _, _ = bytes.Cut(b[from:], []byte("\r\n"))
		return b
	}
	return fmt.Errorf("answered %.*q in place of %.*q", quoteBytes, line(got), quoteBytes, line(want))
}
