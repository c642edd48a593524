package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestRequirepass(t *testing.T) {
	scripts(t, map[string]string{
		"every client's password is checked": `
			a: AUTH secret ; SET k v => +OK
			b: GET k ; KEYS * ; HGETALL h ; DEL k ; SELECT 1 ; MULTI ; EXEC ; HELLO 3 ; HELLO ; NONSENSE ; GET => NOAUTH
			b: CLIENT SETNAME x ; CLIENT GETNAME ; CLIENT REPLY OFF ; CLIENT ID ; CLIENT LIST ; CLIENT KILL ID 1 ; SUBSCRIBE news ; MONITOR ; BLPOP q 0 ; WAIT 0 0 ; RESET ; PING => NOAUTH
			b: AUTH wrong ; GET k => NOAUTH
			b: AUTH Default secret ; GET k => NOAUTH
			b: AUTH ; AUTH a b c ; GET k => NOAUTH
			b: HELLO 3 AUTH default wrong ; GET k => NOAUTH
			b: HELLO 3 AUTH default secret SETNAME b ; GET k ; CLIENT GETNAME => $1
			c: QUIT => <closed>`,
		"a HELLO that fails after its AUTH, as the first command of all": `
			a: HELLO 3 AUTH default secret NONSENSE ; GET k`,
		"RESET logs out": `
			a: AUTH secret ; SET k v ; RESET ; GET k => NOAUTH
			a: AUTH secret ; WATCH k ; RESET ; GET k => NOAUTH
			b: AUTH secret ; WATCH k ; GET k ; UNWATCH => v`,
		"requests are small before login": `
			a: DEL 1 2 3 4 5 6 7 8 9 10 => unauthenticated multibulk length
			b: raw "*2\r\n$3\r\nGET\r\n$16385\r\n" => unauthenticated bulk length
			c: raw "DEL 1 2 3 4 5 6 7 8 9 10\r\n" => NOAUTH
			d: AUTH secret ; MSET 1 1 2 2 3 3 4 4 5 5 6 6 ; SET k ` + strings.Repeat("v", 20000) + ` ; STRLEN k => :20000
			e: AUTH wrong ; DEL 1 2 3 4 5 6 7 8 9 10 => <closed>
			d: RESET
			d: DEL 1 2 3 4 5 6 7 8 9 10`,
		"a rotated password": `
			a: AUTH secret ; SET k v
			server: CONFIG SET requirepass newer
			b: AUTH secret ; GET k => WRONGPASS
			b: AUTH newer ; GET k => v
			a: GET k ; HGETALL h => v`,
	}, "--requirepass", "secret")
}

func TestBulkTrafficAndScriptsOutliveAPasswordChange(t *testing.T) {
	t.Parallel()
	server, p := harness.Front(t, harness.Options{})
	value, pipeline := strings.Repeat("v", 300<<10), strings.Repeat(redistest.Encode("PING"), 5000)
	clients := []*redistest.Conn{p.Dial(), p.Dial(), p.Dial(), p.Dial()}
	for _, c := range clients {
		harness.Expect(t, c, "PING", "+PONG\r\n")
	}
	harness.Expect(t, redistest.Dial(t, server.Addr), "CONFIG SET requirepass secret", "+OK\r\n")

	harness.Expect(t, clients[0], "SET k "+value, "+OK\r\n")
	harness.Expect(t, clients[1], `EVAL "return 1" 0`, ":1\r\n")
	clients[2].Write(pipeline)
	for i := range 5000 {
		if reply := clients[2].ReadRaw(); reply != "+PONG\r\n" {
			t.Fatalf("reply %d of a deep pipeline: %q", i, reply)
		}
	}
	for range 2 {
		harness.Expect(t, clients[3], "GET k", fmt.Sprintf("$%d\r\n%s\r\n", len(value), value))
	}
}

