package guards

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

func TestDelOfABigKeyBecomesUnlink(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "limit", limit)
	s.admin("MSET a 1 b 2 c 3")
	s.expect("DEL a none ; DEL limit ; DEL", ":1", ":1", "-ERR wrong number of arguments for 'del'")
	s.wantCalls("del", 2)
	s.wantCalls("unlink", 0)

	for i, kind := range []string{"hash", "set", "list", "zset", "stream"} {
		s.fill(kind, kind, limit+1)
		s.expect("del none "+kind+" "+kind+" ; EXISTS "+kind, ":1", ":0")
		s.wantCalls("unlink", i+1)
		s.hit(harness.Fields{"action": "rewritten", "rule": "big_del", "command": "DEL", "key": kind, "type": kind, "elements": limit + 1})
	}

	s.fill("hash", "queued", limit+1)
	s.expect("MULTI ; DEL b queued ; DEL c ; EXEC", "+OK", queued, queued, "*2\r\n:2\r\n:1\r\n")
	s.wantCalls("unlink", 6)
	s.wantCalls("del", 3)
}

func TestAlwaysUnlinkSendsNoProbe(t *testing.T) {
	s := start(t, "rules: {big_del: {action: always}}")
	s.expect("SET k v ; DEL k ; DEL k", "+OK", ":1", ":0")
	s.wantCalls("unlink", 2)
	s.wantCalls("del", 0)
	s.wantCalls("memory", 0)
	s.wantCalls("memory|usage", 0)
}

func TestDelStaysOnAServerWithoutUnlink(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{}, "--rename-command", "UNLINK", "")
	s.fill("hash", "a", limit+1)
	s.fill("hash", "b", limit+1)
	s.expect("DEL a ; MULTI ; DEL b ; EXEC", ":1", "+OK", queued, "*1\r\n:1\r\n")
}

func TestBigValuesAreLoggedByDefault(t *testing.T) {
	s := start(t, "")
	s.expect("SET k "+strings.Repeat("v", 1<<20+1)+" ; STRLEN k", "+OK", ":1048577")
	s.hit(harness.Fields{"action": "observed", "rule": "big_value", "command": "SET", "key": "k"})
}

func TestBigValuesCanBeBlocked(t *testing.T) {
	s := start(t, "rules: {big_value: {action: block, max_bytes: 100 KiB}}")
	fits, over := strings.Repeat("v", 100<<10), strings.Repeat("v", 100<<10+1)
	s.expect("SET k "+fits+" ; SET k "+over+" ; STRLEN k", "+OK", refused, ":102400")
	s.expect("RPUSH l "+fits+" "+fits+" ; SETRANGE pad 500000000 x ; EXISTS l pad", refused, refused, ":0")
	for _, value := range []string{over, strings.Repeat(over, 50)} {
		s.wholeAndPiecemeal("MULTI ; INCR n ; SET k "+value+" ; EXEC ; EXISTS n", "+OK", queued, refused, aborted, ":0")
	}
	s.hit(harness.Fields{"action": "blocked", "rule": "big_value", "command": "SET", "key": "k"})
}

func TestABlockedValueIsNotBuffered(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Plain: true, Config: "rules: {big_value: {action: block}}"})
	s.expect("PING", "+PONG")
	before, chunk := s.RSS(), strings.Repeat("v", 1_000_000)
	s.client.Write("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$200000000\r\n")
	for range 200 {
		s.client.Write(chunk)
	}
	if grown := s.RSS() - before; grown > 32<<20 {
		t.Errorf("the proxy grew by %d bytes for a value that it refuses", grown)
	}
	s.client.Write("\r\n" + harness.Pipeline("EXISTS k"))
	if err := readReplies(s.client, []string{refused, ":0"}); err != nil {
		t.Fatal(err)
	}
	if received := harness.Stat(t, s.server, "total_net_input_bytes:"); received > 1<<20 {
		t.Errorf("Redis received %d bytes", received)
	}
}

func TestDeniedCommands(t *testing.T) {
	s := start(t, "rules: {denied: {commands: [flushall, CONFIG SET, SUBSCRIBE, MONITOR]}}")
	s.expect("SET k v ; FLUSHALL ; flushAll async ; config set maxmemory 1 ; CONFIG GET maxmemory", "+OK", refused, refused, refused, array(2))
	s.expect("SUBSCRIBE news ; MONITOR ; EXISTS k", refused, refused, ":1")
	s.wholeAndPiecemeal("MULTI ; DEL k ; FLUSHALL ; EXEC ; EXISTS k", "+OK", queued, refused, aborted, ":1")
	s.hit(harness.Fields{"action": "blocked", "rule": "denied", "command": "FLUSHALL"})
	harness.Expect(t, harness.Start(t, harness.Options{Upstream: s.server.Addr}).Dial(), "FLUSHALL ; EXISTS k", "+OK", ":0")
}
