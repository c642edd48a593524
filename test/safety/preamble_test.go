//go:build linux

package safety

import (
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// writeByteByByte writes a byte at a time, until the text or the connection ends.
func writeByteByByte(c *redistest.Conn, text string) {
	for i := range len(text) {
		if _, err := c.NetConn.Write([]byte{text[i]}); err != nil {
			return
		}
		time.Sleep(time.Millisecond) // so that most bytes have a read of their own
	}
}

func TestPROXYHeaderClosesItsClientWithNothingRun(t *testing.T) {
	t.Parallel()
	headers := []string{
		"PROXY TCP4 192.0.2.1 192.0.2.2 56324 6380\r\n",
		"PROXY UNKNOWN\r\n",
		"\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\xdc\x04\x18\xec",
	}
	for name, o := range map[string]harness.Options{
		"tcp": {}, "unix": {Listen: socketPath(t)}, "tls": {Config: serverTLS(redistest.NewPKI(t), "")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, p := harness.Front(t, o)
			for _, header := range headers {
				whole, split := p.Dial(), p.Dial()
				whole.Write(header + redistest.Encode("SET", "k", "v"))
				writeByteByByte(split, header+redistest.Encode("SET", "k", "v"))
				expectClosedAndClose(whole, split)
			}
			waitClosedFor(p, "proxy_protocol", 2*len(headers))
			if line := p.WaitLog(harness.Fields{"msg": "client closed"}); !strings.Contains(line.Text("problem"), "proxy_protocol") {
				t.Errorf("the log says %v", line)
			}
			expectOnServer(t, server, "DBSIZE", ":0")
			expectNothingHeld(p)
		})
	}
}

func TestRequestsThatStartLikeAPROXYHeaderAreServed(t *testing.T) {
	t.Parallel()
	_, p := harness.Front(t, harness.Options{})
	for request, want := range map[string]string{
		"PING\r\n": pong, "\r\n\r\nPING\r\n": pong, redistest.Encode("PING"): pong, "PROXY INFO\r\n": "-ERR unknown command",
	} {
		c := p.Dial()
		writeByteByByte(c, request)
		if got := c.ReadRaw(); !strings.HasPrefix(got, want) {
			t.Errorf("%q got %q", request, got)
		}
	}
}