func TestUsers(t *testing.T) {
	const users = "server: ACL SETUSER alice on >secret ~* &* +@all ; ACL SETUSER bob on >secret ~bob:* +@all"
	scripts(t, map[string]string{
		"a login holds until the next good one": users + `
			a: SELECT 1 ; SET k one ; AUTH alice secret ; ACL WHOAMI ; GET k => one
			b: AUTH bob secret ; GET k ; HGETALL k ; KEYS ; DEL k ; GET bob:k => NOPERM
			c: ACL WHOAMI => default
			a: AUTH bob wrong ; ACL WHOAMI => alice
			a: AUTH Alice secret ; ACL WHOAMI => WRONGPASS
			a: AUTH alicesec ret ; ACL WHOAMI => WRONGPASS
			a: HELLO 3 AUTH bob wrong ; ACL WHOAMI ; GET none => $-1
			a: WATCH k ; AUTH bob secret ; UNWATCH ; ACL WHOAMI => bob
			c: AUTH alice secret ; WATCH k ; ACL WHOAMI ; UNWATCH => alice`,
		"a default user without a password": `
			a: AUTH anything ; PING => -ERR
			a: AUTH default anything ; ACL WHOAMI => +OK`,
		"a HELLO that fails after its AUTH": users + `
			a: HELLO 3 AUTH alice secret NONSENSE ; ACL WHOAMI ; GET none
			b: HELLO 3 AUTH alice secret SETNAME "a b" ; ACL WHOAMI ; GET none
			c: HELLO 3 AUTH alice secret AUTH bob secret ; ACL WHOAMI
			d: ACL WHOAMI => default`,
		"a disabled user keeps its connections and gets no more": users + `
			a: AUTH alice secret ; PING
			server: ACL SETUSER alice off
			b: AUTH alice secret ; ACL WHOAMI => WRONGPASS
			a: ACL WHOAMI => alice`,
		"a deleted user is disconnected": users + `
			a: AUTH alice secret ; PING
			b: AUTH alice secret ; BLPOP q 0
			c: AUTH alice secret ; SUBSCRIBE news
			d: AUTH alice secret
			e: AUTH bob secret ; PING
			server: ACL DELUSER alice
			a: AUTH alice secret => WRONGPASS
			e: ACL DELUSER bob => <closed>`,
		"a user deleted through the proxy": users + `
			a: AUTH alice secret ; PING
			b: ACL DELUSER alice ; PING => :1`,
		"a requirepass set later locks newcomers out": `
			a: SET k v
			server: CONFIG SET requirepass secret
			sleep: 250ms
			b: GET k => NOAUTH
			a: GET k => v
			b: AUTH secret ; GET k => v
			a: RESET ; GET k => NOAUTH
			server: CONFIG SET requirepass ""
			sleep: 250ms
			c: GET k => v`,
		"a requirepass set through the proxy holds at once": `
			a: SET k v ; CONFIG SET requirepass secret ; GET k => v
			b: GET k => NOAUTH
			a: CONFIG SET requirepass "" => +OK
			c: GET k => v`,
	})
}

