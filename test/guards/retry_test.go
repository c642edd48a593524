package guards

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestRangeThatManyClientsRetryIsMeasuredOnce(t *testing.T) {
	s := start(t, "")
	s.admin(`EVAL "for i = 1, 9000 do redis.call('xadd', 's', i .. '-0', 'f', string.rep('v', 3000)) end" 0`)
	clients := make([]*redistest.Conn, 50)
	for i := range clients {
		clients[i] = s.Dial()
	}
	for range 3 {
		for _, c := range clients {
			c.Write("XRANGE s 5 8900\r\n")
		}
		for _, c := range clients {
			if reply := c.ReadRaw(); !strings.HasPrefix(reply, refused) {
				t.Fatalf("%.80q", reply)
			}
		}
	}
	// A measurement reads 16 MiB, and lapses once if the machine is slow.
	if sent := harness.Stat(t, s.server, "total_net_output_bytes:"); sent > 40<<20 {
		t.Errorf("Redis sent %d bytes for 150 refusals", sent)
	}
	s.admin("XTRIM s MAXLEN 200")
	s.expect("XRANGE s 5 8900", array(100))
}
