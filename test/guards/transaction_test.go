package guards

import (
	"fmt"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

// wholeAndPiecemeal runs a transaction in one write, and then one command at a time.
func (s *stage) wholeAndPiecemeal(commands string, prefixes ...string) {
	s.t.Helper()
	s.expect(commands, prefixes...)
	for i, args := range harness.Commands(commands) {
		s.client.Send(args...)
		if err := readReplies(s.client, prefixes[i:i+1]); err != nil {
			s.t.Fatalf("%.200s, one at a time: %s: %v", commands, args[0], err)
		}
	}
}

func TestARefusalAbortsTheTransaction(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	for _, read := range []string{"HGETALL big", "KEYS *"} {
		s.wholeAndPiecemeal("MULTI ; INCR n ; "+read+" ; INCR n ; EXEC ; GET n", "+OK", queued, refused, queued, aborted, "$-1")
		s.wholeAndPiecemeal("WATCH k ; SET k v ; MULTI ; "+read+" ; EXEC", "+OK", "+OK", "+OK", refused, aborted)
		s.wholeAndPiecemeal("MULTI ; "+read+" ; DISCARD ; MULTI ; HGETALL none ; EXEC", "+OK", refused, "+OK", "+OK", queued, "*1\r\n*0\r\n")
	}
	s.wantCalls("incr", 0)
}

func TestQueuedWritesCount(t *testing.T) {
	s := start(t, "rules: {big_read: {max_elements: 100}}")
	s.fill("hash", "big", 101)
	s.wholeAndPiecemeal("MULTI ; HSET h"+pairs(101)+" ; HGETALL h ; EXEC", "+OK", queued, refused, aborted)
	s.wholeAndPiecemeal("MULTI ; RENAME big to ; HGETALL to ; EXEC", "+OK", queued, refused, aborted)
	s.wholeAndPiecemeal("MULTI ; SELECT 1 ; HGETALL big ; SELECT 0 ; HGETALL big ; EXEC", "+OK", queued, queued, queued, refused, aborted)
	s.wholeAndPiecemeal("MULTI ; HSET h"+pairs(100)+" ; HGETALL h ; EXEC ; DEL h", "+OK", queued, queued, "*2\r\n:100\r\n"+array(200), ":1")
	s.expect("MULTI ; DEL big ; HGETALL big ; EXEC", "+OK", queued, queued, "*2\r\n:1\r\n*0\r\n")
}

func TestARefusalAbortsForAUserWhoMayNotDiscard(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	s.client = s.login("u", "~* +@all -discard -get")
	s.wholeAndPiecemeal("MULTI ; INCR n ; HGETALL big ; EXEC ; EXISTS n", "+OK", queued, refused, aborted, ":0")
}

func TestAKeyThatGrowsAfterItIsQueuedIsDeliveredAndLogged(t *testing.T) {
	s := start(t, "")
	s.expect("MULTI ; INCR n ; HGETALL h", "+OK", queued, queued)
	s.fill("hash", "h", limit+1)
	s.expect("EXEC", fmt.Sprint("*2\r\n:1\r\n", array(2*(limit+1))))
	s.hit(harness.Fields{"action": "observed", "command": "HGETALL", "key": "h", "elements": limit + 1})
}

func TestProbesLeaveWatchAlone(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "h", 600)
	s.wholeAndPiecemeal("WATCH h ; HGETALL h ; MULTI ; HKEYS h ; EXEC", "+OK", array(1200), "+OK", queued, "*1\r\n"+array(600))
}
