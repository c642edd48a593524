package load

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/redistest"
)

func window(d time.Duration) Window { return Window{Duration: d, Begin: func() {}, End: func() {}} }

func TestCountsExactlyWhatRanInTheWindow(t *testing.T) {
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	pipeline := Exchange{Send: []byte("SET k v\r\nSET k v\r\n"), Want: []byte(OK + OK)}
	w := window(20 * time.Millisecond)
	w.Warmup, w.Begin = 5*time.Millisecond, func() { conn.Do("CONFIG", "RESETSTAT") }
	closed := &Closed{Clients: 5, Operations: 2, Shared: []Turn{{pipeline}}}
	outcome, err := closed.Run(t.Context(), Endpoint{Network: "tcp", Addr: server.Addr}, w)
	if err != nil {
		t.Fatal(err)
	}
	_, calls, _ := strings.Cut(conn.Do("INFO", "commandstats"), "cmdstat_set:calls=")
	calls, _, _ = strings.Cut(calls, ",")
	if ran, _ := resp.ParseInt([]byte(calls)); ran == 0 || ran != outcome.Operations {
		t.Errorf("Redis ran %d commands, and the load counted %d", ran, outcome.Operations)
	}
}

func TestAnotherKeysValueFailsTheRun(t *testing.T) {
	server := redistest.Start(t)
	redistest.Dial(t, server.Addr).Do("SET", "k", "theirs")
	closed := &Closed{Clients: 3, Operations: 1, Shared: []Turn{{{Send: resp.Command("GET", "k"), Want: []byte("$6\r\nmy own\r\n")}}}}
	_, err := closed.Run(t.Context(), Endpoint{Network: "tcp", Addr: server.Addr}, window(time.Minute))
	if err == nil || err.Error() != `answered "theirs" in place of "my own"` {
		t.Errorf("got %v", err)
	}
}

func TestDiscardedRepliesAreCheckedByHeadAndSize(t *testing.T) {
	server := redistest.Start(t)
	redistest.Dial(t, server.Addr).Do("SET", "k", "value")
	for want, reply := range map[string]Exchange{
		"<nil>": {Want: []byte("$5\r\n"), Discard: 7},
		"answered with at least 2 bytes too many": {Want: []byte("$5\r\n"), Discard: 5},
		`answered "$5" in place of "$6"`:          {Want: []byte("$6\r\n"), Discard: 7},
	} {
		reply.Send = resp.Command("GET", "k")
		burst := &Burst{Clients: 3, Exchange: reply}
		if _, err := burst.Run(t.Context(), Endpoint{Network: "tcp", Addr: server.Addr}, window(0)); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSlowReadersKeepToTheirRate(t *testing.T) {
	server := redistest.Start(t)
	const size = 4 * maxReadBytes
	redistest.Dial(t, server.Addr).Do("SET", "k", strings.Repeat("v", size))
	get := Exchange{Send: resp.Command("GET", "k"), Want: fmt.Appendf(nil, "$%d\r\n", size), Discard: size + 2}
	burst := &Burst{Clients: 3, Exchange: get, BytesPerSecond: 10 * size}
	outcome, err := burst.Run(t.Context(), Endpoint{Network: "tcp", Addr: server.Addr}, window(0))
	// No pause follows the last read.
	if err != nil || outcome.Operations != 3 || outcome.P50 < 70*time.Millisecond {
		t.Errorf("got %+v, %v", outcome, err)
	}
}

func TestBystanderCountsEveryRequestThatAStallDelayed(t *testing.T) {
	to := Endpoint{Network: "tcp", Addr: redistest.Start(t).Addr}
	const stall = "for i = 1, 5e7 do end return {1, 2}" // a tenth of a second or more
	w := &Bystander{Request: resp.Command("PING"), Reply: []byte("+PONG\r\n"), PerSecond: 500, Offenders: 2, Costly: resp.Command("EVAL", stall, "0"), Elements: 2}
	outcome, err := w.Run(t.Context(), to, window(time.Millisecond))
	if err != nil || outcome.Operations < 10 || outcome.CostlyCalls != 2 || outcome.P50 < 10*time.Millisecond {
		t.Errorf("got %+v, %v", outcome, err)
	}
	w.Elements = 3
	if _, err := w.Run(t.Context(), to, window(time.Millisecond)); err == nil || !strings.Contains(err.Error(), "2 elements in place of 3") {
		t.Errorf("a short reply gave %v", err)
	}
}
