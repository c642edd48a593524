package compat

import (
	"regexp"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// idSources are the ways in which a client learns its id.
var idSources = map[string]func(*testing.T, *redistest.Conn) string{
	"CLIENT ID":   func(t *testing.T, c *redistest.Conn) string { return find(t, `^:(\d+)`, c.Do("CLIENT", "ID")) },
	"CLIENT INFO": func(t *testing.T, c *redistest.Conn) string { return find(t, `\bid=(\d+)`, c.Do("CLIENT", "INFO")) },
	"HELLO":       idFromHello,
	"CLIENT LIST": func(t *testing.T, c *redistest.Conn) string {
		name := "at:" + c.NetConn.LocalAddr().String()
		harness.Must(t, c, "CLIENT SETNAME "+name)
		return find(t, `\bid=(\d+) .* name=`+name+" ", c.Do("CLIENT", "LIST"))
	},
}

func idFromHello(t *testing.T, c *redistest.Conn) string {
	return find(t, `\nid\r\n:(\d+)`, c.Do("HELLO"))
}

// find returns the pattern's first group in text.
func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in %q", pattern, text)
	}
	return match[1]
}

func TestKillAndUnblockActOnTheClientThatWasMeant(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		o.Threads = 2
		server, proxy := harness.Front(t, o)
		for source, idOf := range idSources {
			t.Log("ids from", source)
			admin, bystander, target := proxy.Dial(), proxy.Dial(), proxy.Dial()
			harness.Must(t, bystander, "PING")
			id := idOf(t, target)
			if other := idOf(t, proxy.Dial()); other == id {
				t.Fatalf("two clients have the id %s", id)
			}
			harness.Expect(t, admin, "CLIENT UNBLOCK "+id, ":0\r\n")
			for reason, want := range map[string]string{"TIMEOUT": "*-1", "ERROR": "-UNBLOCKED"} {
				target.Send("BLPOP", "q", "0")
				harness.WaitStat(t, server, "blocked_clients:", 1)
				harness.Expect(t, admin, "CLIENT UNBLOCK "+id+" "+reason, ":1\r\n")
				if got := target.ReadRaw(); !strings.HasPrefix(got, want) {
					t.Errorf("unblocked with %s: %q", reason, got)
				}
			}
			harness.Expect(t, admin, "CLIENT KILL ID "+id+" USER default TYPE pubsub", ":0\r\n")
			harness.Expect(t, admin, "CLIENT KILL ID "+id, ":1\r\n")
			target.ExpectClosed()
			harness.Expect(t, admin, "CLIENT KILL ID "+id, ":0\r\n")
			harness.Expect(t, bystander, "PING", "+PONG")

			own := idOf(t, admin)
			harness.Expect(t, admin, "CLIENT KILL ID "+own+" ; CLIENT KILL ID "+own+" SKIPME no", ":0\r\n", ":1\r\n")
			admin.ExpectClosed()
		}
	})
}

func TestAClientHasOneID(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		c := proxy.Dial()
		id := idSources["CLIENT ID"](t, c)
		harness.Must(t, c, "SELECT 1 ; WATCH k ; UNWATCH ; RESET")
		for source, idOf := range idSources {
			if got := idOf(t, c); got != id {
				t.Errorf("%s gives the id %s, after CLIENT ID gave %s", source, got, id)
			}
		}
	})
}

func TestKillByAddressAndByUser(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		admin, bystander := proxy.Dial(), proxy.Dial()
		harness.Must(t, bystander, "ACL SETUSER alice on >secret ~* +@all ; PING")
		for form, want := range map[string]string{"CLIENT KILL ": "+OK", "CLIENT KILL ADDR ": ":1\r\n"} {
			target := proxy.Dial()
			harness.Must(t, target, "CLIENT SETNAME target")
			addr := find(t, ` addr=(\S+) .* name=target `, admin.Do("CLIENT", "LIST"))
			harness.Expect(t, admin, form+addr, want)
			target.ExpectClosed()
		}

		hers := []*redistest.Conn{proxy.Dial(), proxy.Dial(), proxy.Dial()}
		for _, c := range hers {
			harness.Must(t, c, "AUTH alice secret ; PING")
		}
		harness.Expect(t, admin, "CLIENT KILL USER alice", ":3\r\n")
		for _, c := range hers {
			c.ExpectClosed()
		}
		harness.Expect(t, bystander, "PING", "+PONG")
	})
}

