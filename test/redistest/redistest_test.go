package redistest_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/test/redistest"
)

func TestServerLifeCycle(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--requirepass", "secret")
	if err := s.Client().Do(t.Context(), "DEBUG", "POPULATE", 3).Err(); err != nil {
		t.Fatal(err)
	}

	conn := redistest.Dial(t, s.Addr)
	conn.Do("AUTH", "secret")
	s.Freeze()
	conn.Send("DBSIZE")
	brief := *conn
	brief.Timeout = 100 * time.Millisecond
	if reply, err := brief.TryRead(); err == nil {
		t.Fatalf("a frozen server answered %q", reply)
	}
	s.Thaw()
	if got := conn.ReadRaw(); got != ":3\r\n" {
		t.Fatalf("DBSIZE = %q", got)
	}

	s.Kill()
	conn.ExpectClosed()
	if _, err := net.Dial("tcp", s.Addr); err == nil {
		t.Fatal("a killed server accepts connections")
	}
	s.Restart()
	if size, err := s.Client().DBSize(t.Context()).Result(); err != nil || size != 0 {
		t.Fatalf("after a restart DBSIZE = %d, %v", size, err)
	}
}

func TestConnReadsWholeReplies(t *testing.T) {
	t.Parallel()
	conn := redistest.Dial(t, redistest.Start(t).Addr)
	conn.Do("HELLO", "3")
	for _, kind := range []string{"string", "integer", "double", "bignum", "null", "array", "set", "map", "attrib", "verbatim", "true"} {
		reply := conn.Do("DEBUG", "PROTOCOL", kind)
		if next := conn.Do("PING"); next != "+PONG\r\n" || reply[0] == '-' {
			t.Fatalf("%s: read %q, then %q", kind, reply, next)
		}
	}
}

func TestTLSServer(t *testing.T) {
	t.Parallel()
	s := redistest.StartTLS(t, redistest.NewPKI(t), "--tls-auth-clients", "yes")
	if err := s.Client().Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 1)
	// "foo" is in slot 12182.
	if got := redistest.Dial(t, c.Primaries[0].Addr).Do("GET", "foo"); got != "-MOVED 12182 "+c.Primaries[2].Addr+"\r\n" {
		t.Fatalf("GET foo = %q", got)
	}
}

func TestSentinels(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--requirepass", "secret")
	redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, 3, "main", primary, "requirepass other")
	quorum, err := sentinels[0].Client().Do(t.Context(), "SENTINEL", "CKQUORUM", "main").Text()
	if !strings.HasPrefix(quorum, "OK 3") {
		t.Fatalf("CKQUORUM = %q, %v", quorum, err)
	}
}

func TestFreePortNeverRepeats(t *testing.T) {
	t.Parallel()
	seen := map[int]bool{}
	for range 400 { // enough for a repeat, were ports only random
		port := redistest.FreePort(t)
		if seen[port] {
			t.Fatalf("port %d was given out twice", port)
		}
		seen[port] = true
	}
}
