package guards

import (
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/test/harness"
)

func TestAHitNamesTheKeyAndTheClient(t *testing.T) {
	s := start(t, "")
	s.admin("SELECT 3")
	s.fill("hash", "cart:42", limit+1)
	c := s.login("shop", "~* +@all")
	harness.Expect(t, c, "CLIENT SETNAME checkout ; SELECT 3 ; hgetall cart:42", "+OK", "+OK", refused)
	s.hit(harness.Fields{
		"action": "blocked", "rule": "big_read", "command": "HGETALL", "key": "cart:42", "db": 3, "type": "hash", "elements": limit + 1,
		"client": c.NetConn.LocalAddr(), "client_name": "checkout", "user": "shop", "count": 1,
	})
}

func TestRepeatsAreSummed(t *testing.T) {
	s := start(t, "")
	const hits = 300
	harness.Ask(t, s.client, strings.Repeat("KEYS * ; ", hits)+"PING")
	s.hit(harness.Fields{"action": "blocked", "rule": "keys", "command": "KEYS", "count": 1})
	s.waitHits(hits, "keys", "blocked")
	s.client.Close()
	s.Stop()

	lines, sum := s.Logs(harness.Fields{"msg": "big key"}), 0
	for _, line := range lines {
		n, _ := strconv.Atoi(line.Text("count"))
		sum += n
	}
	if sum != hits || len(lines) > 10 {
		t.Errorf("%d hits were logged as %d, in %d lines", hits, sum, len(lines))
	}
}

func TestRequestsAndRepliesThatShowABigKeyAreLogged(t *testing.T) {
	s := start(t, "")
	const size = 10 << 10
	fits, over := strings.Repeat("v", size), strings.Repeat("v", size+1)
	s.admin("MSET get " + over + " mget " + over + " whole " + over + " piecemeal " + over)
	harness.Must(t, s.client, "SET fits "+fits+" ; GET fits ; MGET fits fits ; SET set "+over+" ; HSET hset"+pairs(limit+1))
	harness.Must(t, s.client, "GET none ; GET get ; MGET fits none mget ; MULTI ; GET fits ; GET whole ; EXEC ; MULTI ; PING ; GET piecemeal")
	harness.Must(t, s.client, "EXEC")

	for key, command := range map[string]string{"set": "SET", "get": "GET", "mget": "MGET", "whole": "GET", "piecemeal": "GET"} {
		s.hit(harness.Fields{"action": "observed", "command": command, "key": key, "bytes": size + 1})
	}
	s.hit(harness.Fields{"action": "observed", "command": "HSET", "key": "hset", "elements": limit + 1})
	if lines := s.Logs(harness.Fields{"key": "fits"}); len(lines) > 0 {
		t.Errorf("a string at the limit was logged: %v", lines)
	}
}

func TestALengthThatShowsABigKeyIsLogged(t *testing.T) {
	s := start(t, "")
	s.admin("RPUSH queue" + pairs(limit/2) + " ; RPUSH fits" + pairs(limit/2) + " ; SETRANGE text 20000 x ; SET counter 50000")
	harness.Must(t, s.client, "LLEN fits ; INCR counter ; RPUSH queue job ; STRLEN text")

	s.hit(harness.Fields{"action": "observed", "command": "RPUSH", "key": "queue", "type": "list", "elements": limit + 1})
	s.hit(harness.Fields{"action": "observed", "command": "STRLEN", "key": "text", "bytes": 20001})
	if lines := append(s.Logs(harness.Fields{"key": "fits"}), s.Logs(harness.Fields{"key": "counter"})...); len(lines) > 0 {
		t.Errorf("a key within the limits was logged: %v", lines)
	}
}

func TestLogsHoldNoValuesOrPasswords(t *testing.T) {
	s := start(t, "log: {level: debug}\nrules: {denied: {commands: [CONFIG SET, ACL SETUSER]}}")
	secret := strings.Repeat("hunter2", 2000)
	s.admin("ACL SETUSER u on >hunter2 ~* +@all")
	harness.Ask(t, s.client, "AUTH u hunter2wrong ; HELLO 2 AUTH u hunter2 ; AUTH u "+secret+" ; CONFIG SET requirepass hunter2 ; ACL SETUSER x >hunter2")
	harness.Ask(t, s.client, "ECHO "+secret+" ; NONSENSE "+secret+" ; HSET h f "+secret+" ; HGETALL h ; SET k "+secret+" ; GET k")
	s.hit(harness.Fields{"command": "GET", "key": "k"})
	s.client.Write("SET k \"hunter2\r\n")
	s.client.ReadRaw()
	s.Stop()
	if strings.Contains(s.Stderr(), "hunter2") {
		t.Error("a secret is in the log")
	}
}

func TestOddKeyNamesStayText(t *testing.T) {
	s := start(t, "")
	const key = "a\r\n+OK\r\n\x1b[2J\xff\"}"
	s.fill("hash", key, limit+1)
	s.expect("HGETALL "+strconv.Quote(key)+" ; ECHO next", refused, "$4\r\nnext")
	s.hit(harness.Fields{"action": "blocked", "key": keyname.Text(key)})
	if strings.ContainsAny(s.Stderr(), "\x1b\r") {
		t.Error("the log holds raw control characters")
	}
}

func TestObserveModeDecidesTheSameAndChangesNothing(t *testing.T) {
	s := start(t, "rules: {big_value: {action: block, max_bytes: 100}, denied: {commands: [FLUSHDB]}}", "--mode", "observe")
	s.fill("hash", "big", limit+1)
	whole := array(2 * (limit + 1))
	s.expect("HGETALL big ; KEYS * ; HSCAN big 0 COUNT 1000000", whole, array(1), "*2\r\n$1\r\n0\r\n"+whole)
	s.wholeAndPiecemeal("MULTI ; HKEYS big ; EXEC", "+OK", queued, "*1\r\n"+array(limit+1))
	s.expect("DEL big ; SET k "+strings.Repeat("v", 101)+" ; FLUSHDB ; DBSIZE", ":1", "+OK", "+OK", ":0")
	s.wantCalls("del", 1)
	s.wantCalls("unlink", 0)

	for _, want := range [][3]string{
		{"HGETALL", "big_read", "would_block"}, {"HKEYS", "big_read", "would_block"}, {"KEYS", "keys", "would_block"},
		{"HSCAN", "big_read", "would_rewrite"}, {"DEL", "big_del", "would_rewrite"},
		{"SET", "big_value", "would_block"}, {"FLUSHDB", "denied", "would_block"},
	} {
		s.hit(harness.Fields{"command": want[0], "rule": want[1], "action": want[2]})
	}
	s.waitHits(3, "big_read", "would_block")
	s.waitHits(0, "big_read", "blocked")
}

func TestLogAndOffActions(t *testing.T) {
	s := start(t, "rules: {keys: {action: off}, big_read: {action: log}, big_del: {action: log}}")
	s.fill("set", "big", limit+1)
	s.expect("KEYS * ; SMEMBERS big ; DEL big", array(1), array(limit+1), ":1")
	s.wantCalls("unlink", 0)
	s.hit(harness.Fields{"action": "observed", "rule": "big_read", "command": "SMEMBERS", "key": "big"})
	s.hit(harness.Fields{"action": "observed", "rule": "big_del", "command": "DEL", "key": "big"})
	if lines := s.Logs(harness.Fields{"command": "KEYS"}); len(lines) > 0 {
		t.Errorf("a rule that is off logged %v", lines)
	}
}