func TestACLsAreNeitherBrokenNorWidened(t *testing.T) {
	user := func(permissions string) string {
		return "server: HSET h f v ; SET k v ; ACL SETUSER u on >pw ~* " + permissions + "\na: AUTH u pw => +OK"
	}
	scripts(t, map[string]string{
		"only +del": user("+del") + `
			a: DEL h k => :2`,
		"-del": user("+@all -del") + `
			a: DEL h ; MULTI ; DEL h ; EXEC ; UNLINK k => NOPERM`,
		"only +hgetall": user("+hgetall") + `
			a: HGETALL h ; HGETALL h => *2
			a: HKEYS h ; DEL h ; PING ; SELECT 1 ; SELECT 0 ; HELLO 3 ; HGETALL h => NOPERM`,
		"commands that the proxy answers itself": user("+get") + `
			a: CLIENT SETNAME x ; CLIENT GETNAME ; CLIENT SETINFO LIB-NAME x ; CLIENT REPLY OFF ; CLIENT REPLY SKIP ; GET k => NOPERM
			a: CLIENT ID ; CLIENT INFO ; CLIENT LIST ; CLIENT KILL ID 1 ; CLIENT UNBLOCK 1 ; MONITOR ; SYNC ; WAIT 0 0 ; GET k => NOPERM
			b: AUTH u pw ; HELLO 2 SETNAME named ; BLPOP q 0 ; WATCH k ; SUBSCRIBE news ; GET k ; RESET ; ACL WHOAMI`,
		"a denied MULTI queues nothing": user("+@all -multi") + `
			a: MULTI ; INCR n ; HGETALL h ; SELECT 1 ; INCR n ; EXEC ; GET n => :1
			b: AUTH u pw ; GET k => v`,
		"a denied DISCARD leaves the transaction open": user("+@all -discard") + `
			a: MULTI ; INCR n ; DISCARD => NOPERM
			b: AUTH u pw ; GET k => v
			a: GET k ; EXEC => EXECABORT`,
		"a denied EXEC": user("+@all -exec") + `
			a: MULTI ; INCR n ; EXEC ; GET k => EXECABORT
			b: AUTH u pw ; DEL h ; GET k => v`,
		"a denied UNWATCH keeps the watch": user("+@all -unwatch") + `
			a: WATCH k ; UNWATCH => NOPERM
			b: AUTH u pw ; SET k w ; WATCH other ; MULTI ; PING ; EXEC => PONG
			a: MULTI ; PING ; EXEC => *-1`,
		"a database chosen before the login": user("+get +blpop") + `
			b: SELECT 1 ; SET k one ; RPUSH q job ; AUTH u pw ; GET k ; BLPOP q 0 => job`,
		"a permission withdrawn": user("+@all") + `
			a: SELECT 1 ; SELECT 0 ; CLIENT SETNAME x ; DEL none ; HGETALL h
			server: ACL SETUSER u -del -hgetall -select
			a: DEL h ; HGETALL h ; SELECT 1 ; GET k => NOPERM`,
	})
}

// Redis 7.2 and later drop the reply to a failed AUTH when other output is
// pending. Whoever counts replies would take the next one for the verdict.
func TestFailedAuthInAPipelineLogsNoOneIn(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o)
		harness.Must(t, redistest.Dial(t, server.Addr), "ACL SETUSER alice on >secret ~* +@all")
		harness.Must(t, proxy.Dial(), "AUTH alice secret ; PING")
		for _, login := range []string{"AUTH alice wrong", "HELLO 3 AUTH alice wrong"} {
			harness.Expect(t, proxy.Dial(), "PING ; "+login+" ; SET k v ; ACL WHOAMI", "+PONG", "-WRONGPASS", "+OK", "$7\r\ndefault")
			harness.Expect(t, proxy.Dial(), "WATCH k ; "+login+" ; SET k v ; ACL WHOAMI", "+OK", "-WRONGPASS", "+OK", "$7\r\ndefault")
		}
	})
}

// A new link needs the password again, and the proxy has no other to offer.
func TestAnOldPasswordOpensNoNewLink(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{})
	admin, c := redistest.Dial(t, server.Addr), proxy.Dial()
	harness.Must(t, admin, "ACL SETUSER alice on >old ~* +@all ; RPUSH q job")
	harness.Must(t, c, "AUTH alice old ; PING")
	other := proxy.Dial()
	harness.Must(t, other, "AUTH alice old ; PING")
	harness.Must(t, admin, "ACL SETUSER alice resetpass >new")
	harness.Expect(t, c, "ACL WHOAMI", "$5\r\nalice")
	c.Send("BLPOP", "q", "0")
	c.ExpectClosed()
	// The last client of a login can have its shared link.
	harness.Expect(t, other, "BLPOP q 0", harness.Pipeline("q job"))
}

func TestUpstreamCredentialsServeNoClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	proxy := harness.Start(t, harness.Options{Upstream: "redis://:secret@" + server.Addr})
	harness.Expect(t, proxy.Dial(), "GET k ; KEYS * ; AUTH secret ; GET k", "-NOAUTH", "-NOAUTH", "+OK", "$-1")
}
