package compat

import (
	"testing"

	"github.com/respguard/respguard/test/harness"
)

func TestTransactions(t *testing.T) {
	scripts(t, map[string]string{
		"whole": `
			a: MULTI ; INCR n ; HSET h f v ; HGETALL h ; DEL h ; LPUSH n x ; EXEC ; GET n => WRONGTYPE
			a: MULTI ; EXEC ; MULTI ; INCR n ; DISCARD ; EXEC ; DISCARD ; GET n
			a: MULTI ; INCR n ; NONSENSE ; EXEC ; MULTI ; INCR n ; GET ; EXEC ; GET n => EXECABORT
			a: MULTI ; BLPOP none 0 ; XREAD BLOCK 0 STREAMS none $ ; WAIT 1 0 ; EXEC => *-1`,
		"one command at a time": `
			a: MULTI
			b: INCR n => :1
			a: INCR n => QUEUED
			b: MULTI ; INCR n
			c: GET n ; EXEC ; DISCARD
			a: HGETALL h ; DEL none ; EXEC ; GET n => :2
			b: DISCARD ; GET n
			b: MULTI ; INCR n
			b: close
			c: MULTI ; GET n ; EXEC`,
		"misuse": `
			a: MULTI ; INCR n ; MULTI ; EXEC ; PING
			a: MULTI ; INCR n ; WATCH k ; UNWATCH ; EXEC ; PING
			a: MULTI now ; INCR n ; EXEC ; PING
			a: MULTI ; INCR n ; EXEC now ; PING
			b: PING => PONG
			a: EXEC ; MULTI ; INCR n ; DISCARD now ; PING
			b: PING => PONG
			a: EXEC ; PING => EXECABORT
			a: MULTI ; CONFIG GET ; OBJECT ENCODING ; SAVE x ; EXEC ; PING`,
		"WATCH": `
			a: WATCH k ; GET k
			b: SET k theirs
			a: MULTI ; SET k mine ; EXEC ; GET k => *-1
			a: WATCH k ; HGETALL h ; MULTI ; SET k mine ; EXEC => *1
			a: WATCH k ; UNWATCH ; WATCH
			b: SET k theirs
			a: MULTI ; GET k ; EXEC => theirs
			a: WATCH k ; EXEC ; DISCARD ; UNWATCH x ; SELECT 1 ; HELLO 3 ; BLPOP q 0
			c: SELECT 1 ; RPUSH q job
			b: DEL k
			a: MULTI ; PING ; EXEC => _
			a: WATCH k ; MULTI ; DISCARD ; SET k 1 ; MULTI ; PING ; EXEC => PONG`,
		"a watch dies with its client": `
			a: WATCH k
			a: close
			b: SET k v
			c: WATCH other ; MULTI ; PING ; EXEC => PONG`,
		"SELECT inside": `
			a: SET k zero ; MULTI ; SELECT 1 ; SET k one ; EXEC ; GET k => one
			b: GET k => zero
			a: MULTI ; SELECT 2 ; DISCARD ; GET k => one
			a: MULTI ; SELECT 2 ; GET ; EXEC ; GET k => one
			a: MULTI ; SELECT 0 ; SELECT 99 ; EXEC ; GET k => zero
			a: WATCH k ; SET k zero ; MULTI ; SELECT 1 ; EXEC ; GET k => zero
			b: WATCH k ; GET k ; UNWATCH => zero`,
		"HELLO and AUTH inside": `
			server: ACL SETUSER alice on >secret ~* +@all
			a: MULTI ; GET none ; HELLO 3 ; GET none ; EXEC ; GET none
			b: MULTI ; AUTH alice secret ; EXEC ; ACL WHOAMI
			c: MULTI ; PING ; AUTH alice wrong ; EXEC ; ACL WHOAMI
			d: GET none ; ACL WHOAMI => default`,
		"commands that break EXEC's count": `
			a: MULTI ; SUBSCRIBE news sport ; GET x ; EXEC
			b: MULTI ; CLIENT REPLY OFF ; PING ; EXEC
			c: MULTI ; UNSUBSCRIBE x y ; EXEC ; PING
			d: MULTI ; SSUBSCRIBE shard ; MONITOR ; EXEC ; PING
			e: PUBLISH news hello ; GET x
			b: CLIENT REPLY ON ; PING => PONG`,
		"pushes inside EXEC's array": `
			a: HELLO 3 ; SUBSCRIBE news ; CLIENT TRACKING ON ; GET k
			a: MULTI ; PUBLISH news self ; SET k v ; GET k ; EXEC ; HGETALL h ; PING => PONG`,
	})
}

func TestWholeTransactionStaysOnTheSharedLink(t *testing.T) {
	t.Parallel()
	relay, proxy := relayed(t, harness.Options{})
	a, b := proxy.Dial(), proxy.Dial()
	harness.Must(t, a, "SET k v")
	harness.Must(t, b, "PING")
	harness.Expect(t, b, "MULTI ; INCR n ; EXPIRE n 100 ; EXEC", "+OK", "+QUEUED", "+QUEUED", "*2\r\n:1\r\n:1\r\n")
	wantSameLink(t, relay, "SET", "INCR")
}

func TestSharingResumesAfterDedicatedLinks(t *testing.T) {
	t.Parallel()
	relay, proxy := relayed(t, harness.Options{})
	a, b := proxy.Dial(), proxy.Dial()
	harness.Must(t, a, "SET k v")
	for _, episode := range [][]string{
		{"WATCH k", "MULTI", "GET k", "EXEC"},
		{"WATCH k", "UNWATCH"},
		{"MULTI", "DISCARD"},
		{"RPUSH q job", "BLPOP q 0"},
		{"SUBSCRIBE news", "UNSUBSCRIBE"},
		{"NONSENSE"},
		{"CLIENT SETNAME app", "CLIENT SETINFO LIB-NAME lib", "CLIENT MAINT_NOTIFICATIONS ON"},
	} {
		for _, command := range episode {
			harness.Ask(t, b, command)
		}
		harness.Must(t, b, "INCR n")
		t.Log("after", episode)
		wantSameLink(t, relay, "SET", "INCR")
	}
}
