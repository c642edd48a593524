package compat

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

func TestPubSub(t *testing.T) {
	scripts(t, map[string]string{
		"RESP2": `
			a: GET k ; SUBSCRIBE news sport news ; PING ; PING hello ; GET k ; HGETALL h ; KEYS * ; DEL k ; SELECT 1 ; HELLO 3 ; CLIENT GETNAME ; CLIENT SETNAME x ; MULTI ; AUTH x
			b: PSUBSCRIBE n* ; SUBSCRIBE news
			p: PUBSUB NUMSUB news ; PUBLISH news hello ; PUBLISH sport "*2\r\n" => :3
			a: UNSUBSCRIBE news other ; GET k ; UNSUBSCRIBE ; GET k ; HGETALL h ; PING => +PONG
			b: UNSUBSCRIBE ; GET k ; PUNSUBSCRIBE ; GET k
			b: SUBSCRIBE ; SUBSCRIBE news
			b: close
			p: PUBLISH news nobody => :0`,
		"RESP3 mixes commands with messages": `
			a: HELLO 3 ; SUBSCRIBE news ; SET k v ; PUBLISH news self ; HGETALL h ; DEL k ; PING => self
			a: SELECT 1 ; CLIENT SETNAME x ; MULTI ; SET k one ; EXEC ; BLPOP q 0
			p: PUBLISH news "while blocked"
			p: SELECT 1 ; RPUSH q job
			a: HELLO 2 ; GET k ; PING
			p: PUBLISH news "as an array"
			a: UNSUBSCRIBE ; GET k => one`,
		"large messages": `
			a: SUBSCRIBE news
			b: HELLO 3 ; SUBSCRIBE news ; BLPOP q 0
			p: PUBLISH news ` + strings.Repeat("v", 1<<19) + ` ; PUBLISH news small ; RPUSH q job => :2`,
		"shard channels": `
			a: SSUBSCRIBE one two ; SUBSCRIBE news ; GET k
			b: HELLO 3 ; SSUBSCRIBE one
			p: SPUBLISH one hello ; PUBSUB SHARDNUMSUB one
			a: UNSUBSCRIBE ; GET k ; SUNSUBSCRIBE one ; GET k ; SUNSUBSCRIBE ; GET k
			b: SUNSUBSCRIBE ; SUNSUBSCRIBE ; PING`,
		"unsubscribing from nothing": `
			a: UNSUBSCRIBE x y z ; PING ; PUNSUBSCRIBE ; UNSUBSCRIBE ; SUNSUBSCRIBE x y ; ECHO end => end
			b: HELLO 3 ; UNSUBSCRIBE x y ; PUNSUBSCRIBE ; ECHO end => end
			c: PING => PONG`,
		"replies that look like messages": `
			a: RPUSH l message news fake ; RPUSH m subscribe news ; LRANGE l 0 -1 ; SUBSCRIBE news ; UNSUBSCRIBE ; LRANGE l 0 -1 ; LRANGE m 0 -1 ; PING => PONG`,
		"a denied channel": `
			server: ACL SETUSER alice on >secret ~* resetchannels &news +@all
			a: AUTH alice secret
			a: SUBSCRIBE news sport ; GET k ; SUBSCRIBE news ; SUBSCRIBE sport other ; PING => NOPERM
			server: ACL SETUSER alice resetchannels
			b: PUBLISH news gone => :0`,
		"keyspace events": `
			server: CONFIG SET notify-keyspace-events KEA
			a: PSUBSCRIBE __key*
			b: HSET h f v ; HGETALL h ; DEL h`,
	})
}

func TestTracking(t *testing.T) {
	scripts(t, map[string]string{
		"default mode": `
			a: HELLO 3 ; CLIENT TRACKING ON ; GET k ; HGETALL h ; CLIENT TRACKINGINFO ; CLIENT GETREDIR
			b: HELLO 3 ; GET other
			w: SET k v ; HSET h f v ; SET other v
			a: GET k ; SET k mine ; GET k => invalidate
			w: FLUSHALL ASYNC
			a: CLIENT TRACKING OFF ; GET k
			w: SET k v`,
		"a probe tracks no key that the client did not read": `
			w: HSET h f v
			a: HELLO 3 ; CLIENT TRACKING ON ; MULTI ; HGETALL h ; DISCARD
			w: HSET h f w`,
		"OPTIN is not used up by a probe": `
			a: HELLO 3 ; CLIENT TRACKING ON OPTIN ; HGETALL untracked ; CLIENT CACHING YES ; HGETALL h
			w: HSET untracked f v ; HSET h f v
			a: CLIENT CACHING YES ; MULTI ; PTTL s ; SMEMBERS s ; EXEC
			w: SADD s 1
			a: CLIENT CACHING YES
			a: CLIENT GETNAME ; LRANGE l 0 -1
			w: RPUSH l x`,
		"OPTOUT": `
			a: HELLO 3 ; CLIENT TRACKING ON OPTOUT ; CLIENT CACHING NO ; HGETALL untracked ; HGETALL h
			w: HSET untracked f v ; HSET h f v`,
		"BCAST and NOLOOP": `
			a: HELLO 3 ; CLIENT TRACKING ON BCAST PREFIX user: NOLOOP
			w: SET user:1 v ; SET cart:1 v
			a: SET user:2 v
			a: CLIENT TRACKING ON OPTIN ; CLIENT TRACKING ; CLIENT TRACKING ON REDIRECT 99999999 ; CLIENT TRACKING ON REDIRECT x`,
	})
}

func TestTrackingRedirect(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		for source, idOf := range idSources {
			listener, reader := proxy.Dial(), proxy.Dial()
			id := idOf(t, listener)
			harness.Must(t, listener, "SUBSCRIBE __redis__:invalidate")
			harness.Must(t, reader, "CLIENT TRACKING ON REDIRECT "+id+" ; GET k")
			harness.Must(t, proxy.Dial(), "SET k v")
			if got := listener.ReadRaw(); !strings.HasSuffix(got, "invalidate\r\n*1\r\n$1\r\nk\r\n") {
				t.Errorf("redirected to the id from %s, the listener got %q", source, got)
			}
		}
	})
}

// The target is still on a shared link when the redirection is set up.
func TestTrackingRedirectToAnIdleClient(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		listener, bystander, reader := proxy.Dial(), proxy.Dial(), proxy.Dial()
		harness.Must(t, bystander, "HELLO 3")
		harness.Must(t, listener, "HELLO 3")
		harness.Must(t, reader, "CLIENT TRACKING ON REDIRECT "+idFromHello(t, listener)+" ; GET k")
		harness.Expect(t, bystander, "SET k v ; PING", "+OK", "+PONG")
		if got := listener.ReadRaw(); got != ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n" {
			t.Errorf("the listener got %q", got)
		}
	})
}

// A client that kept its connection would go on trusting a cache that no one invalidates.
func TestLosingTheLinkClosesClientsWithState(t *testing.T) {
	t.Parallel()
	relay, proxy := relayed(t, harness.Options{})
	for _, state := range []string{"HELLO 3 ; CLIENT TRACKING ON", "SUBSCRIBE news", "WATCH k", "MULTI", "MONITOR"} {
		c := proxy.Dial()
		harness.Must(t, c, state)
		relay.Cut()
		t.Log(state)
		if state == "MONITOR" {
			readToEnd(t, c) // it may first show the proxy's own questions to Redis
		} else {
			c.ExpectClosed()
		}
	}
}
