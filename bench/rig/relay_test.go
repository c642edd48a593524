package rig

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/redistest"
)

func relayTo(t *testing.T, server string, roundTrip time.Duration) net.Conn {
	t.Helper()
	r, err := startRelay(t.Context(), server, roundTrip)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.stop)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

func TestRelayKeepsEveryByteInOrder(t *testing.T) {
	conn := relayTo(t, redistest.Start(t).Addr, time.Millisecond)
	var want strings.Builder
	for i := range 2000 {
		word := strings.Repeat(fmt.Sprint(i), i)
		if _, err := conn.Write(resp.Command("ECHO", word)); err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&want, "$%d\r\n%s\r\n", len(word), word)
	}
	if _, err := conn.Write(resp.Command("QUIT")); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(conn); err != nil || string(got) != want.String()+"+OK\r\n" {
		t.Errorf("got %d bytes of %d, and %v", len(got), want.Len(), err)
	}
}

func TestRelayHoldsARequestForTheRoundTrip(t *testing.T) {
	server := redistest.Start(t)
	slow, quick := relayTo(t, server.Addr, 500*time.Millisecond), relayTo(t, server.Addr, time.Millisecond)
	for _, conn := range []net.Conn{slow, quick} {
		if _, err := conn.Write([]byte("INCR arrivals\r\nQUIT\r\n")); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := io.ReadAll(slow); err != nil || string(got) != ":2\r\n+OK\r\n" {
		t.Errorf("the request that was sent first, the long way, got %q and %v", got, err)
	}
}