func TestKillingEveryone(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		o.Threads = 2
		_, proxy := harness.Front(t, o)
		admin := proxy.Dial()
		for _, round := range [][2]string{{"yes", ":2\r\n"}, {"no", ":3\r\n"}} {
			plain, subscriber := proxy.Dial(), proxy.Dial()
			harness.Must(t, plain, "PING")
			harness.Must(t, subscriber, "SUBSCRIBE news")
			harness.Expect(t, admin, "CLIENT KILL SKIPME "+round[0], round[1])
			plain.ExpectClosed()
			subscriber.ExpectClosed()
		}
		admin.ExpectClosed()
	})
}

func TestKillNeedsPermission(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	target, c := proxy.Dial(), proxy.Dial()
	id := idFromHello(t, target)
	harness.Must(t, c, "ACL SETUSER u on >pw ~* +get ; AUTH u pw")
	harness.Expect(t, c, "CLIENT KILL ID "+id+" ; CLIENT KILL "+target.NetConn.LocalAddr().String()+" ; CLIENT LIST", "-NOPERM", "-NOPERM", "-NOPERM")
	harness.Expect(t, target, "PING", "+PONG")
}

func TestClientListShowsTheProxysClients(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		o.Threads = 2
		server, proxy := harness.Front(t, o)
		plain, blocked, subscriber, gone, admin := proxy.Dial(), proxy.Dial(), proxy.Dial(), proxy.Dial(), proxy.Dial()
		harness.Must(t, plain, "HELLO 3 SETNAME plain ; SELECT 2")
		harness.Must(t, blocked, "CLIENT SETNAME blocked")
		blocked.Send("BLPOP", "q", "0")
		harness.Must(t, subscriber, "CLIENT SETNAME subscriber ; SUBSCRIBE news")
		harness.Must(t, gone, "CLIENT SETNAME gone ; WATCH k ; UNWATCH ; QUIT")
		gone.ExpectClosed()
		harness.WaitStat(t, server, "blocked_clients:", 1)
		harness.Must(t, admin, "CLIENT SETNAME admin")

		list := admin.Do("CLIENT", "LIST")
		for name, want := range map[string]int{"plain": 1, "blocked": 1, "subscriber": 1, "admin": 1, "gone": 0} {
			if got := strings.Count(list, " name="+name+" "); got != want {
				t.Errorf("%q is listed %d times, want %d:\n%s", name, got, want, list)
			}
		}
		find(t, `name=plain .* (db=2) `, list)
		find(t, `name=blocked .* (flags=b) `, list)
		find(t, `name=subscriber .* (sub=1) `, list)
		find(t, `^\$\d+\r\n(id=.* name=subscriber .*)\n\r\n$`, admin.Do("CLIENT", "LIST", "TYPE", "pubsub"))
		find(t, `^\$\d+\r\n(id=.* name=plain .*)\n\r\n$`, admin.Do("CLIENT", "LIST", "ID", idFromHello(t, plain)))
		find(t, `^=\d+\r\n(txt:id=)`, plain.Do("CLIENT", "LIST"))
		find(t, `name=plain .* (db=2) `, plain.Do("CLIENT", "INFO"))
	})
}

func TestLibraryLabelsFollowTheClient(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o)
		c := proxy.Dial()
		if !server.AtLeast(7, 2) {
			harness.Expect(t, c, "CLIENT SETINFO LIB-NAME mylib", "-ERR")
			return
		}
		harness.Must(t, c, "CLIENT SETINFO LIB-NAME mylib ; CLIENT SETINFO LIB-VER 1.2 ; RESET")
		find(t, `(lib-name=mylib lib-ver=1\.2)`, proxy.Dial().Do("CLIENT", "LIST"))
		find(t, `(lib-name=mylib lib-ver=1\.2)`, c.Do("CLIENT", "INFO"))
	})
}
