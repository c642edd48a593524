package observe

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	demo := harness.Spawn(t, "demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
	harness.Eventually(t, "the tour ends", func() bool { return strings.Contains(demo.Stdout(), "Ctrl-C") || demo.Exited() })
	listening := demo.WaitLog(harness.Fields{"msg": "listening"})
	addr, admin := strings.Trim(listening.Text("listen"), "[]"), listening.Text("admin")
	contains(t, demo.Stdout()+demo.Stderr(), "> HGETALL cart:42 (error) BIGKEY", "> KEYS * (error) BIGKEY", "(integer) 1 => rewritten", "http://"+admin+"/")

	conn := redistest.Dial(t, addr)
	expect(t, conn, "-BIGKEY", "SMEMBERS", "followers:7")
	expect(t, conn, "*2\r\n$2\r\n10\r\n*20\r\n", "HSCAN", "cart:42", "0")
	expect(t, conn, "%", "HELLO", "3")
	expect(t, conn, "+OK", "MULTI")
	expect(t, conn, "-BIGKEY", "HGETALL", "cart:42")
	expect(t, conn, "-EXECABORT", "EXEC")
	demo.WaitLog(harness.Fields{"msg": "big key", "command": "SMEMBERS", "client": conn.NetConn.LocalAddr().String()})

	harness.Eventually(t, "the sample applications are reported", func() bool {
		var s hits.Snapshot
		if err := json.Unmarshal([]byte(harness.Run(t, "report", admin, "--format", "json").Stdout), &s); err != nil {
			t.Fatal(err)
		}
		return len(s.Keys) >= 8 && lookedUp(&s.Keys[0])
	})

	taken := harness.Run(t, "demo", "--listen", addr, "--admin", "off")
	equal(t, "exit code on a port in use", taken.Code, 1)
	contains(t, taken.Stderr, "--listen", "in use")

	demo.Signal(os.Interrupt)
	equal(t, "exit code after Ctrl-C", demo.Wait(), 0)
	for _, line := range demo.Logs(nil) {
		if line.Text("client_name") == "storefront" || line.Text("level") != "info" && line.Text("msg") != "big key" {
			t.Errorf("noise in the log: %v", line)
		}
	}
}
