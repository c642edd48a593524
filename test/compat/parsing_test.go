package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
)

// Each input comes from a client of its own, between two good commands, while
// a bystander shares the link.
func TestOddAndMalformedRequests(t *testing.T) {
	inputs := []string{
		"\r\n", "\n", "   \r\n", "*0\r\n", "*-1\r\n", "*-100\r\n",
		"*+1\r\n", "*01\r\n", "*-0\r\n", "* 1\r\n", "*?\r\n", "*\r\n", "*1 \r\n", "*2147483648\r\n", "*99999999999999999999\r\n",
		"*1\r\n+PING\r\n", "*1\r\n:1\r\n", "*1\r\n\r\n", "*1\r\n*1\r\n", "*2\r\n$4\r\nECHO\r\n\n\r\n",
		"*1\r\n$-1\r\n", "*1\r\n$\r\n", "*1\r\n$+4\r\n", "*1\r\n$04\r\n", "*1\r\n$4x\r\n", "*1\r\n$536870913\r\n",
		"*1\r\n$4\r\nPINGxx", "*1\rx$4\r\nPING\r\n", "*1\r\n$4\rxPING\r\n", "*1\n$4\nPING\n",
		"$4\r\nPING\r\n", " *1\r\n", "PING\n", "  ECHO \t a  \r\n", "ECHO\ra\r\n", "\v\fECHO a\vb\fc\r\n",
		`ECHO "\x41\n\r\t\b\a\q\xZZ\""` + "\r\n", `ECHO 'it\'s \n'` + "\r\n", `ECHO a"b c"` + "\r\n", `ECHO ""` + "\r\n", `"E\x43HO" a` + "\r\n",
		`ECHO "open` + "\r\n", `ECHO 'open` + "\r\n", `ECHO "a\` + "\r\n",
		"ECHO a\x00b\r\n", "ECHO " + strings.Repeat("a", 60000) + "\r\n",
		"REPLCONF ACK 0\r\n", "REPLCONF GETACK *\r\n", "REPLCONF listening-port 0\r\n",
	}
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		w := newTwin(t, o)
		for _, input := range inputs {
			t.Run(fmt.Sprintf("%.30q", input), func(t *testing.T) {
				w.t, w.history, w.clients = t, nil, map[string]*pair{}
				w.administer("DEL n")
				w.play(fmt.Sprintf("bystander: PING\na: raw %q\nbystander: GET n", harness.Pipeline("INCR n")+input+harness.Pipeline("INCR n")))
			})
		}
	})
}

// Where servers disagree on an odd request, the proxy takes the stricter side with all of them.
func TestRequestsThatSomeServersAccept(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{})
	const unbalanced = "-ERR Protocol error: unbalanced quotes in request\r\n"
	for input, want := range map[string]string{
		`ECHO "a"b`:       unbalanced, // Valkey joins the pieces
		`ECHO 'a'b`:       unbalanced,
		"Host: localhost": "", // Redis 6.2 queues it
	} {
		c := proxy.Dial()
		harness.Must(t, c, "MULTI")
		c.Write(input + "\r\nSET k v\r\nEXEC\r\n")
		if got := readToEnd(t, c); got != want {
			t.Errorf("%s = %q, want %q", input, got, want)
		}
	}
	harness.Expect(t, proxy.Dial(), "EXISTS k", ":0")
}

func TestProtocolErrors(t *testing.T) {
	scripts(t, map[string]string{
		"a line without an end": fmt.Sprintf(`
			a: raw "%[1]s" => too big inline request
			b: raw "*%[1]s" => too big mbulk count string`, strings.Repeat("1", 70000)),
		"the error waits its turn": `
			a: raw "HGETALL h\r\nDEL k\r\nSELECT 1\r\nINCR n\r\n*x\r\n" => Protocol error
			b: raw "MULTI\r\nINCR n\r\n*x\r\nEXEC\r\n" => Protocol error
			c: raw "SUBSCRIBE news\r\n*x\r\n" => Protocol error`,
		"a request that stops halfway holds no one up": `
			a: raw "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$5\r\nva"
			b: GET k => $-1
			a: raw "lue\r\n" => +OK
			a: raw "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000000\r\nva"
			b: GET k => value
			a: close
			b: GET k => value`,
		"HTTP is dropped": `
			b: PING
			a: raw "POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n" => <closed>
			a: host: localhost => <closed>
			b: GET k => $-1`,
	})
}

func TestMalformedRequestsNeverReachTheSharedLink(t *testing.T) {
	t.Parallel()
	relay, proxy := relayed(t, harness.Options{})
	bystander := proxy.Dial()
	harness.Must(t, bystander, "SET k v")
	for _, input := range []string{"*1\r\n+PING\r\n", "*1\r\n$-5\r\n", "ECHO \"open\r\n", "POST /\r\n", "*1\r\n$4\r\nPINGxx", "ECHO \"a\"b\r\n"} {
		c := proxy.Dial()
		c.Write("PING\r\n" + input + "QUIT\r\n")
		readToEnd(t, c)
	}
	harness.Must(t, bystander, "INCR n")
	wantSameLink(t, relay, "SET", "INCR")
}

// Redis closes a connection that exceeds its own limit, whatever the proxy's is.
func TestAnArgumentAboveTheServersLimitHurtsOnlyItsClient(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		w := newTwin(t, o, "--proto-max-bulk-len", "1mb")
		w.step("b", "INCR n")
		c := w.proxy.Dial()
		go func() { _, _ = c.NetConn.Write([]byte(harness.Pipeline("SET k " + strings.Repeat("v", 1<<20+1)))) }()
		if got := readToEnd(t, c); got != "" && got != "-ERR Protocol error: invalid bulk length\r\n" {
			t.Errorf("the oversized SET got %q", got)
		}
		w.play("b: INCR n => :2")
	})
}

func TestHalfClosedClientGetsEveryReply(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		const rounds = 2000
		var want strings.Builder
		for i := range rounds {
			fmt.Fprintf(&want, ":%d\r\n*0\r\n", i+1)
		}
		c := proxy.Dial()
		c.Write(strings.Repeat(harness.Pipeline("INCR n ; HGETALL none"), rounds))
		c.Write(harness.Pipeline("SELECT 1 ; WATCH k ; MULTI ; SET k v ; EXEC ; RPUSH q job ; BLPOP q 0") + "*2\r\n$4\r\nINCR\r\n$1")
		want.WriteString("+OK\r\n+OK\r\n+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n:1\r\n*2\r\n$1\r\nq\r\n$3\r\njob\r\n")
		c.CloseWrite()
		if got := readToEnd(t, c); got != want.String() {
			t.Error(difference(got, want.String()))
		}

		// Redis itself would cut this reply short.
		c = proxy.Dial()
		c.Write(harness.Pipeline("SETRANGE big 9999999 x ; GET big"))
		c.CloseWrite()
		if got := readToEnd(t, c); len(got) != len(":10000000\r\n$10000000\r\n")+10000000+2 {
			t.Errorf("a reply of 10 MB came as %d bytes", len(got))
		}
	})
}

func TestCommandsOfAClientThatLeavesAtOnceAllRun(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o)
		c := proxy.Dial()
		c.Write(harness.Pipeline("CLIENT REPLY OFF") + strings.Repeat(harness.Pipeline("INCR n ; DEL none"), 500))
		c.Close()
		reader := proxy.Dial()
		harness.Eventually(t, "all 500 writes", func() bool { return reader.Do("GET", "n") == "$3\r\n500\r\n" })
	})
}

// Redis 8 keeps quiet about these until more input comes. The proxy answers as the other servers do.
func TestProtocolErrorsThatRedis8PutsOff(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{})
	c := proxy.Dial()
	c.Write("*1\r\n$" + strings.Repeat("1", 70000))
	if got := readToEnd(t, c); got != "-ERR Protocol error: too big bulk count string\r\n" {
		t.Errorf("an endless bulk header got %q", got)
	}

	c = proxy.Dial()
	c.Write("BLPOP q 0\r\n*x\r\n")
	harness.WaitStat(t, server, "blocked_clients:", 1)
	harness.Must(t, proxy.Dial(), "RPUSH q job")
	if got := readToEnd(t, c); got != harness.Pipeline("q job")+"-ERR Protocol error: invalid multibulk length\r\n" {
		t.Errorf("a malformed request behind a blocked call got %q", got)
	}
}
