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
	const roundTrip = 500 * time.Millisecond
	conn := redistest.Wrap(t, relayTo(t, redistest.Start(t).Addr, roundTrip))
	sent := time.Now().Truncate(time.Microsecond)
	// The server's own clock says when the request arrived.
	reply := conn.Do("TIME")
	var length, seconds, microseconds int64
	if _, err := fmt.Sscanf(reply, "*2\n$%d\n%d\n$%d\n%d\n", &length, &seconds, &length, &microseconds); err != nil {
		t.Fatalf("TIME = %q: %v", reply, err)
	}
	if held := time.Unix(seconds, 1000*microseconds).Sub(sent); held < roundTrip {
		t.Errorf("the request arrived after %v", held)
	}
}
